//! The settings of training that `fit` and `learn` share.

use super::ValueMix;
use crate::util::setting::{Setting, Settings};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TrainingConfig {
    pub batch: Option<usize>,
    pub learning_rate: Option<f32>,
    /// See [`super::ReplayBuffer::draw`].
    pub priority: f32,
    /// The most positions in a replay buffer.
    pub window: u64,
    pub value_mix: ValueMix,
    pub hyperparameters: Hyperparameters,
}

impl Default for TrainingConfig {
    fn default() -> TrainingConfig {
        TrainingConfig {
            batch: None,
            learning_rate: None,
            priority: 0.0,
            window: 30_000_000,
            value_mix: ValueMix::default(),
            hyperparameters: Hyperparameters::default(),
        }
    }
}

impl Settings for TrainingConfig {
    fn settings() -> Vec<Setting<TrainingConfig>> {
        let mut settings = vec![
            Setting::optional("", "batch", 2..=65_536, |t: &mut Self| &mut t.batch)
                .help("Samples in a training step [default: 2048 on a GPU, else 256]"),
            Setting::optional("", "rate", 0.0..=1e6, |t: &mut Self| &mut t.learning_rate).help(
                "Peak learning rate [default: high for a new network, lower for a trained one]",
            ),
            Setting::number("", "priority", 0.0..=1.0, |t: &mut Self| &mut t.priority)
                .help("Exponent of prioritised replay, which favours positions where the search disagreed with the network; 0 is uniform"),
            Setting::number("", "window", 1..=10_000_000_000, |t: &mut Self| {
                &mut t.window
            })
            .help("Size of the replay buffer in positions, at about 70 bytes each"),
        ];
        settings.extend(Self::nested(|t| &mut t.value_mix));
        settings.extend(Self::nested(|t| &mut t.hyperparameters));
        settings
    }
}

/// The settings of the loss and the optimiser that stay the same through a run.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Hyperparameters {
    pub decay: f32,
    pub value_weight: f32,
    pub moves_left_weight: f32,
    /// Scales the learning rate of the dense layers in SE units and value heads. At the full rate,
    /// one of Adam's steps moves a wide layer's pre-activations so far that most of its ReLUs die.
    pub dense_share: f32,
}

impl Default for Hyperparameters {
    fn default() -> Hyperparameters {
        Hyperparameters {
            decay: 0.05,
            value_weight: 2.0,
            moves_left_weight: 0.2,
            dense_share: 0.05,
        }
    }
}

impl Settings for Hyperparameters {
    fn settings() -> Vec<Setting<Hyperparameters>> {
        vec![
            Setting::number("", "weight-decay", 0.0..=1.0, |r: &mut Self| &mut r.decay)
                .help("Weight decay, as a multiple of the learning rate"),
            Setting::number("", "value-weight", 0.0..=100.0, |r: &mut Self| {
                &mut r.value_weight
            })
            .help("Weight of the value loss; the policy's is 1"),
            Setting::number("", "moves-left-weight", 0.0..=100.0, |r: &mut Self| {
                &mut r.moves_left_weight
            })
            .help("Weight of the moves-left loss"),
            Setting::number("", "dense-share", 0.0..=1.0, |r: &mut Self| {
                &mut r.dense_share
            })
            .help("Share of the learning rate for the dense layers of SE and the value heads; a large one kills their units"),
        ]
    }
}
