//! Ouzel, a neural-network chess engine.
//!
//! [`Analyser`] evaluates and searches positions, and [`run`] is the whole command line.
//!
//! The modules are layers: each imports only those declared before it. `docs/architecture.md`
//! describes them and the seams between them.

mod memory;

mod whole_file;

mod lock;

mod text;

mod unpack;

mod small_file;

mod spawn;

mod signals;

mod setting;

#[cfg(test)]
mod testing;

#[cfg(test)]
mod fuzz;

mod chess;

mod encode;

mod net;

mod backend;
mod gpu;

mod eval;

mod search;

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
pub use eval::trials::enable_child_processes;
pub use library::{Analyser, Error, Evaluation, Limit, Line, Score};
