//! The value targets of a game.

use super::*;

#[test]
fn value_targets_mix_the_searches_with_the_result() {
    let mut game = record(line("startpos moves f2f3 e7e5 g2g4 d8h4"), None);
    let targets = |game: &GameRecord, td_lambda, result_share| {
        let episode = Episode::new(
            game,
            ValueMix {
                td_lambda,
                result_share,
                ..ValueMix::default()
            },
        )
        .unwrap();
        [0, 1, 2, 3].map(|at| episode.target(at))
    };
    let scores = |game: &GameRecord, td_lambda, result_share| {
        targets(game, td_lambda, result_share).map(|target| target.wdl[0] - target.wdl[2])
    };
    assert_eq!(scores(&game, 0.0, 0.0), [-1.0, 1.0, -1.0, 1.0]);
    assert_eq!(
        targets(&game, 0.0, 0.0).map(|target| target.plies_left),
        [4.0, 3.0, 2.0, 1.0]
    );

    for (ply, q) in game.plies.iter_mut().zip([0.0, 0.25, -0.25, 0.5]) {
        ply.label.as_mut().unwrap().best_values = Some(Values { q, d: 0.25, m: 0.0 });
    }
    // Values without visits are a teacher's, and stand alone.
    assert_eq!(scores(&game, 0.5, 0.5), [0.0, 0.25, -0.25, 0.5]);

    for ply in &mut game.plies {
        ply.label.as_mut().unwrap().visits = 16;
    }
    assert_eq!(scores(&game, 0.0, 0.0), [0.0, 0.25, -0.25, 0.5]);
    assert_eq!(scores(&game, 0.0, 0.5), [-0.5, 0.625, -0.625, 0.75]);
    assert_eq!(scores(&game, 0.5, 0.0), [-0.1875, 0.375, -0.5, 0.75]);

    // What a slip gave up is added back: an eighth here, of which λ is carried to each earlier ply.
    let mut slipped = game.clone();
    let slip = slipped.plies[2].label.as_mut().unwrap();
    slip.best = game.plies[0].played;
    slip.played_values = Some(Values {
        q: -0.375,
        d: 0.25,
        m: 0.0,
    });
    assert_eq!(
        scores(&slipped, 0.5, 0.0),
        [-0.171875, 0.34375, -0.4375, 0.75]
    );

    // What follows a move that the search did not want says nothing of the positions before it.
    let mut explored = game.clone();
    explored.plies[2].label.as_mut().unwrap().best = game.plies[0].played;
    assert_eq!(scores(&explored, 0.0, 1.0), [-0.25, 0.25, -0.25, 1.0]);
    let as_in_a_chunk = explored.plies[2].label.as_mut().unwrap();
    as_in_a_chunk.best_values = as_in_a_chunk.best_values.or(as_in_a_chunk.root_values);
    as_in_a_chunk.played_values = as_in_a_chunk.best_values;
    assert_eq!(scores(&explored, 0.0, 1.0), [-0.25, 0.25, -0.25, 1.0]);

    (game.result, game.termination) = (Some(KnownOutcome::Draw), Termination::PlyLimit);
    assert_eq!(scores(&game, 0.0, 1.0), [-0.5, 0.5, -0.5, 0.5]);
    assert!(
        targets(&game, 0.0, 1.0)
            .iter()
            .all(|target| target.plies_left < 0.0)
    );
    assert!(
        Episode::new(
            &record(line("startpos moves e2e4"), None),
            ValueMix::default()
        )
        .is_none()
    );
}

#[test]
fn the_material_after_each_move_pulls_the_values_before_it() {
    let mut game = record(line("startpos moves e2e4 d7d5 e4d5 g8f6"), None);
    for label in game.plies.iter_mut().flat_map(|ply| &mut ply.label) {
        (label.visits, label.best_values) = (16, Some(Values::default()));
    }
    let mix = ValueMix {
        td_lambda: 1.0,
        result_share: 0.0,
        material_share: 0.5,
        positional_weight: 0.0,
    };
    let episode = Episode::new(&game, mix).unwrap();
    let pawn = 0.25f32.tanh();
    for (at, pawns) in [0.1875, -0.375, 0.75, -0.5].into_iter().enumerate() {
        let [win, draw, loss] = episode.target(at).wdl;
        assert!((win - loss - pawns * pawn).abs() < 1e-6, "ply {at}");
        assert!((win + draw + loss - 1.0).abs() < 1e-6);
    }
}

#[test]
fn the_positional_terms_are_added_to_the_material_by_their_weight() {
    let mut game = record(line("startpos moves g1f3"), Some(KnownOutcome::Draw));
    let label = game.plies[0].label.as_mut().unwrap();
    (label.visits, label.best_values) = (16, Some(Values::default()));
    let pawns = |positional_weight| {
        let mix = ValueMix {
            td_lambda: 0.0,
            result_share: 0.0,
            material_share: 1.0,
            positional_weight,
        };
        let [win, _, loss] = Episode::new(&game, mix).unwrap().target(0).wdl;
        4.0 * (win - loss).atanh()
    };
    // The knight gains three squares, and the rook one.
    for (weight, expected) in [(0.0, 0.0), (1.0, 0.24), (2.0, 0.48)] {
        assert!((pawns(weight) - expected).abs() < 1e-5, "{weight}");
    }
}
