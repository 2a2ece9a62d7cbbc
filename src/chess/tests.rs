use std::collections::HashSet;
use std::fs;

use shakmaty::fen::Fen;
use shakmaty::{CastlingMode, Chess, EnPassantMode, Position, PositionError, perft};

use super::parse::{self, Castling};
use super::*;
use crate::util::testing::shared;

pub fn game(line: &str) -> Game {
    parse::game(line, Castling::Detect).unwrap()
}

fn ending(line: &str) -> Option<Ending> {
    let game = game(line);
    game.ending(&game.position().legal_moves())
}

fn repaired(line: &str, castling: Castling) -> String {
    let game = parse::game(line, castling).unwrap();
    Fen::from_position(game.position(), EnPassantMode::Always).to_string()
}

#[test]
fn games_end_by_the_rules() {
    let shuffle = "g1f3 g8f6 f3g1 f6g8";
    #[rustfmt::skip]
    let cases = [
        ("7k/8/6K1/8/8/8/8/R7 w - - 99 120 moves a1a8", Some(Ending::Checkmate)),
        ("7k/8/6K1/8/8/8/8/R7 w - - 99 120 moves a1a7", Some(Ending::FiftyMoves)),
        ("7k/8/6K1/8/8/8/8/R7 w - - 98 120 moves a1a7", None),
        ("7k/5Q2/6K1/8/8/8/8/8 b", Some(Ending::Stalemate)),
        ("7k/8/8/8/8/8/8/KN6 w", Some(Ending::InsufficientMaterial)),
        ("6bk/8/8/8/8/8/8/KB6 w", Some(Ending::InsufficientMaterial)),
        ("5b1k/8/8/8/8/8/8/KB6 w", None),
        ("6nk/8/8/8/8/8/8/KN6 w", None),
        (&format!("startpos moves {shuffle}"), None),
        (&format!("startpos moves {shuffle} {shuffle}"), Some(Ending::Repetition)),
    ];
    for (line, expected) in cases {
        assert_eq!(ending(line), expected, "{line}");
    }
}

#[test]
fn only_a_legal_en_passant_capture_makes_a_position_different() {
    let moves = "moves e2e4 d8d7 h1h2 d7d8 h2h1 d8d7 h1h2 d7d8 h2h1";
    let pinned = format!("3k4/8/8/8/3p4/8/4P3/3R3K w {moves}");
    assert_eq!(ending(&pinned), Some(Ending::Repetition));
    assert_eq!(game(&pinned).current().repetitions, 1);
    assert_eq!(ending(&format!("3k4/8/8/8/3p4/8/4P3/R6K w {moves}")), None);
}

#[test]
fn lost_castling_rights_make_a_position_different() {
    let shuffle = "h1h2 e8e7 h2h1 e7e8";
    assert_eq!(
        game(&format!(
            "4k3/8/8/8/8/8/8/4K2R w K moves {shuffle} {shuffle}"
        ))
        .repetitions(),
        1
    );
}

#[test]
fn careless_fens_are_repaired() {
    #[rustfmt::skip]
    let cases = [
        ("r2qk2r/pppppppp/8/8/8/8/PPPPPPPP/R2KQ2R", "w KQkq - 0 1", "w kq - 0 1"),
        ("rnbqkb1r/ppp3pp/3p1n2/3P4/8/2P5/PP3PPP/RNBQKB1R", "w KQkq e6", "w KQkq - 0 1"),
        ("r3k2r/8/8/8/8/8/8/R3K2R", "b kqKQ -", "b KQkq - 0 1"),
        ("r3k2r/8/8/8/8/8/8/R3KR2", "w KQkq - 3 0", "w Qkq - 3 1"),
        ("k7/8/8/8/8/8/8/KR6", "w - - 99999999999999999999 99999999999999999999", "w - - 255 1000000"),
        ("k7/8/8/8/8/8/8/KR6", "b - - -1 7", "b - - 0 7"),
        ("k7/8/8/8/8/8/8/KR6", "b 5 7", "b - - 5 7"),
        ("k7/8/8/8/8/8/8/KR6", "w - - bm Rb2; c0 \"two moves on\"; hmvc 12; fmvn 40;", "w - - 12 40"),
        ("k7/8/8/8/8/8/PPPPPPPP/KNNN4", "", "w - - 0 1"),
    ];
    for (board, given, expected) in cases {
        for castling in [Castling::Standard, Castling::Detect] {
            assert_eq!(
                repaired(&format!("{board} {given}"), castling),
                format!("{board} {expected}")
            );
        }
    }
}

