//! `ouzel selfplay --shard`, as any scheduler would run it.

use std::fs;
use std::path::{Path, PathBuf};

use crate::selfplay::{checked, command, selfplay};
use crate::support::{ouzel, run};

/// Every file below a folder, in order.
pub fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let below = |path: PathBuf| match path.is_dir() {
        true => files(&path),
        false => vec![path],
    };
    let mut all: Vec<_> = entries.flat_map(|entry| below(entry.path())).collect();
    all.sort();
    all
}

pub fn game_files(folder: &Path) -> Vec<PathBuf> {
    let mut all = files(folder);
    all.retain(|path| path.extension().is_some_and(|end| end == "ouzel"));
    all
}

/// Changes a bit of the last game, and keeps the file's size.
pub fn damage(file: &Path) {
    let mut bytes = fs::read(file).unwrap();
    *bytes.iter_mut().nth_back(15).unwrap() ^= 1;
    fs::write(file, bytes).unwrap();
}

/// Each game's text, which has its number, in order.
pub fn games(folder: &Path) -> Vec<String> {
    let pgn = run(ouzel(["data", "convert", "--format=pgn"]).arg(folder), "").success();
    let mut games: Vec<_> = pgn.split("[Event ").skip(1).map(String::from).collect();
    games.sort();
    games
}

#[test]
fn shards_play_the_games_of_one_run_once_however_they_are_numbered() {
    let folder = tempfile::tempdir().unwrap();
    let play = |flags: &str| selfplay(folder.path(), &format!("--games 11 --seed 5 {flags}"));
    play("--out whole").success();
    let whole = games(&folder.path().join("whole"));
    for shard in ["2/3", "0/3", "1/3"] {
        play(&format!("--out split --shard {shard}")).success();
    }
    let split = folder.path().join("split");
    assert_eq!((whole.len(), &games(&split)), (11, &whole));

    let before = files(&split);
    assert!(
        play("--out split --shard 3/3")
            .success()
            .contains("finished already")
    );
    assert_eq!(files(&split), before);

    damage(&game_files(&split)[0]);
    let repaired = play("--out split --shard 0/3");
    assert!(repaired.stderr.contains("set aside"), "{repaired:#?}");
    assert_eq!(games(&split), whole);
}

#[test]
fn a_plain_run_leaves_the_games_of_shards_to_them() {
    let folder = tempfile::tempdir().unwrap();
    for flags in ["--shard 0/2", "-t1", "--shard 1/2"] {
        selfplay(
            folder.path(),
            &format!("--out o --games 4 --seed 5 {flags}"),
        )
        .success();
    }
    assert_eq!(checked(&folder.path().join("o"))["games"], 8);
}

#[test]
fn copies_that_run_at_once_leave_one_result_in_any_format() {
    let folder = tempfile::tempdir().unwrap();
    for format in ["native", "v6", "lczero"] {
        // They must also agree on a seed.
        let flags =
            format!("--games 12 --shard 1/2 --random-plies 4 --format {format} --out {format}");
        let copies = [(); 3].map(|()| command(folder.path(), &flags).spawn().unwrap());
        for copy in copies {
            let output = copy.wait_with_output().unwrap();
            assert!(output.status.success(), "{output:?}");
        }
        assert_eq!(checked(&folder.path().join(format))["games"], 6);
    }
}

#[test]
fn other_terms_are_refused_and_named() {
    let folder = tempfile::tempdir().unwrap();
    let play = |flags: &str| selfplay(folder.path(), &format!("--out o {flags}"));
    play("--seed 1 --games 4 --shard 0/2").success();
    play("--seed 2 --games 1").success();
    for (flags, cause) in [
        (
            "--seed 1 --games 4 --shard 1/2 --visits 5",
            "have visits 4, not 5",
        ),
        ("--seed 1 --games 4 --shard 1/3", "have shards 2, not 3"),
        ("--seed 1 --games 6 --shard 1/2", "have games 4, not 6"),
        ("--seed 1 --games 4 --shard 1/2 --weights=", "have weights"),
        ("--seed 2 --games 4 --shard 1/2", "that no shard played"),
        ("--games 1 --shard 1/2", "at least as many games"),
        ("--shard 1/2", "need --games"),
        ("--games 4 --shard 3/2", "expected I/N"),
        ("--games 4 --shard 0/0", "expected I/N"),
        ("--games 4 --shards 2", "--slurm"),
    ] {
        play(flags).failure(cause);
    }
    let mut without_slurm = command(folder.path(), "--out o --games 4 --slurm");
    run(without_slurm.env("PATH", ""), "").failure("cannot run Slurm's squeue");
}
