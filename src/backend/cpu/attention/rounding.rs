//! Operands as 16-bit integers, which some CPUs multiply twice as fast as floats.
//!
//! Each token and each row of weights is scaled to the same length, so that neither an element
//! nor, by the Cauchy-Schwarz inequality, a sum of products can overflow. The error is about that
//! of half precision.

use super::strips::{Strip, Tokens};
use crate::backend::cpu::simd::{Vector, dot, floats, floats_mut};

const LENGTH: f32 = 32_700.0;

/// What an integer stands for in a row with this sum of squares. A NaN stays one.
#[inline(always)]
fn unit(squares: f32) -> f32 {
    (squares + 1e-24).sqrt() / LENGTH
}

/// Tokens with their channels in pairs.
pub struct Rounded<V> {
    pub pairs: Tokens<V>,
    /// Each token's unit.
    pub units: Vec<Strip<V>>,
}

impl<V> Default for Rounded<V> {
    fn default() -> Self {
        Rounded {
            pairs: Tokens::default(),
            units: Vec::new(),
        }
    }
}

impl<V: Vector> Rounded<V> {
    pub fn set(&mut self, tokens: &Tokens<V>) {
        self.pairs
            .reshape(tokens.tokens(), tokens.width.div_ceil(2));
        self.units.clear();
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
                    let mut units = [squares[0][0] + squares[1][0], squares[0][1] + squares[1][1]];
                    for lane in floats_mut(&mut units) {
                        *lane = unit(*lane);
                    }
                    let scales = [V::splat(1.0) / units[0], V::splat(1.0) / units[1]];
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
                    self.units.push(units);
                }
            },
        );
    }
}

/// Rounds `row` into the start of `pairs`, and returns its unit.
#[inline(always)]
pub fn round_row<V: Vector>(row: &[V], pairs: &mut [f32]) -> f32 {
    // Adding this rounds to an integer, and leaves it in the lowest bits.
    const ROUNDER: f32 = (3 << 22) as f32;
    let unit = unit(dot(row, row).sum());
    let scale = unit.recip();
    for (integer, value) in bytemuck::cast_slice_mut::<_, u16>(pairs)
        .iter_mut()
        .zip(floats(row))
    {
        *integer = (value * scale + ROUNDER).to_bits() as u16;
    }
    unit
}
