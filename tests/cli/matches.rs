//! `ouzel match`

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::support::{TINY_NETWORK, ouzel, run};

/// In a folder where `tiny.pb.gz` is the default network.
fn command(folder: &Path, flags: &str) -> Command {
    fs::copy(TINY_NETWORK, folder.join("tiny.pb.gz")).unwrap();
    let mut command = ouzel(["match", "--backend=cpu", "-w", "tiny.pb.gz", "--visits=1"]);
    command.args(flags.split(' ')).current_dir(folder);
    command
}

fn json(folder: &Path, flags: &str) -> Value {
    serde_json::from_str(&run(command(folder, flags).arg("--json"), "").success()).unwrap()
}

#[test]
fn a_trained_network_beats_a_random_one_and_the_test_says_so() {
    let folder = tempfile::tempdir().unwrap();
    fs::copy("weights/64x6.pb.gz", folder.path().join("good.pb.gz")).unwrap();
    let result = json(folder.path(), "good.pb.gz --sprt -50,200 --seed 1");
    assert_eq!(
        [&result["first"], &result["second"]],
        ["good.pb.gz", "tiny.pb.gz"]
    );
    assert_eq!(result["sprt"]["accepted"], "H1");
    assert!(result["elo"].as_f64().unwrap() > 200.0, "{result}");
}

#[test]
fn each_side_has_its_settings_and_each_colour_in_the_pgn() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("book.pgn"), "1. a4 h5 2. Ra3 *\n").unwrap();
    let flags = "--games 1 --max-plies 4 --first visits=5,cpuct=2 --second cpuct=3 --openings book.pgn --pgn o.pgn";
    let table = run(&mut command(folder.path(), flags), "").success();
    assert!(
        table.contains("games:  2 (+0 =2 -0") && table.contains("Elo:    +0.0 +/- "),
        "{table}"
    );
    let pgn = fs::read_to_string(folder.path().join("o.pgn")).unwrap();
    let (first, second) = ("tiny.pb.gz visits=5 cpuct=2", "tiny.pb.gz visits=1 cpuct=3");
    for (round, white, black) in [("1.1", first, second), ("1.2", second, first)] {
        let tags = format!("[Round \"{round}\"]\n[White \"{white}\"]\n[Black \"{black}\"]");
        assert!(pgn.contains(&tags), "{pgn}");
    }
    assert_eq!(pgn.matches("1. a4 h5 2. Ra3 ").count(), 2);
}

#[test]
fn mistakes_are_named_before_any_game_is_played() {
    let folder = tempfile::tempdir().unwrap();
    for (flags, cause) in [
        ("tiny.pb.gz none.pb.gz", "none.pb.gz"),
        ("--first cpuct", "expected FLAG=VALUE"),
        ("--first depth=3", "expected one of visits, reuse-tree"),
        ("--second visits=0", "'--second': expected a whole number"),
        ("--vary cpuct --results r.csv", "expected FLAG=LOW..HIGH"),
        ("--vary cpuct=1..900 --results r.csv", "from 0 to 100"),
        ("--vary cpuct=2..1 --results r.csv", "the lower"),
        ("--sprt 5,0", "the lower"),
        ("--sprt nan,5", "expected a number"),
        ("--openings none.epd", "cannot read openings from none.epd"),
        ("--pgn .", "cannot write to ."),
    ] {
        run(&mut command(folder.path(), flags), "").failure(cause);
    }
}

#[cfg(unix)]
#[test]
fn an_interrupt_reports_the_finished_pairs() {
    let folder = tempfile::tempdir().unwrap();
    let flags = "-t1 --parallel 1 --games 1000000 --max-plies 10 --pgn o.pgn --json";
    let child = command(folder.path(), flags).spawn().unwrap();
    let pgn = || fs::read_to_string(folder.path().join("o.pgn")).unwrap_or_default();
    let output = crate::support::interrupt_when(child, || pgn().contains("\"1.2\"")).success();
    let result: Value = serde_json::from_str(&output).unwrap();
    assert_eq!(result["games"], pgn().matches("[Round").count() / 2 * 2);
}

#[test]
fn players_draw_varied_settings_for_each_pair_and_the_results_name_them() {
    let folder = tempfile::tempdir().unwrap();
    let flags =
        "--games 20 --max-plies 4 --vary cpuct=1..3,leaf-mate=0..1,transpositions --results r.csv";
    run(&mut command(folder.path(), flags), "").success();
    let table = fs::read_to_string(folder.path().join("r.csv")).unwrap();
    let mut lines: Vec<_> = table.lines().collect();
    let columns = ["cpuct", "leaf-mate", "transpositions"];
    let [first, second] =
        ["first", "second"].map(|side| columns.map(|it| format!("{side}:{it}")).join(","));
    assert_eq!(lines.remove(0), format!("pair,points,{first},{second}"));
    let mut rows: Vec<Vec<_>> = lines.iter().map(|it| it.split(',').collect()).collect();
    rows.sort();
    assert_eq!(rows.len(), 20);
    for pair in rows.chunks(2) {
        assert_eq!(pair[0][2..], pair[1][2..]);
        assert!((1.0..=3.0).contains(&pair[0][2].parse::<f32>().unwrap()));
        assert_ne!(pair[0][2], pair[0][5]);
    }
    run(&mut command(folder.path(), flags), "").failure("cannot create r.csv");
}

/// PoCL 3.1 aborts in about one such run of three if each stream has a queue of its own.
#[test]
fn threads_can_share_an_opencl_device() {
    let Some(folder) = crate::fit::workplace() else {
        return;
    };
    for seed in 0..6 {
        let flags =
            format!("--backend opencl --games 40 --visits 30 --max-plies 4 -t4 --seed {seed}");
        let played = run(&mut command(folder.path(), &flags), "");
        assert!(played.stderr.contains("on OpenCL"), "{played:?}");
        played.success();
    }
}
