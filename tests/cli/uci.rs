//! The engine as GUIs, bots and scripts use it.

use std::fs;
use std::io::Write;
use std::process::Command;

use crate::dialogue::{Dialogue, Reply};
use crate::support::{TINY_NETWORK, ouzel, run};
use crate::testing::{shared, skip};

const ITALIAN: &str = "position startpos moves e2e4 e7e5 g1f3 b8c6 f1c4 f8c5";

pub fn engine_with(arguments: &[&str]) -> Dialogue {
    let mut engine = Dialogue::with(ouzel(["--backend=cpu", "-t1", "--hash=16"]).args(arguments));
    engine.ask("uci");
    engine
}

pub fn engine() -> Dialogue {
    engine_with(&[])
}

#[test]
fn go_alone_gives_a_good_move_anywhere() {
    let folder = tempfile::tempdir().unwrap();
    let mut engine = Dialogue::with(ouzel([""; 0]).env_clear().current_dir(&folder));
    engine.send("go");
    let (status, lines) = engine.end();
    let reply = Reply(lines);
    assert!(
        status.success() && reply.says("info string using built-in"),
        "{reply:?}"
    );
    assert!(
        ["e2e4", "d2d4", "g1f3", "c2c4"].contains(&reply.best()),
        "{reply:?}"
    );
    assert_eq!(reply.count("nodes"), 800);
}

#[test]
fn each_limit_is_met_and_the_flag_caps_only_a_bare_go() {
    let mut engine = engine_with(&["--nodes=20"]);
    assert_eq!(engine.search("go").count("nodes"), 20);
    assert_eq!(engine.search("go nodes 50").count("nodes"), 50);
    assert_eq!(engine.search("go depth 10").count("depth"), 10);
    let reply = engine.search("go movetime 200");
    assert!(reply.count("time") >= 200 && reply.field("wdl").is_none());
    assert_eq!(reply.field("pv"), Some(reply.best()));
    for limits in [
        "wtime -50 btime 1000",
        "wtime 0 btime -2 winc 20 binc 20",
        "movetime 0",
        "nodes 0",
        "depth 0",
        "wtime 300 btime 300 movestogo 0",
    ] {
        let reply = engine.search(&format!("ucinewgame\ngo {limits}"));
        assert!(
            matches!(reply.best().as_bytes(), [_, b'1' | b'2', _, b'3' | b'4']),
            "{reply:?}"
        );
    }
}

#[test]
fn a_missing_network_is_named_and_can_be_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("best value  ΑΒΓ.gz");
    let command = format!("setoption name weightsfile value \"{}\"", path.display());
    let mut engine = engine();
    assert!(engine.ask(&command).contains(&*path.to_string_lossy()));
    for _ in 0..2 {
        let reply = engine.search("go nodes 10");
        assert!(reply.says("info string ERROR: no move until WeightsFile"));
        assert_eq!(reply.best(), "(none)");
    }
    fs::copy(TINY_NETWORK, &path).unwrap();
    assert!(
        engine
            .ask(&command)
            .starts_with(&format!("info string using {}", path.display()))
    );
    assert_eq!(engine.search("go nodes 10").count("nodes"), 10);
    // The file is read again only once it has changed.
    assert_eq!(engine.ask(&command), "");
    fs::remove_file(&path).unwrap();
    fs::write(&path, "no network").unwrap();
    assert!(engine.ask(&command).contains("ERROR"));
    assert!(
        engine
            .ask("setoption name WeightsFile value <empty>")
            .contains("using built-in")
    );
}

#[test]
fn a_device_that_is_not_there_leaves_the_cpu_to_play() {
    let mut engine = engine();
    let reply = engine
        .search("setoption name Backend value opencl\nsetoption name GPU value 999\ngo nodes 5");
    assert!(
        reply.says("using the CPU") && reply.count("nodes") == 5,
        "{reply:?}"
    );
}

#[test]
fn every_advertised_default_can_be_sent_back() {
    let mut engine = engine();
    let handshake = engine.ask("uci");
    let options = handshake.lines().filter_map(|line| {
        let (name, rest) = line.strip_prefix("option name ")?.split_once(" type ")?;
        Some(format!(
            "setoption name {name} value {}\n",
            rest.split(' ').nth(2)?
        ))
    });
    let commands: String = options.collect();
    assert!(commands.contains("Hash value 16") && commands.lines().count() > 15);
    assert_eq!(engine.ask(commands), "");
    assert_eq!(engine.ask("uci"), handshake);
}

