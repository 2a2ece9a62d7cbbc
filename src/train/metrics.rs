//! What a run records of itself: mean losses, a log, and charts.

use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Losses;
use super::chart::{Curve, Panel};
use crate::util::file;

/// The mean losses of some batches.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct MeanLosses {
    pub policy: f32,
    pub value: f32,
    pub moves_left: f32,
    #[serde(skip)]
    batches: u64,
}

impl MeanLosses {
    /// Weighted as in training. Moves left do not count, since a network may start without that head.
    pub fn total(&self, value_weight: f32) -> f32 {
        self.policy + value_weight * self.value
    }

    pub fn add(&mut self, losses: Losses) {
        self.batches += 1;
        let share = (self.batches as f32).recip();
        self.policy += share * (losses.policy - self.policy);
        self.value += share * (losses.value - self.value);
        self.moves_left += share * (losses.moves_left - self.moves_left);
    }
}

/// A panel for each loss, with a curve for each named series.
pub fn loss_panels(series: &[(&'static str, Vec<(f64, MeanLosses)>)]) -> [Panel; 3] {
    let panel = |title, loss: fn(&MeanLosses) -> f32| {
        let curves = series.iter().map(|(name, points)| Curve {
            name,
            points: points
                .iter()
                .map(|(x, losses)| (*x, loss(losses).into()))
                .collect(),
        });
        Panel {
            title,
            curves: curves.collect(),
        }
    };
    [
        panel("Policy loss", |losses| losses.policy),
        panel("Value loss", |losses| losses.value),
        panel("Moves-left loss", |losses| losses.moves_left),
    ]
}

/// Writes one JSON object a line.
pub fn write_log(path: &Path, rows: &[impl Serialize]) -> Result<()> {
    let mut text = Vec::new();
    for row in rows {
        serde_json::to_writer(&mut text, row)?;
        text.push(b'\n');
    }
    file::replace(path, &text)
}
