//! The softmax over keys, for a strip of queries.

use super::gemm::{FULL_SCALE, Strip};
use crate::backend::cpu::simd::Vector;
use crate::net::SQUARES;

/// Turns base-2 `logits`, whose greatest are `maxima`, into weights that sum to [`FULL_SCALE`].
///
/// With `INT16`, each key in a strip's first vector is paired with the same lane of its second.
#[inline(always)]
pub fn softmax<V: Vector, const INT16: bool>(
    logits: &mut [Strip<V>; SQUARES],
    maxima: Strip<V>,
    operand: &mut [Strip<V>; SQUARES],
) {
    let mut scales = [V::zero(); 2];
    for half in 0..2 {
        let power = ShiftedPower::new(maxima[half]);
        let mut sums = [V::zero(); 2];
        for keys in logits.as_chunks_mut::<2>().0 {
            for (parity, key) in keys.iter_mut().enumerate() {
                key[half] = power.of::<INT16>(key[half]);
                sums[parity] = sums[parity] + key[half];
            }
        }
        scales[half] = V::splat(FULL_SCALE) / (sums[0] + sums[1]);
    }
    if INT16 {
        let strips = logits.chunks_exact(2 * V::LANES);
        for (keys, pairs) in strips.zip(operand.chunks_exact_mut(V::LANES)) {
            for (lane, pair) in pairs.iter_mut().enumerate() {
                for half in 0..2 {
                    pair[half] =
                        keys[lane][half].pair_with(keys[V::LANES + lane][half], scales[half]);
                }
            }
        }
    } else {
        for (key, weight) in logits.iter().zip(operand) {
            *weight = [key[0] * scales[0], key[1] * scales[1]];
        }
    }
}

/// As [`softmax`] with `INT16`, in one pass and with powers up to 6% too large. Returns the factors that
/// would make the weights sum to [`FULL_SCALE`].
///
/// A logit in fixed point, shifted into a float's exponent and fraction, is its power, interpolated
/// linearly between the integers (Schraudolph, 1999).
#[inline(always)]
pub fn coarse_softmax<V: Vector>(
    logits: &[Strip<V>; SQUARES],
    maxima: Strip<V>,
    operand: &mut [Strip<V>; SQUARES],
) -> Strip<V> {
    // The greatest weight is 2 to this power, so 64 products with a value fit 32 bits.
    const PEAK: f32 = 10.0;
    // Adding this leaves 9 bits of the fraction and the biased exponent in the lowest bits.
    const ROUNDER: f32 = (3 << 13) as f32 + 127.0 + PEAK;
    let mut factors = [V::zero(); 2];
    for half in 0..2 {
        let floor = maxima[half] - V::splat(40.0);
        let rounder = V::splat(ROUNDER) - maxima[half];
        let mut sums = [V::zero(); 2];
        for (strip, keys) in logits.chunks_exact(2 * V::LANES).enumerate() {
            for lane in 0..V::LANES {
                let mut powers = [keys[lane][half], keys[V::LANES + lane][half]];
                for (power, sum) in powers.iter_mut().zip(&mut sums) {
                    *power = (power.at_least(floor) + rounder).shift_left(23 - 9);
                    *sum = *sum + *power;
                }
                operand[strip * V::LANES + lane][half] =
                    powers[0].pair_with(powers[1], V::splat(1.0));
            }
        }
        factors[half] = V::splat(FULL_SCALE) / (sums[0] + sums[1]);
    }
    factors
}

/// Computes `2^(x - n)`, where `n` is a peak rounded to an integer.
struct ShiftedPower<V> {
    /// Lower arguments count as this one, so that no result is subnormal.
    floor: V,
    /// Adding this rounds to an integer, and leaves the biased exponent in the lowest bits.
    rounder: V,
}

impl<V: Vector> ShiftedPower<V> {
    #[inline(always)]
    fn new(peak: V) -> Self {
        ShiftedPower {
            floor: peak - V::splat(40.0),
            rounder: V::splat((3 << 22) as f32 + 127.0) - peak,
        }
    }

    /// The relative error is below 3e-7, or with `COARSE` below 8e-5.
    #[inline(always)]
    fn of<const COARSE: bool>(&self, x: V) -> V {
        // Polynomials for 2^x between -1/2 and 1/2, highest power first: minimax, and Taylor's.
        const CUBIC: [f32; 4] = [0.055_171_67, 0.242_611_12, 0.693_261, 0.999_928_1];
        const SEXTIC: [f32; 7] = [
            1.540_353e-4,
            1.333_355_8e-3,
            9.618_129e-3,
            5.550_411e-2,
            0.240_226_5,
            std::f32::consts::LN_2,
            1.0,
        ];
        let coefficients: &[f32] = if COARSE { &CUBIC } else { &SEXTIC };
        let x = x.at_least(self.floor);
        let rounded = x + self.rounder;
        let fraction = x - (rounded - self.rounder);
        let mut series = V::splat(coefficients[0]);
        for &coefficient in &coefficients[1..] {
            series = series.mul_add(fraction, V::splat(coefficient));
        }
        series * rounded.shift_into_exponent()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::cpu::simd::{Portable, floats};

    #[test]
    fn the_coarse_softmax_is_within_seven_percent_below_any_peak() {
        for peak in [-3000.2_f32, -0.4, 0.0, 17.7, 900.1] {
            let logit = |key: usize| peak - (key as f32 * 0.11).powi(3);
            let logits = std::array::from_fn(|key| [Portable::splat(logit(key)); 2]);
            let mut operand = logits;
            let factors = coarse_softmax::<Portable>(&logits, logits[0], &mut operand);
            let total: f32 = (0..SQUARES).map(|key| (logit(key) - peak).exp2()).sum();
            for key in 0..SQUARES {
                let pair: [i16; 2] = bytemuck::cast(floats(&operand[key / 16 * 8 + key % 8])[0]);
                let weight = f32::from(pair[key / 8 % 2]) * floats(&factors)[0] / FULL_SCALE;
                let exact = (logit(key) - peak).exp2() / total;
                assert!(
                    (weight - exact).abs() < 0.07 * exact + 1e-4,
                    "{key} at {peak}"
                );
            }
        }
    }

    #[test]
    fn powers_keep_their_error_bounds_below_any_peak() {
        for peak in [-3000.2_f32, -0.4, 0.0, 17.7, 900.1] {
            let power = ShiftedPower::<Portable>::new(Portable::splat(peak));
            for step in 0..6000 {
                let x = peak - step as f32 * 0.01;
                let exact = (f64::from(x.max(peak - 40.0)) - f64::from(peak.round())).exp2();
                let error =
                    |actual: Portable| (f64::from(floats(&[actual])[0]) / exact - 1.0).abs();
                assert!(error(power.of::<false>(Portable::splat(x))) < 3e-7, "{x}");
                assert!(error(power.of::<true>(Portable::splat(x))) < 8e-5, "{x}");
            }
        }
    }
}
