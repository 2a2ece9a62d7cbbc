//! What a user sees of a faulty driver, and of several devices.

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::dialogue::{Dialogue, Reply};
use crate::faulty::{Driver, driver};
use crate::support::{TINY_NETWORK, ouzel, run, wait_until};

fn command(driver: &Driver, flags: &str) -> Command {
    let mut command = ouzel(flags.split(' '));
    command.args(["-w", TINY_NETWORK]).envs(driver.env());
    command
}

fn engine(driver: &Driver, flags: &str) -> Dialogue {
    Dialogue::with(command(driver, flags).args(["-t1", "--hash=16"]))
}

/// What an engine says until it runs on what it will keep, however long that takes.
fn settle(engine: &mut Dialogue) -> String {
    engine.send("isready");
    let mut said = String::new();
    while !said.ends_with("thread\n") {
        said += &(engine.until("info string using").join("\n") + "\n");
    }
    said
}

/// Searches ever deeper until a reply holds `words`, and returns that.
fn search_until(engine: &mut Dialogue, words: &str) -> Reply {
    let replies = (1..1000).map(|step| engine.search(&format!("go nodes {}", 100 * step)));
    let mut replies = replies.inspect(|reply| assert!(!reply.says("guess"), "{reply:?}"));
    replies.find(|reply| reply.says(words)).unwrap()
}

#[test]
fn the_engine_catches_wrong_answers_and_plays_on() {
    for (settings, successor) in [
        ("wrong=30", "CPU"),
        ("wrong=30,slot=last", "CPU"),
        ("nan=30", "CPU"),
        ("lose=30,forever", "CPU"),
        ("lose=30", "Faulty 210"),
    ] {
        let Some(driver) = driver(settings) else {
            return;
        };
        let mut engine = engine(&driver, "--gpu=0");
        assert!(settle(&mut engine).contains("Faulty 210"));
        let Reply(mut lines) = search_until(&mut engine, "device 0 (Faulty 210) failed");
        let is_status = |line: &String| line.contains("using") && line.ends_with("thread");
        while !lines.iter().any(is_status) {
            lines.extend(engine.until("info string using"));
        }
        let last = lines.iter().rfind(|line| is_status(line)).unwrap();
        assert!(last.contains(successor), "{settings}: {lines:#?}");
        assert_eq!(
            lines.iter().filter(|line| line.contains("failed")).count(),
            1
        );
        assert_eq!(engine.search("ucinewgame\ngo nodes 50").count("nodes"), 50);
    }
}

#[test]
fn a_device_that_is_wrong_from_the_start_never_plays() {
    let Some(driver) = driver("wrong=1") else {
        return;
    };
    let said = settle(&mut engine(&driver, "--gpu=0"));
    assert!(
        said.contains("where the CPU gives") && said.contains("using the CPU"),
        "{said}"
    );
    run(&mut command(&driver, "eval --gpu=0"), "startpos").failure("where the CPU gives");
}

#[test]
fn without_a_device_or_a_cache_the_engine_says_why_and_plays() {
    for (settings, reason) in [
        ("list=empty", "no OpenCL platform has a device"),
        ("list=crash", "crashed"),
        ("slow=90000", "is slower"),
    ] {
        let Some(driver) = driver(settings) else {
            return;
        };
        // No folder can be made where a file is.
        fs::write(driver.cache(), "").unwrap();
        let mut engine = engine(&driver, "--backend=auto");
        let said = settle(&mut engine);
        let last = said.lines().last().unwrap();
        assert!(last.contains("on CPU") && last.contains(reason), "{said}");
        assert_eq!(engine.search("go nodes 20").count("nodes"), 20);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn without_a_loader_or_a_vendor_the_engine_gives_a_hint_and_plays() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("libOpenCL.so.1"), "").unwrap();
    for variable in ["LD_LIBRARY_PATH", "OCL_ICD_VENDORS"] {
        let mut command = ouzel(["-w", TINY_NETWORK, "--hash=16"]);
        command.env_clear().env(variable, folder.path());
        let reply = Dialogue::with(&mut command).search("go nodes 20");
        assert!(
            reply.says("no OpenCL driver") && reply.says("RUSTICL_ENABLE"),
            "{reply:?}"
        );
        assert_eq!(reply.count("nodes"), 20);
    }
}

