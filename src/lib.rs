//! Ouzel, a neural-network chess engine.
//!
//! A [`Network`] evaluates, searches and encodes positions in any number, and draws training
//! batches. An [`Analyser`] searches one position deeply. `run` is the whole command line.
//!
//! The modules are layers: each imports only those declared before it. `docs/architecture.md`
//! describes them and the seams between them.
//!
//! `run` and the training batches need the default feature `cli`. Without it the rest runs on the
//! CPU, and with the feature `opencl` on GPUs too.

// The core has parts that only the command line uses.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports, unused_macros))]

mod util;

#[cfg(test)]
mod fuzz;

mod chess;

mod encode;

mod net;

#[cfg(feature = "opencl")]
mod gpu;

mod backend;

mod eval;

mod devices;

mod search;

mod schedule;

#[cfg(feature = "cli")]
mod data;

#[cfg(feature = "cli")]
mod cluster;

#[cfg(feature = "cli")]
mod selfplay;

#[cfg(feature = "cli")]
mod analysis;

#[cfg(feature = "cli")]
mod teacher;

#[cfg(feature = "cli")]
mod train;

#[cfg(feature = "cli")]
mod learn;

mod engine;

mod library;

#[cfg(feature = "cli")]
mod bench;

#[cfg(feature = "cli")]
mod uci;

#[cfg(feature = "cli")]
mod cli;

#[cfg(feature = "cli")]
pub use cli::{enable_child_processes, enable_child_processes_through, run};
pub use library::{Analyser, Error, Evaluation, Inputs, Limit, Line, Network, Score};
#[cfg(feature = "cli")]
pub use library::{BatchOptions, TrainingBatch, TrainingBatches};
