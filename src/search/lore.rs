//! What one branch of the tree learns for the others: the values of positions that other move
//! orders reach too, and the errors that the network makes in similar positions.
//!
//! Threads update both tables without locks. An update may be lost, which does no harm.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::{Pod, Zeroable};
use shakmaty::{Move, Position};

use super::SearchParams;
use super::node::Node;
use crate::backend::Values;
use crate::chess::{Game, mix};
use crate::memory::{self, OutOfMemory};

/// Values of `d` and `m` are kept in sixteen bits each.
const DRAW_UNIT: f32 = 65535.0;
const PLY_UNIT: f32 = 64.0;
/// The bits of a seal that name a position. The others are the leading bits of its visits.
const NAME: u64 = !0xffff;
/// Older errors fade once a pattern has this much evidence.
const MOST_EVIDENCE: f32 = 256.0;
/// Such a pattern is common, and threads would fight over it. It takes one error in this many.
const THINNING: u64 = 16;

/// What a position is filed under.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Traits {
    name: [u16; 3],
    /// Hashes of its pawns and material, and of the two moves that led to it.
    patterns: [u16; 2],
}

impl Traits {
    #[inline]
    pub fn of(game: &Game, params: &SearchParams) -> Traits {
        if !params.transpositions && !params.corrects_bias() {
            return Traits::zeroed();
        }
        let (frame, position) = (game.current(), game.position());
        // A low count for the fifty-move rule makes no difference.
        let clock = position.halfmoves().saturating_sub(32) / 8;
        let name = mix(
            frame.key,
            u64::from(clock << 8 | u32::from(frame.repetitions)),
        );

        let (board, turn) = (position.board(), u64::from(position.turn().is_white()));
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
        Traits {
            name: [16, 32, 48].map(|shift| (name >> shift) as u16),
            patterns: [mix(pawns, material) as u16, mix(moves, 0) as u16],
        }
    }

    #[inline]
    fn name(self) -> u64 {
        let [low, middle, high] = self.name.map(u64::from);
        low << 16 | middle << 32 | high << 48
    }
}

pub struct Lore {
    /// Pairs of words: the values, and a seal mixed with them.
    positions: Box<[[AtomicU64; 2]]>,
    /// Part of every seal.
    epoch: u64,
    /// For each kind of pattern, the sums of the errors and of their weights.
    errors: [Box<[AtomicU64]>; 2],
}

impl Lore {
    pub fn new(bytes: usize) -> Result<Lore, OutOfMemory> {
        let patterns = 1 << (bytes / 32).clamp(256, 1 << 16).ilog2();
        Ok(Lore {
            positions: memory::zeroed((bytes.saturating_sub(16 * patterns) / 16).max(64))?,
            epoch: 0,
            errors: [memory::zeroed(patterns)?, memory::zeroed(patterns)?],
        })
    }

    pub fn clear(&mut self) {
        self.epoch = self.epoch.wrapping_add(1 << 16);
        for table in &mut self.errors {
            table.iter_mut().for_each(|word| *word.get_mut() = 0);
        }
    }

    #[inline]
    fn slot(&self, traits: Traits) -> &[AtomicU64; 2] {
        let slots = self.positions.len() as u128;
        &self.positions[((u128::from(traits.name()) * slots) >> 64) as usize]
    }

    #[inline]
    fn error_slots(&self, traits: Traits) -> [&AtomicU64; 2] {
        let slot = |kind: usize| {
            let table = &self.errors[kind];
            &table[usize::from(traits.patterns[kind]) & (table.len() - 1)]
        };
        [slot(0), slot(1)]
    }

    #[inline]
    pub fn prefetch(&self, params: &SearchParams, traits: Traits) {
        if params.transpositions {
            memory::prefetch(self.slot(traits));
        }
        if params.corrects_bias() {
            (self.error_slots(traits).into_iter()).for_each(|slot| memory::prefetch(slot));
        }
    }

    /// The values that a position has been given elsewhere after more visits than these. If there
    /// are none, these are kept for the others.
    #[inline]
    pub fn exchange(&self, node: &Node, visits: f32, values: Values) -> Option<Values> {
        let [data, seal] = self.slot(node.traits);
        let name = node.traits.name() ^ self.epoch;
        let effort = u64::from(visits.to_bits() >> 16);
        let known = data.load(Relaxed);
        let found = seal.load(Relaxed) ^ mix(known, 0) & NAME;
        if found & NAME == name && found & !NAME > effort {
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
            seal.store((name | effort) ^ mix(packed, 0) & NAME, Relaxed);
        }
        None
    }

    /// By how much the search has raised the network's value in positions of each of a node's
    /// patterns.
    #[inline]
    pub fn biases(&self, node: &Node) -> [f32; 2] {
        let mean = |slot: &AtomicU64| {
            let [sum, evidence]: [f32; 2] = bytemuck::cast(slot.load(Relaxed));
            sum / (evidence + 1.0)
        };
        let [pawns, moves] = self.error_slots(node.traits);
        [mean(pawns), mean(moves)]
    }

    #[inline]
    pub fn learn(&self, node: &Node, error: f32, weight: f32) {
        let is_drawn = mix(error.to_bits().into(), 0).is_multiple_of(THINNING);
        for slot in self.error_slots(node.traits) {
            let [sum, evidence]: [f32; 2] = bytemuck::cast(slot.load(Relaxed));
            if evidence < MOST_EVIDENCE || is_drawn {
                let kept = MOST_EVIDENCE.min(evidence + weight);
                let sum = (sum + weight * error) * kept / (evidence + weight);
                slot.store(bytemuck::cast([sum, kept]), Relaxed);
            }
        }
    }
}
