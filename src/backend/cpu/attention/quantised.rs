//! Operands quantised to 16-bit integers, which some CPUs multiply twice as fast as floats.
//!
//! Each token and each row of weights is scaled to the same length, so that neither an element
//! nor, by the Cauchy-Schwarz inequality, a sum of products can overflow. The error is about that
//! of fp16.

use super::strips::{Strip, Tokens};
use crate::backend::cpu::simd::{Vector, dot, floats, floats_mut};

const LENGTH: f32 = 32_700.0;

/// The quantisation step size of a row with this sum of squares. A NaN stays one.
#[inline(always)]
fn step_size(squares: f32) -> f32 {
    (squares + 1e-24).sqrt() / LENGTH
}

/// Tokens with their channels in pairs.
pub struct QuantisedTokens<V> {
    pub pairs: Tokens<V>,
    /// Each token's step size.
    pub step_sizes: Vec<Strip<V>>,
}

impl<V> Default for QuantisedTokens<V> {
    fn default() -> Self {
        QuantisedTokens {
            pairs: Tokens::default(),
            step_sizes: Vec::new(),
        }
    }
}

impl<V: Vector> QuantisedTokens<V> {
    pub fn set(&mut self, tokens: &Tokens<V>) {
        self.pairs
            .reshape(tokens.tokens(), tokens.width.div_ceil(2));
        self.step_sizes.clear();
        V::accelerated(
            #[inline(always)]
            || {
                for token in (0..tokens.tokens()).step_by(Tokens::<V>::LANES) {
                    let (twos, odd) = tokens.strip(token).as_chunks::<2>();
                    let last = odd.first().map(|&strip| [strip, [V::zero(); 2]]);
                    let mut squares = [[V::zero(); 2]; 2];
                    for two in twos.iter().chain(&last) {
                        for at in 0..4 {
                            let value = two[at / 2][at % 2];
                            squares[at / 2][at % 2] = value.mul_add(value, squares[at / 2][at % 2]);
                        }
                    }
                    let mut step_sizes =
                        [squares[0][0] + squares[1][0], squares[0][1] + squares[1][1]];
                    for lane in floats_mut(&mut step_sizes) {
                        *lane = step_size(*lane);
                    }
                    let scales = [V::splat(1.0) / step_sizes[0], V::splat(1.0) / step_sizes[1]];
                    for (pair, [low, high]) in self
                        .pairs
                        .strip_mut(token)
                        .iter_mut()
                        .zip(twos.iter().chain(&last))
                    {
                        for half in 0..2 {
                            pair[half] = low[half].pair_with(high[half], scales[half]);
                        }
                    }
                    self.step_sizes.push(step_sizes);
                }
            },
        );
    }
}

/// Rounds `row` into the start of `pairs`, and returns its step size.
#[inline(always)]
pub fn quantise_row<V: Vector>(row: &[V], pairs: &mut [f32]) -> f32 {
    // Adding this rounds to an integer, and leaves it in the lowest bits.
    const ROUNDER: f32 = (3 << 22) as f32;
    let step_size = step_size(dot(row, row).sum());
    let scale = step_size.recip();
    for (integer, value) in bytemuck::cast_slice_mut::<_, u16>(pairs)
        .iter_mut()
        .zip(floats(row))
    {
        *integer = (value * scale + ROUNDER).to_bits() as u16;
    }
    step_size
}
