//! Networks with encoder layers, wherever a network can be used. `golden` checks their outputs.

use serde_json::Value;

use crate::cases::{self, FP32};
use crate::dialogue::Dialogue;
use crate::faulty::driver;
use crate::fit::{TINY_TRAINING, workplace};
use crate::golden::{assert_answers, questions};
use crate::selfplay::checked;
use crate::support::{Finished, TINY_NETWORK, ouzel, run, run_in};

pub const NETWORKS: [&str; 4] = [
    "tests/golden/dense-multihead.pb.gz",
    "tests/golden/map-mish-castling.pb.gz",
    "tests/golden/map-smolgen-oldheader.pb.gz",
    "tests/golden/se-policy-encoder.pb.gz",
];
const MULTIHEAD: &str = NETWORKS[0];

fn evaluate_start(network: &str, flags: &str) -> Finished {
    let mut command = ouzel(["eval", "--backend=cpu", "--precision=fp32", "-w", network]);
    run(command.args(flags.split(' ')), "startpos")
}

#[test]
fn flags_choose_the_heads() {
    // What lc0 gives with the same choices.
    for (policy, best, prior, value, q) in [
        ("optimistic", "a2a3", 0.378, "q", 0.1769),
        ("soft", "f2f3", 0.909, "st", 0.0464),
    ] {
        let flags = format!("--policy-head {policy} --value-head {value}");
        let answer: Value =
            serde_json::from_str(&evaluate_start(MULTIHEAD, &flags).success()).unwrap();
        assert!((answer["policy"][best].as_f64().unwrap() - prior).abs() < 1e-3);
        assert!((answer["q"].as_f64().unwrap() - q).abs() < 1e-3);
    }
    evaluate_start(MULTIHEAD, "--policy-head opponent")
        .failure("no policy head named opponent; choose vanilla or optimistic or soft");
    evaluate_start(TINY_NETWORK, "--value-head st")
        .failure("no value head named st; choose winner");
}

#[test]
fn the_engine_changes_heads_between_searches() {
    let mut engine = Dialogue::with(&mut ouzel(["--backend=cpu", "-t1", "-w", MULTIHEAD]));
    engine.ask("isready");
    assert_eq!(
        engine.search("position startpos\ngo nodes 1").best(),
        "a2a3"
    );
    engine.send("setoption name PolicyHead value soft");
    assert_eq!(
        engine.search("position startpos\ngo nodes 1").best(),
        "f2f3"
    );
    assert!(engine.search("go nodes 200").field("nodes").is_some());
}

#[test]
fn the_manual_shows_what_info_prints() {
    let info = run(&mut ouzel(["net", "info", MULTIHEAD]), "").success();
    let manual = std::fs::read_to_string("docs/networks.md").unwrap();
    let body = &info[info.find("Attention").unwrap()..];
    assert!(manual.replace('\r', "").contains(body), "{info}");
}

#[test]
fn the_reference_outputs_hold_on_the_least_device() {
    let Some(driver) = driver("group=64,local=16384") else {
        return;
    };
    for network in NETWORKS {
        let cases = cases::of(network.as_ref());
        let mut command = ouzel(["eval", "-t1", "--backend=opencl", "--batch=19"]);
        command.args(["-w", network]).envs(driver.env());
        let finished = run(&mut command, questions(&cases));
        assert!(
            finished.stderr.contains("on OpenCL on Faulty 210"),
            "{finished:#?}"
        );
        assert_answers(&cases, &finished.success(), FP32, network);
    }
}

#[test]
fn a_network_too_large_for_the_device_runs_on_the_cpu() {
    let Some(driver) = driver("memory=1500000") else {
        return;
    };
    let finished = run(
        ouzel(["eval", "-w", MULTIHEAD]).envs(driver.env()),
        "startpos",
    );
    for fact in ["on CPU", "too large", "MB"] {
        assert!(finished.stderr.contains(fact), "{finished:#?}");
    }
    assert_eq!(finished.success().lines().count(), 1);
}

#[test]
fn it_plays_matches_and_games_to_distil_from_but_is_not_trained() {
    let Some(folder) = workplace() else { return };
    std::fs::copy(MULTIHEAD, folder.path().join("big.pb.gz")).unwrap();
    std::fs::copy(TINY_NETWORK, folder.path().join("tiny.pb.gz")).unwrap();
    let line = |line: &str| run_in(&folder, line);
    line("selfplay --backend=cpu -w big.pb.gz --visits=4 --max-plies=20 --games=3 --out=games")
        .success();
    assert_eq!(checked(&folder.path().join("games"))["games"], 3);
    let played =
        line("match --backend=cpu big.pb.gz tiny.pb.gz --visits=1 --games=2 --json").success();
    assert!(played.contains("big.pb.gz"), "{played}");

    let training = TINY_TRAINING.join(" ");
    let fit = line(&format!(
        "fit --data=games --steps=2 {training} --teacher=big.pb.gz --value-head=q --out=small.pb.gz"
    ));
    assert!(fit.stderr.contains("teaching with big.pb.gz"), "{fit:#?}");
    fit.success();
    line("net info small.pb.gz").success();
    line("fit --data=games --steps=2 -w big.pb.gz --out=other.pb.gz").failure("residual tower");
    line("fit --data=games --steps=2 --shape=64x2x2h --out=other.pb.gz")
        .failure("cannot be trained");
    line("net convert big.pb.gz other.pb.gz").failure("lc0's format already");
}

#[test]
fn a_tuning_is_kept_under_the_attention_shape() {
    let Some(folder) = workplace() else { return };
    let cached = |args: &[&str]| run(ouzel(args).env("OUZEL_CACHE", folder.path()), "startpos");
    assert!(
        cached(&["tune", "-w", MULTIHEAD])
            .success()
            .contains("-40x3x5h.toml")
    );
    let used = cached(&["eval", "--backend=opencl", "-w", MULTIHEAD]);
    assert!(used.stderr.contains("stored tuning"), "{used:#?}");
}
