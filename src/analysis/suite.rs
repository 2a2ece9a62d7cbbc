//! Scores the answers to a suite of test positions.

use std::fmt::{self, Display};
use std::ops::AddAssign;

use super::Finding;
use crate::chess::epd::Test;

/// Of one position, or of many.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Score {
    /// The positions that name a best move, a move to avoid or a mate.
    pub tests: u64,
    pub solved: u64,
    pub points: u64,
    pub most_points: u64,
}

impl Score {
    pub fn new(test: &Test, finding: &Finding) -> Score {
        let best = finding.best();
        let is_among = |moves: &[_]| best.is_some_and(|best| moves.contains(&best));
        let has_mate = |asked: i32| {
            let found = finding.standing.mate;
            found.is_some_and(|found| (found > 0) == (asked > 0) && found.abs() <= asked.abs())
        };
        let asks = !test.best.is_empty() || !test.avoid.is_empty() || test.mate.is_some();
        let is_right = (test.best.is_empty() || is_among(&test.best))
            && !is_among(&test.avoid)
            // Where the move is named, finding it is enough.
            && (!test.best.is_empty() || test.mate.is_none_or(has_mate));
        let earned = test.points.iter().find(|&&(m, _)| Some(m) == best);
        let most = test.points.iter().map(|&(_, points)| points).max();
        Score {
            tests: asks.into(),
            solved: (asks && is_right).into(),
            points: earned.map_or(0, |&(_, points)| points.into()),
            most_points: most.unwrap_or(0).into(),
        }
    }

    pub fn is_empty(&self) -> bool {
        *self == Score::default()
    }
}

impl AddAssign for Score {
    fn add_assign(&mut self, other: Score) {
        self.tests += other.tests;
        self.solved += other.solved;
        self.points += other.points;
        self.most_points += other.most_points;
    }
}

/// A line for each kind of score that there is.
impl Display for Score {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let rows = [
            ("solved", self.solved, self.tests),
            ("points", self.points, self.most_points),
        ];
        for (name, got, most) in rows.into_iter().filter(|&(.., most)| most > 0) {
            let percent = 100.0 * got as f64 / most as f64;
            writeln!(out, "{name}: {got} of {most} ({percent:.1}%)")?;
        }
        Ok(())
    }
}
