//! A run's folder: all that it needs to go on, and its record.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::cluster::Ledger;
use crate::data::native;
use crate::net::{self, Bits, Network};
use crate::train::chart::{self, Curve, Panel};
use crate::train::metrics::{self, MeanLosses};
use crate::train::{State, checkpoint, schedule};

const CHECKPOINT: &str = "checkpoint";
/// The networks' names, without their extensions.
const BEST: &str = "best";
const LATEST: &str = "latest";

/// What a checkpoint holds beside the state.
#[derive(Default, Serialize, Deserialize)]
pub struct Notes {
    pub seed: u64,
    /// Whether the run began with a network that had been trained.
    pub refines: bool,
    pub seconds: f64,
    pub games: u64,
    pub positions: u64,
    pub next_game: u64,
    pub generations: Vec<Generation>,
    /// Once the run has been on a cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ledger: Option<Ledger>,
}

/// A line of the log. Counts are the whole run's, and means are this generation's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Generation {
    pub generation: usize,
    pub seconds: f64,
    pub games: u64,
    pub positions: u64,
    pub steps: u64,
    pub visits: u32,
    pub window: u64,
    pub positions_per_second: f64,
    pub positions_per_game: f64,
    pub draw_share: f64,
    pub rate: f32,
    pub losses: MeanLosses,
    pub dead_units: f32,
    /// The match against the best network, its Elo difference and that figure's 95% margin.
    pub wins: u64,
    pub draws: u64,
    pub defeats: u64,
    pub gain: f64,
    pub margin: f64,
    /// Over the run's first network, by adding up the promotions, each rated by a second match.
    pub elo: f64,
    pub promoted: bool,
}

impl Notes {
    /// Whether the last candidate was clearly worse than the best network.
    pub fn is_astray(&self) -> bool {
        let last = self.generations.last();
        last.is_some_and(|last| last.gain + last.margin < 0.0)
    }

    pub fn best_elo(&self) -> f64 {
        let best = self
            .generations
            .iter()
            .rfind(|generation| generation.promoted);
        best.map_or(0.0, |best| best.elo)
    }
}

/// The file of the network of that `name`, whose extension depends on the run's architecture.
pub(super) fn network_path(folder: &Path, name: &str) -> PathBuf {
    let [hybrid, lc0] = ["safetensors", "pb.gz"].map(|it| folder.join(name).with_extension(it));
    if hybrid.exists() { hybrid } else { lc0 }
}

pub struct Folder {
    path: PathBuf,
    /// Keeps a second process out until this one ends, however it ends.
    _lock: File,
}

impl Folder {
    pub fn open(path: &Path) -> Result<Folder> {
        Folder::try_open(path)?
            .with_context(|| format!("another process is learning in {}", path.display()))
    }

    /// `None` while another process has it.
    pub fn try_open(path: &Path) -> Result<Option<Folder>> {
        let lock =
            fs::create_dir_all(path.join("games")).and_then(|()| File::create(path.join(".lock")));
        let lock = lock.with_context(|| format!("cannot write to {}", path.display()))?;
        // Some network drives have no locks, and are used without.
        let is_taken = matches!(lock.try_lock(), Err(TryLockError::WouldBlock));
        Ok((!is_taken).then(|| Folder {
            path: path.into(),
            _lock: lock,
        }))
    }

    /// The notes of a folder that another process may have.
    pub fn peek(path: &Path) -> Result<Option<Notes>> {
        Ok(checkpoint::load(&path.join(CHECKPOINT))?.map(|(_, notes)| notes))
    }

    pub fn games(&self) -> PathBuf {
        self.path.join("games")
    }

    pub fn resume_or_begin(
        &self,
        seed: u64,
        start: impl FnOnce() -> Result<State>,
    ) -> Result<(State, Notes)> {
        let (state, notes) = match checkpoint::load(&self.path.join(CHECKPOINT))? {
            Some(resumed) => resumed,
            None => {
                let has_networks = [BEST, LATEST]
                    .iter()
                    .any(|name| network_path(&self.path, name).exists());
                ensure!(
                    !has_networks,
                    "{} has a network but no checkpoint; to go on from it, give it as --weights with another folder",
                    self.path.display()
                );
                let state = start()?;
                let notes = Notes {
                    seed,
                    refines: schedule::is_trained(&state.network()),
                    ..Notes::default()
                };
                self.save(&state, &notes)?;
                (state, notes)
            }
        };
        if !Folder::best_path(&self.path).exists() {
            self.promote(&state.averaged_network())?;
        }
        Ok((state, notes))
    }

