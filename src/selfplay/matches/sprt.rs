//! The generalised sequential probability ratio test, over pairs of games.

use super::MatchScore;
use super::score::SHARES;

/// Stands in for a result that has not occurred, which must remain possible.
const UNSEEN: f64 = 1e-3;

/// Decides whether the first player leads by `elo0` or by `elo1`, which must be more.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sprt {
    pub elo0: f64,
    pub elo1: f64,
    /// The chance of accepting either hypothesis when the other is true.
    pub error: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub enum Hypothesis {
    H0,
    H1,
}

impl Sprt {
    /// How far from 0 the log-likelihood ratio must get.
    pub fn bound(&self) -> f64 {
        ((1.0 - self.error) / self.error).ln()
    }

    /// The log-likelihood ratio, which is positive in favour of `elo1`.
    pub fn llr(&self, score: &MatchScore) -> f64 {
        if score.games() == 0 {
            return 0.0;
        }
        let counts = score.pairs.map(|count| (count as f64).max(UNSEEN));
        log_likelihood(counts, self.elo1) - log_likelihood(counts, self.elo0)
    }

    pub fn accepted(&self, llr: f64) -> Option<Hypothesis> {
        match llr {
            _ if llr >= self.bound() => Some(Hypothesis::H1),
            _ if llr <= -self.bound() => Some(Hypothesis::H0),
            _ => None,
        }
    }
}

/// Of the counts, under the likeliest distribution whose mean matches `elo`, less a constant.
///
/// That distribution divides each observed frequency by `1 + tilt · (share − mean)`, where the
/// Lagrange multiplier `tilt` is the root of a falling function.
fn log_likelihood(counts: [f64; 5], elo: f64) -> f64 {
    let mean = 1.0 / (1.0 + 10f64.powf(-elo / 400.0));
    let terms = || counts.into_iter().zip(SHARES.map(|share| share - mean));
    let (mut low, mut high) = (-1.0 / (1.0 - mean), 1.0 / mean);
    for _ in 0..48 {
        let tilt = (low + high) / 2.0;
        let excess = terms().map(|(count, gap)| count * gap / (1.0 + tilt * gap));
        if excess.sum::<f64>() > 0.0 {
            low = tilt;
        } else {
            high = tilt;
        }
    }
    let tilt = (low + high) / 2.0;
    terms()
        .map(|(count, gap)| -count * (tilt * gap).ln_1p())
        .sum()
}
