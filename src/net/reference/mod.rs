//! The plain forward pass, which defines what every backend must compute.
//!
//! It works in double precision, so that a comparison with it shows only the backend's rounding.
//! A feature map is `[channel][square]`.

mod attention;
mod hybrid;

use super::{
    Activation, Block, Body, Conv, Dense, Function, Network, PolicyHead, SQUARES, ScalarHead,
    SqueezeExcite,
};
use crate::encode::{Planes, policy};

/// The heads' outputs before their last activations.
#[derive(Clone, Debug, PartialEq)]
pub struct HeadOutputs {
    /// One for each move asked for.
    pub logits: Vec<f32>,
    /// One output, or those for win, draw and loss.
    pub value: Vec<f32>,
    /// 0 without that head.
    pub moves_left: f32,
}

/// Evaluates one position. `moves` are policy indices.
pub fn forward(network: &Network, planes: &Planes, moves: &[u16]) -> HeadOutputs {
    let activation = network.activation;
    let features = body(network, planes);
    let narrow = |values: Vec<f64>| values.into_iter().map(|value| value as f32).collect();
    let scalar = |head| scalar_head(head, activation, &features);
    HeadOutputs {
        logits: narrow(policy_head(&network.policy, activation, &features, moves)),
        value: narrow(scalar(&network.value)),
        moves_left: network
            .moves_left
            .as_ref()
            .map_or(0.0, |head| scalar(head)[0] as f32),
    }
}

pub(super) fn body(network: &Network, planes: &Planes) -> Vec<f64> {
    let mut input = Vec::new();
    for (plane, mask) in planes.masks[..network.format.planes()].iter().enumerate() {
        let level = f64::from(network.format.level(planes, plane));
        input.extend((0..SQUARES).map(|square| (mask >> square & 1) as f64 * level));
    }
    match &network.body {
        Body::Residual(tower) => {
            let first = activate(network.activation, convolve(&tower.input, &input));
            tower.blocks.iter().fold(first, |features, block| {
                residual(block, network.activation, &features)
            })
        }
        Body::Hybrid(body) => hybrid::body(body, planes, &input),
        Body::Attention(body) => {
            let tokens = attention::body(body, &transposed(&input, SQUARES));
            transposed(&tokens, network.channels())
        }
    }
}

/// `width` is the length of a row of `rows`.
fn transposed(rows: &[f64], width: usize) -> Vec<f64> {
    let column = |first| rows[first..].iter().step_by(width).copied();
    (0..width).flat_map(column).collect()
}

fn residual(block: &Block, activation: Activation, input: &[f64]) -> Vec<f64> {
    let hidden = activate(activation, convolve(&block.first, input));
    let mut output = convolve(&block.second, &hidden);
    if let Some(se) = &block.se {
        squeeze_excite(se, activation, &mut output);
    }
    activate(activation, add(&output, input))
}

fn squeeze_excite(se: &SqueezeExcite, activation: Activation, features: &mut [f64]) {
    let mean = |plane: &[f64]| plane.iter().sum::<f64>() / SQUARES as f64;
    let means: Vec<f64> = features.chunks(SQUARES).map(mean).collect();
    let hidden = activate(activation, connect(&se.squeeze, &means));
    let excitation = connect(&se.excite, &hidden);
    let (gates, offsets) = excitation.split_at(means.len());
    for ((plane, gate), offset) in features.chunks_mut(SQUARES).zip(gates).zip(offsets) {
        let scale = 1.0 / (1.0 + (-gate).exp());
        for value in plane {
            *value = scale * *value + offset;
        }
    }
}

fn scalar_head(head: &ScalarHead, activation: Activation, features: &[f64]) -> Vec<f64> {
    let planes = activate(activation, convolve(&head.conv, features));
    let hidden = activate(activation, connect(&head.hidden, &planes));
    connect(&head.output, &hidden)
}

