//! The training job: the student and the judge of one machine, fed from finished shards.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};

use super::bulletin::{self, Bulletin};
use super::intake::{self, Reading};
use super::{Ledger, Sizes};
use crate::data::{Format, Provenance, Shard, Writer};
use crate::learn::judge::{self, CHECKPOINT_INTERVAL, Judge};
use crate::learn::student::{Asker, Snapshot, Student, ask};
use crate::learn::{Event, Folder, POLL, Plan, Shared, open_extra, player};
use crate::net::Bits;
use crate::train::{State, checkpoint};

/// After so long without games the job gives its GPU back. The submitter may be dead.
const LONGEST_WAIT: Duration = Duration::from_secs(600);
const IDLE: Duration = Duration::from_millis(100);
/// The lines of damage that a bulletin repeats.
const DAMAGE_KEPT: usize = 20;

/// Trains until the plan's generations are over, or its time, which counts from when the run was
/// `earlier_seconds` old. The folder must have a checkpoint.
pub fn train(
    plan: &Plan,
    sizes: Sizes,
    earlier_seconds: f64,
    interrupt: &AtomicBool,
    mut report: impl FnMut(Event) -> Result<()>,
) -> Result<()> {
    // The last job may have been given up with its node, and still hold the lock for a while.
    let folder = loop {
        match Folder::try_open(&plan.folder)? {
            Some(folder) => break folder,
            None if interrupt.load(Relaxed) => return Ok(()),
            None => thread::sleep(IDLE),
        }
    };
    let clock = Instant::now();
    let extra = open_extra(plan, interrupt, &mut report)?;
    let (state, mut notes) =
        folder.resume_or_begin(plan.seed, || Err(anyhow!("the checkpoint is gone")))?;
    // The rate goes on falling from where the last job left it.
    let spent = Duration::try_from_secs_f64(notes.seconds - earlier_seconds).unwrap_or_default();
    let start = clock.checked_sub(spent).unwrap_or(clock);
    notes.seconds -= (clock - start).as_secs_f64();
    let shared = &Shared::new(plan, start, &notes, state.steps());
    let provenance = Provenance {
        seed: shared.seed,
        ..Provenance::default()
    };
    let writer = Writer::create(&folder.games(), Format::Native, provenance)?;
    shared.next_game.fetch_max(writer.next_index(), Relaxed);

    let best = plan.setup.open(folder.best(state.shape())?)?;
    let player = best.describe();
    let (announcer, announced) = mpsc::channel();
    let mut trainer = Trainer {
        shared,
        folder: &folder,
        judge: Judge::new(shared, &folder, notes, best),
        sizes,
        announcer: Some(announcer),
        next_announced: 0,
        damage: Vec::new(),
    };
    trainer.plan_ahead(0);
    trainer.judge.save(&state)?;
    // The players start while the window is read.
    trainer.publish(&state)?;
    trainer.recall(&mut report)?;
    let student = Student::new(shared, state, extra, interrupt)?;
    report(Event::Started {
        trainer: student.describe(),
        player,
    })?;

    let (asker, requests) = mpsc::channel();
    let (last, outcome) = thread::scope(|scope| {
        let (sender, readings) = mpsc::sync_channel(0);
        let student = scope.spawn(|| shared.work(|| student.study(requests, interrupt)));
        let reader = scope.spawn(|| intake::read_shards(announced, sender, shared));
        let presided = shared.work(|| trainer.preside(readings, &asker, &mut report));
        trainer.announcer = None;
        let crashed = || anyhow!("a thread of the trainer crashed");
        let (last, studied) = student.join().unwrap_or_else(|_| (None, Err(crashed())));
        let read = reader.join().unwrap_or_else(|_| Err(crashed()));
        (last, read.and(studied).and(presided))
    });
    let Some(last) = last else { return outcome };
    let saved = trainer.judge.save(&last.state);
    outcome.and(saved)?;
    if plan.time.is_some_and(|time| start.elapsed() >= time) {
        trainer.judge.conclude(&last, interrupt, &mut report)?;
    }
    trainer.publish(&last.state)
}

