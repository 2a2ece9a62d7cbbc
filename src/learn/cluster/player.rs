//! What a task of self-play is to do.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::bulletin::Bulletin;
use crate::data::Shard;
use crate::learn::Learning;
use crate::learn::player::openings;
use crate::selfplay::Settings;

pub struct Order {
    pub shard: Shard,
    /// The newest when the task starts, however long it has waited in the queue.
    pub network: PathBuf,
    pub settings: Settings,
}

impl Order {
    /// `None` if the shard has been trained on already.
    pub fn read(
        folder: &Path,
        number: u64,
        learning: &Learning,
        play: Settings,
    ) -> Result<Option<Order>> {
        let bulletin = Bulletin::read(folder)?
            .with_context(|| format!("{} holds no run on a cluster", folder.display()))?;
        let open = bulletin.shards(folder).find(|&(other, _)| other == number);
        Ok(open.map(|(_, shard)| Order {
            network: bulletin.network(folder),
            settings: Settings {
                seed: bulletin.seed,
                visits: bulletin.visits,
                openings: openings(&play.openings, learning, bulletin.seed, shard.games.start),
                ..play
            },
            shard,
        }))
    }
}
