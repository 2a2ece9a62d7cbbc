use std::fs::{self, File};
use std::io::Read;

use shakmaty::{Outcome, Position};

use super::*;
use crate::chess::epd::Test;
use crate::chess::parse::{self, Castling};
use crate::chess::{read_openings, sample_games};
use crate::util::testing::shared;
use crate::util::text;

fn read_all(input: impl Read) -> Vec<Result<PgnGame, String>> {
    let games = entries(text::lines(input, None)).filter_map(|entry| entry.unwrap().legal_game());
    games
        .map(|game| game.map_err(|fault| fault.to_string()))
        .collect()
}

/// The first game of a sound text.
pub fn game(text: &str) -> PgnGame {
    read_all(text.as_bytes()).remove(0).unwrap()
}

/// Each game's moves and result, or its error.
fn outline(text: &str) -> Vec<String> {
    let describe = |pgn: PgnGame| {
        let moves = pgn
            .game
            .moves()
            .map(|m| format!("{} ", m.to_uci(pgn.game.castling_mode())));
        moves.collect::<String>() + Outcome::from_known(pgn.result).as_str()
    };
    read_all(text.as_bytes())
        .into_iter()
        .map(|game| game.map_or_else(|error| error, describe))
        .collect()
}

#[test]
fn only_the_main_line_is_read() {
    let text = "% escaped\n[Event \"a\"]\n\n[Result \"1-0\"]\n{ start (\n\n[%clk 1] } 1.e4!? $1 (1. d4 {)} (1. c4)) ; rest {\n\n\
                1...e5 +- 2 Ng1-f3 N b8c6 3. Bc4 Bc5 4. 0-0 1-0 {after}\n1. d4 ½-½ 1. c4 *\n1. f4";
    assert_eq!(
        outline(text),
        [
            "e2e4 e7e5 g1f3 b8c6 f1c4 f8c5 e1g1 1-0",
            "d2d4 1/2-1/2",
            "c2c4 *",
            "f2f4 *"
        ]
    );
}

#[test]
fn a_broken_game_is_named_by_line_and_the_rest_go_on() {
    let text = "1. e4 e5\n2. Ke3 Ke7 1-0\n1. e4 Sf6 *\n[Variant \"Atomic\"]\n1. e4 *\n1. e4 -- *\n1. e4 {open\n\
                [Event \"b\"]\n1. d4 0-1\n[FEN \"8/8/8/8/8/8/8/8 w\"]\n*\n1. e4 (1. d4";
    let expected = [
        "line 2: `Ke3` is illegal here",
        "line 3: `Sf6` is not a move",
        "line 4: the variant `Atomic` is not chess",
        "line 6: `--` is a null move",
        "line 7: a comment or variation of this game is never closed",
        "d2d4 0-1",
        "line 10: FEN tag: illegal position: the board is empty",
        "line 12: a comment or variation of this game is never closed",
    ];
    assert_eq!(outline(text), expected);
}

#[test]
fn loose_notation_is_read_but_stray_text_is_not_skipped() {
    let text = "[Round 1]\n[FEN \"k7/4P3/8/8/8/8/8/K7 w\"]\n1. e8Q+ Ka8-a7 *\n1. e4 [1... e5 *";
    assert_eq!(
        outline(text),
        ["e7e8q a8a7 *", "line 4: `[1` is not a move"]
    );
}

#[test]
fn typeset_moves_are_read() {
    assert_eq!(
        outline("1. ♘f3 ♞f6 2. e2–e3 e6 3. ♗e2 ♛e7 4. O–O 1–0"),
        ["g1f3 g8f6 e2e3 e7e6 f1e2 d8e7 e1g1 1-0"]
    );
}

