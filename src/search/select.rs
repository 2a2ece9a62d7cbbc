//! PUCT, AlphaZero's rule of selection, for many visits at once.
//!
//! It has Leela's first-play urgency reduction, lc0's moves-left utility, a virtual loss for the
//! visits in flight, and KataGo's scaling of the exploration by the variance of the values.

use super::SearchParams;
use super::node::{Edge, Estimate, MAX_EDGES};
use crate::backend::Values;
use crate::eval::Candidate;

/// The values of a move that is proven lost, and of one that may not be played.
const LOST: f32 = -8.0;
const EXCLUDED: f32 = -1e9;

/// A move's score is `value + bonus / count`.
#[derive(Clone, Copy, Default)]
struct ChildScore {
    value: f32,
    bonus: f32,
    /// One more than its visits, finished or not.
    count: f32,
}

impl ChildScore {
    /// A number that orders moves by score and then by index, so that the best is found without
    /// a branch.
    #[inline]
    fn key(&self, index: usize) -> i64 {
        let bits = (self.value + self.bonus / self.count).to_bits() as i32;
        let ordered = bits ^ (bits >> 31 & i32::MAX);
        i64::from(ordered) << 8 | (MAX_EDGES - 1 - index) as i64
    }
}

/// Turns the values of one position's moves into utilities for the side to move.
#[derive(Clone, Copy)]
pub struct Utility {
    /// What a draw is worth.
    draw: f32,
    /// The utility lost by each ply that a move leaves more than `plies`, up to `moves_left_max`.
    moves_left_slope: f32,
    moves_left_max: f32,
    plies: f32,
}

impl Utility {
    /// In a position that has `values`.
    #[inline]
    pub fn new(params: &SearchParams, values: Values, draw: f32) -> Utility {
        let threshold = params.moves_left_threshold;
        let decided = ((values.q.abs() - threshold) / (1.001 - threshold)).max(0.0);
        Utility {
            draw,
            moves_left_slope: (params.moves_left_slope * decided).copysign(values.q),
            moves_left_max: params.moves_left_max * decided,
            plies: values.m - 1.0,
        }
    }

    #[inline]
    pub fn of(&self, Estimate { q, d, m, .. }: Estimate) -> f32 {
        let delay = (self.moves_left_slope * (m - self.plies)).min(self.moves_left_max);
        q + self.draw * d - delay.max(-self.moves_left_max)
    }
}

/// The terms of PUCT that one node's moves share.
pub struct Puct {
    utility: Utility,
    /// The first-play urgency: the utility of a move that has no visits.
    first_play: f32,
    /// What multiplies a move's prior over its visits.
    pub exploration: f32,
}

impl Puct {
    /// For a node with these `edges`, which the move `above` leads to.
    #[inline]
    pub fn new(
        params: &SearchParams,
        above: Estimate,
        edges: &[Edge],
        draw: f32,
        is_root: bool,
    ) -> Puct {
        let mut visits = 1;
        let mut policy = 0.0;
        for edge in edges.iter().filter(|edge| edge.excluded == 0) {
            visits += edge.visits;
            policy += if edge.visits > 0 {
                edge.candidate.prior()
            } else {
                0.0
            };
        }
        let q = -above.q;
        let visits = visits as i64 as f32;
        let excess_deviation = above.deviation(visits) / Estimate::TYPICAL_DEVIATION - 1.0;
        let width = if is_root {
            params.root_exploration
        } else {
            1.0
        };
        Puct {
            utility: Utility::new(params, above.after(), draw),
            first_play: q + draw * above.d - params.fpu_reduction * f32::sqrt(policy),
            exploration: params.exploration(visits)
                * width
                * (1.0 + params.cpuct_variance * excess_deviation),
        }
    }

    /// What a move is worth to the side to move, by what is known so far.
    #[inline]
    pub fn utility(&self, edge: &Edge) -> f32 {
        if edge.visits > 0 {
            self.utility.of(edge.estimate)
        } else {
            self.first_play
        }
    }
}

/// Working space for [`VisitAllocator::share`].
pub struct VisitAllocator {
    children: [ChildScore; MAX_EDGES],
    keys: [i64; MAX_EDGES],
    shares: [u32; MAX_EDGES],
    /// The moves that have a share.
    chosen: [u8; MAX_EDGES],
}

