//! The threads that search one tree.
//!
//! Each applies a round, gathers the next, replays it, encodes its leaves and runs the network on
//! its own. The tree looks after its own locks; the one here only guards the search's end and the
//! threads that wait for room.

use std::ops::AddAssign;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, Instant};

use crate::backend::Appetite;
use crate::eval::{EvalError, Evaluator, Queue, Usage};
use crate::search::{MateHunt, Round, SearchParams, Selector, Summary, Tree};

/// A round of more visits would keep the other threads waiting, and `stop` too.
const MAX_ROUND: usize = 1024;
/// A device runs a batch of this size about as soon as a smaller one, so it is not split further.
const MIN_DEVICE_ROUND: usize = 96;
/// A processor takes much longer over each position in batches smaller than this.
const MIN_CPU_ROUND: usize = 4;

/// Against a clock, a device gains more from fuller batches than the search loses by them. This
/// then multiplies the visits in flight.
const DEVICE_HASTE: f32 = 2.0;

/// Why a search has stopped by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Halt {
    /// The root has the visits that were asked for.
    Visits,
    /// The side to move is mated or stalemated.
    NoMoves,
    /// The evaluator has failed, and [`Workers::run`] returns its error.
    Failed,
}

/// Where the threads' time has gone, summed over them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Profile {
    pub usage: Usage,
    /// Time spent gathering and applying rounds, waits for the tree's locks included.
    pub in_tree: Duration,
}

impl AddAssign for Profile {
    fn add_assign(&mut self, other: Profile) {
        self.usage += other.usage;
        self.in_tree += other.in_tree;
    }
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
    /// Only the first thread has one.
    hunt: Option<MateHunt>,
}

