//! Measures speed, and compares a run's figures with an earlier run's.

pub mod record;
pub mod throughput;
