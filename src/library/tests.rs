use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::*;
use crate::backend::Precision;
use crate::chess::{sample_games, to_fen};
use crate::devices::checked::tests::{Mock, checked, corrupt, network};
use crate::engine::Options;

const MATE_IN_ONE: &str = "6k1/5ppp/8/8/8/8/8/R5K1 w";
const CHECKMATE: &str = "R5k1/5ppp/8/8/8/8/8/6K1 b";
const STALEMATE: &str = "7k/5Q2/6K1/8/8/8/8/8 b";

static NEVER: AtomicBool = AtomicBool::new(false);

fn open(option: (&str, &str)) -> Result<Network, Error> {
    let usual = [("Backend", "cpu"), ("built_in", "small"), ("Hash", "8")];
    Network::new(&[&usual[..], &[option]].concat())
}

fn analyser(option: (&str, &str)) -> Analyser {
    Analyser::on(Arc::new(open(option).unwrap()))
}

fn fens(count: usize) -> Vec<String> {
    let games = sample_games(1, count).into_iter();
    games.map(|game| to_fen(game.position())).collect()
}

#[test]
fn the_policy_sums_to_one_and_the_search_gives_its_lines() {
    let mut analyser = analyser(("MultiPV", "3"));
    let evaluation = analyser.evaluate("4k3/8/8/8/8/8/8/QQ2K3 b").unwrap();
    let total: f32 = evaluation.policy.iter().map(|(_, prior)| prior).sum();
    assert!((total - 1.0).abs() < 0.01 && evaluation.score.centipawns < -200);
    let lines = analyser.search("startpos", Limit::Visits(60)).unwrap();
    assert!(lines.len() == 3 && lines.iter().all(|line| line.visits > 0));
    assert!(lines[0].moves.len() > 1 && analyser.warnings().is_empty());
}

#[test]
fn many_positions_get_the_evaluations_that_each_gets_alone() {
    let network = open(("Threads", "2")).unwrap();
    let positions = fens(70);
    let alone = positions
        .iter()
        .flat_map(|it| network.evaluate_many([it]).unwrap());
    assert_eq!(
        network.evaluate_many(&positions).unwrap(),
        alone.collect::<Vec<_>>()
    );
    assert_eq!(network.evaluate_many([""; 0]).unwrap(), []);

    let over = network.evaluate_many([CHECKMATE, STALEMATE]).unwrap();
    assert_eq!((over[0].score.loss, over[1].score.draw), (1.0, 1.0));
    assert!(over.iter().all(|it| it.policy.is_empty()));
}

#[test]
fn many_positions_get_the_searches_that_each_gets_alone() {
    let network = open(("MultiPV", "2")).unwrap();
    let search = |positions: &[&str]| network.search_many(positions, 30, &NEVER).unwrap();
    let positions = ["startpos", STALEMATE, MATE_IN_ONE, "startpos moves e2e4"];
    let found = search(&positions);
    assert_eq!(found, positions.map(|it| search(&[it]).remove(0)));
    assert_eq!((found[0].len(), found[1].len()), (2, 0));
    assert_eq!(found[2][0].mate, Some(1));
    assert!(search(&[]).is_empty());
}

#[test]
fn searches_end_when_they_are_stopped() {
    let stop = AtomicBool::new(true);
    let network = Arc::new(open(("Threads", "1")).unwrap());
    let many = network.search_many(["startpos"], 1 << 40, &stop);
    assert!(many.unwrap_err().to_string().contains("stopped"));
    let mut analyser = Analyser::on(network);
    let _ = analyser.search_until("startpos", Limit::Visits(1 << 40), &stop);
    let lines = analyser.search(MATE_IN_ONE, Limit::Visits(50)).unwrap();
    assert_eq!(lines[0].moves, ["a1a8"]);
}

