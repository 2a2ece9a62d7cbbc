use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use shakmaty::{Color, KnownOutcome, Position, Square};

use super::pairings::Pairings;
use super::run::Scorer;
use super::score::Elo;
use super::*;
use crate::backend::{BatchHints, Outputs};
use crate::chess::read_openings;
use crate::data::{GameRecord, Termination};
use crate::eval::Evaluator;
use crate::eval::tests::tampered;
use crate::schedule::tree_bytes;
use crate::search::{Minibatch, Query, Searcher, Selector};
use crate::selfplay::Openings;

const LIKE_A_GPU: BatchHints = BatchHints::on_device(32);
const SPRT: Sprt = Sprt {
    elo0: 0.0,
    elo1: 50.0,
    error: 0.05,
};

fn free() -> Evaluator {
    Evaluator::free(1 << 20).unwrap()
}

/// Thinks that it is better to have less material.
fn perverse() -> Evaluator {
    tampered(LIKE_A_GPU, |outputs: &mut Outputs| {
        outputs
            .values
            .iter_mut()
            .for_each(|values| values.q = -values.q)
    })
}

/// Without the solvers, which would take most of the time at so few visits.
fn settings(pairs: u64, visits: [u32; 2]) -> MatchConfig {
    let mut players = visits.map(Player::new);
    players.iter_mut().for_each(|it| it.search.solvers = false);
    MatchConfig {
        pairs,
        players,
        max_plies: 120,
        ..MatchConfig::default()
    }
}

/// The statistics, and the games in order.
fn play_match(
    evaluators: [&Evaluator; 2],
    settings: &MatchConfig,
) -> (MatchStats, Vec<GameRecord>) {
    let mut games = Vec::new();
    let statistics = play(evaluators, settings, &AtomicBool::new(false), |event| {
        if let MatchEvent::Game(record) = event {
            games.push(record);
        }
        Ok(())
    });
    games.sort_by_key(|record| record.index);
    (statistics.unwrap(), games)
}

fn score_of(pairs: [u64; 5]) -> MatchScore {
    let mut score = MatchScore::default();
    for (total, count) in pairs.into_iter().enumerate() {
        (0..count).for_each(|_| score.add([total / 2, total.div_ceil(2)]));
    }
    score
}

#[test]
fn equal_players_play_each_game_twice_and_tie() {
    let evaluator = free();
    let settings = MatchConfig {
        resign_below: 0.2,
        ..settings(8, [12, 12])
    };
    let (statistics, games) = play_match([&evaluator; 2], &settings);
    assert_eq!(statistics.score.pairs, [0, 0, 8, 0, 0]);
    assert!(statistics.score.wins > 0 && statistics.score.elo().value == 0.0);
    assert!(games.chunks(2).all(|pair| pair[0].plies == pair[1].plies));
}

#[test]
fn the_first_player_gives_the_odds_with_both_colours_in_different_games() {
    let evaluator = free();
    let settings = MatchConfig {
        odds: Some(Square::A1),
        max_plies: 2,
        ..settings(4, [2, 2])
    };
    let (_, games) = play_match([&evaluator; 2], &settings);
    let openings = games.iter().map(|record| record.game().current().key);
    assert_eq!(openings.collect::<HashSet<_>>().len(), 8);
    for record in games {
        let giver = Color::from_white(white_player(record.index) == 0);
        let rooks = |side| record.start.board().material_side(side).rook;
        assert_eq!([rooks(giver), rooks(!giver)], [1, 2]);
        assert_eq!(record.start.castles().castling_rights().count(), 3);
    }
}

#[test]
fn odds_play_favours_its_player_with_both_colours() {
    let evaluator = free();
    let mut settings = MatchConfig {
        resign_below: 0.3,
        max_plies: 2,
        ..settings(1, [8, 8])
    };
    settings.openings.random_plies = 0;
    settings.odds = Some(Square::D1);
    assert_eq!(play_match([&evaluator; 2], &settings).0.score.losses, 2);
    // It no longer sees itself as lost, so the games reach their limit.
    settings.players[0].set("odds-play=true").unwrap();
    assert_eq!(play_match([&evaluator; 2], &settings).0.score.draws, 2);
}

