//! Which kernel variant runs at which batch size.

use std::fmt::Display;
use std::str::FromStr;

use serde::{Deserialize, Deserializer};

use super::variant::{Family, Variant};

pub const MAX_BATCH: usize = 1 << 14;

/// A batch runs at about the full rate if it reaches this share of the best.
const FULL_RATE: f64 = 0.8;

/// Kernels for batches up to a size.
#[derive(Clone, Copy, Debug, PartialEq, serde::Deserialize)]
pub struct DispatchEntry {
    pub batch: usize,
    #[serde(deserialize_with = "parse")]
    pub kernels: Variant,
    /// One batch's time, transfers included, where it was measured.
    pub microseconds: Option<u64>,
}

impl DispatchEntry {
    pub fn is_sane(&self) -> bool {
        (1..=MAX_BATCH).contains(&self.batch)
    }

    /// Positions a microsecond.
    pub fn rate(&self) -> Option<f64> {
        self.microseconds
            .map(|time| self.batch as f64 / time.max(1) as f64)
    }
}

/// An entry for each batch size, in rising order; never empty.
#[derive(Debug, PartialEq)]
pub struct DispatchTable {
    pub entries: Vec<DispatchEntry>,
    pub origin: &'static str,
}

impl DispatchTable {
    pub fn only(kernels: Variant) -> DispatchTable {
        DispatchTable {
            entries: vec![DispatchEntry {
                batch: 1,
                kernels,
                microseconds: None,
            }],
            origin: "trial",
        }
    }

    /// Each once, in the order of first use.
    pub fn variants(&self) -> Vec<Variant> {
        let mut variants = Vec::new();
        for entry in &self.entries {
            if !variants.contains(&entry.kernels) {
                variants.push(entry.kernels);
            }
        }
        variants
    }

    /// The first of its variants that computes in int8.
    pub fn int8_variant(&self) -> Option<Variant> {
        let mut variants = self.entries.iter().map(|entry| entry.kernels);
        variants.find(|variant| variant.family() == Family::Int8)
    }

    /// Positions a microsecond at the best batch size; 0 without timings.
    pub fn best_rate(&self) -> f64 {
        let rates = self.entries.iter().filter_map(DispatchEntry::rate);
        rates.fold(0.0, f64::max)
    }

    /// The smallest batch that runs at about the full rate; without timings, the largest.
    pub fn full_batch(&self) -> usize {
        let best = self.best_rate();
        let full = self
            .entries
            .iter()
            .find(|entry| entry.rate() >= Some(FULL_RATE * best));
        full.unwrap_or(&self.entries[self.entries.len() - 1]).batch
    }
}

/// What serves `boards`, of a list by rising batch size: the first that is as large, else the last.
pub fn covering<T: Copy>(by_batch: &[(usize, T)], boards: usize) -> T {
    let index = by_batch.partition_point(|&(batch, _)| batch < boards);
    by_batch[index.min(by_batch.len() - 1)].1
}

fn parse<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(from: D) -> Result<T, D::Error> {
    String::deserialize(from)?
        .parse()
        .map_err(serde::de::Error::custom)
}
