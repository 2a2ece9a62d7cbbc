//! The page of `ouzel analyse`, in Chromium. The checks are in `tests/page_probe.js`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use crate::analyse::{COLLECTION, GAMES, analyse};
use crate::support::TINY_NETWORK;
use crate::testing::skip;

const PROBE: &str = include_str!("../page_probe.js");
const MARKUP: &str = "</script><!--<script><b id=intruder>&amp;";
/// En passant, castling in Chess960 with an inner rook, and an underpromotion.
const SPECIAL_MOVES: &str =
    "[FEN \"r3k3/1P6/8/3pP3/8/8/8/1R2K1RR w GBa d6\"]\n1. exd6 Kd8 2. O-O Kd7 3. bxa8=N *\n";
const ANNOTATED: &str = "1. e4! e5 $6 {For $500.} (1... c5 2. Nf3 $14 (2. c3 d5)) \
    2. Nf3 {[%cal Gf3e5] [%csl Re5]} -- *\n";
const REPERTOIRE: &str = "1. e4 e5 (1... c5 2. Qh5 Nf6 3. Qxh7) 2. Nf3 *\n\
    [FEN \"6k1/1P3ppp/8/8/8/7P/r5P1/4K2R w K -\"] 1. Rf1 *\n";
const SUITE: &str = "6k1/5ppp/8/8/8/8/8/RR2K3 w - - bm Ra8# Rb8#; id \"one\";\n\
    6k1/5ppp/8/8/8/8/8/R3K3 w - - am Ra8#; id \"two\";\n";

/// The messages of the page's console, up to the one that says "done".
fn console(page: &Path) -> Option<Vec<String>> {
    let mut command = Command::new("chromium");
    command
        .args(["--headless", "--no-sandbox", "--disable-gpu"])
        .args([
            "--disable-background-networking",
            "--disable-component-update",
        ])
        .args([
            "--host-resolver-rules=MAP * ~NOTFOUND",
            "--enable-logging=stderr",
        ])
        .arg("--allow-file-access-from-files")
        .arg(format!(
            "--user-data-dir={}",
            page.with_extension("profile").display()
        ));
    let Ok(mut browser) = command.arg(page).stderr(Stdio::piped()).spawn() else {
        skip("Chromium");
        return None;
    };
    let lines = BufReader::new(browser.stderr.take().unwrap()).lines();
    let messages = lines
        .map_while(Result::ok)
        .filter(|line| line.contains("CONSOLE"));
    let messages = messages
        .take_while(|line| !line.contains("\"done\""))
        .collect();
    browser.kill().unwrap();
    browser.wait().unwrap();
    Some(messages)
}

#[test]
fn the_page_passes_the_probes_checks() {
    let folder = tempfile::tempdir().unwrap();
    let games = GAMES.replace("Réti", MARKUP).replace("oops", MARKUP);
    let games = games.replace("[Variant", "[White \"Ann\"]\n[Black \"<i>Bo\"]\n[Variant");
    let player = format!("--player doe --human {TINY_NETWORK}");
    for (name, flags, input) in [
        ("games", "", &*(games + SPECIAL_MOVES + ANNOTATED)),
        ("repertoire", "--variations", REPERTOIRE),
        ("player", &player, COLLECTION),
        ("suite", "", SUITE),
    ] {
        let page = analyse(&format!("--nodes 30 --format html {flags}"), input).success();
        assert!(!page.contains("light-dark("));
        fs::write(folder.path().join(format!("{name}.html")), page).unwrap();
    }
    let probe = folder.path().join("probe.html");
    fs::write(folder.path().join("probe.js"), PROBE).unwrap();
    fs::write(
        &probe,
        "<meta charset=utf-8><body><script src=probe.js></script>",
    )
    .unwrap();
    let Some(messages) = console(&probe) else {
        return;
    };
    let all_passed = messages.iter().all(|line| line.contains("\"passed: "));
    assert!(all_passed, "{messages:#?}");
    assert_eq!(messages.len(), PROBE.matches("\ncheck(").count());
}
