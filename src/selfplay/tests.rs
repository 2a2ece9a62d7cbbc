//! Whole runs on the free evaluator.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use shakmaty::{Color, KnownOutcome, Position};

use super::*;
use crate::backend::{BatchHints, Precision};
use crate::chess::{Game, read_openings};
use crate::data::{GameRecord, Label, Policy, Termination};
use crate::devices::checked::tests::{Mock, checked, corrupt, network};
use crate::eval::Evaluator;
use crate::eval::tests::tampered;
use crate::search::{GumbelParams, Temperature, open_tablebases};
use crate::util::testing::shared;

const DEVICE: BatchHints = BatchHints::on_device(16);

fn gumbel() -> RootPolicy {
    RootPolicy::Gumbel(GumbelParams::default())
}

fn quick(games: u64, visits: u32) -> SelfPlayConfig {
    SelfPlayConfig {
        games,
        visits,
        max_plies: 60,
        ..SelfPlayConfig::default()
    }
}

fn records_on(evaluator: &Evaluator, config: &SelfPlayConfig) -> (Vec<GameRecord>, SelfPlayStats) {
    let mut records = Vec::new();
    let statistics = play(evaluator, config, &AtomicBool::new(false), |event| {
        if let SelfPlayEvent::Game(record) = event {
            records.push(record);
        }
        Ok(())
    });
    records.sort_by_key(|record| record.index);
    (records, statistics.unwrap())
}

fn records(config: &SelfPlayConfig) -> Vec<GameRecord> {
    records_on(&Evaluator::free(1 << 20).unwrap(), config).0
}

fn labels(records: &[GameRecord]) -> impl Iterator<Item = &Label> {
    records
        .iter()
        .flat_map(|record| &record.plies)
        .flat_map(|ply| &ply.label)
}

#[test]
fn seed_and_index_decide_a_game_whatever_the_threads_batches_and_cache() {
    for root in [SelfPlayConfig::default().root, gumbel()] {
        let config = SelfPlayConfig {
            root,
            ..quick(24, 24)
        };
        let alone = records(&config);
        let spread = SelfPlayConfig {
            games: 20,
            first_game: 4,
            threads: 3,
            parallel: 17,
            ..config.clone()
        };
        assert_eq!(records_on(&tampered(DEVICE, |_| ()), &spread).0, alone[4..]);

        let other_seed = records(&SelfPlayConfig { seed: 1, ..config });
        let moves = |record: &GameRecord| record.game().moves().collect::<Vec<_>>();
        assert_eq!(
            alone
                .iter()
                .chain(&other_seed)
                .map(moves)
                .collect::<HashSet<_>>()
                .len(),
            48
        );
    }
}

#[test]
fn targets_are_distributions_over_legal_moves_at_any_budget_and_temperature() {
    let puct = |temperature| RootPolicy::Puct {
        noise: None,
        temperature: Temperature::Constant(temperature),
    };
    for root in [puct(0.0), puct(0.01), puct(100.0), gumbel()] {
        for visits in [1, 2, 3, 33] {
            let config = SelfPlayConfig {
                root,
                max_plies: 450,
                ..quick(4, visits)
            };
            for record in records(&config) {
                let mut game = Game::default();
                for ply in &record.plies {
                    let (legal, label) =
                        (game.position().legal_moves(), ply.label.as_ref().unwrap());
                    assert!(game.ending(&legal).is_none() && legal.contains(&ply.played));
                    let weights: Vec<_> = match &label.policy {
                        Policy::Played => vec![(ply.played, 1.0)],
                        Policy::Visits(counts) => {
                            // Visits to moves that were proven lost are left out.
                            let sum: u32 = counts.iter().map(|&(_, n)| n).sum();
                            assert!(sum < visits);
                            let share = |&(m, n): &(_, u32)| (m, n as f32 / sum as f32);
                            counts.iter().map(share).collect()
                        }
                        Policy::Probabilities(weights) => weights.clone(),
                    };
                    assert!(weights.iter().all(|(m, p)| legal.contains(m) && *p >= 0.0));
                    assert!((weights.iter().map(|(_, p)| p).sum::<f32>() - 1.0).abs() < 0.005);
                    assert!(label.visits == visits && label.surprise.is_finite());
                    game.push(ply.played);
                }
                let ending = game.ending(&game.position().legal_moves());
                let by_rule = ending.map(|ending| ending.outcome(game.position()));
                assert_eq!(record.result, by_rule.or(Some(KnownOutcome::Draw)));
                assert_eq!(record.termination == Termination::Rule, ending.is_some());
            }
        }
    }
}

