//! The node pool: how nodes and edges lie in memory, and how threads share them.
//!
//! # Layout
//!
//! ```text
//! node:   | header | candidate | candidate | ...          those with edges, then the likeliest
//!              |
//! edges:       +--> | edge | ... | edge | link |          a block of 1, 2, 4 or 8
//!                                           +--> | edge | ... | edge | link |
//! ```
//!
//! A candidate is a move with its prior, in three bytes. A move gets an edge only when it is first
//! visited, so the leaves, which are most of the nodes, have none. No block is long, so the holes
//! that pruning leaves serve them all.
//!
//! # Locking
//!
//! Each node has a spin lock in a bit of its header, which guards the node and its edges. A
//! minibatch takes it once on the way down and once on the way up, for all its visits together.
//!
//! - Only a [`NodeGuard`] can change the pool. A `Writer` gives one out at a time, so no thread
//!   holds two nodes, and none can deadlock.
//! - A writer holds one of the pool's local allocators. A pool that is not shared uses only one, whose
//!   lock then stands for those of all nodes.
//! - Anyone may read, since the words are atomic. Edges that are read without their node's lock may
//!   be torn, and serve only for prefetching, unless no minibatch is in flight.
//! - A node that a minibatch has passed stays in place without a lock: its edge has visits in
//!   flight, and the pruner cuts no such edge.
//! - Locks are taken in the order pruner, local allocator, its move history, node, shared allocator.
//!   The root's state has a lock of its own, under which no other is taken.
//!
//! Whatever changes often is aligned, which keeps it off the cache lines that every thread reads.

mod arena;
mod writer;

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use bytemuck::Pod;

use arena::{Arena, FreeList, SizeClass};
use writer::LocalAllocator;
pub use writer::NodeGuard;

use super::node::{Edge, MAX_EDGES, Node, NodeId};
use crate::eval::Candidate;
use crate::util::memory::{self, HUGE_PAGE, LINE_WORDS, OutOfMemory};
use crate::util::sync::spin_lock;

const EDGE_WORDS: usize = size_of::<Edge>() / 8;
const HEADER_WORDS: usize = size_of::<Node>() / 8;
const CANDIDATE_BYTES: usize = size_of::<Candidate>();
/// The edges of a full block, which a link to the next follows.
const GROUP: usize = 8;
const GROUP_WORDS: usize = GROUP * EDGE_WORDS + 1;
const GROUP_LINES: usize = GROUP_WORDS.div_ceil(LINE_WORDS);
/// Room for any root with all its edges.
const MIN_WORDS: usize = 6 << 10;
/// Each local allocator has free lists of its own, which a small tree could not spare.
const WORDS_PER_ALLOCATOR: usize = 1 << 17;
const MAX_ALLOCATORS: usize = 256;
/// A node's lock, in the last word of its header. It is the sign of [`Node::weight`].
const LOCKED: u64 = 1 << 63;
const _: () = assert!(std::mem::offset_of!(Node, weight) + 4 == size_of::<Node>());

/// Names an edge by its first word, until its node gets more edges.
#[derive(Clone, Copy)]
pub struct EdgeId(usize);

#[repr(align(128))]
struct SharedAllocator {
    arena: Arena,
    /// Freed full blocks. Short blocks would fragment them, so some are kept whole.
    groups: Vec<usize>,
}

/// The shared allocator's state, for reading without its lock.
#[derive(Default)]
#[repr(align(128))]
struct Occupancy {
    used: AtomicUsize,
    /// Whether an allocation has failed since anything was freed.
    is_exhausted: AtomicBool,
}

pub struct NodePool {
    words: Box<[AtomicU64]>,
    /// A [`NodeId`] counts units of `1 << shift` words, and blocks take whole units. It is 0 up to
    /// 32 GB; beyond that, 32 bits could not name every word.
    shift: u32,
    /// Whether several threads may write at once, each to the node that it has locked.
    is_shared: bool,
    allocators: Box<[Mutex<LocalAllocator>]>,
    shared: Mutex<SharedAllocator>,
    occupancy: Occupancy,
}

pub struct EdgeIds<'a> {
    pool: &'a NodePool,
    next: usize,
    indices: Range<usize>,
}

