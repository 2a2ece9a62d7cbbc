//! The learning loop on a Slurm cluster. Its processes share nothing but the run's folder.
//!
//! | Process | Does |
//! |---|---|
//! | [`train`], one job | runs the loop on the finished shards, and plans new ones |
//! | [`ShardJob`], a task for each shard | plays it with the newest network |
//! | [`submit`], the user's command | keeps those in Slurm's queue, and reports |

mod manifest;
mod shard_plan;
mod shards;
mod source;
mod submitter;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

pub(super) use shard_plan::ShardPlan;
pub use submitter::submit;

use super::game_source::{GameSource, RECEIVE_TIMEOUT};
use super::plan::Plan;
use super::start::Run;
use super::training_loop;
use super::{LearnReporter, RunConfig, RunFolder, RunLimits, openings};
use crate::chess::mix;
use crate::cluster::confined;
use crate::data::Shard;
use crate::devices::BackendConfig;
use crate::selfplay::SelfPlayConfig;
use crate::train::TrainingSetup;
use manifest::RunManifest;
use source::ShardGames;

fn stored_config(folder: &Path) -> Result<RunConfig> {
    RunFolder::config(folder)?.with_context(|| no_run(folder))
}

fn no_run(folder: &Path) -> String {
    format!("{} holds no run on a cluster", folder.display())
}

/// The training job.
pub fn train(
    path: &Path,
    mut limits: RunLimits,
    interrupt: &AtomicBool,
    report: LearnReporter,
) -> Result<()> {
    // The last job may have been given up with its node, and still hold the lock for a while.
    let folder = loop {
        match RunFolder::try_open(path)? {
            Some(folder) => break folder,
            None if interrupt.load(Relaxed) => return Ok(()),
            None => thread::sleep(RECEIVE_TIMEOUT),
        }
    };
    limits.start = Instant::now();
    let (state, history) = RunFolder::load(path)?.with_context(|| no_run(path))?;
    let mut run = Run {
        config: stored_config(path)?,
        state,
        history,
        has_grown: false,
    };
    let setup = training_setup(&run.config)?;
    let plan = Arc::new(Plan::new(&run, setup, limits, report)?);
    let extra = plan.read_data(interrupt, report)?;
    folder.ensure_best(&run.state)?;
    let mut source = ShardGames::start(plan.clone(), &folder, &mut run.history)?;
    source.plan_ahead(&mut run.history, false);
    folder.save(&run.state, &run.history)?;
    training_loop::learn(&plan, &folder, run, extra, source, interrupt, report)
}

/// The training job's device, which must not be another job's GPU.
fn training_setup(config: &RunConfig) -> Result<TrainingSetup> {
    let device = BackendConfig {
        backend: config.device.backend,
        ..confined(&config.device)
    };
    let setup = TrainingSetup::new(&device, config.training)?;
    ensure!(
        !setup.device.is_gpu || device.names_device(),
        "Slurm gave the training job no GPU; ask for one with --trainer-sbatch-arg=--gpus=1"
    );
    Ok(setup)
}

/// What a task of self-play is to do.
pub struct ShardJob {
    pub shard: Shard,
    /// Its network is the newest when the task starts, however long it has waited in the queue.
    pub device: BackendConfig,
    /// Its `parallel` is the most games in flight.
    pub settings: SelfPlayConfig,
    /// For the files of games.
    pub flags: BTreeMap<String, String>,
}

impl ShardJob {
    /// `None` if the shard has been trained on already.
    pub fn read(folder: &Path, number: u64, note: impl FnMut(String)) -> Result<Option<ShardJob>> {
        let config = stored_config(folder)?;
        let manifest = RunManifest::read(folder)?.with_context(|| no_run(folder))?;
        let Some((_, shard)) = manifest.shards(folder).find(|(other, _)| *other == number) else {
            return Ok(None);
        };
        let shape = config.origin.shape.with_context(|| no_run(folder))?;
        let device = BackendConfig {
            weights: Some(manifest.network(folder, shape)),
            heads: Default::default(),
            ..confined(&config.device)
        };
        let given = config.self_play.to_config(note)?;
        let seed = mix(manifest.seed, shard.games.start);
        let settings = SelfPlayConfig {
            games: u64::MAX,
            seed: manifest.seed,
            visits: manifest.visits,
            openings: openings::for_self_play(&given.openings, &config.learning, seed),
            threads: device.threads_on(false),
            parallel: config.learning.parallel,
            ..given
        };
        let mut flags = config.self_play.in_effect();
        flags.insert("visits".into(), manifest.visits.to_string());
        Ok(Some(ShardJob {
            shard,
            device,
            settings,
            flags,
        }))
    }
}
