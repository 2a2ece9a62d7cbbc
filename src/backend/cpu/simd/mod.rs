//! The vector vocabulary in which the whole backend is written. An instruction set needs only an
//! implementation of [`Vector`].

#[cfg(target_arch = "aarch64")]
mod arm;
mod portable;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::f32::consts::LOG2_E;
use std::ops::{Add, Div, Mul, Sub};

use bytemuck::Pod;

use crate::net::{Activation, Function};
pub use portable::Portable;

/// The side of the matrices that [`Vector::transpose`] takes. It divides the lanes of every vector.
pub const BLOCK: usize = 8;

/// One channel of `2 * V::LANES` neighbouring tokens.
pub type Strip<V> = [V; 2];

/// Code that is generic over the vector.
pub trait Generic {
    type Instance;

    fn instance<V: Vector>() -> Self::Instance;
}

/// An instance for each instruction set that this CPU has, fastest first.
pub fn instances<G: Generic>() -> Vec<G::Instance> {
    let mut all = Vec::new();
    #[cfg(target_arch = "x86_64")]
    all.extend(x86::instances::<G>());
    #[cfg(target_arch = "aarch64")]
    all.extend([G::instance::<arm::Neon>()]);
    all.extend([G::instance::<Portable>()]);
    all
}

/// Neighbouring channels of one square.
///
/// Arithmetic is fast only when it is inlined into [`Vector::accelerated`]. Hence hot code is
/// `#[inline(always)]`, and uses loops where a closure might stay a function of its own.
pub trait Vector:
    Pod
    + Send
    + Sync
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
{
    const NAME: &'static str;
    const LANES: usize = size_of::<Self>() / size_of::<f32>();
    const GEMM_KIND: GemmKind;
    /// Whether one [`Vector::add_winograd_inner`] is faster than two
    /// [`Vector::add_strip_products`]. It takes half as many multiplications.
    const PREFERS_WINOGRAD_INNER: bool = false;
    const BYTE_PRODUCTS: ByteProducts;
    /// The floats of a table for [`Vector::select`]: 4 or 16.
    const TABLE: usize = 4;

    /// Compiles `work` for this instruction set.
    fn accelerated(work: impl FnOnce());

    fn splat(value: f32) -> Self;

    /// `self * factor + addend`
    fn mul_add(self, factor: Self, addend: Self) -> Self;

    /// As [`Vector::mul_add`], but the compiler may not reorder it. The micro-kernel needs every
    /// register, and loads that are moved ahead would push its accumulators out to memory.
    #[inline(always)]
    fn mul_add_in_order(self, factor: Self, addend: Self) -> Self {
        self.mul_add(factor, addend)
    }

    /// Keeps a NaN in `self`.
    fn at_least(self, floor: Self) -> Self;

    /// Keeps a NaN in `self`.
    fn at_most(self, ceiling: Self) -> Self;

    /// Shifts each lane's bits to the left, by less than 32.
    fn shift_left(self, count: u32) -> Self;

    /// Shifts each lane's bits so that the lowest become its exponent.
    #[inline(always)]
    fn shift_into_exponent(self) -> Self {
        self.shift_left(23)
    }

    /// Whether this CPU is faster at [`Vector::add_pair_products`] than at floats.
    fn prefers_int16() -> bool {
        false
    }

    /// Whether this CPU has [`Vector::add_byte_products`].
    fn prefers_int8() -> bool;

    /// Joins the low 16 bits of each lane with those of `high`'s.
    #[inline(always)]
    fn join_low_bits(mut self, high: Self) -> Self {
        for (low, high) in bits(&mut self).iter_mut().zip(bits(&mut { high })) {
            *low = *low & 0xffff | *high << 16;
        }
        self
    }

    /// Scales each lane, and rounds it to an integer that is left in its lowest bits.
    #[inline(always)]
    fn rounded(self, scale: Self) -> Self {
        self.mul_add(scale, Self::splat((3 << 22) as f32))
    }

    /// Scales both vectors, and rounds each lane of them into a pair of 16-bit integers.
    #[inline(always)]
    fn pair_with(self, high: Self, scale: Self) -> Self {
        self.rounded(scale).join_low_bits(high.rounded(scale))
    }

    /// Adds each lane's two products of 16-bit integers to a 32-bit one, and is not reordered.
    #[inline(always)]
    fn add_pair_products(mut self, mut pairs: Self, mut sums: Self) -> Self {
        let operands = bits(&mut self).iter().zip(bits(&mut pairs));
        for (sum, (&left, &mut right)) in bits(&mut sums).iter_mut().zip(operands) {
            let low = i32::from(left as i16) * i32::from(right as i16);
            *sum = sum
                .wrapping_add(low)
                .wrapping_add((left >> 16) * (right >> 16));
        }
        sums
    }

    /// [`Vector::add_pair_products`] with two vectors.
    #[inline(always)]
    fn add_strip_products(self, strip: [Self; 2], sums: [Self; 2]) -> [Self; 2] {
        [
            self.add_pair_products(strip[0], sums[0]),
            self.add_pair_products(strip[1], sums[1]),
        ]
    }

    /// Adds the pair products of `strips[0] + weights[1]` and `strips[1] + weights[0]`. Those two
    /// sums must fit 16 bits.
    #[inline(always)]
    fn add_winograd_inner(
        weights: [Self; 2],
        mut strips: [[Self; 2]; 2],
        sums: [Self; 2],
    ) -> [Self; 2] {
        for (strip, weight) in strips.iter_mut().zip([weights[1], weights[0]]) {
            let terms: &[i16] = bytemuck::cast_slice(std::slice::from_ref(&weight));
            let values: &mut [i16] = bytemuck::cast_slice_mut(strip);
            for (value, &term) in values.iter_mut().zip(terms.iter().cycle()) {
                *value = value.wrapping_add(term);
            }
        }
        [
            strips[0][0].add_pair_products(strips[1][0], sums[0]),
            strips[0][1].add_pair_products(strips[1][1], sums[1]),
        ]
    }

    /// Turns unsigned bytes into what [`Vector::add_byte_products`] takes as activations.
    #[inline(always)]
    fn activation_bytes(mut self) -> Self {
        if Self::BYTE_PRODUCTS == ByteProducts::Signed {
            for lane in bits(&mut self) {
                *lane ^= 0x8080_8080_u32.cast_signed();
            }
        }
        self
    }

    /// Adds each lane's four products of an activation and a signed weight to `sums`, as
    /// [`Vector::BYTE_PRODUCTS`] says. It is not reordered. Only tests run this plain version,
    /// which would take minutes to compile if it were inlined.
    #[inline(never)]
    fn add_byte_products(mut self, mut weights: Self, mut sums: Self) -> Self {
        let operands = bits(&mut self).iter().zip(bits(&mut weights));
        for (sum, (&activations, &mut weights)) in bits(&mut sums).iter_mut().zip(operands) {
            *sum = Self::BYTE_PRODUCTS.add(activations, weights, *sum);
        }
        sums
    }

    /// Subtracts lanes that hold 32-bit integers, and wraps around.
    #[inline(always)]
    fn subtract_integers(mut self, mut other: Self) -> Self {
        for (lane, other) in bits(&mut self).iter_mut().zip(bits(&mut other)) {
            *lane = lane.wrapping_sub(*other);
        }
        self
    }

    /// Turns lanes that hold 32-bit integers into floats.
    #[inline(always)]
    fn integers(mut self) -> Self {
        for lane in bits(&mut self) {
            *lane = (*lane as f32).to_bits().cast_signed();
        }
        self
    }

    /// Shifts each lane's bits to the right, by less than 32.
    #[inline(always)]
    fn shift_right(mut self, count: u32) -> Self {
        for lane in bits(&mut self) {
            *lane = (lane.cast_unsigned() >> count).cast_signed();
        }
        self
    }

    /// Looks the lowest bits of each lane of `indices` up in a table of [`Vector::TABLE`] floats,
    /// which `self` must repeat along its lanes.
    #[inline(always)]
    fn select(mut self, mut indices: Self) -> Self {
        let table = bits(&mut self);
        for lane in bits(&mut indices) {
            *lane = table[*lane as usize % Self::TABLE];
        }
        indices
    }

    /// Transposes a matrix of [`BLOCK`] x [`BLOCK`] floats. The strides are those of the rows.
    #[inline(always)]
    fn transpose(from: &[f32], from_stride: usize, to: &mut [f32], to_stride: usize) {
        for row in 0..BLOCK {
            for column in 0..BLOCK {
                to[column * to_stride + row] = from[row * from_stride + column];
            }
        }
    }

    /// The first floats of a slice, which need not be aligned.
    #[inline(always)]
    fn load(floats: &[f32]) -> Self {
        bytemuck::pod_read_unaligned(bytemuck::cast_slice(&floats[..Self::LANES]))
    }

    #[inline(always)]
    fn zero() -> Self {
        Self::splat(0.0)
    }

    /// `self * factor + addend`
    #[inline(always)]
    fn scale_add(self, factor: f32, addend: Self) -> Self {
        self.mul_add(Self::splat(factor), addend)
    }

    #[inline(always)]
    fn sum(self) -> f32 {
        // Four sums at a time are one instruction.
        let mut sums = [0.0; 4];
        for four in floats(&[self]).as_chunks::<4>().0 {
            for lane in 0..4 {
                sums[lane] += four[lane];
            }
        }
        (sums[0] + sums[2]) + (sums[1] + sums[3])
    }

    /// Has a relative error below 3e-7. The argument is clamped to ±40, so that the result's
    /// square is neither infinite nor subnormal.
    #[inline(always)]
    fn exp(self) -> Self {
        // Adding this rounds to an integer, and leaves its biased exponent in the lowest bits.
        const ROUNDER: f32 = (3 << 22) as f32 + 127.0;
        // ln 2 in two parts, of which the first has few enough bits for an exact product.
        const LN_2_HIGH: f32 = 355.0 / 512.0;
        const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;

        let power = self.at_least(Self::splat(-40.0)).at_most(Self::splat(40.0));
        let rounded = power.scale_add(LOG2_E, Self::splat(ROUNDER));
        let twos = rounded - Self::splat(ROUNDER);
        let rest = twos.scale_add(-LN_2_LOW, twos.scale_add(-LN_2_HIGH, power));
        let mut series = Self::splat(1.0 / 720.0);
        for factorial in [120.0, 24.0, 6.0, 2.0, 1.0, 1.0] {
            series = series.mul_add(rest, Self::splat(1.0 / factorial));
        }
        series * rounded.shift_into_exponent()
    }

    #[inline(always)]
    fn sigmoid(self) -> Self {
        let growth = self.exp();
        growth / (growth + Self::splat(1.0))
    }

    #[inline(always)]
    fn selu(self) -> Self {
        let negative = self.at_most(Self::zero()).exp() - Self::splat(1.0);
        negative.scale_add(1.673_263_2, self.at_least(Self::zero())) * Self::splat(1.050_701)
    }

    #[inline(always)]
    fn activate(self, activation: Activation) -> Self {
        match activation {
            Activation::Relu => self.at_least(Self::zero()),
            Activation::Mish => {
                // tanh(ln(1 + e)) = n / (n + 2), where n = e (e + 2).
                let (growth, two) = (self.exp(), Self::splat(2.0));
                let numerator = growth * (growth + two);
                self * (numerator / (numerator + two))
            }
        }
    }

    #[inline(always)]
    fn apply(self, function: Function) -> Self {
        match function {
            Function::Linear => self,
            Function::Relu => self.activate(Activation::Relu),
            Function::Mish => self.activate(Activation::Mish),
            Function::Selu => self.selu(),
            Function::Swish => self * self.sigmoid(),
            Function::ReluSquared => self.at_least(Self::zero()) * self,
            Function::Tanh => (self + self).sigmoid().scale_add(2.0, Self::splat(-1.0)),
            Function::Sigmoid => self.sigmoid(),
        }
    }
}

