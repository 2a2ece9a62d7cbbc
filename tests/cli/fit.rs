//! `ouzel fit` and its benchmark.

use std::fs;
use std::path::{self, Path};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::faulty::driver;
use crate::support::{Finished, TINY_NETWORK, ouzel, run, run_in};
use crate::testing::skip;

/// All tests train one shape on one batch size, so that the driver builds the kernels once.
pub const TINY_TRAINING: [&str; 5] = ["-t1", "--shape", "8x1", "--batch", "32"];

/// An empty folder, if there is a device to train on.
pub fn workplace() -> Option<TempDir> {
    let probe = run(
        &mut ouzel(["eval", "--backend", "opencl", "-w", TINY_NETWORK]),
        "",
    );
    if probe.stderr.contains("no OpenCL") {
        skip("an OpenCL device");
        return None;
    }
    Some(tempfile::tempdir().unwrap())
}

pub fn rows(log: &Path) -> Vec<Value> {
    let text = fs::read_to_string(log).unwrap_or_default();
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

pub fn evaluate(network: &Path, position: &str) -> Value {
    let answer = run(
        ouzel(["eval", "--backend", "cpu", "-w"]).arg(network),
        position,
    )
    .success();
    serde_json::from_str(&answer).unwrap()
}

/// Runs in `folder`, which gets a game in which Black mates at once.
fn fit(folder: &TempDir, flags: &[&str]) -> Command {
    fs::write(folder.path().join("game.pgn"), "1. f3 e5 2. g4 Qh4# 0-1").unwrap();
    let mut command = ouzel(["fit", "--data", "game.pgn"]);
    command.args(flags).current_dir(folder);
    command
}

fn fit_new(folder: &TempDir, flags: &[&str]) -> Command {
    fit(
        folder,
        &[&TINY_TRAINING[..], &["--out", "new.pb.gz"], flags].concat(),
    )
}

#[test]
fn a_network_learns_a_game_and_keeps_it_when_training_goes_on() {
    let Some(folder) = workplace() else { return };
    let path = |name| folder.path().join(name);
    fs::write(path("broken.gz"), "broken").unwrap();
    // A checkpoint would add a row, on a machine slow enough to reach one.
    let flags = "--steps 100 --rate 0.03 --data broken.gz --checkpoint-minutes 60";
    let flags: Vec<_> = flags.split(' ').collect();
    let finished = run(&mut fit_new(&folder, &flags), "");
    assert!(
        finished.stderr.contains("skipping broken.gz"),
        "{finished:#?}"
    );
    assert!(finished.success().contains("step 100: policy"));
    let log = rows(&path("new.jsonl"));
    assert!(log.len() == 10 && log[9]["held_out"].is_null());
    assert!(
        fs::read_to_string(path("new.svg"))
            .unwrap()
            .contains("<polyline")
    );
    assert!(!path("new.checkpoint").exists());
    run(&mut fit_new(&folder, &["--steps", "1"]), "").failure("new.pb.gz already exists");

    let more = "fit --data game.pgn -w new.pb.gz --batch 32 --steps 5 --out more.pb.gz";
    run_in(&folder, more).success();
    for network in ["new.pb.gz", "more.pb.gz"] {
        let answer = evaluate(&path(network), "startpos moves f2f3 e7e5 g2g4");
        assert!(
            answer["policy"]["d8h4"].as_f64() > Some(0.8) && answer["q"].as_f64() > Some(0.5),
            "{answer}"
        );
    }
}

#[test]
fn a_teacher_replaces_the_games_targets() {
    let Some(folder) = workplace() else { return };
    let teacher = path::absolute("weights/64x6.pb.gz").unwrap();
    run(
        fit_new(&folder, &["--steps", "100", "--rate", "0.03", "--teacher"]).arg(&teacher),
        "",
    )
    .success();
    let [taught, known] =
        [folder.path().join("new.pb.gz"), teacher].map(|network| evaluate(&network, "startpos"));
    for (m, probability) in known["policy"].as_object().unwrap() {
        assert!(
            (taught["policy"][m].as_f64().unwrap() - probability.as_f64().unwrap()).abs() < 0.1,
            "{taught}\n{known}"
        );
    }
}

#[test]
fn a_hybrid_network_is_made_trained_grown_quantised_and_played() {
    let Some(folder) = workplace() else { return };
    let command = |line: &str| run_in(&folder, line);
    let train = |line: &str| {
        let flags: Vec<_> = line.split(' ').chain(["-t1", "--batch", "32"]).collect();
        run(&mut fit(&folder, &flags), "")
    };
    command("net new --shape 8-re new.pb.gz").failure("name a .safetensors file");
    command("net new --shape 8-re new.safetensors").success();
    train("-w new.safetensors --steps 1 --out wrong.pb.gz").failure("name a .safetensors file");
    train("-w new.safetensors --steps 100 --rate 0.03 --checkpoint-minutes 60 --out teacher.safetensors").success();
    assert_eq!(rows(&folder.path().join("teacher.jsonl")).len(), 10);
    train("--shape 8-re --teacher teacher.safetensors --steps 100 --rate 0.03 --out taught")
        .success();
    command("net grow taught --shape 16-ree-2h grown").success();
    command("net convert --bits 8 grown small").success();
    assert!(command("net info small").success().contains("16-ree-2h"));

    let answer = evaluate(
        &folder.path().join("small"),
        "startpos moves f2f3 e7e5 g2g4",
    );
    assert!(
        answer["policy"]["d8h4"].as_f64() > Some(0.8) && answer["q"].as_f64() > Some(0.5),
        "{answer}"
    );
    let chess960 = "bqnb1rkr/pp3ppp/3ppn2/2p5/5P2/P2P4/NPP1P1PP/BQ1B1RKR w HFhf -";
    fs::write(folder.path().join("960.epd"), chess960).unwrap();
    let played = command(
        "match small new.safetensors --backend cpu --games 2 --visits 2 --openings 960.epd --max-plies 20",
    );
    assert!(played.success().contains("Elo"));
}

#[test]
fn a_driver_that_crashes_or_stalls_ends_the_run_with_the_cause() {
    let Some(mut driver) = driver("crash-run=MOVE_GROUP") else {
        return;
    };
    let folder = tempfile::tempdir().unwrap();
    let command = || fit_new(&folder, &["--steps", "100000"]);
    run(command().envs(driver.env()), "").failure("cannot train on Faulty 210: the driver crashed");

    #[cfg(unix)]
    {
        driver.settings = "hang-run=MOVE_GROUP".into();
        let child = command().envs(driver.env()).spawn().unwrap();
        let stopped = crate::support::interrupt_when(child, || driver.log().contains("hang"));
        stopped.failure("stopped while trying the kernels");
    }

    // Only losses and parameters count as reads. The trial has five, and so has a run after one step.
    driver.settings = "least-read=16,stall=10".into();
    let failed = run(command().envs(driver.env()), "");
    failed.failure("the device stopped answering");
    assert!(folder.path().join("new.checkpoint").exists());

    // The trial is not repeated, so these strike the transfers of the parameters.
    let stalled = ["least-read=16,stall=2", "stall-write"].map(|settings| {
        driver.settings = settings.into();
        let folder = tempfile::tempdir().unwrap();
        let mut command = fit_new(&folder, &["--steps", "1"]);
        (command.envs(driver.env()).spawn().unwrap(), folder)
    });
    for (child, _folder) in stalled {
        Finished::new(child.wait_with_output().unwrap()).failure("the device stopped answering");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_killed_run_resumes_and_ends_as_an_unbroken_one() {
    use std::os::fd::AsRawFd;
    let (Some(broken), Some(whole)) = (workplace(), workplace()) else {
        return;
    };
    let flags = ["--steps", "100"];
    // A network from a file is calibrated before the first step, and not again on resuming.
    let start = whole.path().join("start.pb.gz");
    run_in(&whole, "net new --channels 8 --blocks 1 start.pb.gz").success();
    let fit_file = |folder, flags: &[&str]| {
        let mut command = fit(folder, flags);
        command
            .args("-t1 --batch 32 --out new.pb.gz --weights".split(' '))
            .arg(&start);
        command
    };
    // The run prints a row with each checkpoint. This pipe holds only half of them, and nobody
    // reads it, so the run cannot end before it is killed.
    let (_unread, output) = std::io::pipe().unwrap();
    // SAFETY: the descriptor is open, and the call touches no memory.
    let capacity = unsafe { libc::fcntl(output.as_raw_fd(), libc::F_SETPIPE_SZ, 4096) };
    if capacity != 4096 {
        return skip("a pipe of 4 KiB");
    }
    let mut first = fit_file(&broken, &flags);
    let mut child = first
        .arg("--checkpoint-minutes=0")
        .stdout(output)
        .spawn()
        .unwrap();
    crate::support::wait_until("saved a step", || {
        assert!(child.try_wait().unwrap().is_none());
        !rows(&broken.path().join("new.jsonl")).is_empty()
    });
    child.kill().unwrap();
    assert!(!child.wait().unwrap().success());
    run(fit_file(&broken, &flags).args(["--seed", "5"]), "").failure("another starting network");
    let resumed = run(&mut fit_file(&broken, &flags), "");
    assert!(
        resumed.stderr.contains("resuming after step"),
        "{resumed:#?}"
    );
    resumed.success();
    run(&mut fit_file(&whole, &flags), "").success();
    assert!(
        fs::read(broken.path().join("new.pb.gz")).unwrap()
            == fs::read(whole.path().join("new.pb.gz")).unwrap()
    );
}

#[cfg(unix)]
#[test]
fn a_run_takes_no_file_and_no_checkpoint_that_is_not_its_own() {
    let Some(folder) = workplace() else { return };
    let path = |name| folder.path().join(name);
    let long = ["--steps", "1000000", "--checkpoint-minutes", "0.001"];
    fs::write(path("new.svg"), "mine").unwrap();
    run(&mut fit_new(&folder, &long), "").failure("new.svg already exists");
    fs::remove_file(path("new.svg")).unwrap();

    let stop_after = |logged: usize| {
        let child = fit_new(&folder, &long).spawn().unwrap();
        let stopped = crate::support::interrupt_when(child, || {
            let is_training = rows(&path("new.jsonl")).len() > logged;
            if is_training {
                run(&mut fit_new(&folder, &long), "").failure("another run is writing it");
            }
            is_training
        });
        stopped.success();
    };
    stop_after(0);
    run(&mut fit_new(&folder, &["--steps", "1"]), "").failure("--data game.pgn --steps 1000000");
    let mut other_data = ouzel(["fit", "--data", ".", "--out", "new.pb.gz"]);
    other_data
        .args(TINY_TRAINING)
        .args(long)
        .current_dir(&folder);
    run(&mut other_data, "").failure("is from a run with --data game.pgn");
    stop_after(rows(&path("new.jsonl")).len());

    fs::write(path("new.pb.gz"), "mine").unwrap();
    run(&mut fit_new(&folder, &long), "").failure("this run did not write it");
    assert!(path("new.checkpoint").exists() && fs::read(path("new.pb.gz")).unwrap() == b"mine");
}

/// Ann always answers 1. e4 with 1... a5 and 2... h5, and always loses.
fn anns_games(second_moves: &str) -> String {
    let game = |second| {
        format!("[White \"Bob\"]\n[Black \"Lee, Ann\"]\n\n1. e4 a5 2. {second} h5 1-0\n\n")
    };
    second_moves.split(' ').map(game).collect()
}

/// Runs `fit` in a folder that has Ann's games, and a network to start from.
fn fit_ann(folder: &TempDir, flags: &str) -> Command {
    if !folder.path().join("start.pb.gz").exists() {
        run_in(folder, "net new --channels 8 --blocks 1 start.pb.gz").success();
        let games = anns_games("a3 b3 c3 d3 f3 g3 h3 d4 Nf3 Nc3");
        fs::write(folder.path().join("ann.pgn"), games).unwrap();
    }
    let line = format!("fit -t1 --batch 32 -w start.pb.gz --data ann.pgn {flags}");
    let mut command = ouzel(line.split(' '));
    command.current_dir(folder);
    command
}

#[test]
fn a_players_moves_are_learnt_but_neither_the_opponents_nor_the_results() {
    let Some(folder) = workplace() else { return };
    let path = |name| folder.path().join(name);
    let fit = |flags: &str| {
        run(
            &mut fit_ann(&folder, &format!("--out me.pb.gz {flags}")),
            "",
        )
    };
    fit("--player Cyd").failure(r#"most games are "Lee, Ann" (10), "Bob" (10)"#);
    fit("--player ann --time-control blitz").failure("nothing of the player's 10 games");
    fit("--player ann --validation ann.pgn").failure("none is left to train on");
    let finished = fit("--player ANN --rate 0.03");
    assert!(
        finished.stderr.contains("16 positions, and 4 held out"),
        "{finished:#?}"
    );
    let report = finished.success();
    assert!(report.contains("before, 100.0% after"), "{report}");
    assert!(!path("me.checkpoint").exists() && !path("me.best-checkpoint").exists());

    let [before, after] =
        ["start.pb.gz", "me.pb.gz"].map(|it| evaluate(&path(it), "startpos moves e2e4"));
    assert!(after["policy"]["a7a5"].as_f64() > Some(0.5), "{after}");
    let drift = after["q"].as_f64().unwrap() - before["q"].as_f64().unwrap();
    assert!(drift.abs() < 0.1, "{before}\n{after}");
    let as_white = evaluate(&path("me.pb.gz"), "startpos");
    assert!(
        as_white["policy"]["e2e4"].as_f64() < Some(0.1),
        "{as_white}"
    );
}

#[test]
fn a_network_that_gets_worse_is_no_success_and_early_stopping_keeps_the_start() {
    let Some(folder) = workplace() else { return };
    let path = |name| folder.path().join(name);
    let otherwise = "[Black \"Lee, Ann\"]\n\n1. e4 Nf6 2. a3 Nc6 1/2-1/2";
    fs::write(path("other.pgn"), otherwise).unwrap();
    let fit = |flags: &str| {
        let flags = format!("--validation other.pgn --rate 0.03 {flags}");
        run(&mut fit_ann(&folder, &flags), "")
    };
    let failed = fit("--steps 40 --out worse.pb.gz").failure("worse on held-out games");
    assert!(!failed.stdout.contains("saved") && path("worse.pb.gz").exists());

    let finished = fit("--out kept.pb.gz");
    assert!(
        finished.stderr.contains("for up to 40 steps"),
        "{finished:#?}"
    );
    assert!(
        finished.stderr.contains("no step improved"),
        "{finished:#?}"
    );
    finished.success();
    assert!(rows(&path("kept.jsonl")).last().unwrap()["step"].as_u64() < Some(40));
    let [start, kept] = ["start.pb.gz", "kept.pb.gz"].map(|it| {
        let answer = evaluate(&path(it), "startpos moves e2e4");
        answer["policy"]["a7a5"].as_f64().unwrap()
    });
    assert!((start - kept).abs() < 1e-3);
}

#[cfg(unix)]
#[test]
fn a_players_run_resumes_with_its_best_state() {
    let Some(folder) = workplace() else { return };
    let path = |name| folder.path().join(name);
    let fit = |player: &str, out: &str| {
        let flags = "--steps 200 --rate 0.03 --checkpoint-minutes 0.001";
        fit_ann(&folder, &format!("{flags} --player {player} --out {out}"))
    };
    let child = fit("ann", "broken.pb.gz").spawn().unwrap();
    crate::support::interrupt_when(child, || path("broken.best-checkpoint").exists()).success();
    if !path("broken.checkpoint").exists() {
        return skip("a device slow enough to stop a run on");
    }
    run(&mut fit("bob", "broken.pb.gz"), "").failure(r#"--steps 200 --player "ann""#);
    let summaries = ["broken.pb.gz", "whole.pb.gz"].map(|out| {
        let report = run(&mut fit("Ann", out), "").success();
        let summary = report.lines().find(|line| line.contains("held-out"));
        summary.unwrap().to_owned()
    });
    assert_eq!(summaries[0], summaries[1]);
    assert!(fs::read(path("broken.pb.gz")).unwrap() == fs::read(path("whole.pb.gz")).unwrap());
}

#[test]
fn a_run_that_diverges_stops_with_its_last_good_state() {
    let Some(folder) = workplace() else { return };
    run(
        &mut fit_new(&folder, &["--steps", "100", "--rate", "1000000"]),
        "",
    )
    .failure("last good state");
    assert!(!folder.path().join("new.pb.gz").exists());
    run(&mut fit_new(&folder, &["--steps", "20"]), "").success();
}

#[test]
fn what_cannot_be_trained_is_refused_with_the_cause() {
    let Some(folder) = workplace() else { return };
    run(
        &mut fit_new(&folder, &["--steps", "1", "--data", "absent"]),
        "",
    )
    .failure("cannot read absent");
    run(&mut fit_new(&folder, &["--follow"]), "").failure("--steps");
    let legacy = path::absolute("tests/golden/legacy-v2.txt.gz").unwrap();
    run(
        fit(&folder, &["--steps", "1", "--out", "new", "-w"]).arg(legacy),
        "",
    )
    .failure("distil");
    let mut unfinished = fit_new(&folder, &["--steps", "1"]);
    fs::write(folder.path().join("game.pgn"), "1. e4 *").unwrap();
    run(&mut unfinished, "").failure("no position to train on");
}

/// Only Linux's loader can be told to find no driver.
#[cfg(target_os = "linux")]
#[test]
fn without_opencl_it_says_what_to_install() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = fit_new(&folder, &["--steps", "1"]);
    run(
        command
            .env("OCL_ICD_VENDORS", folder.path())
            .env_remove("OCL_ICD_FILENAMES"),
        "",
    )
    .failure("PoCL");
}

#[test]
fn the_benchmark_reports_its_rates() {
    if workplace().is_some() {
        let report = run(
            ouzel(["bench", "fit", "--json", "--seconds", "0.01"]).args(TINY_TRAINING),
            "",
        )
        .success();
        let report: Value = serde_json::from_str(&report).unwrap();
        assert!(
            report["shape"] == "8x1" && report["samples_per_second"].as_f64() > Some(0.0),
            "{report}"
        );
    }
}
