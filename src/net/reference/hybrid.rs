//! The plain forward pass of hybrid networks.

use super::{activate, add, connect, convolve, dot, residual, softmax, transposed};
use crate::encode::Planes;
use crate::encode::tactical::{MoveCode, RELATIONS};
use crate::net::{
    Activation, Dense, FromTo, Function, Hybrid, HybridLayer, OFFSETS, RMS_EPSILON, SQUARES,
    SelfAttention, offset_index,
};

pub fn body(body: &Hybrid, planes: &Planes, input: &[f64]) -> Vec<f64> {
    let channels = body.stem.outputs;
    let relations = planes.relations();
    let first = activate(Function::Relu, convolve(&body.stem, input));
    body.layers
        .iter()
        .fold(first, |features, layer| match layer {
            HybridLayer::Convolution(block) => residual(block, Activation::Relu, &features),
            HybridLayer::Attention(layer) => {
                let tokens = transposed(&features, SQUARES);
                let mixed = attend(layer, &each(&layer.qkv, &norm(&tokens)), &relations);
                let tokens = add(&tokens, &each(&layer.output, &mixed));
                let hidden = activate(Function::ReluSquared, each(&layer.expand, &norm(&tokens)));
                transposed(&add(&tokens, &each(&layer.contract, &hidden)), channels)
            }
        })
}

pub fn policy(head: &FromTo, features: &[f64], moves: &[u16]) -> Vec<f64> {
    let width = head.key.outputs;
    let embedded = activate(Function::Relu, convolve(&head.embedding, features));
    let tokens = transposed(&embedded, SQUARES);
    let [queries, keys] = [&head.query, &head.key].map(|dense| each(dense, &tokens));
    let logit = |code: MoveCode| {
        let query = &queries[code.from() * width..][..width];
        let product = dot(query, &keys[code.to() * width..]);
        product / (width as f64).sqrt() + f64::from(head.kind_biases[code.kind()])
    };
    moves.iter().copied().map(MoveCode).map(logit).collect()
}

fn attend(layer: &SelfAttention, qkv: &[f64], relations: &[[u64; RELATIONS]]) -> Vec<f64> {
    let channels = layer.output.inputs;
    let width = channels / layer.heads;
    let mut mixed = Vec::new();
    for (square, related) in relations.iter().enumerate() {
        for head in 0..layer.heads {
            let part = |square: usize, which: usize| {
                &qkv[(3 * square + which) * channels + head * width..][..width]
            };
            let logit = |key: usize| {
                let offset = layer.offset_biases[head * OFFSETS + offset_index(square, key)];
                let biases = related
                    .iter()
                    .zip(&layer.relation_biases[head * RELATIONS..]);
                let bias = biases.map(|(mask, &bias)| (mask >> key & 1) as f64 * f64::from(bias));
                dot(part(square, 0), part(key, 1)) / (width as f64).sqrt()
                    + f64::from(offset)
                    + bias.sum::<f64>()
            };
            let weights = softmax((0..SQUARES).map(logit).collect());
            mixed.extend((0..width).map(|channel| {
                let values = (0..SQUARES).map(|key| weights[key] * part(key, 2)[channel]);
                values.sum::<f64>()
            }));
        }
    }
    mixed
}

/// The RMS norm of each token.
fn norm(tokens: &[f64]) -> Vec<f64> {
    let normed = tokens.chunks(tokens.len() / SQUARES).flat_map(|token| {
        let root = (dot(token, token) / token.len() as f64 + f64::from(RMS_EPSILON)).sqrt();
        token.iter().map(move |value| value / root)
    });
    normed.collect()
}

/// Runs a layer on each token.
fn each(dense: &Dense, tokens: &[f64]) -> Vec<f64> {
    let tokens = tokens.chunks(dense.inputs);
    tokens.flat_map(|token| connect(dense, token)).collect()
}
