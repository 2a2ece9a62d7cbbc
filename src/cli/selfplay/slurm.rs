//! `ouzel selfplay --slurm`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::time::Instant;

use anyhow::{Result, ensure};
use indicatif::HumanCount;

use super::Args;
use super::shard::{format_name, join, stopped};
use crate::cli::{note, progress};
use crate::cluster::{DEFAULT_SHARDS, JobArgs, JobArray, MAX_SHARDS, Script};
use crate::selfplay::{ShardedRun, SlurmRun};
use crate::util::signals;

#[derive(clap::Args)]
pub struct SlurmArgs {
    /// Run as jobs on a Slurm cluster, whose nodes must share the folder and this program
    #[arg(long)]
    pub slurm: bool,
    /// With --slurm, the tasks in a job array
    #[arg(long, value_name = "N", requires = "slurm", default_value_t = DEFAULT_SHARDS)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=MAX_SHARDS))]
    shards: u64,
    /// An option for sbatch, such as --sbatch-arg=--gpus=1; may be repeated
    #[arg(long, value_name = "ARG", requires = "slurm")]
    #[arg(allow_hyphen_values = true)]
    sbatch_arg: Vec<OsString>,
}

pub fn run(args: &Args) -> Result<()> {
    let stop = signals::stop_flag()?;
    // A mistake is better found here than in a log.
    args.play.recipe.to_config(note)?;
    let run = join(args, args.cluster.shards)?;
    let script = task_script(args, &run)?;
    let jobs = JobArray::new("shard", script, args.cluster.sbatch_arg.clone());
    let mut slurm_run = SlurmRun::new(&run);
    let earlier = slurm_run.saved;
    note(format_args!(
        "seed: {}; games saved: {earlier} of {}; logs: {}",
        run.seed,
        run.games,
        slurm_run.logs().display()
    ));

    let bar = progress::bar(run.games, "games").with_position(earlier);
    bar.reset_eta();
    let start = Instant::now();
    let mut speed = None;
    let played = slurm_run.play(jobs, &stop, |now, notes| {
        for line in notes {
            bar.suspend(|| note(line));
        }
        let hours = start.elapsed().as_secs_f64() / 3600.0;
        let hourly = (now.saved.saturating_sub(earlier) as f64 / hours) as u64;
        let hourly = speed.insert(HumanCount(hourly));
        bar.set_position(now.saved);
        bar.set_message(format!("tasks: {}; {hourly} games an hour", now.tasks));
    });
    bar.finish_and_clear();
    played?;

    let saved = slurm_run.saved;
    ensure!(saved == run.games, stopped(saved, run.games));
    let out = &mut io::stdout();
    writeln!(out, "saved in: {}", args.out.display())?;
    writeln!(out, "games: {saved}, of which {} are new", saved - earlier)?;
    if let Some(speed) = speed {
        writeln!(out, "speed: {speed} games an hour")?;
    }
    Ok(())
}

fn task_script(args: &Args, run: &ShardedRun) -> Result<Script> {
    let mut words = JobArgs::new("selfplay");
    words.flag("out", &args.out);
    words.flag("format", format_name(args.format));
    words.optional("games", args.games);
    words.optional("seed", Some(run.seed));
    words.optional("parallel", args.play.parallel);
    words.optional("batch", args.play.batch);
    words.settings(&*args.backend_config);
    words.settings(&*args.play.recipe);
    Ok(Script::new(&words.0)?.numbered("--shard=", &format!("/{}", run.shards)))
}
