//! Writes a game as records.

use bytemuck::Zeroable;
use shakmaty::{KnownOutcome, Position};

use super::{
    ADJUDICATED_FLAG, PLACEHOLDER_FLAG, PLY_LIMIT_FLAG, PROVEN_FLAG, Version, reverse_files,
};
use crate::backend::Values;
use crate::chess::Game;
use crate::data::{GameRecord, Label, Termination};
use crate::encode::{Encoder, HistoryFill, InputFormat, Planes};

/// A record for each of the game's targets, in `V2`, `V3` or `V6`. These need a result, so a game
/// without one gives nothing. lc0's rescorer drops a game with gaps, so `V6` has a placeholder for
/// each other ply after the first target.
pub fn records(record: &GameRecord, version: Version) -> Vec<u8> {
    let mut out = Vec::new();
    let Some(result) = record.result else {
        return out;
    };
    let format = match version {
        Version::V2 => InputFormat::LegacyV1,
        Version::V3 => InputFormat::LegacyV2,
        _ => InputFormat::Classical,
    };
    let encoder = Encoder {
        format,
        fill: HistoryFill::No,
    };
    // As in lc0, a game that was cut short is as long as its last search expected.
    let last_values = record
        .plies
        .last()
        .and_then(|ply| ply.label.as_ref()?.best_values);
    let after_last = last_values.map_or(1.0, |values| values.m.max(1.0));

    let mut game = Game::new(record.start.clone());
    let first = record.targets().next().map_or(usize::MAX, |(at, _)| at);
    for (at, ply) in record.plies.iter().enumerate().skip(first) {
        let is_target = ply.label.as_ref().is_some_and(|label| label.full);
        if !is_target && version != Version::V6 {
            continue;
        }
        let unsearched = Label::imitating(ply.played);
        let label = ply.label.as_ref().unwrap_or(&unsearched);
        record.plies[game.plies()..at]
            .iter()
            .for_each(|ply| game.push(ply.played));
        let position = game.position();
        let played = record.plies[at].played;
        let legal = position.legal_moves();
        let mut planes = Planes::zeroed();
        let mut indices = Vec::new();
        encoder.encode(&game, &legal, &mut planes, &mut indices);

        let is_lc0 = version == Version::V6;
        let mut policy = vec![if is_lc0 { -1.0f32 } else { 0.0 }; version.policy_size()];
        for (&index, probability) in indices
            .iter()
            .zip(label.policy.probabilities(&legal, played))
        {
            policy[usize::from(index)] = probability;
        }
        out.extend((version as u32).to_le_bytes());
        if is_lc0 {
            out.extend(1u32.to_le_bytes());
        }
        put_floats(&mut out, &policy);
        let (history, state) = planes.masks.split_at(version.planes());
        out.extend(
            history
                .iter()
                .flat_map(|&mask| reverse_files(mask).to_le_bytes()),
        );
        out.extend(state[..5].iter().map(|&mask| u8::from(mask != 0)));
        out.push(position.halfmoves().min(255) as u8);

        let score: i8 = match result {
            KnownOutcome::Decisive { winner } if winner == position.turn() => 1,
            KnownOutcome::Decisive { .. } => -1,
            KnownOutcome::Draw => 0,
        };
        if !is_lc0 {
            out.extend([0, score as u8]);
            continue;
        }
        let flags = match record.termination {
            Termination::Rule => 0,
            Termination::PlyLimit => PLY_LIMIT_FLAG,
            Termination::Resignation | Termination::Other => ADJUDICATED_FLAG,
        };
        let flags = flags | if is_target { 0 } else { PLACEHOLDER_FLAG };
        out.extend([flags | if label.proven { PROVEN_FLAG } else { 0 }, 0]);
        let outcome = Values {
            q: score.into(),
            d: f32::from(score == 0),
            m: (record.plies.len() - 1 - at) as f32 + after_last,
        };
        let root = label.root_values.or(label.best_values).unwrap_or(outcome);
        let best = label.best_values.unwrap_or(root);
        put_floats(
            &mut out,
            &[
                root.q, best.q, root.d, best.d, root.m, best.m, outcome.m, outcome.q, outcome.d,
            ],
        );
        let unknown = Values {
            q: f32::NAN,
            d: f32::NAN,
            m: f32::NAN,
        };
        for values in [
            label.played_values.unwrap_or(best),
            label.network_values.unwrap_or(unknown),
        ] {
            put_floats(&mut out, &[values.q, values.d, values.m]);
        }
        // lc0's tools take a record without visits for an upgraded one, with no move played.
        out.extend(label.visits.max(1).to_le_bytes());
        for chosen in [played, label.best] {
            let at = legal
                .iter()
                .position(|&m| m == chosen)
                .expect("the record was checked");
            out.extend(indices[at].to_le_bytes());
        }
        put_floats(&mut out, &[label.surprise, 0.0]);
    }
    out
}

fn put_floats(out: &mut Vec<u8>, values: &[f32]) {
    out.extend(values.iter().flat_map(|value| value.to_le_bytes()));
}
