//! Evaluates any number of positions. The calling thread takes them from the iterator, while worker
//! threads parse, encode and evaluate them in batches.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};
use std::thread;

use shakmaty::Position;

use super::results::uci;
use super::{Error, Evaluation, Network, Score};
use crate::backend::{Stream, Values, repeat_until_verified};
use crate::chess::Game;
use crate::eval::EvalError;
use crate::eval::direct::{self, RawOutput};
use crate::util::sync::lock;

/// The positions of one batch.
struct Job {
    /// The index of the first among all positions.
    first: usize,
    positions: Vec<String>,
}

/// A job's `first`, and what came of it.
type Finished = (usize, Result<Vec<Evaluation>, Error>);

impl Network {
    /// Runs the network once on each position, on all threads. Checkmate and stalemate get the
    /// game's result, and an empty policy.
    ///
    /// # Errors
    ///
    /// If a position cannot be read, which is named by its index, or the device fails.
    pub fn evaluate_many(
        &self,
        positions: impl IntoIterator<Item: Into<String>>,
    ) -> Result<Vec<Evaluation>, Error> {
        let backend = &*self.opened.backend;
        let size = backend.hints().batch;
        let mut positions = positions.into_iter().map(Into::into).fuse();
        let mut fresh = (0..).step_by(size).map_while(|first| {
            let positions: Vec<String> = positions.by_ref().take(size).collect();
            (!positions.is_empty()).then(|| Arc::new(Job { first, positions }))
        });
        // After a device's fault these run again.
        let mut begun: Vec<Arc<Job>> = Vec::new();
        repeat_until_verified(backend, || {
            let again = begun.clone();
            let fresh = fresh.by_ref().inspect(|job| begun.push(job.clone()));
            self.run_jobs(again.into_iter().chain(fresh))
        })
    }

    fn run_jobs(&self, jobs: impl Iterator<Item = Arc<Job>>) -> Result<Vec<Evaluation>, Error> {
        let most_workers = self.opened.threads * self.opened.backend.hints().streams;
        let has_failed = &AtomicBool::new(false);
        let mut finished = thread::scope(|scope| {
            let (sender, inbox) = mpsc::sync_channel(most_workers);
            let mut inbox = Some(Arc::new(Mutex::new(inbox)));
            let mut workers = Vec::new();
            for job in jobs {
                if let Some(shared) = inbox.clone() {
                    let stream = self.take_stream()?;
                    let work = move || self.work(stream, &shared, has_failed);
                    let worker = thread::Builder::new().spawn_scoped(scope, work);
                    workers.push(worker.map_err(Error::of)?);
                }
                // Once only the workers hold the inbox, sending fails if all have panicked.
                inbox.take_if(|_| workers.len() == most_workers);
                if sender.send(job).is_err() || has_failed.load(Relaxed) {
                    break;
                }
            }
            drop(sender);
            let joined = workers.into_iter().map(|worker| worker.join());
            Ok(Vec::from_iter(
                joined.flat_map(|it| it.expect("evaluation does not panic")),
            ))
        })?;
        finished.sort_unstable_by_key(|&(first, _)| first);
        let mut evaluations = Vec::new();
        for (_, batch) in finished {
            evaluations.extend(batch?);
        }
        Ok(evaluations)
    }

    fn take_stream(&self) -> Result<Box<dyn Stream>, Error> {
        let idle = lock(&self.idle_streams).pop();
        idle.map_or_else(|| self.opened.backend.stream().map_err(Error::of), Ok)
    }

    fn work(
        &self,
        mut stream: Box<dyn Stream>,
        inbox: &Mutex<Receiver<Arc<Job>>>,
        has_failed: &AtomicBool,
    ) -> Vec<Finished> {
        let mut finished = Vec::new();
        let next_job = || lock(inbox).recv();
        while let Ok(job) = next_job() {
            let outcome = self.run_job(&job, &mut *stream);
            has_failed.fetch_or(outcome.is_err(), Relaxed);
            finished.push((job.first, outcome));
        }
        lock(&self.idle_streams).push(stream);
        finished
    }

    fn run_job(&self, job: &Job, stream: &mut dyn Stream) -> Result<Vec<Evaluation>, Error> {
        let games = self.read_all(&job.positions, job.first)?;
        let format = self.opened.network.format;
        let outputs = direct::run(&Vec::from_iter(&games), format, stream).map_err(Error::of)?;
        let evaluations = games.iter().zip(outputs).map(|(game, output)| {
            let output = output.ok_or_else(|| Error::of(EvalError::NotFinite))?;
            Ok(self.evaluation(game, output))
        });
        evaluations.collect()
    }

    fn evaluation(&self, game: &Game, RawOutput { mut values, policy }: RawOutput) -> Evaluation {
        if policy.is_empty() {
            // No network is trained on a game that is over.
            values = Values::at_end(game.position().is_check());
        }
        let has_moves_left = self.opened.network.moves_left.is_some();
        Evaluation {
            score: Score::new(values, self.options.scale),
            moves_left: has_moves_left.then_some(values.m),
            policy: policy.into_iter().map(|(m, p)| (uci(m, game), p)).collect(),
        }
    }
}
