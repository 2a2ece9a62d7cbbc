//! The two loops that drive a `Searcher`.
//!
//! [`SearchThreads`] puts many threads on one search, for play and for the library.
//! [`BatchScheduler`] puts many searches on each thread and lets them share batches, for self-play,
//! matches and analysis.

mod batch;
mod threads;
mod worker;
mod workload;

use std::panic::{self, AssertUnwindSafe};

use anyhow::{Result, bail};

pub use batch::{BatchEvent, BatchScheduler, Slot, Work};
pub use threads::{SearchThreads, ThreadTimes};
pub use workload::{BatchPlan, MAX_VISITS, Workload, tree_bytes};

/// Turns a panic into an error, so that nothing waits for a thread that has died.
pub fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
        let formatted = payload.downcast_ref::<String>().map(String::as_str);
        let message = formatted.or(payload.downcast_ref().copied());
        bail!("internal error: {}", message.unwrap_or("a thread panicked"))
    })
}