#[test]
fn small_errors_raise_no_alarm() {
    let Some(driver) = driver("noise=0.0009") else {
        return;
    };
    // A self-check follows each batch.
    let mut command = command(&driver, "eval --gpu=0 -t1 --batch=2");
    let finished = run(&mut command, "startpos\n".repeat(20));
    assert!(finished.stderr.contains("Faulty 210") && !finished.stderr.contains("failed"));
    assert_eq!(finished.success().lines().count(), 20);
}

#[test]
fn a_hung_device_costs_no_move() {
    let Some(driver) = driver("stall=12") else {
        return;
    };
    let mut engine = engine(&driver, "--gpu=0");
    settle(&mut engine);
    let is_on_cpu = |reply: Reply| reply.says("until the device is ready");
    assert!((0..100).any(|_| is_on_cpu(engine.search("ucinewgame\ngo movetime 600"))));
    assert_eq!(engine.search("ucinewgame\ngo nodes 50").count("nodes"), 50);
}

#[test]
fn the_cpu_plays_while_the_compiler_hangs() {
    let Some(driver) = driver("hang-build=") else {
        return;
    };
    // No timeout ends the hang.
    let mut command = command(&driver, "--gpu=0 -t1 --hash=16");
    let mut engine = Dialogue::with(command.env("OUZEL_DRIVER_TIMEOUT", "86400"));
    engine.send("uci");
    engine.until("uciok");
    assert!(engine.ask("").contains("still loading"));
    assert_eq!(engine.search("go nodes 50").count("nodes"), 50);
}

#[test]
fn auto_takes_the_fastest_and_remembers() {
    // The figures favour the first. While the second is broken, only the first gets a rate.
    let Some(mut driver) = driver("name=First,slow=20000;name=Broken,fail-build=") else {
        return;
    };
    let note = |driver: &Driver, flags: &str| run(&mut command(driver, flags), "startpos").stderr;
    let assert_takes = |driver: &Driver, name: &str| {
        let note = note(driver, "eval --backend=opencl");
        assert!(note.contains(&format!("OpenCL on {name}")), "{note}");
    };
    assert_takes(&driver, "First");
    let rates = fs::read_dir(driver.cache().join("speeds")).unwrap();
    let [first_rate] = &rates.map(|file| file.unwrap().path()).collect::<Vec<_>>()[..] else {
        panic!("one rate was expected")
    };
    // A busy machine can only make the device slower still.
    let assert_is_measured = || {
        let rate = fs::read_to_string(first_rate).unwrap();
        assert!(rate.trim().parse::<f64>().unwrap() <= 50.0, "{rate}");
    };
    assert_is_measured();

    driver.settings = "name=First,slow=20000;name=Second,type=integrated;list=error".into();
    fs::write(first_rate, "1e-9").unwrap();
    assert_takes(&driver, "Second");
    let contexts = || driver.log().matches("context").count();
    let before = contexts();
    assert_takes(&driver, "Second");
    assert_eq!(contexts(), before + 1);
    fs::write(first_rate, "1e12").unwrap();
    assert_takes(&driver, "First");
    assert!(note(&driver, "eval --gpu=5").contains("only 0 (First), 1 (Second)"));

    fs::write(first_rate, "1e").unwrap();
    assert_takes(&driver, "");
    assert_is_measured();
}

#[test]
fn eval_prints_no_wrong_answer() {
    let (Some(faulty), Some(healthy)) = (driver("wrong=30"), driver("")) else {
        return;
    };
    let positions = "startpos\n".repeat(60);
    let values = |driver| {
        let finished = run(
            &mut command(driver, "eval --gpu=0 -t1 --batch=2"),
            &positions,
        );
        let alarms = finished.stderr.matches("failed").count();
        let value = |line| {
            serde_json::from_str::<Value>(line).unwrap()["q"]
                .as_f64()
                .unwrap()
        };
        (
            finished.success().lines().map(value).collect::<Vec<_>>(),
            alarms,
        )
    };
    let ((right, quiet), (values, alarms)) = (values(&healthy), values(&faulty));
    assert_eq!((values.len(), quiet, alarms), (60, 0, 1));
    assert!(values.iter().all(|value| (value - right[0]).abs() < 1e-4));
}

