//! The node pool: how nodes and edges lie in memory, and how threads share them.
//!
//! # Layout
//!
//! ```text
//! node:   | header | candidate | candidate | ...          likeliest first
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
//! Engines commonly have one lock for the tree, as lc0 does, or locks for single nodes, as KataGo
//! does. Here each *depth* has a lock, which guards its nodes and their edges. A minibatch goes down
//! the tree breadth first and comes up again in the same way, so it takes a lock once a depth
//! instead of once a node, and threads at different depths work at the same time, as in a pipeline.
//!
//! - Only a [`DepthGuard`] can change the pool. A [`LockCursor`] gives one out at a time, so no
//!   thread holds two depths, and none can deadlock.
//! - Anyone may read, since the words are atomic. What is read without its depth's lock may be torn,
//!   and serves only for prefetching, unless no minibatch is in flight.
//! - A node that a minibatch has passed stays in place without a lock: its edge has visits in
//!   flight, and the pruner cuts no such edge.
//! - Locks are taken in the order pruner, depth, allocator. The root's state has a lock of its own,
//!   under which no other is taken.
//!
//! Whatever changes often is aligned, which keeps it off the cache lines that every thread reads.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Mutex, MutexGuard};

use bytemuck::Pod;

use super::arena::{Arena, FreeList, SizeClass};
use super::node::{Edge, Node, NodeId};
use crate::eval::Candidate;
use crate::util::memory::{self, LINE_WORDS, OutOfMemory};
use crate::util::sync::spin_lock;

const EDGE_WORDS: usize = size_of::<Edge>() / 8;
const HEADER_WORDS: usize = size_of::<Node>() / 8;
const CANDIDATE_BYTES: usize = size_of::<Candidate>();
/// The edges of a full block, which a link to the next follows.
const GROUP: usize = 8;
const GROUP_WORDS: usize = GROUP * EDGE_WORDS + 1;
/// Room for any root with all its edges.
const MIN_WORDS: usize = 6 << 10;
/// Each lock has free lists of its own, which a small tree could not spare.
const WORDS_PER_LOCK: usize = 1 << 17;
const MAX_LOCKS: usize = 32;
/// How far past a new block its successors are prefetched, in words.
const AHEAD: usize = 64;

/// Names an edge by its first word, until its node gets more edges.
#[derive(Clone, Copy)]
pub struct EdgeId(usize);

/// The memory that a depth allocates from without the shared allocator's lock.
#[derive(Default)]
#[repr(align(128))]
struct DepthAllocator {
    free_lists: [FreeList; 2],
    /// The heads of the lists of outgrown blocks of edges, by the logarithm of their capacity.
    outgrown: [usize; GROUP.ilog2() as usize],
}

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
    /// A power of two of them, which the depths take in turn.
    depths: Box<[Mutex<DepthAllocator>]>,
    shared: Mutex<SharedAllocator>,
    occupancy: Occupancy,
}

/// Holds the lock of one depth at a time.
pub struct LockCursor<'a> {
    pool: &'a NodePool,
    held: Option<(usize, MutexGuard<'a, DepthAllocator>)>,
}

/// The right to change the nodes of one depth. While no minibatch is in flight, the root's serves
/// for all depths.
pub struct DepthGuard<'a> {
    pool: &'a NodePool,
    allocator: &'a mut DepthAllocator,
}

impl LockCursor<'_> {
    /// The root has a `depth` of 0.
    #[inline]
    pub fn at(&mut self, depth: u32) -> DepthGuard<'_> {
        let pool = self.pool;
        let index = depth as usize & (pool.depths.len() - 1);
        self.held.take_if(|(held, _)| *held != index);
        let take = || (index, spin_lock(&pool.depths[index]));
        let allocator = &mut self.held.get_or_insert_with(take).1;
        DepthGuard { pool, allocator }
    }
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
pub struct Edges<'a>(EdgeIds<'a>);