#[test]
fn gumbel_halves_its_candidates_and_prefers_the_better_moves() {
    let config = SelfPlayConfig {
        root: gumbel(),
        max_plies: 1,
        report_moves: true,
        ..quick(1, 65)
    };
    let mut visits = Vec::new();
    play(
        &Evaluator::free(0).unwrap(),
        &config,
        &AtomicBool::new(false),
        |event| {
            if let SelfPlayEvent::Move { summary, played } = event {
                assert!(summary.moves[..2].iter().any(|line| line.mv == played));
                visits = summary.moves.iter().map(|line| line.visits).collect();
            }
            Ok(())
        },
    )
    .unwrap();
    assert_eq!(
        visits,
        [15, 15, 7, 7, 3, 3, 3, 3, 1, 1, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0]
    );

    let records = records(&SelfPlayConfig {
        root: gumbel(),
        ..quick(4, 32)
    });
    let gains: Vec<_> = labels(&records)
        .map(|label| label.best_values.unwrap().q - label.root_values.unwrap().q)
        .collect();
    assert!(gains.iter().filter(|&&gain| gain > 0.0).count() > gains.len() * 3 / 4);
}

#[test]
fn fast_moves_are_short_and_marked() {
    let fast_moves = Some(FastMoves {
        share: 0.75,
        visits: 4,
    });
    let (records, statistics) = records_on(
        &Evaluator::free(0).unwrap(),
        &SelfPlayConfig {
            fast_moves,
            ..quick(10, 20)
        },
    );
    assert!(labels(&records).all(|label| label.visits == if label.full { 20 } else { 4 }));
    let SelfPlayStats { work, targets, .. } = statistics;
    assert!((0.18..0.32).contains(&(targets as f32 / work.positions as f32)));
    assert_eq!(work.visits, 4 * work.positions + 16 * targets);
}

#[test]
fn only_a_side_that_leads_moves_at_random_and_never_in_a_game_that_is_played_out() {
    let run = |random_share, playthrough| {
        records(&SelfPlayConfig {
            root: gumbel(),
            random_share,
            resignation: Some(Resignation {
                win_rate: 0.02,
                earliest_ply: 0,
                playthrough,
            }),
            ..quick(20, 16)
        })
    };
    assert_eq!(run(0.5, 1.0), run(0.0, 1.0));

    let records = run(0.5, 0.0);
    let leads = |label: &&Label| (0.0..0.76).contains(&label.best_values.unwrap().q);
    let is_random = |label: &&Label| label.played_values.is_none();
    let random: Vec<_> = labels(&records).filter(is_random).collect();
    let share = random.len() as f32 / labels(&records).filter(leads).count() as f32;
    assert!(
        random.iter().all(leads) && (0.4..0.6).contains(&share),
        "{share}"
    );
    // The target stays the search's.
    let plies = records.iter().flat_map(|record| &record.plies);
    let strays = plies.filter(|ply| {
        let label = ply.label.as_ref().unwrap();
        is_random(&label) && ply.played != label.best
    });
    assert!(strays.count() > random.len() * 3 / 4);
}

#[test]
fn played_out_games_show_which_resignations_were_wrong() {
    let run = |playthrough| {
        let resignation = Some(Resignation {
            win_rate: 0.3,
            earliest_ply: 10,
            playthrough,
        });
        records_on(
            &Evaluator::free(0).unwrap(),
            &SelfPlayConfig {
                resignation,
                max_plies: 200,
                ..quick(30, 16)
            },
        )
    };
    let ((resigned, always), (played_out, never)) = (run(0.0), run(1.0));
    let mut mistakes = 0;
    for (short, long) in resigned.iter().zip(&played_out) {
        assert!(long.plies.starts_with(&short.plies));
        if short.termination == Termination::Resignation {
            let last = short.plies.last().unwrap().label.as_ref().unwrap();
            assert!(short.plies.len() > 10 && last.best_values.unwrap().q < -0.4);
            let winner = Color::from_white(short.plies.len() % 2 == 0);
            assert_eq!(short.result, Some(KnownOutcome::Decisive { winner }));
            mistakes += u64::from(short.result != long.result);
        }
    }
    assert!(always.resignations > 10 && mistakes > 0);
    assert_eq!(
        (
            never.resignations,
            never.played_out,
            never.false_resignations
        ),
        (0, always.resignations, mistakes)
    );
}

