//! The value target of each position of a game.

use shakmaty::{Chess, KnownOutcome, Move, Position};

use super::positional;
use crate::backend::Values;
use crate::chess::{Game, material};
use crate::data::{GameRecord, Label, Termination};
use crate::util::setting::{Setting, Settings};

/// A lead of this many pawns' worth of material has the value tanh(1).
const MATERIAL_SCALE: f32 = 4.0;
/// The chance of a draw at level material.
const LEVEL_DRAWS: f32 = 0.3;
/// A move that gives up this much value was played to explore, so what follows it says nothing
/// about the position before.
const MAX_REGRET: f32 = 0.2;

/// How a game's values and result become a position's value target.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ValueMix {
    /// The λ of TD(λ) (Sutton, 1988).
    pub td_lambda: f32,
    pub result_share: f32,
    /// How far each ply pulls the TD(λ) average towards a static evaluation. That rewards a move
    /// which wins material within about `1 / material_share` plies.
    pub material_share: f32,
    /// The weight of the [`positional`] terms that the evaluation adds to the material.
    pub positional_weight: f32,
}

impl Default for ValueMix {
    fn default() -> ValueMix {
        ValueMix {
            td_lambda: 0.85,
            result_share: 0.25,
            material_share: 0.0,
            positional_weight: 0.0,
        }
    }
}

impl Settings for ValueMix {
    fn settings() -> Vec<Setting<ValueMix>> {
        vec![
            Setting::number("", "lookahead", 0.0..=1.0, |mix: &mut Self| {
                &mut mix.td_lambda
            })
            .help(
                "The λ of TD(λ): how much later positions' search values count in the value target",
            ),
            Setting::number("", "result-share", 0.0..=1.0, |mix: &mut Self| {
                &mut mix.result_share
            })
            .help("Share of the game's result in the value target; the rest is search value"),
        ]
    }
}

/// The chances of a win, a draw and a loss.
pub(super) fn wdl(values: Values) -> [f32; 3] {
    let q = values.q.clamp(-1.0, 1.0);
    let draw = values.d.clamp(0.0, 1.0 - q.abs());
    [(1.0 - draw + q) / 2.0, draw, (1.0 - draw - q) / 2.0].map(|chance| chance.max(0.0))
}

/// Goes `share` of the way from `from` to `to`.
pub(super) fn blend(from: [f32; 3], to: [f32; 3], share: f32) -> [f32; 3] {
    std::array::from_fn(|at| from[at] + share * (to[at] - from[at]))
}

/// Adds `gain` to the expected value.
fn raise([win, draw, loss]: [f32; 3], gain: f32) -> [f32; 3] {
    let q = win - loss + gain;
    wdl(Values { q, d: draw, m: 0.0 })
}

/// The value target of each ply. It works back from the end with two estimates: the average of the
/// coming search values, and the result. Both start afresh after a move that gave up much value.
/// What a lesser slip gave up is added back to the average, which so stays that of the best line.
pub(super) fn value_targets(
    record: &GameRecord,
    game: &Game,
    mix: ValueMix,
) -> Vec<Option<[f32; 3]>> {
    let plies = &record.plies[..game.plies()];
    let last_mover = record.start.turn() ^ plies.len().is_multiple_of(2);
    let result = record.result.map(|result| match result {
        KnownOutcome::Draw => [0.0, 1.0, 0.0],
        KnownOutcome::Decisive { winner } if winner == last_mover => [1.0, 0.0, 0.0],
        KnownOutcome::Decisive { .. } => [0.0, 0.0, 1.0],
    });
    let mut later = result.map(|result| (result, result));
    // A game that was cut off is worth what its last search said.
    let mut is_cut = record.termination == Termination::PlyLimit;
    let mut targets = vec![None; plies.len()];
    for (at, (ply, target)) in plies.iter().zip(&mut targets).enumerate().rev() {
        if let Some(label) = &ply.label
            && let Some(searched) = label.best_values.or(label.root_values).map(wdl)
        {
            // A teacher's score says more than a game between its shallow searches does.
            let is_final = label.proven || label.visits == 0;
            let regret = regret(label, ply.played);
            let goes_on = !is_cut && !is_final && regret <= MAX_REGRET;
            let (average, result) = match later.filter(|_| goes_on) {
                Some((average, result)) => (raise(average, regret), result),
                None => (searched, searched),
            };
            let mut average = blend(searched, average, mix.td_lambda);
            if mix.material_share > 0.0 && !label.proven {
                let position = &game.frames()[at + 1].position;
                let evaluation = evaluate_for_last_mover(position, mix.positional_weight);
                average = blend(average, evaluation, mix.material_share);
            }
            later = Some((average, result));
            is_cut = false;
        }
        *target = later.map(|(average, result)| blend(average, result, mix.result_share));
        let turned = |[win, draw, loss]: [f32; 3]| [loss, draw, win];
        later = later.map(|(average, result)| (turned(average), turned(result)));
    }
    targets
}

/// The chances of the side that has just moved, by a static evaluation.
fn evaluate_for_last_mover(position: &Chess, positional_weight: f32) -> [f32; 3] {
    let lead = material::lead(position) as f32 + positional_weight * positional::lead(position);
    let q = (-lead / MATERIAL_SCALE).tanh();
    let d = LEVEL_DRAWS * (1.0 - q.abs());
    wdl(Values { q, d, m: 0.0 })
}

/// The value that the move played gave up, by the search. It is infinite if it is not known.
fn regret(label: &Label, played: Move) -> f32 {
    if played == label.best {
        return 0.0;
    }
    // A chunk gives the best move's values to a move that has none.
    let values = label.best_values.zip(label.played_values);
    let known = values.filter(|(best, played)| best != played);
    known.map_or(f32::INFINITY, |(best, played)| (best.q - played.q).max(0.0))
}
