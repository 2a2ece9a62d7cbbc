//! Weights in the order in which the fused kernels load them.

use half::f16;

use crate::backend::BackendError;
use crate::backend::opencl::plan::{PlanArg, Planner};
use crate::backend::opencl::source::{a_fragment_order, convolution_order};
use crate::backend::opencl::weights::{OPEN_GATE, conv_weight, dense_weight, extended};
use crate::net::{Block, Conv};

/// Weights and biases for the tensor cores.
#[derive(Default)]
pub struct PackedWeights {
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
