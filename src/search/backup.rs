//! Value backup.
//!
//! Textbook MCTS adds each visit's result to a running mean on every edge of its path. Here, as in
//! KataGo, a node's value is instead recomputed from its children whenever one of them has changed:
//!
//! ```text
//! Q(node) = (w(own) * U(node) + sum of w(child) * Q(child)) / sum of all weights
//! w       = visits * exp(backup_sharpness * utility) / variance ^ backup_precision
//! ```
//!
//! `U` is the network's own value, which counts as `own_value_weight` visits. With a weight of 1, and 0
//! for both exponents, this equals the running mean. The recursive form has three advantages. The
//! weights may favour the better and the surer moves, so that the visits spent on refuting bad ones
//! do not drag the value down. A child's value may jump, by a proof, the transposition table or the
//! correction history, and its parent follows in full at the next backup. And no rounding error
//! builds up.
//!
//! Proofs rise as in the MCTS-Solver of Winands and others: a node is won if any move wins, and
//! otherwise proven once all its moves are.

use std::f32::consts::LOG2_E;

use super::node::{Edge, Estimate, Node};
use super::proof::Proof;
use super::puct::Utility;
use super::{SearchParams, Tree};
use crate::backend::Values;
use crate::eval::exp2;

/// Added to a move's variance, so that a long-known draw does not outweigh all other moves.
const VARIANCE_FLOOR: f32 = 0.001;

pub struct Backup<'a> {
    params: &'a SearchParams,
    tree: &'a Tree,
    /// What a draw is worth to the side to move at the root.
    draw: f32,
    /// In powers of 2, at even and at odd depths.
    sharpness: [f32; 2],
}

/// Of the weights, and of q, its square, d and m by their weights.
#[derive(Clone, Copy, Default)]
struct Sums {
    weight: f32,
    terms: [f32; 4],
}

impl Sums {
    #[inline(always)]
    fn add(&mut self, weight: f32, Estimate { q, variance, d, m }: Estimate) {
        self.weight += weight;
        for (sum, term) in self.terms.iter_mut().zip([q, variance + q * q, d, m]) {
            *sum += weight * term;
        }
    }
}

/// The part of a node's backup that its moves have no bearing on.
pub struct OwnTerm {
    utility: Utility,
    sharpness: f32,
    precision: f32,
    sums: Sums,
}

impl OwnTerm {
    #[inline(always)]
    fn weight(&self, visits: f32, estimate: Estimate) -> f32 {
        let mut power = self.sharpness * (self.utility.of(estimate) - 2.0);
        if self.precision > 0.0 {
            power -=
                self.precision * rough_log2(estimate.smoothed_variance(visits) + VARIANCE_FLOOR);
        }
        visits * exp2(power)
    }
}

/// Up to 0.09 too low: it reads a positive float's exponent and fraction as one number.
#[inline(always)]
fn rough_log2(x: f32) -> f32 {
    x.to_bits() as i32 as f32 / (1 << 23) as f32 - 127.0
}

/// Turns a `value` for the side to move at the root into one for the side to move at `depth`.
#[inline]
pub fn for_mover(depth: u32, value: f32) -> f32 {
    if depth.is_multiple_of(2) {
        value
    } else {
        -value
    }
}

