//! How many searches run at once, on how many threads, and in how much memory.

use crate::backend::BatchHints;
use crate::eval::Evaluator;
use crate::search::SearchParams;

/// The most visits that a user may ask for in each of many searches.
pub const MAX_VISITS: u32 = 1_000_000;
/// With fewer slots than this, a thread's batches are often small.
const MIN_SLOTS_PER_THREAD: usize = 4;
/// Keeps the games in flight within about 2 GB.
const MAX_SLOTS: usize = 16_384;
/// A few jobs go on few threads, rather than reach a device in batches smaller than this.
const SMALL_DEVICE_BATCH: usize = 64;
/// The share of the visits that reach the network. The others collide, end the game or hit the cache.
const EVALUATED_SHARE: f32 = 0.55;
const CACHE_BYTES: std::ops::RangeInclusive<usize> = 32 << 20..=2 << 30;
/// For all trees together. A search that fills its share prunes its tree.
const TREES_BYTES: usize = 2 << 30;

/// Enough for a search of `visits`, even in positions with very many moves.
pub fn tree_bytes(visits: u32) -> usize {
    let visits = visits as usize;
    (1024 * visits).min((4 << 20) + 400 * visits)
}

/// What a run of the batch scheduler has to do, and what the user lets it have.
#[derive(Clone, Copy, Debug)]
pub struct Workload {
    pub jobs: u64,
    /// Of a full search.
    pub visits: u32,
    /// The mean size of a search's minibatches.
    pub minibatch: f32,
    pub threads: usize,
    /// The jobs in flight; 0 for as many as the backend needs.
    pub parallel: usize,
    /// The positions in a batch; 0 for what suits the backend.
    pub batch: usize,
}

/// How a run uses the machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchPlan {
    pub threads: usize,
    /// The jobs in flight, on all threads together.
    pub slots: usize,
    /// A batch is sent once it has this many positions, or when its thread has no more.
    pub batch: usize,
}

impl Workload {
    /// For jobs whose searches have `visits` each, or a time limit if that is `u64::MAX`.
    pub fn new(jobs: u64, visits: u64, params: &SearchParams, threads: usize) -> Workload {
        let visits = visits.min(MAX_VISITS.into()) as u32;
        Workload {
            jobs,
            visits,
            minibatch: visits as f32 / params.minibatches(visits) as f32,
            threads,
            parallel: 0,
            batch: 0,
        }
    }

    pub fn plan(&self, hints: BatchHints) -> BatchPlan {
        let or = |chosen: usize, usual: usize| if chosen > 0 { chosen } else { usual };
        let batch = or(self.batch, hints.batch);
        let positions_per_slot = (EVALUATED_SHARE * self.minibatch).max(1.0);
        let slots_for =
            |batch: usize| ((batch * hints.streams) as f32 / positions_per_slot).ceil() as usize;
        let mut threads = self.threads.max(1);
        let needed = threads * slots_for(batch).max(MIN_SLOTS_PER_THREAD);
        let slots = or(self.parallel, needed.min(MAX_SLOTS));
        let slots = self.jobs.clamp(1, slots as u64) as usize;
        if hints.on_device {
            threads = threads.min(slots.div_ceil(slots_for(batch.min(SMALL_DEVICE_BATCH))));
        }
        BatchPlan {
            threads: threads.min(slots),
            slots,
            batch,
        }
    }

    /// The size of the tree of a slot that has only one.
    pub fn tree_bytes(&self, hints: BatchHints) -> usize {
        tree_bytes(self.visits).min(TREES_BYTES / self.plan(hints).slots)
    }

    /// A cache that keeps each slot's last search until its next, which meets much of it again.
    /// A larger one saves some evaluations, but without huge pages it costs the cores as much.
    pub fn cache_bytes(&self, hints: BatchHints) -> usize {
        let positions = 2 * self.plan(hints).slots * self.visits as usize;
        (positions * Evaluator::CACHE_ENTRY_BYTES).clamp(*CACHE_BYTES.start(), *CACHE_BYTES.end())
    }
}
