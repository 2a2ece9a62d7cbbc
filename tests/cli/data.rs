use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use crate::support::{Finished, run_in};
use crate::testing::shared;

const CHUNK: &str = "tests/golden/chunks/lc0-v6-maia-1900.gz";
const V6_BYTES: usize = 8356;

const GAMES: &str = r#"[Result "0-1"]

1. f3 e5 2. g4 Qh4# 0-1

[Variant "Chess960"]
[FEN "4k3/8/8/8/8/8/8/5K1R w H - 0 1"]

1. O-O Ke7 1/2-1/2

1. e4 e5 2. Ke3 1-0

1. d4 *
"#;

fn data(folder: &Path, command: &str) -> Finished {
    run_in(folder, &format!("data {command}"))
}

fn info(folder: &Path, paths: &str) -> Value {
    serde_json::from_str(&data(folder, &format!("info --json {paths}")).success()).unwrap()
}

fn totals(info: &Value) -> [u64; 3] {
    ["games", "positions", "problems"].map(|key| info[key].as_u64().unwrap())
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn records() -> Vec<u8> {
    let mut bytes = Vec::new();
    GzDecoder::new(File::open(CHUNK).unwrap())
        .read_to_end(&mut bytes)
        .unwrap();
    bytes
}

fn tar(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for &(name, bytes) in members {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        archive.append_data(&mut header, name, bytes).unwrap();
    }
    archive.into_inner().unwrap()
}

#[test]
fn info_counts_the_reference_chunks() {
    let info = info(Path::new("."), "tests/golden/chunks");
    assert_eq!(info["files"], json!({"v2": 1, "v3": 1, "v6": 1}));
    assert_eq!(totals(&info), [3, 145 + 215 + 158, 0]);
    assert_eq!(
        (&info["white_wins"], &info["black_wins"]),
        (&json!(2), &json!(1))
    );
}

#[test]
fn engine_lines_add_the_positions_of_principal_variations() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let game = "1. e4 {+0.30/20 1s, pv=\"e2e4 c7c5 g1f3\"} e5 {-0.40/20 1s} 2. Nf3 {book} 1-0";
    fs::write(folder.join("engines.pgn"), game).unwrap();
    let convert = |file| format!("convert {file} --engine-lines --format native --out lines");
    data(folder, &convert("engines.pgn")).success();
    assert_eq!(totals(&info(folder, "lines")), [2, 3, 0]);
    data(folder, "check lines").success();

    fs::write(folder.join("people.pgn"), "1. e4 {Best by test} 1-0").unwrap();
    data(folder, &convert("people.pgn")).failure("no comments with an engine's score");
}

#[test]
fn pgn_converts_to_every_format_and_back() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    fs::write(folder.join("in.pgn"), GAMES).unwrap();
    let converted = data(folder, "convert in.pgn --format native --out native");
    assert_eq!(
        converted.stderr,
        "skipped in.pgn, line 10: `Ke3` is illegal here\nskipped 1 broken or unfit part in all\nwrote 3 games\n"
    );
    assert_eq!(totals(&info(folder, "native")), [3, 7, 0]);
    for format in ["v6", "lczero", "lczero-v1"] {
        let converted = data(
            folder,
            &format!("convert native --format {format} --out {format}"),
        );
        assert!(
            converted.stderr.contains("game 3: chunks need a result"),
            "{converted:?}"
        );
        assert_eq!(info(folder, format)["positions"], 6);
        data(folder, &format!("check {format}")).success();
    }

    let pgn = data(folder, "convert native --format pgn").success();
    for part in [
        "1. f3 e5 2. g4 Qh4# 0-1",
        "[Variant \"Chess960\"]",
        "1. O-O Ke7 1/2-1/2",
        "1. d4 *",
    ] {
        assert!(pgn.contains(part), "{pgn}");
    }
    data(folder, "convert native --format pgn --out out.pgn").success();
    data(folder, "convert v6 native --format pgn --out out.pgn").failure("already exists");
    assert_eq!(fs::read_to_string(folder.join("out.pgn")).unwrap(), pgn);
    for format in ["v6", "lczero", "lczero-v1"] {
        let back = data(folder, &format!("convert {format} --format pgn")).success();
        assert!(
            back.contains("1. f3 e5 2. g4 Qh4# 0-1") && back.contains("1. O-O Ke7 1/2-1/2"),
            "{back}"
        );
    }
    fs::write(folder.join("open.pgn"), "1. d4 *").unwrap();
    assert_eq!(info(folder, "open.pgn")["no_result"], 1);
    data(folder, "convert open.pgn --format v6 --out none").failure("found no games");
    data(folder, "convert native --format native --out native").failure("among the inputs");
}

