//! The threads that search one tree.
//!
//! A thread holds the tree's lock only to apply one round and gather the next. It replays the
//! round, encodes its leaves and runs the network on its own.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, Instant};

use crate::backend::Appetite;
use crate::chess::Game;
use crate::eval::choice::cores;
use crate::eval::{EvalError, Evaluator, Queue, Usage};
use crate::search::{Round, SearchParams, Selector, Summary, Tree};

/// A round of more visits would keep the other threads waiting, and `stop` too.
const MAX_ROUND: usize = 1024;
/// A device runs a batch of this size about as soon as a smaller one, so it is not split further.
const MIN_DEVICE_ROUND: usize = 96;
/// A processor takes much longer over each position in batches smaller than this.
const MIN_CPU_ROUND: usize = 4;
/// How long a thread tries for the lock before it sleeps. The lock lies idle while a sleeper wakes.
const SPIN: Duration = Duration::from_millis(1);
/// The pauses between two tries, which leave the lock's cache line to its holder.
const PAUSES: usize = 16;

/// Why a search has stopped by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Halt {
    /// The root has the visits that were asked for.
    Visits,
    /// The side to move is mated or stalemated.
    NoMoves,
    TreeFull,
    /// The evaluator has failed, and [`Workers::run`] returns its error.
    Failed,
}

/// Where the threads' time has gone, summed over them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Profile {
    pub usage: Usage,
    /// Time spent holding the tree's lock.
    pub in_tree: Duration,
}

/// A lane with the round that it carries.
struct Flight {
    queue: Queue,
    round: Round,
}

/// What one thread keeps between searches.
struct Worker {
    flights: Vec<Flight>,
    selector: Box<Selector>,
}

pub struct Workers {
    workers: Vec<Worker>,
    appetite: Appetite,
    /// How long to spin for the lock.
    spin: Duration,
    profile: Profile,
}

impl Workers {
    pub fn new(evaluator: &Evaluator, threads: usize) -> Result<Workers, EvalError> {
        let appetite = evaluator.backend().appetite();
        let flight = || {
            Ok(Flight {
                queue: evaluator.queue()?,
                round: Round::default(),
            })
        };
        let worker = || {
            Ok(Worker {
                flights: (0..appetite.lanes)
                    .map(|_| flight())
                    .collect::<Result<_, EvalError>>()?,
                selector: Box::new(Selector::new()),
            })
        };
        Ok(Workers {
            workers: (0..threads.max(1))
                .map(|_| worker())
                .collect::<Result<_, EvalError>>()?,
            appetite: Appetite {
                batch: appetite.batch.min(MAX_ROUND),
                ..appetite
            },
            // With too few cores, a spinner may have the one that the lock's holder needs.
            spin: if threads <= cores() {
                SPIN
            } else {
                Duration::ZERO
            },
            profile: Profile::default(),
        })
    }

    /// Overrides the most visits in a batch.
    pub fn set_batch(&mut self, batch: usize) {
        self.appetite.batch = batch.max(1);
    }

    /// Of the last search.
    pub fn profile(&self) -> Profile {
        self.profile
    }

    /// Searches for as long as `supervise` runs on the calling thread, until the root has
    /// `max_visits` at most. If the search stops by itself, a search thread calls `on_halt`.
    ///
    /// A root that has moves is evaluated however soon `supervise` returns. After an error the
    /// tree keeps the visits that it had.
    pub fn run<R>(
        &mut self,
        tree: &mut Tree,
        params: &SearchParams,
        max_visits: u64,
        on_halt: impl Fn(Halt) + Sync,
        supervise: impl FnOnce(&Running) -> R,
    ) -> Result<R, EvalError> {
        let game = tree.game().clone();
        let largest = self.appetite.batch;
        let smallest = if self.appetite.lanes > 1 {
            MIN_DEVICE_ROUND
        } else {
            MIN_CPU_ROUND
        };
        let running = Running {
            state: Mutex::new(State {
                tree,
                halt: None,
                error: None,
                profile: Profile::default(),
                sleepers: 0,
            }),
            room_made: Condvar::new(),
            stopping: AtomicBool::new(false),
            watched: AtomicBool::new(false),
            turnstile: Mutex::new(()),
            spin: self.spin,
            on_halt: &on_halt,
            params: *params,
            max_visits: max_visits.max(1),
            lanes: (self.workers.len() * self.appetite.lanes) as u32,
            smallest_round: smallest.min(largest) as u32,
            largest_round: largest as u32,
        };
        let result = std::thread::scope(|scope| {
            let _stop = StopOnDrop(&running);
            for worker in &mut self.workers {
                scope.spawn(|| worker.search(&running, game.clone()));
            }
            supervise(&running)
        });
        let mut state = running.lock();
        self.profile = state.profile;
        state.error.take().map_or(Ok(result), Err)
    }

