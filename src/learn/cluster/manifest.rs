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
    #[serde(rename = "ledger")]
    pub shard_plan: ShardPlan,
    pub seed: u64,
    pub generations: usize,
    pub visits: u32,
    pub seconds: f64,
    /// Set when the trainer has played a command's last match, which may end early: that command's
    /// deadline, as the run's age in seconds.
    pub finished_deadline: Option<f64>,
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

    /// Whether the time is up for the command that has this `deadline`.
    pub fn is_time_up(&self, deadline: f64) -> bool {
        // The trainer gets its time in minutes, as text, which rounds it.
        let is_same = |finished: f64| (finished - deadline).abs() < 1e-3;
        self.seconds >= deadline || self.finished_deadline.is_some_and(is_same)
    }

    fn path(folder: &Path) -> PathBuf {
        folder.join("slurm/bulletin.json")
    }

    /// The open shards, with their numbers.
    pub fn shards(&self, folder: &Path) -> impl Iterator<Item = (u64, Shard)> {
        let parent = shards(folder);
        let open = self.shard_plan.open.iter();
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_is_up_at_the_deadline_or_when_the_trainer_says_so_of_this_command() {
        let older = r#"{"ledger": {"open": {}, "next_shard": 0, "quotas": [], "unclaimed": 0},
            "seed": 1, "generations": 0, "visits": 8, "seconds": 55, "games": 0, "steps": 0,
            "damage": []}"#;
        let mut manifest: RunManifest = serde_json::from_str(older).unwrap();
        let deadlines = [50.0, 58.0, 60.0, 115.0];
        assert_eq!(
            deadlines.map(|at| manifest.is_time_up(at)),
            [true, false, false, false]
        );
        manifest.finished_deadline = Some(60.0 + 1e-9);
        assert_eq!(
            deadlines.map(|at| manifest.is_time_up(at)),
            [true, false, true, false]
        );
    }
}
