//! The data loader: worker threads that keep batches of samples ready.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;

use super::sampler::Sampler;
use super::{ReplayBuffer, Samples, Teacher};
use crate::backend::BackendError;
use crate::chess::mix;
use crate::encode::InputFormat;

/// One batch is being made while another waits or is in use.
const BATCHES_PER_THREAD: usize = 2;

/// What a data loader's batches are made of.
#[derive(Clone)]
pub struct LoaderConfig {
    /// The replay buffers, none of them empty, each with the positions that it gives to a batch.
    pub buffers: Vec<(Arc<ReplayBuffer>, usize)>,
    /// See [`ReplayBuffer::draw`].
    pub priority: f32,
    pub format: InputFormat,
    pub teacher: Option<Teacher>,
    pub seed: u64,
}

/// An endless sequence of batches. While the replay buffers stand still, it depends only on its
/// configuration.
pub struct DataLoader {
    workers: Vec<LoaderWorker>,
    /// The number of the next batch to be taken.
    next: u64,
    current: Samples,
}

struct LoaderWorker {
    /// A batch's number, and memory to make it in.
    requests: Sender<(u64, Samples)>,
    batches: Receiver<Result<Samples, BackendError>>,
    thread: JoinHandle<()>,
}

impl DataLoader {
    /// The sequence begins with batch number `first`.
    pub fn new(config: &LoaderConfig, threads: usize, first: u64) -> Result<DataLoader> {
        let workers = (0..threads.max(1)).map(|_| LoaderWorker::start(config.clone()));
        let loader = DataLoader {
            workers: workers.collect::<Result<_>>()?,
            next: first,
            current: Samples::default(),
        };
        (first..first + loader.lead())
            .for_each(|number| loader.request(number, Samples::default()));
        Ok(loader)
    }

    /// How many batches are requested ahead of their use.
    fn lead(&self) -> u64 {
        (BATCHES_PER_THREAD * self.workers.len()) as u64
    }

    fn worker(&self, number: u64) -> &LoaderWorker {
        &self.workers[(number % self.workers.len() as u64) as usize]
    }

    fn request(&self, number: u64, memory: Samples) {
        // A thread that has crashed is found when its batch is due.
        let _ = self.worker(number).requests.send((number, memory));
    }

    /// The batch last taken; empty before the first.
    pub fn latest(&self) -> &Samples {
        &self.current
    }

    pub fn take(&mut self) -> Result<&Samples> {
        let batch = self
            .worker(self.next)
            .batches
            .recv()
            .context("a sampling thread crashed")??;
        let used = std::mem::replace(&mut self.current, batch);
        self.request(self.next + self.lead(), used);
        self.next += 1;
        Ok(&self.current)
    }
}

impl LoaderWorker {
    fn start(config: LoaderConfig) -> Result<LoaderWorker> {
        let mut sampler = Sampler::new(config.format, config.teacher.as_ref())?;
        let (requests, inbox) = mpsc::channel::<(u64, Samples)>();
        let (outbox, batches) = mpsc::channel();
        let thread = thread::Builder::new()
            .name("sampler".into())
            .spawn(move || {
                let mut picks = Vec::new();
                for (number, mut samples) in inbox {
                    let mut rng = Xoshiro256PlusPlus::seed_from_u64(mix(config.seed, number));
                    for (buffer, count) in &config.buffers {
                        buffer.draw(*count, config.priority, &mut rng, &mut picks);
                    }
                    let filled = sampler.fill(&picks, &mut rng, &mut samples);
                    picks.clear();
                    if outbox.send(filled.map(|()| samples)).is_err() {
                        break;
                    }
                }
            })?;
        Ok(LoaderWorker {
            requests,
            batches,
            thread,
        })
    }
}

impl Drop for DataLoader {
    /// A driver may crash if the process ends while a teacher's batch is in it.
    fn drop(&mut self) {
        let threads: Vec<_> = self.workers.drain(..).map(|worker| worker.thread).collect();
        threads.into_iter().for_each(|thread| drop(thread.join()));
    }
}