impl VisitAllocator {
    pub fn new() -> VisitAllocator {
        VisitAllocator {
            children: [ChildScore::default(); MAX_EDGES],
            keys: [0; MAX_EDGES],
            shares: [0; MAX_EDGES],
            chosen: [0; MAX_EDGES],
        }
    }

    /// Shares out `visits` much as that many single choices would. Returns how many moves got
    /// some, for [`VisitAllocator::take`], and how many of the node's moves now need an edge.
    #[inline]
    pub fn share(
        &mut self,
        params: &SearchParams,
        puct: &Puct,
        edges: &[Edge],
        edgeless: impl Iterator<Item = Candidate>,
        visits: u32,
    ) -> (usize, usize) {
        let mut edge_count = edges.len();
        let mut best = i64::MIN;
        for (index, edge) in edges.iter().enumerate().take(MAX_EDGES) {
            let in_flight = edge.in_flight as i32 as f32;
            let child = ChildScore {
                value: match edge.excluded {
                    0 if edge.proof.is_loss() => LOST,
                    0 => puct.utility(edge),
                    _ => EXCLUDED,
                },
                bonus: puct.exploration * edge.candidate.prior() - params.virtual_loss * in_flight,
                count: 1.0 + edge.visits as i64 as f32 + in_flight,
            };
            best = best.max(self.enter(index, child));
        }
        // Of the moves without an edge, only the likeliest can be the best.
        let mut unvisited = edgeless.map(|candidate| ChildScore {
            value: puct.first_play,
            bonus: puct.exploration * candidate.prior(),
            count: 1.0,
        });
        let mut children = edge_count;
        if let Some(child) = unvisited.next() {
            best = best.max(self.enter(children, child));
            children += 1;
        }

        let mut left = visits;
        let mut chosen = 0;
        loop {
            let index = usize::from(!(best as u8));
            let mut child = self.children[index];
            // A portion this small beside the move's visits barely changes its score.
            let portion = (left / 4).min((child.count / 16.0) as u32).max(1);
            self.chosen[chosen % MAX_EDGES] = index as u8;
            chosen += usize::from(self.shares[index] == 0);
            self.shares[index] += portion;
            left -= portion;
            let is_new = index == edge_count;
            edge_count += usize::from(is_new);
            if left == 0 {
                return (chosen, edge_count);
            }
            if is_new && let Some(child) = unvisited.next() {
                self.enter(children, child);
                children += 1;
            }
            child.bonus -= params.virtual_loss * portion as f32;
            child.count += portion as f32;
            self.enter(index, child);
            best = self.keys[..children]
                .iter()
                .copied()
                .fold(i64::MIN, i64::max);
        }
    }

    #[inline]
    fn enter(&mut self, index: usize, child: ChildScore) -> i64 {
        self.children[index] = child;
        self.keys[index] = child.key(index);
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
        let params = SearchParams::plain();
        let mut selector = VisitAllocator::new();
        for case in 0..600 {
            let most_visits = [8, 8, 5000][case % 3];
            let visits = [1, 7, 400][case % 3];
            let priors = (0..rng.random_range(1..40)).map(|rank| 0.2 * 0.8f32.powi(rank));
            let candidates: Vec<_> = priors.map(|p| Candidate::default().with_prior(p)).collect();
            let mut edges: Vec<_> = candidates.iter().map(|&c| Edge::new(c)).collect();
            let edge_count = rng.random_range(0..=edges.len());
            for edge in &mut edges[..edge_count] {
                edge.visits = rng.random_range(0..most_visits);
                edge.in_flight = rng.random_range(0..3);
                edge.estimate.q = rng.random_range(-0.3..0.3);
            }
            let total = 1 + edges.iter().map(|edge| edge.visits).sum::<u64>();
            let above = Estimate {
                q: -0.1,
                ..Estimate::default()
            };
            let puct = Puct::new(&params, above, &edges[..edge_count], 0.0, false);
            let edgeless = candidates[edge_count..].iter().copied();
            let (chosen, needed) =
                selector.share(&params, &puct, &edges[..edge_count], edgeless, visits);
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
