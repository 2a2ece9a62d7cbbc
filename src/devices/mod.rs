//! Chooses, probes, tunes and checks devices, and falls back to the CPU.

mod bundled;
pub mod config;
mod gpus;
pub mod guard;
pub mod microbench;
mod open;
pub mod pinning;
pub mod speed;
pub mod trials;
pub mod tuning;
mod weights;
