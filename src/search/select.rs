//! Selection at one node: shares many visits at once among its moves, by their PUCT scores.

use std::hint::select_unpredictable;
use std::sync::atomic::{Ordering, compiler_fence};

use super::SearchParams;
use super::node::{Edge, MAX_EDGES};
use super::puct::{Puct, Totals, Utility};
use crate::eval::{Candidate, Softmax};

/// The values of a move that is proven lost, and of one that may not be played.
const LOST: f32 = -8.0;
const EXCLUDED: f32 = -1e9;
/// Stands for the first-play urgency until that is known.
const UNVISITED: f32 = f32::MAX;
/// Moves are scored in groups of this many, which the compiler turns into vectors.
const LANES: usize = 8;

/// A number that orders moves by their score, to 16 significant bits, and then by their index. So
/// the best is found without a branch.
#[inline(always)]
fn key(score: f32, index: i32) -> i32 {
    let bits = score.to_bits() as i32;
    let ordered = bits ^ (bits >> 31 & i32::MAX);
    (ordered | 0xff) ^ index
}

/// A thread's working space for sharing visits among a node's moves, whose scores are `value + bonus / count`.
#[repr(align(32))]
pub struct Selector {
    /// Scores are taken less the node's own utility, which leaves their keys more precision.
    values: [f32; MAX_EDGES],
    /// The priors, until [`Selector::share`] makes them bonuses.
    bonuses: [f32; MAX_EDGES],
    variances: [f32; MAX_EDGES],
    /// One more than the visits, finished or not.
    counts: [f32; MAX_EDGES],
    in_flight: [i32; MAX_EDGES],
    /// Counts up from 0, to be loaded as vectors.
    indices: [i32; MAX_EDGES],
    /// After the last move's, the least possible fill a whole group.
    keys: [i32; MAX_EDGES + LANES],
    shares: [u32; MAX_EDGES],
    /// The moves that have a share.
    chosen: [u8; MAX_EDGES],
    edge_count: u8,
    pub(super) softmax: Softmax,
    /// A node's moves, while the history orders them.
    pub(super) candidates: [Candidate; MAX_EDGES],
}

impl Selector {
    pub fn new() -> Selector {
        Selector {
            values: [0.0; MAX_EDGES],
            bonuses: [0.0; MAX_EDGES],
            variances: [0.0; MAX_EDGES],
            counts: [1.0; MAX_EDGES],
            in_flight: [0; MAX_EDGES],
            indices: std::array::from_fn(|index| index as i32),
            keys: [0; MAX_EDGES + LANES],
            shares: [0; MAX_EDGES],
            chosen: [0; MAX_EDGES],
            edge_count: 0,
            softmax: Softmax::new(),
            candidates: [Candidate::default(); MAX_EDGES],
        }
    }

    /// Takes the edges of the next node.
    #[inline(always)]
    pub fn load(&mut self, utility: Utility, edges: impl Iterator<Item = Edge>) -> Totals {
        let mut totals = Totals::default();
        let mut count = 0u8;
        for edge in edges {
            let index = usize::from(count);
            let mut value =
                select_unpredictable(edge.visits > 0, utility.of(edge.estimate), UNVISITED);
            if edge.is_plain() {
                totals.add(&edge);
            } else if edge.excluded == 0 {
                totals.add(&edge);
                value = if edge.proof.is_loss() { LOST } else { value };
            } else {
                value = EXCLUDED;
            }
            self.values[index] = value;
            self.bonuses[index] = edge.candidate.prior();
            self.variances[index] = edge.estimate.variance;
            self.counts[index] = (1 + edge.visits + u64::from(edge.in_flight)) as i64 as f32;
            self.in_flight[index] = edge.in_flight as i32;
            count += 1;
        }
        self.edge_count = count;
        totals
    }

