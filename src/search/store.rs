//! How nodes and edges lie in the arena, and how abandoned branches are reclaimed.
//!
//! ```text
//! node:   | values | edges | moves | opened | candidate | candidate | ...  likeliest first
//!                      |
//! edges:               +--> | edge | edge | ...  one for each of the first `opened` candidates
//! ```
//!
//! Most nodes are leaves and have no edges. Statistics live on the edges and a node does not know
//! its parent, so nothing in the layout ties a node to one path.

use bytemuck::{Pod, Zeroable};

use super::arena::{Address, Arena, Kind};
use crate::backend::Values;
use crate::eval::Candidate;
use crate::memory::OutOfMemory;

/// Above the most legal moves that a position can have.
pub const MAX_EDGES: usize = 256;
pub const NO_NODE: Address = 0;
/// The root's edges have a place of their own, so that a full arena can still take a new root.
/// The words before them stay zero, so that [`NO_NODE`] reads as a node without edges.
const ROOT_EDGES: Address = HEADER_WORDS as Address;
const EDGE_WORDS: usize = size_of::<Edge>() / 8;
const HEADER_WORDS: usize = size_of::<Node>().div_ceil(8);

/// What the rules say of the position after a move.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Verdict(u8);

impl Verdict {
    /// The game goes on, or nobody has looked.
    pub const OPEN: Verdict = Verdict(0);
    pub const MATE: Verdict = Verdict(1);
    pub const DRAW: Verdict = Verdict(2);

    /// The values of a finished game, for the side to move in it.
    pub fn values(self) -> Values {
        let (q, d) = if self == Verdict::MATE {
            (-1.0, 0.0)
        } else {
            (0.0, 1.0)
        };
        Values { q, d, m: 0.0 }
    }
}

/// A move with the means of its visits, for the side that plays it.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Edge {
    pub visits: u64,
    pub q: f64,
    pub d: f64,
    /// Plies left after the move.
    pub m: f32,
    /// [`NO_NODE`] until the position is evaluated, if it ends the game, or if there was no room.
    pub child: Address,
    /// Visits that have been gathered and not yet applied, those that collided included.
    pub in_flight: u32,
    pub candidate: Candidate,
    pub verdict: Verdict,
}

const _: () = assert!(size_of::<Edge>() == 40 && size_of::<Node>() == 20);

/// Visits with the sums of their values, for the side that plays a move.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub visits: u32,
    pub q: f32,
    pub d: f32,
    pub m: f32,
}

impl Tally {
    /// Visits to a position that has `values` for the side to move in it.
    pub fn new(visits: u32, values: Values) -> Tally {
        let weight = visits as f32;
        Tally {
            visits,
            q: -values.q * weight,
            d: values.d * weight,
            m: values.m * weight,
        }
    }

    /// Adds the visits of a reply.
    pub fn add_reply(&mut self, reply: Tally) {
        self.visits += reply.visits;
        self.q -= reply.q;
        self.d += reply.d;
        self.m += reply.m + reply.visits as f32;
    }
}

impl Edge {
    pub fn new(candidate: Candidate) -> Edge {
        Edge {
            candidate,
            ..Edge::zeroed()
        }
    }

    #[inline]
    pub fn record(&mut self, tally: Tally) {
        self.visits += u64::from(tally.visits);
        let (added, share) = (f64::from(tally.visits), 1.0 / self.visits as i64 as f64);
        let moved = |mean: f64, sum: f32| mean + (f64::from(sum) - added * mean) * share;
        self.q = moved(self.q, tally.q);
        self.d = moved(self.d, tally.d);
        self.m = moved(self.m.into(), tally.m) as f32;
    }
}

/// An evaluated position. Its candidates follow it in the arena.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Node {
    values: [f32; 3],
    edges: Address,
    pub moves: u16,
    pub opened: u16,
}

impl Node {
    /// The network's own, for the side to move.
    pub fn values(&self) -> Values {
        let [q, d, m] = self.values;
        Values { q, d, m }
    }

    fn words(&self) -> usize {
        (size_of::<Node>() + usize::from(self.moves) * size_of::<Candidate>()).div_ceil(8)
    }
}