impl Iterator for EdgeIds<'_> {
    type Item = EdgeId;

    #[inline(always)]
    fn next(&mut self) -> Option<EdgeId> {
        let index = self.indices.next()?;
        if index > 0 && index % GROUP == 0 {
            self.next = self.pool.link(self.next);
        }
        self.next += EDGE_WORDS;
        Some(EdgeId(self.next - EDGE_WORDS))
    }
}

/// Copies of a node's edges. A closure in place of this would not be inlined.
pub struct Edges<'a> {
    pool: &'a NodePool,
    block: std::slice::Iter<'a, [AtomicU64; EDGE_WORDS]>,
    /// The next block, and the edges from there on.
    next: usize,
    left: usize,
}

impl Iterator for Edges<'_> {
    type Item = Edge;

    #[inline(always)]
    fn next(&mut self) -> Option<Edge> {
        loop {
            if let Some(words) = self.block.next() {
                return Some(load(words));
            }
            if self.left == 0 {
                return None;
            }
            let count = self.left.min(GROUP);
            self.block = self.pool.words[self.next..][..GROUP * EDGE_WORDS]
                .as_chunks()
                .0[..count]
                .iter();
            self.left -= count;
            if self.left > 0 {
                self.next = self.pool.link(self.next + GROUP * EDGE_WORDS);
            }
        }
    }
}

#[inline(always)]
fn load<T: Pod, const WORDS: usize>(words: &[AtomicU64; WORDS]) -> T {
    let mut values = [0; WORDS];
    for index in 0..WORDS {
        values[index] = words[index].load(Relaxed);
    }
    bytemuck::cast::<[u64; WORDS], T>(values)
}

fn node_words(moves: u8) -> usize {
    HEADER_WORDS + (usize::from(moves) * CANDIDATE_BYTES).div_ceil(8)
}

/// Of the first block of a node that has this many `edges`.
fn block_words(edges: usize) -> usize {
    match edges.next_power_of_two() {
        capacity @ ..GROUP => capacity * EDGE_WORDS,
        _ => GROUP_WORDS,
    }
}

impl NodePool {
    pub fn new(bytes: usize) -> Result<NodePool, OutOfMemory> {
        let words_per_unit = (bytes as u64 / 8).div_ceil(u32::MAX.into());
        NodePool::with_shift(bytes, words_per_unit.next_power_of_two().ilog2())
    }

    pub fn with_shift(bytes: usize, shift: u32) -> Result<NodePool, OutOfMemory> {
        // A bitmap takes the 65th part.
        let words = (bytes / 65 * 8).max(MIN_WORDS) >> shift << shift;
        let allocators = (words / WORDS_PER_ALLOCATOR).clamp(1, MAX_ALLOCATORS);
        Ok(NodePool {
            // Every block of edges is sliced as a full one, and a candidate is read from two words.
            words: memory::zeroed(words + GROUP_WORDS)?,
            shift,
            is_shared: false,
            allocators: (0..allocators).map(|_| Mutex::default()).collect(),
            shared: Mutex::new(SharedAllocator {
                // The first block stays empty, for `NodeId::NONE`.
                arena: Arena::new(HEADER_WORDS.max(1 << shift)..words)?,
                groups: Vec::new(),
            }),
            occupancy: Occupancy::default(),
        })
    }

    pub fn clear(&mut self) {
        self.allocators.iter().for_each(|it| spin_lock(it).clear());
        let mut shared = spin_lock(&self.shared);
        shared.arena.clear();
        shared.groups.clear();
        self.occupancy.used.store(0, Relaxed);
        self.occupancy.is_exhausted.store(false, Relaxed);
    }

    /// Several `threads` get a lock for each node. One lock for all costs a single thread less.
    pub fn share_among(&mut self, threads: usize) {
        self.is_shared = threads.min(self.allocators.len()) > 1;
    }

    /// The most threads that can write at once.
    pub fn allocators(&self) -> usize {
        self.allocators.len()
    }

    /// In words.
    pub fn capacity(&self) -> usize {
        self.words.len()
    }

    /// The share in use, in thousandths.
    pub fn fill(&self) -> u32 {
        (self.occupancy.used.load(Relaxed) as u64 * 1000 / self.capacity() as u64) as u32
    }

    pub fn is_exhausted(&self) -> bool {
        self.occupancy.is_exhausted.load(Relaxed)
    }

    /// The memory touched since the pool was cleared, gaps included.
    pub fn bytes(&self) -> usize {
        spin_lock(&self.shared).arena.touched() * 8
    }

