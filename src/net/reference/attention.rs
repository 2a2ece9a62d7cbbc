//! The plain forward pass of attention layers. Tokens are `[square][channel]`.

use super::{activate, add, dot, softmax};
use crate::net::{
    EncoderLayer, Encoders, FeedForward, Layer, Norm, PIECE_PLANES, SQUARES, Smolgen, Transformer,
    fixed_position_code,
};

/// `input` holds each square's planes.
pub fn body(body: &Transformer, input: &[f64]) -> Vec<f64> {
    let squares = input.chunks(input.len() / SQUARES);
    let codes: Vec<f64> = match &body.position {
        Some(layer) => {
            let pieces = squares.clone().flat_map(|planes| &planes[..PIECE_PLANES]);
            apply(layer, &pieces.copied().collect::<Vec<_>>())
        }
        None => (0..SQUARES * SQUARES)
            .map(|at| fixed_position_code(at / SQUARES, at % SQUARES).into())
            .collect(),
    };
    let joined = squares
        .zip(codes.chunks(body.code_width()))
        .flat_map(|(planes, code)| [planes, code].concat());
    let mut tokens = apply(&body.embedding, &joined.collect::<Vec<_>>());
    if let Some(norm) = &body.norm {
        tokens = normalise(norm, tokens);
    }
    if let Some(gates) = &body.gates {
        let width = body.embedding.outputs;
        for (at, value) in tokens.iter_mut().enumerate() {
            let gate = at % width * SQUARES + at / width;
            *value = *value * f64::from(gates.factors[gate]) + f64::from(gates.terms[gate]);
        }
    }
    if let Some(layers) = &body.feed_forward {
        tokens = feed_forward(layers, &tokens);
    }
    encode(&body.encoders, tokens)
}

pub fn encode(encoders: &Encoders, tokens: Vec<f64>) -> Vec<f64> {
    encoders.layers.iter().fold(tokens, |tokens, encoder| {
        let biases = match encoder.smolgen.as_ref().zip(encoders.generator.as_ref()) {
            Some((smolgen, generator)) => apply(generator, &codes(smolgen, &tokens)),
            None => vec![0.0; encoders.heads * SQUARES * SQUARES],
        };
        let branch = apply(&encoder.output, &attend(encoder, &tokens, &biases));
        let tokens = normalise(&encoder.norm, add(&tokens, &branch));
        feed_forward(&encoder.feed_forward, &tokens)
    })
}

fn codes(smolgen: &Smolgen, tokens: &[f64]) -> Vec<f64> {
    let compressed = apply(&smolgen.compress, tokens);
    smolgen
        .stages
        .iter()
        .fold(compressed, |values, (layer, norm)| {
            normalise(norm, apply(layer, &values))
        })
}

/// `biases` is `[head][query square][key square]`.
fn attend(encoder: &EncoderLayer, tokens: &[f64], biases: &[f64]) -> Vec<f64> {
    let [queries, keys, values] =
        [&encoder.query, &encoder.key, &encoder.value].map(|layer| apply(layer, tokens));
    let heads = biases.len() / (SQUARES * SQUARES);
    let width = encoder.query.outputs / heads;
    let part = |square: usize, head: usize| {
        let start = (square * heads + head) * width;
        start..start + width
    };
    let mut output = vec![0.0; values.len()];
    for (row, biases) in biases.chunks(SQUARES).enumerate() {
        let (head, from) = (row / SQUARES, row % SQUARES);
        let logit = |to| biases[to] + dot(&queries[part(from, head)], &keys[part(to, head)]);
        let shares = softmax((0..SQUARES).map(logit).collect());
        for (to, share) in shares.iter().enumerate() {
            let sums = &mut output[part(from, head)];
            for (sum, value) in sums.iter_mut().zip(&values[part(to, head)]) {
                *sum += share * value;
            }
        }
    }
    output
}

fn feed_forward(layers: &FeedForward, tokens: &[f64]) -> Vec<f64> {
    let branch = apply(&layers.output, &apply(&layers.hidden, tokens));
    normalise(&layers.norm, add(tokens, &branch))
}

/// Runs the layer on each row of `rows`.
fn apply(layer: &Layer, rows: &[f64]) -> Vec<f64> {
    let weights: Vec<f64> = layer.weights.to_vec().into_iter().map(f64::from).collect();
    let mut sums = Vec::new();
    for row in rows.chunks(layer.inputs) {
        let units = weights.chunks(layer.inputs).zip(&layer.biases);
        sums.extend(units.map(|(weights, &bias)| dot(weights, row) + f64::from(bias)));
    }
    activate(layer.function, sums)
}

fn normalise(norm: &Norm, mut rows: Vec<f64>) -> Vec<f64> {
    for row in rows.chunks_mut(norm.scales.len()) {
        let count = row.len() as f64;
        let mean = row.iter().sum::<f64>() / count;
        let variance = row.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / count;
        let deviation = (variance + f64::from(norm.epsilon)).sqrt();
        for ((value, &scale), &offset) in row.iter_mut().zip(&norm.scales).zip(&norm.offsets) {
            *value = f64::from(scale) * (*value - mean) / deviation + f64::from(offset);
        }
    }
    rows
}
