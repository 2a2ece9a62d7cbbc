//! Keeps a teacher busy on each thread, and replaces those that fail.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::game::TeacherGame;
use super::{LabelConfig, TeacherProgram, TeacherSession};
use crate::chess::Opening;
use crate::data::GameRecord;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
/// Games that may wait for the caller before the threads do.
const BACKLOG: usize = 256;
/// The run ends when a thread's teacher has failed this often without a recovery.
const MAX_FAILURES: u32 = 5;
/// The answers in a row that count as a recovery.
const RECOVERY: u32 = 20;
/// A position that this many teachers fail on ends its game.
const TRIES: u32 = 2;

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
    let (begun, halt) = (&AtomicU64::new(0), &AtomicBool::new(false));
    thread::scope(|scope| {
        // Leaving this closure early drops the receiver, which ends the threads.
        let (sender, events) = mpsc::sync_channel(BACKLOG);
        for _ in 0..settings.games.min(settings.threads as u64) {
            let mut worker = LabelWorker {
                settings,
                halt,
                events: sender.clone(),
                session: None,
                failures: 0,
                answers: 0,
            };
            thread::Builder::new()
                .name("teacher".into())
                .spawn_scoped(scope, move || {
                    if let Err(error) = worker.play_games(begun) {
                        worker.send(Err(error));
                    }
                })?;
        }
        drop(sender);

        let (start, mut shown) = (Instant::now(), Instant::now());
        let (mut statistics, mut outcome) = (LabelStatistics::default(), Ok(()));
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
    /// `None` before the first game and after a failure.
    session: Option<TeacherSession<'a>>,
    /// Since the last recovery.
    failures: u32,
    /// Since the last failure.
    answers: u32,
}

impl LabelWorker<'_> {
    fn is_halted(&self) -> bool {
        self.halt.load(Ordering::Relaxed)
    }

    fn send(&self, event: Result<LabelEvent>) {
        if self.events.send(event).is_err() {
            self.halt.store(true, Ordering::Relaxed);
        }
    }

    fn play_games(&mut self, begun: &AtomicU64) -> Result<()> {
        let LabelRun {
            config,
            book,
            games,
            first_game,
            seed,
            ..
        } = self.settings;
        while let number = begun.fetch_add(1, Ordering::Relaxed)
            && number < *games
        {
            let mut game = TeacherGame::new(config, book, *seed, first_game.wrapping_add(number));
            let (mut tries, mut troubled_ply) = (0, 0);
            while tries < TRIES
                && let Err(error) = self.play(&mut game)
            {
                if self.is_halted() {
                    return Ok(());
                }
                self.restart(error)?;
                tries = if game.board.plies() == troubled_ply {
                    tries + 1
                } else {
                    1
                };
                troubled_ply = game.board.plies();
            }
            let record = game.finish();
            if record.targets().next().is_some() {
                self.send(Ok(LabelEvent::Game(record)));
            }
        }
        Ok(())
    }

    /// Plays the rest of a game, with a new teacher if there is none.
    fn play(&mut self, game: &mut TeacherGame) -> Result<()> {
        let session = match &mut self.session {
            Some(session) => session,
            none => none.insert(TeacherSession::start(&self.settings.program, self.halt)?),
        };
        session.new_game(game.board.castling_mode(), game.search)?;
        loop {
            let scored = session.score(&game.board, game.search)?;
            self.answers = self.answers.saturating_add(1);
            if !game.advance(&scored) {
                return Ok(());
            }
        }
    }

    /// Ends a teacher that has failed, and the run too if that happens all the time.
    fn restart(&mut self, error: anyhow::Error) -> Result<()> {
        self.session = None;
        let recovered = std::mem::take(&mut self.answers) >= RECOVERY;
        self.failures = if recovered { 1 } else { self.failures + 1 };
        if self.failures >= MAX_FAILURES {
            return Err(error.context(format!("the teacher failed {MAX_FAILURES} times in a row")));
        }
        self.send(Ok(LabelEvent::Restart(error)));
        Ok(())
    }
}
