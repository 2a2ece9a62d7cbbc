//! Fills a replay buffer from files, and streams games through it if they do not all fit or more come.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;

use super::game_reader::{GameReader, Loaded};
use super::hold_out::HoldOut;
use super::player::PlayerFilter;
use super::{Episode, ReplayBuffer, TrainError, TrainingSetup, ValueMix};
use crate::data;
use crate::util::file;
use crate::util::sync::catch_panic;

/// Followed folders are listed at most this often.
const LISTING_INTERVAL: Duration = Duration::from_secs(1);

/// How the reading of a dataset goes.
pub enum DataEvent<'a> {
    /// The positions read so far.
    Reading(u64),
    Damage(&'a str),
    Read(&'a Dataset),
}

pub struct DatasetConfig {
    /// The replay buffer's capacity in positions.
    pub capacity: u64,
    pub value_mix: ValueMix,
    pub holds_out: bool,
    /// The games to hold out, in place of a part of the data.
    pub validation: Vec<PathBuf>,
    pub player: Option<Arc<PlayerFilter>>,
    /// Whether to read each file once, and then those that appear later.
    pub follows: bool,
    pub threads: usize,
    pub seed: u64,
}

impl DatasetConfig {
    pub fn new(setup: &TrainingSetup, holds_out: bool, seed: u64) -> DatasetConfig {
        DatasetConfig {
            capacity: setup.training.window,
            value_mix: setup.training.value_mix,
            holds_out,
            validation: Vec::new(),
            player: None,
            follows: false,
            threads: setup.threads,
            seed,
        }
    }
}

/// The games of some files, split into those to train on and those held out.
pub struct Dataset {
    pub training: Arc<ReplayBuffer>,
    /// Empty if there is only one game, or none is to be held out.
    pub held_out: Arc<ReplayBuffer>,
    /// Whether more games wait than the replay buffer holds.
    pub is_streaming: bool,
    drawn: Arc<AtomicU64>,
    /// Wakes the stream when more has been drawn, and ends it when dropped.
    waker: SyncSender<()>,
    /// Where the stream has found damage, or why it has failed.
    damage: Receiver<Result<String>>,
}

impl Dataset {
    /// Returns once the replay buffer is full or the data is at its end. Fails if `stop` is set.
    pub fn open(
        paths: &[PathBuf],
        config: DatasetConfig,
        stop: &AtomicBool,
        mut report: impl FnMut(DataEvent) -> Result<()>,
    ) -> Result<Dataset> {
        for path in paths.iter().chain(&config.validation) {
            file::ensure_exists(path)?;
        }
        let mut files = Files::new(paths, config.seed);
        let mut loaded = files.read(&config);
        let games = fill(&mut loaded, config.capacity, stop, &mut report)?;
        ensure!(!games.is_empty(), TrainError::NoPositions);
        let positions: u64 = games.iter().map(|game| game.positions() as u64).sum();

        let training = Arc::new(ReplayBuffer::default());
        let held_out = Arc::new(ReplayBuffer::default());
        let splits = config.validation.is_empty();
        let hold_out = if !splits {
            let mut given = Files::new(&config.validation, config.seed).read(&config);
            let given = fill(&mut given, config.capacity, stop, &mut report)?;
            ensure!(!given.is_empty(), "--validation has no position to test on");
            let hold_out = HoldOut::these(&given);
            for game in given {
                held_out.push(game.without_augmentation(), u64::MAX);
            }
            hold_out
        } else if config.holds_out {
            HoldOut::some_of(&games, config.player.is_some())
        } else {
            HoldOut::these(&[])
        };
        for game in games {
            if !hold_out.contains(&game) {
                training.push(game, u64::MAX);
            } else if splits {
                held_out.push(game.without_augmentation(), u64::MAX);
            }
        }
        ensure!(
            training.positions() > 0,
            "every game of the data is in --validation too, so none is left to train on"
        );

        let (damage_sender, damage) = mpsc::channel();
        let (waker, wake_ups) = mpsc::sync_channel(1);
        let streamer = Streamer {
            buffer: training.clone(),
            drawn: Arc::default(),
            wake_ups,
            damage_sender,
            hold_out,
        };
        let dataset = Dataset {
            training,
            held_out,
            is_streaming: positions >= config.capacity,
            waker,
            drawn: streamer.drawn.clone(),
            damage,
        };
        if dataset.is_streaming || config.follows {
            let stream = move || {
                if let Err(error) = catch_panic(|| streamer.run(loaded, files, &config)) {
                    // It also ends with an error when the dataset is dropped, and then nobody listens.
                    let _ = streamer.damage_sender.send(Err(error));
                }
            };
            thread::Builder::new().name("stream".into()).spawn(stream)?;
        }
        report(DataEvent::Read(&dataset))?;
        Ok(dataset)
    }

    /// Lets as many positions into the replay buffer as were drawn from it. Reports the damage found
    /// since the last call.
    pub fn advance(
        &self,
        drawn: usize,
        mut report: impl FnMut(DataEvent) -> Result<()>,
    ) -> Result<()> {
        self.drawn.fetch_add(drawn as u64, Relaxed);
        // A wake-up may be waiting already, or have no listener.
        let _ = self.waker.try_send(());
        self.damage
            .try_iter()
            .try_for_each(|cause| report(DataEvent::Damage(&cause?)))
    }
}

/// Takes games until they have `capacity` positions, in an order that no thread's speed decides.
fn fill(
    loaded: &mut GameReader,
    capacity: u64,
    stop: &AtomicBool,
    report: &mut impl FnMut(DataEvent) -> Result<()>,
) -> Result<Vec<Episode>> {
    let mut games = loaded.take_positions(capacity, |event| {
        ensure!(!stop.load(Relaxed), "stopped while reading the data");
        report(event)
    })?;
    // The threads deliver in any order, and a seed is to give the same run every time.
    games.sort_by_key(Episode::key);
    Ok(games)
}

/// The files under some paths.
struct Files {
    paths: Vec<PathBuf>,
    /// Those of earlier passes, if they are not to be read again.
    begun: HashSet<PathBuf>,
    rng: Xoshiro256PlusPlus,
}

impl Files {
    fn new(paths: &[PathBuf], seed: u64) -> Files {
        Files {
            paths: paths.into(),
            begun: HashSet::new(),
            rng: Xoshiro256PlusPlus::seed_from_u64(seed),
        }
    }

    /// Starts a pass over them, in a new order.
    fn read(&mut self, config: &DatasetConfig) -> GameReader {
        let mut sources = data::sources(&self.paths);
        sources.retain(|source| !config.follows || self.begun.insert(source.path().into()));
        sources.shuffle(&mut self.rng);
        GameReader::start(
            sources,
            config.value_mix,
            config.player.as_ref(),
            config.threads,
        )
    }
}

/// Streams games through the replay buffer, epoch after epoch, until the dataset is dropped.
struct Streamer {
    buffer: Arc<ReplayBuffer>,
    drawn: Arc<AtomicU64>,
    wake_ups: Receiver<()>,
    damage_sender: Sender<Result<String>>,
    hold_out: HoldOut,
}

impl Streamer {
    fn run(&self, mut loaded: GameReader, mut files: Files, config: &DatasetConfig) -> Result<()> {
        let filled = self.buffer.added();
        for pass in 0.. {
            let before = self.buffer.added();
            let listed = Instant::now();
            for item in loaded {
                while self.buffer.added() - filled >= self.drawn.load(Relaxed) {
                    self.wake_ups.recv()?;
                }
                match item? {
                    Loaded::Game(game) if self.hold_out.contains(&game) => {}
                    Loaded::Game(game) => self.buffer.push(game, config.capacity),
                    Loaded::Damage(cause) if pass == 0 || config.follows => {
                        self.damage_sender.send(Ok(cause))?
                    }
                    Loaded::Damage(_) => {}
                }
            }
            if config.follows {
                while listed.elapsed() < LISTING_INTERVAL {
                    self.wake_ups.recv()?;
                }
            } else if pass > 0 && self.buffer.added() == before {
                // The files have gone, or were pipes.
                break;
            }
            loaded = files.read(config);
        }
        Ok(())
    }
}