/// How an instruction set multiplies bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ByteProducts {
    /// VNNI: activations are unsigned, and a lane is one 32-bit sum.
    Mixed,
    /// Arm: activations are signed, and a lane is one 32-bit sum.
    Signed,
    /// AVX2: activations are unsigned, and a lane is two 16-bit sums. Each takes two products at a
    /// time, whose own sum saturates.
    Pairs,
}

impl ByteProducts {
    /// One lane of [`Vector::add_byte_products`].
    #[inline(always)]
    pub fn add(self, activations: i32, weights: i32, sum: i32) -> i32 {
        let product = |byte: u32| {
            let (activation, weight) = (activations >> (8 * byte), weights >> (8 * byte));
            i32::from(weight as i8)
                * match self {
                    ByteProducts::Signed => i32::from(activation as i8),
                    ByteProducts::Mixed | ByteProducts::Pairs => i32::from(activation as u8),
                }
        };
        let (low, high) = (product(0) + product(1), product(2) + product(3));
        if self != ByteProducts::Pairs {
            return sum.wrapping_add(low + high);
        }
        let add = |sum: i32, pair: i32| sum.wrapping_add(pair.clamp(-0x8000, 0x7fff));
        add(sum, low) & 0xffff | add(sum >> 16, high) << 16
    }
}