#[test]
fn bad_lines_get_a_word_and_do_no_harm() {
    let mut engine = engine();
    assert_eq!(engine.ask("\r\n \t\nstop\nponderhit\ndebug on\r"), "");
    for (line, complaint) in [
        (&b"xyzzy \xff\0"[..], "Unknown command: xyzzy"),
        (b"setoption", "expected `setoption name"),
        (b"setoption name Colour value red", "No such option: Colour"),
        (
            b"setoption name Threads value 1 value 2",
            "Threads is unchanged",
        ),
        (b"setoption name Hash value 0", "a whole number from 1"),
        (b"setoption name CPuct value NaN", "CPuct is unchanged"),
        (
            b"setoption name SyzygyPath value ./syzygy/",
            "cannot read tablebases",
        ),
    ] {
        let answer = engine.ask(line);
        assert!(
            answer.starts_with("info string ") && answer.contains(complaint),
            "{answer}"
        );
    }
    assert_eq!(engine.search("\tgo  nodes\t30 \r").count("nodes"), 30);
}

#[test]
fn input_may_come_from_notepad_or_powershell() {
    let script = "\u{feff}position startpos moves e2e4\r\nshowgame\r\n";
    let utf16 = script.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [script.as_bytes().to_vec(), utf16] {
        assert_eq!(
            run(&mut ouzel(["-q"]), bytes).success(),
            "position startpos moves e2e4\n"
        );
    }
}

#[test]
fn a_refused_position_is_never_replaced_by_the_last_one() {
    let mut engine = engine();
    let endless = format!("startpos moves{}", " g1f3 g8f6 f3g1 f6g8".repeat(60_000));
    for position in [
        "fen 8/8/8/8/8/8/8/8 w - - 0 1",
        "startpos moves a8a7",
        "",
        &endless,
    ] {
        let reply = engine.search(&format!(
            "position startpos\nposition {position}\ngo nodes 5"
        ));
        assert!(
            reply.says("info string position: ") && reply.best() == "(none)",
            "{reply:?}"
        );
    }
}

#[test]
fn fens_from_board_editors_are_repaired() {
    let mut engine = engine();
    for fen in [
        "r2qk2r/pppppppp/8/8/8/8/PPPPPPPP/R2KQ2R w KQkq - 0 1",
        "rnbqkb1r/ppp3pp/3p1n2/3P4/8/2P5/PP3PPP/RNBQKB1R w KQkq e6",
        "k7/8/8/3pP3/8/7n/5K2/8 w - d6 0 1",
    ] {
        let reply = engine.search(&format!(
            "position fen {fen}\ngo nodes 10 searchmoves d1g1 d1h1 e5d6"
        ));
        assert!(reply.says("illegal move `d1g1`") && reply.says("illegal move `d1h1`"));
        assert_eq!(reply.count("nodes"), 10);
    }
}

#[test]
fn a_finished_game_gets_a_score_and_no_move() {
    let mut engine = engine();
    let mate = engine.search("position fen 8/8/kQ6/3P4/8/8/1K3B2/3R4 b - - 5 54\ngo nodes 100");
    assert_eq!(mate.0, ["info depth 0 score mate 0", "bestmove (none)"]);
    let stalemate = engine.ask("position fen 7k/5Q2/6K1/8/8/8/8/8 b - - 0 1\ngo ponder");
    assert_eq!(stalemate, "info depth 0 score cp 0");
    assert_eq!(engine.search("ponderhit").0, ["bestmove (none)"]);
}

#[test]
fn analysis_outlasts_a_forced_move_or_a_mate_and_answers_pings() {
    let mut engine = engine();
    for (fen, best, score) in [
        (
            "r1k4r/pppQ3p/2n5/2q5/4P3/8/PPPR2PP/3R3K b - - 2 21",
            "c8b8",
            "cp",
        ),
        ("3R4/4PK2/7k/5P1p/p6P/P6P/8/8 w - - 2 77", "d8h8", "mate"),
    ] {
        engine.send(format!("position fen {fen}\ngo infinite"));
        engine.until("info depth");
        engine.until("info depth");
        assert!(!engine.ask("").contains("bestmove"));
        let reply = engine.search("stop");
        assert_eq!((reply.best(), reply.field("score")), (best, Some(score)));
    }
    assert_eq!(engine.search("go depth 60").field("mate"), Some("1"));
}

#[test]
fn a_clock_of_one_millisecond_still_gets_an_evaluation() {
    let mut engine = engine();
    engine.search("go nodes 50");
    let position = "position startpos moves e2e4 e7e5 d1h5 b8c6 f1c4";
    let reply = engine.search(&format!(
        "{position}\ngo wtime 60000 btime 1 winc 2000 binc 2000"
    ));
    assert!(
        !reply.says("guess") && reply.count("nodes") > 0,
        "{reply:?}"
    );
}

