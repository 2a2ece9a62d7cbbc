//! Runs the portable kernels on Oclgrind and Rusticl. A process keeps the first OpenCL library that
//! it loads, so each test starts this binary again for one of the ignored ones.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::{env, fs};

use super::device_network::DeviceNetwork;
use super::tests::{compare, device};
use crate::net::{Activation, Network, PolicyKind, Shape};
use crate::util::testing::skip;

/// Where Debian installs them.
const OCLGRIND: &str = "/usr/lib/oclgrind/liboclgrind-rt.so";
const RUSTICL: &str = "/etc/OpenCL/vendors/rusticl.icd";

/// Oclgrind interprets every instruction, so this has small heads and reads few input planes.
fn tiny_network(policy: PolicyKind, activation: Activation) -> Arc<Network> {
    let mut network = Network::with_odd_heads(13, 5);
    if policy != PolicyKind::Convolution {
        let shape = Shape {
            policy,
            ..network.shape()
        };
        network.policy = Network::random(shape, 3).policy;
    }
    (network.activation, network.moves_left) = (activation, None);
    network.tower_mut().blocks.truncate(1);
    for filters in network.tower_mut().input.weights.chunks_mut(112 * 9) {
        filters[12 * 9..108 * 9].fill(0.0);
    }
    Arc::new(network)
}

fn tiny_hybrid() -> Arc<Network> {
    let mut network = Network::random("12-er-2h".parse().unwrap(), 3);
    network.value = Network::with_odd_heads(12, 5).value;
    network.moves_left = None;
    Arc::new(network)
}

#[test]
#[ignore = "the other tests here run it"]
fn portable_kernels() {
    let device = device().unwrap();
    println!("on {}", device.platform);
    let load = |policy, activation| {
        Arc::new(DeviceNetwork::new(&device, tiny_network(policy, activation)).unwrap())
    };
    let loaded = load(PolicyKind::Convolution, Activation::Relu);
    for variant in [
        "portable tile=16x32 item=4x4 vector=4 stage=16",
        "portable tile=8x16 item=4x8 vector=8 stage=8 half=storage",
    ] {
        compare(&loaded, variant, &[3]);
    }
    // Debian 12's Rusticl allows a kernel 32 work-items, and the resident tower's heads need more.
    if !device.platform.starts_with("rusticl") {
        compare(&loaded, "resident boards=1", &[1]);
        compare(&loaded, "resident boards=2 half=storage", &[3]);
    }
    let loaded = load(PolicyKind::Attention, Activation::Mish);
    compare(
        &loaded,
        "portable tile=4x16 item=4x16 vector=8 stage=0",
        &[1],
    );
    let loaded = Arc::new(DeviceNetwork::new(&device, tiny_hybrid()).unwrap());
    compare(
        &loaded,
        "portable tile=16x32 item=4x4 vector=4 stage=16",
        &[1],
    );
}

#[test]
#[ignore = "the other tests here run it"]
fn a_missing_barrier() {
    let session = device().unwrap().session().unwrap();
    let source = "kernel void swap(global float *all) {
        local float shared[2];
        shared[get_local_id(0)] = get_local_id(0);
        all[get_local_id(0)] = shared[1 - get_local_id(0)];
    }";
    let context = &session.context;
    let mut kernel = context.build(source, "").unwrap().kernel("swap").unwrap();
    let (buffer, queue) = (context.allocate(8).unwrap(), context.queue().unwrap());
    kernel.set_buffer(0, &buffer).unwrap();
    // SAFETY: the buffer has a float for each of the two work-items.
    unsafe { queue.launch(&kernel, [1, 1], 2) }.unwrap();
    queue.finish().unwrap();
}

/// Asserts that the test passes in that environment, and returns what it printed.
fn rerun(test: &str, environment: &[(&str, &str)]) -> String {
    let cache = tempfile::tempdir().unwrap();
    let test = format!("backend::opencl::other_drivers::{test}");
    let output = Command::new(env::current_exe().unwrap())
        .args(["--ignored", "--exact", "--nocapture", &test])
        .envs(environment.iter().copied())
        .env("OUZEL_CACHE", cache.path())
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(
        output.status.success() && printed.contains("1 passed"),
        "{printed}"
    );
    printed
}

#[test]
fn oclgrind_finds_no_race_and_no_stray_access() {
    if !Path::new(OCLGRIND).exists() {
        return skip("Oclgrind");
    }
    let findings = |test| {
        let log = tempfile::NamedTempFile::new().unwrap();
        let environment = [
            ("OPENCL_DYLIB_PATH", OCLGRIND),
            ("OCLGRIND_DATA_RACES", "1"),
            // It lacks the intrinsic that this keyword leaves in inlined functions.
            ("OCLGRIND_BUILD_OPTIONS", "-Drestrict="),
            ("OCLGRIND_CHECK_API", "1"),
            ("OCLGRIND_MAX_ERRORS", "5"),
            ("OCLGRIND_LOG", log.path().to_str().unwrap()),
        ];
        (rerun(test, &environment), fs::read_to_string(&log).unwrap())
    };
    assert!(findings("a_missing_barrier").1.contains("data race"));
    let (printed, log) = findings("portable_kernels");
    assert!(
        printed.contains("on Oclgrind") && !printed.contains("runtime error"),
        "{printed}"
    );
    assert!(log.is_empty(), "{log}");
}

#[test]
fn rusticl_gives_the_reference_outputs() {
    let driver = env::var("OUZEL_RUSTICL").unwrap_or(RUSTICL.into());
    if !Path::new(&driver).exists() {
        return skip("Mesa's Rusticl");
    }
    let environment = [
        ("OCL_ICD_VENDORS", &*driver),
        ("RUSTICL_ENABLE", "llvmpipe"),
    ];
    assert!(rerun("portable_kernels", &environment).contains("on rusticl"));
}
