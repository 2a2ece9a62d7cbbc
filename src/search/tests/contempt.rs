//! Contempt and odds play.

use shakmaty::Color;

use super::*;
use crate::backend::Values;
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
fn odds_play_lifts_its_side_at_every_depth_and_contempt_leaves_values_alone() {
    for line in ["startpos", "startpos moves e2e4"] {
        let game = game(line);
        let turn = game.position().turn();
        let values = |params: SearchParams| {
            let summary = search_with(&mut tree_at(&game), 300, &params);
            let first = summary.moves[0].network_q.unwrap();
            [summary.network_values.q, first, summary.values.q]
        };
        let [own, opponent] =
            [turn, !turn].map(|side| values(favouring(side, "odds-play", "true")));
        assert!(own.iter().all(|&q| q > 0.6), "{own:?}");
        assert!(opponent.iter().all(|&q| q < -0.6), "{opponent:?}");
        let level = values(favouring(turn, "contempt", "250"));
        assert!(level.iter().all(|q| q.abs() < 0.25), "{level:?}");
    }
}

#[test]
fn rescaled_values_rise_with_the_advantage_and_can_be_undone() {
    let contempt = favouring(Color::Black, "odds-play", "true").contempt;
    let chances = |win: f32, loss: f32| Values {
        q: win - loss,
        d: 1.0 - win - loss,
        m: 0.0,
    };
    for turn in Color::ALL {
        for margin in [0.0, 0.8, 3.0] {
            let chance = |step: i8| 1.0 / (1.0 + (margin - f32::from(step) / 4.0).exp());
            let all = Vec::from_iter((-24..=24).map(|it| chances(chance(it), chance(-it))));
            let rescaled = Vec::from_iter(all.iter().map(|&it| contempt.rescale(it, turn)));
            assert!(rescaled.is_sorted_by_key(|it| it.q), "{margin}");
            for (before, after) in all.into_iter().zip(rescaled) {
                assert!(after.q.abs() + after.d <= 1.0001, "{after:?}");
                let shown = contempt.shown(after, turn, 1.0);
                assert!((shown.q - before.q).abs() < 0.01, "{before:?} {shown:?}");
            }
        }
    }
    // The small network's values without a queen, and in a dead draw.
    assert!(contempt.rescale(chances(0.001, 0.993), Color::Black).q > -0.6);
    assert!(contempt.rescale(chances(0.002, 0.002), Color::Black).q < 0.2);
}