#[test]
fn self_play_on_two_devices_outlives_one_and_saves_only_sound_games() {
    let games = |settings: &str| {
        let (driver, folder) = (driver(settings)?, tempfile::tempdir().unwrap());
        // Enough batches that a device reaches its fault even with a small share of them.
        let flags = "selfplay --gpu 0 --gpu 1 -t2 --games 12 --parallel 4 --visits 16 \
                     --max-plies 16 --seed 1 --out";
        let pgn = folder.path().join("games.pgn");
        let mut command = ouzel(flags.split(' '));
        command
            .arg(folder.path().join("games"))
            .arg("--pgn")
            .arg(&pgn);
        let finished = run(command.args(["-w", TINY_NETWORK]).envs(driver.env()), "");
        let said = finished.stderr.clone();
        assert!(finished.success().contains("games: 12"));
        let text = fs::read_to_string(pgn).unwrap();
        let mut games: Vec<_> = text.split("[Event").map(str::to_owned).collect();
        games.sort();
        Some((games, said))
    };
    let Some((right, said)) = games("name=One;name=Two") else {
        return;
    };
    assert!(said.contains("on One") && said.contains("on Two") && !said.contains("failed"));
    let (games, said) = games("name=One;name=Two,wrong=25").unwrap();
    let alarm = said
        .lines()
        .find(|line| line.contains("device 1 (Two) failed"));
    assert!(
        alarm.unwrap().contains("going on with OpenCL on One"),
        "{said}"
    );
    assert_eq!(games, right);
}

#[test]
fn the_gpu_option_takes_all_and_then_a_list() {
    let Some(driver) = driver("name=One;name=Two;name=Three,fail-build=") else {
        return;
    };
    let mut engine = engine(&driver, "--gpu=all");
    let said = settle(&mut engine);
    assert!(said.contains("on One") && said.contains("on Two"), "{said}");
    assert!(said.contains("going on without device 2 (Three)"), "{said}");
    assert_eq!(engine.search("go nodes 300").count("nodes"), 300);
    engine.send("setoption name GPU value 1,7");
    let said = settle(&mut engine);
    assert!(
        said.contains("no OpenCL device 7") && !said.contains("on One"),
        "{said}"
    );
    assert!(said.contains("on Two"), "{said}");
}

#[test]
fn an_idle_engine_tunes_the_device_that_it_plays_on_and_takes_the_result() {
    // The figures favour the first.
    let Some(driver) = driver("name=Slow,slow=400000;name=Fast,type=integrated") else {
        return;
    };
    let mut engine = engine(&driver, "--backend=opencl --precision=fp32");
    assert!(settle(&mut engine).contains("untuned defaults"));
    // On a busy machine the tuning may outlast one wait, so its file is awaited first.
    let is_stored = || fs::read_dir(driver.cache().join("tuning")).is_ok();
    wait_until("tuned", is_stored);
    let said = engine.until("info string using").join("\n");
    assert!(
        said.contains("stored tuning") && said.contains("on Fast"),
        "{said}"
    );
    assert_eq!(engine.search("go nodes 50").count("nodes"), 50);
}

#[cfg(target_os = "linux")]
#[test]
fn no_core_spins_while_idle_or_behind_a_slow_gpu() {
    let Some(driver) = driver("nvidia,slow=20000") else {
        return;
    };
    // A duty cycle keeps the tuner away.
    let [mut idle, mut busy] = [(); 2].map(|()| engine(&driver, "--gpu=0 --gpu-duty=99"));
    for engine in [&mut idle, &mut busy] {
        settle(engine);
        engine.search("go nodes 20");
    }
    let ids = [idle.id(), busy.id()];
    let ticks = || ids.map(|id| crate::support::status(id).unwrap().1);
    let before = ticks();
    // The device takes a second or more over these, which is 100 ticks.
    busy.search("ucinewgame\ngo nodes 50");
    let used = [0, 1].map(|engine| ticks()[engine] - before[engine]);
    assert!(used[0] <= 5 && used[1] <= 50, "{used:?}");
}