    /// The first word of a unit.
    #[inline(always)]
    fn address(&self, unit: u32) -> usize {
        (unit as usize) << self.shift
    }

    /// `words`, rounded up to whole units.
    #[inline(always)]
    fn padded(&self, words: usize) -> usize {
        (words + (1 << self.shift) - 1) >> self.shift << self.shift
    }

    #[inline(always)]
    fn read<T: Pod, const WORDS: usize>(&self, address: usize) -> T {
        let words = self.words[address..].first_chunk::<WORDS>();
        load(words.expect("blocks lie within the pool"))
    }

    #[inline(always)]
    pub fn node(&self, node: NodeId) -> Node {
        let mut header: Node = self.read::<_, HEADER_WORDS>(self.address(node.0));
        header.weight = header.weight.abs();
        header
    }

    #[inline(always)]
    pub fn edge(&self, edge: EdgeId) -> Edge {
        self.read::<_, EDGE_WORDS>(edge.0)
    }

    #[inline(always)]
    fn link(&self, address: usize) -> usize {
        self.read::<u64, 1>(address) as usize
    }

    #[inline(always)]
    pub fn candidate(&self, node: NodeId, index: usize) -> Candidate {
        let byte = index * CANDIDATE_BYTES;
        let words: [u64; 2] = self.read::<_, 2>(self.address(node.0) + HEADER_WORDS + byte / 8);
        let bits = (u128::from(words[1]) << 64 | u128::from(words[0])) >> (byte % 8 * 8);
        bytemuck::pod_read_unaligned(&bits.to_le_bytes()[..CANDIDATE_BYTES])
    }

