//! Many threads on one search.
//!
//! Each thread applies a minibatch, gathers the next, encodes its leaves and runs the network on
//! its own. The tree has its own locks; the one here guards only the search's end and the threads
//! that wait for the tree to allow more visits in flight.

use std::ops::AddAssign;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Error, Result};

use crate::backend::BatchHints;
use crate::eval::{EvalError, Evaluator, Queue, Usage};
use crate::search::{Minibatch, Searcher, Selector};
use crate::util::sync::{catch_panic, lock};

/// A minibatch of more visits would keep the other threads waiting, and `stop` too.
pub(super) const MAX_MINIBATCH: usize = 1024;
/// A device runs a batch of this size about as soon as a smaller one, so it is not split further.
const MIN_DEVICE_MINIBATCH: usize = 96;
/// A processor takes much longer over each position in batches smaller than this.
const MIN_CPU_MINIBATCH: usize = 4;
/// Against a clock, a device gains more from fuller batches than the search loses by them. This
/// then multiplies the visits in flight.
const DEVICE_BATCH_GROWTH: f32 = 2.0;

/// Where the threads' time has gone, summed over them.
#[derive(Clone, Copy, Debug, Default)]
pub struct ThreadTimes {
    pub usage: Usage,
    /// Time spent gathering and applying minibatches, waits for the tree's locks included.
    pub in_tree: Duration,
}

impl AddAssign for ThreadTimes {
    fn add_assign(&mut self, other: ThreadTimes) {
        self.usage += other.usage;
        self.in_tree += other.in_tree;
    }
}

/// What one thread keeps between searches.
struct SearchThread {
    /// A queue for each batch that it keeps in flight, with the minibatch that the queue carries.
    in_flight: Vec<(Queue, Minibatch)>,
    selector: Box<Selector>,
    runs_mate_solver: bool,
}

pub struct SearchThreads {
    threads: Vec<SearchThread>,
    hints: BatchHints,
    times: ThreadTimes,
}

impl SearchThreads {
    pub fn new(evaluator: &Evaluator, threads: usize) -> Result<SearchThreads, EvalError> {
        let mut hints = evaluator.hints();
        hints.batch = hints.batch.min(MAX_MINIBATCH);
        let queue = |_| Ok((evaluator.queue()?, Minibatch::default()));
        let thread = |index| {
            Ok(SearchThread {
                in_flight: (0..hints.streams)
                    .map(queue)
                    .collect::<Result<_, EvalError>>()?,
                selector: Box::new(Selector::new()),
                runs_mate_solver: index == 0,
            })
        };
        Ok(SearchThreads {
            threads: (0..threads.max(1))
                .map(thread)
                .collect::<Result<_, EvalError>>()?,
            hints,
            times: ThreadTimes::default(),
        })
    }

    /// Overrides the most visits in a batch.
    pub fn set_batch(&mut self, batch: usize) {
        self.hints.batch = batch.max(1);
    }

    /// Of the last search.
    pub fn times(&self) -> ThreadTimes {
        self.times
    }

    /// Runs a search that has been started, for as long as `supervise` runs on the calling thread.
    /// If the search is done or fails before that returns, a search thread calls `on_end`.
    ///
    /// A root that has moves is evaluated however soon `supervise` returns. After an error of the
    /// evaluator the tree keeps the visits that it had.
    pub fn run(
        &mut self,
        searcher: &mut Searcher,
        on_end: impl Fn() + Sync,
        supervise: impl FnOnce(&Searcher),
    ) -> Result<()> {
        let is_device = self.hints.on_device;
        if is_device && !searcher.has_visit_limit() {
            searcher.scale_batch_growth(DEVICE_BATCH_GROWTH);
        }
        searcher.share_among(self.threads.len());
        let smallest = if is_device {
            MIN_DEVICE_MINIBATCH
        } else {
            MIN_CPU_MINIBATCH
        };
        let search = &SharedSearch {
            searcher,
            state: Mutex::default(),
            is_ending: AtomicBool::new(false),
            sleepers: AtomicUsize::new(0),
            room_made: Condvar::new(),
            on_end: &on_end,
            streams: (self.threads.len() * self.hints.streams) as u32,
            smallest: smallest.min(self.hints.batch) as u32,
            largest: self.hints.batch as u32,
        };
        std::thread::scope(|scope| {
            for thread in &mut self.threads {
                scope.spawn(move || search.guard(|| thread.search(search)));
            }
            search.guard(|| supervise(search.searcher));
            search.is_ending.store(true, Relaxed);
            search.lock().is_stopping = true;
            search.room_made.notify_all();
        });
        let mut state = search.lock();
        self.times = state.times;
        state.error.take().map_or(Ok(()), Err)
    }

    /// Runs a search that has been started until it is done, or for `time` at most.
    pub fn run_for(&mut self, searcher: &mut Searcher, time: Duration) -> Result<()> {
        let (sender, ended) = mpsc::channel();
        let on_end = || sender.send(()).expect("the receiver outlives the search");
        self.run(searcher, on_end, |_| _ = ended.recv_timeout(time))
    }
}