#[test]
fn a_game_that_reaches_the_tablebases_ends_with_their_result() {
    let Some(folder) = shared("data/syzygy") else {
        return;
    };
    let tables = open_tablebases(Some(&folder)).unwrap().unwrap();
    // The last two start within the tables, won and drawn.
    let book = "4k3/p1p5/8/8/8/8/1P1P4/4K2R w - -\n8/8/8/4k3/8/8/P7/KR6 w - - 3 9\n7k/8/8/8/8/8/r7/1R2K3 w - - 3 9";
    for root in [SelfPlayConfig::default().root, gumbel()] {
        let records = records(&SelfPlayConfig {
            root,
            openings: Openings {
                book: read_openings(book.as_bytes()).into(),
                ..Openings::default()
            },
            tablebases: Some(tables.clone()),
            max_plies: 450,
            ..quick(24, 16)
        });
        let mut winners = HashSet::new();
        for record in records {
            let game = record.game();
            let known = game.frames()[1..]
                .iter()
                .filter_map(|it| tables.probe(&it.position));
            let is_adjudicated = record.termination == Termination::Other;
            assert!(known.count() <= 1 && (is_adjudicated || game.outcome().is_some()));
            let winner = record.result.unwrap().winner();
            let result_for = |side| {
                winner
                    .map_or(0, |it| if it == side { 1 } else { -1 })
                    .cmp(&0)
            };
            if is_adjudicated {
                assert_eq!(
                    tables.probe(game.position()),
                    Some(result_for(game.position().turn()))
                );
                winners.insert(winner);
            }
            let opening = Game::new(record.start.clone());
            if let Some(exact) = tables.rank(&opening, &record.start.legal_moves()) {
                assert_eq!(exact.result, result_for(Color::White));
            }
        }
        assert!(winners.len() > 1, "{winners:?}");
    }
}

#[test]
fn a_stop_or_a_failure_ends_an_endless_run_and_keeps_the_finished_games() {
    let config = SelfPlayConfig {
        threads: 2,
        ..quick(u64::MAX, 8)
    };
    let stop = AtomicBool::new(false);
    let mut games = 0;
    let stopped = play(&tampered(DEVICE, |_| ()), &config, &stop, |event| {
        games += u64::from(matches!(event, SelfPlayEvent::Game(_)));
        stop.store(games >= 5, Ordering::Relaxed);
        Ok(())
    });
    assert_eq!(stopped.unwrap().games, games);

    let go_on = AtomicBool::new(false);
    let refused = play(&tampered(DEVICE, |_| ()), &config, &go_on, |_| {
        anyhow::bail!("disk full")
    });
    assert_eq!(refused.unwrap_err().to_string(), "disk full");

    let batches = AtomicU32::new(0);
    let failing = tampered(DEVICE, move |outputs| {
        if batches.fetch_add(1, Ordering::Relaxed) == 4000 {
            outputs.logits[0] = f32::NAN;
        }
    });
    games = 0;
    let failed = play(&failing, &config, &go_on, |event| {
        games += u64::from(matches!(event, SelfPlayEvent::Game(_)));
        Ok(())
    });
    assert!(failed.unwrap_err().to_string().contains("not finite") && games > 0);
}

#[test]
fn no_game_is_lost_repeated_or_changed_by_a_faulty_device() {
    let config = SelfPlayConfig {
        threads: 2,
        parallel: 4,
        max_plies: 12,
        ..quick(16, 6)
    };
    let play_on = |mock: Mock| {
        let (backend, lines) = checked(&[mock], Precision::Fp32);
        let evaluator = Evaluator::new(Arc::new(backend), network().format, 1 << 20).unwrap();
        let records = records_on(&evaluator, &config).0;
        let lines = lines.lock().unwrap().clone();
        (records, lines)
    };
    let (right, lines) = play_on(Mock::healthy());
    assert!(right.len() == 16 && lines.is_empty());

    let once_lost = Mock::new(|at, _| (at.batch != 200).then_some(()).ok_or("gone"));
    let goes_wrong = Mock::new(|at, outputs| {
        if at.batch >= 200 {
            corrupt(outputs);
        }
        Ok(())
    });
    for (mock, successor) in [(once_lost, "with mock 1"), (goes_wrong, "with CPU")] {
        let (records, lines) = play_on(mock);
        assert!(records == right && lines.last().unwrap().contains(successor));
    }
}