pub struct Workers {
    workers: Vec<Worker>,
    appetite: Appetite,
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
        let worker = |index| {
            Ok(Worker {
                flights: (0..appetite.lanes)
                    .map(|_| flight())
                    .collect::<Result<_, EvalError>>()?,
                selector: Box::new(Selector::new()),
                hunt: (index == 0).then(MateHunt::new),
            })
        };
        Ok(Workers {
            workers: (0..threads.max(1))
                .map(worker)
                .collect::<Result<_, EvalError>>()?,
            appetite: Appetite {
                batch: appetite.batch.min(MAX_ROUND),
                ..appetite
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
        let largest = self.appetite.batch;
        let smallest = if self.appetite.lanes > 1 {
            MIN_DEVICE_ROUND
        } else {
            MIN_CPU_ROUND
        };
        let is_racing = self.appetite.lanes > 1 && max_visits == u64::MAX;
        let haste = if is_racing { DEVICE_HASTE } else { 1.0 };
        let running = Running {
            tree,
            state: Mutex::new(State {
                halt: None,
                error: None,
                profile: Profile::default(),
                sleepers: 0,
            }),
            room_made: Condvar::new(),
            stopping: AtomicBool::new(false),
            on_halt: &on_halt,
            params: SearchParams {
                batch_growth: params.batch_growth * haste,
                ..*params
            },
            max_visits: max_visits.max(1),
            lanes: (self.workers.len() * self.appetite.lanes) as u32,
            smallest_round: smallest.min(largest) as u32,
            largest_round: largest as u32,
        };
        let result = std::thread::scope(|scope| {
            let _stop = StopOnDrop(&running);
            for worker in &mut self.workers {
                scope.spawn(|| worker.search(&running));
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

struct State {
    halt: Option<Halt>,
    error: Option<EvalError>,
    profile: Profile,
    /// The threads that wait for room.
    sleepers: usize,
}

/// A search in progress.
pub struct Running<'a> {
    tree: &'a Tree,
    state: Mutex<State>,
    room_made: Condvar,
    stopping: AtomicBool,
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

impl Running<'_> {
    pub fn summary(&self, pv_lines: usize) -> Summary {
        self.tree.summary(pv_lines)
    }

    #[cfg(test)]
    pub fn halt(&self) -> Option<Halt> {
        self.lock().halt
    }

    fn lock(&self) -> MutexGuard<'_, State> {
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
        if !self.tree.has_moves() {
            self.halt_with(state, Halt::NoMoves);
        } else if self.tree.visits() >= self.max_visits {
            self.halt_with(state, Halt::Visits);
        }
        state.halt.is_some() || self.stopping.load(Ordering::Relaxed) && self.tree.is_evaluated()
    }

    /// The visits to gather next. A thread that `may_wait` for room gets `None` only at the end.
    fn next_round(&self, may_wait: bool) -> Option<u32> {
        let mut state = self.lock();
        while !self.is_over(&mut state) {
            match self.round_size() {
                0 if may_wait => {}
                0 => break,
                size => return Some(size),
            }
            state.sleepers += 1;
            state = (self.room_made.wait(state)).unwrap_or_else(PoisonError::into_inner);
            state.sleepers -= 1;
        }
        None
    }

    fn wake_another(&self) {
        if self.lock().sleepers > 0 && self.round_size() > 0 {
            self.room_made.notify_one();
        }
    }

    fn fail(&self, round: &mut Round, error: EvalError) {
        self.tree.cancel(round);
        let mut state = self.lock();
        state.error.get_or_insert(error);
        self.halt_with(&mut state, Halt::Failed);
    }

    /// The size of the next round: the tree's allowance split among the lanes, within what suits
    /// the backend. It is 0 if waiting for another round to land would give a better batch.
    fn round_size(&self) -> u32 {
        let tree = self.tree;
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
    fn search(&mut self, running: &Running) {
        let _stop = StopOnDrop(running);
        let (tree, mut game) = (running.tree, running.tree.game().clone());
        let mut profile = Profile::default();
        if let Some(hunt) = &mut self.hunt {
            hunt.start();
        }
        for turn in (0..self.flights.len()).cycle() {
            let others_idle = self
                .flights
                .iter()
                .enumerate()
                .all(|(index, flight)| index == turn || flight.round.is_empty());
            let Flight { queue, round } = &mut self.flights[turn];
            if !round.is_empty() {
                let landed = queue.collect();
                let start = Instant::now();
                match landed {
                    Ok(()) => tree.apply(round, queue),
                    Err(error) => running.fail(round, error),
                }
                profile.in_tree += start.elapsed();
                profile.usage += queue.take_usage();
            }

            let Some(size) = running.next_round(others_idle) else {
                if others_idle {
                    break;
                }
                continue;
            };
            let start = Instant::now();
            let (params, max_visits) = (&running.params, running.max_visits);
            tree.gather(round, &mut self.selector, params, size, max_visits);
            profile.in_tree += start.elapsed();
            running.wake_another();
            if round.is_empty() {
                continue;
            }
            queue.clear(&params.eval);
            tree.enqueue_on(&mut game, round, queue);
            if let Err(error) = queue.submit() {
                running.fail(round, error);
            }
            if let Some(hunt) = &mut self.hunt {
                let batches = round.visits() as f32 / running.largest_round as f32;
                hunt.work(tree, &mut game, batches);
            }
        }
        running.lock().profile += profile;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU32;

    use shakmaty::{Chess, Position};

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
    fn threads_prune_a_full_tree_while_it_is_read() {
        let mut workers = Workers::new(&tampered(DEVICE, |_| ()), 4).unwrap();
        let (mut tree, params) = (tree("startpos", 5 << 20), SearchParams::default());
        let watch = |running: &Running| {
            while running.halt().is_none() {
                for line in running.summary(3).moves {
                    let play = |position: Chess, m| position.play(m).unwrap();
                    line.pv.into_iter().fold(Chess::default(), play);
                }
                std::thread::sleep(Duration::from_millis(2));
            }
        };
        (workers.run(&mut tree, &params, 150_000, |_| (), watch)).unwrap();
        tree.assert_sound();
        assert_eq!(tree.visits(), 150_000);
        assert!(tree.bytes() <= 5 << 20 && tree.summary(0).hashfull > 600);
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
        let mut tree = tree(stalemate, 1 << 18);
        let halt = workers.run_to_halt(&mut tree, &SearchParams::default(), u64::MAX, None);
        assert_eq!(halt.unwrap(), Some(Halt::NoMoves));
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
