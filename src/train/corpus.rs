//! Reads games from files into a window, and keeps it turning if they do not all fit or more come.

use std::collections::HashSet;
use std::iter::Flatten;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;

use super::{Episode, Setup, ValueMix, Window};
use crate::data::{self, Chunks, Item, Source};

/// One game in so many is held out.
const HOLD_OUT_PERIOD: u64 = 64;
/// Fewer held-out games say too little to be worth their loss.
const MIN_HELD_OUT_GAMES: usize = 8;
/// Readers hand over so many games at a time. One by one, they would spend their time on the channel.
const BUNDLE: usize = 64;
/// Bundles that may wait between the readers and the window.
const BACKLOG: usize = 16;
/// Followed folders are listed at most this often.
const LISTING_INTERVAL: Duration = Duration::from_secs(1);

/// What a reader finds.
pub enum Find {
    Game(Episode),
    /// Where data is damaged, and how. Only a file's first fault is told.
    Damage(String),
}

/// What some readers find. Dropping it ends their threads.
pub type Finds = Flatten<mpsc::IntoIter<Vec<Find>>>;

/// Reads each source once, on several threads, in about the order given.
pub fn read(sources: Arc<[Source]>, value_mix: ValueMix, threads: usize) -> Finds {
    let (sender, finds) = mpsc::sync_channel(BACKLOG);
    let next = Arc::new(AtomicUsize::new(0));
    for _ in 0..threads.clamp(1, sources.len().max(1)) {
        let (sources, sender, next) = (sources.clone(), sender.clone(), next.clone());
        thread::spawn(move || {
            while let Some(source) = sources.get(next.fetch_add(1, Relaxed))
                && read_source(source, value_mix, &sender).is_ok()
            {}
        });
    }
    finds.into_iter().flatten()
}

/// Fails only when nobody listens any more.
fn read_source(
    source: &Source,
    value_mix: ValueMix,
    sender: &SyncSender<Vec<Find>>,
) -> Result<(), ()> {
    let mut bundle = Vec::new();
    let skipped = source.scan(Chunks::AsGames, |entry| {
        let find = match entry.item {
            Item::Game(game) => Episode::new(&game, value_mix).map(Find::Game),
            Item::Damage(cause) => Some(Find::Damage(format!("{}: {cause}", entry.place))),
            Item::File { .. } | Item::Record { .. } => None,
        };
        bundle.extend(find);
        if bundle.len() < BUNDLE {
            return Ok(());
        }
        sender.send(std::mem::take(&mut bundle)).map_err(drop)
    })?;
    let complaint = |name| Find::Damage(format!("{name}: not training data"));
    bundle.extend(skipped.into_iter().map(complaint));
    sender.send(bundle).map_err(drop)
}

pub struct CorpusPlan {
    /// The window's size in positions.
    pub capacity: u64,
    pub value_mix: ValueMix,
    pub holds_out: bool,
    /// Whether to read each file once, and then those that appear later.
    pub follows: bool,
    pub threads: usize,
    pub seed: u64,
}

impl CorpusPlan {
    pub fn new(setup: &Setup, holds_out: bool, seed: u64) -> CorpusPlan {
        CorpusPlan {
            capacity: setup.training.window,
            value_mix: setup.training.value_mix,
            holds_out,
            follows: false,
            threads: setup.threads,
            seed,
        }
    }
}

/// The games of some files, split into those to train on and those held out.
pub struct Corpus {
    pub training: Arc<Window>,
    /// Empty if there are too few games.
    pub held_out: Arc<Window>,
    /// Whether more games wait than the window holds.
    pub is_streaming: bool,
    drawn: Arc<AtomicU64>,
    /// Wakes the stream when more has been drawn, and ends it when dropped.
    bell: SyncSender<()>,
    damage: Receiver<String>,
}

