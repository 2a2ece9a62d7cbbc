//! What people ask of the engine in a GUI: lines, mates, variety, strength, and lc0's manners.

use std::collections::HashSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use shakmaty::fen::Fen;
use shakmaty::{Chess, EnPassantMode, Position};

use crate::dialogue::{Dialogue, Reply, field};
use crate::support::{TINY_NETWORK, legal_move, ouzel, position, run};
use crate::testing::skip;
use crate::uci::{engine, engine_with};

const MATE_IN_THREE: &str = "1kr2b2/1p3p2/p5pp/r7/3Nn1PN/3BPP1P/bP6/K2R2R1 b - - 4 29";

/// The last `count` lines before `bestmove`.
fn last_lines(reply: &Reply, count: usize) -> &[String] {
    &reply.0[reply.0.len() - 1 - count..][..count]
}

#[test]
fn each_of_several_lines_is_shown_and_searched() {
    let mut engine = engine_with(&["--multipv=4"]);
    // Only one move wins the queen back, and left alone the search would look at no other.
    let reply = engine.search("position startpos moves e2e4 e7e5 g1f3 d8h4\ngo nodes 400");
    let lines = last_lines(&reply, 4);
    for (rank, line) in ["1", "2", "3", "4"].into_iter().zip(lines) {
        assert_eq!(field(line, "multipv"), Some(rank));
        assert!(
            line.split(" pv ").nth(1).unwrap().split(' ').count() > 1,
            "{line}"
        );
    }
    let moves: HashSet<_> = lines.iter().map(|line| field(line, "pv")).collect();
    assert_eq!((moves.len(), field(&lines[0], "pv")), (4, Some("f3h4")));
    assert_eq!(reply.best(), "f3h4");

    let crowded = "R6R/3Q4/1Q4Q1/4Q3/2Q4Q/Q4Q2/pp1Q4/kBNN1KB1 w - - 0 1";
    engine.send(format!(
        "setoption name MultiPV value 500\nposition fen {crowded}"
    ));
    assert_eq!(engine.search("go nodes 300").field("multipv"), Some("218"));
}

#[test]
fn mates_are_announced_with_their_whole_line() {
    let mut engine = engine_with(&["--show-wdl"]);
    let reply = engine.search(&format!("position fen {MATE_IN_THREE}\ngo mate 3"));
    assert_eq!((reply.best(), reply.field("mate")), ("c8c1", Some("3")));
    assert_eq!(reply.field("wdl"), Some("1000"));
    let line = last_lines(&reply, 1)[0].split(" pv ").nth(1).unwrap();
    let mut end = position(MATE_IN_THREE);
    line.split(' ')
        .for_each(|m| end.play_unchecked(legal_move(&end, m)));
    assert!(end.is_checkmate() && line.split(' ').count() == 5, "{line}");

    let reply = engine.search(&format!(
        "position fen {MATE_IN_THREE} moves c8c1\ngo nodes 500"
    ));
    assert_eq!(reply.field("mate"), Some("-2"));
    // A repetition is proven first, and looks best until the mate is found.
    let fen = "1n2K3/4R3/p1p1Pk2/2P3p1/1p1PB1p1/2p1pp1b/3b4/6r1 b - - 1 1";
    let moves = "b8d7 e8d8 d7b8 d8e8 b8d7 e8d8 d7b8";
    let reply = engine.search(&format!(
        "position fen {fen} moves {moves}\ngo mate 6 nodes 200"
    ));
    assert!(reply.field("mate").is_some() || reply.count("nodes") == 200);
    let reply = engine.search("position startpos\ngo mate 2");
    assert_eq!(reply.field("score"), Some("cp"));
}

