//! The user's command: it keeps the trainer and the open shards in Slurm's queue.

use std::ffi::OsString;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::manifest::{self, RunManifest};
use crate::cluster::{
    Completion, JobArgs, JobArray, JobSupervisor, PendingTask, Script, TaskCounts,
};
use crate::learn::start::{Run, RunLocation};
use crate::learn::{LearnEvent, LearnReporter, Progress, RunFolder, RunLimits};
use crate::util::file;

/// A trainer with nothing to do makes way after this long, if no player can start.
const IDLE_TRAINER_TIMEOUT: Duration = Duration::from_secs(10);

/// Runs the loop in `folder` as jobs, until the run has its generations, the trainer has had its
/// time, or `stop` is set. No job is left behind.
pub fn submit(
    folder: &Path,
    flags: &toml::Table,
    limits: RunLimits,
    stop: &AtomicBool,
    report: LearnReporter,
) -> Result<()> {
    let run = prepare(folder, flags, report)?;
    let [mut players, mut trainer] = jobs(folder, &run, limits)?;
    let logs = manifest::logs(folder);
    report(LearnEvent::Note(&format!("logs: {}", logs.display())))?;
    report(LearnEvent::Started)?;

    let deadline = limits
        .time
        .map(|time| run.history.seconds + time.as_secs_f64());
    let is_over = |manifest: &RunManifest| {
        limits.generations_left(manifest.generations) == 0
            || deadline.is_some_and(|deadline| manifest.is_time_up(deadline))
    };
    let first = RunManifest::read(folder)?;
    let mut reported = Reported {
        generations: run.history.generations.len(),
        damage: first.iter().flat_map(|old| old.damage.clone()).collect(),
    };
    let mut playing = TaskCounts::default();
    let mut training = TaskCounts::default();
    let mut idle_since = None;
    let work = |supervisor: &mut JobSupervisor| {
        while !stop.load(Relaxed) {
            let queue = supervisor.poll_queue()?;
            let manifest = RunManifest::read(folder)?;
            let mut backlog = Backlog::of(folder, manifest.as_ref());
            // Only a trainer can plan by this command's flags.
            backlog.needs_trainer |= manifest == first;
            if let Some(manifest) = &manifest {
                reported.catch_up(folder, manifest, report)?;
            }
            if let Some(queue) = queue {
                playing = queue.counts(players.role);
                training = queue.counts(trainer.role);
                let is_over = manifest.as_ref().is_some_and(is_over);
                if !is_over {
                    let trainers = backlog.needs_trainer.then_some(backlog.training);
                    supervisor.submit_missing(&mut trainer, trainers.as_slice(), &queue)?;
                    supervisor.submit_missing(&mut players, &backlog.shards, &queue)?;
                } else if training.running == 0 || idle_since.is_some_and(is_long) {
                    return Ok(Completion::Done);
                }
                let players_are_stuck = playing.running == 0 && playing.waiting > 0;
                let is_idle = is_over || !backlog.needs_trainer && players_are_stuck;
                let is_in_the_way = training.running > 0 && is_idle;
                idle_since = is_in_the_way.then(|| idle_since.unwrap_or_else(Instant::now));
                if idle_since.is_some_and(is_long) {
                    supervisor.release(&mut trainer, &queue)?;
                }
            }
            for note in supervisor.notes.drain(..) {
                report(LearnEvent::Note(&note))?;
            }
            let trainer_status = match (training.running, training.waiting) {
                (0, 0) => "not needed",
                (0, _) => "waiting",
                _ => "running",
            };
            report(LearnEvent::Progress(Progress {
                games: backlog.games,
                steps: manifest.map_or(0, |manifest| manifest.steps),
                status: format!("shards: {playing}; trainer {trainer_status}"),
            }))?;
            supervisor.pause(stop);
        }
        Ok(Completion::Stopped)
    };
    JobSupervisor::new(folder, &logs)?.supervise(work)?;
    let last = RunManifest::read(folder)?;
    last.map_or(Ok(()), |last| reported.catch_up(folder, &last, report))
}

