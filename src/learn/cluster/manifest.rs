//! What the trainer tells the players and the submitter, and where in the folder they meet.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::ShardPlan;
use crate::data::Shard;
use crate::net::Shape;
use crate::util::file;

/// It follows each checkpoint, and never runs ahead of one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunManifest {
    pub ledger: ShardPlan,
    pub seed: u64,
    pub generations: usize,
    pub visits: u32,
    pub seconds: f64,
    pub games: u64,
    pub steps: u64,
    /// A line for each of the last files that were found damaged.
    pub damage: Vec<String>,
}

impl RunManifest {
    /// `None` until a trainer has run.
    pub fn read(folder: &Path) -> Result<Option<RunManifest>> {
        file::read_json(&RunManifest::path(folder))
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        file::replace(&RunManifest::path(folder), &serde_json::to_vec(self)?)
    }

    fn path(folder: &Path) -> PathBuf {
        folder.join("slurm/bulletin.json")
    }

    /// The open shards, with their numbers.
    pub fn shards(&self, folder: &Path) -> impl Iterator<Item = (u64, Shard)> {
        let parent = shards(folder);
        let open = self.ledger.open.iter();
        open.map(move |(&number, games)| (number, Shard::new(&parent, self.seed, games.clone())))
    }

    /// The file of the network that self-play is to use, in a run that trains this `shape`.
    pub fn network(&self, folder: &Path, shape: Shape) -> PathBuf {
        folder.join(format!(
            "networks/{:06}.{}",
            self.generations,
            shape.file_extension()
        ))
    }
}

/// Where games lie until they have been trained on.
pub fn shards(folder: &Path) -> PathBuf {
    folder.join("slurm/shards")
}

pub fn logs(folder: &Path) -> PathBuf {
    folder.join("slurm/logs")
}
