use std::sync::atomic::AtomicBool;

use anyhow::Result;
use shakmaty::{Color, Position};

use super::accuracy::{MoveAccuracy, accuracy};
use super::game_tree::GameTree;
use super::human::HumanPolicy;
use super::result::{CandidateMove, Eval, PositionResult};
use super::review::GameReview;
use super::run::{ReviewUpdate, Reviewer};
use super::suite::SuiteScore;
use super::variations::history;
use super::verdict::{Mark, MateError, Verdict};
use super::*;
use crate::backend::{BatchHints, Values};
use crate::chess::pgn::read_move;
use crate::chess::{Frame, entries, sample_games};
use crate::eval::Evaluator;
use crate::eval::tests::tampered;
use crate::schedule::Work;

fn entry(text: &str) -> InputEntry {
    let mut entries = entries(text.as_bytes(), "", None).unwrap();
    InputEntry::new("".into(), entries.next().unwrap().unwrap())
}

/// Reads centipawns, or `#` and the moves to mate.
fn eval(text: &str) -> Eval {
    let with = |q, mate| Eval {
        values: Values { q, d: 0.0, m: 0.0 },
        mate,
    };
    if let Some(moves) = text.strip_prefix('#') {
        let moves: i32 = moves.parse().unwrap();
        return with(moves.signum() as f32, Some(moves));
    }
    let (mut low, mut high) = (-1.0, 1.0);
    loop {
        let middle = (low + high) / 2.0;
        match with(middle, None).centipawns().cmp(&text.parse().unwrap()) {
            std::cmp::Ordering::Less => low = middle,
            std::cmp::Ordering::Greater => high = middle,
            std::cmp::Ordering::Equal => return with(middle, None),
        }
    }
}

/// Reads moves with their evals, best first, such as `e4 30, f3 -80`.
fn result(frame: &Frame, text: &str) -> PositionResult {
    let candidate = |text: &str| {
        let (san, score) = text.split_once(' ').unwrap();
        let mv = read_move(&frame.position, san).unwrap();
        CandidateMove {
            mv,
            prior: 0.5,
            visits: 10,
            eval: eval(score),
            is_evaluated: true,
            pv: vec![mv],
        }
    };
    PositionResult::new(20, text.split(", ").map(candidate).collect())
}

/// The `script` has each position's first search, and after ` | ` its second, which must be
/// asked for exactly if it is there.
fn review(entry: &InputEntry, script: &[&str]) -> GameReview {
    let mut tree = GameTree::new(entry.parsed().unwrap(), false);
    let mut searches: Vec<_> = script.iter().map(|it| it.split(" | ")).collect();
    while let jobs = tree.next_jobs()
        && !jobs.is_empty()
    {
        for (node, job) in jobs {
            let text = searches[job.ply].next();
            let text = text.unwrap_or_else(|| panic!("ply {} is searched again", job.ply));
            tree.add_result(node, result(&job.game.frames()[job.ply], text));
        }
    }
    assert_eq!(searches.into_iter().flatten().next(), None);
    tree.into_review()
}

fn marks(text: &str, script: &[&str]) -> Vec<Option<Mark>> {
    let entry = entry(text);
    let moves = review(&entry, script).scored_moves(entry.parsed().unwrap().game());
    moves.iter().map(|it| it.verdict.mark).collect()
}

#[test]
fn marks_follow_lichess() {
    use {Mark::*, MateError::*};
    for (best, played, mark, mate_error) in [
        ("0", "-54", None, None),
        ("0", "-55", Some(Inaccuracy), None),
        ("0", "-111", Some(Mistake), None),
        ("0", "-169", Some(Blunder), None),
        ("800", "300", Some(Blunder), None),
        ("1200", "800", None, None),
        ("#2", "#9", None, None),
        ("#-9", "#-1", None, None),
        ("#2", "800", Some(Inaccuracy), Some(Missed)),
        ("#2", "300", Some(Blunder), Some(Missed)),
        ("#2", "#-1", Some(Blunder), Some(Missed)),
        ("-1100", "#-3", Some(Inaccuracy), Some(Allowed)),
        ("-500", "#-3", Some(Mistake), Some(Allowed)),
    ] {
        let verdict = Verdict::new(eval(best), eval(played));
        assert_eq!(
            (verdict.mark, verdict.mate_error),
            (mark, mate_error),
            "{best} {played}"
        );
    }
}