#[test]
fn one_stop_answers_every_go_before_it() {
    let mut engine = engine();
    engine.send("go nodes 5000000\ngo depth 40\ngo nodes 1\nstop");
    (0..3).for_each(|_| _ = engine.until("bestmove"));
    assert_eq!(engine.search("ucinewgame\ngo nodes 20").count("nodes"), 20);
}

#[test]
fn a_limit_on_nodes_or_strength_holds_on_the_clock() {
    for flag in ["--nodes-limit=1", "--elo=1500"] {
        let reply = engine_with(&[flag]).search("go wtime 60000 btime 60000");
        assert_eq!(reply.count("nodes"), 1, "{flag}");
    }
}

#[test]
fn known_endings_are_played_and_scored_rightly() {
    let mut engine = engine();
    let mut search =
        |fen: &str, limit: &str| engine.search(&format!("position fen {fen}\ngo {limit}"));
    let rook = search("8/8/8/2k5/8/2K5/8/3R4 w - - 0 1", "mate 9");
    assert_eq!(rook.field("mate"), Some("9"));
    let corner = search("8/8/2b5/3b4/8/pk6/8/1K6 w - - 0 1", "nodes 100");
    assert_eq!(corner.best(), "b1a1");
    assert!(corner.field("cp").unwrap().parse::<i32>().unwrap().abs() < 20);
    let crowded = search("6k1/5ppp/8/8/Q7/8/PPPPPPPP/3QK3 w - - 0 1", "nodes 10");
    assert_eq!(crowded.field("mate"), Some("1"));

    // Nobody has claimed the draw, so the queen must not be given away.
    let fen = "K3Q3/8/8/8/8/8/2q5/1k6 w - - 100 90";
    let mut after = crate::support::position(fen);
    let m = crate::support::legal_move(&after, search(fen, "nodes 200").best());
    shakmaty::Position::play_unchecked(&mut after, m);
    assert!(shakmaty::Position::capture_moves(&after).is_empty(), "{m}");
}

#[test]
fn warnings_reach_standard_error() {
    let said = run(
        &mut ouzel(["--backend=cpu"]),
        "setoption name Colour value red",
    );
    assert!(said.stderr.contains("No such option: Colour"), "{said:?}");
}

#[test]
fn searchmoves_overrules_an_old_tree() {
    let mut engine = engine();
    engine.search("go nodes 200");
    assert_eq!(engine.search("go nodes 50 searchmoves h2h3").best(), "h2h3");
    assert_eq!(
        engine.search("go nodes 50 searchmoves e2e5 a2a3").best(),
        "a2a3"
    );
    let reply = engine.search("go nodes 50 searchmoves e2e5");
    assert!(reply.says("illegal move `e2e5`") && reply.best() != "(none)");
    assert_eq!(
        engine
            .search("ucinewgame\ngo nodes 100 searchmoves d2d4")
            .count("nodes"),
        100
    );
}

#[test]
fn castling_is_read_both_ways_and_written_as_the_option_says() {
    let mut engine = engine();
    engine.search(&format!("{ITALIAN} e1g1\ngo nodes 60"));
    assert_eq!(
        engine
            .search(&format!("{ITALIAN} e1h1\ngo nodes 1"))
            .count("nodes"),
        60
    );
    assert_eq!(
        engine
            .search(&format!("{ITALIAN}\ngo nodes 5 searchmoves e1h1"))
            .best(),
        "e1g1"
    );
    let by_files = "position fen 4k3/8/8/8/8/8/8/4K2R w H - 0 1\ngo nodes 5 searchmoves e1h1";
    assert_eq!(engine.search(by_files).best(), "e1g1");
    engine.send("setoption name UCI_Chess960 value true");
    let reply = engine.search("go nodes 5 searchmoves e1g1");
    assert_eq!((reply.best(), reply.field("pv")), ("e1h1", Some("e1h1")));
    for (m, rank) in [("f1g1", "6KR"), ("f1h1", "5RK1")] {
        let fen = engine.ask(format!(
            "position fen 4k3/8/8/8/8/8/8/5K1R w H - 0 1 moves {m}\nshowfen"
        ));
        assert_eq!(fen, format!("4k3/8/8/8/8/8/8/{rank} b - - 1 1"));
    }
}

