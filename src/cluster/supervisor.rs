//! Keeps a task in Slurm's queue for each piece of work that is not done.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::slurm::{Job, Slurm};
use super::{Script, SlurmQueue};

/// The run fails once a task has ended this many times in a row with nothing to show.
const MAX_FAILURES: u32 = 4;
/// Slurm's default for the highest index allows this.
const FIRST_ARRAY_LIMIT: u64 = 1000;
/// Slurm asks that its controller be polled sparingly, so the interval grows with the run's age.
const QUEUE_INTERVALS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(15)];
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
/// A controller may be away for this long, as when it restarts.
const CONTROLLER_TIMEOUT: Duration = Duration::from_secs(600);
/// Tasks whose work is done get this long to end by themselves.
const GRACE_PERIOD: Duration = Duration::from_secs(2);
/// A little more than Slurm's default between its request to end and its kill.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(40);

/// A piece of work that is not done.
#[derive(Clone, Copy)]
pub struct PendingTask {
    pub number: u64,
    /// Grows as the work goes on.
    pub progress: u64,
}

pub enum Completion {
    Done,
    Stopped,
}

/// The tasks that run one script.
pub struct JobArray {
    /// One word.
    pub role: &'static str,
    script: Script,
    sbatch_args: Vec<OsString>,
    /// Above an array's highest index; 1 for jobs that are no arrays.
    array_limit: u64,
    attempts: HashMap<u64, Attempt>,
}

#[derive(Default)]
struct Attempt {
    /// Until its end is noticed.
    id: Option<String>,
    /// When it was submitted.
    progress: u64,
    failures: u32,
}

impl JobArray {
    pub fn new(role: &'static str, script: Script, sbatch_args: Vec<OsString>) -> JobArray {
        JobArray {
            role,
            script,
            sbatch_args,
            array_limit: FIRST_ARRAY_LIMIT,
            attempts: HashMap::new(),
        }
    }

    pub fn single(role: &'static str, script: Script, sbatch_args: Vec<OsString>) -> JobArray {
        JobArray {
            array_limit: 1,
            ..JobArray::new(role, script, sbatch_args)
        }
    }

    /// Submits as few arrays as the cluster's limits allow, which it finds by halving.
    fn submit(
        &mut self,
        mut numbers: &[u64],
        mut is_busy: bool,
        submit: impl Fn(&Job) -> Result<Vec<String>>,
    ) -> Result<()> {
        let mut room = usize::MAX;
        while let Some(&first) = numbers.first() {
            let count = numbers.partition_point(|number| number - first < self.array_limit);
            let count = count.min(room);
            let job = Job {
                role: self.role,
                script: &self.script,
                sbatch_args: &self.sbatch_args,
                numbers: &numbers[..count],
                is_array: self.array_limit > 1,
            };
            match submit(&job) {
                Ok(ids) => {
                    for (&number, id) in numbers.iter().zip(ids) {
                        self.attempts.entry(number).or_default().id = Some(id);
                    }
                    (numbers, is_busy) = (&numbers[count..], true);
                }
                Err(refusal) => {
                    let reason = refusal.to_string();
                    // As in `QOSMaxSubmitJobPerUserLimit`. There will be room when tasks end.
                    let is_full = reason.contains("SubmitJob");
                    if is_full && count > 1 {
                        room = count / 2;
                    } else if is_full && is_busy {
                        break;
                    } else if job.is_array && reason.contains("job array") {
                        self.array_limit = (numbers[count - 1] - first + 1).div_ceil(2);
                    } else {
                        return Err(refusal);
                    }
                }
            }
        }
        Ok(())
    }
}

pub struct JobSupervisor {
    slurm: Slurm,
    start: Instant,
    next_poll: Instant,
    awake_since: Instant,
    /// Whether the run has had a task in the queue. Until then every complaint of Slurm's is final.
    is_established: bool,
    failing_since: Option<Instant>,
    /// Those for a wait that the user has been told.
    reasons: HashSet<String>,
    /// Lines for the user, which the caller takes.
    pub notes: Vec<String>,
}

impl JobSupervisor {
    /// `run` is a file or folder that belongs to this run alone. Tasks that an earlier process
    /// submitted for it are taken over.
    pub fn new(run: &Path, logs: &Path) -> Result<JobSupervisor> {
        let start = Instant::now();
        Ok(JobSupervisor {
            slurm: Slurm::new(run, logs)?,
            start,
            next_poll: start,
            awake_since: start,
            is_established: false,
            failing_since: None,
            reasons: HashSet::new(),
            notes: Vec::new(),
        })
    }

