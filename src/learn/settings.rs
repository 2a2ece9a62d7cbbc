//! What a learning run is told, and what follows from that as it goes on.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use crate::backend::Backend;
use crate::selfplay;
use crate::setting::{Setting, Settings};
use crate::train::{Setup, ValueMix};

/// A network that knows nothing gains more from many games than from deep searches.
const FIRST_VISITS: u32 = 16;
/// The positions after which the visits rise by a step. Each rise drops the unfinished games.
const VISIT_RISES: [u64; 3] = [3_000_000, 8_000_000, 15_000_000];
/// The share of all positions that the window holds: for a new network, whose old games are soon
/// worthless, and for a trained one, which forgets what it knew if the games are few.
const WINDOW_SHARES: [f64; 2] = [0.2, 0.5];
/// The material's share in a new network's value targets has about halved after the first number
/// of positions, and is gone after the second.
const MATERIAL_POSITIONS: [f32; 2] = [2e6, 40e6];
const MIN_WINDOW_BATCHES: u64 = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Learning {
    pub reuse: f64,
    first_visits: Option<u32>,
    window_share: Option<f64>,
    material_share: f32,
    pub data_share: f64,
    pub opening_plies: u32,
    pub parallel: usize,
    pub gate_games: Option<u64>,
    pub keep_megabytes: Option<u64>,
}

impl Default for Learning {
    fn default() -> Learning {
        Learning {
            reuse: 3.0,
            first_visits: None,
            window_share: None,
            material_share: 0.0,
            data_share: 0.25,
            opening_plies: 6,
            parallel: 3072,
            gate_games: None,
            keep_megabytes: None,
        }
    }
}

impl Learning {
    /// The material's share in the value target, once the run has played so many positions.
    fn material_share(&self, refines: bool, positions: u64) -> f32 {
        let [halved, gone] = MATERIAL_POSITIONS.map(|mark| positions as f32 / mark);
        match refines {
            true => 0.0,
            false => self.material_share * (1.0 - gone).max(0.0) / (1.0 + halved),
        }
    }
}

impl Settings for Learning {
    fn settings() -> Vec<Setting<Learning>> {
        vec![
            Setting::number("", "reuse", 0.1..=1000.0, |l: &mut Self| &mut l.reuse)
                .help("Samples trained for each position played"),
            Setting::optional("", "first-visits", 2..=1_000_000, |l: &mut Self| &mut l.first_visits)
                .help("Visits at the start, rising to --visits [default: 16 for a new network, else --visits]"),
            Setting::optional("", "window-share", 0.0..=1.0, |l: &mut Self| &mut l.window_share)
                .help("Newest share of all positions to train on [default: 0.2 for a new network, else 0.5]"),
            Setting::number("", "material-share", 0.0..=1.0, |l: &mut Self| &mut l.material_share)
                .help("Share of the material in a new network's value targets at first, such as 0.15"),
            Setting::number("", "data-share", 0.0..=0.9, |l: &mut Self| &mut l.data_share)
                .help("Share of each batch that comes from --data"),
            Setting::number("", "opening-plies", 0..=100, |l: &mut Self| &mut l.opening_plies)
                .help("Without a book, a game opens with up to so many random moves"),
            Setting::number("", "parallel", 1..=65_535, |l: &mut Self| &mut l.parallel)
                .help("Most games in flight; more fill a GPU better, but each takes longer to reach training"),
            Setting::optional("", "gate-games", 2..=100_000, |l: &mut Self| &mut l.gate_games)
                .help("Games in a gating match, which follows 16 times as many of self-play [default: by the speed]"),
            Setting::optional("", "keep-megabytes", 0..=1_000_000_000, |l: &mut Self| &mut l.keep_megabytes)
                .help("Delete the run's oldest games beyond this size [default: keep all]"),
        ]
    }
}

pub struct Plan {
    pub folder: PathBuf,
    pub setup: Setup,
    pub learning: Learning,
    /// Self-play as it is once the visits have stopped rising.
    pub play: selfplay::Settings,
    /// Its flags, for the files of games.
    pub play_flags: BTreeMap<String, String>,
    pub data: Vec<PathBuf>,
    pub time: Option<Duration>,
    /// The run ends once the folder has so many.
    pub generations: Option<u32>,
    /// For a new run. A resumed one keeps its own.
    pub seed: u64,
}

impl Plan {
    /// The visits for a move, once the run has played so many positions.
    pub(super) fn visits(&self, refines: bool, positions: u64) -> u32 {
        let last = self.play.visits;
        let first = self.learning.first_visits.unwrap_or(if refines {
            last
        } else {
            FIRST_VISITS.min(last)
        });
        let rises = VISIT_RISES.partition_point(|&rise| rise <= positions);
        let growth =
            (f64::from(last) / f64::from(first)).powf(rises as f64 / VISIT_RISES.len() as f64);
        (f64::from(first) * growth).round() as u32
    }

    /// The value target, once the run has played so many positions.
    pub(super) fn value_mix(&self, refines: bool, positions: u64) -> ValueMix {
        ValueMix {
            material_share: self.learning.material_share(refines, positions),
            ..self.setup.training.value_mix
        }
    }

    /// The size of the window, once the run has played so many positions.
    pub(super) fn window(&self, refines: bool, positions: u64) -> u64 {
        let share = self
            .learning
            .window_share
            .unwrap_or(WINDOW_SHARES[usize::from(refines)]);
        let grown =
            MIN_WINDOW_BATCHES * self.setup.batch() as u64 + (share * positions as f64) as u64;
        grown.min(self.setup.training.window)
    }

    /// The games in flight are bounded, because each one more delays what all the others teach.
    pub(super) fn self_play(&self, visits: u32, backend: &dyn Backend) -> selfplay::Settings {
        // The rest of the cores train, sample, save games and play matches.
        let threads = self.setup.threads - self.setup.threads / 6;
        let mut settings = selfplay::Settings {
            games: u64::MAX,
            visits,
            threads,
            ..self.play.clone()
        };
        settings.parallel = settings
            .plan(backend.hints())
            .slots
            .min(self.learning.parallel);
        settings
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_material_fades_from_a_new_networks_targets_and_never_enters_a_trained_ones() {
        let learning = Learning {
            material_share: 0.5,
            ..Learning::default()
        };
        let share = |millions: u64| learning.material_share(false, millions * 1_000_000);
        assert_eq!([0, 2, 40, 400].map(share), [0.5, 0.2375, 0.0, 0.0]);
        assert_eq!(learning.material_share(true, 0), 0.0);
    }
}
