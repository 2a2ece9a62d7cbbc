//! A run's folder: all that it needs to go on, and its record.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::io::{BufReader, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::RunConfig;
use super::history::History;
use crate::data::{index_in_name, native};
use crate::net::{self, Bits, EXTENSIONS, Network, Shape};
use crate::train::{State, checkpoint, metrics};
use crate::util::{file, file_lock, small_file};

const CONFIG: &str = "run.toml";
const CHECKPOINT: &str = "checkpoint";
const HISTORY: &str = "history.json";
/// The networks' names, without their extensions.
const BEST: &str = "best";
const LATEST: &str = "latest";
const LOG: &str = "metrics.jsonl";
const CHART: &str = "chart.svg";
/// Who has played the run's games, by their provenance.
pub(super) const PLAYER: &str = "ouzel learn";

/// The file of the network of that `name`, in a run that trains this `shape`.
fn file_name(name: &str, shape: Shape) -> String {
    format!("{name}.{}", shape.file_extension())
}

/// The network of that `name` in `folder`, whatever its kind.
fn find_network(folder: &Path, name: &str) -> Option<PathBuf> {
    let paths = EXTENSIONS.map(|extension| folder.join(name).with_extension(extension));
    paths.into_iter().find(|path| path.exists())
}

/// A folder that this process alone writes to.
pub struct RunFolder {
    path: PathBuf,
    /// Keeps a second process out until this one ends, however it ends.
    _lock: File,
}

impl RunFolder {
    pub(super) fn open(path: &Path) -> Result<RunFolder> {
        RunFolder::try_open(path)?
            .with_context(|| format!("another process is learning in {}", path.display()))
    }

