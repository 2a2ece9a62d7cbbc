//! What the search and self-play benchmarks share: their flags, and how they report.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

use super::Common;
use crate::bench::subject::Subject;
use crate::eval::Usage;
use crate::util::memory;

#[derive(clap::Args)]
pub struct SubjectArgs {
    /// Time the search alone, on a stand-in for the network that costs almost nothing
    #[arg(long, conflicts_with_all = ["weights", "shape", "backend"])]
    free: bool,
    #[command(flatten)]
    pub common: Common,
}

impl SubjectArgs {
    pub fn open(&self) -> Result<Subject> {
        if self.free {
            return Ok(Subject::free(&self.common.backend_config));
        }
        self.common.open().map(Subject::of)
    }
}

/// The figures that both benchmarks give.
#[derive(Serialize)]
pub struct Speed {
    network: String,
    backend: String,
    threads: usize,
    lanes_per_thread: usize,
    seconds: f64,
    visits: u64,
    visits_per_second: f64,
    evaluations: u64,
    evaluations_per_second: f64,
    /// Of the positions asked for.
    cache_hit_share: f64,
    mean_batch: f64,
    /// Of the threads' time, as is the next.
    submitting_share: f64,
    collecting_share: f64,
    peak_memory_bytes: Option<u64>,
}

impl Speed {
    pub fn new(
        subject: &Subject,
        threads: usize,
        time: Duration,
        visits: u64,
        usage: Usage,
    ) -> Speed {
        let seconds = time.as_secs_f64();
        let thread_share = |spent: Duration| spent.as_secs_f64() / seconds / threads as f64;
        Speed {
            network: subject.network.clone(),
            backend: subject.backend.describe(),
            threads,
            lanes_per_thread: subject.backend.hints().streams,
            seconds,
            visits,
            visits_per_second: visits as f64 / seconds,
            evaluations: usage.evaluations,
            evaluations_per_second: usage.evaluations as f64 / seconds,
            cache_hit_share: ratio(usage.cache_hits, usage.cache_hits + usage.evaluations),
            mean_batch: ratio(usage.evaluations, usage.batches),
            submitting_share: thread_share(usage.submitting),
            collecting_share: thread_share(usage.collecting),
            peak_memory_bytes: memory::peak_resident(),
        }
    }

    /// Prints `json` if it is given, and otherwise these figures and `more` as a table.
    pub fn print(&self, json: Option<&impl Serialize>, more: &[(&str, String)]) -> Result<()> {
        if let Some(report) = json {
            return Ok(writeln!(
                io::stdout(),
                "{}",
                serde_json::to_string(report)?
            )?);
        }
        let megabytes = self
            .peak_memory_bytes
            .map(|bytes| (bytes >> 20).to_string());
        let rows = [
            ("visits/s", format!("{:.0}", self.visits_per_second)),
            (
                "evaluations/s",
                format!("{:.0}", self.evaluations_per_second),
            ),
            ("cache hits", percent(self.cache_hit_share)),
            ("mean batch", format!("{:.1}", self.mean_batch)),
            ("threads", self.threads.to_string()),
            ("streams a thread", self.lanes_per_thread.to_string()),
            ("time starting batches", percent(self.submitting_share)),
            ("time awaiting the network", percent(self.collecting_share)),
            ("peak memory (MB)", megabytes.unwrap_or("unknown".into())),
        ];
        for (name, value) in rows.iter().chain(more) {
            writeln!(io::stdout(), "{name:<26}{value:>10}")?;
        }
        Ok(())
    }
}

pub fn ratio(part: u64, whole: u64) -> f64 {
    part as f64 / whole.max(1) as f64
}

pub fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}
