//! A position's worth, worked out afresh from its moves whenever one of them has changed.
//!
//! No sum is carried from visit to visit, so no error builds up however many there are.

use std::f32::consts::LOG2_E;

use super::SearchParams;
use super::lore::Lore;
use super::node::{Edge, Estimate, Node};
use super::proof::Proof;
use super::select::Taste;
use crate::backend::Values;
use crate::eval::exp2;

pub struct Backup<'a> {
    pub params: &'a SearchParams,
    pub lore: &'a Lore,
    /// What a draw is worth to the side to move at the root.
    pub draw: f32,
}

/// What a draw is worth to the side to move at `depth`, given its worth at the root.
#[inline]
pub fn draw_at(depth: u32, draw: f32) -> f32 {
    if depth.is_multiple_of(2) { draw } else { -draw }
}

impl Backup<'_> {
    /// A node's own values, with the network's known bias taken out.
    #[inline]
    fn own(&self, node: &Node) -> Values {
        let mut values = node.values();
        if self.is_corrected(node) {
            let [by_pawns, by_moves] = self.lore.biases(node);
            let bias =
                self.params.pawn_correction * by_pawns + self.params.move_correction * by_moves;
            values.q = (values.q + bias).clamp(-1.0, 1.0);
            values.d = values.d.min(1.0 - values.q.abs());
        }
        values
    }

    /// The values of a pruned branch or of a certain win are not the network's.
    #[inline]
    fn is_corrected(&self, node: &Node) -> bool {
        self.params.corrects_bias() && node.weight == 1.0 && node.values().q.abs() < 1.0
    }

    /// The values of a node below the root, or better ones from another order of moves.
    #[inline]
    fn shared(&self, node: &Node, visits: f32, values: Values) -> Values {
        let exchange = || self.lore.exchange(node, visits, values);
        (self.params.transpositions.then(exchange).flatten()).unwrap_or(values)
    }

    /// Of the move to a node below the root that has just been evaluated.
    #[inline]
    pub fn leaf(&self, node: &Node) -> Estimate {
        Estimate::before(self.shared(node, 1.0, self.own(node)))
    }

    /// Of the move to a node at `depth`, whose `edges` have just `gained` some visits.
    #[inline]
    pub fn node(
        &self,
        node: &Node,
        edges: impl Iterator<Item = Edge>,
        depth: u32,
        gained: u32,
    ) -> (Estimate, Proof) {
        let draw = draw_at(depth, self.draw);
        let own = self.own(node);
        let taste = Taste::new(self.params, own, draw);
        let sharpness = self.params.backup_sharpness * LOG2_E;
        let mut sums = [0.0f32; 5];
        let mut add = |visits: f32, estimate: Estimate| {
            let Estimate { q, spread, d, m } = estimate;
            let weight = visits * exp2(sharpness * (taste.of(estimate) - 2.0));
            let terms = [1.0, q, spread + q * q, d, m];
            (0..5).for_each(|index| sums[index] += weight * terms[index]);
        };
        let own_estimate = Estimate {
            q: own.q,
            spread: 0.0,
            d: own.d,
            m: own.m - 1.0,
        };
        add(
            node.weight - 1.0 + self.params.own_value_weight,
            own_estimate,
        );

        let (mut visits, mut best) = (node.weight, Proof::LEAST);
        let mut is_settled = node.opened == node.moves;
        for edge in edges {
            if edge.barred != 0 {
                continue;
            }
            is_settled &= !edge.proof.is_open() && edge.cycle == 0;
            if edge.visits == 0 || edge.is_outdated(depth + 1) {
                continue;
            }
            let count = edge.visits as i64 as f32;
            visits += count;
            best = best.max(edge.proof);
            // Nobody would play a lost move, but it hints that the untried ones are bad too.
            add(
                if edge.proof.is_loss() { 1.0 } else { count },
                edge.estimate,
            );
        }
        if best.is_win() || is_settled && best != Proof::LEAST {
            return (Estimate::exact(best.before()), best.before());
        }

        let share = 1.0 / sums[0];
        let [_, q, square, d, m] = sums.map(|sum| sum * share);
        let mut values = Values { q, d, m: m + 1.0 };
        if self.is_corrected(node) {
            let weight = gained as f32 / visits.sqrt();
            self.lore.learn(node, q - node.values().q, weight);
        }
        if depth > 0 {
            values = self.shared(node, visits, values);
        }
        if best == Proof::DRAW && values.q + draw * values.d < draw {
            (values.q, values.d) = (0.0, 1.0);
        }
        let estimate = Estimate {
            spread: (square - q * q).max(0.0),
            ..Estimate::before(values)
        };
        (estimate, Proof::OPEN)
    }
}