    /// Shares out `visits` much as that many single choices would, among the edges just loaded and
    /// the moves after them. Returns how many moves got some, for [`Selector::take`], and how
    /// many of the node's moves now need an edge.
    #[inline(always)]
    pub fn share(
        &mut self,
        params: &SearchParams,
        puct: &Puct,
        mut edgeless: impl Iterator<Item = Candidate>,
        visits: u32,
    ) -> (usize, usize) {
        let mut edge_count = usize::from(self.edge_count);
        let mut best = self.score_edges(params, puct);
        // Of the moves without an edge, only the likeliest can be the best.
        let mut children = edge_count;
        if let Some(candidate) = edgeless.next() {
            best = best.max(self.enter_edgeless(children, puct, candidate));
            children += 1;
        }

        let mut left = visits;
        let mut chosen = 0;
        loop {
            let index = usize::from(!(best as u8));
            // A portion this small beside the move's visits barely changes its score.
            let portion = match left / 4 {
                0 | 1 => 1,
                most => most.min((self.counts[index] / 16.0) as u32).max(1),
            };
            self.chosen[chosen % MAX_EDGES] = index as u8;
            chosen += usize::from(self.shares[index] == 0);
            self.shares[index] += portion;
            left -= portion;
            let is_new = index == edge_count;
            edge_count += usize::from(is_new);
            if left == 0 {
                return (chosen, edge_count);
            }
            if is_new && let Some(candidate) = edgeless.next() {
                self.enter_edgeless(children, puct, candidate);
                children += 1;
            }
            // The best of the others is sought while this move's division is under way.
            let others = self.best_below(best, children);
            self.bonuses[index] -= params.virtual_loss * portion as f32;
            self.counts[index] += portion as f32;
            best = others.max(self.score(index));
        }
    }

    /// Returns the best key.
    #[inline(always)]
    fn score_edges(&mut self, params: &SearchParams, puct: &Puct) -> i32 {
        let count = usize::from(self.edge_count);
        let mut best = [i32::MIN; LANES];
        for group in 0..count.div_ceil(LANES) {
            let first = group * LANES % MAX_EDGES;
            // This keeps the compiler from making vectors along the outer loop.
            compiler_fence(Ordering::SeqCst);
            for (lane, best) in best.iter_mut().enumerate() {
                let index = first + lane;
                let value = self.values[index];
                let value =
                    select_unpredictable(value == UNVISITED, puct.first_play, value) - puct.own;
                let loss = params.virtual_loss * self.in_flight[index] as f32;
                let (prior, variance) = (self.bonuses[index], self.variances[index]);
                let bonus = puct.bonus(prior, variance, self.counts[index]) - loss;
                // Lanes past the last edge are cleared, lest they shrink into slow subnormal numbers.
                let is_edge = self.indices[index] < count as i32;
                let key = key(value + bonus / self.counts[index], self.indices[index]);
                self.values[index] = value;
                self.bonuses[index] = select_unpredictable(is_edge, bonus, 0.0);
                self.keys[index] = select_unpredictable(is_edge, key, i32::MIN);
                *best = self.keys[index].max(*best);
            }
        }
        best.into_iter().fold(i32::MIN, i32::max)
    }

    /// The next key after the `best`, among the first `children`.
    #[inline(always)]
    fn best_below(&self, best: i32, children: usize) -> i32 {
        let mut lanes = [i32::MIN; LANES];
        let mut first = 0;
        while first < children {
            let keys = &self.keys[first % MAX_EDGES..][..LANES];
            for lane in 0..LANES {
                let key = select_unpredictable(keys[lane] == best, i32::MIN, keys[lane]);
                lanes[lane] = lanes[lane].max(key);
            }
            first += LANES;
        }
        lanes.into_iter().fold(i32::MIN, i32::max)
    }

