//! What the trainer tells the players and the submitter, and where in the folder they meet.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::Ledger;
use crate::data::Shard;
use crate::net::EXTENSIONS;
use crate::train::checkpoint;

/// It follows each checkpoint, and never runs ahead of one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bulletin {
    pub ledger: Ledger,
    pub seed: u64,
    pub generations: usize,
    pub visits: u32,
    pub seconds: f64,
    pub games: u64,
    pub steps: u64,
    /// A line for each of the last files that were found damaged.
    pub damage: Vec<String>,
}

impl Bulletin {
    /// `None` until a trainer has run.
    pub fn read(folder: &Path) -> Result<Option<Bulletin>> {
        let path = Bulletin::path(folder);
        let read = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => (read.map_err(Into::into))
                .and_then(|text| anyhow::Ok(serde_json::from_slice(&text)?)),
        };
        read.with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        checkpoint::replace(&Bulletin::path(folder), &serde_json::to_vec(self)?)
    }

    fn path(folder: &Path) -> PathBuf {
        folder.join("slurm/bulletin.json")
    }

    /// The open shards, with their numbers.
    pub fn shards(&self, folder: &Path) -> impl Iterator<Item = (u64, Shard)> {
        let (parent, open) = (shards(folder), self.ledger.open.iter());
        open.map(move |(&number, games)| (number, Shard::new(&parent, self.seed, games.clone())))
    }

    /// The file of the network that self-play is to use.
    pub fn network(&self, folder: &Path) -> PathBuf {
        let [hybrid, other] =
            EXTENSIONS.map(|it| folder.join(self.network_name()).with_extension(it));
        if hybrid.exists() { hybrid } else { other }
    }

    /// The same without its extension, within the run's folder.
    pub fn network_name(&self) -> String {
        format!("networks/{:06}", self.generations)
    }
}

/// Where games lie until they have been trained on.
pub fn shards(folder: &Path) -> PathBuf {
    folder.join("slurm/shards")
}

pub fn logs(folder: &Path) -> PathBuf {
    folder.join("slurm/logs")
}
