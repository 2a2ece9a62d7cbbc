//! The weights of the losses, and the optimiser's settings.

use crate::util::setting::{Setting, Settings};

/// The settings of the loss and the optimiser that stay the same through a run.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Hyperparameters {
    pub decay: f32,
    pub value_weight: f32,
    pub moves_left_weight: f32,
    /// At the full rate, one of Adam's steps shifts a wide layer's sums by more than their
    /// spread, and most of its units never fire again.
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