/// Makes the folder hold the run, with the settings that its jobs are to read.
fn prepare(path: &Path, flags: &toml::Table, report: LearnReporter) -> Result<Run> {
    // The trainer of an earlier command may hold the folder's lock.
    let folder = match manifest::logs(path).exists() {
        true => RunFolder::try_open(path)?,
        false => Some(RunFolder::open(path)?),
    };
    let run = Run::find(path, flags, RunLocation::Cluster, report)?;
    // A mistake is better found here than in a log.
    let config = &run.config;
    ensure!(
        config.relabelling.engine.is_none(),
        "--engine works only on one machine; give --engine= to go on without it"
    );
    config.load_self_play(report)?;
    let inputs = config.data.iter().map(Path::new);
    inputs
        .chain(config.origin.teacher.as_deref())
        .try_for_each(file::ensure_exists)?;
    if let Some(folder) = folder {
        run.store(&folder)?;
    } else {
        ensure!(
            !run.has_grown,
            "the network cannot grow while a job is training it"
        );
        RunFolder::replace_config(path, config)?;
    }
    Ok(run)
}

/// The players and the trainer.
fn jobs(folder: &Path, run: &Run, limits: RunLimits) -> Result<[JobArray; 2]> {
    let mut args = JobArgs::new("learn");
    // The dot keeps a leading dash from reading as a flag.
    let folder = match folder.to_string_lossy().starts_with('-') {
        true => Path::new(".").join(folder),
        false => folder.into(),
    };
    args.0.extend([folder.into(), "--slurm".into()]);
    let player = Script::new(&args.0)?.numbered("--as-player=", "");
    args.optional("generations", limits.generations);
    args.optional("minutes", limits.time.map(|time| time.as_secs_f64() / 60.0));
    args.optional("as-trainer", Some(run.history.seconds));

    let cluster = &run.config.cluster;
    let for_all = cluster.sbatch_args.iter().map(OsString::from);
    let for_trainer = for_all
        .clone()
        .chain(cluster.trainer_sbatch_args.iter().map(Into::into));
    Ok([
        JobArray::new("shard", player, for_all.collect()),
        JobArray::single("trainer", Script::new(&args.0)?, for_trainer.collect()),
    ])
}

fn is_long(idle_since: Instant) -> bool {
    idle_since.elapsed() >= IDLE_TRAINER_TIMEOUT
}

/// The work that is left, by a manifest and the shards' tallies.
struct Backlog {
    games: u64,
    shards: Vec<PendingTask>,
    training: PendingTask,
    needs_trainer: bool,
}

impl Backlog {
    fn of(folder: &Path, manifest: Option<&RunManifest>) -> Backlog {
        let games = manifest.map_or(0, |manifest| manifest.games);
        let mut backlog = Backlog {
            games,
            shards: Vec::new(),
            training: PendingTask {
                number: 0,
                progress: games + manifest.map_or(0, |manifest| manifest.generations as u64),
            },
            needs_trainer: manifest.is_none_or(|manifest| {
                manifest.shard_plan.open.is_empty() || manifest.shard_plan.due().is_some()
            }),
        };
        for (number, shard) in manifest.iter().flat_map(|manifest| manifest.shards(folder)) {
            let progress = shard.saved();
            backlog.games += progress;
            // A folder that is gone has been emptied since the manifest was read.
            if progress == shard.size() || !shard.folder.exists() {
                backlog.needs_trainer = true;
            } else {
                backlog.shards.push(PendingTask { number, progress });
            }
        }
        backlog
    }
}

/// What the user has been told already.
struct Reported {
    generations: usize,
    damage: Vec<String>,
}

impl Reported {
    fn catch_up(
        &mut self,
        folder: &Path,
        manifest: &RunManifest,
        report: LearnReporter,
    ) -> Result<()> {
        for line in &manifest.damage {
            if !self.damage.contains(line) {
                report(LearnEvent::Note(self.damage.push_mut(line.clone())))?;
            }
        }
        if manifest.generations > self.generations {
            let history = RunFolder::history(folder)?.unwrap_or_default();
            for generation in history.generations.iter().skip(self.generations) {
                self.generations += 1;
                report(LearnEvent::Generation(generation))?;
            }
        }
        Ok(())
    }
}
