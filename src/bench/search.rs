//! Times one search at a time, on all its threads.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Serialize;

use super::rates::SearchRates;
use super::subject::{Subject, level_games};
use crate::chess::Game;
use crate::eval::Evaluator;
use crate::schedule::{SearchThreads, ThreadTimes};
use crate::search::{Query, SearchParams, Searcher};

const MAX_CACHE_BYTES: usize = 64 << 20;

/// A tree with its threads and its cache.
pub struct TimedSearch {
    evaluator: Evaluator,
    pub threads: SearchThreads,
    pub searcher: Searcher,
}

impl TimedSearch {
    pub fn new(subject: &Subject, tree_bytes: usize) -> Result<TimedSearch> {
        let evaluator = subject.evaluator(tree_bytes.min(MAX_CACHE_BYTES))?;
        Ok(TimedSearch {
            threads: SearchThreads::new(&evaluator, subject.threads)?,
            searcher: Searcher::new(tree_bytes)?,
            evaluator,
        })
    }

    /// Searches from an empty cache for `time` at most, and returns the time that it took.
    pub fn run(&mut self, game: &Game, query: Query, time: Duration) -> Result<Duration> {
        self.searcher.start(game, query);
        self.evaluator.clear_cache();
        let start = Instant::now();
        self.threads.run_for(&mut self.searcher, time)?;
        Ok(start.elapsed())
    }
}

pub struct SearchBenchmark {
    pub params: SearchParams,
    pub tree_bytes: usize,
    /// The most visits in a batch; `None` for what suits the device.
    pub batch: Option<usize>,
    pub time: Duration,
    /// A position is left after its share of the time, or after `visits`.
    pub positions: u32,
    pub visits: u64,
}

#[derive(Serialize)]
pub struct SearchReport {
    #[serde(flatten)]
    pub rates: SearchRates,
    pub positions: usize,
    pub bytes_per_visit: f64,
    /// Of the threads' time, spent gathering and applying minibatches.
    pub locked_share: f64,
}

impl SearchBenchmark {
    pub fn measure(&self, subject: &Subject) -> Result<SearchReport> {
        let mut search = TimedSearch::new(subject, self.tree_bytes)?;
        if let Some(batch) = self.batch {
            search.threads.set_batch(batch);
        }
        // A stream's first batch may allocate buffers.
        let endless = Query::new(self.params, u64::MAX);
        search.run(&Game::default(), endless, self.time / 20)?;

        let mut time = Duration::ZERO;
        let mut times = ThreadTimes::default();
        let (mut positions, mut visits, mut bytes) = (0, 0, 0);
        for game in level_games().iter().cycle() {
            let Some(left) = self.time.checked_sub(time) else {
                break;
            };
            let query = Query::new(self.params, self.visits);
            time += search.run(game, query, left.min(self.time / self.positions))?;
            times += search.threads.times();
            positions += 1;
            visits += search.searcher.visits();
            bytes += search.searcher.bytes();
        }
        Ok(SearchReport {
            rates: SearchRates::new(subject, subject.threads, time, visits, times.usage),
            positions,
            bytes_per_visit: bytes as f64 / visits.max(1) as f64,
            locked_share: times.in_tree.div_duration_f64(time) / subject.threads as f64,
        })
    }
}
