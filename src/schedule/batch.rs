//! Many searches on each thread, in shared batches: the side that the caller sees.
//!
//! A run is a list of numbered jobs, such as games. Outputs are buffered until a later self-check
//! of the devices passes. After a fault, every job whose last output has not been passed on runs
//! again from its start.

use std::collections::{BTreeSet, VecDeque};
use std::ops::{AddAssign, ControlFlow};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Error, Result};

use super::worker::Worker;
use super::{BatchPlan, Workload};
use crate::eval::{EvalError, Evaluator, Usage};
use crate::search::Searcher;
use crate::util::memory::OutOfMemory;
use crate::util::sync::{catch_panic, lock};

pub(super) const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
/// Output that has waited this long for a check among the jobs' batches gets one of its own.
const LONGEST_HOLD: Duration = Duration::from_secs(1);
/// Messages that may wait for the caller before the threads do.
const BACKLOG: usize = 1024;

/// Runs one job at a time, as a series of searches.
pub trait Slot {
    type Output: Send;

    /// Starts the first search of a job. Jobs are numbered from 0, and after a device's fault a
    /// number may come again.
    fn begin(&mut self, job: u64);

    /// The search in progress.
    fn searcher(&mut self) -> &mut Searcher;

    /// The index of the evaluator that this search needs, if the run has more than one.
    fn evaluator(&self) -> usize {
        0
    }

    /// Takes the result of a search that is done. Returns whether it has started another; if not,
    /// the job is over.
    fn advance(&mut self, outputs: &mut Vec<Self::Output>) -> bool;
}

/// The work of all jobs, finished or not.
#[derive(Clone, Copy, Debug, Default)]
pub struct Work {
    /// Searches that are done.
    pub positions: u64,
    pub visits: u64,
    pub usage: Usage,
}

impl AddAssign for Work {
    fn add_assign(&mut self, other: Work) {
        self.positions += other.positions;
        self.visits += other.visits;
        self.usage += other.usage;
    }
}

pub enum BatchEvent<T> {
    Output(T),
    /// The work so far. It comes up to ten times a second, as long as batches finish.
    Progress(Work),
}

pub struct BatchScheduler<'a> {
    /// The searches that need the same one share its batches.
    pub evaluators: &'a [&'a Evaluator],
    pub workload: Workload,
    pub stop: &'a AtomicBool,
}

/// What a slot has put out after one search.
pub(super) struct SlotOutputs<T> {
    pub outputs: Vec<T>,
    /// The job's number, if it is over.
    pub finished: Option<u64>,
    pub sent: Instant,
}

pub(super) enum WorkerMessage<T> {
    Outputs(SlotOutputs<T>),
    Work(Work),
    Failure(Error),
}

#[derive(Default)]
struct JobNumbers {
    next: u64,
    /// Begun, and not yet passed on in full.
    open: BTreeSet<u64>,
    /// To be begun again.
    lost: BTreeSet<u64>,
}

/// Hands out the jobs to the threads.
#[derive(Default)]
pub(super) struct JobQueue {
    count: u64,
    numbers: Mutex<JobNumbers>,
    /// Ends the threads.
    pub is_closed: AtomicBool,
}

impl JobQueue {
    pub fn take(&self) -> Option<u64> {
        let mut numbers = lock(&self.numbers);
        let number = numbers.lost.pop_first().unwrap_or(numbers.next);
        (number < self.count).then(|| {
            numbers.next = numbers.next.max(number + 1);
            numbers.open.insert(number);
            number
        })
    }

    pub fn close(&self) {
        self.is_closed.store(true, Relaxed);
    }

    /// Has the jobs that were begun and not passed on begin again.
    fn reopen(&self) {
        let numbers = &mut *lock(&self.numbers);
        numbers.lost.append(&mut numbers.open);
        self.is_closed.store(false, Relaxed);
    }
}

/// What the calling thread keeps from fault to fault.
struct Reporter<'a, T> {
    on_event: &'a mut dyn FnMut(BatchEvent<T>) -> Result<ControlFlow<()>>,
    total: Work,
    /// Whether `on_event` has asked for the end.
    is_done: bool,
}

impl<T> Reporter<'_, T> {
    fn pass_on(&mut self, event: BatchEvent<T>) -> Result<()> {
        self.is_done |= (self.on_event)(event)?.is_break();
        Ok(())
    }
}