impl<'a> Backup<'a> {
    pub fn new(tree: &'a Tree, params: &'a SearchParams) -> Backup<'a> {
        let root_turn = tree.turn_at(0);
        let sharpness =
            |turn| params.backup_sharpness * LOG2_E * params.contempt.sharpness_factor(turn);
        Backup {
            params,
            tree,
            draw: tree.draw_worth(params),
            sharpness: [root_turn, !root_turn].map(sharpness),
        }
    }

    /// The values to search with, given the network's for a position at `depth`.
    #[inline(always)]
    pub fn rescale(&self, values: Values, depth: u32, pieces: u8) -> Values {
        let turn = self.tree.turn_at(depth);
        self.params.contempt.rescale(values, turn, pieces)
    }

    /// A node's own values, with the correction history's share added.
    #[inline(always)]
    fn own(&self, node: &Node) -> Values {
        let mut values = node.values();
        if self.is_corrected(node) {
            let [by_pawns, by_moves] = self.tree.corrections.biases(node.keys);
            let bias =
                self.params.pawn_correction * by_pawns + self.params.move_correction * by_moves;
            values.q = (values.q + bias).clamp(-1.0, 1.0);
            values.d = values.d.min(1.0 - values.q.abs());
        }
        values
    }

    /// The values of a pruned branch or of a certain win are not the network's.
    #[inline(always)]
    fn is_corrected(&self, node: &Node) -> bool {
        self.params.corrects_bias() && node.weight == 1.0 && node.values().q.abs() < 1.0
    }

    /// The values of a node below the root, or better ones from another order of moves.
    #[inline(always)]
    fn shared(&self, node: &Node, visits: f32, values: Values) -> Values {
        if !self.params.transpositions {
            return values;
        }
        self.tree.transpositions.exchange(node.keys, visits, values)
    }

    /// Of the move to a node below the root that has just been evaluated.
    #[inline(always)]
    pub fn leaf(&self, node: &Node) -> Estimate {
        Estimate::before(self.shared(node, 1.0, self.own(node)))
    }

    /// The start of the backup of a node at `depth`.
    #[inline(always)]
    pub fn own_term(&self, node: &Node, depth: u32) -> OwnTerm {
        let own = self.own(node);
        let mut term = OwnTerm {
            utility: Utility::new(self.params, own, for_mover(depth, self.draw)),
            sharpness: self.sharpness[depth as usize % 2],
            precision: self.params.backup_precision,
            sums: Sums::default(),
        };
        let estimate = Estimate {
            q: own.q,
            variance: 0.0,
            d: own.d,
            m: own.m - 1.0,
        };
        let visits = node.weight - 1.0 + self.params.own_value_weight;
        term.sums.add(term.weight(visits, estimate), estimate);
        term
    }

    /// Of the move to a node at `depth`, whose `edges` have just `gained` some visits.
    #[inline(always)]
    pub fn node(
        &self,
        node: &Node,
        own: &OwnTerm,
        edges: impl Iterator<Item = Edge>,
        depth: u32,
        gained: u32,
    ) -> (Estimate, Proof) {
        let draw = for_mover(depth, self.draw);
        let mut sums = own.sums;
        let mut edge_visits = 0;
        let mut best = Proof::LEAST;
        // A full list may lack some of the moves.
        let mut is_all_proven = node.edge_count == node.moves && node.moves < u8::MAX;
        for edge in edges {
            let mut count = edge.visits;
            if edge.is_plain() {
                is_all_proven = false;
            } else {
                if edge.excluded != 0 {
                    continue;
                }
                is_all_proven &= !edge.proof.is_unproven() && edge.cycle == 0;
                if edge.visits == 0 || edge.is_outdated(depth + 1) {
                    continue;
                }
                best = best.max(edge.proof);
                // Nobody would play a lost move, but it hints that the untried ones are bad too.
                count = if edge.proof.is_loss() { 1 } else { count };
            }
            edge_visits += edge.visits;
            sums.add(
                own.weight(count as i64 as f32, edge.estimate),
                edge.estimate,
            );
        }
        let visits = node.weight + edge_visits as i64 as f32;
        if best.is_win() || is_all_proven && best != Proof::LEAST {
            return (Estimate::exact(best.before()), best.before());
        }

        let share = 1.0 / sums.weight;
        let [q, square, d, m] = sums.terms.map(|sum| sum * share);
        let mut values = Values { q, d, m: m + 1.0 };
        if self.is_corrected(node) {
            let weight = gained as f32 / visits.sqrt();
            self.tree
                .corrections
                .update(node.keys, q - node.values().q, weight);
        }
        if depth > 0 {
            values = self.shared(node, visits, values);
        }
        // With a move that draws, the node is worth at least the draw.
        if best == Proof::DRAW && values.q + draw * values.d < draw {
            (values.q, values.d) = (0.0, 1.0);
        }
        let estimate = Estimate {
            variance: (square - q * q).max(0.0),
            ..Estimate::before(values)
        };
        (estimate, Proof::UNPROVEN)
    }
}
