//! `ouzel selfplay --slurm`: keeps a task in the queue for each shard that lacks games.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use anyhow::{Result, ensure};
use indicatif::HumanCount;

use super::Args;
use super::shard::{format_name, join, stopped};
use crate::cli::{interrupt, note, progress};
use crate::cluster::JobArgs;
use crate::cluster::{Completion, JobArray, JobSupervisor, PendingTask, Script, TaskCounts};
use crate::selfplay::ShardedRun;

pub fn run(args: &Args) -> Result<()> {
    let stop = interrupt::flag()?;
    // A mistake is better found here than in a log.
    args.play.recipe.to_config(note)?;
    let run = join(args, args.cluster.shards())?;
    let script = task_script(args, &run)?;
    let mut jobs = JobArray::new("shard", script, args.cluster.sbatch_arg.clone());
    let logs = run.metadata_folder().join("logs");
    let mut unfinished: BTreeMap<_, _> = (0..run.shards).map(|number| (number, 0)).collect();
    let earlier = run.count_saved(&mut unfinished);
    let start = Instant::now();
    let hourly = |saved: u64| {
        let hours = start.elapsed().as_secs_f64() / 3600.0;
        HumanCount((saved.saturating_sub(earlier) as f64 / hours) as u64)
    };
    note(format_args!(
        "seed: {}; games saved: {earlier} of {}; logs: {}",
        run.seed,
        run.games,
        logs.display()
    ));
    let bar = progress::bar(run.games, "games").with_position(earlier);
    bar.reset_eta();
    let (mut counts, mut speed) = (TaskCounts::default(), None);
    let work = |supervisor: &mut JobSupervisor| {
        while !stop.load(Relaxed) {
            let queue = supervisor.poll_queue()?;
            let saved = run.count_saved(&mut unfinished);
            let need = |(&number, &progress)| PendingTask { number, progress };
            let pending: Vec<_> = unfinished.iter().map(need).collect();
            if pending.is_empty() {
                speed = Some(hourly(saved));
                return Ok(Completion::Done);
            }
            if let Some(queue) = queue {
                counts = queue.counts(jobs.role);
                supervisor.submit_missing(&mut jobs, &pending, &queue)?;
            }
            (supervisor.notes.drain(..)).for_each(|line| bar.suspend(|| note(line)));
            bar.set_position(saved);
            let tasks = counts;
            bar.set_message(format!("tasks: {tasks}; {} games an hour", hourly(saved)));
            supervisor.pause(&stop);
        }
        Ok(Completion::Stopped)
    };
    let supervised = match earlier < run.games {
        true => JobSupervisor::new(&run.manifest_file(), &logs).and_then(|new| new.supervise(work)),
        false => Ok(()),
    };
    bar.finish_and_clear();
    supervised?;
    let saved = run.count_saved(&mut unfinished);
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
