//! Keeps a task in Slurm's queue for each shard of a run that lacks games.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Result;

use super::ShardedRun;
use crate::cluster::{Completion, JobArray, JobSupervisor, PendingTask, TaskCounts};

pub struct SlurmRun<'a> {
    run: &'a ShardedRun,
    /// The shards that lack games, each with the games that it has.
    unfinished: BTreeMap<u64, u64>,
    /// The games in all shards, as of the last look.
    pub saved: u64,
    pub tasks: TaskCounts,
}

impl SlurmRun<'_> {
    pub fn new(run: &ShardedRun) -> SlurmRun<'_> {
        let mut slurm_run = SlurmRun {
            run,
            unfinished: (0..run.shards).map(|number| (number, 0)).collect(),
            saved: 0,
            tasks: TaskCounts::default(),
        };
        slurm_run.count_saved();
        slurm_run
    }

    pub fn logs(&self) -> PathBuf {
        self.run.metadata_folder().join("logs")
    }

    /// Returns once every game is saved or `stop` is set, and no task is left. After each look at
    /// the shards, `report` gets the run and any new lines for the user.
    pub fn play(
        &mut self,
        mut jobs: JobArray,
        stop: &AtomicBool,
        mut report: impl FnMut(&SlurmRun, Vec<String>),
    ) -> Result<()> {
        if self.unfinished.is_empty() {
            return Ok(());
        }
        let supervisor = JobSupervisor::new(&self.run.manifest_file(), &self.logs())?;
        supervisor.supervise(|supervisor| {
            while !stop.load(Relaxed) {
                let queue = supervisor.poll_queue()?;
                self.count_saved();
                if let Some(queue) = queue {
                    let task = |(&number, &progress)| PendingTask { number, progress };
                    let pending: Vec<_> = self.unfinished.iter().map(task).collect();
                    self.tasks = queue.counts(jobs.role);
                    supervisor.submit_missing(&mut jobs, &pending, &queue)?;
                }
                report(self, std::mem::take(&mut supervisor.notes));
                if self.unfinished.is_empty() {
                    return Ok(Completion::Done);
                }
                supervisor.pause(stop);
            }
            Ok(Completion::Stopped)
        })?;
        // Tasks that are cancelled save their games.
        self.count_saved();
        Ok(())
    }

    /// A finished shard is not read again.
    fn count_saved(&mut self) {
        let mut missing = 0;
        self.unfinished.retain(|&number, saved| {
            let shard = self.run.shard(number);
            *saved = shard.saved();
            missing += shard.size() - *saved;
            *saved < shard.size()
        });
        self.saved = self.run.games - missing;
    }
}