#[test]
fn a_false_en_passant_square_gives_no_way_out_of_check() {
    let game = game("k7/8/8/3pP3/8/7n/5K2/8 w - d6 0 1");
    let legal = game.position().legal_moves();
    assert!(legal.len() == 7 && legal.iter().all(|m| m.role() == shakmaty::Role::King));
}

#[test]
fn bad_positions_are_refused_with_their_cause() {
    #[rustfmt::skip]
    let cases = [
        ("", "expected a FEN"),
        ("8/8/8/8/8/8/8/8 w - - 0 1", "the board is empty"),
        ("k7/8/8/8/8/8/8/8 w", "a king is missing"),
        ("k7/8/8/8/8/8/8/RK6 w", "just moved is in check"),
        ("k7/8/8/8/8/8/8/KP6 w", "first or last rank"),
        ("QQQQQQBk/Q5RB/Q6Q/Q6Q/Q6Q/Q6Q/Q6Q/KQQQQQQQ w - - 0 1", "has more than 12 queens"),
        ("6nk/6pp/8/8/8/PPP5/QQQQQQ2/KQQQQQQQ w", "has more than 12 queens"),
        ("6nk/P5pp/8/8/8/PPP5/QQQQQ3/KQQQQQQQ w - - moves a7a8q", "gets more than 12 queens"),
        ("k7/8/8/8/K7 w", "not a FEN board"),
        ("k7/8/8/8/8/8/8/K7 x", "`x` is not a side to move"),
        ("startpos e2e4", "`e2e4` is not the word `moves`"),
        ("k7/8/8/8/8/8/8/K7 w - - 0 1 a1a2", "`a1a2` is not the word `moves`"),
        ("startpos moves e2e4 a8a7", "illegal move `a8a7`"),
        ("startpos moves Nf3", "`Nf3` is not a move"),
    ];
    for (line, cause) in cases {
        let message = parse::game(line, Castling::Standard)
            .unwrap_err()
            .to_string();
        assert!(message.contains(cause), "{line}: {message}");
    }
}

#[test]
fn castling_has_two_spellings() {
    let opening = "startpos moves e2e4 e7e5 g1f3 b8c6 f1c4 f8c5";
    let [two_steps, takes_rook] = ["e1g1", "e1h1"].map(|m| game(&format!("{opening} {m}")));
    assert_eq!(two_steps.position(), takes_rook.position());

    let after = |m: &str| {
        repaired(
            &format!("fen 4k3/8/8/8/8/8/8/5K1R w H - 0 1 moves {m}"),
            Castling::Standard,
        )
    };
    assert_eq!(after("f1g1"), "4k3/8/8/8/8/8/8/6KR b - - 1 1");
    assert_eq!(after("f1h1"), "4k3/8/8/8/8/8/8/5RK1 b - - 1 1");
}

#[test]
fn chess960_rights_are_kept_unless_chess_is_standard() {
    let start = "bbqnnrkr/pppppppp/8/8/8/8/PPPPPPPP/BBQNNRKR w KQkq - 0 1";
    assert_eq!(game(start).castling_mode(), CastlingMode::Chess960);
    assert_eq!(repaired(start, Castling::Detect), start);
    assert_eq!(repaired(start, Castling::Chess960), start);
    assert_eq!(
        repaired(start, Castling::Standard),
        start.replace("KQkq", "-")
    );
}

#[test]
fn each_side_may_have_its_own_chess960_start() {
    let start = game("nrkbbqrn/pppppppp/8/8/8/8/PPPPPPPP/BBRNNKRQ w KQkq - 0 1");
    let rights = start.position().castles().castling_rights().into_iter();
    let rights: Vec<_> = rights.map(|rook| rook.to_string()).collect();
    assert_eq!(rights, ["c1", "g1", "b8", "g8"]);
    assert_eq!(start.castling_mode(), CastlingMode::Chess960);
}

#[test]
fn composed_positions_may_have_more_than_promotions_allow() {
    for board in [
        "6k1/5ppp/8/8/Q7/8/PPPPPPPP/3QK3",
        "4k3/8/8/8/PPPPPPPP/PPPPPPPP/PPPPPPPP/4K3",
    ] {
        assert_eq!(game(board).position().board().to_string(), board);
    }
}

