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

/// A replay buffer, which must not be empty, and what it gives to each batch.
#[derive(Clone)]
pub struct BatchPart {
    pub buffer: Arc<ReplayBuffer>,
    pub samples: usize,
    /// Of those samples in the policy and value losses.
    pub weight: f32,
}

impl BatchPart {
    pub fn new(buffer: Arc<ReplayBuffer>, samples: usize) -> BatchPart {
        BatchPart {
            buffer,
            samples,
            weight: 1.0,
        }
    }
}

/// What a data loader's batches are made of.
#[derive(Clone)]
pub struct LoaderConfig {
    pub parts: Vec<BatchPart>,
    /// See [`ReplayBuffer::draw`].
    pub priority: f32,
    pub format: InputFormat,
    pub teacher: Option<Teacher>,
    pub seed: u64,
}

impl LoaderConfig {
    /// Replaces `samples` by the batch of this `number`.
    fn fill(
        &self,
        number: u64,
        sampler: &mut Sampler,
        samples: &mut Samples,
    ) -> Result<(), BackendError> {
        let rng = &mut Xoshiro256PlusPlus::seed_from_u64(mix(self.seed, number));
        let mut picks = Vec::new();
        for part in &self.parts {
            part.buffer
                .draw(part.samples, self.priority, rng, &mut picks);
        }
        sampler.fill(&picks, rng, samples)?;
        let mut first = 0;
        for part in &self.parts {
            samples.weigh(first..first + part.samples, part.weight);
            first += part.samples;
        }
        Ok(())
    }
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
                for (number, mut samples) in inbox {
                    let filled = config.fill(number, &mut sampler, &mut samples);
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
