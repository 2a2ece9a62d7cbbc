//! Keeps the state that does best on held-out games, and tells when no better one is coming.

use std::path::PathBuf;

use anyhow::Result;

use super::validation::{ValidationScore, ValidationSet};
use super::{FitConfig, LogRow};
use crate::train::{State, checkpoint};

/// A run of the default length is scored this many times.
pub const VALIDATIONS: u64 = 20;
/// A run ends after this many validations in a row that set no record.
const PATIENCE: usize = 5;

pub struct EarlyStopping {
    /// The steps between validations.
    pub interval: u64,
    pub start: ValidationScore,
    pub best: ValidationScore,
    pub best_state: State,
    /// Whether the share of matched moves decides, and not the loss.
    goes_by_matches: bool,
    /// Where `best_state` is kept for a resumed run, unless it is the start.
    path: PathBuf,
}

impl EarlyStopping {
    /// Scores `best_state` anew, since a resumed run may hold out other games.
    pub fn new(
        start: &State,
        best_state: Option<State>,
        interval: u64,
        validation: &ValidationSet,
        config: &FitConfig,
    ) -> Result<EarlyStopping> {
        let score = |state: &State| validation.score(config.network_of(state), &config.setup);
        let first = score(start)?;
        let mut stopping = EarlyStopping {
            interval,
            start: first,
            best: first,
            best_state: start.clone(),
            goes_by_matches: config.imitation.is_some(),
            path: config.best_path(),
        };
        if let Some(state) = best_state {
            stopping.consider(state.clone(), score(&state)?)?;
        }
        Ok(stopping)
    }

    pub fn consider(&mut self, state: State, score: ValidationScore) -> Result<()> {
        if is_better(score, self.best, self.start, self.goes_by_matches) {
            checkpoint::save(&self.path, &state, &())?;
            self.best = score;
            self.best_state = state;
        }
        Ok(())
    }
}

/// Matches in a few games can rise by luck, so they count only with a loss below the start's.
fn is_better(
    score: ValidationScore,
    best: ValidationScore,
    start: ValidationScore,
    goes_by_matches: bool,
) -> bool {
    if goes_by_matches && score.matched != best.matched {
        score.matched > best.matched && score.total_loss < start.total_loss
    } else {
        score.total_loss < best.total_loss
    }
}

/// Whether the last validations set a record neither in the share of matched moves nor in the
/// loss. The loss is the less noisy of the two, so it carries a run over a dip of the share.
pub fn has_stalled(rows: &[LogRow], value_weight: f32) -> bool {
    let scores = rows.iter().filter_map(|row| row.matched.zip(row.held_out));
    let (mut most_matched, mut least_loss, mut idle) = (f32::MIN, f32::MAX, 0);
    for (matched, losses) in scores {
        let loss = losses.total(value_weight);
        idle = if matched > most_matched || loss < least_loss {
            0
        } else {
            idle + 1
        };
        most_matched = most_matched.max(matched);
        least_loss = least_loss.min(loss);
    }
    idle >= PATIENCE
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn more_matches_count_only_with_a_loss_below_the_starts() {
        let score = |matched, total_loss| ValidationScore {
            matched,
            total_loss,
            ..ValidationScore::default()
        };
        let (start, best) = (score(0.5, 1.5), score(0.52, 1.4));
        for (candidate, by_matches, by_loss) in [
            (score(0.53, 1.45), true, false),
            (score(0.53, 1.55), false, false),
            (score(0.52, 1.3), true, true),
            (score(0.51, 1.3), false, true),
            (best, false, false),
        ] {
            let verdicts = [true, false].map(|it| is_better(candidate, best, start, it));
            assert_eq!(verdicts, [by_matches, by_loss], "{candidate:?}");
        }
    }
}
