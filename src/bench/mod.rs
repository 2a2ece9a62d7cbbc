//! Measures speed, and compares a run's figures with an earlier run's.

pub mod fit;
pub mod rates;
pub mod record;
pub mod search;
pub mod selfplay;
pub mod subject;
pub mod suite;
pub mod throughput;

/// Makes every run time the same positions and the same random weights.
pub const SEED: u64 = 1;
/// The distinct positions that the batches go through.
pub const POSITIONS: usize = 4096;
