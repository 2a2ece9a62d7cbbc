use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::support::{Finished, TINY_NETWORK, ouzel, run, run_in};

pub fn command(folder: &Path, flags: &str) -> std::process::Command {
    let mut command = ouzel(["selfplay", "--backend=cpu", "--visits=4", "--max-plies=20"]);
    command
        .arg("--weights")
        .arg(std::path::absolute(TINY_NETWORK).unwrap());
    command.args(flags.split(' ')).current_dir(folder);
    command
}

pub fn selfplay(folder: &Path, flags: &str) -> Finished {
    run(&mut command(folder, flags), "")
}

/// The totals of a folder in which `data check` finds no damage and no duplicate.
pub fn checked(folder: &Path) -> Value {
    run(ouzel(["data", "check"]).arg(folder), "").success();
    serde_json::from_str(&run(ouzel(["data", "info", "--json"]).arg(folder), "").success()).unwrap()
}

#[test]
fn every_format_and_root_policy_gives_sound_files() {
    let folder = tempfile::tempdir().unwrap();
    for (name, flags) in [
        ("native", "--root gumbel --chess960"),
        ("v6", "--root gumbel --random-plies 3"),
        ("lczero", "--final-temperature 0.5 --temperature-plies 10"),
    ] {
        let flags = format!("--games 6 --seed 1 --format {name} --out {name} {flags}");
        let report = selfplay(folder.path(), &flags).success();
        let info = checked(&folder.path().join(name));
        assert_eq!(info["games"], 6);
        assert!(report.contains(&format!("training positions: {}\n", info["positions"])));
    }
}

#[test]
fn the_report_says_which_false_resignations_were_only_cut_off() {
    let folder = tempfile::tempdir().unwrap();
    let lost = "r2qk2r/ppp2ppp/2n2n2/8/8/8/PPP2PPP/4K3 w - -\n";
    fs::write(folder.path().join("lost.epd"), lost).unwrap();
    let report = |max_plies: u32| {
        let line = format!(
            "selfplay --backend cpu --games 2 --visits 32 --temperature 0 --seed 1 --out games \
             --openings lost.epd --resign-below 0.1 --resign-earliest-ply 0 --played-out-share 1 \
             --max-plies {max_plies}"
        );
        run_in(&folder, &line).success()
    };
    let cut_off = "2 of 2 played out\nof those, drawn only by --max-plies: 2\nspeed";
    assert!(report(3).contains(cut_off));
    assert!(report(450).contains("false resignations: 0 of 2 played out\nspeed"));
}

/// An untrained network has the flattest policy, and a lone game bears a whole header.
#[test]
fn even_a_lone_game_of_an_untrained_network_takes_48_bytes_a_position() {
    let folder = tempfile::tempdir().unwrap();
    let succeed = |line: &str| run_in(&folder, line).success();
    succeed("net new --channels 8 --blocks 1 new.pb.gz");
    for root in ["puct", "gumbel"] {
        succeed(&format!(
            "selfplay -w new.pb.gz --backend cpu --games 1 --visits 32 --max-plies 120 --seed 2 --root {root} --out {root}"
        ));
        let games = folder.path().join(root);
        let positions = checked(&games)["positions"].as_u64().unwrap();
        let files = fs::read_dir(games).unwrap();
        let bytes: u64 = files
            .map(|file| file.unwrap().metadata().unwrap().len())
            .sum();
        assert!(
            bytes <= 48 * positions,
            "{root}: {bytes} bytes for {positions}"
        );
    }
}

#[test]
fn a_seed_repeats_in_a_new_folder_and_goes_on_in_an_old_one() {
    let folder = tempfile::tempdir().unwrap();
    let pgn = |name: &str, seed: &str| {
        let flags = format!("--games 3 -t1 --out {name} --pgn {name}.pgn{seed}");
        selfplay(folder.path(), &flags).success();
        fs::read_to_string(folder.path().join(format!("{name}.pgn"))).unwrap()
    };
    let first = pgn("a", " --seed 7");
    assert_eq!(pgn("b", " --seed 7"), first);
    assert_ne!(pgn("c", ""), pgn("d", ""));
    assert!(pgn("a", " --seed 7").starts_with(&first));
    assert_eq!(checked(&folder.path().join("a"))["games"], 6);
    assert_eq!(checked(&folder.path().join("a.pgn"))["games"], 6);
}

#[test]
fn games_start_from_the_book_without_its_finished_lines() {
    let folder = tempfile::tempdir().unwrap();
    let book = "1. f3 e5 2. g4 Qh4# 0-1\n\n1. a4 h5 2. Ra3 *\n";
    fs::write(folder.path().join("book.pgn"), book).unwrap();
    let finished = selfplay(
        folder.path(),
        "--games 4 --openings book.pgn --out o --pgn o.pgn",
    );
    assert!(finished.stderr.contains("skipping 1 of 2 openings"));
    let games = fs::read_to_string(folder.path().join("o.pgn")).unwrap();
    assert_eq!(games.matches("1. a4 h5 2. Ra3 ").count(), 4);
}

#[test]
fn mistakes_are_named_before_any_game_is_played() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(
        folder.path().join("over.epd"),
        "7k/5Q2/6K1/8/8/8/8/8 b - -\n",
    )
    .unwrap();
    for (flags, cause) in [
        (
            "--out o --openings none.epd",
            "cannot read openings from none.epd",
        ),
        ("--out o --openings over.epd", "already over"),
        ("--out o --openings over.epd --chess960", "--chess960"),
        (
            "--out o --fast-share 0.5",
            "--fast-visits (100) must be fewer",
        ),
        ("--out o --visits 0", "--visits"),
        ("--out o --temperature nan", "--temperature"),
        (
            "--out over.epd",
            "cannot save games in over.epd: it is a file",
        ),
        ("--out o --pgn .", "cannot write to ."),
    ] {
        selfplay(folder.path(), flags).failure(cause);
    }
}

#[cfg(unix)]
#[test]
fn an_interrupt_saves_every_finished_game() {
    let folder = tempfile::tempdir().unwrap();
    let child = command(folder.path(), "-t1 --random-plies 8 --out o --pgn o.pgn")
        .spawn()
        .unwrap();
    let pgn = folder.path().join("o.pgn");
    crate::support::interrupt_when(child, || {
        fs::metadata(&pgn).is_ok_and(|file| file.len() > 0)
    })
    .success();
    assert_eq!(
        checked(&folder.path().join("o"))["games"],
        checked(&pgn)["games"]
    );
}
