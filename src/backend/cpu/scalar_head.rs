//! The value and moves-left heads.

use super::dense::{Pointwise, SmallDense, flattened_weight};
use super::matrix::{Matrices, QUAD, Quads};
use super::simd::{Vector, pack};
use super::tower::Features;
use super::winograd::Board;
use crate::net::{Activation, SQUARES, ScalarHead};

pub struct PackedScalarHead<V> {
    activation: Activation,
    conv: Pointwise<V>,
    hidden: Matrices<V>,
    hidden_biases: Vec<V>,
    output: SmallDense<V>,
}

pub struct ScalarScratch<V> {
    planes: Vec<Board<V>>,
    /// The hidden layer's inputs and outputs, in quads of positions.
    flattened: Vec<V>,
    sums: Vec<V>,
    /// One position's hidden layer.
    hidden: Vec<V>,
}

impl<V> ScalarScratch<V> {
    pub fn new() -> Self {
        ScalarScratch {
            planes: Vec::new(),
            flattened: Vec::new(),
            sums: Vec::new(),
            hidden: Vec::new(),
        }
    }
}

impl<V: Vector> PackedScalarHead<V> {
    pub fn new(head: &ScalarHead, activation: Activation) -> Self {
        let conv = Pointwise::from_conv(&head.conv, activation);
        let inputs = conv.width() * V::LANES * SQUARES;
        PackedScalarHead {
            activation,
            conv,
            hidden: Matrices::new(1, inputs, head.hidden.outputs, |_, input, output| {
                flattened_weight::<V>(&head.hidden, input, output)
            }),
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
        let input_stride = self.conv.width() * SQUARES * QUAD;
        let sum_stride = self.hidden_biases.len() * QUAD;
        scratch.flattened.resize(quads * input_stride, V::zeroed());
        scratch.sums.resize(quads * sum_stride, V::zeroed());
        let row_start = |position: usize, stride| position / QUAD * stride + position % QUAD;

        for (position, boards) in features.boards.chunks_mut(features.width).enumerate() {
            self.conv.apply(boards, &mut scratch.planes);
            let row = &mut scratch.flattened[row_start(position, input_stride)..];
            let planes: &[V] = bytemuck::cast_slice(&scratch.planes);
            for (index, &value) in planes.iter().enumerate() {
                row[index * QUAD] = value;
            }
        }
        let input = Quads::new(&mut scratch.flattened, input_stride, QUAD);
        let sums = Quads::new(&mut scratch.sums, sum_stride, QUAD);
        self.hidden.multiply(0, quads, input, sums);

        V::accelerated(
            #[inline(always)]
            || {
                for (position, output) in outputs.iter_mut().enumerate() {
                    let row = &scratch.sums[row_start(position, sum_stride)..];
                    scratch.hidden.clear();
                    for (vector, &bias) in self.hidden_biases.iter().enumerate() {
                        let sum = row[vector * QUAD] + bias;
                        scratch.hidden.push(sum.activate(self.activation));
                    }
                    *output = self.output.output(0, &scratch.hidden);
                }
            },
        );
    }
}
