//! Reinforcement learning by self-play, as in AlphaZero, with the gating of AlphaGo Zero.
//!
//! There is one loop, in `training_loop`. It takes games from a source, puts them into a replay
//! buffer, trains on a fixed number of samples for each new position, and ends each generation
//! with a match against the best network. The source is self-play on this machine (`local`), or the
//! shards that a cluster's jobs have played (`cluster`).
//!
//! A run is a folder. `start` finds its [`RunConfig`], from a preset, the stored file and the flags.

pub mod cluster;
mod config;
mod events;
mod folder;
mod game_source;
mod gating;
mod history;
mod hot_swap;
mod learner;
mod local;
mod openings;
mod plan;
mod settings;
mod start;
mod training_loop;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::Result;

pub use config::RunConfig;
pub use events::{LearnEvent, LearnReporter, Progress};
pub use folder::RunFolder;
pub use history::Generation;
pub use local::limit_games_in_flight;
pub use plan::RunLimits;
pub use settings::{ClusterConfig, LoopConfig, RunOrigin};

/// Learns on this machine until a limit is reached or `interrupt` is set. `flags` override the
/// settings of the run in `folder`, or those of a new one's preset.
pub fn run(
    folder: &Path,
    flags: &toml::Table,
    limits: RunLimits,
    interrupt: &AtomicBool,
    report: LearnReporter,
) -> Result<()> {
    let folder = RunFolder::open(folder)?;
    let run = start::Run::find(folder.path(), flags, start::RunLocation::Local, report)?;
    let setup = crate::train::TrainingSetup::new(&run.config.device, run.config.training)?;
    let plan = Arc::new(plan::Plan::new(&run, setup, limits, report)?);
    let extra = plan.read_data(interrupt, report)?;
    if run.has_grown {
        // A network that is too large for the device must not replace the checkpoint.
        plan.setup.trainer(run.state.clone(), interrupt)?;
    }
    run.store(&folder)?;
    let source = local::LocalGames::new(plan.clone(), &folder, &run.history);
    training_loop::learn(&plan, &folder, run, extra, source, interrupt, report)
}
