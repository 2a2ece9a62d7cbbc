//! Evaluations shared between threads, in a table of fixed size that takes no locks.

use std::mem::offset_of;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::{Pod, Zeroable};
use shakmaty::Position;

use super::{Candidate, EvalParams};
use crate::backend::Values;
use crate::chess::{Game, mix};
use crate::util::memory::{self, LINE_WORDS, OutOfMemory, prefetch};

/// Positions with more moves than fit in three cache lines are rare, and are not kept.
const MAX_MOVES: usize = 54;
const SLOT_WORDS: usize = 3 * LINE_WORDS;

/// Identifies a position as far as the network's answer is taken to depend on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key {
    hash: u64,
    /// A false match would put illegal moves in the tree, so the hash is not trusted alone.
    verifier: u64,
}

impl Key {
    #[inline(always)]
    pub fn new(game: &Game, params: &EvalParams, epoch: u64) -> Key {
        let position = game.position();
        let settings = epoch << 40
            | u64::from(params.policy_temperature.to_bits()) << 8
            | params.history_fill as u64;
        let start = mix(settings, position.halfmoves().into());
        let recent = game
            .frames()
            .iter()
            .rev()
            .take(1 + usize::from(params.cache_history));
        let hash = recent.fold(start, |hash, frame| {
            mix(hash, frame.key.wrapping_add(frame.repetitions.into()))
        });
        Key {
            hash,
            verifier: position.board().occupied().0 ^ hash,
        }
    }
}

/// What a slot holds. Only the words up to the position's last move are written and read.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct CacheEntry {
    /// The key's hash mixed with the other words, which exposes a slot caught half written
    /// (lockless hashing: Hyatt and Mann, 2002).
    checksum: u64,
    verifier: u64,
    values: [f32; 3],
    moves: [Candidate; MAX_MOVES],
    padding: [u8; 2],
}

const _: () = assert!(size_of::<CacheEntry>() == SLOT_WORDS * 8);

impl CacheEntry {
    fn words(&mut self, moves: usize) -> &mut [u64] {
        let bytes = offset_of!(CacheEntry, moves) + moves * size_of::<Candidate>();
        &mut bytemuck::cast_mut::<_, [u64; SLOT_WORDS]>(self)[..bytes.div_ceil(8)]
    }

    fn checksum(&mut self, key: Key, generation: u64, moves: usize) -> u64 {
        let summed = self.words(moves)[1..].iter();
        summed.fold(key.hash ^ generation, |checksum, &word| {
            checksum.rotate_left(7).wrapping_add(word)
        })
    }
}

/// A new entry always replaces the one in its slot.
pub struct Cache {
    words: Box<[AtomicU64]>,
    /// The first word that starts a cache line.
    start: usize,
    slots: usize,
    /// Part of every checksum.
    generation: AtomicU64,
}

impl Cache {
    pub const SLOT_BYTES: usize = size_of::<CacheEntry>();

    pub fn new(bytes: usize) -> Result<Cache, OutOfMemory> {
        let slots = (bytes / Cache::SLOT_BYTES).max(1);
        let words: Box<[AtomicU64]> = memory::zeroed(slots * SLOT_WORDS + LINE_WORDS)?;
        let start = words.as_ptr().align_offset(LINE_WORDS * 8) % LINE_WORDS;
        Ok(Cache {
            words,
            start,
            slots,
            generation: AtomicU64::new(0),
        })
    }

    #[inline(always)]
    fn slot(&self, key: Key) -> &[AtomicU64] {
        let index = ((u128::from(key.hash) * self.slots as u128) >> 64) as usize;
        &self.words[self.start + index * SLOT_WORDS..][..SLOT_WORDS]
    }

    #[inline(always)]
    pub fn prefetch(&self, key: Key) {
        self.slot(key)
            .iter()
            .step_by(LINE_WORDS)
            .for_each(|word| prefetch(word));
    }

    /// On a hit, fills `moves`, which must be as long as the position's list of legal moves.
    pub fn get(&self, key: Key, moves: &mut [Candidate]) -> Option<Values> {
        let slot = self.slot(key);
        if slot[1].load(Relaxed) != key.verifier || moves.len() > MAX_MOVES {
            return None;
        }
        let mut entry = CacheEntry::zeroed();
        for (word, shared) in entry.words(moves.len()).iter_mut().zip(slot) {
            *word = shared.load(Relaxed);
        }
        (entry.checksum(key, self.generation.load(Relaxed), moves.len()) == entry.checksum).then(
            || {
                moves.copy_from_slice(&entry.moves[..moves.len()]);
                let [q, d, m] = entry.values;
                Values { q, d, m }
            },
        )
    }

    pub fn put(&self, key: Key, values: Values, moves: &[Candidate]) {
        if moves.len() > MAX_MOVES {
            return;
        }
        let mut entry = CacheEntry::zeroed();
        entry.verifier = key.verifier;
        entry.values = [values.q, values.d, values.m];
        entry.moves[..moves.len()].copy_from_slice(moves);
        entry.checksum = entry.checksum(key, self.generation.load(Relaxed), moves.len());
        for (&word, shared) in entry.words(moves.len()).iter().zip(self.slot(key)) {
            shared.store(word, Relaxed);
        }
    }

    /// Invalidates every checksum, which takes no time from a running clock.
    pub fn clear(&self) {
        self.generation.fetch_add(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::chess::parse::{self, Castling};

    fn key(line: &str, cache_history: u8) -> Key {
        let params = EvalParams {
            cache_history,
            ..EvalParams::default()
        };
        Key::new(&parse::game(line, Castling::Standard).unwrap(), &params, 0)
    }

    #[test]
    fn a_short_history_finds_transpositions() {
        let one = "startpos moves e2e3 e7e6 d2d3 d7d6";
        let other = "startpos moves d2d3 e7e6 e2e3 d7d6";
        assert_eq!(key(one, 1), key(other, 1));
        assert_ne!(key(one, 2), key(other, 2));
    }

    #[test]
    fn the_key_covers_the_clock_and_repetitions() {
        let start = "rnbqkbnr/pppppppp/8/8/8/8/PPPPPPPP/RNBQKBNR w KQkq - 4 3";
        assert_ne!(key(start, 0), key("startpos", 0));
        assert_ne!(key(start, 0), key("startpos moves g1f3 g8f6 f3g1 f6g8", 0));
    }

    #[test]
    fn threads_that_fight_over_a_slot_never_read_a_mixture() {
        let cache = Cache::new(0).unwrap();
        let fight = |line: &str, q: f32| {
            let (key, values) = (key(line, 0), Values { q, d: 0.0, m: 0.0 });
            let moves = [Candidate::default().with_prior(q); MAX_MOVES];
            let mut hits = 0;
            for _ in 0..200_000 {
                cache.put(key, values, &moves);
                let mut read = [Candidate::default(); MAX_MOVES];
                if let Some(found) = cache.get(key, &mut read) {
                    assert_eq!((found, read), (values, moves));
                    hits += 1;
                }
            }
            assert!(hits > 0);
        };
        std::thread::scope(|scope| {
            scope.spawn(|| fight("startpos", 0.25));
            fight("startpos moves e2e4", 0.7);
        });
    }
}
