//! What a run has done so far. It is stored in the checkpoint, and beside it.

use serde::{Deserialize, Serialize};

use super::cluster::ShardPlan;
use crate::train::chart::{self, Curve, Panel};
use crate::train::metrics::{self, MeanLosses};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct History {
    pub seed: u64,
    /// Whether the run began with a network that had been trained.
    #[serde(rename = "refines")]
    pub is_fine_tuning: bool,
    pub seconds: f64,
    pub games: u64,
    pub positions: u64,
    pub next_game: u64,
    /// The training steps before the optimiser last started afresh.
    #[serde(default)]
    pub earlier_steps: u64,
    pub generations: Vec<Generation>,
    /// Once the run has been on a cluster.
    #[serde(rename = "ledger", skip_serializing_if = "Option::is_none")]
    pub shard_plan: Option<ShardPlan>,
}

/// A line of the log. Counts are the whole run's, and means are this generation's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Generation {
    pub generation: usize,
    pub seconds: f64,
    pub games: u64,
    pub positions: u64,
    pub steps: u64,
    pub visits: u32,
    /// The positions in the replay buffer.
    pub window: u64,
    pub positions_per_second: f64,
    pub positions_per_game: f64,
    pub draw_share: f64,
    #[serde(rename = "rate")]
    pub learning_rate: f32,
    pub losses: MeanLosses,
    pub dead_units: f32,
    /// The match against the best network, its Elo difference and that figure's 95% margin.
    pub wins: u64,
    pub draws: u64,
    pub defeats: u64,
    pub gain: f64,
    pub margin: f64,
    /// Over the run's first network, by adding up the promotions, each rated by a second match.
    pub elo: f64,
    pub promoted: bool,
}

impl History {
    /// Whether the last candidate was clearly worse than the best network.
    pub fn has_regressed(&self) -> bool {
        let last = self.generations.last();
        last.is_some_and(|last| last.gain + last.margin < 0.0)
    }

    /// The generation whose network is the best, unless that is still the first network.
    pub fn best(&self) -> Option<&Generation> {
        self.generations.iter().rfind(|it| it.promoted)
    }

    /// The Elo and the losses against time, as SVG.
    pub fn chart(&self) -> String {
        let minutes = |generation: &Generation| generation.seconds / 60.0;
        let elo = |name, only_promoted: bool| {
            let all = self.generations.iter();
            let shown = all.filter(|generation| generation.promoted || !only_promoted);
            let points = shown.map(|generation| (minutes(generation), generation.elo));
            Curve {
                name,
                points: [(0.0, 0.0)].into_iter().chain(points).collect(),
            }
        };
        let mut panels = vec![Panel {
            title: "Elo over the first network",
            curves: vec![elo("candidates", false), elo("promoted", true)],
        }];
        let losses = self.generations.iter().map(|it| (minutes(it), it.losses));
        panels.extend(metrics::loss_panels(&[("training", losses.collect())]));
        chart::svg("minutes", &panels)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_history_in_version_1_checkpoints_stays_readable() {
        let stored = r#"{"seed":6,"refines":false,"seconds":17.0,"games":322,"positions":9375,
            "next_game":327,"generations":[{"generation":1,"seconds":7.5,"games":32,"positions":900,
            "steps":45,"visits":4,"window":930,"positions_per_second":150.0,"positions_per_game":28.0,
            "draw_share":0.9,"rate":0.001,"losses":{"policy":1.5,"value":0.5,"moves_left":0.25},
            "dead_units":0.03,"wins":1,"draws":1,"defeats":0,"gain":191.0,"margin":454.0,"elo":191.0,
            "promoted":true}]}"#;
        let history: History = serde_json::from_str(stored).unwrap();
        assert_eq!(
            (history.next_game, history.best().unwrap().elo),
            (327, 191.0)
        );
    }
}
