//! Compares the attention kernels with the plain forward pass.

use std::sync::Arc;

use crate::backend::opencl::source::PLAIN_WARP;
use crate::backend::opencl::tests::{compare, device, load_fused};
use crate::net::{Body, Network, Shape, samples};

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

/// One persistent work-group takes all the tiles, whose rows and columns end unevenly.
fn check_pipeline(tiling: &str, network: Network) {
    let Some(mut device) = device() else { return };
    device.compute_units = 1;
    device.limits.local_memory = 0;
    let loaded = load_fused(&device, network);
    if loaded.warp == PLAIN_WARP
        || !tiling.contains("wgmma")
        || device.limits.capability == Some((9, 0))
    {
        compare(&loaded, &format!("{LAYERED} {tiling}"), &[3]);
    }
}

#[test]
fn the_pipeline_matches_on_warpgroups() {
    let mut network = Network::random(Shape::attention(120, 1, 6), 1);
    let Body::Attention(body) = &mut network.body else {
        panic!("not a transformer");
    };
    // Its layer norm is folded into the projections and into smolgen.
    body.feed_forward = Some(body.encoders.layers[0].feed_forward.clone());
    check_pipeline("tile=128x192 groups=2 stages=3 wgmma", network);
}

#[test]
fn the_pipeline_matches_on_warps_with_fp16_sums() {
    let network = Network::random(Shape::attention(192, 1, 6), 1);
    check_pipeline("tile=128x128 groups=1 stages=2 sums=fp16", network);
}

#[test]
fn the_pipeline_matches_with_heads_too_wide_for_its_epilogue() {
    let network = Network::random(Shape::attention(128, 1, 2), 1);
    check_pipeline("tile=128x192 groups=2 stages=3 wgmma", network);
}

#[test]
fn the_pipeline_matches_in_int8() {
    let network = Network::random(Shape::attention(256, 1, 8), 1);
    check_pipeline("tile=128x128 groups=2 stages=3 wgmma int8", network);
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

#[test]
fn smolgen_biases_may_overflow_half_precision() {
    let fp16 = format!("{PORTABLE} half=storage");
    check(
        samples::overflowing_smolgen(),
        &[(&fp16, &[1]), (FUSED, &[1])],
    );
}
