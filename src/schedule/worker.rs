//! One thread of the batch scheduler. It has its own slots and queues, and shares only the
//! evaluators' caches with the others.

use std::collections::VecDeque;
use std::mem;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::SyncSender;
use std::time::Instant;

use anyhow::Result;

use super::batch::{JobQueue, PROGRESS_INTERVAL, SlotOutputs, WorkerMessage};
use super::{BatchScheduler, Slot, Work};
use crate::eval::{EvalError, EvalParams, Queue};
use crate::search::{Minibatch, Selector};
use crate::util::memory::OutOfMemory;

/// Bounds a batch when the searches are very long. Otherwise a minibatch's size depends on its own
/// tree alone, so a search is the same whichever others share its batches.
const MAX_MINIBATCH: u32 = 256;

/// A slot with its job, for which a minibatch is always gathered.
struct Task<S> {
    slot: S,
    job: u64,
    minibatch: Minibatch,
}

/// A queue, with the tasks whose minibatches it carries.
struct SharedBatch {
    queue: Queue,
    evaluator: usize,
    /// How many of the thread's queues belong to this evaluator.
    siblings: usize,
    /// The positions at which the batch is sent.
    size: usize,
    /// The size that suits the backend, by which the mate solver's work is measured.
    full_batch: u32,
    tasks: Vec<usize>,
}

pub(super) struct Worker<'a, S: Slot> {
    scheduler: &'a BatchScheduler<'a>,
    jobs: &'a JobQueue,
    messages: &'a SyncSender<WorkerMessage<S::Output>>,
    tasks: Vec<Task<S>>,
    /// For each evaluator, the tasks that wait for a queue, longest first.
    ready: Vec<VecDeque<usize>>,
    /// How many tasks have a job.
    running: usize,
    selector: Box<Selector>,
    /// What has not been reported yet.
    work: Work,
}

