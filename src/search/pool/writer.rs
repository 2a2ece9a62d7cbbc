//! Changing the pool: a thread's allocator, and the locks of the nodes.

use std::sync::MutexGuard;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use bytemuck::Pod;

use super::arena::{FreeList, SizeClass};
use super::{
    EDGE_WORDS, EdgeId, GROUP, GROUP_WORDS, HEADER_WORDS, LOCKED, NodePool, block_words, node_words,
};
use crate::eval::Candidate;
use crate::search::node::{Edge, Node, NodeId};
use crate::util::sync::spin_lock;

/// How far past a new block its successors are prefetched, in words.
const AHEAD: usize = 64;
/// A node's lock that stays taken for more tries than this has a holder without a core.
const SPINS: usize = 500;

/// The memory that a thread allocates from without the shared allocator's lock.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct LocalAllocator {
    free_lists: [FreeList; 2],
    /// The heads of the lists of outgrown blocks of edges, by the logarithm of their capacity.
    outgrown: [usize; GROUP.ilog2() as usize],
}

impl LocalAllocator {
    pub(super) fn clear(&mut self) {
        self.free_lists.iter_mut().for_each(FreeList::clear);
        self.outgrown = Default::default();
    }
}

/// Holds a local allocator, and locks one node at a time.
pub struct Writer<'a> {
    pool: &'a NodePool,
    allocator: MutexGuard<'a, LocalAllocator>,
}

/// The right to change a node and its edges, and to add nodes below it.
pub struct NodeGuard<'a> {
    pool: &'a NodePool,
    allocator: &'a mut LocalAllocator,
    /// The word whose lock bit this has set.
    locked: Option<&'a AtomicU64>,
}

impl NodePool {
    pub fn writer(&self) -> Writer<'_> {
        self.writer_from(&mut 0)
    }

    /// Takes the first free allocator from `last` on, and notes it there. So a thread keeps to one,
    /// which stays in its core's cache.
    pub fn writer_from(&self, last: &mut usize) -> Writer<'_> {
        let count = if self.is_shared {
            self.allocators.len()
        } else {
            1
        };
        let mut indices = (*last..*last + count).map(|index| index % count);
        let free = indices.find_map(|index| Some((index, self.allocators[index].try_lock().ok()?)));
        let wait = |index: usize| (index, spin_lock(&self.allocators[index]));
        let (index, allocator) = free.unwrap_or_else(|| wait(*last % count));
        *last = index;
        Writer {
            pool: self,
            allocator,
        }
    }
}

impl Writer<'_> {
    #[inline(always)]
    pub fn lock(&mut self, node: NodeId) -> NodeGuard<'_> {
        let pool = self.pool;
        let mut guard = self.unlocked();
        if pool.is_shared {
            let word = &pool.words[pool.address(node.0) + HEADER_WORDS - 1];
            while word.fetch_or(LOCKED, Acquire) & LOCKED != 0 {
                wait_for_release(word);
            }
            guard.locked = Some(word);
        }
        guard
    }

    /// For all nodes, while no other thread can reach them.
    #[inline(always)]
    pub fn unlocked(&mut self) -> NodeGuard<'_> {
        NodeGuard {
            pool: self.pool,
            allocator: &mut self.allocator,
            locked: None,
        }
    }
}

#[cold]
fn wait_for_release(word: &AtomicU64) {
    for _ in 0..SPINS {
        std::hint::spin_loop();
        if word.load(Relaxed) & LOCKED == 0 {
            return;
        }
    }
    std::thread::yield_now();
}

impl Drop for NodeGuard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(word) = self.locked {
            word.store(word.load(Relaxed) & !LOCKED, Release);
        }
    }
}

impl NodeGuard<'_> {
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

    /// As [`NodeGuard::set_edge`], for an edge of which only the visits in flight have changed.
    #[inline(always)]
    pub fn set_in_flight(&mut self, id: EdgeId, edge: &Edge) {
        const WORD: usize = std::mem::offset_of!(Edge, in_flight) / 8;
        let words: [u64; EDGE_WORDS] = bytemuck::cast(*edge);
        self.write::<_, 1>(id.0 + WORD, words[WORD]);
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

    #[inline(always)]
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
        self.pool.prefetch::<3>(address + AHEAD, words);
        Some(address)
    }

    /// Stores a leaf; [`NodeId::NONE`] if there is no room.
    #[inline(always)]
    pub fn add_node(&mut self, mut header: Node, moves: &[Candidate]) -> NodeId {
        header.moves = moves.len() as u8;
        header.weight = header.weight.abs();
        let Some(address) = self.allocate(node_words(header.moves)) else {
            return NodeId::NONE;
        };
        self.write::<_, HEADER_WORDS>(address, header);
        let node = NodeId((address >> self.pool.shift) as u32);
        self.set_candidates(node, moves);
        node
    }

    /// Stores all the moves of a node. Those that have edges must keep their places.
    #[inline(always)]
    pub fn set_candidates(&mut self, node: NodeId, moves: &[Candidate]) {
        let bytes: &[u8] = bytemuck::cast_slice(moves);
        let (whole, rest) = bytes.as_chunks::<8>();
        let words = &self.pool.words[self.pool.address(node.0) + HEADER_WORDS..];
        for (word, &bytes) in words.iter().zip(whole) {
            word.store(u64::from_le_bytes(bytes), Relaxed);
        }
        if !rest.is_empty() {
            let last = match bytes.last_chunk() {
                Some(&last) => u64::from_le_bytes(last) >> (64 - 8 * rest.len()),
                None => (rest.iter()).rfold(0, |word, &byte| word << 8 | u64::from(byte)),
            };
            words[whole.len()].store(last, Relaxed);
        }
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
        // Only the first word has changed, and the last holds the lock.
        let [first, ..]: [u64; HEADER_WORDS] = bytemuck::cast(header);
        self.write::<_, 1>(pool.address(node.0), first);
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
