//! `ouzel analyse`. Its page is tested in `page.rs`.

use std::fs;
use std::io::Write;
use std::process::Command;

use serde_json::{Value, json};

use crate::shards::files;
use crate::support::{Finished, TINY_NETWORK, ouzel, run, run_in, wait_until};
use crate::testing::{shared, skip};

pub const GAMES: &str = "[White \"Réti\"]\n[Black \"B\"]\n\n1. e4 e5 2. Bc4 Nc6 3. Qh5 Nf6 {oops} 4. Qxf7# 1-0\n\n\
    [Variant \"Atomic\"]\n\n1. e4  e5 *\n\n\
    [Event \"third\"]\n\n1. d4\nKe2 *\n\n\
    [Event \"last\"]\n\n1. Nf3 Nf6 2. Ng1 Ng8 3. Nf3 Nf6 4. Ng1 Ng8 5. Nf3 Nf6 1/2-1/2\n";

/// With the built-in network, which knows some chess.
pub fn analyse(flags: &str, input: impl AsRef<[u8]>) -> Finished {
    let mut command = ouzel(["analyse", "-", "--backend=cpu"]);
    run(command.args(flags.split_whitespace()), input)
}

fn parsed(finished: Finished) -> Value {
    serde_json::from_str(&finished.success()).unwrap()
}

#[test]
fn games_are_annotated_in_order_and_broken_ones_pass_through() {
    let finished = analyse("--nodes 40 -t1", GAMES);
    for report in ["line 6: the variant `Atomic`", "line 13: `Ke2` is illegal"] {
        assert!(finished.stderr.contains(report), "{finished:#?}");
    }
    let pgn = finished.success();
    assert!(pgn.contains("] } 1... Ke2 *\n\n[Event \"last\"]"), "{pgn}");
    let flat = pgn.replace('\n', " ");
    for part in [
        "[White \"Réti\"] [Black \"B\"]  1. e4 { [%eval ",
        "3... Nf6 $4 { [%eval #1] oops} { Blunder. Allows mate in 1. ",
        " was best. } (3... ",
        "4. Qxf7# { [%eval #0] } 1-0  [Variant \"Atomic\"]  1. e4  e5 *",
        "5... Nf6 { [%eval 0.00] }",
    ] {
        assert!(flat.contains(part), "{part} in {pgn}");
    }
    assert_eq!(pgn.matches("[%eval").count(), 18);
    // Neither the threads nor a second pass change anything.
    assert_eq!(analyse("--nodes 40 -t2", &pgn).success(), pgn);
}

#[test]
fn json_has_every_position_from_whites_side() {
    let report = parsed(analyse("--nodes 40 --format json", GAMES));
    let (game, positions) = (&report["games"][0], &report["games"][0]["positions"]);
    assert_eq!(game["tags"], json!({"White": "Réti", "Black": "B"}));
    assert!(game["accuracy"]["white"].as_f64() > game["accuracy"]["black"].as_f64());
    assert_eq!(positions[0]["visits"], 40);
    assert_eq!(positions[5]["played"]["mark"], "blunder");
    assert_eq!(positions[6]["pv"], json!([{"san": "Qxf7#", "uci": "h5f7"}]));
    assert_eq!(positions[7]["wdl"], json!([1000, 0, 0]));
    assert_eq!(report["games"][2]["unread"], "Ke2");
    assert_eq!(report["games"].as_array().unwrap().len(), 4);

    let timed = parsed(analyse("--movetime 20 --format json", "startpos"));
    assert!(timed["games"][0]["positions"][0]["visits"].as_u64() >= Some(1));
}

#[test]
fn a_suite_is_scored() {
    let mate = "6k1/5ppp/8/8/8/8/8/R3K3 w - -";
    let suite = format!(
        "{mate} bm Ra8#; id \"one\";\n{mate} am Ra8;\nnonsense\n{mate} bm #1;\n\
         {mate} bm Ra7; c0 \"Ra7=10, Ra8=6\";\n{mate}\n"
    );
    let table = analyse("--nodes 8", &suite).success();
    let first: Vec<_> = table.lines().next().unwrap().split_whitespace().collect();
    assert_eq!(first, ["1", "Ra8#", "#1", "solved", "bm", "Ra8#", "one"]);
    assert!(
        table.ends_with("solved: 2 of 4 (50.0%)\npoints: 6 of 10 (60.0%)\n"),
        "{table}"
    );
    let report = parsed(analyse("--nodes 8 --format json", &suite));
    let expected = json!({"tests": 4, "solved": 2, "points": 6, "most_points": 10});
    assert_eq!(report["suite"], expected);
    let pgn = analyse("--nodes 8 --format pgn", &suite).success();
    assert!(pgn.contains("{ [%eval #1] Best is 1. Ra8#. } *") && pgn.contains("\n% nonsense\n"));
}

