//! Games from the shards that a cluster's tasks have finished.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};

use super::manifest::{self, RunManifest};
use super::shard_plan::GenerationSize;
use super::shards::{self, OpenShard};
use crate::data::{Format, Provenance, Writer};
use crate::learn::RunFolder;
use crate::learn::game_source::{GameSource, PlayTotals, RECEIVE_TIMEOUT, SourceEvent};
use crate::learn::gating::GAMES_PER_GATE_GAME;
use crate::learn::history::History;
use crate::learn::plan::Plan;
use crate::net::{Bits, Network};
use crate::util::file;

/// After this long without games the job gives its GPU back. The submitter may be dead.
const LONGEST_WAIT: Duration = Duration::from_secs(600);
/// The lines of damage that a manifest repeats.
const DAMAGE_KEPT: usize = 20;

pub struct ShardGames {
    plan: Arc<Plan>,
    folder: PathBuf,
    games_folder: PathBuf,
    /// `None` once it has been stopped.
    reader: Option<ShardReader>,
    /// The reader has been told of the shards below this number.
    next_announced: u64,
    damage: Vec<String>,
    last_games: Instant,
    /// Whether something has come that the manifest does not show yet.
    is_manifest_stale: bool,
    finished_deadline: Option<f64>,
}

/// The thread that reads shards, one ahead of the loop. It ends when its channels close.
struct ShardReader {
    announcer: Sender<OpenShard>,
    events: Receiver<SourceEvent>,
    thread: JoinHandle<Result<()>>,
}

impl ShardGames {
    pub fn start(plan: Arc<Plan>, folder: &RunFolder, history: &mut History) -> Result<ShardGames> {
        // Self-play on one machine may have saved games after its last checkpoint.
        let provenance = Provenance {
            seed: plan.seed,
            ..Provenance::default()
        };
        let writer = Writer::create(&folder.games(), Format::Native, provenance)?;
        history.next_game = history.next_game.max(writer.next_index());

        let (announcer, announced) = mpsc::channel();
        let (sender, events) = mpsc::sync_channel(0);
        let threads = plan.setup.threads;
        let thread = thread::spawn(move || shards::read_when_finished(announced, sender, threads));
        Ok(ShardGames {
            plan,
            folder: folder.path().into(),
            games_folder: folder.games(),
            reader: Some(ShardReader {
                announcer,
                events,
                thread,
            }),
            next_announced: 0,
            damage: Vec::new(),
            last_games: Instant::now(),
            is_manifest_stale: false,
            finished_deadline: None,
        })
    }
}

impl GameSource for ShardGames {
    fn receive(&mut self) -> Result<SourceEvent> {
        let reader = self.reader.as_ref().context("the reader has stopped")?;
        let event = match reader.events.recv_timeout(RECEIVE_TIMEOUT) {
            Ok(event) => event,
            // The submitter must learn that there is nothing left to do.
            Err(RecvTimeoutError::Timeout) if self.is_manifest_stale => {
                return Ok(SourceEvent::Idle);
            }
            Err(RecvTimeoutError::Timeout) if self.last_games.elapsed() < LONGEST_WAIT => {
                return Ok(SourceEvent::Nothing);
            }
            Err(_) => return Ok(SourceEvent::End),
        };
        if let SourceEvent::Damage(causes) = &event {
            self.damage.extend_from_slice(causes);
            self.damage
                .drain(..self.damage.len().saturating_sub(DAMAGE_KEPT));
        }
        self.is_manifest_stale = true;
        Ok(event)
    }

    fn close_batch(&mut self, shard: u64, history: &mut History) {
        history
            .shard_plan
            .get_or_insert_default()
            .close_shard(shard);
        self.last_games = Instant::now();
    }

    fn complete_generation(&self, history: &History, _: &PlayTotals) -> Option<u64> {
        history.shard_plan.as_ref()?.due()
    }

    fn plan_ahead(&mut self, history: &mut History, has_ended_generation: bool) {
        let config = &self.plan.config;
        let by_gating = config
            .learning
            .gate_games
            .map(|games| GAMES_PER_GATE_GAME * games);
        let sizes = GenerationSize {
            shards: config.cluster.shards,
            games: config.cluster.games.or(by_gating),
        };
        let left = self.plan.limits.generations_left(history.generations.len());
        let shard_plan = history.shard_plan.get_or_insert_default();
        if has_ended_generation {
            shard_plan.close_generation();
        }
        history.next_game = shard_plan.plan(sizes, left, history.next_game);
    }

    /// Brings the rest of the folder into line with the checkpoint.
    fn publish(&mut self, network: Network, history: &History, steps: u64) -> Result<()> {
        let manifest = RunManifest {
            shard_plan: history.shard_plan.clone().unwrap_or_default(),
            seed: history.seed,
            generations: history.generations.len(),
            visits: self.plan.visits(history.positions),
            seconds: history.seconds,
            finished_deadline: self.finished_deadline,
            games: history.games,
            steps,
            damage: self.damage.clone(),
        };
        let open = manifest.shards(&self.folder);
        let new: Vec<_> = open
            .filter(|(number, _)| *number >= self.next_announced)
            .collect();
        let path = manifest.network(&self.folder, network.shape());
        let parents = [manifest::shards(&self.folder), path.with_file_name("")];
        for folder in parents
            .iter()
            .chain(new.iter().map(|(_, shard)| &shard.folder))
        {
            fs::create_dir_all(folder)
                .with_context(|| format!("cannot write to {}", folder.display()))?;
        }
        if !path.exists() {
            file::replace(&path, &network.to_file(Bits::Sixteen)?)?;
        }
        manifest.write(&self.folder)?;
        self.is_manifest_stale = false;
        for (number, shard) in new {
            self.next_announced = number + 1;
            let open = OpenShard {
                number,
                shard,
                value_mix: self.plan.value_mix(history.positions),
            };
            // A reader that has failed is found out when its next shard is awaited.
            let _ = self
                .reader
                .as_ref()
                .map(|reader| reader.announcer.send(open));
        }
        shards::move_closed(&self.folder, &manifest, &self.games_folder)
            .with_context(|| format!("cannot move games to {}", self.games_folder.display()))
    }

    fn note_time_up(&mut self, deadline: f64) {
        self.finished_deadline = Some(deadline);
    }

    fn stop(&mut self) -> Result<()> {
        let Some(reader) = self.reader.take() else {
            return Ok(());
        };
        drop((reader.announcer, reader.events));
        let joined = reader.thread.join();
        joined.map_err(|_| anyhow!("the reader of shards crashed"))?
    }
}
