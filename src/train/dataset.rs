//! Reads games from files into a replay buffer, and streams them through it if they do not all fit or more come.

use std::collections::HashSet;
use std::iter::Flatten;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;

use super::hold_out::HoldOut;
use super::player::PlayerFilter;
use super::{Episode, ReplayBuffer, TrainError, TrainingSetup, ValueMix};
use crate::data::{self, Chunks, DataSource, Item};

/// Readers hand over this many games at a time. One by one, they would spend their time on the channel.
const GAMES_PER_MESSAGE: usize = 64;
/// Messages that may wait between the readers and the replay buffer.
const CHANNEL_CAPACITY: usize = 16;
/// Followed folders are listed at most this often.
const LISTING_INTERVAL: Duration = Duration::from_secs(1);

/// What a reader finds.
pub enum Loaded {
    Game(Episode),
    /// Where data is damaged, and how. Only a file's first fault is told.
    Damage(String),
}

/// What some readers find. Dropping it ends their threads.
pub type LoadedGames = Flatten<mpsc::IntoIter<Vec<Loaded>>>;

/// Reads each source once, on several threads, in about the order given.
pub fn read(sources: Arc<[DataSource]>, value_mix: ValueMix, threads: usize) -> LoadedGames {
    read_filtered(sources, value_mix, None, threads)
}

fn read_filtered(
    sources: Arc<[DataSource]>,
    value_mix: ValueMix,
    player: Option<&Arc<PlayerFilter>>,
    threads: usize,
) -> LoadedGames {
    let (sender, loaded) = mpsc::sync_channel(CHANNEL_CAPACITY);
    let next = Arc::new(AtomicUsize::new(0));
    for _ in 0..threads.clamp(1, sources.len().max(1)) {
        let (sources, sender, next) = (sources.clone(), sender.clone(), next.clone());
        let player = player.cloned();
        thread::spawn(move || {
            while let Some(source) = sources.get(next.fetch_add(1, Relaxed))
                && read_source(source, value_mix, player.as_deref(), &sender).is_ok()
            {}
        });
    }
    loaded.into_iter().flatten()
}

/// Fails only when nobody listens any more.
fn read_source(
    source: &DataSource,
    value_mix: ValueMix,
    player: Option<&PlayerFilter>,
    sender: &SyncSender<Vec<Loaded>>,
) -> Result<(), ()> {
    let mut message = Vec::new();
    let skipped = source.scan(Chunks::AsGames, |entry| {
        let item = match entry.item {
            Item::Game(game) => match player {
                Some(player) => player.episode(game, entry.tags).map(Loaded::Game),
                None => Episode::new(&game, value_mix).map(Loaded::Game),
            },
            Item::Damage(cause) => Some(Loaded::Damage(format!("{}: {cause}", entry.place))),
            Item::File { .. } | Item::Record { .. } => None,
        };
        message.extend(item);
        if message.len() < GAMES_PER_MESSAGE {
            return Ok(());
        }
        sender.send(std::mem::take(&mut message)).map_err(drop)
    })?;
    let not_data = |name| Loaded::Damage(format!("{name}: not training data"));
    message.extend(skipped.into_iter().map(not_data));
    sender.send(message).map_err(drop)
}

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
    damage: Receiver<String>,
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
            path.metadata()
                .with_context(|| format!("cannot read {}", path.display()))?;
        }
        let mut files = Files::new(paths, config.seed);
        let mut loaded = files.read(&config);
        let games = fill(&mut loaded, config.capacity, stop, &mut report)?;
        ensure!(!games.is_empty(), TrainError::NoPositions);
        let positions: u64 = games.iter().map(|game| game.positions() as u64).sum();

        let (training, held_out) = (
            Arc::<ReplayBuffer>::default(),
            Arc::<ReplayBuffer>::default(),
        );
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
            thread::Builder::new()
                .name("stream".into())
                .spawn(move || streamer.run(loaded, files, &config))?;
        }
        report(DataEvent::Read(&dataset))?;
        Ok(dataset)
    }

    /// Lets as many positions into the replay buffer as were drawn from it. Returns the damage found since
    /// the last call.
    pub fn advance(&self, drawn: usize) -> impl Iterator<Item = String> {
        self.drawn.fetch_add(drawn as u64, Relaxed);
        // A wake-up may be waiting already, or have no listener.
        let _ = self.waker.try_send(());
        self.damage.try_iter()
    }
}

/// Takes games until they have `capacity` positions, or are at their end.
fn fill(
    loaded: &mut LoadedGames,
    capacity: u64,
    stop: &AtomicBool,
    report: &mut impl FnMut(DataEvent) -> Result<()>,
) -> Result<Vec<Episode>> {
    let (mut games, mut positions) = (Vec::new(), 0);
    while positions < capacity
        && let Some(item) = loaded.next()
    {
        ensure!(!stop.load(Relaxed), "stopped while reading the data");
        match item {
            Loaded::Game(episode) => {
                positions += episode.positions() as u64;
                games.push(episode);
                report(DataEvent::Reading(positions))?;
            }
            Loaded::Damage(cause) => report(DataEvent::Damage(&cause))?,
        }
    }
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
    fn read(&mut self, config: &DatasetConfig) -> LoadedGames {
        let mut sources = data::sources(&self.paths);
        sources.retain(|source| !config.follows || self.begun.insert(source.path().into()));
        sources.shuffle(&mut self.rng);
        read_filtered(
            sources.into(),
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
    damage_sender: mpsc::Sender<String>,
    hold_out: HoldOut,
}

impl Streamer {
    fn run(&self, mut loaded: LoadedGames, mut files: Files, config: &DatasetConfig) -> Option<()> {
        let filled = self.buffer.added();
        for pass in 0.. {
            let (before, listed) = (self.buffer.added(), Instant::now());
            for item in loaded {
                while self.buffer.added() - filled >= self.drawn.load(Relaxed) {
                    self.wake_ups.recv().ok()?;
                }
                match item {
                    Loaded::Game(game) if self.hold_out.contains(&game) => {}
                    Loaded::Game(game) => self.buffer.push(game, config.capacity),
                    Loaded::Damage(cause) if pass == 0 || config.follows => {
                        self.damage_sender.send(cause).ok()?
                    }
                    Loaded::Damage(_) => {}
                }
            }
            if config.follows {
                while listed.elapsed() < LISTING_INTERVAL {
                    self.wake_ups.recv().ok()?;
                }
            } else if pass > 0 && self.buffer.added() == before {
                // The files have gone, or were pipes.
                break;
            }
            loaded = files.read(config);
        }
        None
    }
}
