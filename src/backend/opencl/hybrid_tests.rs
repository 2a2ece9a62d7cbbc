//! Compares the kernels for hybrid networks with the plain forward pass.

use std::sync::Arc;

use super::OpenClBackend;
use super::device_network::DeviceNetwork;
use super::dispatch::DispatchTable;
use super::source::PLAIN_WARP;
use super::tests::{compare, device, load_fused};
use crate::backend::RoundingErrors;
use crate::backend::cpu::CpuBackend;
use crate::eval::sample_batch;
use crate::net::{Body, HybridLayer, Network, PolicyHead};

const PORTABLE: &str = "portable tile=4x16 item=4x16 vector=8 stage=0";

fn random(shape: &str) -> Network {
    Network::random(shape.parse().unwrap(), 7)
}

fn has_warpgroups(loaded: &DeviceNetwork) -> bool {
    loaded.warp == PLAIN_WARP || loaded.device.limits.capability == Some((9, 0))
}

/// Makes the trunk run in the thousands, so that its squares pass the range of fp16, and the
/// squared ReLUs pass it too. The heads scale it back. The tower must have attention layers alone.
fn with_large_activations(mut network: Network) -> Network {
    const TRUNK: f32 = 1000.0;
    const HIDDEN: f32 = 128.0;
    let scale =
        |values: &mut [f32], factor: f32| values.iter_mut().for_each(|value| *value *= factor);
    let (Body::Hybrid(body), PolicyHead::FromTo(policy)) = (&mut network.body, &mut network.policy)
    else {
        panic!("not a hybrid network");
    };
    scale(&mut body.stem.weights, TRUNK);
    scale(&mut body.stem.biases, TRUNK);
    for layer in &mut body.layers {
        let HybridLayer::Attention(layer) = layer else {
            panic!("a convolution block");
        };
        scale(&mut layer.output.weights, TRUNK);
        scale(&mut layer.expand.weights, HIDDEN);
        scale(&mut layer.expand.biases, HIDDEN);
        scale(&mut layer.contract.weights, TRUNK / HIDDEN / HIDDEN);
        scale(&mut layer.contract.biases, TRUNK);
    }
    scale(&mut policy.embedding.weights, 1.0 / TRUNK);
    for head in [&mut network.value]
        .into_iter()
        .chain(&mut network.moves_left)
    {
        scale(&mut head.conv.weights, 1.0 / TRUNK);
    }
    network
}

#[test]
fn the_portable_kernels_run_any_order_width_and_heads() {
    let Some(device) = device() else { return };
    let load = |shape| Arc::new(DeviceNetwork::new(&device, Arc::new(random(shape))).unwrap());
    let odd = load("21-erreer-3h");
    compare(&odd, PORTABLE, &[1, 0, 5]);
    compare(&odd, &format!("{PORTABLE} half=storage"), &[3]);
    for shape in ["40-re-2h", "18-e-1h", "9-r"] {
        compare(&load(shape), PORTABLE, &[2]);
    }
}

#[test]
fn the_fused_kernel_runs_padded_heads_of_one_tile() {
    let Some(device) = device() else { return };
    let loaded = load_fused(&device, random("28-ere-2h"));
    compare(&loaded, "fused boards=2 tiles=2 warp_boards=1", &[3]);
}

#[test]
fn the_fused_kernel_runs_on_warpgroups() {
    let Some(device) = device() else { return };
    let loaded = load_fused(&device, random("120-er-4h"));
    if has_warpgroups(&loaded) {
        compare(
            &loaded,
            "fused boards=2 tiles=2 warp_boards=2 quartets",
            &[2],
        );
    }
}

/// Single numbers are noisy in 8 bits, so this holds the mean errors to what `auto` accepts.
fn compare_int8(loaded: &Arc<DeviceNetwork>, variant: &str, size: usize) {
    let table = DispatchTable::only(variant.parse().unwrap());
    let backend = OpenClBackend::with_table(loaded, &table).unwrap();
    let cpu = CpuBackend::new(loaded.network.clone());
    let batch = sample_batch(loaded.network.format, size);
    let errors = RoundingErrors::between(&backend, &cpu, &batch).unwrap();
    assert!(errors.are_small(), "{variant}: {errors:?}");
}

#[test]
fn the_int8_kernel_runs_padded_heads_in_several_rounds() {
    let Some(device) = device() else { return };
    let loaded = load_fused(&device, random("28-ere-2h"));
    compare_int8(&loaded, "fused boards=2 tiles=1 warp_boards=2 int8", 3);
}

#[test]
fn the_int8_kernel_runs_on_warpgroups() {
    let Some(device) = device() else { return };
    let loaded = load_fused(&device, random("120-er-4h"));
    if has_warpgroups(&loaded) {
        let variant = "fused boards=2 tiles=2 warp_boards=2 quartets int8";
        compare_int8(&loaded, variant, 2);
    }
}

#[test]
fn the_fused_kernel_takes_activations_whose_squares_overflow_fp16() {
    let Some(device) = device() else { return };
    let loaded = load_fused(&device, with_large_activations(random("32-ee-1h")));
    compare(&loaded, "fused boards=2 tiles=1 warp_boards=2", &[2]);
}
