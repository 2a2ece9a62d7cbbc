//! What the benchmarks of the search and of self-play run on.

use std::sync::Arc;

use anyhow::Result;
use shakmaty::Position;

use super::SEED;
use crate::backend::Backend;
use crate::chess::{Game, sample_games};
use crate::devices::pinning::pinned;
use crate::devices::{BackendConfig, OpenNetwork};
use crate::encode::InputFormat;
use crate::eval::{Evaluator, FreeBackend};

/// A network on a device, or the free stand-in.
pub struct Subject {
    pub network: String,
    pub backend: Arc<dyn Backend>,
    format: InputFormat,
    /// For one search.
    pub threads: usize,
}

impl Subject {
    pub fn of(opened: OpenNetwork) -> Subject {
        Subject {
            network: opened.name,
            backend: opened.backend,
            format: opened.network.format,
            threads: opened.threads,
        }
    }

    pub fn free(config: &BackendConfig) -> Subject {
        Subject {
            network: "free".into(),
            backend: pinned(Arc::new(FreeBackend), config.pinning().as_ref()),
            format: FreeBackend::FORMAT,
            threads: config.threads_on(false),
        }
    }

    pub fn evaluator(&self, cache_bytes: usize) -> Result<Evaluator> {
        Ok(Evaluator::new(
            self.backend.clone(),
            self.format,
            cache_bytes,
        )?)
    }
}

/// Positions with the same material on both sides. In lopsided ones, visits to mates cost nothing.
pub fn level_games() -> Vec<Game> {
    let mut games = sample_games(SEED, 10_000);
    games.retain(|game| {
        let material = game.position().board().material();
        material.white == material.black && !game.position().is_check()
    });
    games
}