struct Trainer<'a> {
    shared: &'a Shared<'a>,
    folder: &'a Folder,
    judge: Judge<'a>,
    sizes: Sizes,
    /// Tells the reader of new shards, from `next_announced` on. Dropping it ends the reader.
    announcer: Option<Sender<(u64, Shard)>>,
    next_announced: u64,
    damage: Vec<String>,
}

impl Trainer<'_> {
    fn ledger(&mut self) -> &mut Ledger {
        self.judge.notes.ledger.get_or_insert_default()
    }

    /// `ending` generations are about to be added to the log.
    fn plan_ahead(&mut self, ending: usize) {
        let (shared, sizes) = (self.shared, self.sizes);
        let over = self.judge.notes.generations.len() + ending;
        let left = (shared.plan.generations)
            .map_or(usize::MAX, |wanted| (wanted as usize).saturating_sub(over));
        let sizes = Sizes {
            games: sizes.games.or(judge::games_between_gates(shared.plan)),
            ..sizes
        };
        let next_game = (self.ledger()).plan(sizes, left, shared.next_game.load(Relaxed));
        shared.next_game.store(next_game, Relaxed);
    }

    fn preside(
        &mut self,
        readings: Receiver<(u64, Reading)>,
        asker: &Asker,
        report: &mut impl FnMut(Event) -> Result<()>,
    ) -> Result<()> {
        let shared = self.shared;
        // What the window holds when the student begins counts as trained on.
        while shared.digested.load(Relaxed) == u64::MAX && !shared.is_stopping() {
            thread::sleep(POLL);
        }
        let (mut fed, mut saved) = (Instant::now(), Instant::now());
        while !shared.is_stopping() && !self.judge.has_enough() {
            let due = self.ledger().due();
            if due.is_none() {
                match readings.recv_timeout(IDLE) {
                    Ok((number, reading)) => {
                        self.take_in(number, reading, report)?;
                        fed = Instant::now();
                        if saved.elapsed() < CHECKPOINT_INTERVAL {
                            continue;
                        }
                    }
                    // The submitter must learn that there is nothing left to do.
                    Err(RecvTimeoutError::Timeout) if saved < fed => {}
                    Err(RecvTimeoutError::Timeout) if saved.elapsed() < LONGEST_WAIT => continue,
                    Err(_) => break,
                }
            }
            let Some(snapshot) = ask(asker, due.is_some()) else {
                break;
            };
            match due {
                Some(games) => self.gate(&snapshot, games, report)?,
                None => self.judge.save(&snapshot.state)?,
            }
            // When it stops, the last bulletin waits for the last match.
            if !shared.is_stopping() {
                self.publish(&snapshot.state)?;
            }
            saved = Instant::now();
        }
        Ok(())
    }

    /// Gives a shard its share of training. One that is cut short stays open for the next job.
    fn take_in(
        &mut self,
        number: u64,
        reading: Reading,
        report: &mut impl FnMut(Event) -> Result<()>,
    ) -> Result<()> {
        if !reading.damage.is_empty() {
            return self.note_damage(reading.damage, report);
        }
        let (shared, plan) = (self.shared, self.shared.plan);
        let mut positions = shared.positions.load(Relaxed);
        for episode in reading.episodes {
            let capacity = plan.window(shared.refines, positions);
            positions += episode.positions() as u64;
            shared.window.push(episode, capacity);
            player::wait_for_training(shared);
        }
        let step = (plan.setup.batch() as f64 / plan.learning.reuse) as u64 + 1;
        while shared.window.added() > shared.digested.load(Relaxed) + step {
            if shared.is_stopping() {
                return Ok(());
            }
            thread::sleep(POLL);
        }
        let games = self.ledger().close_shard(number);
        shared.games.fetch_add(games, Relaxed);
        shared.draws.fetch_add(reading.draws, Relaxed);
        shared.positions.store(positions, Relaxed);
        Ok(())
    }

    /// The judge saves the ledger with its verdict, so the ledger is changed first.
    fn gate(
        &mut self,
        snapshot: &Snapshot,
        games: u64,
        report: &mut impl FnMut(Event) -> Result<()>,
    ) -> Result<()> {
        let (shared, plan) = (self.shared, self.shared.plan);
        let (before, over) = (self.ledger().clone(), self.judge.notes.generations.len());
        self.ledger().close_generation();
        self.plan_ahead(1);
        let games = judge::match_size(plan, games);
        let gated = (self.judge).gate(snapshot, games, plan.setup.threads, &shared.stop, report);
        if self.judge.notes.generations.len() == over {
            *self.ledger() = before;
        }
        gated
    }

    /// Brings the rest of the folder into line with the checkpoint, which must be of `state`.
    fn publish(&mut self, state: &State) -> Result<()> {
        let (shared, plan) = (self.shared, self.shared.plan);
        let (ledger, notes) = (self.ledger().clone(), &self.judge.notes);
        let bulletin = Bulletin {
            ledger,
            seed: notes.seed,
            generations: notes.generations.len(),
            visits: plan.visits(shared.refines, notes.positions),
            seconds: notes.seconds,
            games: notes.games,
            steps: state.steps(),
            damage: self.damage.clone(),
        };
        let new = bulletin.shards(&plan.folder);
        let new: Vec<_> = new.filter(|shard| shard.0 >= self.next_announced).collect();
        let network = (plan.folder.join(bulletin.network_name()))
            .with_extension(state.shape().file_extension());
        let parents = [bulletin::shards(&plan.folder), network.with_file_name("")];
        for folder in parents.iter().chain(new.iter().map(|new| &new.1.folder)) {
            fs::create_dir_all(folder)
                .with_context(|| format!("cannot write to {}", folder.display()))?;
        }
        if !network.exists() {
            let weights = match notes.is_astray() {
                true => self.folder.best(state.shape())?,
                false => state.averaged_network(),
            };
            checkpoint::replace(&network, &weights.to_file(Bits::Sixteen)?)?;
        }
        bulletin.write(&plan.folder)?;
        for (number, shard) in new {
            self.next_announced = number + 1;
            // A reader that has failed is found out when its next shard is awaited.
            let _ = self.announcer.as_ref().map(|to| to.send((number, shard)));
        }
        intake::file_away(&plan.folder, &bulletin, &self.folder.games())
            .with_context(|| format!("cannot move games to {}", self.folder.games().display()))?;
        self.judge.prune()
    }

    /// Fills the window with the newest games that have been trained on.
    fn recall(&mut self, report: &mut impl FnMut(Event) -> Result<()>) -> Result<()> {
        let (shared, plan) = (self.shared, self.shared.plan);
        let capacity = plan.window(shared.refines, shared.positions.load(Relaxed));
        let (mut episodes, mut positions) = (Vec::new(), 0);
        for files in self
            .folder
            .newest_games(self.shared.seed)?
            .chunks(plan.setup.threads)
        {
            if positions >= capacity {
                break;
            }
            let reading = Reading::of(files, self.shared)?;
            self.note_damage(reading.damage, report)?;
            for episode in reading.episodes {
                positions += episodes.push_mut(episode).positions() as u64;
            }
        }
        for episode in episodes.into_iter().rev() {
            shared.window.push(episode, capacity);
        }
        Ok(())
    }

    fn note_damage(
        &mut self,
        lines: Vec<String>,
        report: &mut impl FnMut(Event) -> Result<()>,
    ) -> Result<()> {
        (lines.iter()).try_for_each(|line| report(Event::Damage(line)))?;
        self.damage.extend(lines);
        (self.damage).drain(..self.damage.len().saturating_sub(DAMAGE_KEPT));
        Ok(())
    }
}
