//! `ouzel learn`, on games that are over in a few plies.

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::fit::{TINY_TRAINING, evaluate, rows, workplace};
use crate::support::{TINY_NETWORK, ouzel, run, run_in};

/// Games start one move from a back-rank mate, with the rook and the king in various places.
pub fn learn(folder: &TempDir, flags: &[&str]) -> Command {
    let mut book = String::new();
    for rook in ["R7", "1R6", "2R5", "3R4"] {
        for king in ["1K6", "3K4", "6K1"] {
            book += &format!("6k1/5ppp/8/8/8/8/{rook}/{king} w - -\n");
        }
    }
    fs::write(folder.path().join("book.epd"), book).unwrap();
    let mut command = ouzel([
        "learn",
        "run",
        "--seed=1",
        "--openings=book.epd",
        "--max-plies=2",
    ]);
    command.args(TINY_TRAINING).args(flags).current_dir(folder);
    command
}

#[test]
fn a_network_learns_to_mate_by_self_play_and_the_run_resumes() {
    let Some(folder) = workplace() else { return };
    let path = |name| folder.path().join("run").join(name);
    let on_an_unseen_position = || {
        let answer = evaluate(&path("latest.pb.gz"), "6k1/5ppp/8/8/8/8/2R5/5K2 w - -");
        [&answer["policy"]["c2c8"], &answer["q"]].map(|number| number.as_f64().unwrap())
    };
    fs::create_dir(path("")).unwrap();
    fs::write(path("chart.svg"), "mine").unwrap();
    run(&mut learn(&folder, &[]), "").failure("would replace chart.svg");
    fs::remove_file(path("chart.svg")).unwrap();
    let begun = run(&mut learn(&folder, &["--generations=0"]), "").success();
    assert!(begun.contains("best.pb.gz is still random"), "{begun}");
    let [mate, value] = on_an_unseen_position();
    assert!(mate < 0.2 && value.abs() < 0.5, "{mate} {value}");

    let printed = run(
        &mut learn(&folder, &["--generations=3", "--gate-games=50"]),
        "",
    )
    .success();
    let [mate, value] = on_an_unseen_position();
    assert!(mate > 0.8 && value > 0.5, "{mate} {value}\n{printed}");
    assert!(
        fs::read_to_string(path("chart.svg"))
            .unwrap()
            .contains("Elo")
    );

    let resumed = run(
        &mut learn(
            &folder,
            &["--generations=4", "--gate-games=2", "--keep-megabytes=0"],
        ),
        "",
    );
    assert!(
        resumed.stderr.contains("after generation 3"),
        "{resumed:#?}"
    );
    resumed.success();
    let log = rows(&path("metrics.jsonl"));
    assert_eq!(log.len(), 4);
    for total in ["games", "steps"] {
        assert!(log[3][total].as_u64() > log[2][total].as_u64(), "{log:?}");
    }
    assert_eq!(fs::read_dir(path("games")).unwrap().count(), 0);

    // The settings are the folder's, and the checkpoint may be left behind in a move.
    fs::remove_file(path("checkpoint")).unwrap();
    let mut bare = ouzel(["learn", "--generations=5", "--reuse=4"]);
    let moved = run(bare.arg(path("")), "");
    assert!(
        moved.stderr.contains("--reuse changes from 2.5 to 4"),
        "{moved:#?}"
    );
    moved.success();
    let last = rows(&path("metrics.jsonl")).remove(4);
    assert!(last["steps"].as_u64() > log[3]["steps"].as_u64(), "{last}");
    assert!(last["positions_per_game"].as_f64() <= Some(2.0), "{last}");
    assert!(on_an_unseen_position()[0] > 0.8);
    run(&mut learn(&folder, &["--seed=2"]), "").failure("--seed cannot change");

    for name in ["checkpoint", "history.json"] {
        fs::remove_file(path(name)).unwrap();
    }
    run(&mut learn(&folder, &[]), "").failure("has a network but no checkpoint");
}

#[test]
fn a_material_share_teaches_a_lead_that_no_game_converts() {
    let rook_up = "4k3/pppppppp/8/8/8/8/PPPPPPPP/R3K3 w - -";
    let value_with = |share| {
        let folder = workplace()?;
        fs::write(folder.path().join("quiet.epd"), rook_up).unwrap();
        let flags = [
            "--openings=quiet.epd",
            "--generations=3",
            "--gate-games=50",
            share,
        ];
        run(&mut learn(&folder, &flags), "").success();
        let answer = evaluate(&folder.path().join("run/latest.pb.gz"), rook_up);
        Some(answer["q"].as_f64().unwrap())
    };
    let Some(taught) = value_with("--material-share=0.5") else {
        return;
    };
    let untaught = value_with("--material-share=0").unwrap();
    assert!(taught > untaught + 0.3, "{taught} {untaught}");
}

