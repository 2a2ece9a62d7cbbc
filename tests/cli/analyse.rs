//! `ouzel analyse`, and its page in a browser.

use std::fs;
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
    assert!(
        pgn.contains("*\n\n[Event \"third\"]\n\n1. d4\nKe2 *\n\n[Event \"last\"]"),
        "{pgn}"
    );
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
    assert_eq!(pgn.matches("[%eval").count(), 17);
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
    assert_eq!(report["games"][2]["line"], 13);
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
    let cut = analyse("--nodes 2 --format json", "1. e4 *\n\0").failure("line 2 is not text");
    let report: Value = serde_json::from_str(&cut.stdout).unwrap();
    assert_eq!(report["games"][0]["positions"][0]["played"]["san"], "e4");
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
        let finished = run(command.arg(&file).arg("--out").arg(&out), "");
        for report in finished
            .stderr
            .lines()
            .filter(|line| line.ends_with("passed through"))
        {
            let is_expected = report.contains("is not chess") || report.contains("is a null move");
            assert!(is_expected, "{report}");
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
    });
    assert_eq!(said, expected);
}
