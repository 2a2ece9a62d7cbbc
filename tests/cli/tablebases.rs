//! Won endings against the best defence: with whole tables, with faulty ones and with none.

use std::fs;
use std::path::Path;

use shakmaty::{CastlingMode, Chess, Position};
use shakmaty_syzygy::Tablebase;

use crate::dialogue::{Dialogue, field};
use crate::support::{legal_move, position};
use crate::testing::shared;
use crate::uci::{engine, engine_with};

/// Each with the moves that it may take.
const QUEEN: (&str, usize) = ("8/8/8/4k3/8/8/8/KQ6 w - - 0 1", 9);
const ROOK: (&str, usize) = ("8/8/8/4k3/8/8/8/KR6 w - - 0 1", 15);
const BISHOPS: (&str, usize) = ("kbb5/8/8/8/4K3/8/8/8 b - - 0 1", 19);
const BISHOP_AND_KNIGHT: (&str, usize) = ("8/8/8/4k3/8/8/8/KBN5 w - - 0 1", 33);
/// These are no basic mates.
const PAWN: (&str, usize) = ("4k3/8/8/8/4K3/8/4P3/8 w - - 0 1", 30);
const QUEEN_AGAINST_ROOK: (&str, usize) = ("8/8/8/3rk3/8/8/8/KQ6 w - - 0 1", 50);
const ROOK_AND_KNIGHT: (&str, usize) = ("8/8/8/4k3/8/8/8/KRN5 w - - 0 1", 25);

/// Asserts that the engine mates within `most` moves, against the defence of the tables in
/// `folder`. Returns all that it said.
fn win(engine: &mut Dialogue, (fen, most): (&str, usize), nodes: u32, folder: &Path) -> String {
    let mut defence = Tablebase::<Chess>::new();
    defence.add_directory(folder).unwrap();
    let mut game = position(fen);
    let mut command = format!("position fen {fen} moves");
    let mut said = String::new();
    for _ in 0..most {
        let reply = engine.search(&format!("{command}\ngo nodes {nodes}"));
        said += &reply.0.join("\n");
        game.play_unchecked(legal_move(&game, reply.best()));
        if game.is_checkmate() {
            return said;
        }
        let (answer, _) = defence.best_move(&game).unwrap().expect(&command);
        game.play_unchecked(answer);
        command += &format!(
            " {} {}",
            reply.best(),
            answer.to_uci(CastlingMode::Standard)
        );
    }
    panic!("no mate after {command}");
}

#[test]
fn the_tables_lead_straight_to_mate() {
    let Some(folder) = shared("data/syzygy") else {
        return;
    };
    let mut engine = engine();
    let found = engine.ask(format!(
        "setoption name SyzygyPath value {}",
        folder.display()
    ));
    assert!(
        found.contains("35 WDL and 35 DTZ tables of up to 4 pieces"),
        "{found}"
    );
    for (ending, score) in [
        (QUEEN, "score mate 9"),
        (ROOK, "score mate 15"),
        (BISHOP_AND_KNIGHT, "score mate 20"),
        (QUEEN_AGAINST_ROOK, "score cp 20000"),
    ] {
        let said = win(&mut engine, ending, 10, &folder);
        assert!(
            said.contains(score) && !said.contains("info string"),
            "{said}"
        );
    }

    let drawn = engine.search("position fen k7/8/8/8/8/8/P7/KB6 w - - 0 1\ngo nodes 20");
    assert!(drawn.count("tbhits") > 0);
    let wrong_bishop = engine.search("position fen k7/8/8/8/8/8/P7/K1B5 w - - 0 1\ngo nodes 20");
    assert_eq!(wrong_bishop.field("cp"), Some("0"));
    let before = engine.search("position fen 7k/7p/8/3r4/8/8/3Q4/K7 w - - 5 1\ngo nodes 50");
    assert_eq!((before.best(), before.field("cp")), ("d2d5", Some("20000")));
    assert!(before.count("tbhits") > 0);

    // Only one of the five moves holds the draw.
    engine.ask("setoption name MultiPV value 4\nsetoption name UCI_ShowMovesLeft value true");
    let lines = engine
        .search("position fen 4k3/8/8/4K3/4P3/8/8/8 b - - 0 1\ngo nodes 20")
        .0;
    let last = lines.iter().rev().skip(1).take(4).rev();
    let scores: Vec<_> = last.map(|line| field(line, "cp").unwrap()).collect();
    assert_eq!(scores, ["0", "-20000", "-20000", "-20000"]);
    let line = &lines[lines.len() - 2];
    assert!(line.find(" pv ") < line.find(" movesleft "), "{line}");
}