impl<'a, S: Slot> Worker<'a, S> {
    pub fn new(
        scheduler: &'a BatchScheduler,
        jobs: &'a JobQueue,
        messages: &'a SyncSender<WorkerMessage<S::Output>>,
    ) -> Worker<'a, S> {
        Worker {
            scheduler,
            jobs,
            messages,
            tasks: Vec::new(),
            ready: vec![VecDeque::new(); scheduler.evaluators.len()],
            running: 0,
            selector: Box::new(Selector::new()),
            work: Work::default(),
        }
    }

    /// `batch` is the positions in a batch, or 0 for what suits each backend.
    pub fn run(
        &mut self,
        slots: impl Iterator<Item = Result<S, OutOfMemory>>,
        batch: usize,
    ) -> Result<()> {
        let mut batches = self.open_batches(batch)?;
        for (task, slot) in slots.enumerate() {
            self.tasks.push(Task {
                slot: slot?,
                job: 0,
                minibatch: Minibatch::default(),
            });
            if self.begin_job(task) && self.gather(task) {
                self.waiting_line(task).push_back(task);
            }
        }
        let mut reported = Instant::now();
        for turn in (0..batches.len()).cycle() {
            self.collect(&mut batches[turn])?;
            if !self.is_stopping() {
                self.submit(&mut batches[turn])?;
            }
            self.work.usage += batches[turn].queue.take_usage();
            let is_over = (self.running == 0 || self.is_stopping())
                && batches.iter().all(|batch| batch.tasks.is_empty());
            if is_over || reported.elapsed() >= PROGRESS_INTERVAL / 4 {
                reported = Instant::now();
                let work = mem::take(&mut self.work);
                self.send(WorkerMessage::Work(work));
            }
            if is_over {
                break;
            }
        }
        Ok(())
    }

    /// The evaluators share the batches that a thread should keep in flight.
    fn open_batches(&self, size: usize) -> Result<Vec<SharedBatch>, EvalError> {
        let evaluators = self.scheduler.evaluators;
        let mut batches = Vec::new();
        for (index, evaluator) in evaluators.iter().enumerate() {
            let hints = evaluator.hints();
            let siblings = hints.streams.div_ceil(evaluators.len());
            for _ in 0..siblings {
                batches.push(SharedBatch {
                    queue: evaluator.queue()?,
                    evaluator: index,
                    siblings,
                    size: if size > 0 { size } else { hints.batch },
                    full_batch: hints.batch.min(super::threads::MAX_MINIBATCH) as u32,
                    tasks: Vec::new(),
                });
            }
        }
        Ok(batches)
    }

    fn is_stopping(&self) -> bool {
        self.scheduler.stop.load(Relaxed) || self.jobs.is_closed.load(Relaxed)
    }

    fn send(&self, message: WorkerMessage<S::Output>) {
        if self.messages.send(message).is_err() {
            self.jobs.close();
        }
    }

    /// The tasks that wait for the same evaluator as `task`.
    fn waiting_line(&mut self, task: usize) -> &mut VecDeque<usize> {
        let last = self.ready.len() - 1;
        &mut self.ready[self.tasks[task].slot.evaluator().min(last)]
    }

    /// Gives a task the run's next job, and returns whether there was one.
    fn begin_job(&mut self, task: usize) -> bool {
        let Some(job) = self.jobs.take() else {
            return false;
        };
        self.tasks[task].job = job;
        self.tasks[task].slot.begin(job);
        self.running += 1;
        true
    }

    /// Fills a batch from its share of the tasks, so that a few jobs keep every queue busy.
    fn submit(&mut self, batch: &mut SharedBatch) -> Result<(), EvalError> {
        let share = self.running.div_ceil(batch.siblings);
        let queue = &mut batch.queue;
        // Each minibatch brings its own parameters.
        queue.clear(&EvalParams::default());
        // Searches that the cache serves in full must not hold a batch back for ever.
        for _ in 0..8 * batch.size {
            if queue.waiting() >= batch.size || batch.tasks.len() >= share {
                break;
            }
            let Some(task) = self.ready[batch.evaluator].pop_front() else {
                break;
            };
            let before = queue.waiting();
            let Task {
                slot, minibatch, ..
            } = &mut self.tasks[task];
            slot.searcher().enqueue(minibatch, queue);
            slot.searcher().solve_mates(minibatch, batch.full_batch);
            if queue.waiting() > before {
                batch.tasks.push(task);
            } else if self.apply(task, queue) {
                self.waiting_line(task).push_front(task);
            }
        }
        queue.submit()
    }

    fn collect(&mut self, batch: &mut SharedBatch) -> Result<(), EvalError> {
        if !batch.tasks.is_empty() {
            batch.queue.collect()?;
        }
        for task in batch.tasks.drain(..) {
            if self.apply(task, &batch.queue) {
                self.waiting_line(task).push_back(task);
            }
        }
        Ok(())
    }

    /// Applies a task's minibatch, and returns whether it has another.
    fn apply(&mut self, task: usize, queue: &Queue) -> bool {
        let Task {
            slot, minibatch, ..
        } = &mut self.tasks[task];
        self.work.visits += u64::from(minibatch.visits());
        slot.searcher().apply(minibatch, queue);
        self.gather(task)
    }

    /// Gathers a task's next minibatch, in its next search or job if need be. Returns whether there
    /// was one.
    fn gather(&mut self, task: usize) -> bool {
        loop {
            let Task {
                slot,
                job,
                minibatch,
            } = &mut self.tasks[task];
            if !slot.searcher().is_done() {
                slot.searcher()
                    .gather(minibatch, &mut self.selector, MAX_MINIBATCH);
                return true;
            }
            self.work.positions += 1;
            let mut outputs = Vec::new();
            let finished = (!slot.advance(&mut outputs)).then_some(*job);
            if finished.is_some() || !outputs.is_empty() {
                let sent = Instant::now();
                self.send(WorkerMessage::Outputs(SlotOutputs {
                    outputs,
                    finished,
                    sent,
                }));
            }
            if finished.is_some() {
                self.running -= 1;
                if !self.begin_job(task) {
                    return false;
                }
            }
        }
    }
}
