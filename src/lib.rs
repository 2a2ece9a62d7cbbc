//! Ouzel, a neural-network chess engine.
//!
//! [`Analyser`] evaluates and searches positions, and [`run`] is the whole command line.
//!
//! The modules are layers: each imports only those declared before it. `docs/architecture.md`
//! describes them and the seams between them.

mod util;
#[allow(unused_imports)] // TRANSITION
use util::{lock, memory, setting, signals, small_file, spawn, text, unpack, whole_file}; // TRANSITION

#[cfg(test)]
mod fuzz;

mod chess;

mod encode;

mod net;

mod gpu;

mod backend;

mod eval;

mod devices;

mod search;

mod schedule;

mod data;

mod cluster;

mod selfplay;

mod analysis;

mod teacher;

mod train;

mod learn;

mod engine;

mod library;

mod uci;

mod cli;

pub use cli::run;
#[doc(hidden)]
pub use devices::trials::enable_child_processes;
pub use library::{Analyser, Error, Evaluation, Limit, Line, Score};
