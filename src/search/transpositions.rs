//! The transposition table: the values of positions that other move orders reach too.
//!
//! The search stays a tree, and only values are shared. Threads update the table without locks, by
//! Hyatt and Mann's lockless hashing: an entry's key is stored mixed with its data, so that a torn
//! entry matches no position.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::{Pod, Zeroable};
use shakmaty::{Move, Position};

use super::SearchParams;
use crate::backend::Values;
use crate::chess::{Game, mix};
use crate::util::memory::{self, OutOfMemory};

/// Values of `d` and `m` are kept in sixteen bits each.
const DRAW_UNIT: f32 = 65535.0;
const PLY_UNIT: f32 = 64.0;
/// The bits of an entry's second word that hold the key. The others hold the top of its visits.
const KEY_BITS: u64 = !0xffff;

/// A position's hashes, for the transposition table and the correction history.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct PositionKeys {
    position: [u16; 3],
    /// Hashes of its pawns and material, and of the two moves that led to it.
    pub patterns: [u16; 2],
}

impl PositionKeys {
    #[inline(always)]
    pub fn of(game: &Game, params: &SearchParams) -> PositionKeys {
        if !params.transpositions && !params.corrects_bias() {
            return PositionKeys::zeroed();
        }
        let frame = game.current();
        let position = game.position();
        // A low count for the fifty-move rule makes no difference.
        let clock = position.halfmoves().saturating_sub(32) / 8;
        let key = mix(
            frame.key,
            u64::from(clock << 8 | u32::from(frame.repetitions)),
        );

        let board = position.board();
        let turn = u64::from(position.turn().is_white());
        let pieces = [
            board.knights(),
            board.bishops(),
            board.rooks(),
            board.queens(),
        ];
        let material = pieces.into_iter().fold(turn, |all, pieces| {
            all << 8 | ((pieces & board.white()).count() << 4 | pieces.count()) as u64
        });
        let pawns = mix(board.pawns().0, (board.pawns() & board.white()).0);
        let add_move = |all: u64, m: Move| {
            let roles = (m.role() as u64) << 3 | m.capture().map_or(0, |role| role as u64);
            all << 12 | roles << 6 | u64::from(m.to())
        };
        let recent = game.frames().iter().rev().take(2);
        let moves = recent.filter_map(|it| it.last_move).fold(turn, add_move);
        PositionKeys {
            position: [16, 32, 48].map(|shift| (key >> shift) as u16),
            patterns: [mix(pawns, material) as u16, mix(moves, 0) as u16],
        }
    }

    #[inline(always)]
    fn key(self) -> u64 {
        let [low, middle, high] = self.position.map(u64::from);
        low << 16 | middle << 32 | high << 48
    }
}

pub struct TranspositionTable {
    /// Pairs of words: the values, and the key and visits mixed with them.
    entries: Box<[[AtomicU64; 2]]>,
    /// Part of every key, so that changing it empties the table.
    salt: u64,
}

impl TranspositionTable {
    pub fn new(bytes: usize) -> Result<TranspositionTable, OutOfMemory> {
        let entries = memory::zeroed((bytes / 16).max(64))?;
        Ok(TranspositionTable { entries, salt: 0 })
    }

    pub fn clear(&mut self) {
        self.salt = self.salt.wrapping_add(1 << 16);
    }

    #[inline(always)]
    fn entry(&self, keys: PositionKeys) -> &[AtomicU64; 2] {
        let count = self.entries.len() as u128;
        &self.entries[((u128::from(keys.key()) * count) >> 64) as usize]
    }

    #[inline(always)]
    pub fn prefetch(&self, keys: PositionKeys) {
        memory::prefetch(self.entry(keys));
    }

    /// For a position whose values will be stored.
    #[inline(always)]
    pub fn prefetch_for_write(&self, keys: PositionKeys) {
        memory::prefetch_for_write(self.entry(keys));
    }

    /// The values that a position has been given elsewhere after more than `visits`. If there are
    /// none, `values` are stored and returned.
    #[inline(always)]
    pub fn exchange(&self, keys: PositionKeys, visits: f32, values: Values) -> Values {
        let [data, check] = self.entry(keys);
        let key = keys.key() ^ self.salt;
        let rounded_visits = u64::from(visits.to_bits() >> 16);
        let known = data.load(Relaxed);
        let found = check.load(Relaxed) ^ mix(known, 0) & KEY_BITS;
        if found & KEY_BITS == key && found & !KEY_BITS > rounded_visits {
            return Values {
                q: f32::from_bits(known as u32),
                d: f32::from((known >> 32) as u16) / DRAW_UNIT,
                m: f32::from((known >> 48) as u16) / PLY_UNIT,
            };
        }
        if visits > 1.0 {
            let [d, m] = [values.d * DRAW_UNIT, values.m * PLY_UNIT].map(|it| it as u16);
            let packed = u64::from(m) << 48 | u64::from(d) << 32 | u64::from(values.q.to_bits());
            data.store(packed, Relaxed);
            check.store((key | rounded_visits) ^ mix(packed, 0) & KEY_BITS, Relaxed);
        }
        values
    }
}