/// Checks every move of a match against a search by its player alone. Returns the visits of the
/// match, and those of these searches.
fn replay(config: &MatchConfig, evaluators: [&Evaluator; 2], stop_when_settled: bool) -> [u64; 2] {
    let (statistics, games) = play_match(evaluators, config);
    assert_eq!(games.len(), 6);
    let mut visits = 0;
    for record in games {
        let mut searchers = [0, 1].map(|_| Searcher::new(tree_bytes(70)).unwrap());
        for ply in MatchConfig::RANDOM_PLIES as usize..record.plies.len() {
            let game = record.game().part(0..=ply);
            let seat = white_player(record.index) ^ usize::from(game.position().turn().is_black());
            let player = config.players[seat];
            let searcher = &mut searchers[seat];
            let query = Query {
                reuse_tree: player.reuse_tree,
                stop_when_settled,
                ..Query::new(player.search, player.visits.into())
            };
            searcher.start(&game, query);
            let full_batch = evaluators[seat].backend().hints().batch as u32;
            let mut queue = evaluators[seat].queue().unwrap();
            let mut minibatch = Minibatch::default();
            while !searcher.is_done() {
                queue.clear(&player.search.eval);
                searcher.gather(&mut minibatch, &mut Selector::new(), 256);
                searcher.enqueue(&mut minibatch, &mut queue);
                searcher.solve_mates(&minibatch, full_batch);
                queue.submit().and_then(|()| queue.collect()).unwrap();
                searcher.apply(&mut minibatch, &queue);
            }
            let summary = searcher.result(0);
            assert_eq!(summary.moves[0].mv, record.plies[ply].played);
            visits += summary.new_visits;
        }
    }
    [statistics.work.visits, visits]
}

#[test]
fn every_move_is_that_of_its_players_search_alone() {
    let (first, second) = (free(), perverse());
    let mut config = MatchConfig {
        max_plies: 30,
        threads: 2,
        // No rule for stopping early can foresee a proof, so these are games that have no such case.
        seed: 1,
        ..settings(3, [70, 25])
    };
    config.players[0] = Player::new(70);
    config.players[1].search.cpuct = 0.7;
    config.players[1].search.choice_share = 1.0;
    config.players[1].search.eval.policy_temperature = 0.8;
    let mut without_reuse = config.clone();
    without_reuse
        .players
        .iter_mut()
        .for_each(|it| it.reuse_tree = false);
    for evaluators in [[&first, &second], [&first, &first]] {
        let [reusing, alone] = replay(&config, evaluators, true);
        assert_eq!(reusing, alone);
        // Stopping early saves visits and changes no move. Reuse saves more.
        let [settled, whole] = replay(&without_reuse, evaluators, false);
        assert!(reusing < settled && settled < whole);
    }
}

#[test]
fn a_player_has_the_engines_mate_solver_and_solved_endings() {
    let mate_in_three = "1kr2b2/1p3p2/p5pp/r7/3Nn1PN/3BPP1P/bP6/K2R2R1 b - -";
    for (epd, visits, plies) in [
        (mate_in_three, 800, 5),
        ("8/8/8/4k3/8/8/8/KR6 w - -", 2, 29),
    ] {
        let config = MatchConfig {
            openings: Openings {
                book: read_openings(epd.as_bytes()).into(),
                ..Openings::default()
            },
            players: [Player::new(visits); 2],
            ..settings(1, [visits; 2])
        };
        for record in play_match([&perverse(); 2], &config).1 {
            assert!(record.game().position().is_checkmate(), "{epd}");
            assert_eq!(record.plies.len(), plies, "{epd}");
        }
    }
}

#[test]
fn the_better_player_wins_from_either_seat_on_any_threads() {
    let (good, bad) = (free(), perverse());
    let settings = settings(10, [40, 40]);
    let score = play_match([&good, &bad], &settings).0.score;
    assert!(score.elo().value > score.elo().margin, "{score:?}");
    let swapped = play_match(
        [&bad, &good],
        &MatchConfig {
            threads: 3,
            parallel: 7,
            ..settings
        },
    )
    .0
    .score;
    assert_eq!(
        (swapped.wins, swapped.draws, swapped.losses),
        (score.losses, score.draws, score.wins)
    );
}

#[test]
fn a_side_resigns_only_if_its_opponent_agrees() {
    let blind = tampered(LIKE_A_GPU, |outputs: &mut Outputs| {
        outputs.values.iter_mut().for_each(|values| values.q = 0.0)
    });
    let sighted = free();
    let settings = MatchConfig {
        resign_below: 0.3,
        ..settings(6, [1, 1])
    };
    let resigned = |opponent| {
        let games = play_match([&sighted, opponent], &settings).1;
        // Even the blind player knows a mate by checks.
        let is_quiet = |record: &&GameRecord| !record.game().position().is_check();
        (games.iter().filter(is_quiet)).any(|game| game.termination == Termination::Resignation)
    };
    assert!(resigned(&sighted) && !resigned(&blind));
}

