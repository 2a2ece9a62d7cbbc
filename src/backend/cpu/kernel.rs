//! The micro-kernel: activations times one panel of weights, with all accumulators in registers.

use super::matrix::{QUAD, Quads};
use super::simd::{GemmKind, Vector};
use crate::util::memory::prefetch;

const CACHE_LINE: usize = 64;

/// What the lanes of the operands hold.
pub trait Arithmetic<V>: Copy {
    /// Whether the rows come straight from the activations, whose next ones are worth fetching.
    const FETCHES_ROWS: bool;

    fn add_product(value: V, weight: V, sum: V) -> V;

    /// Turns a quad's sums for one of the panel's vectors into floats.
    fn finish(self, acc: [V; QUAD], quad: usize, vector: usize) -> [V; QUAD];
}

#[derive(Clone, Copy)]
pub struct Floats;

impl<V: Vector> Arithmetic<V> for Floats {
    const FETCHES_ROWS: bool = true;

    #[inline(always)]
    fn add_product(value: V, weight: V, sum: V) -> V {
        value.mul_add_in_order(weight, sum)
    }

    #[inline(always)]
    fn finish(self, acc: [V; QUAD], _: usize, _: usize) -> [V; QUAD] {
        acc
    }
}

/// Multiplies `quads` quads by a panel that is `WIDTH` vectors wide.
///
/// The weights of a network do not fit the caches. So this also fetches the memory after the
/// panel, which is the next panel, spread evenly over the arithmetic.
pub fn multiply_panel<V: Vector, const WIDTH: usize>(
    arithmetic: impl Arithmetic<V>,
    panel: &[V],
    quads: usize,
    input: Quads<V>,
    output: Quads<V>,
) {
    let depth = panel.len() / (V::LANES * WIDTH);
    assert!(input.offset(quads - 1, depth - 1) + QUAD <= input.cells.len());
    assert!(output.offset(quads - 1, WIDTH - 1) + QUAD <= output.cells.len());

    let lines_per_step = V::LANES * WIDTH * size_of::<V>() / CACHE_LINE;
    let kernel = MicroKernel::<V, _, WIDTH> {
        arithmetic,
        panel,
        input,
        output,
        ahead: panel.as_ptr_range().end,
        lines_ahead: lines_per_step.div_ceil(quads - pairs_in::<V>(quads)),
    };
    V::accelerated(
        #[inline(always)]
        move || {
            let mut kernel = kernel;
            let pairs = pairs_in::<V>(quads);
            for pair in 0..pairs {
                // SAFETY: both quads are below `quads`, for which the bounds were asserted.
                unsafe { kernel.tile::<2>(2 * pair) };
            }
            for quad in 2 * pairs..quads {
                // SAFETY: the quad is below `quads`, for which the bounds were asserted.
                unsafe { kernel.tile::<1>(quad) };
            }
        },
    );
}

/// How many of the tiles take two quads.
#[inline(always)]
fn pairs_in<V: Vector>(quads: usize) -> usize {
    match V::GEMM_KIND {
        GemmKind::Wide => quads / 2,
        _ => 0,
    }
}

struct MicroKernel<'a, V, A, const WIDTH: usize> {
    arithmetic: A,
    panel: &'a [V],
    input: Quads<'a, V>,
    output: Quads<'a, V>,
    /// The next weights to fetch.
    ahead: *const V,
    /// The cache lines of weights to fetch for each vector of input channels.
    lines_ahead: usize,
}

impl<V: Vector, A: Arithmetic<V>, const WIDTH: usize> MicroKernel<'_, V, A, WIDTH> {
    /// Computes `QUADS` quads, from `first` on.
    ///
    /// # Safety
    ///
    /// `input` must hold those quads at the panel's depth, and `output` at its width.
    #[inline(always)]
    unsafe fn tile<const QUADS: usize>(&mut self, first: usize) {
        let mut acc = [[[V::zero(); WIDTH]; QUAD]; QUADS];
        let start = self.input.cells.as_ptr().cast::<V>();
        let mut rows = start.wrapping_add(self.input.offset(first, 0));
        for step in self.panel.chunks_exact(V::LANES * WIDTH) {
            for _ in 0..self.lines_ahead {
                prefetch(self.ahead);
                self.ahead = self.ahead.wrapping_byte_add(CACHE_LINE);
            }
            for quad in 0..QUADS * usize::from(A::FETCHES_ROWS) {
                // In every layout, the rows that follow these are the next to be multiplied.
                let next = rows.wrapping_add(quad * self.input.quad_stride + QUAD);
                for line in 0..QUAD * size_of::<V>() / CACHE_LINE {
                    prefetch(next.wrapping_byte_add(line * CACHE_LINE));
                }
            }
            // The compiler does not unroll this by itself.
            let (fours, _) = step.as_chunks::<WIDTH>().0.as_chunks::<4>();
            for (index, weights) in fours.iter().enumerate() {
                let lanes = rows.cast::<f32>().wrapping_add(4 * index);
                // SAFETY: the caller guarantees the rows, and these are four of their lanes.
                unsafe {
                    self.accumulate(lanes, weights[0], &mut acc);
                    self.accumulate(lanes.add(1), weights[1], &mut acc);
                    self.accumulate(lanes.add(2), weights[2], &mut acc);
                    self.accumulate(lanes.add(3), weights[3], &mut acc);
                }
            }
            rows = rows.wrapping_add(self.input.vector_stride);
        }
        for (quad, [a, b, c, d]) in acc.iter().enumerate() {
            for vector in 0..WIDTH {
                let acc = [a[vector], b[vector], c[vector], d[vector]];
                let acc = self.arithmetic.finish(acc, first + quad, vector);
                for (row, &sum) in acc.iter().enumerate() {
                    let offset = self.output.offset(first + quad, vector) + row;
                    // SAFETY: the caller guarantees this row.
                    unsafe { self.output.cells.get_unchecked(offset) }.set(sum);
                }
            }
        }
    }

    /// Adds the products of one input channel.
    ///
    /// # Safety
    ///
    /// `first` must be that channel in the first row of `QUADS` quads of `input`.
    #[inline(always)]
    unsafe fn accumulate<const QUADS: usize>(
        &self,
        first: *const f32,
        weights: [V; WIDTH],
        acc: &mut [[[V; WIDTH]; QUAD]; QUADS],
    ) {
        for (quad, acc) in acc.iter_mut().enumerate() {
            for (row, acc) in acc.iter_mut().enumerate() {
                let offset = (quad * self.input.quad_stride + row) * V::LANES;
                // SAFETY: the caller guarantees all rows of these quads.
                let value = V::splat(unsafe { *first.add(offset) });
                for vector in 0..WIDTH {
                    acc[vector] = A::add_product(value, weights[vector], acc[vector]);
                }
            }
        }
    }
}
