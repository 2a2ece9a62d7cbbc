//! The OpenCL backend on small devices and faulty drivers.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::Command;
use std::thread;

use crate::cases::{self, FP32};
use crate::faulty::{Driver, driver};
use crate::golden::{assert_answers, questions};
use crate::support::{Finished, TINY_NETWORK, ouzel, run, status, wait_until};

// Three of a CPU's four quick candidates, by their build options and by their names.
const SECOND: [&str; 2] = [
    "TILE_ROWS=32 -DTILE_COLUMNS=16 -DITEM_ROWS=4",
    "portable tile=32x16 item=4x16",
];
const THIRD: [&str; 2] = ["TILE_COLUMNS=32", "portable tile=32x32"];
const FOURTH: [&str; 2] = ["ITEM_ROWS=8", "portable tile=32x16 item=8x16"];

/// The build options of the GEMM that an untuned GPU takes for large batches.
const LARGE_TILES: &str = "TILE_ROWS=64";

/// Evaluates the reference positions, in batches that fill no tile.
fn evaluate(driver: &Driver) -> Finished {
    evaluate_in("fp32", driver)
}

fn evaluate_in(precision: &str, driver: &Driver) -> Finished {
    let positions = questions(&cases::of(TINY_NETWORK.as_ref()));
    let mut command = ouzel(["eval", "-t1", "--backend=opencl", "--batch=19"]);
    command.args(["--precision", precision, "-w", TINY_NETWORK]);
    run(command.envs(driver.env()), positions)
}

/// Asserts the reference outputs, and returns what was said beside them.
fn assert_right(driver: &Driver) -> String {
    assert_right_in("fp32", driver)
}

fn assert_right_in(precision: &str, driver: &Driver) -> String {
    let finished = evaluate_in(precision, driver);
    let said = finished.stderr.clone();
    let cases = cases::of(TINY_NETWORK.as_ref());
    assert_answers(&cases, &finished.success(), FP32, &driver.settings);
    said
}

fn tune(driver: &Driver) -> Command {
    let mut command = ouzel(["tune", "--shape=8x1", "--precision=fp32"]);
    command.envs(driver.env());
    command
}

/// The process ids of the log's lines that begin with `event`.
fn events(driver: &Driver, event: &str) -> Vec<u32> {
    let process = |line: &str| {
        let (process, rest) = line.split_once(' ')?;
        rest.starts_with(event).then(|| process.parse().unwrap())
    };
    driver.log().lines().filter_map(process).collect()
}

fn cached(driver: &Driver, kind: &str) -> Vec<PathBuf> {
    let files = fs::read_dir(driver.cache().join(kind)).unwrap();
    files.map(|file| file.unwrap().path()).collect()
}

#[test]
fn old_and_small_devices_give_the_reference_outputs() {
    for settings in [
        "nvidia",
        "group=128",
        "group=64",
        "group=1024,dims=1024x1x1",
        "kernel-group=64",
        "kernel-group=32",
        "group=64,dims=64x1x1,kernel-group=1",
        "local=4096,buffer=1100000,memory=8000000",
    ] {
        let Some(driver) = driver(settings) else {
            return;
        };
        assert!(assert_right(&driver).contains("OpenCL on Faulty 210"));
        assert_eq!(events(&driver, "abort"), [0; 0], "{}", driver.log());
    }
}

#[test]
fn a_slow_device_gets_its_work_in_slices() {
    // A whole batch would take 0.76 s.
    let Some(driver) = driver("slow=40000,watchdog=250") else {
        return;
    };
    assert_right(&driver);
    assert_eq!(events(&driver, "abort"), [0; 0], "{}", driver.log());
}

#[test]
fn no_core_spins_while_a_slow_device_works() {
    let Some(driver) = driver("nvidia,slow=100000") else {
        return;
    };
    let positions = driver.cache().with_file_name("positions");
    fs::write(&positions, "startpos\n".repeat(1000)).unwrap();
    let mut command = ouzel(["eval", "-t2", "--backend=opencl", "--batch=1"]);
    let command = command.args(["-w", TINY_NETWORK]).arg(positions);
    let mut engine = command.envs(driver.env()).spawn().unwrap();
    let mut said = BufReader::new(engine.stderr.take().unwrap()).lines();
    assert!(said.any(|line| line.unwrap().contains("OpenCL on Faulty 210")));
    let mut answers = BufReader::new(engine.stdout.take().unwrap()).lines();
    let ticks = || status(engine.id()).unwrap().1;
    let before = ticks();
    // The device takes two seconds or more over these.
    answers.nth(19).unwrap().unwrap();
    let used = ticks() - before;
    engine.kill().unwrap();
    engine.wait().unwrap();
    // One spinning thread would use 200, and the work that PoCL does takes about 10.
    assert!(used < 50, "{used} ticks");
}

