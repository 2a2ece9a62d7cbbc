//! Threads that keep batches of samples ready.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;

use super::sampler::Sampler;
use super::{Samples, Teacher, Window};
use crate::backend::BackendError;
use crate::chess::mix;
use crate::encode::InputFormat;

/// One batch is being made while another waits or is in use.
const BATCHES_PER_THREAD: usize = 2;

/// What a feed's batches are made of.
#[derive(Clone)]
pub struct Menu {
    /// The windows, none of them empty, each with the positions that it gives to a batch.
    pub windows: Vec<(Arc<Window>, usize)>,
    pub format: InputFormat,
    pub teacher: Option<Teacher>,
    pub seed: u64,
}

/// An endless sequence of batches. While the windows stand still, it depends only on the menu.
pub struct Feed {
    cooks: Vec<Cook>,
    /// The number of the next batch to be taken.
    next: u64,
    current: Samples,
}

struct Cook {
    /// A batch's number, and memory to make it in.
    orders: Sender<(u64, Samples)>,
    batches: Receiver<Result<Samples, BackendError>>,
    thread: JoinHandle<()>,
}

impl Feed {
    /// The sequence begins with batch number `first`.
    pub fn new(menu: &Menu, threads: usize, first: u64) -> Result<Feed> {
        let cooks = (0..threads.max(1)).map(|_| Cook::start(menu.clone()));
        let feed = Feed {
            cooks: cooks.collect::<Result<_>>()?,
            next: first,
            current: Samples::default(),
        };
        (first..first + feed.lead()).for_each(|number| feed.order(number, Samples::default()));
        Ok(feed)
    }

    /// How many batches are on order.
    fn lead(&self) -> u64 {
        (BATCHES_PER_THREAD * self.cooks.len()) as u64
    }

    fn cook(&self, number: u64) -> &Cook {
        &self.cooks[(number % self.cooks.len() as u64) as usize]
    }

    fn order(&self, number: u64, memory: Samples) {
        // A thread that has crashed is found when its batch is due.
        let _ = self.cook(number).orders.send((number, memory));
    }

    /// The batch last taken; empty before the first.
    pub fn latest(&self) -> &Samples {
        &self.current
    }

    pub fn take(&mut self) -> Result<&Samples> {
        let batch = self
            .cook(self.next)
            .batches
            .recv()
            .context("a sampling thread crashed")??;
        let used = std::mem::replace(&mut self.current, batch);
        self.order(self.next + self.lead(), used);
        self.next += 1;
        Ok(&self.current)
    }
}

impl Cook {
    fn start(menu: Menu) -> Result<Cook> {
        let mut sampler = Sampler::new(menu.format, menu.teacher.as_ref())?;
        let (orders, inbox) = mpsc::channel::<(u64, Samples)>();
        let (outbox, batches) = mpsc::channel();
        let thread = thread::Builder::new()
            .name("sampler".into())
            .spawn(move || {
                let mut picks = Vec::new();
                for (number, mut samples) in inbox {
                    let mut rng = Xoshiro256PlusPlus::seed_from_u64(mix(menu.seed, number));
                    for (window, count) in &menu.windows {
                        window.draw(*count, &mut rng, &mut picks);
                    }
                    let filled = sampler.fill(&picks, &mut rng, &mut samples);
                    picks.clear();
                    if outbox.send(filled.map(|()| samples)).is_err() {
                        break;
                    }
                }
            })?;
        Ok(Cook {
            orders,
            batches,
            thread,
        })
    }
}

impl Drop for Feed {
    /// A driver may crash if the process ends while a teacher's batch is in it.
    fn drop(&mut self) {
        let threads: Vec<_> = self.cooks.drain(..).map(|cook| cook.thread).collect();
        threads.into_iter().for_each(|thread| drop(thread.join()));
    }
}
