//! The input of a dense layer: a strip's channels, each square's scaled to the same norm.

use bytemuck::Zeroable;

use super::gemm::{Strip, steps, store_pair};
use crate::backend::cpu::int8::{Int8Input, Sign};
use crate::backend::cpu::simd::{Vector, floats_mut};
use crate::net::RMS_EPSILON;

/// The Euclidean norm of a square's channels. The rest of 16 bits is left for a weight; see
/// [`Accumulators::winograd_inner`](super::gemm::Accumulators::winograd_inner).
pub const SQUARE_NORM: f32 = 20_000.0;

/// Keeps the scale of a square of zeros finite.
const LEAST_SQUARED_NORM: f32 = 1e-20;

pub struct QuantisedInput<V> {
    /// `[step]`. Those past the last input's are left over from before.
    pub steps: Vec<Strip<V>>,
    /// The quantisation step size. It is not finite for a square whose channels are not.
    pub step_sizes: Strip<V>,
    /// The sum of each even step's products with the next, if [`Vector::PREFERS_WINOGRAD_INNER`].
    pub cross_terms: Strip<V>,
    /// Takes the place of `steps` for a layer of 8 bits.
    pub bytes: Int8Input<V>,
}

impl<V: Vector> QuantisedInput<V> {
    pub fn new() -> Self {
        QuantisedInput {
            steps: Vec::new(),
            step_sizes: Zeroable::zeroed(),
            cross_terms: Zeroable::zeroed(),
            bytes: Int8Input::new(),
        }
    }

    #[inline(always)]
    pub fn set<const INT16: bool>(&mut self, channels: &[Strip<V>]) {
        self.scale::<INT16>(channels, LEAST_SQUARED_NORM);
    }

    /// Takes the RMS norm of each square's first `channels`, in [`normalised_step_size`]s. The rest
    /// of `residual` must be zeros.
    #[inline(always)]
    pub fn set_normalised<const INT16: bool>(&mut self, residual: &[Strip<V>], channels: usize) {
        self.scale::<INT16>(residual, channels as f32 * RMS_EPSILON);
    }

    /// [`QuantisedInput::set`] for a layer of 8 bits.
    #[inline(always)]
    pub fn set_bytes(&mut self, channels: &[Strip<V>], sign: Sign) {
        self.bytes.set(channels, sign);
        self.step_sizes = self.bytes.step_sizes;
    }

    /// [`QuantisedInput::set_normalised`] for a layer of 8 bits. Bytes cannot spare the room for a
    /// fixed norm, so the step sizes say how many [`normalised_step_size`]s their 1 stands for.
    #[inline(always)]
    pub fn set_normalised_bytes(&mut self, residual: &[Strip<V>], channels: usize) {
        self.bytes.set(residual, Sign::Any);
        let fixed = fixed_norm_step_sizes(residual, channels as f32 * RMS_EPSILON);
        let own = self.bytes.step_sizes;
        self.step_sizes = [own[0] / fixed[0], own[1] / fixed[1]];
    }

    /// `epsilon` is added to each square's squared norm.
    #[inline(always)]
    fn scale<const INT16: bool>(&mut self, channels: &[Strip<V>], epsilon: f32) {
        let step_sizes = fixed_norm_step_sizes(channels, epsilon);
        let scales = [V::splat(1.0) / step_sizes[0], V::splat(1.0) / step_sizes[1]];
        if self.steps.len() < channels.len() {
            self.steps.resize(channels.len(), Zeroable::zeroed());
        }
        let mut cross_terms = [V::zero(); 2];
        let stored = self.steps.chunks_exact_mut(steps::<INT16>(4));
        for ([a, b, c, d], to) in channels.as_chunks::<4>().0.iter().zip(stored) {
            for half in 0..2 {
                store_pair::<V, INT16>(to, 0, half, [a[half], b[half]], [scales[half]; 2]);
                store_pair::<V, INT16>(to, 1, half, [c[half], d[half]], [scales[half]; 2]);
                if INT16 && V::PREFERS_WINOGRAD_INNER {
                    cross_terms[half] =
                        to[0][half].add_pair_products(to[1][half], cross_terms[half]);
                }
            }
        }
        self.step_sizes = step_sizes;
        self.cross_terms = cross_terms;
    }
}

/// What a 1 from [`QuantisedInput::set_normalised`] stands for.
pub fn normalised_step_size(channels: usize) -> f32 {
    (channels as f32).sqrt() / SQUARE_NORM
}

/// The step sizes that give each square a norm of [`SQUARE_NORM`].
#[inline(always)]
fn fixed_norm_step_sizes<V: Vector>(channels: &[Strip<V>], epsilon: f32) -> Strip<V> {
    let mut step_sizes = squared_norms(channels);
    for lane in floats_mut(&mut step_sizes) {
        *lane = (*lane + epsilon).sqrt() * SQUARE_NORM.recip();
    }
    step_sizes
}

/// Each square's sum of squared channels.
#[inline(always)]
fn squared_norms<V: Vector>(channels: &[Strip<V>]) -> Strip<V> {
    // Independent sums hide the latency of each addition.
    let mut sums = [[V::zero(); 2]; 4];
    for strips in channels.as_chunks::<4>().0 {
        for (part, strip) in strips.iter().enumerate() {
            let sum = &mut sums[part];
            for half in 0..2 {
                sum[half] = strip[half].mul_add(strip[half], sum[half]);
            }
        }
    }
    let [a, b, c, d] = sums;
    [(a[0] + b[0]) + (c[0] + d[0]), (a[1] + b[1]) + (c[1] + d[1])]
}
