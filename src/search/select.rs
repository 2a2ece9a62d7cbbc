//! PUCT: shares a node's visits among its moves.

use super::SearchParams;
use super::node::{Edge, Estimate, MAX_EDGES};
use crate::backend::Values;
use crate::eval::Candidate;

/// The values of a move that is proven lost, and of one that may not be played.
const LOST: f32 = -8.0;
const BARRED: f32 = -1e9;

/// A move's score is `value + bonus / count`.
#[derive(Clone, Copy, Default)]
struct Rival {
    value: f32,
    bonus: f32,
    /// One more than its visits, finished or not.
    count: f32,
}

impl Rival {
    /// A number that orders moves by score and then by index, so that the best is found without
    /// a branch.
    #[inline]
    fn key(&self, index: usize) -> i64 {
        let bits = (self.value + self.bonus / self.count).to_bits() as i32;
        let ordered = bits ^ (bits >> 31 & i32::MAX);
        i64::from(ordered) << 8 | (MAX_EDGES - 1 - index) as i64
    }
}

/// What the moves of one position are worth to the side to move.
#[derive(Clone, Copy)]
pub struct Taste {
    /// What a draw is worth.
    draw: f32,
    /// What is lost by each ply that a move leaves more than `plies`, up to `most_haste`.
    haste: f32,
    most_haste: f32,
    plies: f32,
}

impl Taste {
    /// In a position that has `values`.
    #[inline]
    pub fn new(params: &SearchParams, values: Values, draw: f32) -> Taste {
        let threshold = params.moves_left_threshold;
        let decided = ((values.q.abs() - threshold) / (1.001 - threshold)).max(0.0);
        Taste {
            draw,
            haste: (params.moves_left_slope * decided).copysign(values.q),
            most_haste: params.moves_left_max * decided,
            plies: values.m - 1.0,
        }
    }

    #[inline]
    pub fn of(&self, Estimate { q, d, m, .. }: Estimate) -> f32 {
        let delay = (self.haste * (m - self.plies)).min(self.most_haste);
        q + self.draw * d - delay.max(-self.most_haste)
    }
}

/// How the moves of one node are judged.
pub struct Outlook {
    taste: Taste,
    /// The value of a move that has no visits.
    first_play: f32,
    /// What multiplies a move's prior over its visits.
    pub exploration: f32,
}

impl Outlook {
    /// For a node with these `edges`, which the move `above` leads to.
    #[inline]
    pub fn new(
        params: &SearchParams,
        above: Estimate,
        edges: &[Edge],
        draw: f32,
        is_root: bool,
    ) -> Outlook {
        let (mut visits, mut policy) = (1, 0.0);
        for edge in edges.iter().filter(|edge| edge.barred == 0) {
            visits += edge.visits;
            policy += if edge.visits > 0 {
                edge.candidate.prior()
            } else {
                0.0
            };
        }
        let (q, visits) = (-above.q, visits as i64 as f32);
        let unrest = above.deviation(visits) / Estimate::USUAL_DEVIATION - 1.0;
        let width = if is_root {
            params.root_exploration
        } else {
            1.0
        };
        Outlook {
            taste: Taste::new(params, above.after(), draw),
            first_play: q + draw * above.d - params.fpu_reduction * f32::sqrt(policy),
            exploration: params.exploration(visits)
                * width
                * (1.0 + params.cpuct_variance * unrest),
        }
    }

    /// What a move is worth to the side to move, by what is known so far.
    #[inline]
    pub fn utility(&self, edge: &Edge) -> f32 {
        if edge.visits > 0 {
            self.taste.of(edge.estimate)
        } else {
            self.first_play
        }
    }
}

/// Working space for [`Sharer::share`].
pub struct Sharer {
    rivals: [Rival; MAX_EDGES],
    keys: [i64; MAX_EDGES],
    shares: [u32; MAX_EDGES],
    /// The moves that have a share.
    chosen: [u8; MAX_EDGES],
}

impl Sharer {
    pub fn new() -> Sharer {
        Sharer {
            rivals: [Rival::default(); MAX_EDGES],
            keys: [0; MAX_EDGES],
            shares: [0; MAX_EDGES],
            chosen: [0; MAX_EDGES],
        }
    }

