//! Contempt and odds play.

use shakmaty::Color;

use super::*;
use crate::eval::tests::chances;
use crate::util::setting::Settings;

pub fn favouring(side: Color, flag: &str, value: &str) -> SearchParams {
    let mut contempt = Contempt::default();
    let mut settings = Contempt::settings().into_iter();
    let setting = settings.find(|it| it.about.flag == flag).unwrap();
    setting.set(&mut contempt, value).unwrap();
    SearchParams {
        contempt: contempt.for_side(Some(side)),
        ..SearchParams::default()
    }
}

#[test]
fn a_pawn_down_the_stronger_side_declines_a_repetition_with_either_colour() {
    for line in [
        "6k1/5ppp/8/8/8/8/5PP1/6K1 b - - 0 1 moves g8f8 g1f1 f8g8 f1g1 g8f8 g1f1 f8g8",
        "6k1/5pp1/8/8/8/8/5PPP/6K1 w - - 0 1 moves g1f1 g8f8 f1g1 f8g8 g1f1 g8f8 f1g1",
    ] {
        let game = game(line);
        let turn = game.position().turn();
        let repeats = |params: SearchParams| {
            let summary = search_with(&mut tree_at(&game), 500, &params);
            summary.moves[0].proven == Some(Ordering::Equal)
        };
        assert!(repeats(SearchParams::default()));
        assert!(!repeats(favouring(turn, "contempt", "800")));
        assert!(repeats(favouring(!turn, "contempt", "800")));
        assert!(!repeats(favouring(!turn, "contempt", "-800")));
    }
}

#[test]
fn the_favoured_side_is_lifted_at_every_depth_and_shown_as_it_stands() {
    for line in ["startpos", "startpos moves e2e4"] {
        let game = game(line);
        let turn = game.position().turn();
        let search = |params| search_with(&mut tree_at(&game), 300, &params);
        let plain = search(SearchParams::default()).values.q;
        for (flag, value, least) in [("odds-play", "true", 0.6), ("contempt", "420", 0.2)] {
            for (side, sign) in [(turn, 1.0), (!turn, -1.0)] {
                let params = favouring(side, flag, value);
                let summary = search(params);
                let first = -summary.moves[0].network_values.unwrap().q;
                let values = [summary.network_values.q, first, summary.values.q];
                assert!(values.iter().all(|q| sign * q > least), "{values:?}");
                let shown = params.contempt.shown(summary.values, game.position(), 1.0);
                assert!((shown.q - plain).abs() < 0.15, "{flag} {shown:?} {plain}");
            }
        }
    }
}

/// A position with all its pieces, and `turn` to move.
fn opening(turn: Color) -> Game {
    game(turn.fold_wb("startpos", "startpos moves e2e4"))
}

#[test]
fn rescaled_values_rise_with_the_advantage_and_can_be_undone() {
    let settings = [
        ("odds-play", "true"),
        ("contempt", "420"),
        ("contempt", "-250"),
    ];
    for (flag, value) in settings {
        let contempt = favouring(Color::Black, flag, value).contempt;
        for turn in Color::ALL {
            for margin in [0.0, 0.8, 3.0] {
                let chance = |step: i8| 1.0 / (1.0 + (margin - f32::from(step) / 4.0).exp());
                let all = Vec::from_iter((-24..=24).map(|it| chances(chance(it), chance(-it))));
                let rescaled = Vec::from_iter(all.iter().map(|&it| contempt.rescale(it, turn, 14)));
                assert!(rescaled.is_sorted_by_key(|it| it.q), "{margin}");
                for (before, after) in all.into_iter().zip(rescaled) {
                    assert!(after.q.abs() + after.d <= 1.0001, "{after:?}");
                    let shown = contempt.shown(after, opening(turn).position(), 1.0);
                    let error = (shown.q - before.q).abs() + (shown.d - before.d).abs();
                    assert!(error < 0.01, "{before:?} {shown:?}");
                }
            }
        }
    }
    // The small network's values without a queen, and in a dead draw.
    let contempt = favouring(Color::Black, "odds-play", "true").contempt;
    assert!(contempt.rescale(chances(0.001, 0.993), Color::Black, 13).q > -0.6);
    assert!(contempt.rescale(chances(0.002, 0.002), Color::Black, 2).q < 0.2);
}

#[test]
fn a_lone_king_is_shown_as_lost_whoever_is_favoured() {
    let game = game("8/8/8/4k3/8/8/8/KRR5 w - - 0 1");
    for side in Color::ALL {
        for (flag, value) in [("odds-play", "true"), ("contempt", "420")] {
            let params = favouring(side, flag, value);
            let best = search_with(&mut tree_at(&game), 20, &params).moves[0].values;
            assert!(best.q > 0.9999, "{best:?}");
            assert_eq!(params.contempt.shown(best, game.position(), 1.0), best);
        }
    }
}

#[test]
fn without_attenuation_a_level_opening_gets_the_score_of_the_rating_gap() {
    for side in Color::ALL {
        for gap in [-250, 100, 250, 400] {
            // The default attenuation halves this.
            let contempt = favouring(side, "contempt", &(2 * gap).to_string()).contempt;
            let searched = contempt.rescale(chances(0.325, 0.325), side, 14);
            let shown = contempt.shown(searched, opening(side).position(), 0.0);
            let expected = 1.0 / (1.0 + 10f32.powf(-gap as f32 / 400.0));
            assert!(((1.0 + shown.q) / 2.0 - expected).abs() < 0.01, "{shown:?}");
        }
    }
}

#[test]
fn the_stronger_side_likes_sharp_positions_and_pieces_and_its_opponent_does_not() {
    for side in Color::ALL {
        let contempt = favouring(side, "contempt", "250").contempt;
        for (turn, sign) in [(side, 1.0), (!side, -1.0)] {
            let level = [(0.0, 2), (0.1, 2), (0.3, 2), (0.3, 14)];
            let worth = level.map(|(chance, pieces)| {
                let values = contempt.rescale(chances(chance, chance), turn, pieces);
                sign * (values.q + contempt.draw_score(turn) * values.d)
            });
            assert!(worth.is_sorted_by(|a, b| a + 0.02 < *b), "{worth:?}");
            assert!(worth[0] < -0.2 && worth[3] < 0.3, "{worth:?}");
        }
    }
}