#[test]
fn mistakes_are_named_and_no_file_is_overwritten() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("games.pgn"), GAMES).unwrap();
    for (flags, cause) in [
        ("none.pgn", "cannot read none.pgn"),
        ("games.pgn --out games.pgn", "games.pgn: it already exists"),
        ("games.pgn --nodes 0", "--nodes"),
        ("games.pgn --nodes 5 --movetime 5", "cannot be used with"),
        ("games.pgn --syzygypath none", "cannot use --syzygypath"),
        ("games.pgn --human none.pb", "none.pb"),
        (
            "games.pgn --player C",
            "no game of C; those with the most games are \"B\"",
        ),
        ("-", "has no games or positions"),
    ] {
        run_in(&folder, &format!("analyse --backend=cpu {flags}")).failure(cause);
    }
    assert_eq!(
        fs::read_to_string(folder.path().join("games.pgn")).unwrap(),
        GAMES
    );
    analyse("", "some\nprose").failure("has no games or positions");

    // What came before a line that cannot be read is kept, in a whole document.
    let cut = analyse("--nodes 2 --format json", b"1. e4 *\n{\xe9} *").failure("line 2; name its");
    let report: Value = serde_json::from_str(&cut.stdout).unwrap();
    assert_eq!(report["games"][0]["positions"][0]["played"]["san"], "e4");
}

#[test]
fn a_killed_run_resumes_and_no_other_run_takes_its_output() {
    let folder = tempfile::tempdir().unwrap();
    let [out, journal] = ["a.json", "a.json.partial"].map(|name| folder.path().join(name));
    let command = |nodes: &str| {
        let mut command = ouzel([
            "analyse",
            "-",
            "--backend=cpu",
            "-t1",
            "-w",
            TINY_NETWORK,
            nodes,
        ]);
        command.arg("--out").arg(&out);
        command
    };
    let positions = "k7/8/8/8/8/8/PP6/K7 w\n".repeat(3000);
    // It waits for the rest of its input until it is killed.
    let mut first = command("--nodes=1").spawn().unwrap();
    let mut input = first.stdin.take().unwrap();
    input.write_all(positions.as_bytes()).unwrap();
    wait_until("wrote its journal", || {
        assert!(first.try_wait().unwrap().is_none());
        fs::read_to_string(&journal).is_ok_and(|text| text.lines().count() >= 3)
    });
    run(&mut command("--nodes=1"), &positions).failure("another run is writing it");
    first.kill().unwrap();
    first.wait().unwrap();
    assert!(!out.exists());

    run(&mut command("--nodes=2"), &positions).failure("other settings");
    run(&mut command("--nodes=1"), "startpos\nstartpos").failure("another input");
    // A run that fails leaves a whole document, which only it may replace.
    let garbled = [positions.as_bytes(), b"\xe9"].concat();
    run(&mut command("--nodes=1"), garbled).failure("not UTF-8");
    let whole = fs::read(&out).unwrap();
    fs::write(&out, "edited").unwrap();
    run(&mut command("--nodes=1"), &positions).failure("already exists");
    fs::write(&out, whole).unwrap();
    let resumed = run(&mut command("--nodes=1"), positions + "startpos");
    assert!(resumed.stderr.contains("done before: 3000"), "{resumed:?}");
    let report: Value = serde_json::from_slice(&fs::read(&out).unwrap()).unwrap();
    assert_eq!(report["games"].as_array().unwrap().len(), 3001);
    assert!(!journal.exists());
}

#[test]
fn games_as_people_have_them_are_analysed() {
    let plies = |flags: &str, text: &[u8]| {
        let report = parsed(analyse(&format!("--nodes 1 --format json {flags}"), text));
        let [game] = &report["games"].as_array().unwrap()[..] else {
            panic!("{report}")
        };
        let count = game["positions"].as_array().unwrap().len() - 1;
        (count, game["positions"][0]["comments"][0].clone())
    };
    assert_eq!(
        plies("", b"My games\n\n[Event \"a\"]\n1. e4 *"),
        (1, json!("My games"))
    );
    assert_eq!(
        plies("--encoding windows-1251", b"{\xf5\xee\xe4} 1. e4 *"),
        (1, json!("ход"))
    );
    assert_eq!(plies("", b"1. e4 e5 2. Bc4 -- 3. Qh5 Z0 4. Qxf7# 1-0").0, 7);
    let fen = "6k1/5ppp/8/8/Q7/8/PPPPPPPP/3QK3 w - - 0 1";
    assert!(
        run(&mut ouzel(["analyse", fen, "--backend=cpu"]), "")
            .success()
            .contains("#1")
    );
}

