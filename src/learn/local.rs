//! Games from self-play on this machine, which takes up new weights in the middle of its games.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use shakmaty::KnownOutcome;

use super::folder::PLAYER;
use super::game_source::{GameBatch, GameSource, PlayTotals, RECEIVE_TIMEOUT, SourceEvent};
use super::gating::{self, GAMES_PER_GATE_GAME};
use super::history::History;
use super::hot_swap::HotSwap;
use super::plan::Plan;
use super::{RunFolder, openings};
use crate::backend::Backend;
use crate::chess::mix;
use crate::data::{Format, GameRecord, Provenance, Writer};
use crate::eval::Evaluator;
use crate::net::Network;
use crate::selfplay::{self, SelfPlayConfig, SelfPlayEvent};
use crate::teacher;
use crate::train::Episode;
use crate::util::setting::Settings;
use crate::util::sync::lock;

/// Self-play pauses while `batch / SAMPLES_PER_WAITING_GAME` games wait for training. They hold
/// about 40 batches' worth of positions.
const SAMPLES_PER_WAITING_GAME: usize = 2;
/// The weights are updated after this share of the time so far, within these limits.
const UPDATE_SHARE: f64 = 0.02;
const UPDATE_PERIODS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(30)];
/// A period is at least this many times as long as the last update took.
const UPDATE_COST_FACTOR: u32 = 20;
/// Progress slows, and a match that comes too soon costs more than it tells. So a generation takes
/// this share of the run so far, within limits.
const GENERATION_SHARE: f64 = 0.15;
/// For a new network, and for a trained one.
const SHORTEST_GENERATION_SECONDS: [f64; 2] = [10.0, 90.0];
const LONGEST_GENERATION_SECONDS: f64 = 600.0;

pub struct LocalGames {
    plan: Arc<Plan>,
    folder: PathBuf,
    first_game: u64,
    positions: u64,
    /// Each is `None` until it is needed: at the first weights, and at the first wait for games.
    network: Option<(HotSwap, Arc<Evaluator>)>,
    running: Option<(Receiver<GameBatch>, JoinHandle<Result<()>>)>,
    stop: Arc<AtomicBool>,
    start: Instant,
    next_update: Instant,
}

impl LocalGames {
    pub fn new(plan: Arc<Plan>, folder: &RunFolder, history: &History) -> LocalGames {
        LocalGames {
            plan,
            folder: folder.games(),
            first_game: history.next_game,
            positions: history.positions,
            network: None,
            running: None,
            stop: Arc::default(),
            start: Instant::now(),
            next_update: Instant::now(),
        }
    }

    fn spawn(&self) -> Result<(Receiver<GameBatch>, JoinHandle<Result<()>>)> {
        let plan = self.plan.clone();
        let (_, evaluator) = self.network.as_ref().context("self-play has no network")?;
        let mut settings = plan.config.self_play.in_effect();
        if plan.config.relabelling.engine.is_some() {
            settings.extend(plan.config.relabelling.describe());
        }
        let provenance = Provenance {
            player: PLAYER.into(),
            network_sha256: None,
            seed: plan.seed,
            settings,
        };
        let writer = Writer::create(&self.folder, Format::Native, provenance)?;
        let (sender, batches) = mpsc::sync_channel(plan.setup.batch() / SAMPLES_PER_WAITING_GAME);
        let producer = Producer {
            evaluator: evaluator.clone(),
            first_game: self.first_game.max(writer.next_index()),
            positions: self.positions.into(),
            writer: Mutex::new(writer),
            stop: self.stop.clone(),
            sender,
            plan,
        };
        let thread = thread::Builder::new().name("self-play".into());
        Ok((batches, thread.spawn(|| producer.run())?))
    }
}

impl GameSource for LocalGames {
    fn receive(&mut self) -> Result<SourceEvent> {
        let (batches, _) = match &self.running {
            Some(running) => running,
            None => self.running.insert(self.spawn()?),
        };
        Ok(match batches.recv_timeout(RECEIVE_TIMEOUT) {
            Ok(batch) => SourceEvent::Games(batch),
            Err(RecvTimeoutError::Timeout) => SourceEvent::Nothing,
            Err(RecvTimeoutError::Disconnected) => SourceEvent::End,
        })
    }

    fn close_batch(&mut self, game: u64, history: &mut History) {
        history.next_game = history.next_game.max(game + 1);
    }

    fn complete_generation(&self, history: &History, totals: &PlayTotals) -> Option<u64> {
        let shortest = SHORTEST_GENERATION_SECONDS[usize::from(history.is_fine_tuning)];
        let seconds = GENERATION_SHARE * history.seconds;
        let seconds = seconds.clamp(shortest, LONGEST_GENERATION_SECONDS);
        let is_old_enough = totals.since.elapsed().as_secs_f64() >= seconds
            || self.plan.config.learning.gate_games.is_some();
        let games = GAMES_PER_GATE_GAME * gating::match_size(&self.plan, totals.games);
        (is_old_enough && totals.games >= games && totals.steps > 0).then_some(totals.games)
    }