pub struct Store {
    arena: Arena,
    /// The heads of the lists of spare edge arrays, by the logarithm of their capacity.
    spare_edges: [Address; MAX_EDGES.ilog2() as usize + 1],
    /// Nodes that the root no longer leads to, each still holding its branch.
    abandoned: Vec<Address>,
    used_words: usize,
    /// Whether an allocation has failed since anything was reclaimed.
    starved: bool,
}

impl Store {
    pub fn new(bytes: usize) -> Result<Store, OutOfMemory> {
        Ok(Store {
            arena: Arena::new(bytes, ROOT_EDGES as usize + MAX_EDGES * EDGE_WORDS)?,
            spare_edges: Default::default(),
            abandoned: Vec::new(),
            used_words: 0,
            starved: false,
        })
    }

    pub fn clear(&mut self) {
        self.arena.clear();
        self.spare_edges = Default::default();
        self.abandoned.clear();
        self.used_words = 0;
        self.starved = false;
    }

    /// The share in use, in thousandths.
    pub fn fill(&self) -> u32 {
        if self.is_full() {
            return 1000;
        }
        (self.used_words as u64 * 1000 / self.arena.capacity() as u64) as u32
    }

    pub fn is_full(&self) -> bool {
        self.starved && self.abandoned.is_empty()
    }

    /// The memory touched since the store was cleared, gaps and spare arrays included.
    pub fn bytes(&self) -> usize {
        self.arena.touched() * 8
    }

    #[inline(always)]
    pub fn node(&self, node: Address) -> &Node {
        let bytes: &[u8] = bytemuck::cast_slice(self.arena.block(node, HEADER_WORDS));
        bytemuck::from_bytes(&bytes[..size_of::<Node>()])
    }

    #[inline(always)]
    fn node_mut(&mut self, node: Address) -> &mut Node {
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(self.arena.block_mut(node, HEADER_WORDS));
        bytemuck::from_bytes_mut(&mut bytes[..size_of::<Node>()])
    }

    #[inline(always)]
    pub fn candidates(&self, node: Address) -> &[Candidate] {
        let header = self.node(node);
        let bytes: &[u8] = bytemuck::cast_slice(self.arena.block(node, header.words()));
        let length = usize::from(header.moves) * size_of::<Candidate>();
        bytemuck::cast_slice(&bytes[size_of::<Node>()..][..length])
    }

    #[inline(always)]
    pub fn edges(&self, node: Address) -> &[Edge] {
        let header = self.node(node);
        bytemuck::cast_slice(
            self.arena
                .block(header.edges, usize::from(header.opened) * EDGE_WORDS),
        )
    }

    #[inline(always)]
    pub fn edges_mut(&mut self, node: Address) -> &mut [Edge] {
        let header = *self.node(node);
        bytemuck::cast_slice_mut(
            self.arena
                .block_mut(header.edges, usize::from(header.opened) * EDGE_WORDS),
        )
    }

    #[inline]
    pub fn prefetch_node(&self, node: Address) {
        self.arena.prefetch(node as usize, HEADER_WORDS);
    }

    /// Loads what selection reads at a node, whose header should be at hand.
    #[inline]
    pub fn prefetch_edges(&self, node: Address) {
        let header = self.node(node);
        let opened = usize::from(header.opened);
        self.arena
            .prefetch(header.edges as usize, opened * EDGE_WORDS);
        self.arena.prefetch(
            node as usize + (size_of::<Node>() + opened * size_of::<Candidate>()) / 8,
            1,
        );
    }

    /// Loads one edge of a node, whose header should be at hand.
    #[inline]
    pub fn prefetch_edge(&self, node: Address, index: usize) {
        self.arena.prefetch(
            self.node(node).edges as usize + index * EDGE_WORDS,
            EDGE_WORDS,
        );
    }

    /// Stores a leaf; [`NO_NODE`] if there is no room.
    pub fn add_node(&mut self, values: Values, candidates: &[Candidate]) -> Address {
        let header = Node {
            values: [values.q, values.d, values.m],
            edges: 0,
            moves: candidates.len() as u16,
            opened: 0,
        };
        let Some(node) = self.arena.allocate(Kind::Node, header.words()) else {
            self.starved = true;
            return NO_NODE;
        };
        self.used_words += header.words();
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(self.arena.block_mut(node, header.words()));
        let (start, rest) = bytes.split_at_mut(size_of::<Node>());
        start.copy_from_slice(bytemuck::bytes_of(&header));
        rest[..size_of_val(candidates)].copy_from_slice(bytemuck::cast_slice(candidates));
        node
    }

