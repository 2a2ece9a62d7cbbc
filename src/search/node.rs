//! What the tree knows of a position and of a move.

use std::cmp::Ordering;

use bytemuck::{Pod, Zeroable};

use super::arena::Address;
use super::lore::Traits;
use super::proof::Proof;
use crate::backend::Values;
use crate::eval::Candidate;

/// Above the most legal moves that a position can have.
pub const MAX_EDGES: usize = 256;
/// It reads as a node without moves.
pub const NO_NODE: Address = 0;

/// A move's worth for the side that plays it.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Estimate {
    pub q: f32,
    /// The variance of the values that `q` is the mean of.
    pub spread: f32,
    pub d: f32,
    /// Plies left after the move.
    pub m: f32,
}

impl Estimate {
    /// The standard deviation of the values below a typical move.
    pub const USUAL_DEVIATION: f32 = 0.15;

    /// The standard deviation of the values, drawn towards the usual one while `visits` are few.
    #[inline]
    pub fn deviation(self, visits: f32) -> f32 {
        ((self.spread * visits + 2.0 * Self::USUAL_DEVIATION.powi(2)) / (visits + 2.0)).sqrt()
    }

    /// Of a move to a position that has `values` for the side to move in it.
    pub fn before(values: Values) -> Estimate {
        Estimate {
            q: -values.q,
            spread: 0.0,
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

    /// Of a proven move.
    pub fn exact(proof: Proof) -> Estimate {
        let result = proof.result().unwrap_or(Ordering::Equal);
        Estimate {
            q: f32::from(result as i8),
            spread: 0.0,
            d: f32::from(result.is_eq()),
            m: proof.plies_to_mate().map_or(0, |plies| plies - 1) as f32,
        }
    }
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Edge {
    pub visits: u64,
    pub estimate: Estimate,
    /// [`NO_NODE`] before the position is evaluated, if it needs no evaluation, or after pruning.
    pub child: Address,
    /// Visits that have been gathered and not yet applied, those that collided included.
    pub in_flight: u32,
    pub candidate: Candidate,
    /// Not 0 for a move that the root may not play.
    pub barred: u8,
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

    /// Whether the root has moved past the position that the move repeats. The root's moves have a
    /// `depth` of 1.
    #[inline]
    pub fn is_outdated(&self, depth: u32) -> bool {
        u32::from(self.cycle) > depth
    }

    /// Gives up the branch below, and with it a mate whose line could no longer be shown.
    pub fn cut(&mut self) -> Address {
        self.doubt_mate();
        std::mem::replace(&mut self.child, NO_NODE)
    }

    pub fn doubt_mate(&mut self) {
        if self.proof.plies_to_mate().is_some() {
            self.proof = Proof::OPEN;
        }
    }
}

/// An evaluated position.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Node {
    pub(super) edges: Address,
    pub moves: u8,
    /// The first so many moves have edges.
    pub opened: u8,
    pub traits: Traits,
    values: [f32; 3],
    /// The visits that the values stand for: 1, unless they sum up a branch that was pruned.
    pub weight: f32,
}

const _: () = assert!(size_of::<Edge>() == 40 && size_of::<Node>() == 32);

impl Node {
    pub fn new(values: Values, weight: f32, traits: Traits) -> Node {
        Node {
            values: [values.q, values.d, values.m],
            weight,
            traits,
            ..Node::zeroed()
        }
    }

    /// For the side to move.
    pub fn values(&self) -> Values {
        let [q, d, m] = self.values;
        Values { q, d, m }
    }
}
