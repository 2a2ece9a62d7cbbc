//! The learning loop: self-play, training and gating matches, side by side.
//!
//! | Thread | Does |
//! |---|---|
//! | `player` | plays games into the window and the folder |
//! | `student` | trains on the window, and hands out snapshots |
//! | `relay` | gives self-play the newest weights every few seconds |
//! | the caller's, as `judge` | plays the gating matches, and keeps the folder |

pub mod cluster;
mod folder;
mod judge;
mod player;
mod relay;
mod settings;
mod student;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};

pub use folder::Folder;
pub use folder::Generation;
use folder::Notes;
use judge::Judge;
use relay::Relay;
pub use settings::{Learning, Plan};
use student::Student;

use crate::backend::Backend;
use crate::train::{Corpus, CorpusPlan, State, ValueMix, Window};

/// How often a waiting thread looks whether its wait is over.
const POLL: Duration = Duration::from_millis(5);

pub enum Event<'a> {
    Resumed {
        generation: usize,
        positions: u64,
    },
    Started {
        trainer: String,
        player: String,
    },
    /// So many positions of the extra data have been read.
    Reading(u64),
    Damage(&'a str),
    Read(&'a Corpus),
    Progress {
        games: u64,
        steps: u64,
    },
    Generation(&'a Generation),
}

/// What the threads share.
struct Shared<'a> {
    plan: &'a Plan,
    start: Instant,
    /// Whether the run began with a network that had been trained.
    refines: bool,
    seed: u64,
    window: Arc<Window>,
    /// Self-play's totals, and the number of its next game. Draws count from `start` only.
    games: AtomicU64,
    draws: AtomicU64,
    positions: AtomicU64,
    next_game: AtomicU64,
    steps: AtomicU64,
    /// The positions in the window that have had their share of training, counted as by
    /// [`Window::added`]; `u64::MAX` until the student has set it.
    digested: AtomicU64,
    /// The best network, while self-play must use it because training has gone astray.
    fallback: Mutex<Option<Arc<dyn Backend>>>,
    /// Set when any thread ends, which ends the others.
    stop: AtomicBool,
}

impl<'a> Shared<'a> {
    fn new(plan: &'a Plan, start: Instant, notes: &Notes, steps: u64) -> Shared<'a> {
        Shared {
            plan,
            start,
            refines: notes.refines,
            seed: notes.seed,
            window: Arc::default(),
            games: notes.games.into(),
            draws: 0.into(),
            positions: notes.positions.into(),
            next_game: notes.next_game.into(),
            steps: steps.into(),
            digested: u64::MAX.into(),
            fallback: Mutex::default(),
            stop: false.into(),
        }
    }

    fn value_mix(&self) -> ValueMix {
        (self.plan).value_mix(self.refines, self.positions.load(Relaxed))
    }

    fn is_stopping(&self) -> bool {
        self.stop.load(Relaxed)
    }

    fn fallback(&self) -> MutexGuard<'_, Option<Arc<dyn Backend>>> {
        self.fallback.lock().expect("no holder of the lock panics")
    }

    /// Runs one thread's work, and stops the others however it ends.
    fn work<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Stopper<'a>(&'a AtomicBool);
        impl Drop for Stopper<'_> {
            fn drop(&mut self) {
                self.0.store(true, Relaxed);
            }
        }
        let _stopper = Stopper(&self.stop);
        work()
    }
}

/// The stored games that are trained on as well, if any.
fn open_extra(
    plan: &Plan,
    interrupt: &AtomicBool,
    report: &mut impl FnMut(Event) -> Result<()>,
) -> Result<Option<Corpus>> {
    let extra = (!plan.data.is_empty()).then(|| {
        let corpus = Corpus::open(
            &plan.data,
            CorpusPlan::new(&plan.setup, false, plan.seed),
            |positions, damage| {
                ensure!(!interrupt.load(Relaxed), "stopped while reading the data");
                report(damage.map_or(Event::Reading(positions), Event::Damage))
            },
        )?;
        report(Event::Read(&corpus)).map(|()| corpus)
    });
    extra.transpose()
}

/// Learns until the plan's time is up or `interrupt` is set. `start` is called only if the folder
/// holds no run to resume.
pub fn run(
    plan: &Plan,
    start: impl FnOnce() -> Result<State>,
    interrupt: &AtomicBool,
    mut report: impl FnMut(Event) -> Result<()>,
) -> Result<()> {
    let clock = Instant::now();
    let extra = open_extra(plan, interrupt, &mut report)?;
    let folder = Folder::open(&plan.folder)?;
    let (state, notes) = folder.resume_or_begin(plan.seed, start)?;
    let shared = &Shared::new(plan, clock, &notes, state.steps());
    if notes.positions > 0 {
        player::recall(shared, &folder, |cause| report(Event::Damage(cause)))?;
        report(Event::Resumed {
            generation: notes.generations.len(),
            positions: shared.window.positions(),
        })?;
    }

    let best = plan.setup.open(folder.best(state.shape())?)?;
    *shared.fallback() = notes.is_astray().then(|| best.clone());
    let first = if notes.is_astray() {
        best.clone()
    } else {
        plan.setup.open(state.averaged_network())?
    };
    let relay = Relay::new(first, state.format(), plan)?;
    let student = Student::new(shared, state, extra, interrupt)?;
    report(Event::Started {
        trainer: student.describe(),
        player: best.describe(),
    })?;

    let mut judge = Judge::new(shared, &folder, notes, best);
    let (asker, requests) = mpsc::channel();
    let (last, outcome) = thread::scope(|scope| {
        let student = scope.spawn(|| shared.work(|| student.study(requests, interrupt)));
        let others = [
            scope.spawn(|| shared.work(|| player::play(shared, &relay, &folder))),
            scope.spawn(|| shared.work(|| relay.refresh(shared, &asker))),
        ];
        let judged = shared.work(|| judge.preside(&asker, &mut report));
        let crashed = || anyhow!("a thread of the learning loop crashed");
        let (last, studied) = student.join().unwrap_or_else(|_| (None, Err(crashed())));
        let others = others.map(|thread| thread.join().unwrap_or_else(|_| Err(crashed())));
        // A trainer that goes wrong makes the games fail too, so its error names the cause.
        let outcomes = [studied].into_iter().chain(others).chain([judged]);
        (last, outcomes.collect::<Result<()>>())
    });
    let saved = last.as_ref().map_or(Ok(()), |last| judge.save(&last.state));
    outcome.and(saved)?;
    last.map_or(Ok(()), |last| judge.conclude(&last, interrupt, &mut report))
}