    #[inline(always)]
    fn enter_edgeless(&mut self, index: usize, puct: &Puct, candidate: Candidate) -> i32 {
        let index = index % MAX_EDGES;
        let (value, bonus) = (
            puct.first_play - puct.own,
            puct.exploration * candidate.prior(),
        );
        (self.values[index], self.bonuses[index], self.counts[index]) = (value, bonus, 1.0);
        self.keys[index..][..LANES].fill(i32::MIN);
        self.keys[index] = key(value + bonus, index as i32);
        self.keys[index]
    }

    #[inline(always)]
    fn score(&mut self, index: usize) -> i32 {
        let score = self.values[index] + self.bonuses[index] / self.counts[index];
        self.keys[index] = key(score, index as i32);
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
    use crate::search::node::Estimate;
    use crate::search::puct::Expectations;

    /// The textbook rule, one visit at a time, with an edge for every move.
    fn share_singly(
        params: &SearchParams,
        above: Estimate,
        expected: Expectations,
        total: f64,
        edges: &[Edge],
        visits: u32,
    ) -> Vec<u32> {
        let q = -f64::from(above.q);
        let variance = (f64::from(above.variance) * total + 2.0 * 0.15 * 0.15) / (total + 2.0);
        let scaled = |weight: f32, ratio: f64| 1.0 + f64::from(weight) * (ratio - 1.0);
        let growth =
            f64::from(params.cpuct_factor) * (total / f64::from(params.cpuct_base)).ln_1p();
        let above_by = |it: f32| (q - f64::from(it)).clamp(-0.3, 0.3);
        let lead = expected.root.map_or(0.0, above_by);
        let cpuct = (f64::from(params.cpuct) + growth)
            * (f64::from(params.cpuct_fail_low) * -lead.min(0.0)).exp2()
            * (f64::from(params.cpuct_surprise) * -above_by(expected.network)).exp2()
            * scaled(params.cpuct_variance, variance.sqrt() / 0.15);
        let prior = |edge: &Edge| f64::from(edge.candidate.prior());
        let visited: f64 = edges.iter().filter(|edge| edge.visits > 0).map(prior).sum();
        let reduction = f64::from(params.fpu_reduction) + f64::from(params.fpu_fail_high) * lead;
        let first_play = q - reduction * visited.sqrt();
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
                let begun = edge.visits as f64 + f64::from(edge.in_flight);
                let ratio =
                    (begun * f64::from(edge.estimate.variance) / variance + 3.0) / (begun + 3.0);
                let cpuct = cpuct * scaled(params.cpuct_move_variance, ratio.sqrt().min(3.0));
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
        let mut selector = Selector::new();
        for case in 0..600 {
            let params = [SearchParams::plain(), SearchParams::default()][case % 2];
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
                edge.estimate.variance = rng.random_range(0.0..0.4f32).powi(2);
            }
            let total = 1 + edges.iter().map(|edge| edge.visits).sum::<u64>();
            let above = Estimate {
                q: -0.1,
                variance: rng.random_range(0.0..0.3f32).powi(2),
                ..Estimate::default()
            };
            let expected = Expectations {
                root: (case % 5 > 0).then(|| rng.random_range(-0.4..0.6)),
                network: rng.random_range(-0.4..0.6),
            };
            let puct = Puct::new(&params, above, &edges[..edge_count], expected, 0.0, false);
            let edgeless = candidates[edge_count..].iter().copied();
            selector.load(puct.utility, edges[..edge_count].iter().copied());
            let (chosen, needed) = selector.share(&params, &puct, edgeless, visits);
            let mut shares = vec![0; edges.len()];
            for (index, share) in (0..chosen).map(|choice| selector.take(choice)) {
                assert!(index < needed);
                shares[index] = share;
            }
            assert_eq!(shares.iter().sum::<u32>(), visits);
            let singly = share_singly(&params, above, expected, total as f64, &edges, visits);
            let moved: u32 = shares
                .iter()
                .zip(&singly)
                .map(|(a, b)| a.abs_diff(*b))
                .sum();
            assert!(moved / 2 <= visits / 8, "{shares:?} is not {singly:?}");
        }
    }
}
