//! What a run is asked to do, and how long that makes it.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use super::outputs::companion;
use super::resume::FitRecord;
use crate::net::Network;
use crate::train::player::PlayerConfig;
use crate::train::{State, Teacher, TrainingSetup};

/// One player's games are few, and a higher rate makes the network forget what they lack.
const IMITATION_RATE: f32 = 0.0005;
/// A GPU's usual batch would be all the moves of a small collection.
const IMITATION_BATCH: usize = 256;

pub struct FitConfig {
    pub setup: TrainingSetup,
    pub data: Vec<PathBuf>,
    /// Whether to take up the files that appear in `data` during the run.
    pub follows: bool,
    /// The games to hold out, in place of a part of `data`.
    pub validation: Vec<PathBuf>,
    pub out: PathBuf,
    /// The run ends at whichever limit comes first. With neither, the data decides.
    pub steps: Option<u64>,
    pub time: Option<Duration>,
    pub teacher: Option<Teacher>,
    /// See [`FitConfig::imitate`].
    pub imitation: Option<Imitation>,
    pub seed: u64,
    pub checkpoint_interval: Duration,
}

pub struct Imitation {
    pub player: PlayerConfig,
    /// Whether the starting network has that head. If not, nothing would teach the one that
    /// training adds.
    has_moves_left: bool,
}

impl FitConfig {
    /// Makes the run teach `start`, the network that it begins with, one player's moves. Its values
    /// are held in place by self-distillation: the results of a few games would ruin them, and
    /// without a target they would drift as the layers below them change.
    pub fn imitate(&mut self, player: PlayerConfig, start: &Network) -> Result<()> {
        let training = &mut self.setup.training;
        training.batch.get_or_insert(IMITATION_BATCH);
        training.learning_rate.get_or_insert(IMITATION_RATE);
        self.teacher = Some(Teacher {
            backend: self.setup.open(start.clone())?,
            shape: start.shape(),
            policy_share: 0.0,
            value_share: 1.0,
        });
        self.imitation = Some(Imitation {
            player,
            has_moves_left: start.moves_left.is_some(),
        });
        Ok(())
    }

    pub(super) fn has_length(&self) -> bool {
        self.steps.is_some() || self.time.is_some()
    }

    pub(super) fn stops_early(&self) -> bool {
        self.imitation.is_some() || !self.has_length()
    }

    /// The share of the run that is done.
    pub(super) fn progress(&self, steps: u64, record: &FitRecord) -> f64 {
        let most_steps = if self.has_length() {
            self.steps
        } else {
            record.default_steps
        };
        let by_steps = most_steps.map(|most| steps as f64 / most as f64);
        let by_time = self.time.map(|time| record.seconds / time.as_secs_f64());
        by_steps.into_iter().chain(by_time).fold(0.0, f64::max)
    }

    /// The network that is scored and written for a state.
    pub(super) fn network_of(&self, state: &State) -> Network {
        let mut network = state.ema_network();
        if self.imitation.as_ref().is_some_and(|it| !it.has_moves_left) {
            network.moves_left = None;
        }
        network
    }

    pub(super) fn best_path(&self) -> PathBuf {
        companion(&self.out, "best-checkpoint")
    }
}
