//! Compares hybrid networks with the reference, on every instruction set of this CPU.

use super::tests::{add, assert_batch_matches};
use crate::encode::InputFormat;
use crate::eval::sample_batch;
use crate::net::{Body, Hybrid, HybridLayer, Network, PolicyHead, SelfAttention};

fn random(shape: &str) -> Network {
    Network::random(shape.parse().unwrap(), shape.len() as u64)
}

fn body(network: &mut Network) -> &mut Hybrid {
    let Body::Hybrid(body) = &mut network.body else {
        panic!("the network is not hybrid");
    };
    body
}

fn attention_layers(network: &mut Network) -> impl Iterator<Item = &mut SelfAttention> {
    body(network)
        .layers
        .iter_mut()
        .filter_map(|layer| match layer {
            HybridLayer::Attention(layer) => Some(layer),
            HybridLayer::Convolution(_) => None,
        })
}

fn scale(weights: &mut [f32], factor: f32) {
    weights.iter_mut().for_each(|weight| *weight *= factor);
}

/// Checks real positions, one without moves, and one with moves of every kind from every square.
fn assert_matches_within(network: &Network, integer_slack: f32) {
    let mut batch = sample_batch(InputFormat::Tactical, 2);
    let planes = batch.planes()[1];
    add(&mut batch, planes, &[]);
    let moves: Vec<u16> = (0..=u16::MAX).step_by(59).collect();
    add(&mut batch, planes, &moves);
    assert_batch_matches(network, &batch, integer_slack);
}

fn assert_matches(network: &Network) {
    assert_matches_within(network, 100.0);
}

#[test]
fn layers_match_in_any_order() {
    for layers in ["r", "e-2h", "er-1h", "ree-2h", "rrerere-2h", "eerrer-4h"] {
        assert_matches(&random(&format!("32-{layers}")));
    }
}

#[test]
fn odd_widths_and_heads_match() {
    for shape in [
        "1-re-1h", "7-er-7h", "9-ere-3h", "17-re-1h", "40-ee-2h", "57-er-3h", "64-re-4h", "96-e-3h",
    ] {
        assert_matches(&random(shape));
    }
}

#[test]
fn an_outlier_in_the_stream_costs_a_bounded_share_of_accuracy() {
    let mut network = random("32-ee-2h");
    // One channel has ten times the norm of the rest, which so lose three of their bits.
    body(&mut network).stem.biases[3] = 60.0;
    // The heads of such a network give it small weights, or their outputs would be in the hundreds.
    let (PolicyHead::FromTo(policy), Some(moves_left)) =
        (&mut network.policy, &mut network.moves_left)
    else {
        panic!("a hybrid network has these heads");
    };
    for conv in [
        &mut policy.embedding,
        &mut network.value.conv,
        &mut moves_left.conv,
    ] {
        conv.weights.chunks_mut(32).for_each(|row| row[3] /= 60.0);
    }
    for layer in attention_layers(&mut network) {
        for dense in [&mut layer.qkv, &mut layer.expand] {
            for row in dense.weights.chunks_mut(32) {
                scale(row, 8.0);
                row[3] /= 8.0;
            }
        }
    }
    assert_matches_within(&network, 300.0);
}

#[test]
fn an_outlier_among_the_squared_relus_costs_no_accuracy() {
    let mut network = random("32-ee-2h");
    for layer in attention_layers(&mut network) {
        scale(&mut layer.expand.weights[..32], 100.0);
        let outgoing = layer.contract.weights.iter_mut().step_by(64);
        outgoing.for_each(|weight| *weight /= 10_000.0);
    }
    assert_matches(&network);
}

#[test]
fn logits_beyond_the_range_of_exp_match() {
    let mut network = random("32-e-2h");
    for layer in attention_layers(&mut network) {
        let (first, second) = layer.offset_biases.split_at_mut(225);
        first.iter_mut().for_each(|bias| *bias += 100.0);
        scale(second, 100.0);
    }
    assert_matches(&network);
}

#[test]
fn layers_of_zeros_match() {
    let mut network = random("16-eee-2h");
    let mut layers: Vec<_> = attention_layers(&mut network).collect();
    layers[0].qkv.weights.fill(0.0);
    layers[1].output.weights.fill(0.0);
    layers[1].contract.weights.fill(0.0);
    layers[2].expand.biases.fill(-100.0);
    assert_matches(&network);

    body(&mut network).stem.biases.fill(-100.0);
    assert_matches(&network);
}
