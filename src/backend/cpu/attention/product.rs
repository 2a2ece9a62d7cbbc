//! The micro-kernel: a matrix of scalars times a strip of tokens, with its sums in registers.

use super::strips::Strip;
use crate::backend::cpu::simd::{Multiplier, Vector};

/// A matrix whose elements are read one at a time.
#[derive(Clone, Copy)]
pub struct Scalars<'a> {
    pub values: &'a [f32],
    pub row_stride: usize,
    pub step_stride: usize,
}

/// Every `stride`th strip of `strips`, from the first to the last.
pub struct Sums<'a, V> {
    pub strips: &'a mut [Strip<V>],
    pub stride: usize,
}

impl<'a, V> Sums<'a, V> {
    pub fn adjacent(strips: &'a mut [Strip<V>]) -> Self {
        Sums { strips, stride: 1 }
    }
}

/// Sets each row's sum to `start(row, sum)` plus `left[row][step] * right[step]`, over all steps in
/// order. It is to be inlined into [`Vector::accelerated`], where strides may be constants.
#[inline(always)]
pub fn multiply<V: Vector>(
    left: Scalars,
    right: &[Strip<V>],
    sums: Sums<V>,
    start: impl FnMut(usize, &Strip<V>) -> Strip<V>,
) {
    let rows = sums.strips.len().div_ceil(sums.stride);
    let last = (rows - 1) * left.row_stride + (right.len() - 1) * left.step_stride;
    assert!(last < left.values.len());
    let mut tiles = Tiles {
        left,
        right,
        sums,
        start,
        rows: 0..rows,
    };
    // SAFETY: the last element of the last row was asserted to be within `left`.
    unsafe {
        if V::MULTIPLIER == Multiplier::Wide {
            tiles.take::<8>();
        } else {
            tiles.take::<6>();
        }
        tiles.take::<4>();
        tiles.take::<1>();
    }
}

struct Tiles<'a, V, F> {
    left: Scalars<'a>,
    right: &'a [Strip<V>],
    sums: Sums<'a, V>,
    start: F,
    /// The rows that are still to do.
    rows: std::ops::Range<usize>,
}

impl<V: Vector, F: FnMut(usize, &Strip<V>) -> Strip<V>> Tiles<'_, V, F> {
    /// Does tiles of `ROWS` rows, as long as they leave no pair of rows to do one by one.
    ///
    /// # Safety
    ///
    /// `left` must hold all rows at the depth of `right`.
    #[inline(always)]
    unsafe fn take<const ROWS: usize>(&mut self) {
        while self.rows.len() >= ROWS && (ROWS != 6 || self.rows.len() != 8) {
            let (first, stride) = (self.rows.start, self.sums.stride);
            let mut sums = [[V::zero(); 2]; ROWS];
            for (row, sum) in sums.iter_mut().enumerate() {
                *sum = (self.start)(first + row, &self.sums.strips[(first + row) * stride]);
            }
            let mut column = self.left.values[first * self.left.row_stride..].as_ptr();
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
            for (row, &sum) in sums.iter().enumerate() {
                self.sums.strips[(first + row) * stride] = sum;
            }
            self.rows.start += ROWS;
        }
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
            sums[0] = value.mul_add_in_order(strip[0], sums[0]);
            sums[1] = value.mul_add_in_order(strip[1], sums[1]);
        }
        *column = column.wrapping_add(self.left.step_stride);
    }
}