#[test]
fn an_endless_match_ends_on_a_verdict_a_stop_or_a_failure() {
    let (good, bad) = (free(), perverse());
    let endless = MatchConfig {
        threads: 2,
        ..settings(u64::MAX, [20, 20])
    };
    let tested = MatchConfig {
        sprt: Some(SPRT),
        ..endless.clone()
    };
    assert_eq!(
        play_match([&good, &bad], &tested).0.accepted,
        Some(Hypothesis::H1)
    );
    assert_eq!(
        play_match([&bad, &good], &tested).0.accepted,
        Some(Hypothesis::H0)
    );

    let stop = AtomicBool::new(false);
    let stopped = play([&good, &bad], &endless, &stop, |event| {
        stop.fetch_or(matches!(event, MatchEvent::Game(_)), Ordering::Relaxed);
        Ok(())
    });
    assert!(stopped.unwrap().games > 0);

    let broken = tampered(LIKE_A_GPU, |outputs: &mut Outputs| {
        outputs.values[0].q = f32::NAN
    });
    let failed = play([&good, &broken], &endless, &AtomicBool::new(false), |_| {
        Ok(())
    });
    assert!(failed.unwrap_err().to_string().contains("not finite"));
}

#[test]
fn a_panic_in_one_worker_ends_a_match_under_sprt_with_an_error() {
    let batches = AtomicU32::new(0);
    let buggy = tampered(LIKE_A_GPU, move |_| {
        assert_ne!(batches.fetch_add(1, Ordering::Relaxed), 50)
    });
    let config = MatchConfig {
        threads: 2,
        sprt: Some(SPRT),
        ..settings(u64::MAX, [20, 20])
    };
    let failed = play([&free(), &buggy], &config, &AtomicBool::new(false), |_| {
        Ok(())
    });
    assert!(
        failed
            .unwrap_err()
            .to_string()
            .starts_with("internal error")
    );
}

#[test]
fn a_book_is_used_up_before_a_line_returns_and_no_opening_comes_twice() {
    let book = read_openings(&b"1. e4 *\n\n1. d4 *\n\n1. c4 *\n"[..]);
    let openings = Openings {
        book: book.into(),
        ..Openings::default()
    };
    let mut pairings = Pairings::new(openings.clone(), 5);
    let games: Vec<_> = (0..200).map(|pair| pairings.opening(pair)).collect();
    assert!(
        games
            .iter()
            .enumerate()
            .all(|(pair, game)| (game.plies() == 1) == (pair < 3))
    );
    let keys: HashSet<_> = games.iter().map(|game| game.current().key).collect();
    assert_eq!(keys.len(), 200);
    assert_eq!(
        Pairings::new(openings, 5).opening(150).position(),
        games[150].position()
    );
}

#[test]
fn the_score_counts_whole_pairs_and_the_test_takes_them_in_order() {
    let win = |game| {
        Some(KnownOutcome::Decisive {
            winner: Color::from_white(game % 2 == 0),
        })
    };
    let mut scorer = Scorer::default();
    (1..200).for_each(|game| scorer.count(game, win(game), Some(SPRT)));
    assert_eq!(
        (scorer.statistics.score.wins, scorer.statistics.llr),
        (198, 0.0)
    );
    scorer.count(0, win(0), Some(SPRT));
    // Each swept pair multiplies the odds by 0.5715 / 0.5, and 23 of them pass 19.
    assert_eq!(scorer.statistics.score.pairs, [0, 0, 0, 0, 23]);
    assert_eq!(scorer.statistics.accepted, Some(Hypothesis::H1));
}

#[test]
fn elo_follows_the_pairs_and_is_always_finite() {
    // The mean is 0.575, and the pairs' standard deviation 0.2512.
    let Elo { value, margin } = score_of([50, 150, 350, 350, 100]).elo();
    assert!(
        (value - 52.51).abs() < 0.01 && (margin - 11.07).abs() < 0.02,
        "{value} {margin}"
    );
    for pairs in [[0; 5], [1, 0, 0, 0, 0], [0, 0, 3, 0, 0], [0, 0, 0, 0, 500]] {
        let Elo { value, margin } = score_of(pairs).elo();
        assert!(value.is_finite() && margin.is_finite() && margin > 30.0);
    }
}

#[test]
fn the_test_errs_about_as_often_as_it_promises() {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    for (win_chance, wrong) in [(0.3, Hypothesis::H1), (0.3715, Hypothesis::H0)] {
        let mut verdict = || {
            let mut score = MatchScore::default();
            loop {
                let mut game = || {
                    let luck = rng.random::<f64>();
                    usize::from(luck < win_chance) + usize::from(luck < win_chance + 0.4)
                };
                score.add([game(), game()]);
                if let Some(accepted) = SPRT.accepted(SPRT.llr(&score)) {
                    return accepted;
                }
            }
        };
        let errors = (0..500).filter(|_| verdict() == wrong).count();
        assert!((10..=35).contains(&errors), "{errors} of 500");
    }
}
