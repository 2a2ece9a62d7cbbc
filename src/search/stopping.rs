//! When a search may end before its limit.

use std::cmp::Ordering;

use super::{MoveSummary, Summary};

/// Whether the first of `moves` stays the choice, even if any one of the others gets `to_come` more
/// visits. A move needs `share` of the first one's visits to be chosen in its place.
pub fn is_settled(moves: &[MoveSummary], to_come: f64, share: f64) -> bool {
    moves.split_first().is_some_and(|(best, others)| {
        let needed = share * best.visits as f64;
        others
            .iter()
            .all(|other| other.visits as f64 + to_come < needed)
    })
}

impl Summary {
    /// Whether a mate within `moves` moves has been found, or ruled out.
    pub fn decides_mate_within(&self, moves: u32) -> bool {
        let cannot_win = |line: &MoveSummary| line.proven.is_some_and(Ordering::is_le);
        let found = self
            .moves
            .first()
            .and_then(|best| u32::try_from(best.mate?).ok());
        found.is_some_and(|length| length <= moves)
            || self.no_mate_within >= moves
            || self.moves.iter().all(cannot_win)
    }
}