#[test]
fn only_a_side_with_over_16_pieces_is_held_to_12_queens() {
    for (board, promotion, is_read) in [
        ("6nk/P5pp/8/8/8/PPP5/QQQQQ3/KQQQQQQQ", "a7a8q", false),
        ("6nk/P5pp/8/8/8/PPP5/QQQQQ3/KQQQQQQQ", "a7a8r", true),
        ("6nk/P5pp/8/8/8/PPP5/QQQQP3/KQQQQQQQ", "a7a8q", true),
        ("6nk/P5pp/8/8/8/PP6/QQQQQ3/KQQQQQQQ", "a7a8q", true),
    ] {
        let line = format!("{board} w - - moves {promotion}");
        assert_eq!(parse::game(&line, Castling::Detect).is_ok(), is_read);
        for word in [
            promotion,
            &promotion[2..].replace('q', "=Q").replace('r', "=R"),
        ] {
            assert_eq!(
                pgn::read_move(game(board).position(), word).is_ok(),
                is_read
            );
        }
    }
}

/// A board with more queens than the parser accepts, which only a search can reach.
pub fn overcrowded(fen: &str) -> Chess {
    let fen: Fen = fen.parse().unwrap();
    let position = fen.into_position(CastlingMode::Standard);
    position
        .or_else(PositionError::ignore_too_much_material)
        .unwrap()
}

#[test]
fn a_full_move_list_keeps_255_different_legal_moves() {
    let position = overcrowded("QQQQQQBk/Q5RB/Q6Q/Q6Q/Q6Q/Q6Q/Q6Q/KQQQQQQQ w - - 0 1");
    let mut moves = PackedMoves::new();
    CompactPosition::new(&position).legal_moves(&mut moves);
    let moves = HashSet::<_>::from_iter(moves.iter().map(|m| m.unpack(position.board())));
    assert!(moves.len() == 255 && moves.iter().all(|&m| position.is_legal(m)));
}

#[test]
fn sample_games_are_varied_and_like_real_ones() {
    let games = sample_games(7, 2000);
    let keys = |games: &[Game]| {
        games
            .iter()
            .map(|game| game.current().key)
            .collect::<Vec<_>>()
    };
    assert_eq!(keys(&games), keys(&sample_games(7, 2000)));
    assert!(HashSet::<u64>::from_iter(keys(&games)).len() > 1950);
    let mean = |measure: fn(&Game) -> usize| games.iter().map(measure).sum::<usize>() / games.len();
    let moves = mean(|game| game.position().legal_moves().len());
    let pieces = mean(|game| game.position().board().occupied().count());
    assert!(
        (28..36).contains(&moves) && (18..26).contains(&pieces),
        "{moves} moves, {pieces} pieces"
    );
}

/// Checks each count that is quick to reach.
fn check_perft<'a>(fen: &str, castling: Castling, counts: impl Iterator<Item = &'a str>) -> usize {
    let position = parse::fen(fen, castling).unwrap();
    let counts = counts.map(|text| text.trim().split_once(' ').unwrap());
    counts
        .map(|(depth, count)| (depth.parse().unwrap(), count.parse::<u64>().unwrap()))
        .filter(|&(_, count)| count < 200_000)
        .map(|(depth, count)| assert_eq!(perft(&position, depth), count, "{fen} at {depth}"))
        .count()
}

#[test]
fn perft_of_the_start_position() {
    assert_eq!(
        [0, 1, 4].map(|depth| perft(Game::default().position(), depth)),
        [1, 20, 197_281]
    );
}

#[test]
fn perft_matches_the_suites() {
    let Some(suites) = shared("data/suites") else {
        return;
    };
    let read = |name| fs::read_to_string(suites.join(name)).unwrap();
    let mut checked = 0;
    for line in (read("perft-standard.epd") + "\n" + &read("perft-chess960.epd"))
        .lines()
        .filter(|line| !line.is_empty())
    {
        checked += check_perft(line, Castling::Standard, line.split(";D").skip(1));
    }
    for case in read("perft-tricky.perft").split("\nepd ").skip(1) {
        let counts = case.lines().filter_map(|line| line.strip_prefix("perft "));
        checked += check_perft(case.lines().next().unwrap(), Castling::Chess960, counts);
    }
    assert!(checked > 3000, "{checked}");
}