    /// `None` while another process has it.
    pub(super) fn try_open(path: &Path) -> Result<Option<RunFolder>> {
        match fs::create_dir_all(path.join("games"))
            .and_then(|()| file_lock::open(&path.join(".lock")))
        {
            Ok(_lock) => Ok(Some(RunFolder {
                path: path.into(),
                _lock,
            })),
            Err(error) if error.kind() == ErrorKind::ResourceBusy => Ok(None),
            Err(error) => Err(error).with_context(|| format!("cannot write to {}", path.display())),
        }
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn games(&self) -> PathBuf {
        self.path.join("games")
    }

    /// The settings stored in `folder`, if any.
    pub(super) fn config(folder: &Path) -> Result<Option<RunConfig>> {
        let path = folder.join(CONFIG);
        let read = || RunConfig::from_toml(&small_file::read_text(&path)?);
        let config = path.exists().then(read).transpose();
        config.with_context(|| format!("cannot read {}", path.display()))
    }

    /// Needs no lock: a job that is running has read the settings already.
    pub(super) fn replace_config(folder: &Path, config: &RunConfig) -> Result<()> {
        let is_stored =
            RunFolder::config(folder)?.is_some_and(|it| config.changes_from(&it).is_empty());
        if is_stored {
            // The user may have added comments.
            return Ok(());
        }
        file::replace(&folder.join(CONFIG), config.to_toml().as_bytes())
    }

    /// The history in `folder`, without reading a checkpoint.
    pub(super) fn history(folder: &Path) -> Result<Option<History>> {
        file::read_json(&folder.join(HISTORY))
    }

    /// The state of the run in `folder`, if it holds one. A run that was moved without its
    /// checkpoint, which is large, goes on from its latest network with a fresh optimiser.
    pub(super) fn load(folder: &Path) -> Result<Option<(State, History)>> {
        let saved = checkpoint::load::<History>(&folder.join(CHECKPOINT))?;
        let is_newer = |history: &History| saved.iter().all(|(_, it)| it.seconds < history.seconds);
        let history = RunFolder::history(folder)?.filter(is_newer);
        let (Some(history), Some(latest)) = (history, find_network(folder, LATEST)) else {
            return Ok(saved);
        };
        let state = State::from_network(&net::load(latest)?, history.seed)?;
        Ok(Some((state, history)))
    }

    /// Fails if a new run would replace something in `folder`.
    pub(super) fn check_unused(folder: &Path) -> Result<()> {
        let shown = folder.display();
        ensure!(
            [BEST, LATEST]
                .iter()
                .all(|name| find_network(folder, name).is_none()),
            "{shown} has a network but no checkpoint; to go on from it, give it as --weights with another folder"
        );
        match [CONFIG, HISTORY, LOG, CHART]
            .iter()
            .find(|name| folder.join(name).exists())
        {
            Some(name) => bail!("a new run would replace {name} in {shown}; choose another folder"),
            None => Ok(()),
        }
    }

    /// Which network to play with, in a sentence for the user.
    pub fn advice(folder: &Path) -> Result<String> {
        let shape = RunFolder::config(folder)?.and_then(|config| config.origin.shape);
        let Some((shape, history)) = shape.zip(RunFolder::history(folder)?) else {
            return Ok("it has no network yet".into());
        };
        let [best, latest] = [BEST, LATEST].map(|name| file_name(name, shape));
        Ok(match (history.best(), history.is_fine_tuning) {
            (Some(_), _) => format!("{best} is the network to play with"),
            (None, true) => format!(
                "nothing has been promoted, so {best} is still the start; {latest} has the training"
            ),
            (None, false) => format!(
                "{latest} has the training so far; nothing has been promoted, so {best} is still random"
            ),
        })
    }

    /// Of a run that trains this `shape`.
    pub(super) fn best(&self, shape: Shape) -> Result<Network> {
        let path = self.path.join(file_name(BEST, shape));
        let network = net::load(&path)?;
        ensure!(
            network.format == shape.format,
            "{} reads other input planes than the run's network; move it away",
            path.display()
        );
        Ok(network)
    }

    /// Promotes the state's network if the folder has no best one.
    pub(super) fn ensure_best(&self, state: &State) -> Result<()> {
        match self.path.join(file_name(BEST, state.shape())).exists() {
            true => Ok(()),
            false => self.promote(&state.ema_network()),
        }
    }

    pub(super) fn promote(&self, network: &Network) -> Result<()> {
        let path = self.path.join(file_name(BEST, network.shape()));
        file::replace(&path, &network.to_file(Bits::Sixteen)?)
    }

    /// The checkpoint comes first, so that no other file is ever ahead of it.
    pub(super) fn save(&self, state: &State, history: &History) -> Result<()> {
        let latest = state.ema_network().to_file(Bits::Sixteen)?;
        checkpoint::save(&self.path.join(CHECKPOINT), state, history)?;
        file::replace(&self.path.join(file_name(LATEST, state.shape())), &latest)?;
        let without_optimiser = History {
            earlier_steps: history.earlier_steps + state.steps(),
            ..history.clone()
        };
        let json = serde_json::to_vec(&without_optimiser)?;
        file::replace(&self.path.join(HISTORY), &json)?;
        metrics::write_log(&self.path.join(LOG), &history.generations)?;
        file::replace(&self.path.join(CHART), history.chart().as_bytes())
    }

    /// The files of games: those of the run's `seed`, newest first, and then any others.
    pub(super) fn newest_games(&self, seed: u64) -> Result<Vec<PathBuf>> {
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
        files.sort_by_cached_key(|path| Reverse((last_game(path, seed), path.clone())));
        Ok(files)
    }

    /// Deletes the run's oldest games beyond `kept_bytes`. Other games stay, and do not count.
    pub(super) fn prune(&self, seed: u64, kept_bytes: u64) -> Result<()> {
        let mut total = 0;
        let files = self.newest_games(seed)?;
        for path in files.iter().filter(|it| last_game(it, seed).is_some()) {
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

/// The index of a file's newest game, if its games are of this `seed`.
fn last_game(games: &Path, seed: u64) -> Option<u64> {
    index_in_name(games.file_name()?.to_str()?, seed)
}

/// Whether `learn` played these games, and not a `selfplay` that was given the same seed. On a
/// cluster, a file names its player by the path of one of the run's numbered networks.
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::chess::pgn::tests::game;
    use crate::data::{Format, GameRecord, Provenance, Writer};

    #[test]
    fn pruning_takes_the_runs_oldest_games_and_no_others() {
        let path = tempfile::tempdir().unwrap();
        let folder = RunFolder::open(path.path()).unwrap();
        let files = [
            // As text, the longer number would come first.
            (5, 100_000_000, PLAYER),
            (5, 99_999_999, PLAYER),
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
        assert!(before[0].ends_with("game_0000000000000005_100000000.ouzel"));
    }

    #[test]
    fn a_run_goes_on_from_its_history_and_latest_network_alone() {
        let path = tempfile::tempdir().unwrap();
        let folder = RunFolder::open(path.path()).unwrap();
        let state = State::new("8-re".parse().unwrap(), 1).unwrap();
        let save = |seconds| {
            let history = History {
                seconds,
                earlier_steps: 70,
                ..History::default()
            };
            folder.save(&state, &history).unwrap();
            fs::read(path.path().join(CHECKPOINT)).unwrap()
        };
        let loaded = || {
            let (loaded, history) = RunFolder::load(path.path()).unwrap().unwrap();
            assert_eq!((loaded.shape(), history.earlier_steps), (state.shape(), 70));
            (history.seconds, loaded == state)
        };
        let stale = save(1.0);
        save(2.0);
        assert_eq!(loaded(), (2.0, true));
        fs::write(path.path().join(CHECKPOINT), stale).unwrap();
        assert_eq!(loaded(), (2.0, false));
        fs::remove_file(path.path().join(CHECKPOINT)).unwrap();
        assert_eq!(loaded(), (2.0, false));
    }
}