    /// Copies all a node's candidates to the start of `room`.
    #[inline(always)]
    pub fn candidates<'a>(
        &self,
        node: NodeId,
        room: &'a mut [Candidate; MAX_EDGES],
    ) -> &'a mut [Candidate] {
        let moves = self.node(node).moves;
        let words = &self.words[self.address(node.0)..][HEADER_WORDS..node_words(moves)];
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(room);
        for (bytes, word) in bytes.as_chunks_mut().0.iter_mut().zip(words) {
            *bytes = word.load(Relaxed).to_le_bytes();
        }
        &mut room[..moves.into()]
    }

    /// The memory that a node takes with its edges.
    pub fn bytes_of(&self, node: &Node) -> usize {
        let edges = usize::from(node.edge_count);
        8 * (self.padded(node_words(node.moves))
            + edges.div_ceil(GROUP) * self.padded(block_words(edges)))
    }

    #[inline(always)]
    pub fn edge_ids(&self, node: &Node) -> EdgeIds<'_> {
        EdgeIds {
            pool: self,
            next: self.address(node.edges),
            indices: 0..node.edge_count.into(),
        }
    }

    #[inline(always)]
    pub fn edges(&self, node: &Node) -> Edges<'_> {
        Edges {
            pool: self,
            block: [].iter(),
            next: self.address(node.edges),
            left: node.edge_count.into(),
        }
    }

    #[inline(always)]
    pub fn edge_id(&self, node: &Node, index: usize) -> EdgeId {
        let next_block = |block, _| self.link(block + GROUP * EDGE_WORDS);
        let block = (0..index / GROUP).fold(self.address(node.edges), next_block);
        EdgeId(block + index % GROUP * EDGE_WORDS)
    }

    /// Starts loading some words, which need not be in the pool, from `LINES` cache lines at most.
    /// Asking for the last line again costs less than a branch.
    #[inline(always)]
    fn prefetch<const LINES: usize>(&self, start: usize, words: usize) {
        let first = self.words.as_ptr().wrapping_add(start);
        for line in 0..LINES {
            memory::prefetch_for_write(first.wrapping_add((line * LINE_WORDS).min(words - 1)));
        }
    }

    #[inline(always)]
    pub fn prefetch_node(&self, node: NodeId) {
        self.prefetch::<2>(self.address(node.0), LINE_WORDS);
    }

    /// Loads the first edges of a node, whose header should be at hand.
    #[inline(always)]
    pub fn prefetch_edges(&self, node: NodeId) {
        self.prefetch_edges_of(node, &self.node(node));
    }

    /// As [`NodePool::prefetch_edges`], by a copy of the header.
    #[inline(always)]
    pub fn prefetch_edges_of(&self, node: NodeId, header: &Node) {
        let edges = usize::from(header.edge_count).min(GROUP);
        let block = if edges > 0 { header.edges } else { node.0 };
        self.prefetch::<GROUP_LINES>(self.address(block), edges * EDGE_WORDS + 1);
    }

    /// Loads the other edges of a node, whose first should be at hand. The nodes that have many are
    /// visited often, so only other threads take them out of a core's cache.
    #[inline(always)]
    pub fn prefetch_later_edges(&self, node: NodeId) {
        if !self.is_shared {
            return;
        }
        let header = self.node(node);
        let mut block = self.address(header.edges);
        for _ in 1..usize::from(header.edge_count).div_ceil(GROUP) {
            let Some(link) = self.words.get(block.wrapping_add(GROUP * EDGE_WORDS)) else {
                return;
            };
            block = link.load(Relaxed) as usize;
            self.prefetch::<GROUP_LINES>(block, GROUP_WORDS);
        }
    }

    /// Allocates `words` when a local free list has no room for them.
    #[cold]
    fn refill(&self, free_list: &mut FreeList, class: SizeClass, words: usize) -> Option<usize> {
        let mut shared = spin_lock(&self.shared);
        let touched_before = shared.arena.touched();
        let spare = shared.groups.pop_if(|_| words == self.padded(GROUP_WORDS));
        let address = spare.or_else(|| {
            shared.arena.refill(free_list, class, words);
            free_list.cut(words)
        });
        self.count_used(&shared);
        self.occupancy
            .is_exhausted
            .fetch_or(address.is_none(), Relaxed);
        let touched = shared.arena.touched();
        drop(shared);
        self.fault_in_ahead(touched_before, touched);
        address
    }

    /// As the touched words grow into one huge page, has the system provide a later one. Otherwise
    /// all threads would come to that page together, and all wait while it is zeroed.
    fn fault_in_ahead(&self, before: usize, touched: usize) {
        const PAGE_WORDS: usize = HUGE_PAGE / 8;
        if self.is_shared
            && before / PAGE_WORDS != touched / PAGE_WORDS
            && let Some(word) = self.words.get(touched + 4 * PAGE_WORDS)
        {
            // This counts as a write, and changes nothing.
            _ = word.compare_exchange(0, 0, Relaxed, Relaxed);
        }
    }

    fn count_used(&self, shared: &SharedAllocator) {
        let used = shared.arena.used() - shared.groups.len() * self.padded(GROUP_WORDS);
        self.occupancy.used.store(used, Relaxed);
    }

    /// Frees up to `most` nodes of `garbage`, and replaces them there by their children. Nothing
    /// leads to them, so this needs no node's lock. Returns the nodes and the words freed.
    pub fn free(&self, garbage: &mut Vec<NodeId>, most: usize) -> (usize, usize) {
        // Taking many nodes at once overlaps their cache misses.
        let taken = garbage.split_off(garbage.len().saturating_sub(most));
        taken.iter().for_each(|&node| self.prefetch_edges(node));
        let mut blocks = Vec::with_capacity(2 * taken.len());
        for &node in &taken {
            let header = self.node(node);
            blocks.push((self.address(node.0), self.padded(node_words(header.moves))));
            for (index, id) in self.edge_ids(&header).enumerate() {
                if index % GROUP == 0 {
                    blocks.push((id.0, self.padded(block_words(header.edge_count.into()))));
                }
                let child = self.edge(id).child;
                if child != NodeId::NONE {
                    self.prefetch_node(child);
                    garbage.push(child);
                }
            }
        }
        let mut shared = spin_lock(&self.shared);
        blocks
            .iter()
            .for_each(|&(address, _)| shared.arena.prefetch(address));
        let group = self.padded(GROUP_WORDS);
        for &(address, words) in &blocks {
            if words == group && shared.groups.len() < self.capacity() / (32 * group) {
                shared.groups.push(address);
            } else {
                shared.arena.free(address, words);
            }
        }
        self.count_used(&shared);
        self.occupancy.is_exhausted.store(false, Relaxed);
        (taken.len(), blocks.iter().map(|&(_, words)| words).sum())
    }

    /// Has the next allocations look at every hole.
    pub fn rewind(&self) {
        spin_lock(&self.shared).arena.rewind();
    }
}
