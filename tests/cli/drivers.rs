//! The OpenCL backend on small devices and faulty drivers.

use crate::cases::{self, FP32};
use crate::faulty::{Driver, driver};
use crate::support::{Finished, TINY_NETWORK, ouzel, run};

/// Evaluates the reference positions, in batches that fill no tile.
fn evaluate(driver: &Driver) -> Finished {
    let cases = cases::of(TINY_NETWORK.as_ref());
    let positions: String = cases.iter().map(|case| case.line() + "\n").collect();
    let mut command = ouzel(["eval", "-t1", "--backend=opencl", "--batch=19"]);
    run(
        command.args(["-w", TINY_NETWORK]).envs(driver.env()),
        positions,
    )
}

/// Asserts the reference outputs, and returns what was said beside them.
fn assert_right(driver: &Driver) -> String {
    let finished = evaluate(driver);
    let said = finished.stderr.clone();
    let (cases, answers) = (cases::of(TINY_NETWORK.as_ref()), finished.success());
    assert_eq!(answers.lines().count(), cases.len());
    for (case, answer) in cases.iter().zip(answers.lines()) {
        let answer = serde_json::from_str(answer).unwrap();
        case.assert_matched_by(&answer, FP32, &driver.settings);
    }
    said
}

#[test]
fn old_and_small_devices_give_the_reference_outputs() {
    for settings in [
        "",
        "group=128",
        "group=64",
        "group=1024,dims=1024x1x1",
        "kernel-group=64",
        "kernel-group=1",
        "buffer=1000000,memory=8000000",
    ] {
        let Some(driver) = driver(settings) else {
            return;
        };
        assert!(assert_right(&driver).contains("OpenCL on Faulty 210"));
    }
}
