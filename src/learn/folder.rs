//! A run's folder: all that it needs to go on, and its record.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::io::{BufReader, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::cluster::Ledger;
use crate::data::{name_prefix, native};
use crate::lock;
use crate::net::{self, Bits, EXTENSIONS, Network, Shape};
use crate::train::chart::{self, Curve, Panel};
use crate::train::metrics::{self, MeanLosses};
use crate::train::{State, checkpoint, schedule};

const CHECKPOINT: &str = "checkpoint";
/// The networks' names, without their extensions.
const BEST: &str = "best";
const LATEST: &str = "latest";
const LOG: &str = "metrics.jsonl";
const CHART: &str = "chart.svg";
/// Who has played the run's games, by their provenance.
pub(super) const PLAYER: &str = "ouzel learn";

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

/// The file of the network of that `name`, in a run that trains this `shape`.
fn file_name(name: &str, shape: Shape) -> String {
    format!("{name}.{}", shape.file_extension())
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
        match fs::create_dir_all(path.join("games")).and_then(|()| lock::open(&path.join(".lock")))
        {
            Ok(_lock) => Ok(Some(Folder {
                path: path.into(),
                _lock,
            })),
            Err(error) if error.kind() == ErrorKind::ResourceBusy => Ok(None),
            Err(error) => Err(error).with_context(|| format!("cannot write to {}", path.display())),
        }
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
                let has_networks = [BEST, LATEST].iter().any(|name| {
                    let exists =
                        |extension| self.path.join(name).with_extension(extension).exists();
                    EXTENSIONS.into_iter().any(exists)
                });
                ensure!(
                    !has_networks,
                    "{} has a network but no checkpoint; to go on from it, give it as --weights with another folder",
                    self.path.display()
                );
                if let Some(name) = [LOG, CHART].iter().find(|it| self.path.join(it).exists()) {
                    let path = self.path.display();
                    bail!("a new run would replace {name} in {path}; choose another folder");
                }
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
        if !self.path.join(file_name(BEST, state.shape())).exists() {
            self.promote(&state.averaged_network())?;
        }
        Ok((state, notes))
    }

    /// Which network to play with, in a sentence for the user.
    pub fn advice(folder: &Path) -> Result<String> {
        let Some((state, notes)) = checkpoint::load::<Notes>(&folder.join(CHECKPOINT))? else {
            return Ok("it has no network yet".into());
        };
        let [best, latest] = [BEST, LATEST].map(|name| file_name(name, state.shape()));
        let has_promoted = notes.generations.iter().any(|it| it.promoted);
        Ok(match (has_promoted, notes.refines) {
            (true, _) => format!("{best} is the network to play with"),
            (false, true) => format!(
                "nothing has been promoted, so {best} is still the start; {latest} has the training"
            ),
            (false, false) => format!(
                "{latest} has the training so far; nothing has been promoted, so {best} is still random"
            ),
        })
    }

    /// Of a run that trains this `shape`.
    pub fn best(&self, shape: Shape) -> Result<Network> {
        let path = self.path.join(file_name(BEST, shape));
        let network = net::load(&path)?;
        ensure!(
            network.format == shape.format,
            "{} reads other input planes than the run's network; move it away",
            path.display()
        );
        Ok(network)
    }

    pub fn promote(&self, network: &Network) -> Result<()> {
        let path = self.path.join(file_name(BEST, network.shape()));
        checkpoint::replace(&path, &network.to_file(Bits::Sixteen)?)
    }

    pub fn save(&self, state: &State, notes: &Notes) -> Result<()> {
        let latest = state.averaged_network().to_file(Bits::Sixteen)?;
        checkpoint::save(&self.path.join(CHECKPOINT), state, notes)?;
        let path = self.path.join(file_name(LATEST, state.shape()));
        checkpoint::replace(&path, &latest)?;
        metrics::write_log(&self.path.join(LOG), &notes.generations)?;
        checkpoint::replace(&self.path.join(CHART), draw(&notes.generations).as_bytes())
    }

    /// The files of games: those of the run's `seed`, newest first, and then any others. Their names
    /// count up within one seed.
    pub fn newest_games(&self, seed: u64) -> Result<Vec<PathBuf>> {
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
        files.sort_by_cached_key(|path| Reverse((has_seed(path, seed), path.clone())));
        Ok(files)
    }

    /// Deletes the run's oldest games beyond so many bytes. Other games stay, and do not count.
    pub fn prune(&self, seed: u64, kept_bytes: u64) -> Result<()> {
        let mut total = 0;
        for path in (self.newest_games(seed)?.iter()).filter(|path| has_seed(path, seed)) {
            total += path.metadata().map_or(0, |file| file.len());
            if total > kept_bytes
                && is_from_learning(path)
                && let Err(error) = fs::remove_file(path)
                && error.kind() != ErrorKind::NotFound
            {
                bail!("cannot delete {}: {error}", path.display());
            }
        }
        Ok(())
    }
}