    /// Runs `work`, and however that ends, returns only when the run's tasks have ended too.
    pub fn supervise(mut self, work: impl FnOnce(&mut Self) -> Result<Completion>) -> Result<()> {
        let outcome = work(&mut self);
        let is_done = matches!(outcome, Ok(Completion::Done));
        let cancelled = self.cancel_all(if is_done {
            GRACE_PERIOD
        } else {
            Duration::ZERO
        });
        outcome.and(cancelled)
    }

    /// The queue, if it is time to ask. What the tasks have done must be read after it, or one that
    /// ends in between would seem to have failed.
    pub fn poll_queue(&mut self) -> Result<Option<SlurmQueue>> {
        if Instant::now() < self.next_poll {
            return Ok(None);
        }
        let queue = self.slurm.queue();
        let [shortest, longest] = QUEUE_INTERVALS;
        self.next_poll = Instant::now() + (self.start.elapsed() / 30).clamp(shortest, longest);
        let queue = self.tolerate(queue)?;
        for task in queue
            .iter()
            .flat_map(SlurmQueue::live)
            .filter(|it| it.is_held_up())
        {
            let (role, id, reason) = (&task.role, &task.id, &task.reason);
            if task.can_never_start() {
                bail!(
                    "job {id} ({role}) can never start, for Slurm's reason {reason}; change its --sbatch-arg"
                );
            } else if self.reasons.insert(reason.clone()) {
                self.notes.push(format!(
                    "job {id} ({role}) waits, for Slurm's reason {reason}"
                ));
            }
        }
        Ok(queue)
    }

    /// Submits a task for each piece of work, in rising order, that has none. Fails if one keeps failing.
    pub fn submit_missing(
        &mut self,
        jobs: &mut JobArray,
        pending: &[PendingTask],
        queue: &SlurmQueue,
    ) -> Result<()> {
        let live = queue.live().filter(|task| task.role == jobs.role);
        let live: HashMap<_, _> = live.map(|task| (task.number, &task.id)).collect();
        let mut earlier = std::mem::take(&mut jobs.attempts);
        let mut missing = Vec::new();
        for &PendingTask { number, progress } in pending {
            let mut attempt = earlier.remove(&number).unwrap_or(Attempt {
                progress,
                ..Attempt::default()
            });
            if let Some(&id) = live.get(&number) {
                attempt.id = Some(id.clone());
            } else {
                self.record_failure(
                    jobs.role,
                    PendingTask { number, progress },
                    &mut attempt,
                    queue,
                )?;
                missing.push(number);
            }
            jobs.attempts.insert(number, attempt);
        }
        let submitted = jobs.submit(&missing, queue.live().next().is_some(), |job| {
            self.slurm.submit(job)
        });
        if submitted.is_ok() && !pending.is_empty() {
            (self.is_established, self.failing_since) = (true, None);
        }
        self.tolerate(submitted).map(drop)
    }

    /// Counts a failure for an attempt whose task has left its work undone.
    fn record_failure(
        &mut self,
        role: &str,
        work: PendingTask,
        attempt: &mut Attempt,
        queue: &SlurmQueue,
    ) -> Result<()> {
        let Some(id) = attempt.id.take() else {
            return Ok(());
        };
        let task = queue.0.iter().find(|task| task.id == id);
        let state = task.map_or("GONE", |task| &task.state);
        if work.progress > attempt.progress {
            attempt.failures = 0;
        } else if state != "PREEMPTED" {
            attempt.failures += 1;
        }
        attempt.progress = work.progress;
        let number = work.number;
        let log = self.slurm.log(&id);
        let ending = format!("{role} {number} (job {id}) ended unfinished, as {state}");
        if attempt.failures >= MAX_FAILURES {
            let quote = last_line(&log).map(|line| format!(", which ends with\n{line}"));
            bail!(
                "{ending}, and has failed {MAX_FAILURES} times in a row; see {}{}",
                log.display(),
                quote.unwrap_or_default()
            );
        }
        self.notes.push(format!("{ending}; submitting it again"));
        Ok(())
    }

