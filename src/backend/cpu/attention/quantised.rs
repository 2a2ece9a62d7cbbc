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
                    let step_sizes =
                        quantise_strip(tokens.strip(token), self.pairs.strip_mut(token));
                    self.step_sizes.push(step_sizes);
                }
            },
        );
    }
}

/// Rounds a strip's channels into the start of `pairs`, and returns its tokens' step sizes.
#[inline(always)]
pub fn quantise_strip<V: Vector>(channels: &[Strip<V>], pairs: &mut [Strip<V>]) -> Strip<V> {
    let (twos, odd) = channels.as_chunks::<2>();
    let last = [
        odd.first().copied().unwrap_or([V::zero(); 2]),
        [V::zero(); 2],
    ];
    let mut squares = [[last[0][0] * last[0][0], last[0][1] * last[0][1]], last[1]];
    for two in twos {
        for at in 0..4 {
            let value = two[at / 2][at % 2];
            squares[at / 2][at % 2] = value.mul_add(value, squares[at / 2][at % 2]);
        }
    }
    let mut step_sizes = [squares[0][0] + squares[1][0], squares[0][1] + squares[1][1]];
    for lane in floats_mut(&mut step_sizes) {
        *lane = step_size(*lane);
    }
    let scales = [V::splat(1.0) / step_sizes[0], V::splat(1.0) / step_sizes[1]];
    for (step, pair) in pairs[..channels.len().div_ceil(2)].iter_mut().enumerate() {
        let [low, high] = twos.get(step).unwrap_or(&last);
        *pair = [
            low[0].pair_with(high[0], scales[0]),
            low[1].pair_with(high[1], scales[1]),
        ];
    }
    step_sizes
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