#[test]
fn short_tactics_and_the_fifty_move_count_are_never_missed() {
    let mut engine = engine();
    for (fen, nodes, moves) in [
        ("3R4/4PK2/7k/5P1p/p6P/P6P/8/8 w - - 2 77", 1, "d8h8"),
        (
            "5rk1/6p1/p3R2p/3Q4/P1p5/1nPPRP2/1P1K4/7q w - - 29 52",
            50,
            "d2e2",
        ),
        ("5n2/4P2k/8/8/8/2K3Q1/8/8 w - - 0 1", 400, "e7f8r e7f8b"),
        ("7k/8/8/8/8/8/P7/KR6 w - - 0 120", 100, ""),
        ("7k/8/8/8/8/8/P7/KR6 w - - 99 120", 100, "a2a3 a2a4"),
        ("7k/8/6K1/8/8/8/8/R7 w - - 99 120", 100, "a1a8"),
    ] {
        let reply = engine.search(&format!("position fen {fen}\ngo nodes {nodes}"));
        assert!(
            moves.is_empty() || moves.contains(reply.best()),
            "{fen}: {reply:?}"
        );
    }
    let reply = engine.search(&format!(
        "setoption name WeightsFile value {TINY_NETWORK}\ngo nodes 1"
    ));
    assert_eq!(reply.count("nodes"), 1);
}

#[test]
fn a_forced_move_gets_a_real_score() {
    let fen = "r1b1k2r/1pqp1ppp/p1n1pn2/8/4P3/2NBB3/PPP1NPPb/R2Q1RK1 w kq - 0 10";
    let reply = engine().search(&format!("position fen {fen}\ngo movetime 100"));
    assert_eq!((reply.best(), reply.field("pv")), ("g1h1", Some("g1h1")));
    assert_eq!(reply.field("score"), Some("cp"));
}

#[test]
fn analysis_survives_a_step_back_and_a_full_hash() {
    let mut engine = engine_with(&["--weights", TINY_NETWORK]);
    engine.search("position startpos moves e2e4\ngo nodes 300");
    engine.search("position startpos moves e2e4 e7e5\ngo nodes 100");
    engine.search("position startpos\ngo nodes 100");
    let reply = engine.search("position startpos moves e2e4\ngo nodes 1");
    assert!(reply.count("nodes") >= 300);

    let reply = engine.search("setoption name Hash value 1\ngo nodes 12000");
    assert_eq!(reply.count("nodes"), 12_000);
    assert!((500..=1000).contains(&reply.count("hashfull")), "{reply:?}");
}

#[test]
fn a_bare_fen_is_judged_as_its_game_is() {
    let mut engine = engine_with(&["--limit-strength", "--elo=1400", "--seed=1"]);
    let mut game = Chess::default();
    let mut moves = String::new();
    let mut questions = String::new();
    for ply in 0..100 {
        if ply % 25 == 0 || game.is_game_over() {
            (game, moves) = Default::default();
        }
        let reply = engine.search(&format!("position startpos moves{moves}\ngo"));
        game.play_unchecked(legal_move(&game, reply.best()));
        moves += &format!(" {}", reply.best());
        let fen = Fen::from_position(&game, EnPassantMode::Legal);
        questions += &format!("startpos moves{moves}\n{fen}\n");
    }
    let answers = run(&mut ouzel(["eval", "--backend=cpu"]), questions).success();
    let q = |line| {
        serde_json::from_str::<Value>(line).unwrap()["q"]
            .as_f64()
            .unwrap()
    };
    let values: Vec<_> = answers.lines().map(q).collect();
    let gaps = values.chunks(2).map(|pair| (pair[0] - pair[1]).abs());
    let mean = gaps.sum::<f64>() / 100.0;
    assert!(values.len() == 200 && mean < 0.1, "{mean}");

    let level = "r1bq1rk1/pp2bppp/2np1n2/3Np3/4P3/3B1N2/PPP2PPP/R1BQ1RK1 b - - 7 9";
    let reply = engine.search(&format!("position fen {level}\ngo nodes 1"));
    assert!(reply.field("cp").unwrap().parse::<i32>().unwrap().abs() < 100);
}

