//! Runs every dialect: on the device's matrix units if they are of its kind, else on the plain twin.

use std::sync::Arc;

use super::Dialect;
use crate::backend::opencl::DeviceNetwork;
use crate::backend::opencl::tests::{compare, device};
use crate::gpu::MatrixUnits::{self, *};
use crate::net::{Body, Network, Shape, samples};

const TWIN: &str = include_str!("../../../../kernels/matrix/plain.cl");

/// Four waves, each with several tiles each way.
const SQUARE: &str = "matrix tile=64x64 wave=32x32 stage=32";
const NARROW: &str = "matrix tile=32x32 wave=16x32 stage=64";

fn check(units: MatrixUnits, network: Network, variant: &str, sizes: &[usize]) {
    let Some(device) = device() else { return };
    let own = device.limits.matrix_units;
    let is_real = own == Some(units) || (own, units) == (Some(Ampere), Turing);
    let mut loaded = DeviceNetwork::new(&device, Arc::new(network)).unwrap();
    loaded.dialect = Some(Dialect {
        units,
        twin: (!is_real).then_some(TWIN),
    });
    compare(&Arc::new(loaded), variant, sizes);
}

/// Has a batched GEMM whose rows, columns and depth all end within a tile, and attention.
fn check_hybrid(units: MatrixUnits) {
    let network = Network::random("40-e-2h".parse().unwrap(), 7);
    check(units, network, SQUARE, &[2]);
}

#[test]
fn turing_matches_the_reference() {
    check_hybrid(Turing);
}

#[test]
fn rdna3_matches_the_reference() {
    check_hybrid(Rdna3);
}

#[test]
fn rdna4_matches_the_reference() {
    check_hybrid(Rdna4);
}

#[test]
fn cdna_matches_the_reference() {
    check_hybrid(Cdna);
}

#[test]
fn xmx_on_sub_groups_of_8_matches_the_reference() {
    check_hybrid(Xmx8);
}

#[test]
fn xmx_on_sub_groups_of_16_matches_the_reference() {
    check_hybrid(Xmx16);
}

#[test]
fn a_residual_network_matches_with_fp16_sums_and_more_items_than_pieces() {
    let variant = "matrix tile=16x48 wave=16x16 stage=16 sums=fp16";
    check(Ampere, Network::random(Shape::new(21, 1), 7), variant, &[5]);
}

#[test]
fn a_transformer_matches_with_and_without_smolgen() {
    check(Xmx16, samples::unusual(), NARROW, &[2]);
}

#[test]
fn smolgens_biases_may_overflow_fp16() {
    let mut network = Network::random(Shape::attention(32, 1, 1), 3);
    let Body::Attention(body) = &mut network.body else {
        panic!("not a transformer");
    };
    // Every third query attends to one key alone.
    let biases = &mut body.encoders.generator.as_mut().unwrap().biases;
    for query in (0..64).step_by(3) {
        biases[64 * query + 63 - query] = 1e5;
    }
    let portable = "portable tile=4x16 item=4x16 vector=8 stage=0 half=storage";
    for variant in [NARROW, portable] {
        check(Xmx16, network.clone(), variant, &[1]);
    }
}
