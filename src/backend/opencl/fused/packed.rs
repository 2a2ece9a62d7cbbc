//! Weights in the order in which the fused kernels load them.

use half::f16;

use crate::backend::BackendError;
use crate::backend::opencl::plan::{PlanArg, Planner};
use crate::backend::opencl::source::{a_fragment_order, convolution_order};
use crate::backend::opencl::weights::{OPEN_GATE, conv_weight, dense_weight, extended};
use crate::net::{Block, Conv, Dense, int8_scales, to_int8};

/// Weights and biases for the tensor cores.
#[derive(Default)]
pub struct PackedWeights {
    /// In an int8 layer, each holds two bytes instead.
    pub weights: Vec<f16>,
    pub biases: Vec<f32>,
}

impl PackedWeights {
    /// Appends the A fragment whose corner is at 16 times `[row, column]` of `weight`.
    pub fn push(&mut self, [row, column]: [usize; 2], weight: impl Fn(usize, usize) -> f32) {
        let weights =
            a_fragment_order().map(|[down, across]| weight(row * 16 + down, column * 16 + across));
        self.weights.extend(weights.map(f16::from_f32));
    }

    /// Appends one tile's part of a GEMM that is `depth` deep.
    pub fn push_steps(&mut self, tile: usize, depth: usize, weight: impl Fn(usize, usize) -> f32) {
        for step in 0..depth / 16 {
            self.push([tile, step], &weight);
        }
    }

    /// Appends the int8 fragment of a tile's 32 inputs from `32 * step`, in the order of
    /// `kernels/hybrid/int8/quantise.cl`. Each weight is divided by its output's scale.
    fn push_int8(
        &mut self,
        [tile, step]: [usize; 2],
        scales: &[f32],
        weight: impl Fn(usize, usize) -> f32,
    ) {
        let pair = |[down, across]: [usize; 2]| {
            let (row, first) = (tile * 16 + down, step * 32 + across / 8 * 16 + across % 8);
            let byte = |column| to_int8(weight(row, column), scales[row]) as u8;
            f16::from_le_bytes([byte(first), byte(first + 8)])
        };
        self.weights.extend(a_fragment_order().map(pair));
    }

    /// [`PackedWeights::push_steps`] in int8, for a dense layer with these [`int8_scales`].
    pub fn push_int8_steps(&mut self, tile: usize, depth: usize, dense: &Dense, scales: &[f32]) {
        for step in 0..depth / 32 {
            self.push_int8([tile, step], scales, |row, column| {
                dense_weight(dense, row, column)
            });
        }
    }

    /// Appends a convolution of `channels` inputs and outputs in int8. Its scales follow its biases.
    pub fn push_int8_conv(&mut self, conv: &Conv, channels: usize) {
        let scales = extended(&int8_scales(&conv.weights, conv.outputs), channels);
        for [tile, step, tap] in convolution_order(channels, channels / 2, conv.side) {
            self.push_int8([tile, step], &scales, |row, column| {
                conv_weight(conv, row, column, tap)
            });
        }
        self.biases.extend(extended(&conv.biases, channels));
        self.biases.extend(scales);
    }

    /// Appends a convolution, padded to `outputs` by `inputs`. `input` renumbers channels.
    pub fn push_conv(
        &mut self,
        conv: &Conv,
        [outputs, inputs]: [usize; 2],
        input: impl Fn(usize) -> usize,
    ) {
        for [tile, chunk, tap] in convolution_order(outputs, inputs, conv.side) {
            self.push([tile, chunk], |row, column| {
                conv_weight(conv, row, input(column), tap)
            });
        }
        self.biases.extend(extended(&conv.biases, outputs));
    }

    pub fn upload(&self, planner: &Planner) -> Result<[PlanArg; 2], BackendError> {
        Ok([
            planner.upload(&self.weights)?,
            planner.upload(&self.biases)?,
        ])
    }
}

/// The SE units of `blocks`, as `kernels/tower_layers.cl` lays them out.
pub fn pack_excitation<'a>(
    blocks: impl IntoIterator<Item = &'a Block>,
    channels: usize,
    squeezed: usize,
) -> PackedWeights {
    let mut packed = PackedWeights::default();
    for block in blocks {
        let real = block.second.outputs;
        let Some(se) = &block.se else {
            packed
                .weights
                .extend(vec![f16::ZERO; 3 * channels * squeezed]);
            packed.biases.extend(
                [
                    vec![0.0; squeezed],
                    vec![OPEN_GATE; channels],
                    vec![0.0; channels],
                ]
                .concat(),
            );
            continue;
        };
        for tile in 0..channels / 16 {
            for unit in 0..squeezed / 16 {
                packed.push([unit, tile], |row, column| {
                    dense_weight(&se.squeeze, row, column)
                });
            }
            for first in [0, real] {
                let output = |row| if row < real { first + row } else { usize::MAX };
                for unit in 0..squeezed / 16 {
                    packed.push([tile, unit], |row, column| {
                        dense_weight(&se.excite, output(row), column)
                    });
                }
            }
        }
        packed.biases.extend(extended(&se.squeeze.biases, squeezed));
        packed.biases.extend(
            se.excite
                .biases
                .chunks(real)
                .flat_map(|half| extended(half, channels)),
        );
    }
    packed
}
