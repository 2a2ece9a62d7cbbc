//! Training on the window, at a fixed number of samples for each position played.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use anyhow::{Context, Result};

use super::{POLL, Shared};
use crate::encode::InputFormat;
use crate::train::metrics::MeanLosses;
use crate::train::schedule::{self, REFINING_RATE, Schedule};
use crate::train::{Corpus, Feed, Menu, State, Trainer, calibrate};

/// Lower than on stored games, because the weights must play well all along.
const NEW_NETWORK_RATE: f32 = 0.006;
/// The share of the time before the rate begins to fall.
const HOLD: f64 = 0.3;
/// The batches' worth of positions that training waits for: with a new network, and a trained one.
const FIRST_BATCHES: [u64; 2] = [8, 64];

/// The trainer at one moment.
pub struct Snapshot {
    pub state: State,
    /// The means since they were last reset.
    pub losses: MeanLosses,
    pub rate: f32,
    pub dead_units: f32,
    /// What was found wrong in the extra data since then.
    pub damage: Vec<String>,
}

pub struct Request {
    resets: bool,
    reply: Sender<Snapshot>,
}

pub type Asker = Sender<Request>;

/// `None` if training has ended. `resets` begins a new stretch for the losses.
pub fn ask(asker: &Asker, resets: bool) -> Option<Snapshot> {
    let (reply, answer) = mpsc::channel();
    asker.send(Request { resets, reply }).ok()?;
    answer.recv().ok()
}

pub struct Student<'a> {
    shared: &'a Shared<'a>,
    trainer: Trainer,
    format: InputFormat,
    extra: Option<Corpus>,
    /// `None` until the window has enough to begin with.
    feed: Option<Feed>,
    losses: MeanLosses,
    rate: f32,
    damage: Vec<String>,
}

impl<'a> Student<'a> {
    pub fn new(
        shared: &'a Shared,
        state: State,
        extra: Option<Corpus>,
        interrupt: &AtomicBool,
    ) -> Result<Student<'a>> {
        Ok(Student {
            shared,
            format: state.format(),
            trainer: shared.plan.setup.trainer(state, interrupt)?,
            extra,
            feed: None,
            losses: MeanLosses::default(),
            rate: 0.0,
            damage: Vec::new(),
        })
    }

    pub fn describe(&self) -> String {
        self.trainer.describe()
    }

    /// Trains until the time is up or the run stops. The last state comes back if it is sound.
    pub fn study(
        mut self,
        requests: Receiver<Request>,
        interrupt: &AtomicBool,
    ) -> (Option<Snapshot>, Result<()>) {
        let trained = self.train(&requests, interrupt);
        let (last, outcome) = match self.snapshot(true) {
            Ok(last) => (Some(last), trained),
            Err(error) => (None, trained.and(Err(error))),
        };
        (
            last,
            outcome.context("training stopped; the folder has the last good state"),
        )
    }

    fn train(&mut self, requests: &Receiver<Request>, interrupt: &AtomicBool) -> Result<()> {
        let (shared, plan) = (self.shared, self.shared.plan);
        let default_rate = if shared.refines {
            REFINING_RATE
        } else {
            NEW_NETWORK_RATE
        };
        let schedule = Schedule {
            peak: plan.setup.training.rate.unwrap_or(default_rate),
            hold: HOLD,
        };
        let progress = || {
            plan.time
                .map_or(0.0, |time| shared.start.elapsed().div_duration_f64(time))
        };
        let batch = plan.setup.batch();
        let from_extra = self
            .extra
            .as_ref()
            .map_or(0, |_| (plan.learning.data_share * batch as f64) as usize);
        let positions_per_step = (batch - from_extra) as f64 / plan.learning.reuse;
        let first_positions = (FIRST_BATCHES[usize::from(shared.refines)] * batch as u64)
            .min(plan.setup.training.window);

        let (mut digested, mut steps) = (first_positions.max(shared.window.added()) as f64, 0);
        while progress() < 1.0 && !interrupt.load(Relaxed) && !shared.is_stopping() {
            shared.digested.store(digested as u64, Relaxed);
            let is_fed = shared.window.added() as f64 >= digested + positions_per_step;
            if let Ok(request) = requests.recv_timeout(if is_fed { Duration::ZERO } else { POLL }) {
                // Whoever asked may have stopped.
                let _ = request.reply.send(self.snapshot(request.resets)?);
            }
            if is_fed {
                self.rate = schedule.rate(steps, progress());
                self.step(from_extra)?;
                steps += 1;
                digested += positions_per_step;
            }
        }
        Ok(())
    }

    fn step(&mut self, from_extra: usize) -> Result<()> {
        let (shared, setup) = (self.shared, &self.shared.plan.setup);
        let steps = shared.steps.load(Relaxed);
        let feed = match &mut self.feed {
            Some(feed) => feed,
            none => {
                let mut windows = vec![(shared.window.clone(), setup.batch() - from_extra)];
                windows.extend(
                    self.extra
                        .iter()
                        .map(|extra| (extra.training.clone(), from_extra)),
                );
                let menu = Menu {
                    windows,
                    format: self.format,
                    teacher: None,
                    seed: shared.seed,
                };
                calibrate(&mut self.trainer, &menu)?;
                none.insert(Feed::new(&menu, setup.sampling_threads(), steps)?)
            }
        };
        self.losses.add(
            self.trainer
                .step(feed.take()?, self.rate, schedule::averaging(steps))?,
        );
        shared.steps.store(steps + 1, Relaxed);
        self.damage.extend(
            self.extra
                .iter()
                .flat_map(|extra| extra.advance(from_extra)),
        );
        Ok(())
    }

    /// Fails if the last step has ruined the network, so that such a state is never used or saved.
    fn snapshot(&mut self, resets: bool) -> Result<Snapshot> {
        self.shared.plan.setup.ensure_trusted()?;
        let mut dead_units = 0.0;
        if let Some(feed) = self.feed.as_ref().filter(|feed| !feed.latest().is_empty()) {
            self.trainer.evaluate(feed.latest())?;
            dead_units = self.trainer.dead_units()?;
        }
        let (losses, mut damage) = (self.losses, Vec::new());
        if resets {
            (self.losses, damage) = (MeanLosses::default(), std::mem::take(&mut self.damage));
        }
        Ok(Snapshot {
            state: self.trainer.state()?,
            losses,
            rate: self.rate,
            dead_units,
            damage,
        })
    }
}
