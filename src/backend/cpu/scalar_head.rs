//! The value and moves-left heads.

use super::dense::{Pointwise, SmallDense, flattened_weight};
use super::matrix::{Matrices, QUAD, Quads};
use super::quantised::{QuantisedMatrices, QuantisedQuads};
use super::simd::{Vector, flush, pack};
use super::tower::Features;
use super::winograd::Board;
use crate::net::{Activation, SQUARES, ScalarHead};

pub struct PackedScalarHead<V> {
    activation: Activation,
    conv: Pointwise<V>,
    hidden: Hidden<V>,
    hidden_biases: Vec<V>,
    output: SmallDense<V>,
}

enum Hidden<V> {
    Fp32(Matrices<V>),
    Int16(QuantisedMatrices<V>),
}

pub struct ScalarScratch<V> {
    planes: Vec<Board<V>>,
    /// The hidden layer's inputs and outputs, in quads of positions.
    flattened: Vec<V>,
    quantised: QuantisedQuads<V>,
    sums: Vec<V>,
    /// What each position's sums must be multiplied by.
    step_sizes: Vec<f32>,
    /// One position's hidden layer.
    hidden: Vec<V>,
}

impl<V: Vector> ScalarScratch<V> {
    pub fn new() -> Self {
        ScalarScratch {
            planes: Vec::new(),
            flattened: Vec::new(),
            quantised: QuantisedQuads::new(),
            sums: Vec::new(),
            step_sizes: Vec::new(),
            hidden: Vec::new(),
        }
    }
}

impl<V: Vector> PackedScalarHead<V> {
    /// If `int16`, the hidden layer multiplies 16-bit integers.
    pub fn new(head: &ScalarHead, activation: Activation, int16: bool) -> Self {
        let conv = Pointwise::from_conv(&head.conv, activation);
        let inputs = conv.width() * V::LANES * SQUARES;
        let weight = |input, output| flattened_weight::<V>(&head.hidden, input, output);
        let outputs = head.hidden.outputs;
        let hidden = if int16 {
            Hidden::Int16(QuantisedMatrices::new(
                1,
                inputs,
                outputs,
                |output, _, column| {
                    for (input, value) in column.iter_mut().enumerate() {
                        *value = flush(weight(input, output));
                    }
                },
            ))
        } else {
            Hidden::Fp32(Matrices::new(1, inputs, outputs, |_, input, output| {
                weight(input, output)
            }))
        };
        PackedScalarHead {
            activation,
            conv,
            hidden,
            hidden_biases: pack(head.hidden.biases.iter().copied()),
            output: SmallDense::whole(&head.output),
        }
    }

    /// Sets a vector for each position, whose first lanes are the head's outputs.
    pub fn run(
        &self,
        features: &mut Features<V>,
        scratch: &mut ScalarScratch<V>,
        outputs: &mut [V],
    ) {
        let quads = outputs.len().div_ceil(QUAD);
        let depth = self.conv.width() * SQUARES;
        let sum_stride = self.hidden_biases.len() * QUAD;
        match self.hidden {
            Hidden::Fp32(_) => scratch.flattened.resize(quads * depth * QUAD, V::zeroed()),
            Hidden::Int16(_) => scratch.quantised.reshape(quads, depth),
        }
        scratch.sums.resize(quads * sum_stride, V::zeroed());
        scratch.step_sizes.resize(outputs.len(), 1.0);
        let row_start = |position: usize, stride| position / QUAD * stride + position % QUAD;

        for (position, boards) in features.boards.chunks_mut(features.width).enumerate() {
            self.conv.apply(boards, &mut scratch.planes);
            let planes: &[V] = bytemuck::cast_slice(&scratch.planes);
            V::accelerated(
                #[inline(always)]
                || match self.hidden {
                    Hidden::Fp32(_) => {
                        let row = &mut scratch.flattened[row_start(position, depth * QUAD)..];
                        for (index, &value) in planes.iter().enumerate() {
                            row[index * QUAD] = value;
                        }
                    }
                    Hidden::Int16(_) => {
                        scratch.step_sizes[position] = scratch.quantised.set_row(position, planes);
                    }
                },
            );
        }
        let sums = Quads::new(&mut scratch.sums, sum_stride, QUAD);
        match &self.hidden {
            Hidden::Fp32(matrix) => {
                let input = Quads::new(&mut scratch.flattened, depth * QUAD, QUAD);
                matrix.multiply(0, quads, input, sums);
            }
            Hidden::Int16(matrix) => matrix.multiply_quantised(0, &mut scratch.quantised, sums),
        }

        V::accelerated(
            #[inline(always)]
            || {
                for (position, output) in outputs.iter_mut().enumerate() {
                    let row = &scratch.sums[row_start(position, sum_stride)..];
                    scratch.hidden.clear();
                    for (vector, &bias) in self.hidden_biases.iter().enumerate() {
                        let sum = row[vector * QUAD].scale_add(scratch.step_sizes[position], bias);
                        scratch.hidden.push(sum.activate(self.activation));
                    }
                    *output = self.output.output(0, &scratch.hidden);
                }
            },
        );
    }
}
