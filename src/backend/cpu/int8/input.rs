//! A strip of tokens as bytes.

use super::{LEAST_STEP_SIZE, RUN, RUN_NORM, STEP, Sign};
use crate::backend::cpu::simd::{ByteProducts, Strip, Vector, floats_mut};

pub struct Int8Input<V> {
    /// Those past the last channel's are left over from before, and meet zero weights.
    pub(super) steps: Vec<Strip<V>>,
    /// Each token's quantisation step size.
    pub step_sizes: Strip<V>,
}

impl<V: Vector> Int8Input<V> {
    pub fn new() -> Self {
        Int8Input {
            steps: Vec::new(),
            step_sizes: [V::zero(); 2],
        }
    }

    /// A NaN may be lost here. It lives on in the residual stream that it came from.
    #[inline(always)]
    pub fn set(&mut self, channels: &[Strip<V>], sign: Sign) {
        let length = channels.len().div_ceil(STEP).next_multiple_of(RUN);
        if self.steps.len() < length {
            self.steps.resize(length, [V::zero(); 2]);
        }
        let mut step_sizes = match sign {
            Sign::Any => range_step_sizes::<V, true>(channels),
            Sign::NonNegative => range_step_sizes::<V, false>(channels),
        };
        if V::BYTE_PRODUCTS == ByteProducts::Pairs {
            let norms = greatest_run_norms(channels);
            for half in 0..2 {
                let least = norms[half] * V::splat(RUN_NORM.recip());
                step_sizes[half] = step_sizes[half].at_least(least);
            }
        }
        let scales = [V::splat(1.0) / step_sizes[0], V::splat(1.0) / step_sizes[1]];
        let (fours, rest) = channels.as_chunks::<STEP>();
        let steps = &mut self.steps[..length];
        for (step, four) in fours.iter().enumerate() {
            steps[step] = quantise(four, scales, sign);
        }
        if !rest.is_empty() {
            let mut four = [[V::zero(); 2]; STEP];
            four[..rest.len()].copy_from_slice(rest);
            steps[fours.len()] = quantise(&four, scales, sign);
        }
        self.step_sizes = step_sizes;
    }
}

/// The least step sizes with which all channels fit a byte.
#[inline(always)]
fn range_step_sizes<V: Vector, const SIGNED: bool>(channels: &[Strip<V>]) -> Strip<V> {
    // Independent maxima hide the latency of each comparison.
    let (mut highs, mut lows) = ([[V::zero(); 2]; 2], [[V::zero(); 2]; 2]);
    let (twos, _) = channels.as_chunks::<2>();
    let last = channels[channels.len() - 1];
    for two in twos {
        for at in 0..4 {
            let (part, half) = (at / 2, at % 2);
            highs[part][half] = highs[part][half].at_least(two[part][half]);
            if SIGNED {
                lows[part][half] = lows[part][half].at_most(two[part][half]);
            }
        }
    }
    let unit = V::splat(if SIGNED { 1.0 / 127.0 } else { 1.0 / 255.0 });
    let mut step_sizes = [V::zero(); 2];
    for half in 0..2 {
        let high = highs[0][half].at_least(highs[1][half]);
        let low = lows[0][half].at_most(lows[1][half]);
        let high = high.at_least(last[half]);
        let low = low.at_most(last[half]);
        step_sizes[half] = high
            .at_least(V::zero() - low)
            .mul_add(unit, V::splat(LEAST_STEP_SIZE));
    }
    step_sizes
}

/// The greatest norm of any channels that share a 16-bit sum.
#[inline(always)]
fn greatest_run_norms<V: Vector>(channels: &[Strip<V>]) -> Strip<V> {
    let mut greatest = [V::zero(); 2];
    for run in channels.chunks(RUN * STEP) {
        let mut squares = [[V::zero(); 2]; STEP];
        let (fours, rest) = run.as_chunks::<STEP>();
        for four in fours {
            for at in 0..2 * STEP {
                let (channel, half) = (at / 2, at % 2);
                let value = four[channel][half];
                squares[channel][half] = value.mul_add(value, squares[channel][half]);
            }
        }
        for half in 0..2 {
            // A last, short step counts towards both sums.
            let mut last = V::zero();
            for strip in rest {
                last = strip[half].mul_add(strip[half], last);
            }
            let low = squares[0][half] + squares[1][half];
            let high = squares[2][half] + squares[3][half];
            greatest[half] = greatest[half].at_least(low.at_least(high) + last);
        }
    }
    for lane in floats_mut(&mut greatest) {
        *lane = lane.sqrt();
    }
    greatest
}

/// Scales four channels, and rounds them into the bytes of each lane.
#[inline(always)]
fn quantise<V: Vector>([a, b, c, d]: &[Strip<V>; STEP], scales: Strip<V>, sign: Sign) -> Strip<V> {
    let mut step = [V::zero(); 2];
    for half in 0..2 {
        let low = two_bytes(a[half], b[half], scales[half], sign);
        let high = two_bytes(c[half], d[half], scales[half], sign);
        step[half] = low.join_low_bits(high).activation_bytes();
    }
    step
}

/// Leaves both as unsigned bytes in the low 16 bits.
#[inline(always)]
fn two_bytes<V: Vector>(low: V, high: V, scale: V, sign: Sign) -> V {
    // From 2²³ on, a float is an integer, whose excess over 2²³ is in its lowest bits. All of the
    // multiplication by 256 is exact.
    let rounder = f64::from((1 << 23) + sign.zero_point());
    let high = high.mul_add(scale, V::splat(rounder as f32));
    let shifted = high.scale_add(256.0, V::splat((rounder - f64::from(1u32 << 31)) as f32));
    low.mul_add(scale, shifted)
}