#[derive(Default)]
struct SharedState {
    /// Whether the search is done or has failed.
    has_ended: bool,
    /// Whether the supervisor has returned.
    is_stopping: bool,
    error: Option<Error>,
    times: ThreadTimes,
}

/// A search in progress, as its threads see it.
struct SharedSearch<'a> {
    searcher: &'a Searcher,
    state: Mutex<SharedState>,
    /// Set with `has_ended` or `is_stopping`. Until then, a thread that finds room needs no lock.
    is_ending: AtomicBool,
    /// The threads that wait for room, or hold the lock to see whether they must.
    sleepers: AtomicUsize,
    room_made: Condvar,
    on_end: &'a (dyn Fn() + Sync),
    /// The batches that all threads together keep in flight.
    streams: u32,
    /// The bounds on a minibatch's visits.
    smallest: u32,
    largest: u32,
}

impl SharedSearch<'_> {
    fn lock(&self) -> MutexGuard<'_, SharedState> {
        lock(&self.state)
    }

    /// Fails the search if `work` panics.
    fn guard(&self, work: impl FnOnce()) {
        let work = || {
            work();
            Ok(())
        };
        catch_panic(work).unwrap_or_else(|error| self.fail(error));
    }

    fn end(&self, state: &mut SharedState) {
        if !std::mem::replace(&mut state.has_ended, true) {
            self.is_ending.store(true, Relaxed);
            self.room_made.notify_all();
            (self.on_end)();
        }
    }

    fn fail(&self, error: Error) {
        let mut state = self.lock();
        state.error.get_or_insert(error);
        self.end(&mut state);
    }

    /// Whether no more minibatches are to be gathered.
    fn is_over(&self, state: &mut SharedState) -> bool {
        if self.searcher.is_done() {
            self.end(state);
        }
        state.has_ended || state.is_stopping && self.searcher.visits() > 0
    }

    /// The visits to gather next. A thread that `may_wait` for room gets `None` only at the end.
    fn next_size(&self, may_wait: bool) -> Option<u32> {
        let goes_on = !self.is_ending.load(Relaxed) && !self.searcher.is_done();
        if goes_on && let size @ Some(_) = self.size() {
            return size;
        }
        let mut state = self.lock();
        // The root's lock orders this before the look at the tree, so whoever makes room after that
        // look sees the count.
        self.sleepers.fetch_add(1, Relaxed);
        let mut size = None;
        while !self.is_over(&mut state) {
            size = self.size();
            if size.is_some() || !may_wait {
                break;
            }
            state = self
                .room_made
                .wait(state)
                .unwrap_or_else(PoisonError::into_inner);
        }
        self.sleepers.fetch_sub(1, Relaxed);
        size
    }

    fn wake_another(&self) {
        if self.sleepers.load(Relaxed) > 0 && self.size().is_some() {
            drop(self.lock());
            self.room_made.notify_one();
        }
    }

    /// The size of the next minibatch: the visits allowed in flight, split among the streams, within
    /// what suits the backend. `None` if waiting for another's results would give a better batch.
    fn size(&self) -> Option<u32> {
        let searcher = self.searcher;
        let share = searcher.params().max_in_flight(searcher.visits()) / self.streams;
        let size = share.clamp(self.smallest, self.largest);
        (2 * searcher.room() > size || searcher.is_idle()).then_some(size)
    }
}

