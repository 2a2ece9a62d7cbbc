//! The second half of an attention layer: `x += W2 relu(W1 rmsnorm(x) + b1)² + b2`.

use super::gemm::{ROWS, Strip};
use super::linear::{Linear, norm};
use super::operand::{QuantisedInput, normalised_step_size};
use crate::backend::cpu::Quantisation;
use crate::backend::cpu::int8::Sign;
use crate::backend::cpu::simd::Vector;
use crate::net::Dense;

pub struct PackedFeedForward {
    channels: usize,
    expand: Linear,
    contract: Linear,
}

impl PackedFeedForward {
    pub fn new(expand: &Dense, contract: &Dense, quantisation: Quantisation) -> Self {
        let [expand, contract] = &balanced(expand, contract);
        PackedFeedForward {
            channels: expand.inputs,
            expand: Linear::from_dense(expand, quantisation, Sign::Any)
                .scaled(normalised_step_size(expand.inputs)),
            contract: Linear::from_dense(contract, quantisation, Sign::NonNegative),
        }
    }

    /// The hidden channels, with their padding.
    pub fn width(&self) -> usize {
        self.expand.outputs()
    }

    /// Runs one strip in place.
    #[inline(always)]
    pub fn run<V: Vector, const INT16: bool>(
        &self,
        residual: &mut [Strip<V>],
        hidden: &mut [Strip<V>],
        operand: &mut QuantisedInput<V>,
    ) {
        let hidden = &mut hidden[..self.width()];
        let tiles = hidden.as_chunks_mut::<ROWS>().0;
        self.expand
            .normalise::<V, INT16>(residual, self.channels, operand);
        self.expand.for_each_tile::<V, INT16>(
            operand,
            #[inline(always)]
            |tile, sums, affine| {
                let rows = &mut tiles[tile];
                for row in 0..ROWS {
                    for half in 0..2 {
                        let value = sums[row][half]
                            .scale_add(affine.step_sizes[row], V::splat(affine.biases[row]));
                        rows[row][half] = value.at_least(V::zero()) * value;
                    }
                }
            },
        );
        self.contract.add_to::<V, INT16>(hidden, operand, residual);
    }
}

/// The same function, with each hidden channel rescaled so that its usual size equals the norm of
/// its outgoing weights. A channel that is large but counts for little then leaves the others their
/// precision. This is exact, because `relu(s x)² = s² relu(x)²`.
fn balanced(expand: &Dense, contract: &Dense) -> [Dense; 2] {
    let (mut expand, mut contract) = (expand.clone(), contract.clone());
    let rows = expand.weights.chunks_mut(expand.inputs);
    for (channel, (row, bias)) in rows.zip(&mut expand.biases).enumerate() {
        let column = contract.weights[channel..].iter().step_by(contract.inputs);
        let outgoing = norm(&column.copied().collect::<Vec<_>>()).max(1e-6);
        let size = (norm(row) + bias.max(0.0)).max(1e-3).powi(2);
        let factor = (outgoing / size).powf(0.25);
        row.iter_mut().for_each(|weight| *weight *= factor);
        *bias *= factor;
        let column = contract.weights[channel..]
            .iter_mut()
            .step_by(contract.inputs);
        column.for_each(|weight| *weight /= factor * factor);
    }
    [expand, contract]
}
