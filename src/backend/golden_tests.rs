//! The plain forward pass against the reference engines' outputs.

#[path = "../../tests/golden/cases.rs"]
mod cases;

use bytemuck::Zeroable;
use shakmaty::Position;

use super::Values;
use crate::chess::parse::{self, Castling};
use crate::encode::{Encoder, HistoryFill, Planes};
use crate::net::{load, reference};

#[test]
fn the_reference_pass_matches_lczero_and_lc0() {
    for path in cases::networks() {
        let network = load(&path).unwrap();
        let encoder = Encoder {
            format: network.format,
            fill: HistoryFill::FenOnly,
        };
        for case in cases::of(&path) {
            let game = parse::game(&case.line(), Castling::Standard).unwrap();
            let legal = game.position().legal_moves();
            let (mut planes, mut indices) = (Planes::zeroed(), Vec::new());
            encoder.encode(&game, &legal, &mut planes, &mut indices);
            let heads = reference::forward(&network, &planes, &indices);

            let values = Values::from_heads(&heads.value, heads.moves_left);
            let weights = heads.logits.iter().map(|&logit| f64::from(logit).exp());
            let sum: f64 = weights.clone().sum();
            let names = legal
                .iter()
                .map(|m| m.to_uci(game.castling_mode()).to_string());
            let found = cases::Evaluation {
                q: values.q.into(),
                d: network.has_wdl().then_some(values.d.into()),
                m: network.moves_left.is_some().then_some(values.m.into()),
                policy: Some(names.zip(weights.map(|weight| weight / sum)).collect()),
            };
            case.assert_matched_by(&found, cases::FP32, &path.display().to_string());
        }
    }
}