#[test]
fn blunders_are_marked_wherever_they_are() {
    let flat = |flags: &str, text: &str| analyse(flags, text).success().replace('\n', " ");
    let bishop = flat(
        "--nodes 8",
        "[FEN \"8/8/8/4k3/8/8/8/KBN5 w - - 0 1\"] 1. Be4 Kxe4 1/2-1/2",
    );
    assert!(bishop.contains("1. Be4 $4"), "{bishop}");
    let missed = flat("--nodes 8", "1. e4 e5 2. Bc4 Nc6 3. Qh5 Nf6 4. Qe2 *");
    assert!(
        missed.contains("Misses mate in 1. Qxf7# was best."),
        "{missed}"
    );
    // With this network it is the search's own choice, which only the next search refutes.
    let own = flat(
        "--weights weights/64x6.pb.gz",
        "[FEN \"r5k1/2r2b2/3R1Pp1/p3p3/R1P1P1B1/8/7P/6K1 b - - 1 30\"] 30... Bxc4 *",
    );
    assert!(own.contains("Bxc4 $4"), "{own}");
    let repertoire = "1. e4 e5 (1... c5 2. Nf3 (2. Qh5 Nf6 3. Qxh7 {mine}) d6) *";
    assert!(!flat("--nodes 20", repertoire).contains("$4"));
    let marked = flat("--nodes 20 --variations", repertoire);
    assert!(
        marked.contains("3. Qxh7 $4") && marked.contains("mine}"),
        "{marked}"
    );
}

#[test]
fn packed_files_are_read_by_every_command() {
    let folder = tempfile::tempdir().unwrap();
    let text = b"1. e4 e5 1-0\n";
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    let mut bzip2 = bzip2::write::BzEncoder::new(Vec::new(), Default::default());
    let mut zip = zip::ZipWriter::new_stream(Vec::new());
    for name in ["README", "a.pgn"] {
        zip.start_file(name, zip::write::SimpleFileOptions::default())
            .unwrap();
    }
    for packer in [&mut gzip as &mut dyn Write, &mut bzip2, &mut zip] {
        packer.write_all(text).unwrap();
    }
    let skippable_frame = b"\x50\x2a\x4d\x18\0\0\0\0".to_vec();
    for (name, bytes) in [
        ("a.pgn.gz", gzip.finish().unwrap()),
        ("a.pgn.bz2", bzip2.finish().unwrap()),
        (
            "a.pgn.zst",
            [skippable_frame, zstd::encode_all(&text[..], 1).unwrap()].concat(),
        ),
        ("a.zip", zip.finish().unwrap().into_inner()),
    ] {
        assert_eq!(
            analyse("--nodes 1", &bytes)
                .success()
                .matches("%eval")
                .count(),
            2,
            "{name}"
        );
        fs::write(folder.path().join(name), &bytes).unwrap();
        let cut = run(
            &mut ouzel(["eval", "--backend=cpu"]),
            &bytes[..bytes.len() - 6],
        );
        cut.failure("cannot read standard input");
    }
    let ouzel = |line: &str| run_in(&folder, line);
    let converted = ouzel("data convert . --format pgn");
    assert!(
        converted.stderr.contains("a.zip:README: not training data"),
        "{converted:?}"
    );
    assert_eq!(converted.success().matches("1. e4 e5 1-0").count(), 4);
    let flags = "selfplay --backend cpu -v1 --games 1 --max-plies 1 --out o --openings";
    ouzel(&format!("{flags} a.zip")).success();
    fs::write(folder.path().join("book.bin"), [0x46, 0, 0, 1].repeat(4)).unwrap();
    ouzel(&format!("{flags} book.bin")).failure("Polyglot");
}