#[test]
fn a_faulty_device_changes_no_evaluation() {
    let evaluations = |mock| {
        let mut options = Options::default();
        options.set("Backend", "cpu").unwrap();
        let network = network().as_ref().clone();
        let mut opened = options.backend.open_on(network, String::new()).unwrap();
        opened.backend = Arc::new(checked(&[mock], Precision::Fp32).0);
        let count = 6 * opened.backend.hints().batch;
        let network = Network::on(opened, options);
        network.evaluate_many(fens(count)).unwrap()
    };
    let faulty = Mock::new(|at, outputs| {
        if at.context == 0 && at.batch >= 2 {
            corrupt(outputs);
        }
        Ok(())
    });
    assert_eq!(evaluations(faulty), evaluations(Mock::healthy()));
}

#[test]
fn inputs_have_the_pieces_and_a_code_for_each_legal_move() {
    let network = open(("Threads", "1")).unwrap();
    let positions = ["startpos moves e2e4", "7k/8/8/8/8/8/8/K6R b - - 30 60"];
    let (inputs, moves) = network.encode(positions).unwrap();
    assert_eq!((inputs.channels, inputs.width), (64, 20));
    let planes = inputs.planes.as_chunks::<64>().0;
    // Black is to move, so the ranks are reversed: White's pawn on e4 is seen on e5.
    let squares = |plane: &[f32; 64]| Vec::from_iter((0..64).filter(|&at| plane[at] == 1.0));
    assert_eq!(squares(&planes[6]), [36, 48, 49, 50, 51, 53, 54, 55]);
    assert_eq!(planes[64 + 55], [0.3; 64]);
    assert_eq!(moves[1], ["h8g7", "h8g8"]);
    assert_eq!(inputs.indices[20..23], [7 << 6 | 14, 7 << 6 | 6, 0]);
    assert_eq!(inputs.legal.iter().filter(|&&is| is).count(), 22);
}

#[test]
fn training_batches_depend_on_the_seed_and_not_on_the_threads() {
    let network = open(("Threads", "1")).unwrap();
    let data = ["tests/golden/chunks/lc0-v6-maia-1900.gz".into()];
    let first_three = |seed, threads| {
        let options = BatchOptions {
            size: 8,
            seed,
            threads,
            ..BatchOptions::default()
        };
        let batches = network.training_batches(&data, options, &NEVER).unwrap();
        Vec::from_iter(batches.take(3).map(Result::unwrap))
    };
    let batches = first_three(1, 1);
    assert!(batches == first_three(1, 3) && batches != first_three(2, 1));
    let TrainingBatch { inputs, policy, .. } = &batches[0];
    assert_eq!(inputs.planes.len(), 8 * 64 * 64);
    for row in policy.chunks(inputs.width) {
        assert!((row.iter().sum::<f32>() - 1.0).abs() < 1e-4);
    }
    let mut moves = policy.iter().zip(&inputs.legal);
    assert!(moves.all(|(&probability, &is_legal)| is_legal || probability == 0.0));
}

#[test]
fn errors_name_their_cause() {
    let refusal = |option| open(option).err().unwrap().to_string();
    assert!(refusal(("Colour", "red")).contains("Colour"));
    assert!(refusal(("WeightsFile", "absent.pb")).contains("absent.pb"));
    let network = Arc::new(open(("Threads", "2")).unwrap());
    let mut positions = fens(60);
    positions[37] = "startpos moves e2e5".into();
    positions[55] = "nonsense".into();
    for error in [
        network.evaluate_many(&positions).unwrap_err(),
        network.encode(&positions).unwrap_err(),
        network.search_many(&positions, 1, &NEVER).unwrap_err(),
    ] {
        assert_eq!(error.to_string(), "position 37: illegal move `e2e5`");
    }
    let mut analyser = Analyser::on(network);
    for (position, cause) in [(&*positions[37], "e2e5"), (STALEMATE, "no legal move")] {
        let error = analyser.search(position, Limit::Visits(1)).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}
