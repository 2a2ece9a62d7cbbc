//! A run's settings with their files read and their device found, and the schedules that follow
//! from them as the run goes on.

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::start::Run;
use super::{LearnEvent, LearnReporter, LoopConfig, RunConfig};
use crate::selfplay::SelfPlayConfig;
use crate::train::schedule::FINE_TUNING_RATE;
use crate::train::{Dataset, DatasetConfig, Teacher, TrainingSetup, ValueMix};

/// The positions after which the visits rise by a step. Each rise drops the unfinished games.
const VISIT_RISES: [u64; 3] = [3_000_000, 8_000_000, 15_000_000];
/// The material's share in a new network's value targets has about halved after the first number
/// of positions, and is gone after the second.
const MATERIAL_POSITIONS: [f32; 2] = [2e6, 40e6];
const MIN_WINDOW_BATCHES: u64 = 64;
/// Lower than on stored games, because the weights must play well all along.
const NEW_NETWORK_RATE: f32 = 0.007;
/// For a batch of [`MAX_GPU_BATCH`].
const DISTILLING_RATE: f32 = 0.005;
/// A trained network forgets what its replay buffer lacks. So its learning rate grows with the
/// square root of the positions there, up to this many.
const FULL_RATE_POSITIONS: f32 = 4e6;
/// A trained network's reuse starts this many times lower than `--reuse`, and ends as many times
/// higher. Its first games would else be memorised, and its last hardly be trained on.
const REUSE_RAMP: f64 = 4.0;
/// The large built-in network needs about 5 MB for each sample of a batch, in fp32.
const GPU_BYTES_PER_SAMPLE: u64 = 7 << 20;
const MIN_GPU_BATCH: u64 = 256;
const MAX_GPU_BATCH: u64 = 4096;

/// Where one command stops. They are not stored with the run.
#[derive(Clone, Copy, Debug)]
pub struct RunLimits {
    pub time: Option<Duration>,
    /// When this process began to spend that time.
    pub start: Instant,
    /// On a cluster a command spans several jobs. This is the run's age in seconds when it began.
    pub began_at: Option<f64>,
    /// Counted from the run's start.
    pub generations: Option<u32>,
}

impl RunLimits {
    /// The generations still wanted of a run that has `done`.
    pub(super) fn generations_left(&self, done: usize) -> usize {
        let left = |wanted| (wanted as usize).saturating_sub(done);
        self.generations.map_or(usize::MAX, left)
    }
}

pub struct Plan {
    pub config: RunConfig,
    pub setup: TrainingSetup,
    /// Self-play as it is once the visits have stopped rising.
    pub self_play: SelfPlayConfig,
    pub teacher: Option<Teacher>,
    pub limits: RunLimits,
    pub seed: u64,
    pub is_fine_tuning: bool,
}

impl Plan {
    pub fn new(
        run: &Run,
        mut setup: TrainingSetup,
        limits: RunLimits,
        report: LearnReporter,
    ) -> Result<Plan> {
        report(LearnEvent::Setup(&setup))?;
        if setup.device.is_gpu {
            let fitting = setup.device.limits.global_memory / GPU_BYTES_PER_SAMPLE;
            let batch = 1 << fitting.clamp(MIN_GPU_BATCH, MAX_GPU_BATCH).ilog2();
            setup.training.batch.get_or_insert(batch);
        }
        let config = run.config.clone();
        config.relabelling.check()?;
        let teacher = config.origin.teacher.as_ref();
        let teacher = teacher.map(|path| Teacher::open(path, config.device.heads, 1.0, &setup));
        Ok(Plan {
            self_play: config.load_self_play(report)?,
            teacher: teacher.transpose()?,
            seed: run.history.seed,
            is_fine_tuning: run.history.is_fine_tuning,
            config,
            setup,
            limits,
        })
    }

    /// The stored games that are trained on as well, if any.
    pub fn read_data(
        &self,
        interrupt: &AtomicBool,
        report: LearnReporter,
    ) -> Result<Option<Dataset>> {
        let paths: Vec<PathBuf> = self.config.data.iter().map(Into::into).collect();
        let config = DatasetConfig::new(&self.setup, false, self.seed);
        let read = || Dataset::open(&paths, config, interrupt, |it| report(LearnEvent::Data(it)));
        (!paths.is_empty()).then(read).transpose()
    }

    /// The visits for a move, once the run has played this many `positions`.
    pub fn visits(&self, positions: u64) -> u32 {
        let last = self.self_play.visits;
        let first = self.config.learning.first_visits.unwrap_or(last).min(last);
        let rises = VISIT_RISES.partition_point(|&rise| rise <= positions);
        let growth =
            (f64::from(last) / f64::from(first)).powf(rises as f64 / VISIT_RISES.len() as f64);
        (f64::from(first) * growth).round() as u32
    }

    /// The value target, once the run has played this many `positions`.
    pub fn value_mix(&self, positions: u64) -> ValueMix {
        ValueMix {
            material_share: match self.is_fine_tuning {
                true => 0.0,
                false => material_share(&self.config.learning, positions),
            },
            positional_weight: self.config.learning.positional_weight,
            ..self.setup.training.value_mix
        }
    }

    /// The samples to train for each position played, once this share of the time has passed.
    pub fn reuse(&self, progress: f64) -> f64 {
        let reuse = self.config.learning.reuse;
        match self.is_fine_tuning && self.limits.time.is_some() {
            true => ramped(reuse, progress),
            false => reuse,
        }
    }

    /// The capacity of the replay buffer, once the run has played this many `positions`.
    pub fn buffer_capacity(&self, positions: u64) -> u64 {
        let newest = self.config.learning.window_share * positions as f64;
        let grown = MIN_WINDOW_BATCHES * self.setup.batch() as u64 + newest as u64;
        grown.min(self.setup.training.window)
    }

    /// The learning rate before its warm-up and decay, with this many positions `buffered`.
    pub fn peak_learning_rate(&self, buffered: u64) -> f32 {
        let batch_share = self.setup.batch() as f32 / MAX_GPU_BATCH as f32;
        let buffer_share = buffered as f32 / FULL_RATE_POSITIONS;
        match self.setup.training.learning_rate {
            Some(given) => given,
            None if !self.is_fine_tuning => NEW_NETWORK_RATE,
            None if self.teacher.is_some() => DISTILLING_RATE * batch_share.min(1.0).sqrt(),
            None => FINE_TUNING_RATE * buffer_share.min(1.0).sqrt(),
        }
    }
}

fn ramped(reuse: f64, progress: f64) -> f64 {
    reuse * REUSE_RAMP.powf(2.0 * progress.clamp(0.0, 1.0) - 1.0)
}

fn material_share(learning: &LoopConfig, positions: u64) -> f32 {
    let [halved, gone] = MATERIAL_POSITIONS.map(|mark| positions as f32 / mark);
    learning.material_share * (1.0 - gone).max(0.0) / (1.0 + halved)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reuse_passes_the_given_one_halfway() {
        let reuses = [0.0, 0.5, 0.75, 1.0, 1.5].map(|progress| ramped(2.0, progress));
        assert_eq!(reuses, [0.5, 2.0, 4.0, 8.0, 8.0]);
    }

    #[test]
    fn the_material_fades_from_the_value_targets() {
        let learning = LoopConfig {
            material_share: 0.5,
            ..LoopConfig::default()
        };
        let share = |millions: u64| material_share(&learning, millions * 1_000_000);
        assert_eq!([0, 2, 40, 400].map(share), [0.5, 0.2375, 0.0, 0.0]);
    }
}