impl BatchScheduler<'_> {
    /// Runs until every job is finished, `stop` is set or `on_event` breaks. That is called on the
    /// calling thread, and gets all sound output, even if an evaluator fails or a thread panics.
    pub fn run<S: Slot>(
        &self,
        new_slot: impl Fn() -> Result<S, OutOfMemory> + Sync,
        mut on_event: impl FnMut(BatchEvent<S::Output>) -> Result<ControlFlow<()>>,
    ) -> Result<Work> {
        let jobs = &JobQueue {
            count: self.workload.jobs,
            ..JobQueue::default()
        };
        let mut reporter = Reporter {
            on_event: &mut on_event,
            total: Work::default(),
            is_done: false,
        };
        loop {
            let epochs: Vec<_> = self.evaluators.iter().map(|it| it.recover()).collect();
            let (plan, batch) = self.plan(&epochs);
            let failure = thread::scope(|scope| {
                // Leaving this closure early drops the receiver, which ends the threads.
                let (sender, messages) = mpsc::sync_channel(BACKLOG);
                for index in 0..plan.threads {
                    let sender = sender.clone();
                    let slots = (0..(plan.slots + index) / plan.threads).map(|_| new_slot());
                    let work = move || {
                        let run = || Worker::new(self, jobs, &sender).run(slots, batch);
                        if let Err(error) = catch_panic(run) {
                            jobs.close();
                            // The caller may have failed first.
                            let _ = sender.send(WorkerMessage::Failure(error));
                        }
                    };
                    thread::Builder::new()
                        .name("searches".into())
                        .spawn_scoped(scope, work)?;
                }
                drop(sender);
                self.receive(&messages, &epochs, jobs, &mut reporter)
            })?;
            let has_faulted = self.has_faulted(&epochs);
            if let Some(error) = failure.filter(|error| !(has_faulted && error.is::<EvalError>())) {
                return Err(error);
            }
            if !has_faulted || reporter.is_done || self.stop.load(Relaxed) {
                return Ok(reporter.total);
            }
            jobs.reopen();
        }
    }

    /// With the size of a batch, or 0 for what suits each backend.
    fn plan(&self, epochs: &[u64]) -> (BatchPlan, usize) {
        let mut hints = self.evaluators[0].hints();
        let mut workload = self.workload;
        if epochs[0] > 0 && !hints.on_device {
            // The CPU has taken over, and would need hours for as many jobs as suit a device.
            workload.parallel = workload.parallel.min(workload.threads * hints.batch);
            workload.batch = workload.batch.min(hints.batch);
        }
        // Where a thread has one stream, each evaluator adds another that jobs must fill.
        hints.batch *= self.evaluators.len().div_ceil(hints.streams);
        (workload.plan(hints), workload.batch)
    }

    /// Passes on what the threads send until they have ended, and returns their first failure.
    fn receive<T>(
        &self,
        messages: &Receiver<WorkerMessage<T>>,
        epochs: &[u64],
        jobs: &JobQueue,
        reporter: &mut Reporter<T>,
    ) -> Result<Option<Error>> {
        let mut buffered = VecDeque::new();
        let mut failure = None;
        let mut reported = Instant::now();
        loop {
            let message = messages.recv_timeout(PROGRESS_INTERVAL);
            let is_over = matches!(message, Err(RecvTimeoutError::Disconnected));
            let is_progress_due = message.is_ok() && reported.elapsed() >= PROGRESS_INTERVAL;
            match message {
                Ok(WorkerMessage::Outputs(outputs)) => buffered.push_back(outputs),
                Ok(WorkerMessage::Work(work)) => reporter.total += work,
                Ok(WorkerMessage::Failure(error)) => failure = failure.or(Some(error)),
                Err(_) => {}
            }
            while let Some(&SlotOutputs { sent, .. }) = buffered.front() {
                let is_verified = self
                    .each(epochs)
                    .all(|(it, epoch)| it.has_verified(epoch, sent));
                if self.has_faulted(epochs) {
                    buffered.clear();
                    jobs.close();
                } else if let Some(checked) = buffered.pop_front_if(|_| is_verified) {
                    for output in checked.outputs {
                        reporter.pass_on(BatchEvent::Output(output))?;
                    }
                    if let Some(job) = checked.finished {
                        lock(&jobs.numbers).open.remove(&job);
                    }
                } else if is_over || sent.elapsed() >= LONGEST_HOLD {
                    self.evaluators.iter().for_each(|it| it.verify());
                } else {
                    break;
                }
            }
            if is_progress_due {
                reported = Instant::now();
                reporter.pass_on(BatchEvent::Progress(reporter.total))?;
            }
            if is_over {
                return Ok(failure);
            }
            if reporter.is_done {
                jobs.close();
            }
        }
    }

    fn each(&self, epochs: &[u64]) -> impl Iterator<Item = (&Evaluator, u64)> {
        self.evaluators.iter().copied().zip(epochs.iter().copied())
    }

    fn has_faulted(&self, epochs: &[u64]) -> bool {
        self.each(epochs).any(|(it, epoch)| it.epoch() != epoch)
    }
}
