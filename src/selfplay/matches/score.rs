//! A match's score, and the Elo difference that it suggests.

use std::f64::consts::LN_10;

/// The standard errors on each side of a 95% interval.
const Z_95: f64 = 1.959_964;
/// The share of a pair's points that each entry of [`MatchScore::pairs`] stands for.
pub(super) const SHARES: [f64; 5] = [0.0, 0.25, 0.5, 0.75, 1.0];

/// The first player's results in whole pairs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MatchScore {
    pub wins: u64,
    pub draws: u64,
    pub losses: u64,
    /// How many pairs gave it 0, ½, 1, 1½ and 2 points.
    pub pairs: [u64; 5],
}

/// A difference in strength.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Elo {
    pub value: f64,
    /// Half the width of the 95% interval.
    pub margin: f64,
}

impl MatchScore {
    /// Adds a pair, given the half points from each of its games.
    pub(super) fn add(&mut self, half_points: [usize; 2]) {
        self.pairs[half_points[0] + half_points[1]] += 1;
        for game in half_points {
            *[&mut self.losses, &mut self.draws, &mut self.wins][game] += 1;
        }
    }

    pub fn games(&self) -> u64 {
        self.wins + self.draws + self.losses
    }

    /// The share of the points, which is a half before any game.
    pub fn points(&self) -> f64 {
        match self.games() {
            0 => 0.5,
            games => (self.wins as f64 + 0.5 * self.draws as f64) / games as f64,
        }
    }

    /// Always finite: a clean sweep counts as if one game were drawn.
    pub fn elo(&self) -> Elo {
        let pairs = (self.games() / 2).max(1) as f64;
        let mean = self.points();
        let squares = self
            .pairs
            .iter()
            .zip(SHARES)
            .map(|(&count, share)| count as f64 * (share - mean).powi(2));
        // One more deviation of half a point keeps a few equal pairs from looking certain.
        let error = (squares.sum::<f64>() + SHARES[1].powi(2)).sqrt() / pairs;
        let least = SHARES[1] / pairs;
        let points = mean.clamp(least, 1.0 - least);
        Elo {
            value: 400.0 * (points / (1.0 - points)).log10(),
            margin: Z_95 * error * 400.0 / LN_10 / (points * (1.0 - points)),
        }
    }
}