#[test]
fn a_tag_may_end_in_a_bare_backslash() {
    let pgn = game("[Site \"C:\\games\\\"]\n[Event \"a\\\\\"]\n*");
    assert_eq!(
        [pgn.tag("Site"), pgn.tag("Event")],
        [Some(r"C:\games\"), Some(r"a\")]
    );
}

#[test]
fn written_games_read_back_and_their_tags_stay_text() {
    for game in sample_games(3, 200) {
        let tags = vec![("White".into(), "a\\ \"b\"]\n[Result \"0-1".into())];
        let text = PgnGame {
            tags,
            game: game.clone(),
            result: None,
        }
        .to_string();
        let [Ok(copy)] = &read_all(text.as_bytes())[..] else {
            panic!("{text}")
        };
        assert_eq!(copy.tag("White"), Some("a\\ \"b\"] [Result \"0-1"));
        assert_eq!(copy.result, None);
        assert!(copy.game.moves().eq(game.moves()));
        assert_eq!(copy.game.position(), game.position());
    }
}

fn rewritten(text: &str) -> String {
    let write = |entry: PgnEntry| match &entry.game {
        Some(Ok((pgn, annotations))) => Annotated(pgn, annotations).to_string(),
        _ => format!("<{}>", entry.text),
    };
    let entries = entries(text::lines(text.as_bytes(), None));
    entries.map(|entry| write(entry.unwrap())).collect()
}

#[test]
fn annotations_are_written_back_and_broken_games_keep_their_text() {
    let text = "% note\n{title}\n[B \"1\"] [A \"2\"] { start } 1.e4!? $14 {a\n b} ( 1. d4 {)} (1. c4 ) ) ;c}\n\
                e7e5 +- 2. Nf3 * 1. e4 {x} Ke3  Ke2 1-0 Ke3 * {first} d4 0-1\n{last}";
    let expected = "% note\n[B \"1\"]\n[A \"2\"]\n\n\
                    {title} { start } 1. e4!? $14 {a\n b} {c)} (1. d4 {)} (1. c4)) 1... e5 +- 2. Nf3 *\n\n\
                    1. e4 {x} 1... Ke3  Ke2 1-0\n\n< Ke3 *>{first} 1. d4 0-1\n\n<\n{last}\n>";
    assert_eq!(rewritten(text), expected);
}

#[test]
fn signs_joined_to_a_move_are_kept_apart_from_it() {
    for (written, expected) in [
        (
            "1. d4 d5 2. c4!± e6 3. Nf3+= Bb4+= *",
            "1. d4 d5 2. c4! ± e6 3. Nf3 += Bb4+ = *",
        ),
        ("1. e4 f5 2. Qh5+- g6?!N *", "1. e4 f5 2. Qh5+ +- g6?! N *"),
        (
            "1. e4 e5 2. Bc4 -- 3. Qh5 Z0 4. Qxf7# 1-0",
            "1. e4 e5 2. Bc4 -- 3. Qh5 -- 4. Qxf7# 1-0",
        ),
    ] {
        assert_eq!(rewritten(written).trim(), expected);
    }
    for capture in ["exd6ep", "exd6 ep", "exd6e.p.", "exd6 e.p."] {
        let text = format!("1. e4 a6 2. e5 d5 3. {capture} cxd6 *");
        assert_eq!(rewritten(&text).trim(), "1. e4 a6 2. e5 d5 3. exd6 cxd6 *");
    }
}

#[test]
fn typed_games_are_not_misread() {
    let castled = "e2e4 e7e5 g1f3 b8c6 f1c4 f8c5 e1g1 1/2-1/2";
    for (text, expected) in [
        (
            "1. e4 e5\n\n1. d4\n1.c4 c5",
            &["e2e4 e7e5 *", "d2d4 *", "c2c4 c7c5 *"][..],
        ),
        ("1. e4\n1. ... e5 2. d4 *", &["e2e4 e7e5 d2d4 *"]),
        (
            "1. e4 e5 2. Nf3 Nc6 3. Bc4 Bc5 4. 0 - 0 1/2 - 1/2",
            &[castled],
        ),
        ("1. Pe4 Pe7-e5 1 - 0", &["e2e4 e7e5 1-0"]),
        ("1. e4 1-0\n\0\n1. d4 0-1", &["e2e4 1-0", "d2d4 0-1"]),
        (
            "1. e4 e5\0\0 5. d4 1-0 1. d4 0-1",
            &["line 1: 2 zero bytes stand where text was lost", "d2d4 0-1"],
        ),
    ] {
        assert_eq!(outline(text), expected, "{text}");
    }
    assert!(
        outline("1. e4 e5 2. Pf3 Pc6 *")[0].contains("`Pf3` is unclear: P is a knight in Dutch")
    );
}

#[test]
fn a_result_that_the_game_does_not_bear_out_is_doubted() {
    let mate = "1. f3 e5 2. g4 Qh4#";
    for (tag, moves, flaw) in [
        ("1-0", "1. e4 e5 2.", Some("cut short")),
        (
            "1-0",
            "1. e4 e5 0-1",
            Some("tag says 1-0, but the moves end in 0-1"),
        ),
        ("1-0", &format!("{mate} 1-0"), Some("makes it 0-1")),
        ("0-1", mate, None),
        ("1-0", "1. e4 *", None),
        ("*", "1. e4", None),
    ] {
        let text = format!("[Result \"{tag}\"]\n{moves}");
        let mut entries = entries(text::lines(text.as_bytes(), None));
        let found = entries.next().unwrap().unwrap().flaws.result;
        assert_eq!(found.is_some(), flaw.is_some(), "{text}");
        assert!(
            found
                .zip(flaw)
                .is_none_or(|(found, flaw)| found.cause.contains(flaw))
        );
    }
}

#[test]
fn a_comment_without_an_end_is_cut_off() {
    let text = "{".repeat(1000);
    let endless = (1..).map(|number| {
        Ok(text::TextLine {
            number,
            text: text.clone(),
        })
    });
    let first = entries(endless).next().unwrap().unwrap();
    let fault = first.game.unwrap().unwrap_err();
    assert_eq!(fault.cause, "the game has more than 16 MiB of text");
}

#[test]
fn real_files_read_to_their_last_move() {
    let Some(folder) = shared("data/pgn") else {
        return;
    };
    let files = [folder.join("python-chess"), folder]
        .into_iter()
        .flat_map(|folder| fs::read_dir(folder).unwrap());
    let mut errors = Vec::new();
    for path in files
        .map(|file| file.unwrap().path())
        .filter(|path| path.is_file())
    {
        let bytes = fs::read(&path).unwrap();
        let games = read_all(&bytes[..]);
        let events = String::from_utf8_lossy(&bytes).matches("[Event ").count();
        assert!(
            events == 0 || games.len() == events,
            "{}: {}",
            path.display(),
            games.len()
        );
        errors.extend(games.into_iter().filter_map(Result::err));
    }
    errors.retain(|error| !error.ends_with("is not chess") && !error.ends_with("is a null move"));
    assert_eq!(errors, [""; 0]);
}

#[test]
fn real_books_and_suites_read_whole() {
    let Some(folder) = shared("data") else { return };
    let books = [
        ("books/balanced-2moves.epd", 2000),
        ("books/balanced-8moves.pgn", 1000),
        ("books/uho-4060-v4.pgn", 1000),
        ("books/uho-4060-v2-black.pgn", 500),
        ("books/chess960-start.epd", 960),
        ("suites/wac.epd", 300),
        ("suites/arasan2024.epd", 200),
        ("suites/eret.epd", 111),
        ("suites/sts1-15-v6.epd", 1188),
        ("suites/mates2000.epd", 2000),
    ];
    for (name, count) in books {
        let openings = read_openings(&fs::read(folder.join(name)).unwrap());
        assert_eq!(openings.len(), count, "{name}");
        if name.starts_with("suites") {
            for line in text::lines(File::open(folder.join(name)).unwrap(), None) {
                let line = line.unwrap().text;
                let position = parse::fen(&line, Castling::Detect).unwrap();
                let Test {
                    best, avoid, mate, ..
                } = Test::read(&line, &position).unwrap();
                assert!(best.len() + avoid.len() > 0 || mate.is_some(), "{line}");
            }
        }
        let rights = |opening: &crate::chess::Opening| {
            opening
                .game()
                .position()
                .castles()
                .castling_rights()
                .count()
        };
        assert!(!name.contains("960") || openings.iter().all(|opening| rights(opening) == 4));
    }
}
