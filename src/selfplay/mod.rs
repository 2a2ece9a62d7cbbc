//! Many games at once, in shared batches.

mod openings;
mod run;
mod settings;
mod statistics;
mod table;
#[cfg(test)]
mod tests;

pub use openings::{Openings, is_playable};
pub use run::{Event, play};
pub use settings::{FastMoves, Resignation, RootPolicy, Settings};
pub use statistics::{Statistics, Work};
