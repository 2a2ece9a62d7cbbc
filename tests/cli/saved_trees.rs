//! Analysis that is kept in a file.

use std::fs;
use std::path::Path;

use crate::dialogue::Dialogue;
use crate::support::{TINY_NETWORK, ouzel, run};
use crate::uci::engine_with;

const SAVE: &str = "setoption name SaveTree";
const LOAD: &str = "setoption name LoadTree";

fn keeping(path: &Path, more: &[&str]) -> Dialogue {
    let flags = [
        "--weights",
        TINY_NETWORK,
        "--tree-file",
        path.to_str().unwrap(),
    ];
    engine_with(&[&flags, more].concat())
}

#[test]
fn the_buttons_save_in_mid_search_and_load_in_another_process() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("night.tree");
    let mut engine = keeping(&path, &[]);
    assert!(
        engine
            .ask("uci")
            .contains("option name SaveTree type button")
    );
    engine.search("position startpos moves e2e4\ngo nodes 500");
    engine.send("go infinite");
    engine.until("info depth");
    engine.send(SAVE);
    let saved = engine.until("info string saved").pop().unwrap();
    let saved: u64 = saved.split(' ').nth(3).unwrap().parse().unwrap();
    let nodes = |line: &str| {
        crate::dialogue::field(line, "nodes")
            .unwrap()
            .parse::<u64>()
            .unwrap()
    };
    while nodes(&engine.until("info depth").pop().unwrap()) <= saved {}
    engine.search("stop");

    let mut engine = keeping(&path, &[]);
    engine.send(LOAD);
    engine.until("info string loaded");
    let fen = "rnbqkbnr/pppppppp/8/8/4P3/8/PPPP1PPP/RNBQKBNR b KQkq - 0 1";
    let reply = engine.search(&format!("ucinewgame\nposition fen {fen}\ngo nodes 1"));
    assert!(saved >= 500 && reply.count("nodes") == saved, "{reply:?}");

    let pgn = run(&mut ouzel(["tree", path.to_str().unwrap(), "-v", "20"]), "").success();
    assert!(
        pgn.contains("1. e4 ") && pgn.contains("[%eval ") && pgn.contains('('),
        "{pgn}"
    );
}

#[test]
fn auto_save_keeps_each_runs_analysis_for_the_next() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("night.tree");
    for (position, nodes, expected, farewell) in [
        ("e2e4", 400, 400, "quit"),
        ("d2d4", 300, 300, ""),
        ("e2e4", 1, 400, "quit"),
        ("d2d4", 1, 300, "quit"),
    ] {
        let mut engine = keeping(&path, &["--auto-save-minutes=10"]);
        let reply = engine.search(&format!(
            "ucinewgame\nposition startpos moves {position}\ngo nodes {nodes}"
        ));
        assert_eq!(reply.count("nodes"), expected);
        engine.send(farewell);
        let (status, rest) = engine.end();
        assert!(
            status.success() && rest.concat().contains("saved"),
            "{rest:?}"
        );
    }
}

#[test]
fn no_file_is_overwritten_that_the_search_does_not_continue() {
    let folder = tempfile::tempdir().unwrap();
    let [tree, notes] = ["night.tree", "notes.txt"].map(|name| folder.path().join(name));
    fs::write(&notes, "my notes").unwrap();
    let mut engine = keeping(&tree, &[]);
    engine.search("go nodes 50");
    engine.send(SAVE);
    assert!(engine.end().0.success());

    for (path, flag, cause) in [
        (&notes, "--quiet", "no saved tree"),
        (&tree, "--weights=", "comes from the network"),
        (&tree, "--draw-score=0.5", "draw-score 0, not 0.5"),
    ] {
        let before = fs::read(path).unwrap();
        let mut engine = keeping(path, &["--auto-save-minutes=10", flag]);
        let reply = engine.search("go nodes 20");
        assert!(reply.says(cause) && reply.count("nodes") == 20, "{reply:?}");
        assert!(engine.end().1.concat().contains("which is unchanged"));
        assert_eq!(fs::read(path).unwrap(), before);
    }
    assert!(engine_with(&[]).ask(SAVE).contains("set TreeFile"));
    run(&mut ouzel(["tree", notes.to_str().unwrap()]), "").failure("no saved tree");
}
