//! The two loops that drive a `Searcher`.
//!
//! [`SearchThreads`] puts many threads on one search, for play and for the library.
//! [`BatchScheduler`] puts many searches on each thread and lets them share batches, for self-play,
//! matches and analysis.

mod batch;
mod threads;
mod worker;
mod workload;

pub use batch::{BatchEvent, BatchScheduler, Slot, Work};
pub use threads::{SearchThreads, ThreadTimes};
pub use workload::{BatchPlan, MAX_VISITS, Workload, tree_bytes};
