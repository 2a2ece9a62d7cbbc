//! The micro-kernel: a matrix of scalars times a strip of tokens, accumulated in registers.

use std::hint::black_box;

use super::strips::Strip;
use crate::backend::cpu::simd::{GemmKind, Vector};

/// A matrix whose elements are read one at a time.
#[derive(Clone, Copy)]
pub struct ScalarMatrix<'a> {
    pub values: &'a [f32],
    pub rows: usize,
    pub row_stride: usize,
    pub step_stride: usize,
}

/// Gives `finish` each row and its sum of `a[row][step] * b[step]`, over all steps in order.
/// With `INT16`, each element of both is a pair of 16-bit integers.
///
/// It is to be inlined into [`Vector::accelerated`], where the strides may be constants.
#[inline(always)]
pub fn multiply<V: Vector, const INT16: bool>(
    a: ScalarMatrix,
    b: &[Strip<V>],
    mut finish: impl FnMut(usize, Strip<V>),
) {
    let last = (a.rows - 1) * a.row_stride + (b.len() - 1) * a.step_stride;
    assert!(last < a.values.len());
    let mut tile = [[V::zero(); 2]; 8];
    let mut first = 0;
    while first < a.rows {
        let column = a.values[first * a.row_stride..].as_ptr();
        let kernel = StripKernel::<V, INT16> { a, b };
        // SAFETY: each arm takes no more rows than are left, and their end was asserted.
        let rows = unsafe {
            match a.rows - first {
                8.. if V::GEMM_KIND == GemmKind::Wide => kernel.tile::<8>(column, &mut tile),
                6 | 7 | 9.. if V::GEMM_KIND != GemmKind::Wide => {
                    kernel.tile::<6>(column, &mut tile)
                }
                4.. => kernel.tile::<4>(column, &mut tile),
                _ => kernel.tile::<1>(column, &mut tile),
            }
        };
        // Seen through, this loop's index would keep the sums in memory all along.
        for (row, &sum) in black_box(&tile)[..rows].iter().enumerate() {
            finish(first + row, sum);
        }
        first += rows;
    }
}

struct StripKernel<'a, V, const INT16: bool> {
    a: ScalarMatrix<'a>,
    b: &'a [Strip<V>],
}

impl<V: Vector, const INT16: bool> StripKernel<'_, V, INT16> {
    /// Sets the first `ROWS` of `tile`, and returns that number.
    ///
    /// # Safety
    ///
    /// `column` must start `ROWS` rows of `a` that are as long as `b`.
    #[inline(always)]
    unsafe fn tile<const ROWS: usize>(
        &self,
        mut column: *const f32,
        tile: &mut [Strip<V>; 8],
    ) -> usize {
        let mut acc = [[V::zero(); 2]; ROWS];
        let (fours, rest) = self.b.as_chunks::<4>();
        // SAFETY: the caller guarantees these rows, at each step of `b`.
        unsafe {
            // The compiler does not unroll this by itself.
            for strips in fours {
                self.accumulate(&mut column, strips[0], &mut acc);
                self.accumulate(&mut column, strips[1], &mut acc);
                self.accumulate(&mut column, strips[2], &mut acc);
                self.accumulate(&mut column, strips[3], &mut acc);
            }
            for &strip in rest {
                self.accumulate(&mut column, strip, &mut acc);
            }
        }
        for row in 0..ROWS {
            let [low, high] = acc[row];
            tile[row] = if INT16 {
                [low.integers(), high.integers()]
            } else {
                [low, high]
            };
        }
        ROWS
    }

    /// Adds one step's products, and moves `column` on to the next.
    ///
    /// # Safety
    ///
    /// `column` must be an element of `a` that has `ROWS - 1` rows below it.
    #[inline(always)]
    unsafe fn accumulate<const ROWS: usize>(
        &self,
        column: &mut *const f32,
        strip: Strip<V>,
        acc: &mut [Strip<V>; ROWS],
    ) {
        for (row, acc) in acc.iter_mut().enumerate() {
            // SAFETY: the caller guarantees this row.
            let value = V::splat(unsafe { *column.add(row * self.a.row_stride) });
            for half in 0..2 {
                acc[half] = if INT16 {
                    value.add_pair_products(strip[half], acc[half])
                } else {
                    value.mul_add_in_order(strip[half], acc[half])
                };
            }
        }
        *column = column.wrapping_add(self.a.step_stride);
    }
}