fn policy_head(
    head: &PolicyHead,
    activation: Activation,
    features: &[f64],
    moves: &[u16],
) -> Vec<f64> {
    let indices = moves.iter().map(|&index| usize::from(index));
    let (outputs, offsets) = match head {
        PolicyHead::Classical { conv, dense } => {
            let planes = activate(activation, convolve(conv, features));
            return indices.map(|index| unit(dense, index, &planes)).collect();
        }
        PolicyHead::FromTo(head) => return hybrid::policy(head, features, moves),
        PolicyHead::Convolution { hidden, output } => {
            let hidden = activate(activation, convolve(hidden, features));
            (convolve(output, &hidden), policy::convolution_offsets())
        }
        PolicyHead::Attention {
            embedding,
            function,
            encoders,
            query,
            key,
            promotion,
        } => {
            let squares = transposed(features, SQUARES);
            let sums = squares
                .chunks(embedding.inputs)
                .flat_map(|square| connect(embedding, square));
            let tokens = attention::encode(encoders, activate(*function, sums.collect()));
            let [queries, keys]: [Vec<_>; 2] = [query, key].map(|dense| {
                let tokens = tokens.chunks(dense.inputs);
                tokens.map(|token| connect(dense, token)).collect()
            });
            (
                attend(&queries, &keys, promotion),
                policy::attention_offsets(),
            )
        }
    };
    indices
        .map(|index| outputs[usize::from(offsets[index])])
        .collect()
}

/// Gives `[from][to]`, and then the promotions as `[from file][to file][piece]`.
fn attend(queries: &[Vec<f64>], keys: &[Vec<f64>], promotion: &Dense) -> Vec<f64> {
    let mut outputs = Vec::new();
    for query in queries {
        for key in keys {
            outputs.push(dot(query, key) / (key.len() as f64).sqrt());
        }
    }
    for from in 48..56 {
        for to in 56..64 {
            let bonus = connect(promotion, &keys[to]);
            let knight = outputs[from * SQUARES + to];
            outputs.extend(bonus[..3].iter().map(|piece| knight + piece + bonus[3]));
        }
    }
    outputs
}

fn convolve(conv: &Conv, input: &[f64]) -> Vec<f64> {
    // Each square's neighbourhood, in the order of a filter's weights.
    let mut patches = Vec::new();
    for plane in input.chunks(SQUARES) {
        for tap in 0..conv.side * conv.side {
            patches.push(std::array::from_fn::<f64, SQUARES, _>(|square| {
                let rank = (square / 8 + tap / conv.side).wrapping_sub(conv.side / 2);
                let file = (square % 8 + tap % conv.side).wrapping_sub(conv.side / 2);
                let on_board = rank < 8 && file < 8;
                if on_board {
                    plane[8 * rank + file]
                } else {
                    0.0
                }
            }));
        }
    }
    let mut output = Vec::new();
    for (filter, &bias) in conv.weights.chunks(patches.len()).zip(&conv.biases) {
        let mut plane = [f64::from(bias); SQUARES];
        for (&weight, patch) in filter.iter().zip(&patches) {
            for square in 0..SQUARES {
                plane[square] += f64::from(weight) * patch[square];
            }
        }
        output.extend(plane);
    }
    output
}

fn connect(dense: &Dense, input: &[f64]) -> Vec<f64> {
    (0..dense.outputs)
        .map(|output| unit(dense, output, input))
        .collect()
}

fn unit(dense: &Dense, output: usize, input: &[f64]) -> f64 {
    let row = &dense.weights[output * dense.inputs..][..dense.inputs];
    let products = row
        .iter()
        .zip(input)
        .map(|(&weight, value)| f64::from(weight) * value);
    products.sum::<f64>() + f64::from(dense.biases[output])
}

fn activate(function: impl Into<Function>, mut values: Vec<f64>) -> Vec<f64> {
    let function = function.into();
    for value in &mut values {
        *value = match function {
            Function::Linear => *value,
            Function::Relu => value.max(0.0),
            Function::Mish => *value * value.exp().ln_1p().tanh(),
            Function::Selu => selu(*value),
            Function::Swish => *value / (1.0 + (-*value).exp()),
            Function::ReluSquared => value.max(0.0).powi(2),
            Function::Tanh => value.tanh(),
            Function::Sigmoid => 1.0 / (1.0 + (-*value).exp()),
        };
    }
    values
}

fn selu(value: f64) -> f64 {
    const SCALE: f64 = 1.050_700_98;
    const ALPHA: f64 = 1.673_263_24;
    SCALE
        * if value > 0.0 {
            value
        } else {
            ALPHA * value.exp_m1()
        }
}

fn dot(left: &[f64], right: &[f64]) -> f64 {
    left.iter().zip(right).map(|(a, b)| a * b).sum()
}

fn add(left: &[f64], right: &[f64]) -> Vec<f64> {
    left.iter().zip(right).map(|(a, b)| a + b).collect()
}

fn softmax(logits: Vec<f64>) -> Vec<f64> {
    let top = logits.iter().copied().fold(f64::MIN, f64::max);
    let weights = logits.iter().map(|logit| (logit - top).exp());
    let total: f64 = weights.clone().sum();
    weights.map(|weight| weight / total).collect()
}