impl Corpus {
    /// Returns once the window is full or the data is at its end. `watch` sees the positions so far
    /// and any damage; an error from it ends the reading.
    pub fn open(
        paths: &[PathBuf],
        plan: CorpusPlan,
        mut watch: impl FnMut(u64, Option<&str>) -> Result<()>,
    ) -> Result<Corpus> {
        for path in paths {
            path.metadata()
                .with_context(|| format!("cannot read {}", path.display()))?;
        }
        let mut files = Files {
            paths: paths.into(),
            begun: HashSet::new(),
            rng: Xoshiro256PlusPlus::seed_from_u64(plan.seed),
        };
        let mut finds = files.read(&plan);
        let (mut games, mut positions) = (Vec::new(), 0);
        while positions < plan.capacity
            && let Some(find) = finds.next()
        {
            match find {
                Find::Game(episode) => {
                    positions += episode.positions() as u64;
                    games.push(episode);
                    watch(positions, None)?;
                }
                Find::Damage(cause) => watch(positions, Some(&cause))?,
            }
        }
        if games.is_empty() {
            bail!("the data has no position to train on");
        }

        // The threads deliver in any order, and a seed is to give the same run every time.
        games.sort_by_key(Episode::key);
        let spared = games.iter().filter(|&game| is_held_out(game)).count();
        let holds_out = plan.holds_out && (MIN_HELD_OUT_GAMES..games.len()).contains(&spared);
        let (training, held_out) = (Arc::<Window>::default(), Arc::<Window>::default());
        for game in games {
            let window = if holds_out && is_held_out(&game) {
                &held_out
            } else {
                &training
            };
            window.push(game, u64::MAX);
        }

        let (complaints, damage) = mpsc::channel();
        let (bell, rung) = mpsc::sync_channel(1);
        let stream = Stream {
            window: training.clone(),
            drawn: Arc::default(),
            rung,
            complaints,
            holds_out,
        };
        let corpus = Corpus {
            training,
            held_out,
            is_streaming: positions >= plan.capacity,
            bell,
            drawn: stream.drawn.clone(),
            damage,
        };
        if corpus.is_streaming || plan.follows {
            thread::Builder::new()
                .name("stream".into())
                .spawn(move || stream.run(finds, files, &plan))?;
        }
        Ok(corpus)
    }

    /// Lets as many positions into the window as were drawn from it. Returns the damage found since
    /// the last call.
    pub fn advance(&self, drawn: usize) -> impl Iterator<Item = String> {
        self.drawn.fetch_add(drawn as u64, Relaxed);
        // It may be ringing already, or have no listener.
        let _ = self.bell.try_send(());
        self.damage.try_iter()
    }
}

fn is_held_out(game: &Episode) -> bool {
    game.key().is_multiple_of(HOLD_OUT_PERIOD)
}

/// The files under some paths.
struct Files {
    paths: Vec<PathBuf>,
    /// Those of earlier passes, if they are not to be read again.
    begun: HashSet<PathBuf>,
    rng: Xoshiro256PlusPlus,
}

impl Files {
    /// Starts a pass over them, in a new order.
    fn read(&mut self, plan: &CorpusPlan) -> Finds {
        let mut sources = data::sources(&self.paths);
        sources.retain(|source| !plan.follows || self.begun.insert(source.path().into()));
        sources.shuffle(&mut self.rng);
        read(sources.into(), plan.value_mix, plan.threads)
    }
}

/// Turns the window over, pass after pass, until the corpus is dropped.
struct Stream {
    window: Arc<Window>,
    drawn: Arc<AtomicU64>,
    rung: Receiver<()>,
    complaints: mpsc::Sender<String>,
    holds_out: bool,
}

impl Stream {
    fn run(&self, mut finds: Finds, mut files: Files, plan: &CorpusPlan) -> Option<()> {
        let filled = self.window.added();
        for pass in 0.. {
            let (before, listed) = (self.window.added(), Instant::now());
            for find in finds {
                while self.window.added() - filled >= self.drawn.load(Relaxed) {
                    self.rung.recv().ok()?;
                }
                match find {
                    Find::Game(game) if self.holds_out && is_held_out(&game) => {}
                    Find::Game(game) => self.window.push(game, plan.capacity),
                    Find::Damage(cause) if pass == 0 || plan.follows => {
                        self.complaints.send(cause).ok()?
                    }
                    Find::Damage(_) => {}
                }
            }
            if plan.follows {
                while listed.elapsed() < LISTING_INTERVAL {
                    self.rung.recv().ok()?;
                }
            } else if pass > 0 && self.window.added() == before {
                // The files have gone, or were pipes.
                break;
            }
            finds = files.read(plan);
        }
        None
    }
}
