//! How nodes and edges lie in memory, and how threads share them.
//!
//! ```text
//! node:   | header | candidate | candidate | ...          likeliest first
//!              |
//! edges:       +--> | edge | ... | edge | link |          a block of 1, 2, 4 or 8
//!                                           +--> | edge | ... | edge | link |
//! ```
//!
//! Most nodes are leaves and have no edges. No block is long, so the holes that pruning leaves
//! serve them all.
//!
//! A node and its edges belong to the lock of their depth. A minibatch passes through the depths one
//! after another, so it takes few locks, and threads at different depths work at the same time.
//! The words are atomic only so that they can be shared; it is the locks that order them. Whatever
//! changes often is aligned, which keeps it off the cache lines that every thread reads.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytemuck::Pod;

use super::arena::{Address, Arena, Kind, Supply};
use super::node::{Edge, NO_NODE, Node};
use crate::eval::Candidate;
use crate::memory::{self, LINE_WORDS, OutOfMemory};

const EDGE_WORDS: usize = size_of::<Edge>() / 8;
const HEADER_WORDS: usize = size_of::<Node>() / 8;
const CANDIDATE_BYTES: usize = size_of::<Candidate>();
/// The edges of a full block, which a link to the next follows.
const GROUP: usize = 8;
const GROUP_WORDS: usize = GROUP * EDGE_WORDS + 1;
/// Room for any root with all its edges.
const MIN_WORDS: usize = 6 << 10;
/// Each lock has a supply of holes, which a small tree could not spare.
const WORDS_PER_LOCK: usize = 1 << 17;
const MAX_LOCKS: usize = 32;
/// A lock is mostly free again before a sleeper could wake.
const SPINS: usize = 2_000;
/// How far past a new block its successors are prefetched, in words.
const AHEAD: usize = 64;

/// Takes a lock that is held briefly. A thread's panic reaches its caller when it is joined.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    for _ in 0..SPINS {
        if let Ok(guard) = mutex.try_lock() {
            return guard;
        }
        (0..4).for_each(|_| std::hint::spin_loop());
    }
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The memory that a depth has at hand. Holding it gives the right to change that depth's nodes.
#[derive(Default)]
#[repr(align(128))]
pub struct Level {
    supplies: [Supply; 2],
    /// The heads of the lists of outgrown blocks, by the logarithm of their edges.
    outgrown: [Address; GROUP.ilog2() as usize],
}

/// Holds the lock of one depth at a time.
pub struct Climber<'a> {
    levels: &'a [Mutex<Level>],
    held: Option<(usize, MutexGuard<'a, Level>)>,
}

impl Climber<'_> {
    /// The root has a `depth` of 0.
    #[inline]
    pub fn at(&mut self, depth: u32) -> &mut Level {
        let index = depth as usize & (self.levels.len() - 1);
        self.held.take_if(|(held, _)| *held != index);
        let take = || (index, lock(&self.levels[index]));
        &mut self.held.get_or_insert_with(take).1
    }
}

/// The addresses of a node's edges.
pub struct Places<'a> {
    store: &'a Store,
    next: Address,
    indices: Range<usize>,
}

impl Iterator for Places<'_> {
    type Item = Address;

    #[inline(always)]
    fn next(&mut self) -> Option<Address> {
        let index = self.indices.next()?;
        if index > 0 && index % GROUP == 0 {
            self.next = self.store.link(self.next);
        }
        self.next += EDGE_WORDS as Address;
        Some(self.next - EDGE_WORDS as Address)
    }
}

/// Copies of a node's edges. A closure in place of this would not be inlined.
pub struct Edges<'a>(Places<'a>);

impl Iterator for Edges<'_> {
    type Item = Edge;

    #[inline(always)]
    fn next(&mut self) -> Option<Edge> {
        Some(self.0.store.edge(self.0.next()?))
    }
}

#[repr(align(128))]
struct Pool {
    arena: Arena,
    /// Freed full blocks. Short blocks would nibble at them, so some are kept whole.
    groups: Vec<Address>,
}