#[test]
fn a_sprint_plays_with_its_own_defaults_and_the_flags_given() {
    let Some(folder) = workplace() else { return };
    let flags = [
        "--sprint",
        "--parallel=8",
        "--generations=1",
        "--gate-games=2",
    ];
    run(&mut learn(&folder, &flags), "").success();
    let games = folder.path().join("run/games");
    let info = run(ouzel(["data", "info"]).arg(games), "").success();
    for setting in [" gumbel-scale=13 ", " max-plies=2 "] {
        assert!(info.contains(setting), "{info}");
    }
}

#[test]
fn a_teacher_is_distilled_on_the_students_own_games() {
    let Some(folder) = workplace() else { return };
    let teacher = concat!(env!("CARGO_MANIFEST_DIR"), "/weights/small.safetensors");
    // No game of two plies shows that the rook wins, and no material is counted.
    let rook_up = "4k3/pppppppp/8/8/8/8/PPPPPPPP/R3K3 w - -";
    fs::write(folder.path().join("quiet.epd"), rook_up).unwrap();
    let flags = [
        "--openings=quiet.epd",
        "--random-plies=0",
        "--generations=2",
    ];
    let mut command = learn(&folder, &flags);
    run(command.args(["--gate-games=30", "--teacher", teacher]), "").success();
    let value = |network: &Path| evaluate(network, rook_up)["q"].as_f64().unwrap();
    let learnt = value(&folder.path().join("run/latest.pb.gz"));
    assert!((learnt - value(teacher.as_ref())).abs() < 0.25, "{learnt}");
}

#[cfg(unix)]
#[test]
fn an_engine_labels_some_positions_and_one_that_fails_ends_the_run() {
    use std::os::unix::fs::PermissionsExt;

    let Some(folder) = workplace() else { return };
    let winning = "echo $rest >>asked; echo 'info score cp 900 pv a2a3'; echo 'bestmove a2a3'";
    for (name, answer) in [("sure", winning), ("broken", "exit")] {
        let script = format!(
            "#!/bin/sh\nwhile read -r word rest; do case $word in
            uci) echo uciok ;; isready) echo readyok ;; go) {answer} ;; esac; done\n"
        );
        let path = folder.path().join(name);
        fs::write(&path, script).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    }
    let level = "4k3/pppppppp/8/8/8/8/PPPPPPPP/4K3 w - -";
    fs::write(folder.path().join("level.epd"), level).unwrap();
    let with = |flags: &[&str]| {
        let mut command = learn(&folder, &["--openings=level.epd", "--max-plies=1"]);
        command.args(["--gate-games=8"]).args(flags);
        command
    };
    run(&mut with(&["--engine=./missing"]), "").failure("as --engine");
    // Self-play does not wait for the engine, so a generation may end before that has started.
    let asked = || fs::read_to_string(folder.path().join("asked")).unwrap_or_default();
    let child = with(&["--engine=./sure"]).spawn().unwrap();
    crate::support::interrupt_when(child, || asked().contains('\n')).success();
    assert!(asked().starts_with("depth 7\n"), "{}", asked());
    run(&mut with(&["--engine=./broken"]), "").failure("--engine failed 5 times in a row");
}

#[test]
fn a_run_stops_when_its_time_is_up() {
    let Some(folder) = workplace() else { return };
    assert!(
        run(&mut learn(&folder, &["--minutes=0.005"]), "")
            .success()
            .contains("saved in run")
    );
    run(
        ouzel(["net", "info"]).arg(folder.path().join("run/best.pb.gz")),
        "",
    )
    .success();
}

#[cfg(unix)]
#[test]
fn a_run_keeps_others_out_and_is_saved_on_an_interrupt() {
    let Some(folder) = workplace() else { return };
    let games = folder.path().join("run/games");
    let child = learn(&folder, &[]).spawn().unwrap();
    let finished = crate::support::interrupt_when(child, || {
        let is_playing = !crate::shards::game_files(&games).is_empty();
        if is_playing {
            run(&mut learn(&folder, &[]), "").failure("another process is learning");
        }
        is_playing
    });
    finished.success();
    let resumed = run(&mut learn(&folder, &["--generations=0"]), "");
    assert!(resumed.stderr.contains("resuming"), "{resumed:#?}");
}

#[test]
fn a_hybrid_run_keeps_its_networks_as_safetensors_and_can_grow() {
    let Some(folder) = workplace() else { return };
    for (generations, shape) in [("1", "8-re"), ("2", "8-ree")] {
        let mut command = ouzel("learn run -t1 --batch 32 --max-plies 2 --gate-games 2".split(' '));
        command.args(["--generations", generations, "--shape", shape]);
        let printed = run(command.current_dir(&folder), "").success();
        assert!(printed.contains("best.safetensors is"), "{printed}");
    }
    let path = |name| folder.path().join("run").join(name);
    let info = run(ouzel(["net", "info"]).arg(path("latest.safetensors")), "");
    assert!(info.success().contains("8-ree"));
    fs::copy(TINY_NETWORK, path("best.safetensors")).unwrap();
    run_in(&folder, "learn run --generations 3").failure("reads other input planes");
    assert!(evaluate(&path("latest.safetensors"), "startpos")["q"].is_number());
    assert!(!path("latest.pb.gz").exists() && rows(&path("metrics.jsonl")).len() == 2);
}
