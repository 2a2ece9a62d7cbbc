//! PUCT, AlphaZero's rule of selection.
//!
//! It has Leela's first-play urgency reduction, lc0's moves-left utility, and KataGo's scaling of
//! the exploration by the variance of the values. As in UCB-V, each move's exploration also follows
//! its own variance.
//!
//! The root's value serves as alpha-beta's null window. A position above it *fails high*: one good
//! move there refutes the line, so the search stays narrow. A position below it *fails low*: only a
//! move that has been overlooked can matter, so the search widens.

use std::hint::select_unpredictable;

use super::SearchParams;
use super::node::{Edge, Estimate};
use crate::backend::Values;
use crate::eval::exp2;

/// A move's variance is drawn towards its node's, which counts as this many visits.
const PRIOR_VISITS: f32 = 3.0;
const MAX_VARIANCE_RATIO: f32 = 9.0;
/// A node's utility counts as at most this far from what was expected of it.
const MAX_DIFFERENCE: f32 = 0.3;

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
    #[inline(always)]
    pub fn new(params: &SearchParams, values: Values, draw: f32) -> Utility {
        let threshold = params.moves_left_threshold;
        let mut utility = Utility {
            draw,
            moves_left_slope: 0.0,
            moves_left_max: 0.0,
            plies: values.m - 1.0,
        };
        if values.q.abs() > threshold {
            let decided = (values.q.abs() - threshold) / (1.001 - threshold);
            utility.moves_left_slope = (params.moves_left_slope * decided).copysign(values.q);
            utility.moves_left_max = params.moves_left_max * decided;
        }
        utility
    }

    #[inline(always)]
    pub fn of(&self, Estimate { q, d, m, .. }: Estimate) -> f32 {
        let mut utility = q + self.draw * d;
        if self.moves_left_max > 0.0 {
            let delay = self.moves_left_slope * (m - self.plies);
            utility -= delay.clamp(-self.moves_left_max, self.moves_left_max);
        }
        utility
    }
}

/// Sums over the moves that a node may play.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    visits: u64,
    /// Of the moves that have visits.
    prior: f32,
}

impl Totals {
    #[inline(always)]
    pub fn add(&mut self, edge: &Edge) {
        self.visits += edge.visits;
        self.prior += select_unpredictable(edge.visits > 0, edge.candidate.prior(), 0.0);
    }
}

/// What was expected of a node, for the side to move there.
#[derive(Clone, Copy, Default)]
pub struct Expectations {
    /// The root's utility, if the search need only show on which side of it the node lies.
    pub root: Option<f32>,
    /// The network's `q`.
    pub network: f32,
}

/// The terms of PUCT that one node's moves share.
pub struct Puct {
    pub utility: Utility,
    /// The utility of the node itself.
    pub own: f32,
    /// The first-play urgency: the utility of a move that has no visits.
    pub first_play: f32,
    /// What multiplies a move's prior over its visits.
    pub exploration: f32,
    /// [`SearchParams::cpuct_move_variance`].
    variance_weight: f32,
    /// One over the variance of the node's values.
    precision: f32,
}

impl Puct {
    /// For a node with these `edges`, which the move `above` leads to.
    pub fn new(
        params: &SearchParams,
        above: Estimate,
        edges: &[Edge],
        expected: Expectations,
        draw: f32,
        is_root: bool,
    ) -> Puct {
        let mut totals = Totals::default();
        let allowed = edges.iter().filter(|edge| edge.excluded == 0);
        allowed.for_each(|edge| totals.add(edge));
        Puct::with_totals(params, above, totals, expected, draw, is_root)
    }

    /// For putting a node's moves in order, which takes only their utilities.
    pub fn for_ranking(params: &SearchParams, above: Estimate, edges: &[Edge], draw: f32) -> Puct {
        Puct::new(params, above, edges, Expectations::default(), draw, false)
    }

    #[inline(always)]
    pub fn with_totals(
        params: &SearchParams,
        above: Estimate,
        totals: Totals,
        expected: Expectations,
        draw: f32,
        is_root: bool,
    ) -> Puct {
        let visits = (1 + totals.visits) as i64 as f32;
        let deviation = above.deviation(visits);
        let excess_deviation = deviation * Estimate::TYPICAL_DEVIATION.recip() - 1.0;
        let width = if is_root {
            params.root_exploration
        } else {
            1.0
        };
        let own = above.utility_after(draw);
        let bounded = |difference: f32| difference.clamp(-MAX_DIFFERENCE, MAX_DIFFERENCE);
        let lead = expected.root.map_or(0.0, |root| bounded(own - root));
        let surprise = bounded(expected.network - above.after().q);
        let widening = params.cpuct_fail_low * (-lead).max(0.0) + params.cpuct_surprise * surprise;
        let reduction = params.fpu_reduction + params.fpu_fail_high * lead;
        Puct {
            utility: Utility::new(params, above.after(), draw),
            own,
            first_play: own - reduction * totals.prior.sqrt(),
            exploration: params.exploration(visits)
                * width
                * exp2(widening)
                * (1.0 + params.cpuct_variance * excess_deviation),
            variance_weight: params.cpuct_move_variance,
            precision: 1.0 / (deviation * deviation),
        }
    }

    /// What is divided by a move's `count`, which is one more than its visits, finished or not.
    #[inline(always)]
    pub fn bonus(&self, prior: f32, variance: f32, count: f32) -> f32 {
        let visits = count - 1.0;
        let ratio = (variance * self.precision * visits + PRIOR_VISITS) / (visits + PRIOR_VISITS);
        let spread = select_unpredictable(ratio < MAX_VARIANCE_RATIO, ratio, MAX_VARIANCE_RATIO);
        self.exploration * prior * (1.0 + self.variance_weight * (spread.sqrt() - 1.0))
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
