//! How deeply and how widely a review searches.

use std::sync::Arc;
use std::time::Duration;

use crate::chess::Tablebases;
use crate::schedule::Workload;
use crate::search::SearchParams;

/// The moves that a result lists, unless MultiPV asks for more.
const CANDIDATES: usize = 5;

/// What one search gets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Budget {
    Visits(u32),
    /// The average for a position. Searches that run at the same time each last longer.
    Time(Duration),
}

impl Budget {
    pub(super) fn visits(self) -> u64 {
        match self {
            Budget::Visits(visits) => visits.into(),
            Budget::Time(_) => u64::MAX,
        }
    }

    pub(super) fn times(self, factor: u32) -> Budget {
        match self {
            Budget::Visits(visits) => Budget::Visits(visits.saturating_mul(factor)),
            Budget::Time(time) => Budget::Time(time * factor),
        }
    }
}

#[derive(Clone)]
pub struct ReviewConfig {
    /// For the first search of each position.
    pub budget: Budget,
    pub search: SearchParams,
    pub threads: usize,
    /// Whether to search the variations too.
    pub variations: bool,
    /// The best moves that share the visits, and whose lines are written.
    pub multipv: usize,
    pub tablebases: Option<Arc<Tablebases>>,
}

impl ReviewConfig {
    /// How many of a position's best moves are listed.
    pub(super) fn candidates(&self) -> usize {
        CANDIDATES.max(self.multipv)
    }

    /// That of the first pass over an input without end.
    pub(super) fn workload(&self) -> Workload {
        Workload::new(u64::MAX, self.budget.visits(), &self.search, self.threads)
    }
}
