//! Running totals of a self-play run.

use std::ops::AddAssign;

use shakmaty::{ByColor, KnownOutcome};

use super::table::Finished;
use crate::data::Termination;
use crate::eval::Usage;

/// The work of all games, finished or not.
#[derive(Clone, Copy, Debug, Default)]
pub struct Work {
    /// Moves searched and played.
    pub positions: u64,
    pub visits: u64,
    pub usage: Usage,
}

impl AddAssign for Work {
    fn add_assign(&mut self, other: Work) {
        self.positions += other.positions;
        self.visits += other.visits;
        self.usage += other.usage;
    }
}

/// All but `work` counts finished games only.
#[derive(Clone, Copy, Debug, Default)]
pub struct Statistics {
    pub work: Work,
    pub games: u64,
    /// Positions that had a full search, and so a training target.
    pub targets: u64,
    pub wins: ByColor<u64>,
    pub draws: u64,
    pub resignations: u64,
    /// Games played out although a side wanted to resign.
    pub spared: u64,
    /// Those of them that the side did not lose.
    pub false_resignations: u64,
    /// Those of the false ones that the limit on plies drew, perhaps short of a mate.
    pub cut_off: u64,
}

impl Statistics {
    pub(super) fn count(&mut self, Finished { record, spared }: &Finished) {
        let winner = record.result.and_then(KnownOutcome::winner);
        self.games += 1;
        self.targets += record.targets().count() as u64;
        match winner {
            Some(winner) => self.wins[winner] += 1,
            None => self.draws += 1,
        }
        self.resignations += u64::from(record.termination == Termination::Resignation);
        if let Some(side) = *spared {
            self.spared += 1;
            self.false_resignations += u64::from(winner != Some(!side));
            self.cut_off += u64::from(record.termination == Termination::PlyLimit);
        }
    }
}
