//! Self-play and matches: many games at once, in shared batches.

mod book;
mod config;
mod game;
mod label;
pub mod matches;
mod openings;
mod pgn_file;
mod recipe;
mod run;
mod shard;
mod sharded_run;
mod slurm;
#[cfg(test)]
mod tests;

pub use book::read_book;
pub use config::{FastMoves, Resignation, RootPolicy, SelfPlayConfig};
pub use openings::{Openings, is_playable, play_at_random};
pub use pgn_file::PgnFile;
pub use recipe::Recipe;
pub use run::{SelfPlayEvent, SelfPlayStats, play};
pub use shard::ShardRun;
pub use sharded_run::{Manifest, ShardedRun, share};
pub use slurm::SlurmRun;

use crate::data::Provenance;
use crate::devices::OpenNetwork;
use crate::util::text::hex;

/// What the files of a run say of where their games come from.
pub fn provenance(opened: &OpenNetwork, seed: u64, flags: Manifest) -> Provenance {
    Provenance {
        player: opened.name.clone(),
        network_sha256: Some(hex(&opened.sha256)),
        seed,
        settings: flags,
    }
}
