//! `ouzel learn`, on games that are over in a few plies.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::fit::{TINY_TRAINING, evaluate, rows, workplace};
use crate::support::{TINY_NETWORK, ouzel, run};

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

    fs::remove_file(path("checkpoint")).unwrap();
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
        let is_playing = fs::read_dir(&games).is_ok_and(|mut files| {
            files.any(|file| {
                file.unwrap()
                    .path()
                    .extension()
                    .is_some_and(|end| end == "ouzel")
            })
        });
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
fn a_hybrid_run_keeps_its_networks_as_safetensors() {
    let Some(folder) = workplace() else { return };
    for (generations, shape) in [("1", "8-re"), ("2", "8x1")] {
        let mut command = ouzel("learn run -t1 --batch 32 --max-plies 2 --gate-games 2".split(' '));
        command.args(["--generations", generations, "--shape", shape]);
        let printed = run(command.current_dir(&folder), "").success();
        assert!(printed.contains("best.safetensors is"), "{printed}");
    }
    let path = |name| folder.path().join("run").join(name);
    fs::copy(TINY_NETWORK, path("best.safetensors")).unwrap();
    let mut again = ouzel("learn run --generations 3".split(' '));
    run(again.current_dir(&folder), "").failure("reads other input planes");
    assert!(evaluate(&path("latest.safetensors"), "startpos")["q"].is_number());
    assert!(!path("latest.pb.gz").exists() && rows(&path("metrics.jsonl")).len() == 2);
}
