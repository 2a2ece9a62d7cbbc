//! Correction history: the errors that the network makes in similar positions.
//!
//! The search notes by how much it has overturned the network's value, under a hash of the pawn
//! structure and under one of the last two moves, and adds a share of the mean error to the
//! evaluations that match. KataGo calls this subtree value bias correction.
//!
//! Threads update it without locks. An update may be lost, which does no harm.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::transpositions::PositionKeys;
use crate::chess::mix;
use crate::util::memory::{self, OutOfMemory};

/// Older errors fade once an entry has this much weight.
const MAX_WEIGHT: f32 = 256.0;
/// Such an entry is hot, and threads would contend for it. It takes one error in this many.
const SUBSAMPLING: u64 = 16;

pub struct CorrectionHistory {
    /// For each of the two keys, the weighted sums of the errors and the sums of the weights.
    tables: [Box<[AtomicU64]>; 2],
}

impl CorrectionHistory {
    /// Takes up to half of `bytes`.
    pub fn new(bytes: usize) -> Result<CorrectionHistory, OutOfMemory> {
        let entries = 1 << (bytes / 32).clamp(256, 1 << 16).ilog2();
        let tables = [memory::zeroed(entries)?, memory::zeroed(entries)?];
        Ok(CorrectionHistory { tables })
    }

    pub fn bytes(&self) -> usize {
        2 * size_of_val(&*self.tables[0])
    }

    pub fn clear(&mut self) {
        for table in &mut self.tables {
            table.iter_mut().for_each(|word| *word.get_mut() = 0);
        }
    }

    #[inline(always)]
    fn entries(&self, keys: PositionKeys) -> [&AtomicU64; 2] {
        let entry = |kind: usize| {
            let table = &self.tables[kind];
            &table[usize::from(keys.patterns[kind]) & (table.len() - 1)]
        };
        [entry(0), entry(1)]
    }

    #[inline(always)]
    pub fn prefetch(&self, keys: PositionKeys) {
        self.entries(keys)
            .into_iter()
            .for_each(|entry| memory::prefetch(entry));
    }

    /// By how much the search has raised the network's value: with these pawns, and after these moves.
    #[inline(always)]
    pub fn biases(&self, keys: PositionKeys) -> [f32; 2] {
        let mean = |entry: &AtomicU64| {
            let [sum, weight]: [f32; 2] = bytemuck::cast(entry.load(Relaxed));
            sum / (weight + 1.0)
        };
        let [pawns, moves] = self.entries(keys);
        [mean(pawns), mean(moves)]
    }

    #[inline(always)]
    pub fn update(&self, keys: PositionKeys, error: f32, weight: f32) {
        let is_sampled = mix(error.to_bits().into(), 0).is_multiple_of(SUBSAMPLING);
        for entry in self.entries(keys) {
            let [sum, total]: [f32; 2] = bytemuck::cast(entry.load(Relaxed));
            if total < MAX_WEIGHT || is_sampled {
                let kept = MAX_WEIGHT.min(total + weight);
                let sum = (sum + weight * error) * kept / (total + weight);
                entry.store(bytemuck::cast([sum, kept]), Relaxed);
            }
        }
    }
}