#[test]
fn a_stop_never_overtakes_the_next_go() {
    let mut engine = engine_with(&["--weights", TINY_NETWORK]);
    for _ in 0..1_000 {
        let pondered = engine.search("position startpos\ngo ponder wtime 9000 btime 9000\nstop\nposition startpos moves d2d4\ngo nodes 50");
        assert!(matches!(pondered.best().as_bytes()[1], b'1' | b'2'));
        let reply = Reply(engine.until("bestmove"));
        assert!(matches!(reply.best().as_bytes()[1], b'7' | b'8') && reply.count("nodes") >= 50);
    }
    assert_eq!(engine.ask(""), "");
}

#[test]
fn a_script_gets_every_answer_in_full_and_in_order() {
    let mut engine = engine();
    engine.send("go infinite\nucinewgame\ngo nodes 30\nposition startpos moves a2a3 a7a6 b2b3\ngo nodes 40\ngo infinite");
    engine.until("bestmove");
    let (status, lines) = engine.end();
    let replies: Vec<_> = lines
        .split_inclusive(|line| line.starts_with("bestmove"))
        .map(|lines| Reply(lines.to_vec()))
        .collect();
    assert!(status.success() && replies.len() == 3, "{replies:?}");
    assert_eq!(
        (replies[0].count("nodes"), replies[1].count("nodes")),
        (30, 40)
    );
}

#[test]
fn quit_ends_any_search() {
    let mut engine = engine();
    engine.send("go movetime 100000000\ngo nodes 5000000000\ngo depth 50\nquit");
    assert!(engine.exit().0.success());
}

#[cfg(target_os = "linux")]
#[test]
fn the_consoles_training_under_nohup_outlives_a_hang_up() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new("nohup");
    command.arg(env!("CARGO_BIN_EXE_ouzel"));
    command.args(["--backend=cpu", "--nodes=1", "--hash=16", "-w"]);
    command.arg(fs::canonicalize(TINY_NETWORK).unwrap());
    let mut engine = Dialogue::with(command.current_dir(&folder));
    for _ in 0..2 {
        engine.send("train games 1");
        engine.until("Score");
        let hang_up = format!("kill -HUP {}", engine.id());
        Command::new("sh").args(["-c", &hang_up]).status().unwrap();
    }
    assert!(engine.end().0.success());
}

#[test]
fn a_closed_output_is_a_quiet_exit() {
    let mut child = ouzel(["--backend=cpu"]).spawn().unwrap();
    child.stdout = None;
    let mut input = child.stdin.take().unwrap();
    input.write_all(b"go infinite\n").unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(
        output.status.success() && output.stderr.is_empty(),
        "{output:?}"
    );
}

#[test]
fn python_chess_plays_whole_games_between_maia_and_bad_gyal() {
    let probe = Command::new("python3")
        .args(["-c", "import chess.engine"])
        .output();
    if !probe.is_ok_and(|output| output.status.success()) {
        return skip("python-chess");
    }
    let networks =
        ["maia-1900", "badgyal-3-from-onnx"].map(|name| format!("data/nets/{name}.pb.gz"));
    let Some(networks) = networks
        .iter()
        .map(|path| shared(path))
        .collect::<Option<Vec<_>>>()
    else {
        return;
    };
    let output = Command::new("python3")
        .args(["tests/play_games.py", env!("CARGO_BIN_EXE_ouzel")])
        .args(networks)
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    assert_eq!(
        String::from_utf8_lossy(&output.stdout)
            .matches(" plies")
            .count(),
        2
    );
}

#[test]
fn lc0s_rarer_flags_do_not_end_the_start() {
    let flags = [
        "--slowmover=1.2",
        "--cpuct-at-root=2",
        "--no-out-of-order-eval",
    ];
    let handshake = run(&mut ouzel(flags), "uci").success();
    assert!(handshake.contains("SlowMover type spin default 120"));
    assert!(handshake.contains("CPuctAtRoot is accepted, but has no effect"));
}

/// python-chess takes a number for a changed string option, and then sends no `ponderhit`.
#[test]
fn the_manuals_settings_for_lichess_bot_quote_their_string_options() {
    let handshake = run(&mut ouzel([""; 0]), "uci").success();
    let page = fs::read_to_string("docs/bot.md").unwrap();
    let (_, settings) = page.split_once("uci_options:").unwrap();
    for line in settings.split("```").next().unwrap().trim().lines() {
        let (name, value) = line.trim().split_once(": ").unwrap();
        let (_, kind) = handshake
            .split_once(&format!("option name {name} type "))
            .unwrap();
        assert_eq!(value.starts_with('"'), kind.starts_with("string"), "{name}");
    }
}
