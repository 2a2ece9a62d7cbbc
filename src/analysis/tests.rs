use std::sync::atomic::AtomicBool;

use shakmaty::Position;

use super::finding::{Candidate, Standing};
use super::review::Mark;
use super::table::history;
use super::*;
use crate::backend::Values;
use crate::chess::parse::uci_move;
use crate::chess::{Frame, entries, sample_games};
use crate::eval::Evaluator;

fn subject(text: &str) -> Subject {
    let mut entries = entries(text.as_bytes(), "", None).unwrap();
    Subject::new("".into(), entries.next().unwrap().unwrap())
}

/// For each position, the best move and the mover's expected score.
fn findings(subject: &Subject, views: &[(&str, f32)]) -> Vec<Finding> {
    let frames = subject.study().unwrap().game().frames().iter();
    let finding = |(frame, &(best, chances)): (&Frame, _)| {
        let (mv, q) = (
            uci_move(&frame.position, best).unwrap(),
            2.0 * chances - 1.0,
        );
        let standing = Standing {
            values: Values { q, d: 0.0, m: 0.0 },
            mate: None,
        };
        Finding {
            standing,
            visits: 1,
            candidates: vec![Candidate {
                mv,
                prior: 1.0,
                visits: 0,
                standing,
            }],
            line: vec![mv],
        }
    };
    frames.zip(views).map(finding).collect()
}

const VIEWS: [(&str, f32); 5] = [
    ("e2e4", 0.5),
    ("e7e5", 0.65),
    ("e2e4", 0.1),
    ("d8h4", 0.55),
    ("b1c3", 0.85),
];

#[test]
fn moves_are_marked_by_the_chances_that_their_player_lost() {
    let subject = subject("1. f3 e5 2. d4 a6 *");
    let review = Review::new(subject.study().unwrap().game(), &findings(&subject, &VIEWS));
    let marks: Vec<_> = review.0.iter().map(|verdict| verdict.mark).collect();
    assert_eq!(
        marks,
        [Some(Mark::Inaccuracy), None, None, Some(Mark::Blunder)]
    );
    // White's moves score 50 and 100, and Black's 100 and 15.7.
    let accuracy = review.accuracy().map(|side| side.unwrap().round());
    assert_eq!((accuracy.white, accuracy.black), (71.0, 43.0));
}

#[test]
fn annotations_join_the_authors_and_a_second_pass_changes_nothing() {
    let annotate = |text: &str| {
        let subject = subject(text);
        pgn::annotate(subject.study().unwrap(), &[findings(&subject, &VIEWS)])
    };
    let once = annotate("1. f3 {[%clk 0:01:00] odd} e5 {[%eval 9,1]} 2. d4 a6!? (2... Qh4+) *");
    let score = |chances: f32| {
        let (q, d, m, mate) = (2.0 * chances - 1.0, 0.0, 0.0, None);
        let values = Values { q, d, m };
        Standing { values, mate }.text()
    };
    let [a, b, c, d] = [0.35, 0.1, 0.45, 0.85].map(score);
    let expected = format!(
        "1. f3 $6 {{ [%eval {a}] [%clk 0:01:00] odd}} {{ Inaccuracy. e4 was best. }} (1. e4) \
         1... e5 {{[%eval {b}]}} 2. d4 {{ [%eval {c}] }} \
         2... a6!? {{ [%eval {d}] Blunder. Qh4+ was best. }} (2... Qh4+) *"
    );
    assert_eq!(once.trim().replace('\n', " "), expected);
    assert!(a.starts_with('-') && !d.starts_with('-'));
    assert_eq!(annotate(&once), once);
}

#[test]
fn answers_are_scored_by_bm_am_mates_and_points() {
    let score = |operations: &str, mate| {
        let subject = subject(&format!("4k3/8/8/8/8/8/8/R3K3 w - - {operations}"));
        let mut finding = findings(&subject, &[("a1a7", 1.0)]).remove(0);
        finding.standing.mate = mate;
        let score = Score::new(subject.study().unwrap().test.as_ref().unwrap(), &finding);
        [score.tests, score.solved, score.points, score.most_points]
    };
    assert_eq!(score("bm Kd2 Ra7;", None), [1, 1, 0, 0]);
    assert_eq!(score("bm Ra7; am Ra7;", None), [1, 0, 0, 0]);
    assert_eq!(score("am Ra8+;", None), [1, 1, 0, 0]);
    assert_eq!(score(r#"bm Kd2; c0 "Kd2=10, Ra7=4";"#, None), [1, 0, 4, 10]);
    assert_eq!(score("id x;", None), [0; 4]);
    for (found, solved) in [(None, 0), (Some(9), 1), (Some(10), 0), (Some(-2), 0)] {
        assert_eq!(score("bm #9;", found)[1], solved);
    }
}

#[test]
fn a_shortened_history_is_the_same_to_the_network_and_the_rules() {
    let shuffle = subject(
        "1. e4 e5 2. Nf3 Nf6 3. Ng1 Ng8 4. Nf3 Nf6 5. Ng1 Ng8 6. Nf3 Nf6 7. Ng1 Ng8 8. d4 d5 9. c4 *",
    );
    let shuffle = shuffle.study().unwrap().game().clone();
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

#[test]
fn progress_is_reported_however_short_the_searches_are() {
    let analyst = Analyst {
        effort: Effort::Visits(1),
        search: Default::default(),
        threads: 1,
        variations: false,
    };
    let subjects = [Ok(subject("1. e4\ne5 *"))].into_iter();
    let (evaluator, mut reached) = (Evaluator::free(0).unwrap(), None);
    let ran = analyst.run(&evaluator, subjects, &AtomicBool::new(false), |event| {
        if let Event::Progress(work, line) = event {
            reached = Some((work.positions, line));
        }
        Ok(())
    });
    assert_eq!((ran.unwrap().positions, reached), (3, Some((3, 2.0))));
}
