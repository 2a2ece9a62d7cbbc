//! Compares the attention kernels with the plain forward pass.

use std::sync::Arc;

use crate::backend::opencl::tests::{compare, device, load_fused};
use crate::net::{Network, Shape, samples};

const PORTABLE: &str = "portable tile=4x16 item=4x16 vector=8 stage=0";
const LAYERED: &str = "attention boards=0 ahead=2 warps=2x2";
const FUSED: &str = "attention boards=1 ahead=2 warps=2x2";

fn check(network: Network, runs: &[(&str, &[usize])]) {
    let Some(device) = device() else { return };
    let loaded: Arc<_> = load_fused(&device, network);
    for (variant, sizes) in runs {
        compare(&loaded, variant, sizes);
    }
}

#[test]
fn a_learned_position_code_matches_on_every_family() {
    let fp16 = format!("{PORTABLE} half=storage");
    check(
        samples::golden("dense-multihead"),
        &[
            (PORTABLE, &[1, 0, 5]),
            (&fp16, &[3]),
            (LAYERED, &[3]),
            (FUSED, &[2]),
        ],
    );
}

#[test]
fn a_work_group_may_take_more_boards_than_are_left() {
    let network = Network::random(Shape::attention(64, 2, 2), 1);
    check(network, &[("attention boards=2 ahead=1 warps=1x4", &[3])]);
}

#[test]
fn every_function_and_optional_part_matches() {
    check(samples::unusual(), &[(PORTABLE, &[3]), (FUSED, &[1])]);
}

#[test]
fn logits_and_layer_norms_may_overflow_half_precision() {
    let fp16 = format!("{PORTABLE} half=storage");
    check(samples::overflowing(), &[(&fp16, &[2]), (FUSED, &[2])]);
}