impl SearchThread {
    fn search(&mut self, search: &SharedSearch) {
        let searcher = search.searcher;
        let mut game = searcher.game().clone();
        let mut times = ThreadTimes::default();
        let fail = |minibatch: &mut Minibatch, error: EvalError| {
            searcher.cancel(minibatch);
            search.fail(error.into());
        };
        for turn in (0..self.in_flight.len()).cycle() {
            let mut all = self.in_flight.iter().enumerate();
            let others_idle = all.all(|(index, (_, it))| index == turn || it.is_empty());
            let (queue, minibatch) = &mut self.in_flight[turn];
            if !minibatch.is_empty() {
                let collected = queue.collect();
                let start = Instant::now();
                match collected {
                    Ok(()) => searcher.apply(minibatch, queue),
                    Err(error) => fail(minibatch, error),
                }
                times.in_tree += start.elapsed();
                times.usage += queue.take_usage();
            }

            let Some(size) = search.next_size(others_idle) else {
                if others_idle {
                    break;
                }
                continue;
            };
            let start = Instant::now();
            searcher.gather(minibatch, &mut self.selector, size);
            times.in_tree += start.elapsed();
            search.wake_another();
            if minibatch.is_empty() {
                continue;
            }
            queue.clear(&searcher.params().eval);
            searcher.enqueue_on(&mut game, minibatch, queue);
            if let Err(error) = queue.submit() {
                fail(minibatch, error);
            }
            if self.runs_mate_solver {
                searcher.solve_mates(minibatch, search.largest);
            }
        }
        search.lock().times += times;
        // Those that waited for this thread to evaluate the root can end too.
        search.room_made.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

    use shakmaty::{Chess, Position};

    use super::*;
    use crate::backend::Outputs;
    use crate::chess::parse::{self, Castling};
    use crate::eval::tests::tampered;
    use crate::search::{Query, SearchParams};

    const DEVICE: BatchHints = BatchHints::on_device(200);

    fn threads(count: usize) -> SearchThreads {
        SearchThreads::new(&tampered(DEVICE, |_| ()), count).unwrap()
    }

    fn start(searcher: &mut Searcher, position: &str, visits: u64) {
        let query = Query {
            reuse_tree: true,
            ..Query::new(SearchParams::default(), visits)
        };
        searcher.start(&parse::game(position, Castling::Standard).unwrap(), query);
    }

    #[test]
    fn threads_and_streams_reach_the_visits_exactly() {
        for mut threads in [threads(1), threads(5)] {
            let mut searcher = Searcher::new(16 << 20).unwrap();
            for visits in [1, 2, 3, 100, 801, 20_000] {
                start(&mut searcher, "startpos", visits);
                threads.run_for(&mut searcher, Duration::MAX).unwrap();
                assert_eq!(searcher.visits(), visits);
                searcher.assert_sound();
            }
        }
    }

    #[test]
    fn threads_prune_a_full_tree_while_it_is_read() {
        let mut searcher = Searcher::new(5 << 20).unwrap();
        start(&mut searcher, "startpos", 150_000);
        let read = |searcher: &Searcher| {
            while !searcher.is_done() {
                for line in searcher.result(3).moves {
                    let play = |position: Chess, m| position.play(m).unwrap();
                    line.pv.into_iter().fold(Chess::default(), play);
                }
                std::thread::yield_now();
            }
        };
        threads(4).run(&mut searcher, || (), read).unwrap();
        searcher.assert_sound();
        assert_eq!(searcher.visits(), 150_000);
        assert!(searcher.bytes() <= 5 << 20 && searcher.result(0).hashfull > 600);
    }

    #[test]
    fn many_threads_lose_no_visit_to_each_other() {
        let mut searcher = Searcher::new(64 << 20).unwrap();
        // Small minibatches meet most often at the nodes near the root.
        let mut threads = threads(8);
        threads.set_batch(4);
        start(&mut searcher, "startpos", 40_000);
        threads.run_for(&mut searcher, Duration::MAX).unwrap();
        searcher.assert_sound();
        let moves = searcher.result(0).moves;
        assert_eq!(moves.iter().map(|line| line.visits).sum::<u64>(), 39_999);
    }

    #[test]
    fn a_search_stopped_at_once_has_evaluated_its_root() {
        let mut threads = threads(3);
        for _ in 0..200 {
            let mut searcher = Searcher::new(1 << 20).unwrap();
            start(&mut searcher, "startpos", u64::MAX);
            threads.run(&mut searcher, || (), |_| ()).unwrap();
            assert!(searcher.visits() > 0 && searcher.is_idle());
        }
    }

    #[test]
    fn a_search_without_moves_ends_by_itself() {
        let mut searcher = Searcher::new(1 << 18).unwrap();
        start(&mut searcher, "7k/5Q2/6K1/8/8/8/8/8 b - - 0 1", u64::MAX);
        threads(3).run_for(&mut searcher, Duration::MAX).unwrap();
        assert!(searcher.result(1).moves.is_empty());
    }

    /// Three threads whose sixtieth batch meets a `fault`, with a search of 30,000 visits.
    fn failing(fault: fn(&mut Outputs)) -> (SearchThreads, Searcher, String) {
        let batches = AtomicU32::new(0);
        let evaluator = tampered(DEVICE, move |outputs| {
            if batches.fetch_add(1, Relaxed) == 60 {
                fault(outputs);
            }
        });
        let mut threads = SearchThreads::new(&evaluator, 3).unwrap();
        let mut searcher = Searcher::new(16 << 20).unwrap();
        start(&mut searcher, "startpos", 30_000);
        let error = threads.run_for(&mut searcher, Duration::MAX).unwrap_err();
        (threads, searcher, error.to_string())
    }

    #[test]
    fn a_failed_batch_is_an_error_and_leaves_the_tree_sound() {
        let (mut threads, mut searcher, error) = failing(|outputs| outputs.values[0].q = f32::NAN);
        assert!(error.contains("not finite"), "{error}");
        searcher.assert_sound();
        threads.run_for(&mut searcher, Duration::MAX).unwrap();
        assert_eq!(searcher.visits(), 30_000);
        searcher.assert_sound();
    }

    #[test]
    fn a_panic_on_one_thread_is_an_error() {
        assert_eq!(failing(|_| panic!("a bug")).2, "internal error: a bug");
    }
}
