//! A layer's weights as 16-bit integers, and the micro-kernel that multiplies them by a strip of tokens.

use super::quantised::quantise_row;
use crate::backend::cpu::simd::{GemmKind, Strip, Vector, floats_mut, vectors_for, zeros};
use crate::net::Layer;
use crate::util::memory::prefetch;

/// The outputs of a panel, with 32 registers and with 16.
const WIDE: usize = 8;
const NARROW: usize = 6;
/// The steps of one turn of the inner loop. A step is two inputs.
pub const UNROLLED: usize = 4;
/// How many pairs ahead the weights are fetched. A large network's come from main memory.
const AHEAD: usize = 512;

pub struct Int16Matrix {
    steps: usize,
    /// `[panel][step][output]`
    pairs: Vec<f32>,
    /// Each output's quantisation step size.
    pub step_sizes: Vec<f32>,
}

impl Int16Matrix {
    pub fn new<V: Vector>(layer: &Layer) -> Self {
        let rows = if V::GEMM_KIND == GemmKind::Wide {
            WIDE
        } else {
            NARROW
        };
        let steps = layer.inputs.div_ceil(2).next_multiple_of(UNROLLED);
        let mut pairs = vec![0.0; layer.outputs.next_multiple_of(rows) * steps];
        let (mut row, mut rounded) = (zeros::<V>(vectors_for::<V>(layer.inputs)), vec![0.0; steps]);
        let mut step_sizes = vec![0.0; layer.outputs];
        V::accelerated(
            #[inline(always)]
            || {
                for (output, step_size) in step_sizes.iter_mut().enumerate() {
                    let weights = &mut floats_mut(&mut row)[..layer.inputs];
                    layer.weights.decode(output * layer.inputs, weights);
                    *step_size = quantise_row(&row, &mut rounded);
                    let panel = pairs[output / rows * rows * steps..].chunks_exact_mut(rows);
                    for (column, &pair) in panel.zip(&rounded) {
                        column[output % rows] = pair;
                    }
                }
            },
        );
        Int16Matrix {
            steps,
            pairs,
            step_sizes,
        }
    }

    /// Gives `finish` each panel's first output and its sums, in units of both operands' step sizes.
    /// The last panel may end in padding.
    #[inline(always)]
    pub fn multiply<V: Vector>(&self, input: &[Strip<V>], finish: impl FnMut(usize, &[Strip<V>])) {
        if V::GEMM_KIND == GemmKind::Wide {
            self.multiply_panels::<V, WIDE>(input, finish);
        } else {
            self.multiply_panels::<V, NARROW>(input, finish);
        }
    }

    #[inline(always)]
    fn multiply_panels<V: Vector, const ROWS: usize>(
        &self,
        input: &[Strip<V>],
        mut finish: impl FnMut(usize, &[Strip<V>]),
    ) {
        let (turns, _) = input[..self.steps].as_chunks::<UNROLLED>();
        let (columns, _) = self.pairs.as_chunks::<ROWS>().0.as_chunks::<UNROLLED>();
        for (index, panel) in columns.chunks_exact(turns.len()).enumerate() {
            let mut sums = [[V::zero(); 2]; ROWS];
            for (turn, strips) in turns.iter().enumerate() {
                let weights = &panel[turn];
                prefetch(weights[0].as_ptr().wrapping_add(AHEAD));
                prefetch(weights[0].as_ptr().wrapping_add(AHEAD + 16));
                // The compiler does not unroll this by itself.
                accumulate(&weights[0], strips[0], &mut sums);
                accumulate(&weights[1], strips[1], &mut sums);
                accumulate(&weights[2], strips[2], &mut sums);
                accumulate(&weights[3], strips[3], &mut sums);
            }
            let mut floats = [[V::zero(); 2]; ROWS];
            for row in 0..ROWS {
                floats[row] = [sums[row][0].integers(), sums[row][1].integers()];
            }
            // Seen through, an index in `finish` would keep the sums in memory all along.
            finish(index * ROWS, std::hint::black_box::<&[_; ROWS]>(&floats));
        }
    }
}

#[inline(always)]
fn accumulate<V: Vector, const ROWS: usize>(
    column: &[f32; ROWS],
    strip: Strip<V>,
    sums: &mut [Strip<V>; ROWS],
) {
    for row in 0..ROWS {
        sums[row] = V::splat(column[row]).add_strip_products(strip, sums[row]);
    }
}