#[test]
fn a_driver_that_dies_while_listing_costs_only_the_gpu() {
    for (settings, cause) in [("list=crash", "crashed"), ("list=hang", "hung (for 1 s)")] {
        let Some(driver) = driver(settings) else {
            return;
        };
        let mut command = ouzel(["eval", "-w", TINY_NETWORK]);
        command.envs(driver.env());
        if settings == "list=hang" {
            command.env("OUZEL_DRIVER_TIMEOUT", "1");
        }
        let finished = run(&mut command, "startpos");
        assert!(finished.stderr.contains(cause), "{finished:?}");
        assert!(finished.success().contains("e2e4"));
    }
}

#[test]
fn kernels_that_fail_give_way_to_plainer_ones() {
    for (fault, cause) in [
        ("fail-build", "internal compiler error"),
        ("wrong-run", "where the CPU gives"),
        ("nan-run", "NaN"),
    ] {
        let Some(driver) = driver(&format!("{fault}={LARGE_TILES}")) else {
            return;
        };
        let said = assert_right(&driver);
        assert!(
            said.contains("passing over `portable tile=64x64") && said.contains(cause),
            "{said}"
        );
    }
    let Some(driver) = driver("fail-build") else {
        return;
    };
    evaluate(&driver).failure("internal compiler error");
}

#[test]
fn matrix_kernels_that_fail_leave_the_gpu_on_the_portable_ones() {
    for fault in ["fail-build", "crash-build"] {
        let Some(driver) = driver(&format!("name=gfx1100,local=65536,{fault}=WAVE_ROWS")) else {
            return;
        };
        let said = assert_right_in("auto", &driver);
        assert!(
            said.contains("passing over `matrix") && said.contains("gfx1100 (portable fp32"),
            "{said}"
        );
    }
}

#[test]
fn kernels_that_crash_the_driver_are_remembered() {
    for fault in ["nvidia,crash-build", "crash-run"] {
        let Some(driver) = driver(&format!("{fault}={LARGE_TILES}")) else {
            return;
        };
        assert!(assert_right(&driver).contains("the driver crashed"));
        let crashes = events(&driver, "crash");
        assert!(!crashes.is_empty());
        assert!(!assert_right(&driver).contains("crashed"));
        assert_eq!(events(&driver, "crash"), crashes);
    }
}

#[test]
fn a_second_start_compiles_nothing_unless_the_cache_is_stale_or_damaged() {
    // The compiler's chatter would spoil the answers, were it not in a child.
    let Some(mut driver) = driver("group=64,chatter") else {
        return;
    };
    let start = |driver: &Driver| {
        let count = || ["compile", "context"].map(|event| events(driver, event).len());
        let before = count();
        assert_right(driver);
        [0, 1].map(|which| count()[which] - before[which])
    };
    let [programs, contexts] = start(&driver);
    assert!(programs >= 2 && contexts == 2);
    assert_eq!(start(&driver), [0, 1]);

    driver.settings = "group=64".into();
    for file in cached(&driver, "programs") {
        let bytes = fs::read(&file).unwrap();
        fs::write(file, &bytes[..bytes.len() / 2]).unwrap();
    }
    for file in cached(&driver, "trials") {
        fs::write(file, "{\"harmless\": [").unwrap();
    }
    assert_eq!(start(&driver), [programs, 2]);
    for change in ["refuse-binaries", "stale-binaries", "driver=2.0"] {
        driver.settings = format!("group=64,{change}");
        assert_eq!(start(&driver)[0], programs, "{change}");
    }
}

#[test]
fn a_cache_that_cannot_be_written_costs_a_warning() {
    let Some(driver) = driver(&format!("crash-run={LARGE_TILES}")) else {
        return;
    };
    // Unlike a folder without permissions, a file stops the superuser too.
    fs::write(driver.cache(), "").unwrap();
    assert!(assert_right(&driver).contains("could not write"));
}

