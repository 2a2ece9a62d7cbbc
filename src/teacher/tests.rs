use shakmaty::Position;

use super::game::TeacherGame;
use super::reply::{Reply, ReplyParser};
use super::session::{Scored, position_command};
use super::*;
use crate::chess::parse::{self, Castling};
use crate::chess::{Game, read_openings, sample_games};
use crate::data::{GameRecord, Policy, Termination};

fn replies(text: &str) -> Vec<Reply> {
    let mut parser = ReplyParser::default();
    text.split('\n')
        .filter_map(|line| parser.parse_line(line))
        .collect()
}

/// A game whose teacher scores the first legal moves so, in every position.
fn game_scored(config: &LabelConfig, index: u64, scores: &[i32]) -> GameRecord {
    let mut game = TeacherGame::new(config, &[], 1, index);
    loop {
        let mut legal = game.board.position().legal_moves();
        legal.rotate_left(
            game.board.current().key as usize % game.board.position().legal_moves().len(),
        );
        let scored: Vec<Scored> = legal.into_iter().zip(scores.iter().copied()).collect();
        if !game.advance(&scored) {
            return game.finish();
        }
    }
}

#[test]
fn a_search_keeps_the_last_exact_score_of_each_line() {
    let said = "info depth 1 multipv 1 score cp 10 pv a2a3\r
        info string score cp 99 pv h2h3
        info depth 2 seldepth 3 multipv 2 score mate -2 nodes 5 pv d2d4 d7d5
        info depth 2 pv e2e4 e7e5 score mate 3\r
        info depth 3 multipv 1 score cp 7 lowerbound pv g1f3
        info multipv 3 score cp -31000 wdl 0 0 1000 pv a7a8Q
        info multipv 4 score cp x pv b2b3
        info multipv 5 score mate 900 pv c2c3
        info currmove b1c3 currmovenumber 2
        bestmove e2e4 ponder e7e5
        bestmove";
    let lines = [
        ("e2e4", 4900),
        ("d2d4", -4920),
        ("a7a8q", -4000),
        ("c2c3", 4020),
    ];
    let lines = lines.map(|(m, score)| (m.parse().unwrap(), score)).into();
    let bare = Reply::BestMove {
        best: String::new(),
        lines: Vec::new(),
    };
    assert_eq!(
        replies(said),
        [
            Reply::BestMove {
                best: "e2e4".into(),
                lines
            },
            bare
        ]
    );
}

#[test]
fn options_are_read_with_their_ranges() {
    let said = "Some Engine 2\nid name Some  Engine\noption name Skill Level type spin default 9 min -3 max 20\nuciok\r";
    let [Reply::Uci(identity)] = &replies(said)[..] else {
        panic!("one reply was expected")
    };
    assert_eq!(identity.name.as_deref(), Some("Some Engine"));
    assert_eq!(identity.option("skill level").unwrap().range, -3..=20);
}

#[test]
fn the_short_position_command_keeps_the_position_its_clock_and_its_repetitions() {
    let shuffled = parse::game(
        "startpos moves e2e4 g8f6 g1f3 f6g8 f3g1 g8f6",
        Castling::Standard,
    );
    for game in sample_games(4, 300).into_iter().chain([shuffled.unwrap()]) {
        let command = position_command(&game);
        let read =
            parse::game(command.strip_prefix("position ").unwrap(), Castling::Detect).unwrap();
        let facts = |game: &Game| {
            (
                game.position().clone(),
                game.position().halfmoves(),
                game.repetitions(),
            )
        };
        assert_eq!(facts(&read), facts(&game), "{command}");
        assert!(read.plies() <= game.position().halfmoves() as usize);
    }
}

#[test]
fn labels_follow_the_scores() {
    let legal = Game::default().position().legal_moves();
    let scored = [(legal[0], 100), (legal[1], 80), (legal[2], -4900)];
    let label = LabelConfig::default().label(&scored, legal[2]);
    let Policy::Probabilities(policy) = label.policy else {
        panic!("probabilities were expected")
    };
    let (best, played) = (label.best_values.unwrap(), label.played_values.unwrap());
    let found = [
        policy[0].1,
        policy[1].1,
        policy[2].1,
        best.q,
        best.d,
        played.q,
        played.d,
    ];
    let expected = [0.7311, 0.2689, 0.0, 0.3808, 0.3808, -1.0, 0.0];
    assert!(
        found
            .iter()
            .zip(expected)
            .all(|(a, b)| (a - b).abs() < 1e-4),
        "{found:?}"
    );
    assert_eq!(label.best, legal[0]);
    assert_eq!(
        LabelConfig::default()
            .label(&scored, legal[3])
            .played_values,
        None
    );
}

#[test]
fn short_games_stop_early_and_played_out_ones_convert() {
    let with_share = |played_out_share| LabelConfig {
        played_out_share,
        ..LabelConfig::default()
    };
    let strays = |record: &GameRecord| {
        record
            .targets()
            .filter(|&(at, label)| record.plies[at].played != label.best)
            .count()
    };
    let (mut leading_strays, mut leading_plies, mut by_rule) = (0, 0, 0);
    for index in 0..40 {
        assert!(
            game_scored(&with_share(0.0), index, &[600])
                .targets()
                .count()
                <= 6
        );

        let leading = game_scored(&with_share(0.0), index, &[200]);
        assert!(leading.plies.len() <= 200 && leading.game().position().halfmoves() <= 24);
        assert_eq!(leading.termination, Termination::Other);
        leading_strays += strays(&leading);
        leading_plies += leading.targets().count();

        let decided = game_scored(&with_share(1.0), index, &[600, 600]);
        assert_eq!(strays(&decided), 0);
        assert_eq!(
            decided.termination == Termination::Rule,
            decided.result.is_some()
        );
        by_rule += usize::from(decided.result.is_some());
    }
    assert!((9..=13).contains(&(100 * leading_strays / leading_plies)) && by_rule > 20);
}

#[test]
fn openings_and_searches_come_in_their_shares() {
    let (config, book) = (
        LabelConfig::default(),
        read_openings(&b"4k3/pppp4/8/8/8/8/PPPP4/4K3 w - -"[..]),
    );
    let games: Vec<_> = (0..1000)
        .map(|index| TeacherGame::new(&config, &book, 3, index))
        .collect();
    let from_book = |game: &&TeacherGame| game.board.position().board().occupied().count() <= 10;
    assert!((550..650).contains(&games.iter().filter(from_book).count()));
    assert!((550..650).contains(&games.iter().filter(|game| game.search.depth == 2).count()));
}
