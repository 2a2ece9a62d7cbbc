//! The user's command: it keeps the trainer and the open shards in Slurm's queue.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::bulletin::{self, Bulletin};
use crate::cluster::{Crew, Dispatcher, Ending, Headcount, Need};
use crate::learn::{Folder, Generation, Notes};
use crate::train::State;

/// A trainer with nothing to do makes way after so long, if no player can start.
const STANDOFF: Duration = Duration::from_secs(10);

pub enum News<'a> {
    Note(&'a str),
    Progress {
        /// Saved, whether trained on or not.
        games: u64,
        steps: u64,
        players: Headcount,
        trainer: Headcount,
    },
    Generation(&'a Generation),
}

pub struct Submitter<'a> {
    folder: &'a Path,
    /// As they were when this command began.
    notes: Notes,
}

impl<'a> Submitter<'a> {
    /// `start` is called only if the folder holds no run to resume.
    pub fn open(
        folder: &'a Path,
        seed: u64,
        start: impl FnOnce() -> Result<State>,
    ) -> Result<Submitter<'a>> {
        // The trainer of an earlier command may hold the folder's lock.
        let notes = match Folder::peek(folder)? {
            Some(notes) if bulletin::logs(folder).exists() => notes,
            _ => Folder::open(folder)?.resume_or_begin(seed, start)?.1,
        };
        Ok(Submitter { folder, notes })
    }

    /// The run's age, from which the trainer must count its time.
    pub fn earlier_seconds(&self) -> f64 {
        self.notes.seconds
    }

    /// Returns when the run has so many generations, the trainer has run for `time`, or `stop` is
    /// set. No job is left behind.
    pub fn run(
        &self,
        [mut players, mut trainer]: [Crew; 2],
        (generations, time): (Option<u32>, Option<Duration>),
        stop: &AtomicBool,
        mut report: impl FnMut(News) -> Result<()>,
    ) -> Result<()> {
        let folder = self.folder;
        let is_over = |bulletin: &Bulletin| {
            generations.is_some_and(|wanted| bulletin.generations >= wanted as usize)
                || time
                    .is_some_and(|time| bulletin.seconds >= self.notes.seconds + time.as_secs_f64())
        };
        let first = Bulletin::read(folder)?;
        let mut told = Told {
            generations: self.notes.generations.len(),
            damage: first.iter().flat_map(|old| old.damage.clone()).collect(),
        };
        let (mut headcounts, mut standoff) = ([Headcount::default(); 2], None);
        let work = |dispatcher: &mut Dispatcher| {
            while !stop.load(Relaxed) {
                let queue = dispatcher.look()?;
                let bulletin = Bulletin::read(folder)?;
                let mut outlook = Outlook::of(folder, bulletin.as_ref());
                // Only a trainer can plan by this command's flags.
                outlook.needs_trainer |= bulletin == first;
                if let Some(bulletin) = &bulletin {
                    told.catch_up(folder, bulletin, &mut report)?;
                }
                if let Some(queue) = queue {
                    headcounts = [&players, &trainer].map(|crew| queue.headcount(crew.role));
                    let [playing, training] = headcounts;
                    let is_over = bulletin.as_ref().is_some_and(is_over);
                    if !is_over {
                        let trainers = outlook.needs_trainer.then_some(outlook.training);
                        dispatcher.staff(&mut trainer, trainers.as_slice(), &queue)?;
                        dispatcher.staff(&mut players, &outlook.shards, &queue)?;
                    } else if training.running == 0 || standoff.is_some_and(is_long) {
                        return Ok(Ending::Done);
                    }
                    let players_are_stuck = playing.running == 0 && playing.waiting > 0;
                    let is_idle = is_over || !outlook.needs_trainer && players_are_stuck;
                    let is_in_the_way = training.running > 0 && is_idle;
                    standoff = is_in_the_way.then(|| standoff.unwrap_or_else(Instant::now));
                    if standoff.is_some_and(is_long) {
                        dispatcher.release(&mut trainer, &queue)?;
                    }
                }
                (dispatcher.notes.drain(..)).try_for_each(|note| report(News::Note(&note)))?;
                report(News::Progress {
                    games: outlook.games,
                    steps: bulletin.map_or(0, |bulletin| bulletin.steps),
                    players: headcounts[0],
                    trainer: headcounts[1],
                })?;
                dispatcher.rest(stop);
            }
            Ok(Ending::Stopped)
        };
        Dispatcher::new(folder, &bulletin::logs(folder))?.oversee(work)?;
        let last = Bulletin::read(folder)?;
        last.map_or(Ok(()), |last| told.catch_up(folder, &last, &mut report))
    }
}

fn is_long(standoff: Instant) -> bool {
    standoff.elapsed() >= STANDOFF
}

/// The work that is left, by a bulletin and the shards' tallies.
struct Outlook {
    games: u64,
    shards: Vec<Need>,
    training: Need,
    needs_trainer: bool,
}

impl Outlook {
    fn of(folder: &Path, bulletin: Option<&Bulletin>) -> Outlook {
        let games = bulletin.map_or(0, |bulletin| bulletin.games);
        let mut outlook = Outlook {
            games,
            shards: Vec::new(),
            training: Need {
                number: 0,
                progress: games + bulletin.map_or(0, |bulletin| bulletin.generations as u64),
            },
            needs_trainer: bulletin.is_none_or(|bulletin| {
                bulletin.ledger.open.is_empty() || bulletin.ledger.due().is_some()
            }),
        };
        for (number, shard) in bulletin.iter().flat_map(|bulletin| bulletin.shards(folder)) {
            let progress = shard.saved();
            outlook.games += progress;
            // A folder that is gone has been filed away since the bulletin was read.
            if progress == shard.size() || !shard.folder.exists() {
                outlook.needs_trainer = true;
            } else {
                outlook.shards.push(Need { number, progress });
            }
        }
        outlook
    }
}

/// What the user knows already.
struct Told {
    generations: usize,
    damage: Vec<String>,
}

impl Told {
    fn catch_up(
        &mut self,
        folder: &Path,
        bulletin: &Bulletin,
        report: &mut impl FnMut(News) -> Result<()>,
    ) -> Result<()> {
        for line in &bulletin.damage {
            if !self.damage.contains(line) {
                report(News::Note(self.damage.push_mut(line.clone())))?;
            }
        }
        if bulletin.generations > self.generations {
            let notes = Folder::peek(folder)?.unwrap_or_default();
            for generation in notes.generations.iter().skip(self.generations) {
                self.generations += 1;
                report(News::Generation(generation))?;
            }
        }
        Ok(())
    }
}