#[test]
fn openings_vary_only_as_far_as_they_are_allowed_to() {
    let mut engine = engine_with(&["--temperature=3", "--tempdecay-moves=5", "--seed=1"]);
    let mut choices = |commands: &str| {
        engine.send(commands);
        let best = |_| engine.search("go nodes 100").best().to_string();
        (0..30).map(best).collect::<HashSet<_>>().len()
    };
    assert!(choices("position startpos") > 2);
    assert_eq!(
        choices("position fen 4k3/pppp4/8/8/8/8/PPPP4/4K3 w - - 0 6"),
        1
    );
    let bounded =
        "setoption name TempValueCutoff value 2\nposition startpos moves e2e4 e7e5 g1f3 d8h4";
    assert_eq!(choices(bounded), 1);
}

#[test]
fn a_limited_strength_searches_less_whatever_came_before() {
    let mut engine = engine();
    assert_eq!(
        engine
            .search("setoption name UCI_Elo value 2400\ngo nodes 700")
            .count("nodes"),
        700
    );
    engine.send("setoption name UCI_LimitStrength value true");
    let mut visits = |elo: u32| {
        let commands = format!("setoption name UCI_Elo value {elo}\ngo movetime 600000");
        engine.search(&commands).count("nodes")
    };
    let all = [2400, 2200, 1200].map(&mut visits);
    assert!(
        all[0] < 700 && all[0] > all[1] && all[1] > 1 && all[2] == 1,
        "{all:?}"
    );
}

#[test]
fn a_gui_is_shown_the_usual_options_and_can_set_the_others() {
    let mut engine = engine();
    let listed = engine.ask("uci");
    assert!(listed.matches("option name").count() <= 37, "{listed}");
    for name in ["CPuct", "Puct", "LeafMate"] {
        assert!(!listed.contains(&format!("name {name} ")));
        assert_eq!(engine.ask(format!("setoption name {name} value 2")), "");
    }
}

#[test]
fn contempt_and_odds_play_favour_the_engine_and_stay_out_of_the_scores() {
    let mut engine = engine_with(&["--score-type=Q", "--nodes-limit=1"]);
    let mut score = |options: &[&str], moves: &str, go: &str| {
        let defaults = [
            "Contempt value <empty>",
            "UCI_RatingAdv value 0",
            "OddsPlay value false",
            "WDLEvalObjectivity value 1",
        ];
        for option in defaults.iter().chain(options) {
            assert_eq!(engine.ask(format!("setoption name {option}")), "");
        }
        engine.send(format!("position startpos moves {moves}\n{go}"));
        if go.ends_with("infinite") {
            engine.until("info depth");
            engine.send("stop");
        }
        let reply = Reply(engine.until("bestmove"));
        reply.field("cp").unwrap().parse::<i32>().unwrap()
    };
    let (contempt, odds) = ("Contempt value 200", "OddsPlay value true");
    let as_searched = "WDLEvalObjectivity value 0";
    for moves in ["e2e4", "e2e4 e7e5"] {
        let plain = score(&[], moves, "go");
        assert!(score(&[contempt], moves, "go").abs_diff(plain) <= 1);
        assert!(score(&[odds], moves, "go").abs_diff(plain) < 10);
        assert!(score(&[odds, as_searched], moves, "go") > plain + 4000);
        let bold = score(&[contempt, as_searched], moves, "go");
        assert!(bold > plain + 1000, "{bold} {plain}");
        assert_eq!(
            score(&["UCI_RatingAdv value 200", as_searched], moves, "go"),
            bold
        );
        assert_eq!(score(&[contempt, as_searched], moves, "go infinite"), plain);
    }
}

