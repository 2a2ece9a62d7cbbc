//! Dense layers and 1x1 convolutions.

use super::matrix::{Matrices, QUAD, Quads};
use super::simd::{Vector, floats, pack, vectors_for};
use super::winograd::Board;
use crate::net::{Activation, Conv, Dense, Function, SQUARES};

/// A dense layer small enough to be run on one position at a time.
pub struct SmallDense<V> {
    /// `[vector of outputs][input]`, with the inputs padded to whole vectors.
    weights: Vec<V>,
    biases: Vec<V>,
}

impl<V: Vector> SmallDense<V> {
    /// Takes the given outputs of `dense`.
    pub fn new(dense: &Dense, outputs: std::ops::Range<usize>) -> Self {
        let padded_inputs = vectors_for::<V>(dense.inputs) * V::LANES;
        let mut weights = Vec::new();
        for rows in dense.weights[outputs.start * dense.inputs..outputs.end * dense.inputs]
            .chunks(V::LANES * dense.inputs)
        {
            for input in 0..padded_inputs {
                let column = rows.chunks(dense.inputs);
                weights.extend(pack::<V>(column.map(|row| *row.get(input).unwrap_or(&0.0))));
            }
        }
        SmallDense {
            weights,
            biases: pack(dense.biases[outputs].iter().copied()),
        }
    }

    pub fn whole(dense: &Dense) -> Self {
        SmallDense::new(dense, 0..dense.outputs)
    }

    /// The vectors of outputs.
    pub fn width(&self) -> usize {
        self.biases.len()
    }

    /// Computes one vector of outputs.
    #[inline(always)]
    pub fn output(&self, vector: usize, input: &[V]) -> V {
        let input = floats(input);
        let weights = &self.weights[vector * input.len()..][..input.len()];
        // Independent sums hide the latency of each addition.
        let mut sums = [V::zero(); 4];
        for (weights, input) in weights
            .as_chunks::<4>()
            .0
            .iter()
            .zip(input.as_chunks::<4>().0)
        {
            for part in 0..4 {
                sums[part] = weights[part].scale_add(input[part], sums[part]);
            }
        }
        (sums[0] + sums[1]) + (sums[2] + sums[3]) + self.biases[vector]
    }
}

/// A dense layer that each square goes through on its own.
pub struct Pointwise<V> {
    weights: Matrices<V>,
    biases: Vec<V>,
    function: Function,
}

impl<V: Vector> Pointwise<V> {
    pub fn from_conv(conv: &Conv, activation: Activation) -> Self {
        Pointwise::new(&conv.weights, &conv.biases, activation.into())
    }

    /// `weights` is `[output][input]`.
    pub fn new(weights: &[f32], biases: &[f32], function: Function) -> Self {
        let inputs = weights.len() / biases.len();
        Pointwise {
            weights: Matrices::new(1, inputs, biases.len(), |_, input, output| {
                weights[output * inputs + input]
            }),
            biases: pack(biases.iter().copied()),
            function,
        }
    }

    /// The vectors of outputs.
    pub fn width(&self) -> usize {
        self.biases.len()
    }

    /// Runs one position. `output` is resized to fit.
    pub fn apply(&self, input: &mut [Board<V>], output: &mut Vec<Board<V>>) {
        output.resize(self.width(), bytemuck::Zeroable::zeroed());
        let from = Quads::new(bytemuck::cast_slice_mut(input), QUAD, SQUARES);
        let to = Quads::new(bytemuck::cast_slice_mut(output), QUAD, SQUARES);
        self.weights.multiply(0, SQUARES / QUAD, from, to);
        V::accelerated(
            #[inline(always)]
            || {
                for (board, &bias) in output.iter_mut().zip(&self.biases) {
                    for value in board.as_flattened_mut() {
                        *value = (*value + bias).apply(self.function);
                    }
                }
            },
        );
    }
}

/// A dense layer's weight for a feature map that is flattened as `[vector][square][lane]`.
pub fn flattened_weight<V: Vector>(dense: &Dense, input: usize, output: usize) -> f32 {
    let (vector, square) = (input / V::LANES / SQUARES, input / V::LANES % SQUARES);
    let plain = (vector * V::LANES + input % V::LANES) * SQUARES + square;
    if plain < dense.inputs {
        dense.weights[output * dense.inputs + plain]
    } else {
        0.0
    }
}
