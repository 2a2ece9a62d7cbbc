//! Keeps a teacher busy on each thread, playing and labelling games.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::game::TeacherGame;
use super::session::TeacherSession;
use super::supervisor::TeacherSupervisor;
use super::{LabelConfig, TeacherProgram};
use crate::chess::Opening;
use crate::data::{GameRecord, Provenance};
use crate::util::setting::Settings;
use crate::util::sync::catch_panic;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
/// Games that may wait for the caller before the threads do.
const BACKLOG: usize = 256;
/// A position that this many teachers fail on ends its game.
const TRIES: usize = 2;

#[derive(Clone, Debug)]
pub struct LabelRun {
    pub program: TeacherProgram,
    pub config: LabelConfig,
    /// No line may end the game.
    pub book: Arc<[Opening]>,
    pub games: u64,
    pub time: Duration,
    /// The games are numbered from here. A game's randomness comes from its number and the seed.
    pub first_game: u64,
    pub seed: u64,
    /// Each runs one teacher.
    pub threads: usize,
}

impl LabelRun {
    /// Starts the teacher once, to find what no restart would mend. Returns its name.
    pub fn check_teacher(&self, stop: &AtomicBool, note: impl FnOnce(&str)) -> Result<String> {
        let session = TeacherSession::start(&self.program, stop)?;
        let mut modes = self
            .book
            .iter()
            .map(|opening| opening.game().castling_mode());
        ensure!(
            session.plays_chess960() || modes.all(|mode| mode.is_standard()),
            "it has no option UCI_Chess960, which the openings need"
        );
        if !session.has_multi_pv() {
            note("the teacher has no option MultiPV, so each policy target is its one best move");
        }
        Ok(session.name())
    }

    /// What the files say of where their games come from. `book` is the openings' file.
    pub fn provenance(&self, teacher: String, book: Option<&Path>) -> Provenance {
        let mut settings = self.config.describe();
        settings.extend(book.map(|path| ("openings".into(), path.display().to_string())));
        for (name, value) in &self.program.options {
            settings.insert(format!("option {name}"), value.clone());
        }
        Provenance {
            player: teacher,
            network_sha256: None,
            seed: self.seed,
            settings,
        }
    }
}

pub enum LabelEvent {
    Game(GameRecord),
    /// Why a teacher is being restarted.
    Restart(anyhow::Error),
    Progress(LabelStatistics),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct LabelStatistics {
    pub games: u64,
    pub labels: u64,
    pub restarts: u64,
}

/// Labels games until there are enough, the time is up or `stop` is set, and passes events to
/// `on_event` on the calling thread. Every finished game is passed on, even if the teacher fails.
pub fn label(
    settings: &LabelRun,
    stop: &AtomicBool,
    mut on_event: impl FnMut(LabelEvent) -> Result<()>,
) -> Result<LabelStatistics> {
    let begun = &AtomicU64::new(0);
    let halt = &AtomicBool::new(false);
    thread::scope(|scope| {
        // Leaving this closure early drops the receiver, which ends the threads.
        let (sender, events) = mpsc::sync_channel(BACKLOG);
        for _ in 0..settings.games.min(settings.threads as u64) {
            let worker = LabelWorker {
                settings,
                halt,
                events: sender.clone(),
            };
            thread::Builder::new()
                .name("teacher".into())
                .spawn_scoped(scope, move || {
                    if let Err(error) = catch_panic(|| worker.play_games(begun)) {
                        worker.send(Err(error));
                    }
                })?;
        }
        drop(sender);

        let (start, mut shown) = (Instant::now(), Instant::now());
        let mut statistics = LabelStatistics::default();
        let mut outcome = Ok(());
        loop {
            let mut step = match events.recv_timeout(PROGRESS_INTERVAL) {
                Ok(event) => event.and_then(|event| {
                    statistics.count(&event);
                    on_event(event)
                }),
                Err(RecvTimeoutError::Timeout) => Ok(()),
                Err(RecvTimeoutError::Disconnected) => return outcome.map(|()| statistics),
            };
            if shown.elapsed() >= PROGRESS_INTERVAL {
                shown = Instant::now();
                step = step.and_then(|()| on_event(LabelEvent::Progress(statistics)));
            }
            outcome = outcome.and(step);
            if outcome.is_err() || stop.load(Ordering::Relaxed) || start.elapsed() >= settings.time
            {
                halt.store(true, Ordering::Relaxed);
            }
        }
    })
}

impl LabelStatistics {
    fn count(&mut self, event: &LabelEvent) {
        match event {
            LabelEvent::Game(record) => {
                self.games += 1;
                self.labels += record.targets().count() as u64;
            }
            LabelEvent::Restart(_) => self.restarts += 1,
            LabelEvent::Progress(_) => {}
        }
    }
}

struct LabelWorker<'a> {
    settings: &'a LabelRun,
    halt: &'a AtomicBool,
    events: SyncSender<Result<LabelEvent>>,
}

impl LabelWorker<'_> {
    fn send(&self, event: Result<LabelEvent>) {
        if self.events.send(event).is_err() {
            self.halt.store(true, Ordering::Relaxed);
        }
    }

    fn play_games(&self, begun: &AtomicU64) -> Result<()> {
        let run = self.settings;
        let mut teacher = TeacherSupervisor::new("the teacher", &run.program, self.halt);
        while let number = begun.fetch_add(1, Ordering::Relaxed)
            && number < run.games
        {
            let index = run.first_game.wrapping_add(number);
            let mut game = TeacherGame::new(&run.config, &run.book, run.seed, index);
            let mut failed_plies = Vec::new();
            while let Some(failure) = teacher.attempt(|session| play(session, &mut game))? {
                if self.halt.load(Ordering::Relaxed) {
                    return Ok(());
                }
                self.send(Ok(LabelEvent::Restart(failure)));
                failed_plies.push(game.board.plies());
                if failed_plies.ends_with(&[game.board.plies(); TRIES]) {
                    break;
                }
            }
            let record = game.finish();
            if record.targets().next().is_some() {
                self.send(Ok(LabelEvent::Game(record)));
            }
        }
        Ok(())
    }
}

/// Plays the rest of a game.
fn play(session: &mut TeacherSession, game: &mut TeacherGame) -> Result<()> {
    session.new_game(game.board.castling_mode(), game.search)?;
    loop {
        let scored = session.score(&game.board, game.search)?;
        if !game.advance(&scored) {
            return Ok(());
        }
    }
}