/// What multiplies matrices.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GemmKind {
    /// The `matrixmultiply` crate.
    Blas,
    /// The micro-kernel for 16 registers.
    Narrow,
    /// The micro-kernel for 32 registers.
    Wide,
}

#[inline(always)]
pub fn floats<V: Vector>(vectors: &[V]) -> &[f32] {
    bytemuck::cast_slice(vectors)
}

#[inline(always)]
fn bits<V: Vector>(vector: &mut V) -> &mut [i32] {
    bytemuck::cast_slice_mut(std::slice::from_mut(vector))
}

pub fn floats_mut<V: Vector>(vectors: &mut [V]) -> &mut [f32] {
    bytemuck::cast_slice_mut(vectors)
}

/// The vectors that hold `channels` channels. Spare lanes have zero weights, in and out.
pub fn vectors_for<V: Vector>(channels: usize) -> usize {
    channels.div_ceil(V::LANES)
}

/// Lays weights out as vectors, padded with zeros.
pub fn pack<V: Vector>(weights: impl ExactSizeIterator<Item = f32>) -> Vec<V> {
    let mut vectors = zeros(vectors_for::<V>(weights.len()));
    for (lane, weight) in floats_mut(&mut vectors).iter_mut().zip(weights) {
        *lane = flush(weight);
    }
    vectors
}

/// Drops what weight decay leaves of a dead weight: subnormal products are slow on many CPUs.
pub fn flush(weight: f32) -> f32 {
    if weight.abs() < 1e-20 { 0.0 } else { weight }
}

pub fn zeros<T: Pod>(count: usize) -> Vec<T> {
    bytemuck::zeroed_vec(count)
}

#[inline(always)]
pub fn dot<V: Vector>(left: &[V], right: &[V]) -> V {
    // Independent sums hide the latency of each addition.
    let mut sums = [V::zero(); 4];
    let (left, left_rest) = left.as_chunks::<4>();
    let (right, right_rest) = right.as_chunks::<4>();
    for (left, right) in left.iter().zip(right) {
        for part in 0..4 {
            sums[part] = left[part].mul_add(right[part], sums[part]);
        }
    }
    for (left, right) in left_rest.iter().zip(right_rest) {
        sums[0] = left.mul_add(*right, sums[0]);
    }
    (sums[0] + sums[1]) + (sums[2] + sums[3])
}
