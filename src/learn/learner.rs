//! Trains on a replay buffer, at a set number of samples for each position that enters it.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::Result;

use super::plan::Plan;
use super::{LearnEvent, LearnReporter, RunFolder};
use crate::data;
use crate::train::metrics::MeanLosses;
use crate::train::schedule::{self, Schedule};
use crate::train::{
    BatchPart, DataLoader, Dataset, GameReader, LoaderConfig, ReplayBuffer, State, Trainer,
    calibrate,
};

/// The share of the time before the learning rate begins to fall.
const HOLD: f64 = 0.3;
/// The batches' worth of positions that training waits for: with a new network, and a trained one.
const FIRST_BATCHES: [u64; 2] = [8, 64];

pub struct Learner<'a> {
    plan: &'a Plan,
    trainer: Trainer,
    pub buffer: Arc<ReplayBuffer>,
    /// The games of `--data`, and their samples in a batch.
    extra: Option<(Dataset, usize)>,
    loader_config: LoaderConfig,
    /// `None` until the first step, as the buffer must not be empty.
    loader: Option<DataLoader>,
    /// The positions that have had their share of training, counted as by [`ReplayBuffer::added`].
    trained_positions: f64,
    /// A batch's samples from `buffer`.
    from_buffer: usize,
    /// The steps before this process took the run up. The learning rate warms up anew.
    first_step: u64,
    pub learning_rate: f32,
    pub losses: MeanLosses,
}

impl<'a> Learner<'a> {
    /// What `buffer` holds already counts as trained on.
    pub fn new(
        plan: &'a Plan,
        state: State,
        buffer: ReplayBuffer,
        extra: Option<Dataset>,
        interrupt: &AtomicBool,
    ) -> Result<Learner<'a>> {
        let batch = plan.setup.batch();
        let learning = &plan.config.learning;
        let extra = extra.map(|dataset| (dataset, (learning.data_share * batch as f64) as usize));
        let from_buffer = batch - extra.as_ref().map_or(0, |(_, samples)| *samples);
        let buffer = Arc::new(buffer);
        let mut parts = vec![BatchPart::new(buffer.clone(), from_buffer)];
        parts.extend(extra.iter().map(|(dataset, samples)| BatchPart {
            buffer: dataset.training.clone(),
            samples: *samples,
            weight: learning.data_weight,
        }));
        let first_positions = FIRST_BATCHES[usize::from(plan.is_fine_tuning)] * batch as u64;
        let first_positions = first_positions.min(plan.setup.training.window);
        Ok(Learner {
            plan,
            loader_config: LoaderConfig {
                parts,
                priority: plan.setup.training.priority,
                format: state.format(),
                teacher: plan.teacher.clone(),
                seed: plan.seed,
            },
            loader: None,
            trained_positions: first_positions.max(buffer.added()) as f64,
            from_buffer,
            first_step: state.steps(),
            trainer: plan.setup.trainer(state, interrupt)?,
            buffer,
            extra,
            learning_rate: 0.0,
            losses: MeanLosses::default(),
        })
    }

    pub fn describe(&self) -> String {
        self.trainer.describe()
    }

    /// Since the optimiser last started afresh.
    pub fn steps(&self) -> u64 {
        self.trainer.steps()
    }

    /// Whether enough positions have come in for another step.
    pub fn is_step_due(&self) -> bool {
        self.buffer.added() as f64 > self.trained_positions
    }

    /// `progress` is the share of the time that has passed.
    pub fn step(&mut self, progress: f64, report: LearnReporter) -> Result<()> {
        let plan = self.plan;
        let steps = self.steps();
        let loader = match &mut self.loader {
            Some(loader) => loader,
            none => {
                calibrate(&mut self.trainer, &self.loader_config)?;
                let threads = plan.setup.sampling_threads(&self.loader_config);
                none.insert(DataLoader::new(&self.loader_config, threads, steps)?)
            }
        };
        let schedule = Schedule {
            peak: plan.peak_learning_rate(self.buffer.positions()),
            hold: HOLD,
        };
        self.learning_rate = schedule.learning_rate(steps - self.first_step, progress);
        // A trained network is worth keeping in the average from the first step on.
        let ema_weight = schedule::ema_weight(if plan.is_fine_tuning { u64::MAX } else { steps });
        let losses = self
            .trainer
            .step(loader.take()?, self.learning_rate, ema_weight)?;
        self.losses.add(losses);
        self.trained_positions += self.from_buffer as f64 / plan.reuse(progress);
        if let Some((dataset, samples)) = &self.extra {
            dataset.advance(*samples, |event| report(LearnEvent::Data(event)))?;
        }
        Ok(())
    }

    /// Fails if the last step has ruined the network, so that such a state is never used or saved.
    pub fn state(&mut self) -> Result<State> {
        self.plan.setup.ensure_trusted()?;
        if let Some(loader) = self.loader.as_ref().filter(|it| !it.latest().is_empty()) {
            self.trainer.evaluate(loader.latest())?;
        }
        Ok(self.trainer.state()?)
    }

    /// The mean losses since the last call, and the share of dead hidden units.
    pub fn take_metrics(&mut self) -> Result<(MeanLosses, f32)> {
        let dead_units = match self.loader {
            Some(_) => self.trainer.dead_units()?,
            None => 0.0,
        };
        Ok((mem::take(&mut self.losses), dead_units))
    }
}

/// A replay buffer with the folder's newest games, for a run that has played this many `positions`.
pub fn refill(
    plan: &Plan,
    folder: &RunFolder,
    positions: u64,
    report: LearnReporter,
) -> Result<ReplayBuffer> {
    let capacity = plan.buffer_capacity(positions);
    let sources = data::sources(&folder.newest_games(plan.seed)?);
    let mut reader =
        GameReader::start(sources, plan.value_mix(positions), None, plan.setup.threads);
    let episodes = reader.take_positions(capacity, |event| report(LearnEvent::Data(event)))?;
    let buffer = ReplayBuffer::default();
    for episode in episodes.into_iter().rev() {
        buffer.push(episode, capacity);
    }
    Ok(buffer)
}
