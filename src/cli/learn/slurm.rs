//! `ouzel learn --slurm`, and the jobs that it submits.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use indicatif::HumanCount;

use super::{Args, HEADING, describe};
use crate::cli::cluster::{self, SlurmArgs, Words};
use crate::cli::fit::starting_state;
use crate::cli::selfplay::play_shard;
use crate::cli::{interrupt, note, progress};
use crate::cluster::{Crew, Script};
use crate::data::Format;
use crate::eval::choice::{BackendKind, Choice, Gpus};
use crate::learn::cluster::{News, Order, Sizes, Submitter, logs};
use crate::selfplay::Settings;
use crate::train::Setup;

#[derive(clap::Args)]
pub struct ClusterArgs {
    #[command(flatten)]
    pub common: SlurmArgs,
    /// With --slurm, the games in a generation [default: 1,000 a shard, growing to 50,000]
    #[arg(long, value_name = "N", requires = "slurm")]
    #[arg(value_parser = value_parser!(u64).range(1..=1 << 40))]
    games: Option<u64>,
    /// An option for the training job's sbatch alone; may be repeated
    #[arg(
        long,
        value_name = "ARG",
        requires = "slurm",
        allow_hyphen_values = true
    )]
    trainer_sbatch_arg: Vec<OsString>,
    /// Be the task that plays this shard
    #[arg(long, hide = true, requires = "slurm")]
    pub as_player: Option<u64>,
    /// Be the training job of a command that began when the run was so many seconds old
    #[arg(long, hide = true, requires = "slurm")]
    pub as_trainer: Option<f64>,
}

impl ClusterArgs {
    pub fn sizes(&self) -> Sizes {
        Sizes {
            shards: self.common.shards(),
            games: self.games,
        }
    }
}

pub fn submit(args: &Args) -> Result<()> {
    let stop = interrupt::flag()?;
    // A mistake is better found here than in a log.
    args.recipe.to_settings()?;
    for path in &args.data {
        (path.metadata()).with_context(|| format!("cannot read {}", path.display()))?;
    }
    let seed = args.seed.unwrap_or_else(rand::random);
    let start = || starting_state(&args.choice, args.shape, seed);
    let submitter = Submitter::open(&args.folder, seed, start)?;

    let (mut words, sbatch_args) = (job_words(args), &args.cluster.common.sbatch_arg);
    let player = Script::new(&words.0)?.numbered("--as-player=", "");
    words.optional("as-trainer", Some(submitter.earlier_seconds()));
    let trainer_args = [&sbatch_args[..], &args.cluster.trainer_sbatch_arg].concat();
    let crews = [
        Crew::of_arrays("shard", player, sbatch_args.clone()),
        Crew::of_one("trainer", Script::new(&words.0)?, trainer_args),
    ];
    note(format_args!("logs: {}", logs(&args.folder).display()));
    writeln!(io::stdout(), "{HEADING}")?;
    let counter = progress::counter("games");
    let learnt = submitter.run(crews, (args.generations, args.minutes), &stop, |news| {
        match news {
            News::Note(line) => counter.suspend(|| note(line)),
            News::Progress {
                games,
                steps,
                players,
                trainer,
            } => {
                let trainer = match (trainer.running, trainer.waiting) {
                    (0, 0) => "not needed",
                    (0, _) => "waiting",
                    _ => "running",
                };
                let (steps, players) = (HumanCount(steps), cluster::describe(players));
                counter.set_position(games);
                counter.set_message(format!(
                    "{steps} steps; shards: {players}; trainer {trainer}"
                ));
            }
            News::Generation(generation) => {
                counter.suspend(|| writeln!(io::stdout(), "{}", describe(generation)))?
            }
        }
        Ok(())
    });
    counter.finish_and_clear();
    learnt
}

fn job_words(args: &Args) -> Words {
    let mut words = Words::new("learn");
    // The dot keeps a leading dash from reading as a flag.
    let folder = match args.folder.to_string_lossy().starts_with('-') {
        true => Path::new(".").join(&args.folder),
        false => args.folder.clone(),
    };
    words.0.extend([folder.into(), "--slurm".into()]);
    words.optional("shards", Some(args.cluster.common.shards()));
    words.optional("games", args.cluster.games);
    words.optional("generations", args.generations);
    words.optional(
        "minutes",
        args.minutes.map(|time| time.as_secs_f64() / 60.0),
    );
    args.data.iter().for_each(|path| words.flag("data", path));
    words.settings(&*args.choice);
    words.settings(&*args.learning);
    words.settings(&*args.training);
    words.settings(&*args.recipe);
    words
}

pub fn play(args: &Args, number: u64) -> Result<()> {
    let stop = interrupt::flag()?;
    let play = args.recipe.to_settings()?;
    let Some(order) = Order::read(&args.folder, number, &args.learning, play)? else {
        note("the shard has been trained on already");
        return Ok(());
    };
    let choice = Choice {
        weights: Some(order.network),
        ..cluster::confined(&args.choice)
    };
    let mut flags = args.recipe.in_effect();
    flags.insert("visits".into(), order.settings.visits.to_string());
    play_shard(order.shard, Format::Native, flags, &stop, || {
        let opened = choice.open()?;
        let mut settings = Settings {
            games: u64::MAX,
            threads: choice.threads_on(false),
            ..order.settings
        };
        let needed = settings.plan(opened.backend.hints()).slots;
        settings.parallel = needed.min(args.learning.parallel);
        Ok((opened, settings))
    })
}

/// The training job's device, which must not be another job's GPU.
pub fn setup(args: &Args) -> Result<Setup> {
    let choice = Choice {
        backend: args.choice.backend,
        ..cluster::confined(&args.choice)
    };
    let setup = crate::cli::fit::setup(&choice, *args.training)?;
    let is_named = choice.backend == BackendKind::OpenCl || choice.gpu != Gpus::Auto;
    ensure!(
        !setup.device.is_gpu || is_named,
        "Slurm gave the training job no GPU; ask for one with --trainer-sbatch-arg=--gpus=1"
    );
    Ok(setup)
}
