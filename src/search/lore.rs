//! What one branch of the tree learns for the others: the values of positions that other move
//! orders reach too, and the errors that the network makes in similar positions.
//!
//! Threads update both tables without locks. An update may be lost, which does no harm.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use shakmaty::Position;

use crate::backend::Values;
use crate::chess::{Game, mix};
use crate::memory::{self, OutOfMemory};

/// Values of `d` and `m` are kept in sixteen bits each.
const DRAW_UNIT: f32 = 65535.0;
const PLY_UNIT: f32 = 64.0;
/// The bits of a key that identify the position. The others name its pawns and material.
const POSITION: u64 = !0xffff;
/// Older errors fade once a pattern has this much evidence.
const MOST_EVIDENCE: f32 = 256.0;

pub struct Lore {
    /// Pairs of words: the values, and the key and visits mixed with them.
    positions: Box<[[AtomicU64; 2]]>,
    /// Part of every key.
    epoch: u64,
    /// The sum of the errors and of their weights.
    errors: [Box<[AtomicU64]>; 2],
}

/// A position's key and the pattern of the moves that led to it.
#[inline]
pub fn describe(game: &Game) -> (u64, u16) {
    let (frame, position) = (game.current(), game.position());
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
    let structure = mix(
        mix(board.pawns().0, (board.pawns() & board.white()).0),
        material,
    );
    let recent = game.frames().iter().rev().take(2);
    let pattern = recent
        .filter_map(|frame| frame.last_move)
        .fold(turn, |all, m| {
            all << 12
                | (m.role() as u64) << 9
                | m.capture().map_or(0, |r| r as u64) << 6
                | u64::from(m.to())
        });
    (
        key & POSITION | structure & !POSITION,
        mix(pattern, 0) as u16,
    )
}

impl Lore {
    pub fn new(bytes: usize) -> Result<Lore, OutOfMemory> {
        let patterns = 1 << (bytes / 32).clamp(256, 1 << 16).ilog2();
        Ok(Lore {
            positions: memory::zeroed((bytes / 32).max(64))?,
            epoch: 0,
            errors: [memory::zeroed(patterns)?, memory::zeroed(patterns)?],
        })
    }

    pub fn clear(&mut self) {
        self.epoch = mix(self.epoch, 1) & POSITION;
        for table in &mut self.errors {
            table.iter_mut().for_each(|word| *word.get_mut() = 0);
        }
    }

    #[inline]
    fn slot(&self, key: u64) -> &[AtomicU64; 2] {
        &self.positions[((u128::from(key) * self.positions.len() as u128) >> 64) as usize]
    }

    #[inline]
    pub fn prefetch(&self, key: u64) {
        memory::prefetch(self.slot(key));
    }

    /// The values that a position has been given elsewhere after more visits than these. If there
    /// are none, these are kept for the others.
    #[inline]
    pub fn exchange(&self, key: u64, visits: f32, values: Values) -> Option<Values> {
        let [data, seal] = self.slot(key);
        let (key, rank) = (
            key & POSITION ^ self.epoch,
            u64::from(visits.to_bits() >> 16),
        );
        let known = data.load(Relaxed);
        let found = seal.load(Relaxed) ^ mix(known, 0) & POSITION;
        if found & POSITION == key && found & !POSITION > rank {
            return Some(Values {
                q: f32::from_bits(known as u32),
                d: f32::from((known >> 32) as u16) / DRAW_UNIT,
                m: f32::from((known >> 48) as u16) / PLY_UNIT,
            });
        }
        if visits > 1.0 {
            let (d, m) = ((values.d * DRAW_UNIT) as u16, (values.m * PLY_UNIT) as u16);
            let packed = u64::from(m) << 48 | u64::from(d) << 32 | u64::from(values.q.to_bits());
            data.store(packed, Relaxed);
            seal.store((key | rank) ^ mix(packed, 0) & POSITION, Relaxed);
        }
        None
    }

    #[inline]
    fn error_slot(&self, table: usize, pattern: u16) -> &AtomicU64 {
        &self.errors[table][usize::from(pattern) & (self.errors[table].len() - 1)]
    }

    /// By how much the search has raised the network's value in positions of a pattern.
    #[inline]
    pub fn bias(&self, table: usize, pattern: u16) -> f32 {
        let [sum, weight]: [f32; 2] = bytemuck::cast(self.error_slot(table, pattern).load(Relaxed));
        sum / (weight + 1.0)
    }

    #[inline]
    pub fn learn(&self, table: usize, pattern: u16, error: f32, weight: f32) {
        let slot = self.error_slot(table, pattern);
        let [sum, evidence]: [f32; 2] = bytemuck::cast(slot.load(Relaxed));
        let kept = (MOST_EVIDENCE / (evidence + weight)).min(1.0);
        let sums = [sum + weight * error, evidence + weight].map(|sum| sum * kept);
        slot.store(bytemuck::cast(sums), Relaxed);
    }
}
