//! Chooses, probes, tunes and checks devices, and falls back to the CPU.
//!
//! A [`BackendConfig`] holds the user's wishes, and opening it gives an [`OpenNetwork`].

pub mod benchmark;
mod bundled;
pub mod checked;
mod config;
mod cpu_precision;
#[cfg(feature = "cli")]
pub mod doctor;
#[cfg(feature = "cli")]
pub mod microbench;
mod open;
pub mod pinning;
#[cfg(feature = "opencl")]
mod select;
#[cfg(feature = "opencl")]
pub mod trials;
#[cfg(feature = "opencl")]
pub mod tuning;
mod weights;

pub use config::{BackendConfig, BackendKind, Gpus, cores};
pub use open::OpenNetwork;
pub use weights::Weights;
