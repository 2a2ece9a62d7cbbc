//! `ouzel learn`: plays, trains, tests and promotes.

mod display;
mod flags;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::selfplay::play_shard;
use super::{note, values};
use crate::data::Format;
use crate::devices::BackendConfig;
use crate::learn::cluster::{self, ShardJob};
use crate::learn::{self, ClusterConfig, LearnEvent, LoopConfig, RunFolder, RunLimits, RunOrigin};
use crate::selfplay::Recipe;
use crate::teacher::RelabelConfig;
use crate::train::TrainingConfig;
use crate::util::signals;
use display::Display;
use flags::Given;

#[derive(clap::Args)]
#[command(
    after_long_help = "The defaults shown are for a run from random weights. DIR/run.toml lists a run's own."
)]
#[command(mut_arg("weights", |flag| flag.help("Network for a new run to improve [default: random weights]")))]
#[command(mut_arg("built-in", |flag| flag.help("Built-in network for a new run to improve")))]
#[command(mut_arg("backend", |flag| flag.help("Where games are played; training always needs an OpenCL device")))]
#[command(mut_arg("batch", |flag| flag.help("Samples in a training step [default: up to 4096, by a GPU's memory; else 256]")))]
#[command(mut_arg("shards", |flag| flag.requires("slurm")), mut_arg("games", |flag| flag.requires("slurm")))]
pub struct Args {
    /// The run's folder; a run that it already holds goes on with its settings
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Minutes to learn for [default: until Ctrl-C]
    #[arg(long, value_name = "X", value_parser = values::minutes)]
    minutes: Option<Duration>,
    /// Stop once the run has this many generations
    #[arg(long, value_name = "N")]
    generations: Option<u32>,
    /// Short for --preset sprint: a 128x6 network that lc0 loads, in sizes for a fast GPU
    #[arg(long, conflicts_with_all = ["weights", "preset"])]
    sprint: bool,
    /// Stored games to train on as well, of any kind that `fit` reads; with no path, none
    #[arg(long, value_name = "PATH", num_args = 0..)]
    data: Option<Vec<String>>,
    #[command(flatten)]
    origin: Given<RunOrigin>,
    #[command(flatten, next_help_heading = "Network and device")]
    device: Given<BackendConfig>,
    #[command(flatten, next_help_heading = "Learning loop")]
    learning: Given<LoopConfig>,
    #[command(flatten, next_help_heading = "Labels from another engine")]
    relabelling: Given<RelabelConfig>,
    #[command(flatten, next_help_heading = "Training")]
    training: Given<TrainingConfig>,
    #[command(flatten, next_help_heading = "Self-play")]
    self_play: Given<Recipe>,
    #[command(flatten, next_help_heading = "Cluster")]
    cluster: ClusterArgs,
}

#[derive(clap::Args)]
struct ClusterArgs {
    /// Run as jobs on a Slurm cluster, whose nodes must share the folder and this program
    #[arg(long)]
    slurm: bool,
    #[command(flatten)]
    sizes: Given<ClusterConfig>,
    /// An option for sbatch, such as --sbatch-arg=--gpus=1; may be repeated
    #[arg(long, value_name = "ARG", requires = "slurm")]
    #[arg(allow_hyphen_values = true)]
    sbatch_arg: Option<Vec<String>>,
    /// An option for the training job's sbatch alone; may be repeated
    #[arg(long, value_name = "ARG", requires = "slurm")]
    #[arg(allow_hyphen_values = true)]
    trainer_sbatch_arg: Option<Vec<String>>,
    /// Be the task that plays this shard
    #[arg(long, hide = true, requires = "slurm")]
    as_player: Option<u64>,
    /// Be the training job of a command that began when the run was this many seconds old
    #[arg(long, hide = true, requires = "slurm")]
    as_trainer: Option<f64>,
}

impl Args {
    /// The settings on the command line.
    fn flags(&self) -> toml::Table {
        let tables = [
            &self.origin.0,
            &self.device.0,
            &self.learning.0,
            &self.relabelling.0,
            &self.training.0,
            &self.self_play.0,
            &self.cluster.sizes.0,
        ];
        let mut flags: toml::Table = tables.into_iter().flat_map(Clone::clone).collect();
        flags.extend(self.sprint.then(|| ("preset".into(), "sprint".into())));
        for (flag, list) in [
            ("data", &self.data),
            ("sbatch-arg", &self.cluster.sbatch_arg),
            ("trainer-sbatch-arg", &self.cluster.trainer_sbatch_arg),
        ] {
            flags.extend(list.clone().map(|list| (flag.into(), list.into())));
        }
        flags
    }
}

pub fn run(args: Args) -> Result<()> {
    let folder = &args.folder;
    if let Some(shard) = args.cluster.as_player {
        return play(folder, shard);
    }
    let limits = RunLimits {
        time: args.minutes,
        start: Instant::now(),
        began_at: args.cluster.as_trainer,
        generations: args.generations,
    };
    let stop = signals::stop_flag()?;
    let mut display = Display::start();
    let report = &mut |event: LearnEvent| display.show(event);
    let learnt = match args.cluster.as_trainer {
        Some(_) => cluster::train(folder, limits, &stop, report),
        None if args.cluster.slurm => cluster::submit(folder, &args.flags(), limits, &stop, report),
        None => learn::run(folder, &args.flags(), limits, &stop, report),
    };
    display.finish();
    learnt?;
    let advice = RunFolder::advice(folder)?;
    Ok(writeln!(
        io::stdout(),
        "saved in {}; {advice}",
        folder.display()
    )?)
}

fn play(folder: &Path, number: u64) -> Result<()> {
    let stop = signals::stop_flag()?;
    let Some(job) = ShardJob::read(folder, number, note)? else {
        note("the shard has been trained on already");
        return Ok(());
    };
    play_shard(job.shard, Format::Native, job.flags, &stop, || {
        let opened = job.device.open()?;
        let settings = learn::limit_games_in_flight(job.settings, &*opened.backend);
        Ok((opened, settings))
    })
}