#[test]
fn accuracy_follows_lichess() {
    // White's moves score 100 and 41.0, with the weights 0.5 and 10.
    let win_percents = [50.0, 50.0, 50.0, 30.0];
    let moves =
        [(0, 0.0), (2, 20.0)].map(|(ply, loss)| MoveAccuracy::new(&win_percents, ply, loss));
    let (weighted, harmonic) = (43.83, 58.17);
    assert!((accuracy(moves.into_iter()).unwrap() - (weighted + harmonic) / 2.0).abs() < 0.02);
    assert_eq!(accuracy([].into_iter()), None);
}

#[test]
fn a_later_refutation_reaches_the_searchs_own_choice_along_best_play() {
    let script = [
        "e4 30, d4 20 | d4 25",
        "e5 -30, c5 -60",
        "Nf3 30, Nc3 -400",
        "Nc6 300 | Nc6 310",
    ];
    assert_eq!(
        marks("1. e4 e5 2. Nf3 *", &script),
        [Some(Mark::Blunder), None, None]
    );
}

#[test]
fn a_move_is_not_blamed_if_the_alternatives_fail_too() {
    let script = ["e4 30, d4 20 | d4 -320", "e5 300 | e5 300"];
    assert_eq!(marks("1. e4 *", &script), [None]);
}

#[test]
fn the_second_search_has_the_last_word() {
    let marked = |after| marks("1. f3 *", &["e4 30, f3 0 | e4 30", after])[0];
    assert_eq!(marked("e5 200 | e5 0"), None);
    assert_eq!(marked("e5 20 | e5 200"), Some(Mark::Blunder));
}

#[test]
fn a_proven_mate_is_not_lost_to_a_search_that_misses_it() {
    let entry = entry("1. e4 e5 *");
    let review = review(&entry, &["e4 #3, d4 0", "e5 -900, d5 -950", "Qh5 900"]);
    let mate = |ply| review.main_line().position(ply).eval.mate;
    assert_eq!((mate(0), mate(1)), (Some(3), Some(-2)));
    assert_eq!(review.main_line().move_after(0).unwrap().verdict.mark, None);
}

#[test]
fn annotations_join_the_authors_and_a_second_pass_changes_nothing() {
    let script = [
        "e4 20, f3 -30 | e4 20",
        "e5 50, d5 0",
        "d4 -50, e4 -60",
        "Qh4+ 50, a6 0 | Qh4+ 50",
        "Nc3 200 | Nc3 200",
    ];
    let annotate = |text: &str| {
        let entry = entry(text);
        pgn::annotate(entry.parsed().unwrap(), &review(&entry, &script), 1)
    };
    let once = annotate("1. f3 {[%clk 0:01:00] odd} e5 {[%eval 9,1]} 2. d4 a6!? (2... Qh4+) *");
    let expected = "1. f3 $6 { [%eval -0.50] [%clk 0:01:00] odd} { Inaccuracy. e4 was best. } (1. e4) \
         1... e5 {[%eval -0.50]} 2. d4 { [%eval -0.50] } \
         2... a6!? { [%eval 2.00] Blunder. Qh4+ was best. } (2... Qh4+) *";
    assert_eq!(once.trim().replace('\n', " "), expected);
    assert_eq!(annotate(&once), once);
}

#[test]
fn a_move_is_praised_only_if_most_would_have_erred() {
    let game = crate::chess::Game::default();
    let mv = |san| read_move(game.position(), san).unwrap();
    let policy = HumanPolicy(vec![(mv("e4"), 0.1), (mv("d4"), 0.8), (mv("c4"), 0.1)]);
    let is_praised = |played, text| {
        policy
            .odds(mv(played), &result(game.current(), text))
            .is_praised
    };
    assert!(is_praised("e4", "e4 200, d4 0"));
    assert!(!is_praised("e4", "e4 200, d4 190"));
    assert!(!is_praised("e4", "e4 200, c4 0"));
    assert!(!is_praised("c4", "e4 200, c4 160, d4 0"));
}