/// The pool's state, for reading without its lock.
#[derive(Default)]
#[repr(align(128))]
struct Gauge {
    used: AtomicUsize,
    /// Whether an allocation has failed since anything was freed.
    starved: AtomicBool,
}

pub struct Store {
    words: Box<[AtomicU64]>,
    /// A power of two of them.
    levels: Box<[Mutex<Level>]>,
    pool: Mutex<Pool>,
    gauge: Gauge,
}

fn node_words(moves: u8) -> usize {
    HEADER_WORDS + (usize::from(moves) * CANDIDATE_BYTES).div_ceil(8)
}

/// Of the first block of a node that has so many edges.
fn block_words(edges: usize) -> usize {
    match edges.next_power_of_two() {
        capacity @ ..GROUP => capacity * EDGE_WORDS,
        _ => GROUP_WORDS,
    }
}

impl Store {
    pub fn new(bytes: usize) -> Result<Store, OutOfMemory> {
        // A bitmap takes the 65th part.
        let words = (bytes / 65 * 8).clamp(MIN_WORDS, Address::MAX as usize);
        let locks = 1 << (words / WORDS_PER_LOCK).clamp(1, MAX_LOCKS).ilog2();
        Ok(Store {
            // A candidate is read from two words, even the last.
            words: memory::zeroed(words + 1)?,
            levels: (0..locks).map(|_| Mutex::default()).collect(),
            pool: Mutex::new(Pool {
                arena: Arena::new(HEADER_WORDS..words)?,
                groups: Vec::new(),
            }),
            gauge: Gauge::default(),
        })
    }

    pub fn clear(&mut self) {
        for level in &self.levels {
            let mut level = lock(level);
            level.supplies.iter_mut().for_each(Supply::clear);
            level.outgrown = Default::default();
        }
        let mut pool = lock(&self.pool);
        pool.arena.clear();
        pool.groups.clear();
        self.gauge.used.store(0, Relaxed);
        self.gauge.starved.store(false, Relaxed);
    }