#[test]
fn the_move_statistics_show_the_networks_own_value_whatever_the_contempt() {
    // The capture changes the number of pieces, by which contempt goes.
    let own_values = |flags: &[&str]| {
        let mut engine = engine_with(&[flags, &["--verbose-move-stats"]].concat());
        let position = "position startpos moves e2e4 g8f6 b1c3 f6e4";
        let reply = engine.search(&format!("{position}\ngo nodes 20 searchmoves c3e4"));
        let value = |line: &String| -> f32 {
            let word = field(line, "(V:").unwrap();
            word.trim_end_matches(')').parse().unwrap()
        };
        Vec::from_iter(last_lines(&reply, 2).iter().map(value))
    };
    let plain = own_values(&[]);
    for flags in [
        &["--contempt=400"][..],
        &["--contempt=-400", "--wdl-eval-objectivity=0"],
        &["--odds-play", "--wdl-calibration-elo=3000"],
    ] {
        for (shown, plain) in own_values(flags).into_iter().zip(&plain) {
            assert!((shown - plain).abs() < 3e-4, "{flags:?}: {shown} {plain}");
        }
    }
}

#[test]
fn nibbler_gets_its_statistics() {
    let mut engine = engine_with(&["--show-hidden"]);
    let handshake = engine.ask("uci");
    assert!(handshake.lines().next().unwrap().contains("Leela"));
    for (name, value) in [
        ("LogLiveStats", "true"),
        ("MoveOverheadMs", "0"),
        ("MultiPV", "500"),
        ("ScoreType", "WDL_mu"),
        ("SmartPruningFactor", "0"),
        ("UCI_ShowWDL", "true"),
        ("VerboseMoveStats", "true"),
        ("UCI_Chess960", "true"),
        ("Contempt", "0"),
    ] {
        assert!(handshake.contains(&format!("option name {name} type")));
        assert_eq!(
            engine.ask(format!("setoption name {name} value {value}")),
            ""
        );
    }
    engine.send("go infinite");
    engine.until("info string node");
    engine.search("stop");

    let reply = engine.search("ucinewgame\ngo nodes 60");
    let (root, moves) = last_lines(&reply, 21).split_last().unwrap();
    let number = |line: &str, name| -> f64 {
        let word = field(line, name).unwrap_or_else(|| panic!("no {name} in {line}"));
        word.trim_end_matches([')', '%']).parse().unwrap()
    };
    let total = |name| moves.iter().map(|line| number(line, name)).sum::<f64>();
    assert!(
        root.starts_with("info string node  (  20) N:      60 (+ 0) "),
        "{root}"
    );
    assert!(total("N:") == 59.0 && (total("(P:") - 100.0).abs() < 1.0);
    assert!((total("(Q:") + total("(U:") - total("(S:")).abs() < 1e-3);
    assert!(reply.says("info string e2e4  (322 ) N: "));
    assert_eq!(field(&moves[19], "string"), Some(reply.best()));
    assert!(number(&moves[19], "(V:").abs() < 1.0 && number(&moves[19], "(M:") > 0.0);
}

#[test]
fn lc0s_flags_and_options_are_understood() {
    let flags = "--backend=eigen --backend-opts=gpu=0,threads=1 --syzygy-paths= --nncache=5 --preload \
                 --policy-softmax-temp=2 --ramlimit-mb=8 --show-wdl --no-show-wdl --show-movesleft \
                 --score-type=win_percentage --history-fill=always --noise-epsilon=0.1 --threads=1";
    let script = "setoption name MoveOverheadMs value 77\nuci\nisready\ngo nodes 5";
    let output = run(&mut ouzel(flags.split(' ')), script).success();
    for expected in [
        "NNCacheSize is accepted, but has no effect",
        "Backend type combo default cpu",
        "GPU type string default 0",
        "Move Overhead type spin default 77",
        " movesleft ",
    ] {
        assert!(output.contains(expected), "{expected}: {output}");
    }
    let reply = Reply(output.lines().map(String::from).collect());
    assert!((4_000..7_000).contains(&reply.count("cp")) && reply.field("wdl").is_none());
    assert!(!output.contains("option name MoveOverheadMs"));
    let all = run(ouzel(flags.split(' ')).arg("--show-hidden"), "uci").success();
    assert!(all.contains("PolicyTemperature type string default 2"));
}

