//! The micro-kernel: a matrix of scalars times a strip of tokens, with its sums in registers.

use std::hint::black_box;

use super::strips::Strip;
use crate::backend::cpu::simd::{Multiplier, Vector};

/// A matrix whose elements are read one at a time.
#[derive(Clone, Copy)]
pub struct Scalars<'a> {
    pub values: &'a [f32],
    pub rows: usize,
    pub row_stride: usize,
    pub step_stride: usize,
}

/// Gives `finish` each row and its sum of `left[row][step] * right[step]`, over all steps in order.
/// With `PAIRS`, each element of both is a pair of 16-bit integers.
///
/// It is to be inlined into [`Vector::accelerated`], where the strides may be constants.
#[inline(always)]
pub fn multiply<V: Vector, const PAIRS: bool>(
    left: Scalars,
    right: &[Strip<V>],
    mut finish: impl FnMut(usize, Strip<V>),
) {
    let last = (left.rows - 1) * left.row_stride + (right.len() - 1) * left.step_stride;
    assert!(last < left.values.len());
    let mut tile = [[V::zero(); 2]; 8];
    let mut first = 0;
    while first < left.rows {
        let column = left.values[first * left.row_stride..].as_ptr();
        let product = Product::<V, PAIRS> { left, right };
        // SAFETY: each arm takes no more rows than are left, and their end was asserted.
        let rows = unsafe {
            match left.rows - first {
                8.. if V::MULTIPLIER == Multiplier::Wide => product.tile::<8>(column, &mut tile),
                6 | 7 | 9.. if V::MULTIPLIER != Multiplier::Wide => {
                    product.tile::<6>(column, &mut tile)
                }
                4.. => product.tile::<4>(column, &mut tile),
                _ => product.tile::<1>(column, &mut tile),
            }
        };
        // Seen through, this loop's index would keep the sums in memory all along.
        for (row, &sum) in black_box(&tile)[..rows].iter().enumerate() {
            finish(first + row, sum);
        }
        first += rows;
    }
}

struct Product<'a, V, const PAIRS: bool> {
    left: Scalars<'a>,
    right: &'a [Strip<V>],
}

impl<V: Vector, const PAIRS: bool> Product<'_, V, PAIRS> {
    /// Sets the first `ROWS` of `tile`, and returns that number.
    ///
    /// # Safety
    ///
    /// `column` must start `ROWS` rows of `left` that are as long as `right`.
    #[inline(always)]
    unsafe fn tile<const ROWS: usize>(
        &self,
        mut column: *const f32,
        tile: &mut [Strip<V>; 8],
    ) -> usize {
        let mut sums = [[V::zero(); 2]; ROWS];
        let (fours, rest) = self.right.as_chunks::<4>();
        // SAFETY: the caller vouches for these rows, at each step of `right`.
        unsafe {
            // The compiler does not unroll this by itself.
            for strips in fours {
                self.accumulate(&mut column, strips[0], &mut sums);
                self.accumulate(&mut column, strips[1], &mut sums);
                self.accumulate(&mut column, strips[2], &mut sums);
                self.accumulate(&mut column, strips[3], &mut sums);
            }
            for &strip in rest {
                self.accumulate(&mut column, strip, &mut sums);
            }
        }
        for row in 0..ROWS {
            let [low, high] = sums[row];
            tile[row] = if PAIRS {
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
    /// `column` must be an element of `left` that has `ROWS - 1` rows below it.
    #[inline(always)]
    unsafe fn accumulate<const ROWS: usize>(
        &self,
        column: &mut *const f32,
        strip: Strip<V>,
        sums: &mut [Strip<V>; ROWS],
    ) {
        for (row, sums) in sums.iter_mut().enumerate() {
            // SAFETY: the caller vouches for this row.
            let value = V::splat(unsafe { *column.add(row * self.left.row_stride) });
            for half in 0..2 {
                sums[half] = if PAIRS {
                    value.add_pair_products(strip[half], sums[half])
                } else {
                    value.mul_add_in_order(strip[half], sums[half])
                };
            }
        }
        *column = column.wrapping_add(self.left.step_stride);
    }
}