#[test]
fn the_basic_mates_need_neither_tables_nor_a_search() {
    let Some(folder) = shared("data/syzygy") else {
        return;
    };
    let mut engine = engine();
    for ending in [QUEEN, ROOK, BISHOPS, BISHOP_AND_KNIGHT] {
        let said = win(&mut engine, ending, 1, &folder);
        assert!(said.contains("score mate 8"), "{said}");
    }
    win(&mut engine, QUEEN_AGAINST_ROOK, 1, &folder);
}

#[test]
fn faulty_tables_get_one_warning_and_cost_no_win() {
    let Some(whole) = shared("data/syzygy") else {
        return;
    };
    type Harm = fn(&str, Vec<u8>) -> Option<Vec<u8>>;
    let faults: [(Harm, &str, &[_]); 4] = [
        (
            |name, bytes| name.ends_with("rtbw").then_some(bytes),
            "no DTZ tables",
            &[QUEEN, ROOK, PAWN],
        ),
        (
            |name, bytes| (!name.starts_with("KQvK.")).then_some(bytes),
            "WDL table KQvK is missing",
            &[QUEEN],
        ),
        (
            |name, bytes| {
                Some(
                    bytes[..if name == "KQvK.rtbz" {
                        1000
                    } else {
                        bytes.len()
                    }]
                        .into(),
                )
            },
            "KQvK.rtbz is damaged",
            &[QUEEN],
        ),
        (
            |name, bytes| {
                Some(if name == "KQvK.rtbw" {
                    vec![7; bytes.len()]
                } else {
                    bytes
                })
            },
            "WDL table KQvK is damaged",
            &[QUEEN],
        ),
    ];
    for (harm, warning, endings) in faults {
        let folder = tempfile::tempdir().unwrap();
        let files = |men| ["w", "z"].map(|kind| format!("K{men}vK.rtb{kind}"));
        for name in &"QRBNP".chars().flat_map(files).collect::<Vec<_>>() {
            if let Some(bytes) = harm(name, fs::read(whole.join(name)).unwrap()) {
                fs::write(folder.path().join(name), bytes).unwrap();
            }
        }
        let mut engine = engine();
        let mut said = engine.ask(format!(
            "setoption name SyzygyPath value {}",
            folder.path().display()
        ));
        for &ending in endings {
            said += &win(&mut engine, ending, 800, &whole);
        }
        assert_eq!(said.matches(warning).count(), 1, "{warning}: {said}");
    }
}

#[test]
fn the_weakest_setting_still_finishes_its_game() {
    if let Some(whole) = shared("data/syzygy") {
        let mut engine = engine_with(&["--limit-strength", "--elo=700"]);
        for ending in [QUEEN, ROOK_AND_KNIGHT] {
            win(&mut engine, ending, 800, &whole);
        }
    }
}

#[test]
fn each_folder_of_a_list_counts() {
    let Some(whole) = shared("data/syzygy") else {
        return;
    };
    let empty = tempfile::tempdir().unwrap();
    let list = std::env::join_paths([empty.path(), "absent".as_ref(), &whole]).unwrap();
    let said = engine_with(&[]).ask(format!(
        "setoption name SyzygyPath value {}",
        list.display()
    ));
    for expected in [
        "no tablebases in",
        "cannot read tablebases in absent",
        "35 WDL",
    ] {
        assert!(said.contains(expected), "{said}");
    }
}