    /// Asks the array's tasks to save their work and end.
    pub fn release(&mut self, jobs: &mut JobArray, queue: &SlurmQueue) -> Result<()> {
        jobs.attempts.clear();
        let tasks = queue.live().filter(|task| task.role == jobs.role);
        let cancelled = self.slurm.cancel(tasks);
        self.tolerate(cancelled).map(drop)
    }

    /// Sleeps at least four times as long as the caller has worked, to spare the file system.
    pub fn pause(&mut self, stop: &AtomicBool) {
        let end = Instant::now() + SHORTEST_PAUSE.max(4 * self.awake_since.elapsed());
        while Instant::now() < end && !stop.load(Ordering::Relaxed) {
            thread::sleep(SHORTEST_PAUSE / 4);
        }
        self.awake_since = Instant::now();
    }

    fn tolerate<T>(&mut self, answer: Result<T>) -> Result<Option<T>> {
        let error = match answer {
            Ok(answer) => return Ok(Some(answer)),
            Err(error) => error,
        };
        let is_new = self.failing_since.is_none();
        let since = *self.failing_since.get_or_insert_with(Instant::now);
        if !self.is_established || since.elapsed() > CONTROLLER_TIMEOUT {
            return Err(error);
        }
        if is_new {
            self.notes.push(format!("{error:#}; trying again"));
        }
        Ok(None)
    }

    fn cancel_all(&self, grace: Duration) -> Result<()> {
        let start = Instant::now();
        let mut is_cancelled = false;
        while start.elapsed() < CANCEL_TIMEOUT {
            let queue = self.slurm.queue()?;
            let is_all_waiting = queue.live().all(|task| task.state == "PENDING");
            if queue.live().next().is_none() {
                break;
            }
            if !is_cancelled && (is_all_waiting || start.elapsed() >= grace) {
                self.slurm.cancel(queue.live())?;
                is_cancelled = true;
            }
            thread::sleep(SHORTEST_PAUSE.max(start.elapsed() / 4));
        }
        Ok(())
    }
}

fn last_line(log: &Path) -> Option<String> {
    let mut file = File::open(log).ok()?;
    let mut tail = Vec::new();
    let start = file.metadata().ok()?.len().saturating_sub(2000);
    file.seek(SeekFrom::Start(start)).ok()?;
    file.read_to_end(&mut tail).ok()?;
    let tail = String::from_utf8_lossy(&tail);
    tail.trim().lines().last().map(String::from)
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    /// The jobs that a cluster accepts beside a trainer, given why it refuses one after a number of tasks.
    fn accepted(
        numbers: &[u64],
        refusal: impl Fn(&Job, usize) -> Option<&'static str>,
    ) -> Result<Vec<Vec<u64>>> {
        let mut array = JobArray::new("shard", Script::new(&[])?, Vec::new());
        let jobs = RefCell::new(Vec::<Vec<u64>>::new());
        array.submit(numbers, true, |job| {
            let queued = jobs.borrow().iter().map(Vec::len).sum();
            if let Some(reason) = refusal(job, queued) {
                bail!(reason);
            }
            jobs.borrow_mut().push(job.numbers.to_vec());
            Ok(job.numbers.iter().map(u64::to_string).collect())
        })?;
        Ok(jobs.into_inner())
    }

    #[test]
    fn arrays_shrink_to_what_the_cluster_takes() {
        const TOO_LARGE: &str = "Invalid job array specification";
        let numbers = [0, 1, 2, 5, 7, 4000];
        let jobs = accepted(&numbers, |_, _| None).unwrap();
        assert_eq!(jobs, [&[0, 1, 2, 5, 7][..], &[4000]]);
        let span = |job: &Job| job.numbers[job.numbers.len() - 1] - job.numbers[0];
        let jobs = accepted(&numbers, |job, _| (span(job) >= 4).then_some(TOO_LARGE)).unwrap();
        assert_eq!(jobs, [&[0, 1, 2][..], &[5, 7], &[4000]]);
        let jobs = accepted(&numbers, |job, _| job.is_array.then_some(TOO_LARGE)).unwrap();
        assert_eq!(jobs, numbers.map(|number| [number]));

        let capped = |job: &Job, queued| {
            (queued + job.numbers.len() > 3).then_some("QOSMaxSubmitJobPerUserLimit")
        };
        assert_eq!(accepted(&numbers, capped).unwrap(), [&[0, 1][..], &[2]]);
        assert!(accepted(&numbers, |_, _| Some("Invalid partition")).is_err());
    }
}
