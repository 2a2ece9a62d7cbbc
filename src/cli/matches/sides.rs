//! The two players of a match: their networks, settings and names.

use std::path::PathBuf;

use anyhow::{Context, Error, Result};

use crate::cli::{announce, note};
use crate::devices::BackendConfig;
use crate::eval::Evaluator;
use crate::selfplay::matches::{MatchConfig, Player};
use crate::util::setting::Flags;

#[derive(clap::Args)]
pub struct PlayerArgs {
    /// The first player's network; results are its own [default: --weights]
    #[arg(value_name = "FIRST")]
    first_network: Option<PathBuf>,
    /// The second player's network [default: --weights]
    #[arg(value_name = "SECOND")]
    second_network: Option<PathBuf>,
    /// Search flags for the first player alone, such as visits=400,cpuct=2
    #[arg(long, value_name = "FLAG=VALUE", value_delimiter = ',')]
    first: Vec<String>,
    /// Search flags for the second player alone
    #[arg(long, value_name = "FLAG=VALUE", value_delimiter = ',')]
    second: Vec<String>,
    #[command(flatten)]
    both: Flags<Player>,
    #[command(flatten)]
    backend_config: Flags<BackendConfig>,
}

/// Two players that are ready to play.
pub struct LoadedPlayers {
    /// One, if they have the same network.
    evaluators: Vec<Evaluator>,
    pub names: [String; 2],
}

impl LoadedPlayers {
    pub fn evaluators(&self) -> [&Evaluator; 2] {
        [0, self.evaluators.len() - 1].map(|index| &self.evaluators[index])
    }
}

impl PlayerArgs {
    pub fn players(&self) -> Result<[Player; 2]> {
        let player = |flag: &str, changes: &[String]| {
            let mut player = *self.both;
            for text in changes {
                player
                    .set(text)
                    .map_err(Error::msg)
                    .with_context(|| format!("invalid value '{text}' for '--{flag}'"))?;
            }
            anyhow::Ok(player)
        };
        Ok([
            player("first", &self.first)?,
            player("second", &self.second)?,
        ])
    }

    /// Even beside a GPU, it is the cores that limit a match.
    pub fn threads(&self) -> usize {
        self.backend_config.threads_on(false)
    }

    pub fn open(&self, settings: &MatchConfig) -> Result<LoadedPlayers> {
        let paths = [&self.first_network, &self.second_network];
        let mut paths =
            Vec::from(paths.map(|path| path.as_deref().or(self.backend_config.weights.as_deref())));
        paths.dedup();
        let mut evaluators = Vec::new();
        let mut networks = Vec::new();
        for opened in self.backend_config.open_together(&paths)? {
            announce(&opened);
            let cache_bytes = settings.cache_bytes(opened.backend.hints());
            evaluators.push(opened.evaluator(cache_bytes)?);
            networks.push(opened.name);
        }
        let [first, second] = &settings.players;
        let names = [
            first.name(&networks[0], second),
            second.name(&networks[networks.len() - 1], first),
        ];
        if names[0] == names[1] && settings.varied.is_empty() {
            note("the players are the same, so the two games of a pair will be too");
        }
        Ok(LoadedPlayers { evaluators, names })
    }
}
