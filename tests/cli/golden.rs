//! Every backend against the reference engines' outputs.

use std::fs;
use std::path::PathBuf;

use crate::cases::{self, Case, FP32, Tolerance};
use crate::support::{ouzel, run};
use crate::testing::{shared, skip};

const FP16: Tolerance = [1e-2, 0.5, 2e-2, 0.1];

/// One position, a size that fills no tile, and more than any tile or than a GPU has processors.
const BATCH_SIZES: [usize; 3] = [1, 7, 293];

/// The cases' positions, as input for `ouzel eval`.
pub fn questions(cases: &[Case]) -> String {
    cases.iter().map(|case| case.line() + "\n").collect()
}

/// Asserts that `answers`, the output of `ouzel eval`, has a right line for each case.
pub fn assert_answers(cases: &[Case], answers: &str, tolerance: Tolerance, context: &str) {
    assert!(!cases.is_empty(), "{context}");
    assert_eq!(answers.lines().count(), cases.len(), "{context}");
    for (case, answer) in cases.iter().zip(answers.lines()) {
        case.assert_matched_by(&serde_json::from_str(answer).unwrap(), tolerance, context);
    }
}

fn check(networks: Vec<PathBuf>, backend: &str, precision: &str) {
    check_in_batches(networks, backend, precision, &BATCH_SIZES);
}

fn check_in_batches(networks: Vec<PathBuf>, backend: &str, precision: &str, sizes: &[usize]) {
    let tolerance = if precision == "fp16" { FP16 } else { FP32 };
    let folder = tempfile::tempdir().unwrap();
    let positions = folder.path().join("positions");
    for network in networks {
        let cases = cases::of(&network);
        for &batch in sizes {
            let count = batch.max(cases.len());
            let asked: Vec<_> = cases.iter().cycle().take(count).cloned().collect();
            fs::write(&positions, questions(&asked)).unwrap();
            let flags =
                format!("eval -t1 --backend {backend} --precision {precision} --batch {batch}");
            let mut command = ouzel(flags.split(' '));
            let finished = run(command.arg("--weights").arg(&network).arg(&positions), "");
            if finished.code == Some(1) && finished.stderr.contains("no OpenCL") {
                return skip("an OpenCL device");
            }
            let context = format!("{}, in batches of {batch}", finished.stderr.trim());
            assert_answers(&asked, &finished.success(), tolerance, &context);
        }
    }
}

fn maia() -> Vec<PathBuf> {
    Vec::from_iter(shared("data/nets/maia-1900.pb.gz"))
}

#[test]
fn cpu() {
    check(cases::networks(), "cpu", "fp32");
}

#[test]
#[ignore = "tests/arm.sh runs it, in an emulator that is too slow for more"]
fn cpu_briefly() {
    check_in_batches(cases::networks(), "cpu", "fp32", &[7]);
}

#[test]
fn cpu_rounded_on_attention_networks() {
    check(
        crate::attention::NETWORKS.map(PathBuf::from).into(),
        "cpu",
        "fp16",
    );
}

#[test]
fn cpu_on_maia() {
    check(maia(), "cpu", "fp32");
}

#[test]
fn opencl_fp32() {
    check(cases::networks(), "opencl", "fp32");
}

#[test]
fn opencl_fp32_on_maia() {
    check(maia(), "opencl", "fp32");
}

#[test]
fn opencl_fp16() {
    check(cases::networks(), "opencl", "fp16");
}

#[test]
fn opencl_fp16_on_maia() {
    check(maia(), "opencl", "fp16");
}
