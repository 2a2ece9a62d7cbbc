//! The figures that the benchmarks of the search and of self-play both give.

use std::time::Duration;

use serde::Serialize;

use super::subject::Subject;
use crate::eval::Usage;
use crate::util::memory;

#[derive(Serialize)]
pub struct SearchRates {
    network: String,
    backend: String,
    pub threads: usize,
    #[serde(rename = "lanes_per_thread")]
    pub streams_per_thread: usize,
    seconds: f64,
    visits: u64,
    pub visits_per_second: f64,
    evaluations: u64,
    pub evaluations_per_second: f64,
    /// Of the positions that the search asked for.
    pub cache_hit_share: f64,
    pub mean_batch: f64,
    /// The shares of the threads' time that went on submitting batches, and on collecting them.
    pub submitting_share: f64,
    pub collecting_share: f64,
    pub peak_memory_bytes: Option<u64>,
}

impl SearchRates {
    pub fn new(
        subject: &Subject,
        threads: usize,
        time: Duration,
        visits: u64,
        usage: Usage,
    ) -> SearchRates {
        let seconds = time.as_secs_f64();
        let thread_share = |spent: Duration| spent.as_secs_f64() / seconds / threads as f64;
        let lookups = usage.cache_hits + usage.evaluations;
        SearchRates {
            network: subject.network.clone(),
            backend: subject.backend.describe(),
            threads,
            streams_per_thread: subject.backend.hints().streams,
            seconds,
            visits,
            visits_per_second: visits as f64 / seconds,
            evaluations: usage.evaluations,
            evaluations_per_second: usage.evaluations as f64 / seconds,
            cache_hit_share: usage.cache_hits as f64 / lookups.max(1) as f64,
            mean_batch: usage.mean_batch(),
            submitting_share: thread_share(usage.submitting),
            collecting_share: thread_share(usage.collecting),
            peak_memory_bytes: memory::peak_resident(),
        }
    }
}