#[test]
fn check_names_the_file_and_record_of_each_problem() {
    let folder = tempfile::tempdir().unwrap();
    let sound = records();
    let mut spoiled = sound.clone();
    spoiled[2 * V6_BYTES + 8..][..4].copy_from_slice(&f32::NAN.to_le_bytes());
    spoiled[4 * V6_BYTES + 8284..][..4].copy_from_slice(&f32::NAN.to_le_bytes());
    let members: [(&str, &[u8]); 4] = [
        ("LICENSE", b"text"),
        ("._x.gz", b"\0\x05"),
        ("training.1", &sound),
        ("x.gz", &gzip(&spoiled)),
    ];
    let archive = tar(&members);
    let files: [(&str, &[u8]); 8] = [
        ("a.gz", &gzip(&sound)),
        ("b.tar.gz", &gzip(&archive)),
        ("c.gz", &gzip(&sound[..V6_BYTES + 10])),
        ("d.gz", b"<html>"),
        ("e.ouzel", b""),
        ("f.tar", &archive[..1024]),
        ("best.pb.gz", &gzip(b"a network")),
        ("notes.txt", b"[not data]"),
    ];
    files
        .iter()
        .for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
    let report = data(folder.path(), "check .")
        .failure("found 7 problems")
        .stdout;
    let mut lines: Vec<_> = report
        .lines()
        .map(|line| line.replace("./", "").replace(".\\", ""))
        .collect();
    lines.sort();
    let expected = [
        "4 files, 4 games, 434 positions: 6 damaged, 1 repeated (25.0% of the games)",
        "b.tar.gz:training.1, record 1: a duplicate of the game at a.gz, record 1",
        "b.tar.gz:x.gz, record 3: a probability is NaN",
        "b.tar.gz:x.gz, record 5: best_q is NaN",
        "c.gz, record 2: the file is cut short",
        "d.gz: not native games, a training chunk, a tar archive or PGN",
        "e.ouzel: the file is empty",
        "f.tar: the file is cut short",
    ];
    assert_eq!(lines, expected);
    data(folder.path(), "info absent").failure("cannot read absent");
}

#[test]
fn public_chunks_are_sound() {
    let Some(folder) = shared("data/chunks") else {
        return;
    };
    assert_eq!(
        totals(&info(&folder, "lc0-data-sample.tar")),
        [4, 133 + 89 + 26 + 76, 0]
    );
    assert_eq!(totals(&info(&folder, "supervised-v4-38.gz")), [1, 38, 0]);
    assert_eq!(
        totals(&info(&folder, "supervised-v4-4096.gz"))[1..],
        [4096, 0]
    );
}

#[test]
fn check_doubts_results_but_not_the_start_of_a_game_at_a_chunks_end() {
    let folder = tempfile::tempdir().unwrap();
    let records = records();
    for (name, first) in [("a.gz", 1), ("b.gz", 2)] {
        let chunk = [&records[first * V6_BYTES..], &records[..V6_BYTES]].concat();
        fs::write(folder.path().join(name), gzip(&chunk)).unwrap();
    }
    data(folder.path(), "check .").success();
    let games = "[Result \"1-0\"]\n1. e4 0-1\n[Result \"1-0\"]\n1. d4 d5 2.";
    fs::write(folder.path().join("c.pgn"), games).unwrap();
    data(folder.path(), "check .").failure("found 2 problems");
}