#[test]
fn clocks_give_the_time_left_and_spent() {
    let read = |text: &str| {
        let clocks = clocks::read(entry(text).parsed().unwrap());
        let last = clocks.last().unwrap();
        [last.before, last.after, last.spent]
    };
    let moves = "1. e4 {[%clk 0:03:01]} e5 2. d4 {[%clk\n0:02:50.5]} *";
    let timed = format!("[TimeControl \"180+2\"] {moves}");
    assert_eq!(read(&timed), [181.0, 170.5, 12.5].map(Some));
    assert_eq!(
        read("[TimeControl \"60\"] 1. e4 {[%emt 1.5]} *"),
        [60.0, 58.5, 1.5].map(Some)
    );
    let unknown_increment = "1. e4 {[%clk 1:00]} e5 2. d4 {[%clk 1:20]} d5 3. c4 {[%clk 1:10]} *";
    assert_eq!(read(unknown_increment), [Some(80.0), Some(70.0), None]);
    assert_eq!(read("1. e4 {[%clk inf]} *"), [None; 3]);
}

#[test]
fn a_player_is_known_by_the_words_of_the_name() {
    let tags = [("White", "Polgar, Judit"), ("Black", "polgar")].map(|(a, b)| (a.into(), b.into()));
    assert_eq!(player::side("judit POLGAR", &tags), Some(Color::White));
    assert_eq!(player::side("Polgar", &tags), Some(Color::Black));
    assert_eq!(player::side("Pol", &tags), None);
}

#[test]
fn answers_are_scored_by_bm_am_mates_and_points() {
    let score = |operations: &str, found: &str| {
        let entry = entry(&format!("4k3/8/8/8/8/8/8/R3K3 w - - {operations}"));
        let parsed = entry.parsed().unwrap();
        let result = result(parsed.game().current(), &format!("Ra7 {found}"));
        let score = SuiteScore::new(parsed.test.as_ref().unwrap(), &result);
        [score.tests, score.solved, score.points, score.most_points]
    };
    assert_eq!(score("bm Kd2 Ra7;", "500"), [1, 1, 0, 0]);
    assert_eq!(score("bm Ra7; am Ra7;", "500"), [1, 0, 0, 0]);
    assert_eq!(score("am Ra8+;", "500"), [1, 1, 0, 0]);
    assert_eq!(
        score(r#"bm Kd2; c0 "Kd2=10, Ra7=4";"#, "500"),
        [1, 0, 4, 10]
    );
    assert_eq!(score("id x;", "500"), [0; 4]);
    for (found, solved) in [("500", 0), ("#9", 1), ("#10", 0), ("#-2", 0)] {
        assert_eq!(score("bm #9;", found)[1], solved);
    }
}

#[test]
fn a_shortened_history_is_the_same_to_the_network_and_the_rules() {
    let shuffle = entry(
        "1. e4 e5 2. Nf3 Nf6 3. Ng1 Ng8 4. Nf3 Nf6 5. Ng1 Ng8 6. Nf3 Nf6 7. Ng1 Ng8 8. d4 d5 9. c4 *",
    );
    let shuffle = shuffle.parsed().unwrap().game().clone();
    for game in sample_games(3, 300).into_iter().chain([shuffle]) {
        for ply in 0..=game.plies() {
            let seen = |frames: &[Frame]| {
                let last = frames.iter().rev().take(8);
                last.map(|it| (it.key, it.repetitions, it.position.halfmoves()))
                    .collect::<Vec<_>>()
            };
            let short = history(&game, ply);
            assert_eq!(seen(short.frames()), seen(&game.frames()[..=ply]));
        }
    }
}

/// Reviews a short game at one visit a position.
fn run_on(
    evaluator: &Evaluator,
    on_update: impl FnMut(ReviewUpdate) -> Result<()>,
) -> Result<Work> {
    let mut reviewer = Reviewer {
        config: &ReviewConfig {
            budget: Budget::Visits(1),
            search: Default::default(),
            threads: 2,
            variations: false,
            multipv: 1,
            tablebases: None,
        },
        evaluator,
        human: None,
        stop: &AtomicBool::new(false),
    };
    reviewer.run([Ok(entry("1. e4\ne5 *"))].into_iter(), on_update)
}

#[test]
fn progress_is_reported_however_short_the_searches_are() {
    let mut reached = None;
    let work = run_on(&Evaluator::free(0).unwrap(), |update| {
        if let ReviewUpdate::Progress(work, line) = update {
            reached = Some((work.positions, line));
        }
        Ok(())
    });
    let searches = work.unwrap().positions;
    assert!(searches >= 3);
    assert_eq!(reached, Some((searches, 2.0)));
}

#[test]
fn a_workers_panic_ends_the_run_with_an_error() {
    let buggy = tampered(BatchHints::on_cpu(8), |_| panic!("a bug"));
    let error = run_on(&buggy, |_| Ok(())).unwrap_err();
    assert_eq!(error.to_string(), "internal error: a bug");
}