    /// Searches until the search stops by itself, or for `time` at most.
    pub fn run_to_halt(
        &mut self,
        tree: &mut Tree,
        params: &SearchParams,
        max_visits: u64,
        time: Option<Duration>,
    ) -> Result<Option<Halt>, EvalError> {
        let (sender, halts) = mpsc::channel();
        let on_halt = |halt| sender.send(halt).expect("the receiver outlives the search");
        let wait = |_: &Running| halts.recv_timeout(time.unwrap_or(Duration::MAX)).ok();
        self.run(tree, params, max_visits, on_halt, wait)
    }
}

struct State<'a> {
    tree: &'a mut Tree,
    halt: Option<Halt>,
    error: Option<EvalError>,
    profile: Profile,
    /// The threads that wait for room.
    sleepers: usize,
}

/// A search in progress.
pub struct Running<'a> {
    state: Mutex<State<'a>>,
    room_made: Condvar,
    stopping: AtomicBool,
    /// Whether the supervisor waits for the lock.
    watched: AtomicBool,
    /// The supervisor holds this while it waits, for the search threads to sleep on.
    turnstile: Mutex<()>,
    spin: Duration,
    on_halt: &'a (dyn Fn(Halt) + Sync),
    params: SearchParams,
    max_visits: u64,
    lanes: u32,
    smallest_round: u32,
    largest_round: u32,
}

/// Ends the search when its supervisor returns, and also when a thread panics.
struct StopOnDrop<'a, 'b>(&'a Running<'b>);

impl Drop for StopOnDrop<'_, '_> {
    fn drop(&mut self) {
        let running = self.0;
        running.stopping.store(true, Ordering::Relaxed);
        let mut state = running.lock();
        if std::thread::panicking() {
            running.halt_with(&mut state, Halt::Failed);
        }
        running.room_made.notify_all();
    }
}

impl<'a> Running<'a> {
    pub fn summary(&self, pv_lines: usize) -> Summary {
        self.look(|state| state.tree.summary(pv_lines))
    }

    pub fn halt(&self) -> Option<Halt> {
        self.look(|state| state.halt)
    }

    /// The lock is not fair, and a supervisor that lost it again and again would lose on time. So
    /// the search threads stand back.
    fn look<T>(&self, read: impl FnOnce(&State) -> T) -> T {
        let turnstile = self.turnstile.lock();
        self.watched.store(true, Ordering::Relaxed);
        let state = self.lock();
        self.watched.store(false, Ordering::Relaxed);
        drop(turnstile);
        read(&state)
    }

    /// Takes the lock for a search thread. It spins or sleeps but never yields, which on a busy
    /// machine would give the rest of its time slice to another program.
    fn enter(&self) -> MutexGuard<'_, State<'a>> {
        let start = Instant::now();
        loop {
            if self.watched.load(Ordering::Relaxed) {
                drop(self.turnstile.lock());
            }
            if let Ok(state) = self.state.try_lock() {
                return state;
            }
            if start.elapsed() >= self.spin {
                return self.lock();
            }
            (0..PAUSES).for_each(|_| std::hint::spin_loop());
        }
    }

