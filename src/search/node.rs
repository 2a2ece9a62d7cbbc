//! What the tree knows of a position and of a move.

use std::cmp::Ordering;

use bytemuck::{Pod, Zeroable};

use super::proof::Proof;
use super::transpositions::PositionKeys;
use crate::backend::Values;
use crate::eval::Candidate;

/// Above the most moves that a node can have.
pub const MAX_EDGES: usize = 256;

/// Names a node in the pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct NodeId(pub(super) u32);

impl NodeId {
    /// It reads as a node without moves.
    pub const NONE: NodeId = NodeId(0);
}

/// A move's value for the side that plays it: `q` is wins less losses, and `d` the draw rate.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Estimate {
    pub q: f32,
    /// The variance of the values that `q` is the mean of.
    pub variance: f32,
    pub d: f32,
    /// Plies left after the move.
    pub m: f32,
}

impl Estimate {
    /// The standard deviation of the values below a typical move.
    pub const TYPICAL_DEVIATION: f32 = 0.15;

    /// The variance, drawn towards the typical one while `visits` are few.
    #[inline]
    pub fn smoothed_variance(self, visits: f32) -> f32 {
        (self.variance * visits + 2.0 * Self::TYPICAL_DEVIATION.powi(2)) / (visits + 2.0)
    }

    #[inline]
    pub fn deviation(self, visits: f32) -> f32 {
        self.smoothed_variance(visits).sqrt()
    }

    /// Of a move to a position that has `values` for the side to move in it.
    pub fn before(values: Values) -> Estimate {
        Estimate {
            q: -values.q,
            variance: 0.0,
            d: values.d,
            m: values.m,
        }
    }

    /// The values of the position after the move.
    pub fn after(self) -> Values {
        Values {
            q: 0.0 - self.q,
            d: self.d,
            m: self.m,
        }
    }

    /// What the position after the move is worth to a side that values a draw at `draw`.
    #[inline]
    pub fn utility_after(self, draw: f32) -> f32 {
        draw * self.d - self.q
    }

    /// Of a proven move.
    pub fn exact(proof: Proof) -> Estimate {
        let result = proof.result().unwrap_or(Ordering::Equal);
        Estimate {
            q: f32::from(result as i8),
            variance: 0.0,
            d: f32::from(result.is_eq()),
            m: proof.plies_to_mate().map_or(0, |plies| plies - 1) as f32,
        }
    }
}

/// A move that has been visited, or is about to be.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Edge {
    pub visits: u64,
    pub estimate: Estimate,
    /// [`NodeId::NONE`] before the position is evaluated, if it needs no evaluation, or after pruning.
    pub child: NodeId,
    /// Visits that have been gathered and not yet applied, those that collided included.
    pub in_flight: u32,
    pub candidate: Candidate,
    /// Not 0 for a move that the root may not play.
    pub excluded: u8,
    pub proof: Proof,
    /// If the move is drawn only because it repeats a position of the search, the plies since then.
    pub cycle: u16,
}

impl Edge {
    pub fn new(candidate: Candidate) -> Edge {
        Edge {
            candidate,
            ..Edge::zeroed()
        }
    }

    /// Whether the move is neither excluded nor proven.
    #[inline(always)]
    pub fn is_plain(&self) -> bool {
        u16::from(self.excluded) | bytemuck::cast::<_, u16>(self.proof) | self.cycle == 0
    }

    /// Whether the root has moved past the position that the move repeats. The root's moves have a
    /// `depth` of 1.
    #[inline]
    pub fn is_outdated(&self, depth: u32) -> bool {
        u32::from(self.cycle) > depth
    }

    /// Gives up the branch below, and with it a mate whose line could no longer be shown.
    pub fn cut(&mut self) -> NodeId {
        self.forget_mate();
        std::mem::replace(&mut self.child, NodeId::NONE)
    }

    pub fn forget_mate(&mut self) {
        if self.proof.plies_to_mate().is_some() {
            self.proof = Proof::UNPROVEN;
        }
    }
}

/// An evaluated position.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Node {
    /// Where its first block of edges lies, in the units of a [`NodeId`].
    pub(super) edges: u32,
    pub moves: u8,
    /// How many of the moves have edges, which are the first.
    pub edge_count: u8,
    pub keys: PositionKeys,
    values: [f32; 3],
    /// The visits that the values stand for: 1, unless they sum up a branch that was pruned.
    pub weight: f32,
}

// Saved trees hold both as they lie in memory.
const _: () = assert!(size_of::<Edge>() == 40 && size_of::<Node>() == 32);

impl Node {
    pub fn new(values: Values, weight: f32, keys: PositionKeys) -> Node {
        Node {
            values: [values.q, values.d, values.m],
            weight,
            keys,
            ..Node::zeroed()
        }
    }

    /// For the side to move.
    pub fn values(&self) -> Values {
        let [q, d, m] = self.values;
        Values { q, d, m }
    }
}