    fn wants_weights(&self) -> bool {
        Instant::now() >= self.next_update
    }

    fn publish(&mut self, network: Network, _: &History, _: u64) -> Result<()> {
        if self.stop.load(Relaxed) {
            return Ok(());
        }
        let begun = Instant::now();
        let format = network.format;
        let backend = self.plan.setup.open(network)?;
        if let Some((hot_swap, evaluator)) = &self.network {
            hot_swap.set(backend);
            evaluator.clear_cache();
            let [shortest, longest] = UPDATE_PERIODS;
            let period = self
                .start
                .elapsed()
                .mul_f64(UPDATE_SHARE)
                .clamp(shortest, longest);
            self.next_update = begun + period.max(UPDATE_COST_FACTOR * begun.elapsed());
        } else {
            let settings = settings(&self.plan, self.plan.self_play.visits, &*backend);
            let cache_bytes = settings.cache_bytes(backend.hints());
            let hot_swap = HotSwap::new(backend);
            let evaluator = Evaluator::new(Arc::new(hot_swap.clone()), format, cache_bytes)?;
            self.network = Some((hot_swap, evaluator.into()));
        }
        Ok(())
    }

    fn stop(&mut self) -> Result<()> {
        self.stop.store(true, Relaxed);
        let Some((batches, thread)) = self.running.take() else {
            return Ok(());
        };
        drop(batches);
        thread.join().map_err(|_| anyhow!("self-play crashed"))?
    }
}

fn settings(plan: &Plan, visits: u32, backend: &dyn Backend) -> SelfPlayConfig {
    let settings = SelfPlayConfig {
        games: u64::MAX,
        seed: plan.seed,
        visits,
        // The rest of the cores train, sample and save games.
        threads: plan.setup.threads - plan.setup.threads / 6,
        parallel: plan.config.learning.parallel,
        ..plan.self_play.clone()
    };
    limit_games_in_flight(settings, backend)
}

/// Plays no more games at once than fill the backend, since with more each reaches training later.
pub fn limit_games_in_flight(
    mut settings: SelfPlayConfig,
    backend: &dyn Backend,
) -> SelfPlayConfig {
    let most = std::mem::take(&mut settings.parallel);
    settings.parallel = settings.plan(backend.hints()).slots.min(most);
    settings
}

/// The thread that plays, and sends each game to the folder and to the loop.
struct Producer {
    plan: Arc<Plan>,
    evaluator: Arc<Evaluator>,
    first_game: u64,
    /// The run's, those that wait for training included.
    positions: AtomicU64,
    writer: Mutex<Writer>,
    sender: SyncSender<GameBatch>,
    stop: Arc<AtomicBool>,
}

impl Producer {
    fn run(self) -> Result<()> {
        let threads = self.plan.setup.threads;
        let deliver = |record| self.deliver(record);
        let relabelling = &self.plan.config.relabelling;
        let played = teacher::relabel_some(relabelling, threads, &self.stop, deliver, |submit| {
            self.play(submit)
        });
        let writer = self
            .writer
            .into_inner()
            .unwrap_or_else(PoisonError::into_inner);
        played.and(writer.finish())
    }

    fn play(&self, submit: &dyn Fn(GameRecord) -> Result<()>) -> Result<()> {
        let plan = &*self.plan;
        let visits = || plan.visits(self.positions.load(Relaxed));
        let mut next_game = self.first_game;
        while !self.stop.load(Relaxed) {
            let given = &plan.self_play.openings;
            let seed = mix(plan.seed, next_game);
            let settings = SelfPlayConfig {
                first_game: next_game,
                openings: openings::for_self_play(given, &plan.config.learning, seed),
                ..settings(plan, visits(), self.evaluator.backend())
            };
            let is_over = AtomicBool::new(false);
            selfplay::play(&self.evaluator, &settings, &is_over, |event| {
                if let SelfPlayEvent::Game(record) = event {
                    next_game = next_game.max(record.index + 1);
                    submit(record)?;
                }
                is_over.fetch_or(
                    self.stop.load(Relaxed) || visits() != settings.visits,
                    Relaxed,
                );
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Waits while the loop is behind, which leaves the device to training.
    fn deliver(&self, record: GameRecord) -> Result<()> {
        let episode = Episode::new(&record, self.plan.value_mix(self.positions.load(Relaxed)));
        let positions = episode.as_ref().map_or(0, Episode::positions);
        self.positions.fetch_add(positions as u64, Relaxed);
        let batch = GameBatch {
            episodes: episode.into_iter().collect(),
            games: 1,
            draws: (record.result == Some(KnownOutcome::Draw)).into(),
            number: record.index,
        };
        lock(&self.writer).write(record)?;
        // Once the loop has stopped, games are only saved.
        let _ = self.sender.send(batch);
        Ok(())
    }
}
