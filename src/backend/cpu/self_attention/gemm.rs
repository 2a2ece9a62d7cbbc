//! The GEMM micro-kernel for activations whose lanes are squares, and its operands.
//!
//! With `INT16`, an element of either operand is a pair of 16-bit integers, so the depth takes half
//! as many steps. Without it, elements are floats with the same scales, and nothing is rounded.

pub use crate::backend::cpu::simd::Strip;
use crate::backend::cpu::simd::Vector;

/// The rows of A that the micro-kernel multiplies at a time.
pub const ROWS: usize = 4;

/// Depths are padded to a multiple of this: the four unrolled steps, of two channels each.
pub const DEPTH_UNIT: usize = 8;

/// The bound on an element of queries, keys, values and attention weights. It leaves room for
/// rounding below 2¹⁵.
pub const FULL_SCALE: f32 = 32_000.0;

/// The steps that `channels` take.
#[inline(always)]
pub const fn steps<const INT16: bool>(channels: usize) -> usize {
    if INT16 { channels / 2 } else { channels }
}

/// The accumulators that the micro-kernel keeps in registers.
pub struct Accumulators<V, const INT16: bool>([Strip<V>; ROWS]);

impl<V: Vector, const INT16: bool> Accumulators<V, INT16> {
    #[inline(always)]
    pub fn new() -> Self {
        Accumulators([[V::zero(); 2]; ROWS])
    }

    /// Adds `a[row * row_stride + step * step_stride] * b[step]` for each row, over all steps.
    /// These must be a multiple of four.
    #[inline(always)]
    pub fn add(&mut self, a: &[f32], row_stride: usize, step_stride: usize, b: &[Strip<V>]) {
        let (fours, rest) = b.as_chunks::<4>();
        debug_assert!(rest.is_empty());
        assert!((ROWS - 1) * row_stride + b.len() * step_stride < a.len() + step_stride);
        let mut column = a.as_ptr();
        for strips in fours {
            // SAFETY: the last row's last step was asserted to lie in `a`.
            unsafe {
                // The compiler does not unroll this by itself.
                self.step(column, row_stride, strips[0]);
                self.step(column.add(step_stride), row_stride, strips[1]);
                self.step(column.add(2 * step_stride), row_stride, strips[2]);
                self.step(column.add(3 * step_stride), row_stride, strips[3]);
            }
            column = column.wrapping_add(4 * step_stride);
        }
    }

    /// # Safety
    ///
    /// `column` must start [`ROWS`] elements that are `row_stride` apart.
    #[inline(always)]
    unsafe fn step(&mut self, column: *const f32, row_stride: usize, strip: Strip<V>) {
        for (row, acc) in self.0.iter_mut().enumerate() {
            // SAFETY: the caller guarantees this row.
            let value = V::splat(unsafe { *column.add(row * row_stride) });
            *acc = if INT16 {
                value.add_strip_products(strip, *acc)
            } else {
                [
                    value.mul_add_in_order(strip[0], acc[0]),
                    value.mul_add_in_order(strip[1], acc[1]),
                ]
            };
        }
    }

    /// The sums of [`Accumulators::add`] for integers, by Winograd's inner product
    /// (1968):
    ///
    /// ```text
    /// a₀b₀ + a₁b₁ = (b₀ + a₁)(b₁ + a₀) - a₀a₁ - b₀b₁
    /// ```
    ///
    /// `row_terms` and `square_terms` are the sums of `a₀a₁`, negated, and of `b₀b₁`. The
    /// accumulators may wrap around on the way, but each of `a` plus one of `b` must fit 16 bits.
    #[inline(always)]
    pub fn winograd_inner(
        a: &[[f32; ROWS]],
        row_terms: [i32; ROWS],
        b: &[Strip<V>],
        square_terms: Strip<V>,
    ) -> Self {
        let mut acc = [square_terms; ROWS];
        for (row, acc) in acc.iter_mut().enumerate() {
            let term = V::splat(bytemuck::cast(row_terms[row]));
            *acc = [
                term.subtract_integers(acc[0]),
                term.subtract_integers(acc[1]),
            ];
        }
        let (a, b) = (a.as_chunks::<4>().0, b.as_chunks::<4>().0);
        let b = &b[..a.len()];
        for (four, a) in a.iter().enumerate() {
            let b = &b[four];
            for step in [0, 2] {
                let strips = [b[step], b[step + 1]];
                for (row, acc) in acc.iter_mut().enumerate() {
                    let weights = [V::splat(a[step][row]), V::splat(a[step + 1][row])];
                    *acc = V::add_winograd_inner(weights, strips, *acc);
                }
            }
        }
        Accumulators(acc)
    }

    /// The sums as floats.
    #[inline(always)]
    pub fn finish(mut self) -> [Strip<V>; ROWS] {
        if INT16 {
            for acc in &mut self.0 {
                *acc = [acc[0].integers(), acc[1].integers()];
            }
        }
        self.0
    }
}

/// Scales two vectors and stores them as pair `index` of an operand: in one element, or as floats
/// in two. `half` is their place in the strip.
#[inline(always)]
pub fn store_pair<V: Vector, const INT16: bool>(
    operand: &mut [Strip<V>],
    index: usize,
    half: usize,
    [low, high]: [V; 2],
    scales: [V; 2],
) {
    if INT16 {
        operand[index][half] = low
            .rounded(scales[0])
            .join_low_bits(high.rounded(scales[1]));
    } else {
        operand[2 * index][half] = low * scales[0];
        operand[2 * index + 1][half] = high * scales[1];
    }
}