#[test]
fn eval_books_and_convert_read_the_same_files() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("games.pgn"), GAMES).unwrap();
    fs::write(
        folder.path().join("book.epd"),
        "4k3/8/8/8/8/8/8/R3K3 w Q - bm Ra7;",
    )
    .unwrap();
    let ouzel = |line: &str| run_in(&folder, line);
    let answers = ouzel("eval games.pgn --backend cpu")
        .failure("line 13: `Ke2`")
        .stdout;
    assert_eq!(answers.lines().count(), 4);
    let converted = ouzel("data convert book.epd --format pgn").success();
    assert!(converted.contains("[FEN \"4k3/8/8/8/8/8/8/R3K3 w Q - 0 1\"]"));

    fs::write(folder.path().join("book.pgn"), "1. e5 *\n1. a4 *").unwrap();
    let played =
        ouzel("selfplay --backend cpu -v1 --games 1 --max-plies 1 --openings book.pgn --out o");
    assert!(
        played.stderr.contains("line 1: `e5` is illegal"),
        "{played:#?}"
    );
    played.success();
}

#[test]
fn every_real_file_is_read_and_keeps_its_annotations() {
    let Some(data) = shared("data") else { return };
    let folder = tempfile::tempdir().unwrap();
    let mut pairs = Vec::new();
    for file in ["pgn", "books", "suites"]
        .iter()
        .flat_map(|name| files(&data.join(name)))
    {
        let name = file.file_name().unwrap().to_string_lossy();
        if !name.ends_with(".pgn") && !name.ends_with(".epd") {
            continue;
        }
        let out = folder.path().join(format!("{name}.pgn"));
        let mut command = ouzel(["analyse", "--backend=cpu", "--nodes=1", "-w", TINY_NETWORK]);
        command.args(name.contains("latin1").then_some("--encoding=latin1"));
        let finished = run(command.arg(&file).arg("--out").arg(&out), "");
        for report in finished
            .stderr
            .lines()
            .filter(|line| line.ends_with("passed through"))
        {
            assert!(report.contains("is not chess"), "{report}");
        }
        finished.success();
        // python-chess copies the whole game for each variation.
        if name.ends_with(".pgn") && name != "longest-game.pgn" {
            pairs.extend([file, out]);
        }
    }
    let python = |args: &[&str]| {
        let mut command = Command::new("python3");
        command.args(args).args(&pairs).output()
    };
    if !python(&["-c", "import chess"]).is_ok_and(|output| output.status.success()) {
        return skip("python-chess");
    }
    let compared = python(&["tests/compare_annotations.py"]).unwrap();
    assert!(
        compared.status.success(),
        "{}",
        String::from_utf8_lossy(&compared.stderr)
    );
}

#[test]
fn the_short_mates_that_the_engine_solves_are_solved() {
    let Some(suite) = shared("data/suites/matetrack.epd") else {
        return;
    };
    let suite = fs::read_to_string(suite).unwrap();
    let is_short = |line: &&str| ["bm #2;", "bm #3;"].iter().any(|it| line.contains(it));
    let lines: Vec<_> = suite.lines().filter(is_short).take(40).collect();
    let flags = format!("--format json -t1 -w {TINY_NETWORK}");
    let report = parsed(analyse(&flags, lines.join("\n")));
    let options = [
        ("Backend", "cpu"),
        ("Threads", "1"),
        ("WeightsFile", TINY_NETWORK),
    ];
    let mut engine = ouzel::Analyser::new(&options).unwrap();
    let mut solved = 0;
    for game in report["games"].as_array().unwrap() {
        let position = &game["positions"][0];
        let fen = position["fen"].as_str().unwrap();
        if engine.search(fen, ouzel::Limit::Visits(800)).unwrap()[0]
            .mate
            .is_some()
        {
            assert!(position["mate"].is_i64(), "{fen}");
            solved += 1;
        }
    }
    assert!(solved >= 35, "{solved}");
}

#[test]
fn won_endings_are_scored_as_won() {
    let first = |flags: &str, fen: &str| {
        let report = parsed(analyse(&format!("--nodes 8 --format json {flags}"), fen));
        report["games"][0]["positions"][0].clone()
    };
    let bishop_and_knight = first("", "8/8/8/4k3/8/8/8/KBN5 w - - 0 1");
    assert_eq!(bishop_and_knight["wdl"], json!([1000, 0, 0]));
    assert!(bishop_and_knight["mate"].as_i64() > Some(20));

    let Some(tables) = shared("data/syzygy") else {
        return;
    };
    let flags = format!("--syzygypath {}", tables.display());
    // White has to give the rook for the pawn.
    let game = "[FEN \"R7/8/8/8/2K5/6k1/7p/8 w - - 0 1\"] 1. Ra7 *";
    let rook_against_pawn = first(&flags, game);
    assert_eq!(rook_against_pawn["wdl"], json!([0, 1000, 0]));
    assert_eq!(
        first(&flags, "8/8/8/8/8/1k6/7r/K5Q1 w - - 0 1")["wdl"][0],
        1000
    );
}

