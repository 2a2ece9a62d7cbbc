//! `ouzel doctor` and `ouzel devices --bench`.

use crate::faulty::driver;
use crate::support::{TINY_NETWORK, ouzel, run};

#[test]
fn doctor_tells_sound_devices_from_the_others() {
    let Some(driver) = driver("name=Sound,driver=1.2.3;name=Liar,wrong=1;list=error") else {
        return;
    };
    let doctor = |gpu| {
        let mut command = ouzel(["doctor", "-w", TINY_NETWORK, "--gpu", gpu]);
        run(command.envs(driver.env()), "")
    };
    let report = doctor("auto")
        .failure("2 of the drivers and devices had trouble")
        .stdout;
    for words in [
        env!("CARGO_PKG_VERSION"),
        "(writable)",
        "OPENCL_DYLIB_PATH=",
        "1.2.3",
        "could not list",
        "SHA-256",
        "Device 0: ok: OpenCL on Sound",
        "Device 1: FAILED: no kernels work on Liar: it gave",
    ] {
        assert!(report.contains(words), "{words}: {report}");
    }
    assert!(doctor("0").success().ends_with("All is well.\n"));
}

#[test]
fn devices_are_timed_alone_and_together() {
    let Some(driver) = driver("name=One;name=Two,buffer=1000000") else {
        return;
    };
    let table = run(ouzel(["devices", "--bench"]).envs(driver.env()), "").success();
    for row in ["0, alone", "1, alone", "0, together", "1, together"] {
        let line = table.lines().find(|line| line.contains(row)).unwrap();
        let figures = line
            .split_whitespace()
            .filter_map(|word| word.parse::<f64>().ok());
        assert_eq!(figures.filter(|&figure| figure > 0.0).count(), 4, "{table}");
    }
}

#[test]
fn a_device_that_stalls_while_it_is_timed_is_reported() {
    let Some(driver) = driver("stall=3") else {
        return;
    };
    let mut command = ouzel(["devices", "--bench"]);
    command.envs(driver.env()).env("OUZEL_DRIVER_TIMEOUT", "2");
    let finished = run(&mut command, "");
    assert!(finished.stdout.contains("the device stopped answering"));
    finished.failure("not every device could be measured");
}