    fn lock(&self) -> MutexGuard<'_, State<'a>> {
        // A thread's panic reaches the caller when the threads are joined.
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn halt_with(&self, state: &mut State, halt: Halt) {
        if state.halt.is_none() {
            state.halt = Some(halt);
            self.room_made.notify_all();
            (self.on_halt)(halt);
        }
    }

    /// Whether no more rounds are to be gathered.
    fn is_over(&self, state: &mut State) -> bool {
        let tree = &state.tree;
        if !tree.has_moves() {
            self.halt_with(state, Halt::NoMoves);
        } else if tree.visits() >= self.max_visits {
            self.halt_with(state, Halt::Visits);
        } else if tree.is_full() {
            self.halt_with(state, Halt::TreeFull);
        }
        state.halt.is_some() || self.stopping.load(Ordering::Relaxed) && state.tree.is_evaluated()
    }

    /// The size of the next round: the tree's allowance split among the lanes, within what suits
    /// the backend. It is 0 if waiting for another round to land would give a better batch.
    fn round_size(&self, tree: &Tree) -> u32 {
        let share = self.params.allowance(tree.visits()) / self.lanes;
        let size = share.clamp(self.smallest_round, self.largest_round);
        let room = tree.room(&self.params, self.max_visits);
        if tree.is_idle() || 2 * room > size {
            size
        } else {
            0
        }
    }
}

impl Worker {
    fn search(&mut self, running: &Running, mut game: Game) {
        let _stop = StopOnDrop(running);
        for turn in (0..self.flights.len()).cycle() {
            let others_idle = self
                .flights
                .iter()
                .enumerate()
                .all(|(index, flight)| index == turn || flight.round.is_empty());
            let Flight { queue, round } = &mut self.flights[turn];
            let landed = if round.is_empty() {
                Ok(())
            } else {
                queue.collect()
            };

            let mut state = running.enter();
            let mut locked = Instant::now();
            state.profile.usage += queue.take_usage();
            match landed {
                Ok(()) => state.tree.apply(round, queue),
                Err(error) => fail(running, &mut state, round, error),
            }
            while !running.is_over(&mut state) {
                let size = running.round_size(state.tree);
                if size > 0 {
                    state.tree.gather(
                        round,
                        &mut self.selector,
                        &running.params,
                        size,
                        running.max_visits,
                    );
                    if state.sleepers > 0 && running.round_size(state.tree) > 0 {
                        running.room_made.notify_one();
                    }
                }
                if size > 0 || !others_idle {
                    break;
                }
                state.profile.in_tree += locked.elapsed();
                state.sleepers += 1;
                state = running
                    .room_made
                    .wait(state)
                    .unwrap_or_else(PoisonError::into_inner);
                state.sleepers -= 1;
                locked = Instant::now();
            }
            state.profile.in_tree += locked.elapsed();
            if round.is_empty() {
                if others_idle && running.is_over(&mut state) {
                    return;
                }
                continue;
            }
            drop(state);

            queue.clear(&running.params.eval);
            round.enqueue(&mut game, queue);
            if let Err(error) = queue.submit() {
                fail(running, &mut running.lock(), round, error);
            }
        }
    }
}

fn fail(running: &Running, state: &mut State, round: &mut Round, error: EvalError) {
    state.tree.cancel(round);
    state.error.get_or_insert(error);
    running.halt_with(state, Halt::Failed);
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU32;

    use super::*;
    use crate::chess::parse::{self, Castling};
    use crate::eval::tests::tampered;

    const DEVICE: Appetite = Appetite {
        batch: 200,
        lanes: 2,
    };

    fn tree(line: &str, bytes: usize) -> Tree {
        let mut tree = Tree::new(bytes).unwrap();
        tree.set_position(&parse::game(line, Castling::Standard).unwrap());
        tree
    }

    #[test]
    fn threads_and_lanes_reach_the_visits_exactly() {
        for threads in [1, 5] {
            let mut workers = Workers::new(&tampered(DEVICE, |_| ()), threads).unwrap();
            let mut tree = tree("startpos", 16 << 20);
            for visits in [1, 2, 3, 100, 801, 20_000] {
                let halt = workers.run_to_halt(&mut tree, &SearchParams::default(), visits, None);
                assert_eq!(halt.unwrap(), Some(Halt::Visits));
                assert_eq!(tree.visits(), visits);
                tree.assert_sound();
            }
        }
    }

    #[test]
    fn a_search_stopped_at_once_has_evaluated_its_root() {
        let mut workers = Workers::new(&tampered(DEVICE, |_| ()), 3).unwrap();
        for _ in 0..200 {
            let mut tree = tree("startpos", 1 << 20);
            workers
                .run(
                    &mut tree,
                    &SearchParams::default(),
                    u64::MAX,
                    |_| (),
                    |_| (),
                )
                .unwrap();
            assert!(tree.is_evaluated() && tree.is_idle());
        }
    }

    #[test]
    fn a_search_says_why_it_cannot_go_on() {
        let mut workers = Workers::new(&tampered(DEVICE, |_| ()), 3).unwrap();
        let stalemate = "7k/5Q2/6K1/8/8/8/8/8 b - - 0 1";
        for (line, expected) in [(stalemate, Halt::NoMoves), ("startpos", Halt::TreeFull)] {
            let mut tree = tree(line, 1 << 18);
            let halt = workers.run_to_halt(&mut tree, &SearchParams::default(), u64::MAX, None);
            assert_eq!(halt.unwrap(), Some(expected));
            assert!(tree.is_idle());
        }
    }

    #[test]
    fn a_failed_batch_is_an_error_and_leaves_the_tree_sound() {
        let batches = AtomicU32::new(0);
        let evaluator = tampered(DEVICE, move |outputs| {
            if batches.fetch_add(1, Ordering::Relaxed) == 60 {
                outputs.values[0].q = f32::NAN;
            }
        });
        let mut workers = Workers::new(&evaluator, 3).unwrap();
        let (mut tree, params) = (tree("startpos", 16 << 20), SearchParams::default());
        let result = workers.run_to_halt(&mut tree, &params, 30_000, None);
        assert!(matches!(result, Err(EvalError::NotFinite)));
        tree.assert_sound();
        workers
            .run_to_halt(&mut tree, &params, 30_000, None)
            .unwrap();
        assert_eq!(tree.visits(), 30_000);
        tree.assert_sound();
    }
}