fn has_seed(games: &Path, seed: u64) -> bool {
    let name = games.file_name().unwrap_or_default().as_encoded_bytes();
    name.starts_with(name_prefix(seed).as_bytes())
}

/// `selfplay` may have been given the same seed. On a cluster, a run's players are named by the
/// numbered files of its networks.
fn is_from_learning(games: &Path) -> bool {
    let header = File::open(games).and_then(|file| native::Reader::new(BufReader::new(file)));
    header.is_ok_and(|(provenance, _)| {
        let network = Path::new(&provenance.player);
        let stem = network.file_prefix().unwrap_or_default().to_string_lossy();
        let is_numbered = network.parent().is_some_and(|it| it.ends_with("networks"))
            && stem.parse::<u64>().is_ok();
        provenance.player == PLAYER || is_numbered
    })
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
    use super::*;
    use crate::chess::pgn::tests::game;
    use crate::data::{Format, GameRecord, Provenance, Writer};

    #[test]
    fn pruning_takes_the_runs_oldest_games_and_no_others() {
        let path = tempfile::tempdir().unwrap();
        let folder = Folder::open(path.path()).unwrap();
        let files = [
            (5, 4, PLAYER),
            (5, 3, PLAYER),
            (5, 2, "run/networks/000001.pb.gz"),
            (5, 1, "my.pb.gz"),
            (9, 1, PLAYER),
            (2, 1, PLAYER),
        ];
        for (seed, index, player) in files {
            let provenance = Provenance {
                player: player.into(),
                seed,
                ..Provenance::default()
            };
            let mut writer = Writer::create(&folder.games(), Format::Native, provenance).unwrap();
            writer
                .write(GameRecord::from_pgn(index, &game("1. e4 1-0")))
                .unwrap();
            writer.finish().unwrap();
        }
        let before = folder.newest_games(5).unwrap();
        folder
            .prune(5, before[0].metadata().unwrap().len())
            .unwrap();
        let kept: Vec<_> = before.iter().map(|path| path.exists()).collect();
        assert_eq!(kept, [true, false, false, true, true, true]);
        assert!(before[0].ends_with("game_0000000000000005_00000004.ouzel"));
    }

    #[test]
    fn the_notes_of_version_1_checkpoints_stay_readable() {
        let stored = r#"{"seed":6,"refines":false,"seconds":17.0,"games":322,"positions":9375,
            "next_game":327,"generations":[{"generation":1,"seconds":7.5,"games":32,"positions":900,
            "steps":45,"visits":4,"window":930,"positions_per_second":150.0,"positions_per_game":28.0,
            "draw_share":0.9,"rate":0.001,"losses":{"policy":1.5,"value":0.5,"moves_left":0.25},
            "dead_units":0.03,"wins":1,"draws":1,"defeats":0,"gain":191.0,"margin":454.0,"elo":191.0,
            "promoted":true}]}"#;
        let notes: Notes = serde_json::from_str(stored).unwrap();
        assert_eq!((notes.next_game, notes.best_elo()), (327, 191.0));
    }
}