    pub fn climber(&self) -> Climber<'_> {
        Climber {
            levels: &self.levels,
            held: None,
        }
    }

    /// In words.
    pub fn capacity(&self) -> usize {
        self.words.len()
    }

    /// The share in use, in thousandths.
    pub fn fill(&self) -> u32 {
        (self.gauge.used.load(Relaxed) as u64 * 1000 / self.capacity() as u64) as u32
    }

    pub fn is_starved(&self) -> bool {
        self.gauge.starved.load(Relaxed)
    }

    /// The memory touched since the store was cleared, gaps included.
    pub fn bytes(&self) -> usize {
        lock(&self.pool).arena.touched() * 8
    }

    #[inline(always)]
    fn read<T: Pod, const WORDS: usize>(&self, address: Address) -> T {
        let words = &self.words[address as usize..][..WORDS];
        let mut values = [0; WORDS];
        for index in 0..WORDS {
            values[index] = words[index].load(Relaxed);
        }
        bytemuck::cast::<[u64; WORDS], T>(values)
    }

    #[inline(always)]
    fn write<T: Pod, const WORDS: usize>(&self, address: Address, value: T) {
        let words = &self.words[address as usize..][..WORDS];
        for (word, value) in words.iter().zip(bytemuck::cast::<T, [u64; WORDS]>(value)) {
            word.store(value, Relaxed);
        }
    }

    #[inline(always)]
    pub fn node(&self, node: Address) -> Node {
        self.read::<_, HEADER_WORDS>(node)
    }

    #[inline(always)]
    pub fn edge(&self, edge: Address) -> Edge {
        self.read::<_, EDGE_WORDS>(edge)
    }

    #[inline(always)]
    pub fn set_edge(&self, address: Address, edge: Edge) {
        self.write::<_, EDGE_WORDS>(address, edge);
    }

    #[inline(always)]
    pub fn change<T>(&self, address: Address, change: impl FnOnce(&mut Edge) -> T) -> T {
        let mut edge = self.edge(address);
        let result = change(&mut edge);
        self.set_edge(address, edge);
        result
    }

    #[inline(always)]
    fn link(&self, address: Address) -> Address {
        self.read::<u64, 1>(address) as Address
    }

    fn set_link(&self, address: Address, target: Address) {
        self.write::<u64, 1>(address, target.into());
    }

    #[inline(always)]
    pub fn candidate(&self, node: Address, index: usize) -> Candidate {
        let byte = index * CANDIDATE_BYTES;
        let words: [u64; 2] = self.read::<_, 2>(node + (HEADER_WORDS + byte / 8) as Address);
        let bits = (u128::from(words[1]) << 64 | u128::from(words[0])) >> (byte % 8 * 8);
        bytemuck::pod_read_unaligned(&bits.to_le_bytes()[..CANDIDATE_BYTES])
    }

    /// Where a node's edges lie, until it is opened further.
    #[inline(always)]
    pub fn places(&self, node: &Node) -> Places<'_> {
        Places {
            store: self,
            next: node.edges,
            indices: 0..node.opened.into(),
        }
    }

    #[inline(always)]
    pub fn edges(&self, node: &Node) -> Edges<'_> {
        Edges(self.places(node))
    }

    #[inline(always)]
    pub fn place(&self, node: &Node, index: usize) -> Address {
        let block = (0..index / GROUP).fold(node.edges, |block, _| self.next_block(block));
        block + (index % GROUP * EDGE_WORDS) as Address
    }

    #[inline(always)]
    fn next_block(&self, block: Address) -> Address {
        self.link(block + (GROUP * EDGE_WORDS) as Address)
    }

    /// Starts loading some words, which need not be in the store.
    #[inline]
    fn prefetch(&self, start: usize, words: usize) {
        let first = self.words.as_ptr().wrapping_add(start);
        for line in 0..words.div_ceil(LINE_WORDS) {
            memory::prefetch(first.wrapping_add(line * LINE_WORDS));
        }
        memory::prefetch(first.wrapping_add(words).wrapping_sub(1));
    }

    #[inline]
    pub fn prefetch_node(&self, node: Address) {
        self.prefetch(node as usize, LINE_WORDS);
    }

    /// Loads the first edges of a node, whose header should be at hand. It needs no lock.
    #[inline]
    pub fn prefetch_edges(&self, node: Address) {
        let header = self.node(node);
        let edges = usize::from(header.opened).min(GROUP);
        self.prefetch(header.edges as usize, edges * EDGE_WORDS + 1);
    }

    #[inline]
    fn allocate(&self, level: &mut Level, words: usize) -> Option<Address> {
        let kind = if words < GROUP_WORDS {
            Kind::Short
        } else {
            Kind::Long
        };
        let supply = &mut level.supplies[kind as usize];
        let address = (supply.cut(words)).or_else(|| self.resupply(supply, kind, words))?;
        self.prefetch(address as usize + AHEAD, words);
        Some(address)
    }

    #[cold]
    fn resupply(&self, supply: &mut Supply, kind: Kind, words: usize) -> Option<Address> {
        let mut pool = lock(&self.pool);
        let spare = pool.groups.pop_if(|_| words == GROUP_WORDS);
        let address = spare.or_else(|| {
            pool.arena.refill(supply, kind, words);
            supply.cut(words)
        });
        self.count_used(&pool);
        self.gauge.starved.fetch_or(address.is_none(), Relaxed);
        address
    }

    fn count_used(&self, pool: &Pool) {
        let used = pool.arena.used() - pool.groups.len() * GROUP_WORDS;
        self.gauge.used.store(used, Relaxed);
    }

    /// Stores a leaf; [`NO_NODE`] if there is no room.
    #[inline]
    pub fn add_node(&self, level: &mut Level, mut header: Node, moves: &[Candidate]) -> Address {
        header.moves = moves.len() as u8;
        let Some(node) = self.allocate(level, node_words(header.moves)) else {
            return NO_NODE;
        };
        self.write::<_, HEADER_WORDS>(node, header);
        let (whole, rest) = bytemuck::cast_slice::<_, u8>(moves).as_chunks::<8>();
        let words = &self.words[node as usize + HEADER_WORDS..];
        for (word, &bytes) in words.iter().zip(whole) {
            word.store(u64::from_le_bytes(bytes), Relaxed);
        }
        if !rest.is_empty() {
            let last = (rest.iter().rev()).fold(0, |word, &byte| word << 8 | u64::from(byte));
            words[whole.len()].store(last, Relaxed);
        }
        node
    }

    /// Gives a node's first `count` moves edges, as far as there is room, and returns its header.
    #[inline]
    pub fn open(&self, level: &mut Level, node: Address, count: usize) -> Node {
        let mut header = self.node(node);
        for index in header.opened.into()..count {
            let is_full = index % GROUP == 0 || index < GROUP && index.is_power_of_two();
            if is_full && self.grow(level, &mut header).is_none() {
                break;
            }
            let edge = Edge::new(self.candidate(node, index));
            self.set_edge(self.place(&header, index), edge);
            header.opened += 1;
        }
        self.write::<_, HEADER_WORDS>(node, header);
        header
    }

    /// Makes room for one more edge.
    #[inline]
    fn grow(&self, level: &mut Level, header: &mut Node) -> Option<()> {
        let opened = usize::from(header.opened);
        let size = (2 * opened).max(1).ilog2() as usize;
        let block = match level.outgrown.get_mut(size) {
            Some(head) if *head != 0 => std::mem::replace(head, self.link(*head)),
            _ => self.allocate(level, block_words(opened + 1))?,
        };
        if opened >= GROUP {
            self.set_link(
                self.place(header, opened - 1) + EDGE_WORDS as Address,
                block,
            );
            return Some(());
        }
        for (index, edge) in self.edges(header).enumerate() {
            self.set_edge(block + (index * EDGE_WORDS) as Address, edge);
        }
        if opened > 0 {
            let next = std::mem::replace(&mut level.outgrown[size - 1], header.edges);
            self.set_link(header.edges, next);
        }
        header.edges = block;
        Some(())
    }

    /// Frees up to `most` nodes that nothing leads to, and replaces them by their children.
    /// Returns the nodes and the words freed.
    pub fn free(&self, abandoned: &mut Vec<Address>, most: usize) -> (usize, usize) {
        // Taking many nodes at once overlaps their cache misses.
        let taken = abandoned.split_off(abandoned.len().saturating_sub(most));
        taken.iter().for_each(|&node| self.prefetch_edges(node));
        let mut blocks = Vec::with_capacity(2 * taken.len());
        for &node in &taken {
            let header = self.node(node);
            blocks.push((node, node_words(header.moves)));
            for (index, place) in self.places(&header).enumerate() {
                if index % GROUP == 0 {
                    blocks.push((place, block_words(header.opened.into())));
                }
                let child = self.edge(place).child;
                if child != NO_NODE {
                    self.prefetch_node(child);
                    abandoned.push(child);
                }
            }
        }
        let mut pool = lock(&self.pool);
        (blocks.iter()).for_each(|&(address, _)| pool.arena.prefetch(address));
        for &(address, words) in &blocks {
            if words == GROUP_WORDS && pool.groups.len() < self.capacity() / (32 * GROUP_WORDS) {
                pool.groups.push(address);
            } else {
                pool.arena.free(address, words);
            }
        }
        self.count_used(&pool);
        self.gauge.starved.store(false, Relaxed);
        (taken.len(), blocks.iter().map(|&(_, words)| words).sum())
    }

    /// Has the next allocations look at every hole.
    pub fn rewind(&self) {
        lock(&self.pool).arena.rewind();
    }
}