    /// Gives the node's first `count` candidates edges, if there is room. Not for the root.
    #[inline]
    pub fn open(&mut self, node: Address, count: usize) -> bool {
        let old = *self.node(node);
        let opened = usize::from(old.opened);
        if opened == 0 || count > opened.next_power_of_two() {
            let Some(edges) = self.allocate_edges(count) else {
                self.starved = true;
                return false;
            };
            self.arena.copy(old.edges, edges, opened * EDGE_WORDS);
            self.release_edges(&old);
            self.node_mut(node).edges = edges;
        }
        self.add_edges(node, count);
        true
    }

    /// Makes a node the root, with an edge for each of its first `count` candidates at least.
    pub fn open_root(&mut self, node: Address, count: usize) {
        let old = *self.node(node);
        if old.edges != ROOT_EDGES {
            self.arena
                .copy(old.edges, ROOT_EDGES, usize::from(old.opened) * EDGE_WORDS);
            self.release_edges(&old);
            self.node_mut(node).edges = ROOT_EDGES;
        }
        self.add_edges(node, count.max(old.opened.into()));
    }

    #[inline]
    fn add_edges(&mut self, node: Address, count: usize) {
        let opened = std::mem::replace(&mut self.node_mut(node).opened, count as u16);
        for index in opened.into()..count {
            self.edges_mut(node)[index] = Edge::new(self.candidates(node)[index]);
        }
    }

    fn allocate_edges(&mut self, count: usize) -> Option<Address> {
        let capacity = count.next_power_of_two();
        let spare = &mut self.spare_edges[capacity.ilog2() as usize];
        let edges = match *spare {
            0 => self.arena.allocate(Kind::Edges, capacity * EDGE_WORDS)?,
            edges => std::mem::replace(spare, self.arena.block(edges, 1)[0] as Address),
        };
        self.used_words += capacity * EDGE_WORDS;
        Some(edges)
    }

    fn release_edges(&mut self, node: &Node) {
        if node.opened > 0 && node.edges != ROOT_EDGES {
            let capacity = usize::from(node.opened).next_power_of_two();
            let spare = &mut self.spare_edges[capacity.ilog2() as usize];
            self.arena.block_mut(node.edges, 1)[0] = std::mem::replace(spare, node.edges).into();
            self.used_words -= capacity * EDGE_WORDS;
        }
    }

    /// Frees a node, and leaves its children other than `kept` to [`Store::reclaim`].
    pub fn abandon(&mut self, node: Address, kept: Address) {
        let header = *self.node(node);
        for index in 0..header.opened.into() {
            let child = self.edges(node)[index].child;
            if child != NO_NODE && child != kept {
                self.prefetch_node(child);
                self.abandoned.push(child);
            }
        }
        self.release_edges(&header);
        self.arena.free(node, header.words());
        self.used_words -= header.words();
        self.starved = false;
    }

    /// Frees a few abandoned nodes for each of `visits` to come, or a millisecond's worth if room
    /// has run out.
    pub fn reclaim(&mut self, visits: usize) {
        for _ in 0..if self.starved { 8192 } else { 2 * visits } {
            let Some(node) = self.abandoned.pop() else {
                break;
            };
            self.abandon(node, NO_NODE);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn means_and_counts_stay_exact_into_the_billions() {
        let mut edge = Edge::new(Candidate::default());
        let values = |q: f32| Values {
            q,
            d: 1.0 + q,
            m: 0.0,
        };
        edge.record(Tally::new(u32::MAX, values(0.0)));
        for _ in 0..1 << 20 {
            edge.record(Tally::new(1, values(-1.0)));
        }
        assert_eq!(edge.visits, (1 << 32) + (1 << 20) - 1);
        let share = f64::from(1 << 20) / edge.visits as f64;
        assert!((edge.q - share).abs() < 1e-12 && (edge.d - (1.0 - share)).abs() < 1e-9);
    }
}