    pub fn best_path(folder: &Path) -> PathBuf {
        network_path(folder, BEST)
    }

    pub fn best(&self) -> Result<Network> {
        Ok(net::load(Folder::best_path(&self.path))?)
    }

    pub fn promote(&self, network: &Network) -> Result<()> {
        let path = (self.path.join(BEST)).with_extension(network.shape().file_extension());
        checkpoint::replace(&path, &network.to_file(Bits::Sixteen)?)
    }

    pub fn save(&self, state: &State, notes: &Notes) -> Result<()> {
        let latest = state.averaged_network().to_file(Bits::Sixteen)?;
        checkpoint::save(&self.path.join(CHECKPOINT), state, notes)?;
        let path = (self.path.join(LATEST)).with_extension(state.shape().file_extension());
        checkpoint::replace(&path, &latest)?;
        metrics::write_log(&self.path.join("metrics.jsonl"), &notes.generations)?;
        checkpoint::replace(
            &self.path.join("chart.svg"),
            draw(&notes.generations).as_bytes(),
        )
    }

    /// The files of games, newest first. Their names count up within one seed.
    pub fn newest_games(&self) -> Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        let listing = fs::read_dir(self.games())
            .with_context(|| format!("cannot list {}", self.games().display()))?;
        for entry in listing {
            let path = entry?.path();
            if path
                .extension()
                .is_some_and(|extension| extension == native::EXTENSION)
            {
                files.push(path);
            }
        }
        files.sort_by(|a, b| b.cmp(a));
        Ok(files)
    }

    /// Deletes the oldest games beyond so many bytes.
    pub fn prune(&self, kept_bytes: u64) -> Result<()> {
        let mut total = 0;
        for path in self.newest_games()? {
            total += path.metadata().map_or(0, |file| file.len());
            if total > kept_bytes
                && let Err(error) = fs::remove_file(&path)
                && error.kind() != ErrorKind::NotFound
            {
                bail!("cannot delete {}: {error}", path.display());
            }
        }
        Ok(())
    }
}

fn draw(generations: &[Generation]) -> String {
    let minutes = |generation: &Generation| generation.seconds / 60.0;
    let elo = |name, only_promoted: bool| {
        let shown = generations
            .iter()
            .filter(|generation| generation.promoted || !only_promoted);
        let points = shown.map(|generation| (minutes(generation), generation.elo));
        Curve {
            name,
            points: [(0.0, 0.0)].into_iter().chain(points).collect(),
        }
    };
    let mut panels = vec![Panel {
        title: "Elo over the first network",
        curves: vec![elo("candidates", false), elo("promoted", true)],
    }];
    let losses = generations
        .iter()
        .map(|generation| (minutes(generation), generation.losses));
    panels.extend(metrics::loss_panels(&[("training", losses.collect())]));
    chart::svg("minutes", &panels)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_notes_of_version_1_checkpoints_stay_readable() {
        let stored = r#"{"seed":6,"refines":false,"seconds":17.0,"games":322,"positions":9375,
            "next_game":327,"generations":[{"generation":1,"seconds":7.5,"games":32,"positions":900,
            "steps":45,"visits":4,"window":930,"positions_per_second":150.0,"positions_per_game":28.0,
            "draw_share":0.9,"rate":0.001,"losses":{"policy":1.5,"value":0.5,"moves_left":0.25},
            "dead_units":0.03,"wins":1,"draws":1,"defeats":0,"gain":191.0,"margin":454.0,"elo":191.0,
            "promoted":true}]}"#;
        let notes: super::Notes = serde_json::from_str(stored).unwrap();
        assert_eq!((notes.next_game, notes.best_elo()), (327, 191.0));
    }
}