    /// Shares out `visits` much as that many single choices would. Returns how many moves got
    /// some, for [`Sharer::take`], and how many of the node's moves now need an edge.
    #[inline]
    pub fn share(
        &mut self,
        params: &SearchParams,
        outlook: &Outlook,
        edges: &[Edge],
        unopened: impl Iterator<Item = Candidate>,
        visits: u32,
    ) -> (usize, usize) {
        let mut opened = edges.len();
        let mut best = i64::MIN;
        for (index, edge) in edges.iter().enumerate().take(MAX_EDGES) {
            let in_flight = edge.in_flight as i32 as f32;
            let rival = Rival {
                value: match edge.barred {
                    0 if edge.proof.is_loss() => LOST,
                    0 => outlook.utility(edge),
                    _ => BARRED,
                },
                bonus: outlook.exploration * edge.candidate.prior()
                    - params.virtual_loss * in_flight,
                count: 1.0 + edge.visits as i64 as f32 + in_flight,
            };
            best = best.max(self.enter(index, rival));
        }
        // Of the moves without an edge, only the likeliest can be the best.
        let mut newcomers = unopened.map(|candidate| Rival {
            value: outlook.first_play,
            bonus: outlook.exploration * candidate.prior(),
            count: 1.0,
        });
        let mut rivals = opened;
        if let Some(rival) = newcomers.next() {
            best = best.max(self.enter(rivals, rival));
            rivals += 1;
        }

        let (mut left, mut chosen) = (visits, 0);
        loop {
            let index = usize::from(!(best as u8));
            let mut rival = self.rivals[index];
            // A portion this small beside the move's visits barely changes its score.
            let portion = (left / 4).min((rival.count / 16.0) as u32).max(1);
            self.chosen[chosen % MAX_EDGES] = index as u8;
            chosen += usize::from(self.shares[index] == 0);
            self.shares[index] += portion;
            left -= portion;
            let is_new = index == opened;
            opened += usize::from(is_new);
            if left == 0 {
                return (chosen, opened);
            }
            if is_new && let Some(rival) = newcomers.next() {
                self.enter(rivals, rival);
                rivals += 1;
            }
            rival.bonus -= params.virtual_loss * portion as f32;
            rival.count += portion as f32;
            self.enter(index, rival);
            best = self.keys[..rivals].iter().copied().fold(i64::MIN, i64::max);
        }
    }

    #[inline]
    fn enter(&mut self, index: usize, rival: Rival) -> i64 {
        self.rivals[index] = rival;
        self.keys[index] = rival.key(index);
        self.keys[index]
    }

    /// The index and the visits of one of the moves chosen. Each must be taken, once.
    #[inline]
    pub fn take(&mut self, choice: usize) -> (usize, u32) {
        let index = usize::from(self.chosen[choice]);
        (index, std::mem::take(&mut self.shares[index]))
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::*;

    /// The textbook rule, one visit at a time, with an edge for every move.
    fn share_singly(
        params: &SearchParams,
        q: f64,
        total: f64,
        edges: &[Edge],
        visits: u32,
    ) -> Vec<u32> {
        let base = f64::from(params.cpuct_base);
        let cpuct =
            f64::from(params.cpuct) + f64::from(params.cpuct_factor) * ((total + base) / base).ln();
        let prior = |edge: &Edge| f64::from(edge.candidate.prior());
        let visited: f64 = edges.iter().filter(|edge| edge.visits > 0).map(prior).sum();
        let first_play = q - f64::from(params.fpu_reduction) * visited.sqrt();
        let mut shares = vec![0; edges.len()];
        for _ in 0..visits {
            let score = |index: usize| {
                let edge = &edges[index];
                let in_flight = f64::from(edge.in_flight + shares[index]);
                let count = 1.0 + edge.visits as f64 + in_flight;
                let value = if edge.visits > 0 {
                    edge.estimate.q.into()
                } else {
                    first_play
                };
                let loss = f64::from(params.virtual_loss) * in_flight / count;
                value - loss + cpuct * prior(edge) * (total - 1.0).max(1.0).sqrt() / count
            };
            let best = (0..edges.len())
                .rev()
                .max_by(|&a, &b| score(a).total_cmp(&score(b)));
            shares[best.unwrap()] += 1;
        }
        shares
    }

    #[test]
    fn sharing_agrees_with_single_choices() {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
        let (params, mut selector) = (SearchParams::plain(), Sharer::new());
        for case in 0..600 {
            let most_visits = [8, 8, 5000][case % 3];
            let visits = [1, 7, 400][case % 3];
            let priors = (0..rng.random_range(1..40)).map(|rank| 0.2 * 0.8f32.powi(rank));
            let candidates: Vec<_> = priors.map(|p| Candidate::default().with_prior(p)).collect();
            let mut edges: Vec<_> = candidates.iter().map(|&c| Edge::new(c)).collect();
            let opened = rng.random_range(0..=edges.len());
            for edge in &mut edges[..opened] {
                edge.visits = rng.random_range(0..most_visits);
                edge.in_flight = rng.random_range(0..3);
                edge.estimate.q = rng.random_range(-0.3..0.3);
            }
            let total = 1 + edges.iter().map(|edge| edge.visits).sum::<u64>();
            let above = Estimate {
                q: -0.1,
                ..Estimate::default()
            };
            let outlook = Outlook::new(&params, above, &edges[..opened], 0.0, false);
            let unopened = candidates[opened..].iter().copied();
            let (chosen, needed) =
                selector.share(&params, &outlook, &edges[..opened], unopened, visits);
            let mut shares = vec![0; edges.len()];
            for (index, share) in (0..chosen).map(|choice| selector.take(choice)) {
                assert!(index < needed);
                shares[index] = share;
            }
            assert_eq!(shares.iter().sum::<u32>(), visits);
            let expected = share_singly(&params, 0.1, total as f64, &edges, visits);
            let moved: u32 = shares
                .iter()
                .zip(&expected)
                .map(|(a, b)| a.abs_diff(*b))
                .sum();
            assert!(moved / 2 <= visits / 8, "{shares:?} is not {expected:?}");
        }
    }
}
