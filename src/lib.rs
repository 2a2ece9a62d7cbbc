//! Ouzel, a neural-network chess engine.
//!
//! [`Analyser`] evaluates and searches positions, and `run` is the whole command line.
//!
//! The modules are layers: each imports only those declared before it. `docs/architecture.md`
//! describes them and the seams between them.
//!
//! Without the default feature `cli`, only [`Analyser`] is built. It then runs on the CPU, and with
//! the feature `opencl` on GPUs too.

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
pub use cli::{enable_child_processes, run};
pub use library::{Analyser, Error, Evaluation, Limit, Line, Score};
