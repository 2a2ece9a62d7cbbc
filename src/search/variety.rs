//! The two sources of variety: noise in the root's priors, and a random choice of move.

use std::cmp::Ordering;

use rand::seq::IndexedRandom;
use rand::{Rng, RngExt};
use rand_distr::Gamma;

use super::{MoveSummary, Summary};

/// AlphaZero's Dirichlet noise.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Noise {
    /// Its share of each prior, from 0 to 1.
    pub weight: f32,
    /// Above 0. Dirichlet alpha of that noise; a smaller one puts it on fewer moves.
    pub alpha: f32,
}

impl Default for Noise {
    fn default() -> Noise {
        Noise {
            weight: 0.25,
            alpha: 0.3,
        }
    }
}

impl Noise {
    /// Replaces `shares` with `count` numbers that sum to 1.
    pub(super) fn draw(self, count: usize, rng: &mut impl Rng, shares: &mut Vec<f32>) {
        let gamma = Gamma::new(self.alpha, 1.0).expect("alpha is positive");
        shares.clear();
        shares.extend((0..count).map(|_| rng.sample(gamma).max(f32::MIN_POSITIVE)));
        let sum: f32 = shares.iter().sum();
        shares.iter_mut().for_each(|share| *share /= sum);
    }
}

/// How random the choice of move is as a game goes on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Temperature {
    Constant(f32),
    /// lczero's schedule, which starts near 1 and falls the faster the larger `decay` is.
    Logarithmic {
        decay: u32,
    },
    /// Moves in a straight line from `start` to `end` over `plies`, and stays there.
    Linear {
        start: f32,
        end: f32,
        plies: u32,
    },
}

impl Temperature {
    pub fn at(self, ply: u32) -> f32 {
        match self {
            Temperature::Constant(temperature) => temperature,
            Temperature::Logarithmic { decay } => {
                let progress = (ply as f32 + 1.0) * decay as f32 / 50.0;
                (1.0 / (1.0 + progress.ln_1p())).max(0.05)
            }
            Temperature::Linear { end, plies, .. } if ply >= plies => end,
            Temperature::Linear { start, end, plies } => {
                start + (end - start) * ply as f32 / plies as f32
            }
        }
    }
}

impl Summary {
    /// The moves that no proof rules out: the quickest win if there is one, and otherwise those
    /// that are not lost, or that hold out longest.
    pub fn playable(&self) -> &[MoveSummary] {
        let count = match self.moves.first().map(|best| best.proven) {
            None => 0,
            Some(Some(Ordering::Greater | Ordering::Less)) => 1,
            Some(_) => self
                .moves
                .partition_point(|line| line.proven != Some(Ordering::Less)),
        };
        &self.moves[..count]
    }

    /// A playable move drawn in proportion to its visits to the power of `1 / temperature`, or to
    /// its prior if none has a visit. At temperature 0 it is the best move.
    pub fn sample(&self, temperature: f32, rng: &mut impl Rng) -> Option<&MoveSummary> {
        let playable = self.playable();
        let best = playable.first()?;
        if temperature <= 0.0 || playable.len() == 1 {
            return Some(best);
        }
        let is_searched = playable.iter().any(|line| line.visits > 0);
        let support = |line: &MoveSummary| {
            if is_searched {
                line.visits as f32
            } else {
                line.prior
            }
        };
        let most = playable.iter().map(support).fold(0.0, f32::max);
        let weight = |line: &MoveSummary| (support(line) / most).powf(1.0 / temperature);
        Some(playable.choose_weighted(rng, weight).unwrap_or(best))
    }
}