#[test]
fn a_single_position_gets_its_best_lines() {
    let rows = |flags: &str, input| analyse(&format!("--nodes 40 {flags}"), input).success();
    let table = rows("", "startpos");
    assert_eq!(table.matches("  1. ").count(), 3, "{table}");
    assert_eq!(rows("--multipv 7", "startpos").lines().count(), 8);
    assert_eq!(rows("", "startpos\nstartpos").lines().count(), 2);
    assert_eq!(
        rows("--format pgn", "startpos").matches("Next, at").count(),
        2
    );
}

pub const COLLECTION: &str = "[White \"Doe, Jo\"]\n[Black \"A\"]\n[Opening \"Italian Game: Main\"]\n\
    [TimeControl \"60\"]\n\n1. e4 {[%clk 0:00:58]} e5 {[%clk 0:00:59]} 2. Qh5 {[%clk 0:00:08]} Nc6 3. Qxe5+ Nxe5 0-1\n\n\
    [White \"X\"]\n[Black \"Y\"]\n\n1. d4 *\n\n\
    [White \"B\"]\n[Black \"Doe, Jo\"]\n\n1. e4 e5 2. Bc4 Nc6 3. Qh5 Nf6 4. Qxf7# 1-0\n";

#[test]
fn a_players_games_are_summed_up() {
    let finished = analyse("--nodes 20 --format json --player doe", COLLECTION);
    assert!(
        finished.stderr.contains("Italian Game, as White"),
        "{finished:?}"
    );
    let report = parsed(finished);
    let (games, summary) = (report["games"].as_array().unwrap(), &report["player"]);
    let column = |list: &str, key: &str| {
        let rows = summary[list].as_array().unwrap().iter();
        Value::from_iter(rows.map(|row| row[key].clone()))
    };
    assert_eq!((games.len(), &games[1]["player"]), (2, &json!("black")));
    assert_eq!(column("by_colour", "moves"), json!([3, 3]));
    let accuracies = [
        &column("by_colour", "accuracy")[0],
        &games[0]["accuracy"]["white"],
    ];
    let [summed, own] = accuracies.map(|it| it.as_f64().unwrap());
    assert!((summed - own).abs() < 0.1);
    let openings = json!(["Italian Game, as White", "1. e4 e5, as Black"]);
    assert_eq!(column("by_opening", "name"), openings);
    assert_eq!(column("by_phase", "blunders"), json!([2]));
    let times = json!(["1 to 5 min", "30 to 60 s", "Under 10 s"]);
    assert_eq!(column("by_time_left", "name"), times);
    assert_eq!(column("by_time_left", "blunders"), json!([0, 0, 1]));
    let worst = &summary["worst"][0];
    assert_eq!([&worst["game"], &worst["ply"]], [2, 6]);
    assert_eq!(worst["san"], "3... Nf6");
}

#[test]
fn a_players_mistakes_become_puzzles() {
    let puzzles = analyse("--nodes 20 --format puzzles --player doe", COLLECTION).success();
    assert!(puzzles.contains("Find better than 3... Nf6."), "{puzzles}");
    let report = parsed(analyse("--nodes 20 --format json", &puzzles));
    let games = report["games"].as_array().unwrap();
    assert_eq!(games.len(), 2);
    for (game, error) in games.iter().zip(["Qxe5+", "Nf6"]) {
        let solution = &game["positions"][0]["played"];
        assert!(
            game["warning"].is_null() && solution["mark"].is_null(),
            "{game}"
        );
        let lines = solution["lines"].as_array().unwrap();
        assert_eq!(lines.last().unwrap()["moves"][0]["san"], error);
    }
}

#[test]
fn a_human_network_says_what_people_would_play() {
    let Some(maia) = shared("data/nets/maia-1500.pb.gz") else {
        return;
    };
    // Morphy's queen sacrifice at the opera, and a blunder.
    let games = "[FEN \"4kb1r/p2n1ppp/4q3/4p1B1/4P3/1Q6/PPP2PPP/2KR4 w k - 0 16\"] \
        16. Qb8+ Nxb8 17. Rd8# 1-0\n1. e4 e5 2. Bc4 Nc6 3. Qh5 Nf6 *";
    let pgn = analyse(&format!("--nodes 20 --human {}", maia.display()), games).success();
    assert!(
        pgn.contains("16. Qb8+ $1") && pgn.matches("$1").count() == 1,
        "{pgn}"
    );
    assert!(
        pgn.contains("was best. Of players at this level, "),
        "{pgn}"
    );
}