#[test]
fn a_file_beside_the_binary_configures_it() {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let original = Path::new(env!("CARGO_BIN_EXE_ouzel"));
    let binary = folder.path().join(original.file_name().unwrap());
    fs::hard_link(original, &binary).unwrap();
    fs::copy(TINY_NETWORK, folder.path().join("réseau.gz")).unwrap();
    let text = "\u{feff}# Mine\r\n--weights=réseau.gz\r\nMove Overhead = 150\r\n\r\nshow-wdl\r\n\
                hash=8\r\nbackend=cpu\r\ncolour=red\r\nthreads\r\nmultipv=0\r\n";
    let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    fs::write(folder.path().join("ouzel.config"), utf16).unwrap();

    let start = |arguments: &[&str]| {
        let mut command = Command::new(&binary);
        Dialogue::with(command.args(arguments).env_clear()).ask("uci")
    };
    let answer = start(&["--hash=4"]);
    for expected in [
        "Move Overhead type spin default 150",
        "UCI_ShowWDL type check default true",
        "Hash type spin default 4",
        "réseau.gz on ",
        "line 8: there is no option `colour`",
        "line 9: expected `threads=VALUE`",
        "line 10: multipv is unchanged",
    ] {
        assert!(answer.contains(expected), "{expected}: {answer}");
    }
    assert!(start(&["--config=", "--backend=cpu"]).contains("using built-in"));
    run(&mut ouzel(["--config=absent.config"]), "").failure("absent.config");
}

#[test]
fn completions_know_the_commands_and_their_flags() {
    for shell in ["bash", "zsh", "fish", "powershell"] {
        let script = run(&mut ouzel(["completions", shell]), "").success();
        assert!(script.contains("selfplay") && script.contains("multipv"));
    }
}

#[test]
fn xboard_plays_a_game_through_polyglot() {
    let path = format!("{}:/usr/games", std::env::var("PATH").unwrap_or_default());
    let shell = |script: &str| {
        let mut command = Command::new("sh");
        command.args(["-c", script]).env("PATH", &path);
        command
    };
    let tools =
        "for tool in xvfb-run xauth xboard polyglot timeout; do command -v $tool || exit; done";
    if !shell(tools).output().is_ok_and(|it| it.status.success()) {
        return skip("XBoard, Polyglot and Xvfb");
    }
    let folder = tempfile::tempdir().unwrap();
    let game = r#"engine="$OUZEL --backend=cpu --threads=1 --limit-strength"
        timeout 300 xvfb-run --auto-servernum xboard -noGUI -matchGames 1 -timeControl 10 -xponder \
            -fcp "$engine --elo=2000" -fUCI -scp "$engine --elo=1200" -sUCI \
            -saveGameFile game.pgn -popupExitMessage false -saveSettingsOnExit false"#;
    let mut command = shell(game);
    command.env("OUZEL", env!("CARGO_BIN_EXE_ouzel"));
    let output = command
        .env("HOME", folder.path())
        .current_dir(&folder)
        .output();
    let pgn = fs::read_to_string(folder.path().join("game.pgn"));
    let pgn = pgn.unwrap_or_else(|_| panic!("{output:?}")).to_lowercase();
    let endings = ["mate", "repetition", "fifty", "50-move", "material"];
    assert!(
        pgn.contains("[white \"ouzel") && pgn.contains(" 2. "),
        "{pgn}"
    );
    assert!(endings.iter().any(|words| pgn.contains(words)), "{pgn}");
    assert!(!pgn.contains("forfeit") && !pgn.contains("false"), "{pgn}");
}
