//! `ouzel analyse`, and its page in a browser.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::shards::files;
use crate::support::{Finished, TINY_NETWORK, ouzel, run};
use crate::testing::{shared, skip};

const GAMES: &str = "[White \"Réti\"]\n[Black \"B\"]\n\n1. e4 e5 2. Bc4 Nc6 3. Qh5 Nf6 {oops} 4. Qxf7# 1-0\n\n\
    [Variant \"Atomic\"]\n\n1. e4  e5 *\n\n\
    [Event \"third\"]\n\n1. d4\nKe2 *\n\n\
    [Event \"last\"]\n\n1. Nf3 Nf6 2. Ng1 Ng8 3. Nf3 Nf6 4. Ng1 Ng8 5. Nf3 Nf6 1/2-1/2\n";

/// With the built-in network, which knows some chess.
fn analyse(flags: &str, input: impl AsRef<[u8]>) -> Finished {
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
        "3... Nf6 $4 { [%eval #1] oops} { Blunder. ",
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
        ("-", "has no games or positions"),
    ] {
        let mut command = ouzel(["analyse", "--backend=cpu"]);
        run(command.args(flags.split(' ')).current_dir(&folder), "").failure(cause);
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
    let (out, journal) = (
        folder.path().join("a.json"),
        folder.path().join("a.json.partial"),
    );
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
    while fs::read_to_string(&journal).map_or(0, |text| text.lines().count()) < 3 {
        assert!(first.try_wait().unwrap().is_none());
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    run(&mut command("--nodes=1"), &positions).failure("another run is writing it");
    first.kill().unwrap();
    first.wait().unwrap();
    assert!(!out.exists());

    run(&mut command("--nodes=2"), &positions).failure("other settings");
    run(&mut command("--nodes=1"), "startpos").failure("another input");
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
    let (folder, text) = (tempfile::tempdir().unwrap(), b"1. e4 e5 1-0\n");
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
    let ouzel = |line: &str| run(ouzel(line.split(' ')).current_dir(&folder), "");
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
    let ouzel = |line: &str| run(ouzel(line.split(' ')).current_dir(&folder), "");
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

/// Runs a script after the page's own, and returns what it says.
fn browse(page: &Path, script: &str) -> Option<Value> {
    let probe = format!(
        "<script>const said = (() => {{ {script} }})();\n\
         document.body.dataset.said = encodeURIComponent(JSON.stringify(said));</script>"
    );
    fs::write(page, fs::read_to_string(page).unwrap() + &probe).unwrap();
    let mut browser = Command::new("chromium");
    browser.args(["--headless", "--no-sandbox", "--disable-gpu", "--dump-dom"]);
    browser.args([
        "--disable-background-networking",
        "--disable-component-update",
    ]);
    browser.args([
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--enable-logging=stderr",
    ]);
    let profile = format!(
        "--user-data-dir={}",
        page.with_extension("profile").display()
    );
    let Ok(output) = browser.arg(profile).arg(page).output() else {
        skip("Chromium");
        return None;
    };
    let (dom, log) = (
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8_lossy(&output.stderr),
    );
    assert!(!log.contains("CONSOLE"), "{log}");
    let (_, said) = dom.split_once("data-said=\"").expect(&log);
    let mut pieces = said.split('"').next().unwrap().split('%');
    let mut bytes = Vec::from(pieces.next().unwrap());
    for piece in pieces {
        bytes.push(u8::from_str_radix(&piece[..2], 16).unwrap());
        bytes.extend(piece[2..].bytes());
    }
    Some(serde_json::from_slice(&bytes).unwrap())
}

#[test]
fn the_page_steps_by_keys_and_clicks_and_keeps_text_as_text() {
    const MARKUP: &str = "</script><!--<script><b id=intruder>&amp;";
    let folder = tempfile::tempdir().unwrap();
    let page = folder.path().join("page.html");
    let special =
        "[FEN \"r3k3/1P6/8/3pP3/8/8/8/1R2K1R1 w GBa d6\"]\n1. exd6 Kd8 2. O-O Kd7 3. bxa8=N *";
    let games = GAMES.replace("Réti", MARKUP).replace("oops", MARKUP) + special + "\n<i> *";
    let games = games
        + "\n1. e4! e5 $6 {For $500.} (1... c5 2. Nf3 $14 (2. c3 d5)) 2. Nf3 {[%cal Gf3e5] [%csl Re5]} -- *";
    let mut command = ouzel(["analyse", "-", "--backend=cpu", "--nodes=40", "--out"]);
    run(command.arg(&page), games).success();
    let Some(said) = browse(&page, include_str!("../page_probe.js")) else {
        return;
    };
    let expected = json!({
        "name": MARKUP,
        "comment": MARKUP,
        "intruders": 0,
        "requests": 0,
        "keys": ["e4: P", "e5: p", "e5: none", "f7: Q", "e2: P"],
        "clicks": ["c4: B", "c6: n", "c6: none", "f7: Q"],
        "error": "3… Nf6?? Blunder",
        "better": "f6: none",
        "arrowsHaveFigures": true,
        "graph": [2, true],
        "accuracies": 2,
        "flipped": ["700", "0"],
        "broken": "Line 6: the variant `Atomic` is not chess",
        "linesPlayLikeTheGame": true,
        "annotated": "1.e4!e5?!For $500.(1…c52.Nf3 +=(2.c3d5))2.Nf3--",
        "variation": ["c5: p", "c3: P", "d5: p", "f3: none"],
        "drawings": 2,
    });
    assert_eq!(said, expected);
}