impl Iterator for Edges<'_> {
    type Item = Edge;

    #[inline(always)]
    fn next(&mut self) -> Option<Edge> {
        Some(self.0.pool.edge(self.0.next()?))
    }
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
        let locks = 1 << (words / WORDS_PER_LOCK).clamp(1, MAX_LOCKS).ilog2();
        Ok(NodePool {
            // A candidate is read from two words, even the last.
            words: memory::zeroed(words + 1)?,
            shift,
            depths: (0..locks).map(|_| Mutex::default()).collect(),
            shared: Mutex::new(SharedAllocator {
                // The first block stays empty, for `NodeId::NONE`.
                arena: Arena::new(HEADER_WORDS.max(1 << shift)..words)?,
                groups: Vec::new(),
            }),
            occupancy: Occupancy::default(),
        })
    }

    pub fn clear(&mut self) {
        for depth in &self.depths {
            let mut allocator = spin_lock(depth);
            allocator.free_lists.iter_mut().for_each(FreeList::clear);
            allocator.outgrown = Default::default();
        }
        let mut shared = spin_lock(&self.shared);
        shared.arena.clear();
        shared.groups.clear();
        self.occupancy.used.store(0, Relaxed);
        self.occupancy.is_exhausted.store(false, Relaxed);
    }

    pub fn cursor(&self) -> LockCursor<'_> {
        LockCursor {
            pool: self,
            held: None,
        }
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
        let words = &self.words[address..][..WORDS];
        let mut values = [0; WORDS];
        for index in 0..WORDS {
            values[index] = words[index].load(Relaxed);
        }
        bytemuck::cast::<[u64; WORDS], T>(values)
    }

    #[inline(always)]
    pub fn node(&self, node: NodeId) -> Node {
        self.read::<_, HEADER_WORDS>(self.address(node.0))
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

    /// Appends the bytes of all a node's candidates.
    pub fn append_candidates(&self, node: NodeId, bytes: &mut Vec<u8>) {
        let length = usize::from(self.node(node).moves) * CANDIDATE_BYTES;
        let end = bytes.len() + length;
        for word in &self.words[self.address(node.0) + HEADER_WORDS..][..length.div_ceil(8)] {
            bytes.extend_from_slice(&word.load(Relaxed).to_le_bytes());
        }
        bytes.truncate(end);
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
        Edges(self.edge_ids(node))
    }

    #[inline(always)]
    pub fn edge_id(&self, node: &Node, index: usize) -> EdgeId {
        let next_block = |block, _| self.link(block + GROUP * EDGE_WORDS);
        let block = (0..index / GROUP).fold(self.address(node.edges), next_block);
        EdgeId(block + index % GROUP * EDGE_WORDS)
    }

    /// Starts loading some words, which need not be in the pool.
    #[inline]
    fn prefetch(&self, start: usize, words: usize) {
        let first = self.words.as_ptr().wrapping_add(start);
        for line in 0..words.div_ceil(LINE_WORDS) {
            memory::prefetch(first.wrapping_add(line * LINE_WORDS));
        }
        memory::prefetch(first.wrapping_add(words).wrapping_sub(1));
    }

    #[inline]
    pub fn prefetch_node(&self, node: NodeId) {
        self.prefetch(self.address(node.0), LINE_WORDS);
    }

    /// Loads the first edges of a node, whose header should be at hand.
    #[inline]
    pub fn prefetch_edges(&self, node: NodeId) {
        let header = self.node(node);
        let edges = usize::from(header.edge_count).min(GROUP);
        self.prefetch(self.address(header.edges), edges * EDGE_WORDS + 1);
    }

    /// Allocates `words` when a depth's free list has no room for them.
    #[cold]
    fn refill(&self, free_list: &mut FreeList, class: SizeClass, words: usize) -> Option<usize> {
        let mut shared = spin_lock(&self.shared);
        let spare = shared.groups.pop_if(|_| words == self.padded(GROUP_WORDS));
        let address = spare.or_else(|| {
            shared.arena.refill(free_list, class, words);
            free_list.cut(words)
        });
        self.count_used(&shared);
        self.occupancy
            .is_exhausted
            .fetch_or(address.is_none(), Relaxed);
        address
    }

    fn count_used(&self, shared: &SharedAllocator) {
        let used = shared.arena.used() - shared.groups.len() * self.padded(GROUP_WORDS);
        self.occupancy.used.store(used, Relaxed);
    }

    /// Frees up to `most` nodes of `garbage`, and replaces them there by their children. Nothing
    /// leads to them, so this needs no depth's lock. Returns the nodes and the words freed.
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

impl DepthGuard<'_> {
    #[inline(always)]
    fn write<T: Pod, const WORDS: usize>(&mut self, address: usize, value: T) {
        let words = &self.pool.words[address..][..WORDS];
        for (word, value) in words.iter().zip(bytemuck::cast::<T, [u64; WORDS]>(value)) {
            word.store(value, Relaxed);
        }
    }

    #[inline(always)]
    pub fn set_edge(&mut self, id: EdgeId, edge: Edge) {
        self.write::<_, EDGE_WORDS>(id.0, edge);
    }

    #[inline(always)]
    pub fn change<T>(&mut self, id: EdgeId, change: impl FnOnce(&mut Edge) -> T) -> T {
        let mut edge = self.pool.edge(id);
        let result = change(&mut edge);
        self.set_edge(id, edge);
        result
    }

    fn set_link(&mut self, address: usize, target: usize) {
        self.write::<u64, 1>(address, target as u64);
    }

    #[inline]
    fn allocate(&mut self, words: usize) -> Option<usize> {
        let class = if words < GROUP_WORDS {
            SizeClass::Short
        } else {
            SizeClass::Long
        };
        let words = self.pool.padded(words);
        let free_list = &mut self.allocator.free_lists[class as usize];
        let address = free_list
            .cut(words)
            .or_else(|| self.pool.refill(free_list, class, words))?;
        self.pool.prefetch(address + AHEAD, words);
        Some(address)
    }

    /// Stores a leaf; [`NodeId::NONE`] if there is no room.
    #[inline]
    pub fn add_node(&mut self, mut header: Node, moves: &[Candidate]) -> NodeId {
        header.moves = moves.len() as u8;
        let Some(address) = self.allocate(node_words(header.moves)) else {
            return NodeId::NONE;
        };
        self.write::<_, HEADER_WORDS>(address, header);
        let (whole, rest) = bytemuck::cast_slice::<_, u8>(moves).as_chunks::<8>();
        let words = &self.pool.words[address + HEADER_WORDS..];
        for (word, &bytes) in words.iter().zip(whole) {
            word.store(u64::from_le_bytes(bytes), Relaxed);
        }
        if !rest.is_empty() {
            let last = rest
                .iter()
                .rfold(0, |word, &byte| word << 8 | u64::from(byte));
            words[whole.len()].store(last, Relaxed);
        }
        NodeId((address >> self.pool.shift) as u32)
    }

    /// Gives a node's first `count` moves edges, as far as there is room, and returns its header.
    #[inline]
    pub fn add_edges(&mut self, node: NodeId, count: usize) -> Node {
        let pool = self.pool;
        let mut header = pool.node(node);
        for index in header.edge_count.into()..count {
            let is_full = index % GROUP == 0 || index < GROUP && index.is_power_of_two();
            if is_full && self.grow(&mut header).is_none() {
                break;
            }
            self.set_edge(
                pool.edge_id(&header, index),
                Edge::new(pool.candidate(node, index)),
            );
            header.edge_count += 1;
        }
        self.write::<_, HEADER_WORDS>(pool.address(node.0), header);
        header
    }

    /// Makes room for one more edge.
    #[inline]
    fn grow(&mut self, header: &mut Node) -> Option<()> {
        let pool = self.pool;
        let count = usize::from(header.edge_count);
        let size = (2 * count).max(1).ilog2() as usize;
        let block = match self.allocator.outgrown.get_mut(size) {
            Some(head) if *head != 0 => std::mem::replace(head, pool.link(*head)),
            _ => self.allocate(block_words(count + 1))?,
        };
        if count >= GROUP {
            self.set_link(pool.edge_id(header, count - 1).0 + EDGE_WORDS, block);
            return Some(());
        }
        for (index, edge) in pool.edges(header).enumerate() {
            self.set_edge(EdgeId(block + index * EDGE_WORDS), edge);
        }
        if count > 0 {
            let old = pool.address(header.edges);
            let next = std::mem::replace(&mut self.allocator.outgrown[size - 1], old);
            self.set_link(old, next);
        }
        header.edges = (block >> pool.shift) as u32;
        Some(())
    }
}