#[test]
fn two_first_starts_at_once_leave_a_sound_cache() {
    let Some(driver) = driver("type=cpu") else {
        return;
    };
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| assert_right(&driver));
            scope.spawn(|| run(&mut tune(&driver), "").success());
        }
    });
    assert_eq!(cached(&driver, "tuning").len(), 1);
    assert_right(&driver);
    let compiled = events(&driver, "compile");
    assert_right(&driver);
    run(&mut tune(&driver), "").success();
    assert_eq!(events(&driver, "compile"), compiled);
}

#[test]
fn the_tuner_outlives_candidates_that_hang_crash_or_lie() {
    let Some(mut driver) = driver("type=cpu") else {
        return;
    };
    // With PoCL's own cache warm, only a hang misses the deadline.
    run(&mut tune(&driver), "").success();
    driver.settings += &format!(
        ",chatter,hang-run={},crash-build={},wrong-run={}",
        SECOND[0], THIRD[0], FOURTH[0]
    );
    let attempt = |flags: &[&str]| {
        let mut command = tune(&driver);
        let finished = run(command.args(flags).env("OUZEL_DRIVER_TIMEOUT", "6"), "");
        for ([_, name], cause) in [(SECOND, "hung"), (THIRD, "crashed"), (FOURTH, "CPU gives")] {
            let says =
                |line: &str| line.starts_with(&format!("rejected {name}")) && line.contains(cause);
            assert!(finished.stderr.lines().any(says), "{finished:#?}");
        }
        let table = finished.success();
        assert!(
            table.contains("tile=4x16") && !table.contains("tile=32x"),
            "{table}"
        );
        ["hang", "crash"].map(|event| events(&driver, event).len())
    };
    let faults = attempt(&[]);
    assert_eq!(faults[0], 1);
    assert_eq!(attempt(&[]), faults);

    driver.settings = "type=cpu".into();
    let finished = run(tune(&driver).arg("--afresh"), "");
    assert!(!finished.stderr.contains("rejected"), "{finished:?}");
    finished.success();
}

#[test]
fn a_killed_tuning_takes_its_child_along_and_goes_on_where_it_was() {
    let Some(mut driver) = driver(&format!("type=cpu,hang-run={}", THIRD[0])) else {
        return;
    };
    let mut parent = tune(&driver).spawn().unwrap();
    wait_until("hung", || !events(&driver, "hang").is_empty());
    let is_stored = |file| fs::read_to_string(file).is_ok_and(|text| text.contains(SECOND[1]));
    wait_until("stored", || {
        cached(&driver, "trials").into_iter().any(is_stored)
    });
    let child = events(&driver, "hang")[0];
    assert_ne!(child, parent.id());
    parent.kill().unwrap();
    parent.wait().unwrap();
    wait_until("gone", || {
        status(child).is_none_or(|(state, _)| state == "Z")
    });

    driver.settings = "type=cpu".into();
    let finished = run(&mut tune(&driver), "");
    assert!(
        finished.stderr.contains("2 of them were tried before"),
        "{finished:?}"
    );
    assert!(!finished.stderr.contains("rejected"), "{finished:?}");
    finished.success();
}

#[test]
fn the_tuner_goes_on_after_a_lost_context() {
    let Some(driver) = driver("type=cpu,lose=3") else {
        return;
    };
    let finished = run(&mut tune(&driver), "");
    assert_eq!(
        finished.stderr.matches("rejected").count(),
        1,
        "{finished:?}"
    );
    assert!(finished.success().contains("saved to"));
}

#[test]
fn a_batch_that_never_ends_is_given_up() {
    let Some(driver) = driver("group=64,stall=1") else {
        return;
    };
    let mut command = ouzel(["eval", "--backend=opencl", "-w", TINY_NETWORK]);
    command.envs(driver.env()).env("OUZEL_DRIVER_TIMEOUT", "2");
    run(&mut command, "startpos").failure("the driver hung");
}

#[test]
fn children_get_the_whole_list_of_drivers() {
    let Some(driver) = driver("type=cpu") else {
        return;
    };
    let mut command = ouzel(["eval", "--backend=opencl", "-w", TINY_NETWORK]);
    command.envs(driver.env());
    run(command.env("OCL_ICD_FILENAMES", "first:second"), "startpos").success();
    // The listing, the engine itself and the trials.
    assert_eq!(
        events(&driver, "drivers first:second").len(),
        3,
        "{}",
        driver.log()
    );
}
