//! Many games at once, in shared batches.

pub mod duel;
mod hall;
mod openings;
mod run;
mod settings;
mod shard;
mod split;
mod statistics;
mod table;
#[cfg(test)]
mod tests;

pub use hall::{Hall, Judge, MAX_ROUND, Report, Room, Table};
pub use openings::{Openings, is_playable, play_at_random};
pub use run::{Event, play};
pub use settings::{FastMoves, MAX_VISITS, Resignation, RootPolicy, Settings};
pub use shard::ShardRun;
pub use split::{BUILT_IN, Split, Terms, share};
pub use statistics::{Statistics, Work};
