//! A bounded region of words from which a tree takes its blocks.
//!
//! Blocks are cut from a hole one after another. The holes come from memory never used before,
//! and once that has run out, from a sweep over a bitmap of freed words, in which neighbours
//! merge by themselves. Nothing ever moves, so no step takes time in proportion to the tree.

use std::ops::Range;

use crate::memory::{self, LINE_WORDS, OutOfMemory};

/// The index of a block's first word. No block starts at 0.
pub type Address = u32;

/// The usual length of a hole, in words.
const CHUNK: usize = 512;
/// How far past a new block its successors are prefetched, in words.
const AHEAD: usize = 64;
/// Freeing this many words, or a thirty-second of a small arena, makes another sweep worth while.
const SWEEP_WORDS: usize = 1 << 18;

/// Blocks of different kinds are cut from different holes, so that a long block of one kind does
/// not pass over the holes that the other could fill.
#[derive(Clone, Copy)]
pub enum Kind {
    Node,
    Edges,
}

#[derive(Clone, Default)]
struct Cursor {
    hole: Range<usize>,
    /// Where the sweep goes on; `None` once it has reached the end.
    sweep: Option<usize>,
    /// [`Arena::freed`] when the sweep began.
    freed: usize,
}

pub struct Arena {
    words: Box<[u64]>,
    /// A bit for each word that is free and in no cursor's hole.
    bitmap: Box<[u64]>,
    reserved: usize,
    /// The first word that was never handed out.
    untouched: usize,
    cursors: [Cursor; 2],
    /// All the words freed so far.
    freed: usize,
}

impl Arena {
    /// An arena within `bytes`, its bitmap included, whose first `reserved` words are the caller's.
    /// It is never too small for one block of each kind.
    pub fn new(bytes: usize, reserved: usize) -> Result<Arena, OutOfMemory> {
        let words = (bytes / 65 * 8).clamp(reserved + 4 * CHUNK, Address::MAX as usize);
        Ok(Arena {
            words: memory::zeroed(words)?,
            bitmap: memory::zeroed(words.div_ceil(64))?,
            reserved,
            untouched: reserved,
            cursors: Default::default(),
            freed: 0,
        })
    }

    pub fn clear(&mut self) {
        self.bitmap[..self.untouched.div_ceil(64)].fill(0);
        self.untouched = self.reserved;
        self.cursors = Default::default();
        self.freed = 0;
    }

    /// In words.
    pub fn capacity(&self) -> usize {
        self.words.len()
    }

    /// The words that have been in use since the arena was cleared.
    pub fn touched(&self) -> usize {
        self.untouched
    }

    #[inline]
    pub fn block(&self, address: Address, words: usize) -> &[u64] {
        &self.words[address as usize..][..words]
    }

    #[inline]
    pub fn block_mut(&mut self, address: Address, words: usize) -> &mut [u64] {
        &mut self.words[address as usize..][..words]
    }

    /// Starts loading some words, which need not be in the arena.
    #[inline]
    pub fn prefetch(&self, start: usize, words: usize) {
        let first = self.words.as_ptr().wrapping_add(start);
        for line in 0..words.div_ceil(LINE_WORDS) {
            memory::prefetch(first.wrapping_add(line * LINE_WORDS));
        }
        memory::prefetch(first.wrapping_add(words).wrapping_sub(1));
    }

    pub fn copy(&mut self, from: Address, to: Address, words: usize) {
        self.words
            .copy_within(from as usize..from as usize + words, to as usize);
    }

    /// A block with arbitrary contents, if there is room.
    #[inline]
    pub fn allocate(&mut self, kind: Kind, words: usize) -> Option<Address> {
        if self.cursors[kind as usize].hole.len() < words {
            self.find_hole(kind, words)?;
        }
        let hole = &mut self.cursors[kind as usize].hole;
        let address = hole.start;
        hole.start += words;
        // The blocks to come are about to be written, perhaps while other threads wait.
        self.prefetch(address + AHEAD, words);
        Some(address as Address)
    }

    pub fn free(&mut self, address: Address, words: usize) {
        self.mark(address as usize..address as usize + words, true);
        self.freed += words;
    }

    #[cold]
    fn find_hole(&mut self, kind: Kind, words: usize) -> Option<()> {
        let rest = std::mem::take(&mut self.cursors[kind as usize].hole);
        self.mark(rest, true);
        let fresh = self.untouched..self.capacity().min(self.untouched + words.max(CHUNK));
        let hole = if fresh.len() >= words {
            self.untouched = fresh.end;
            fresh
        } else {
            let hole = self.sweep(kind, words)?;
            self.mark(hole.clone(), false);
            hole
        };
        self.cursors[kind as usize].hole = hole;
        Some(())
    }

    fn sweep(&mut self, kind: Kind, words: usize) -> Option<Range<usize>> {
        let worth_a_sweep = SWEEP_WORDS.min(self.capacity() / 32);
        loop {
            let cursor = &mut self.cursors[kind as usize];
            let from = match cursor.sweep {
                Some(from) => from,
                None if self.freed - cursor.freed >= worth_a_sweep => {
                    cursor.freed = self.freed;
                    0
                }
                None => return None,
            };
            let start = self.find(true, from..self.untouched);
            let end = self.find(false, start..self.untouched.min(start + words.max(CHUNK)));
            self.cursors[kind as usize].sweep = (end < self.untouched).then_some(end);
            if end - start >= words {
                return Some(start..end);
            }
        }
    }

    /// The first word of `range` that is free, or that is not; otherwise the range's end.
    fn find(&self, free: bool, range: Range<usize>) -> usize {
        let mut at = range.start;
        while at < range.end {
            let bits = self.bitmap[at / 64];
            let matches = if free { bits } else { !bits } >> (at % 64);
            if matches != 0 {
                return range.end.min(at + matches.trailing_zeros() as usize);
            }
            at += 64 - at % 64;
        }
        range.end
    }

    fn mark(&mut self, range: Range<usize>, free: bool) {
        let mut at = range.start;
        while at < range.end {
            let length = (64 - at % 64).min(range.end - at);
            let mask = u64::MAX >> (64 - length) << (at % 64);
            let bits = &mut self.bitmap[at / 64];
            *bits = if free { *bits | mask } else { *bits & !mask };
            at += length;
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn blocks_never_overlap_and_freed_space_serves_other_sizes() {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
        let mut arena = Arena::new(1 << 20, 1).unwrap();
        let mut blocks: Vec<(Address, usize)> = Vec::new();
        for round in 0..40 {
            let longest = [8, 40, 20, 60][round % 4];
            loop {
                let words = rng.random_range(3..longest);
                let kind = [Kind::Node, Kind::Edges][rng.random_range(0..2)];
                let Some(address) = arena.allocate(kind, words) else {
                    break;
                };
                arena.block_mut(address, words).fill(address.into());
                blocks.push((address, words));
            }
            let used: usize = blocks.iter().map(|&(_, words)| words).sum();
            assert!(
                used > arena.capacity() / 2,
                "round {round}: only {used} words"
            );
            blocks.retain(|&(address, words)| {
                assert!(
                    arena
                        .block(address, words)
                        .iter()
                        .all(|&word| word == u64::from(address))
                );
                let kept = rng.random_bool(0.1);
                if !kept {
                    arena.free(address, words);
                }
                kept
            });
        }
    }
}
