//! The network's own output for positions, in full precision and without the cache.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};
use std::thread;

use anyhow::Result;
use shakmaty::{Move, Position};

use super::batch_of;
use crate::backend::{Backend, BackendError, Outputs, Stream, Values, repeat_until_verified};
use crate::chess::Game;
use crate::encode::InputFormat;
use crate::util::sync::lock;

pub struct RawOutput {
    pub values: Values,
    /// Every legal move with its probability, likeliest first.
    pub policy: Vec<(Move, f32)>,
}

/// Threads that work on batches, each with a stream of its own.
pub struct BatchWorkers {
    backend: Arc<dyn Backend>,
    most_workers: usize,
    /// Kept from call to call, because a stream's first batch allocates its buffers.
    idle_streams: Mutex<Vec<Box<dyn Stream>>>,
}

/// A batch and its index.
type Job<B> = (usize, Arc<B>);

impl BatchWorkers {
    pub fn new(backend: Arc<dyn Backend>, threads: usize) -> BatchWorkers {
        BatchWorkers {
            most_workers: threads * backend.hints().streams,
            backend,
            idle_streams: Mutex::default(),
        }
    }

    /// Joins the results of `work` on each batch, in order, once a self-check has followed them.
    /// The calling thread takes the batches from the iterator while the workers run.
    pub fn map<B: Send + Sync, T: Send>(
        &self,
        batches: impl Iterator<Item = B>,
        work: impl Fn(&B, &mut dyn Stream) -> Result<Vec<T>> + Sync,
    ) -> Result<Vec<T>> {
        let mut fresh = batches.map(Arc::new).enumerate().fuse();
        // After a device's fault these run again.
        let mut begun = Vec::new();
        repeat_until_verified(&*self.backend, || {
            let again = begun.clone();
            let fresh = fresh.by_ref().inspect(|job| begun.push(job.clone()));
            self.map_once(again.into_iter().chain(fresh), &work)
        })
    }

    fn map_once<B: Send + Sync, T: Send>(
        &self,
        jobs: impl Iterator<Item = Job<B>>,
        work: &(impl Fn(&B, &mut dyn Stream) -> Result<Vec<T>> + Sync),
    ) -> Result<Vec<T>> {
        let has_failed = AtomicBool::new(false);
        let serve = |mut stream: Box<dyn Stream>, inbox: Arc<Mutex<Receiver<Job<B>>>>| {
            let mut finished = Vec::new();
            let next_job = || lock(&inbox).recv();
            while let Ok((index, batch)) = next_job() {
                let outcome = work(&batch, &mut *stream);
                has_failed.fetch_or(outcome.is_err(), Relaxed);
                finished.push((index, outcome));
            }
            lock(&self.idle_streams).push(stream);
            finished
        };
        let mut finished = thread::scope(|scope| -> Result<Vec<_>> {
            let (sender, inbox) = mpsc::sync_channel(self.most_workers);
            let mut inbox = Some(Arc::new(Mutex::new(inbox)));
            let mut workers = Vec::new();
            for job in jobs {
                if let Some(shared) = inbox.clone() {
                    let idle = lock(&self.idle_streams).pop();
                    let stream = idle.map_or_else(|| self.backend.stream(), Ok)?;
                    let serve = move || serve(stream, shared);
                    workers.push(thread::Builder::new().spawn_scoped(scope, serve)?);
                }
                // Once only the workers hold the inbox, sending fails if all have panicked.
                inbox.take_if(|_| workers.len() == self.most_workers);
                if sender.send(job).is_err() || has_failed.load(Relaxed) {
                    break;
                }
            }
            drop(sender);
            let joined = workers.into_iter().map(|worker| worker.join());
            Ok(joined
                .flat_map(|it| it.expect("evaluation does not panic"))
                .collect())
        })?;
        finished.sort_unstable_by_key(|&(index, _)| index);
        let mut results = Vec::new();
        for (_, batch) in finished {
            results.extend(batch?);
        }
        Ok(results)
    }
}

/// Evaluates one batch, which no self-check has followed yet. An output that is not finite is `None`.
pub fn run(
    games: &[&Game],
    format: InputFormat,
    stream: &mut dyn Stream,
) -> Result<Vec<Option<RawOutput>>, BackendError> {
    let batch = batch_of(format, games.iter().copied());
    let mut outputs = Outputs::default();
    stream.run(&batch, &mut outputs)?;
    let output = |(index, game): (usize, &&Game)| {
        let (values, logits) = outputs.of(&batch, index);
        let top = logits.iter().copied().fold(f32::MIN, f32::max);
        let weights = logits.iter().map(|logit| (logit - top).exp());
        let sum: f32 = weights.clone().sum();
        let moves = game.position().legal_moves().into_iter();
        let mut policy: Vec<_> = moves.zip(weights.map(|weight| weight / sum)).collect();
        policy.sort_by(|a, b| b.1.total_cmp(&a.1));
        let is_finite = outputs.is_finite_at(&batch, index);
        is_finite.then_some(RawOutput { values, policy })
    };
    Ok(games.iter().enumerate().map(output).collect())
}
