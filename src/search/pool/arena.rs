//! The allocator under the node pool: keeps track of which words of a bounded region are free.
//!
//! Blocks are bump-allocated from holes. The holes come from memory never used before, and once
//! that has run out, from a next-fit sweep over a bitmap of freed words, in which neighbours
//! coalesce by themselves. Nothing ever moves, so no step takes time in proportion to the tree.

use std::ops::{Range, RangeInclusive};

use crate::util::memory::{self, OutOfMemory};

/// The words that a [`FreeList`] takes at a time. More spare the threads trips to a large arena.
const CHUNK: RangeInclusive<usize> = 512..=2048;
const WORDS_PER_CHUNK_WORD: usize = 1 << 14;
/// Freeing this many words, or a thirty-second of a small arena, makes another sweep worth while.
const SWEEP_WORDS: usize = 1 << 18;

/// Long blocks are cut from holes of their own, so that they do not pass over the holes that
/// short ones could fill.
#[derive(Clone, Copy)]
pub enum SizeClass {
    Short,
    Long,
}

/// Holes that have been taken from the arena, to be cut up without its lock.
#[derive(Default)]
pub struct FreeList {
    holes: Vec<Range<usize>>,
    /// The hole being cut. What is left of those before it goes back to the arena.
    current: usize,
}

impl FreeList {
    #[inline]
    pub fn cut(&mut self, words: usize) -> Option<usize> {
        loop {
            let hole = self.holes.get_mut(self.current)?;
            if hole.len() >= words {
                hole.start += words;
                return Some(hole.start - words);
            }
            self.current += 1;
        }
    }

    pub fn clear(&mut self) {
        self.holes.clear();
        self.current = 0;
    }
}

#[derive(Clone, Copy, Default)]
struct Sweep {
    /// Where the sweep goes on; `None` once it has reached the end.
    next: Option<usize>,
    /// [`Arena::freed`] when the sweep began.
    freed: usize,
}

pub struct Arena {
    /// A bit for each word that is free and in no free list.
    bitmap: Box<[u64]>,
    words: Range<usize>,
    chunk: usize,
    /// The first word that was never handed out.
    untouched: usize,
    sweeps: [Sweep; 2],
    /// All the words freed so far.
    freed: usize,
    used: usize,
}

impl Arena {
    pub fn new(words: Range<usize>) -> Result<Arena, OutOfMemory> {
        Ok(Arena {
            bitmap: memory::zeroed(words.end.div_ceil(64))?,
            untouched: words.start,
            chunk: (words.end / WORDS_PER_CHUNK_WORD).clamp(*CHUNK.start(), *CHUNK.end()),
            words,
            sweeps: Default::default(),
            freed: 0,
            used: 0,
        })
    }

    pub fn clear(&mut self) {
        self.bitmap[..self.untouched.div_ceil(64)].fill(0);
        self.untouched = self.words.start;
        self.sweeps = Default::default();
        self.freed = 0;
        self.used = 0;
    }

    /// The words that have been in use since the arena was cleared.
    pub fn touched(&self) -> usize {
        self.untouched
    }

    /// The words in blocks and free lists.
    pub fn used(&self) -> usize {
        self.used
    }

    /// Starts loading what [`Arena::free`] will change.
    pub fn prefetch(&self, address: usize) {
        memory::prefetch(&self.bitmap[address / 64]);
    }

    pub fn free(&mut self, address: usize, words: usize) {
        self.mark(address..address + words, true);
        self.freed += words;
        self.used -= words;
    }

    /// Exchanges what is left of a free list for holes of `words` at least, if there are any.
    pub fn refill(&mut self, free_list: &mut FreeList, class: SizeClass, words: usize) {
        for scrap in free_list.holes.drain(..) {
            self.used -= scrap.len();
            self.mark(scrap, true);
        }
        free_list.current = 0;
        let mut taken = 0;
        while taken < self.chunk {
            let fresh = self.untouched..self.words.end.min(self.untouched + self.chunk);
            let hole = if fresh.len() >= words {
                self.untouched = fresh.end;
                fresh
            } else if let Some(hole) = self.sweep(class, words) {
                self.mark(hole.clone(), false);
                hole
            } else {
                break;
            };
            taken += hole.len();
            free_list.holes.push(hole);
        }
        self.used += taken;
    }

    fn sweep(&mut self, class: SizeClass, words: usize) -> Option<Range<usize>> {
        let worth_a_sweep = SWEEP_WORDS.min(self.words.end / 32);
        loop {
            let cursor = &mut self.sweeps[class as usize];
            let from = match cursor.next {
                Some(from) => from,
                None if self.freed - cursor.freed >= worth_a_sweep => {
                    cursor.freed = self.freed;
                    0
                }
                None => return None,
            };
            let start = self.find(true, from..self.untouched);
            let end = self.find(false, start..self.untouched.min(start + self.chunk));
            self.sweeps[class as usize].next = (end < self.untouched).then_some(end);
            if end - start >= words {
                return Some(start..end);
            }
        }
    }

    /// Lets the next sweeps start however little has been freed.
    pub fn rewind(&mut self) {
        self.sweeps
            .iter_mut()
            .for_each(|cursor| cursor.next = Some(0));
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
        const WORDS: usize = 1 << 17;
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
        let mut arena = Arena::new(1..WORDS).unwrap();
        let mut free_list = FreeList::default();
        let mut taken = vec![false; WORDS];
        let mut blocks: Vec<(usize, usize)> = Vec::new();
        for round in 0..40 {
            let longest = [8, 40, 20, 60][round % 4];
            loop {
                let words = rng.random_range(3..longest);
                let Some(address) = free_list.cut(words).or_else(|| {
                    arena.refill(&mut free_list, SizeClass::Short, words);
                    free_list.cut(words)
                }) else {
                    break;
                };
                let block = &mut taken[address..][..words];
                assert!(!block.contains(&true));
                block.fill(true);
                blocks.push((address, words));
            }
            let used: usize = blocks.iter().map(|&(_, words)| words).sum();
            assert!(used > WORDS / 2, "round {round}: only {used} words");
            assert_eq!(arena.used(), used);
            blocks.retain(|&(address, words)| {
                let kept = rng.random_bool(0.1);
                if !kept {
                    arena.free(address, words);
                    taken[address..][..words].fill(false);
                }
                kept
            });
        }
    }
}
