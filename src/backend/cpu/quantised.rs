//! GEMMs quantised to 16-bit integers, which x86 multiplies at twice the rate of floats.
//!
//! Each quad of activations and each column of weights is scaled to a fixed length and rounded. A
//! sum is at most the product of two lengths, so it cannot overflow, and the numbers keep about as
//! many digits as fp16 would. A lane holds the same lane of two neighbouring vectors.

use super::kernel::{Arithmetic, multiply_panel};
use super::matrix::{QUAD, Quads};
use super::simd::{Vector, dot, floats_mut, vectors_for, zeros};
use crate::util::memory::prefetch;

/// Both leave room for rounding: the first below 2¹⁵, and their product below 2³¹.
const QUAD_LENGTH: f32 = 32_700.0;
const COLUMN_LENGTH: f32 = 64_000.0;
/// Keeps the scale of a quad of zeros finite.
const LEAST_SQUARE: f32 = 1e-20;
/// The vectors of a panel. AVX2 has no register for a third.
const PANEL: usize = 2;

/// Matrices of one size, end to end in the order of their use.
pub struct QuantisedMatrices<V> {
    /// The vectors of input channels.
    depth: usize,
    /// The vectors of output channels.
    width: usize,
    /// `[matrix][panel][pair of input channels][vector of the panel]`
    weights: Vec<V>,
    /// `[matrix][vector]`: each column's quantisation step size.
    step_sizes: Vec<V>,
}

/// Activations as integers, kept from one GEMM to the next.
pub struct QuantisedQuads<V> {
    /// `[quad][pair of vectors][row]`
    pairs: Vec<V>,
    /// Each quad's quantisation step size.
    step_sizes: Vec<f32>,
}

impl<V: Vector> QuantisedMatrices<V> {
    /// `column` fills in the weights of one output in one matrix, given the output and the matrix.
    pub fn new(
        count: usize,
        inputs: usize,
        outputs: usize,
        mut column: impl FnMut(usize, usize, &mut [f32]),
    ) -> Self {
        let (depth, width) = (vectors_for::<V>(inputs), vectors_for::<V>(outputs));
        let rows = depth.div_ceil(2) * V::LANES;
        let mut weights = zeros::<V>(count * rows * width);
        let mut step_sizes = zeros(count * width);
        let integers: &mut [[i16; 2]] = bytemuck::cast_slice_mut(&mut weights);
        let mut values = vec![0.0; 2 * rows];
        for output in 0..outputs {
            let first = output / V::LANES / PANEL * PANEL;
            let panel_lanes = PANEL.min(width - first) * V::LANES;
            for matrix in 0..count {
                column(output, matrix, &mut values[..inputs]);
                let step_size = column_step_size(&values);
                floats_mut(&mut step_sizes)[matrix * width * V::LANES + output] = step_size;
                let start = (matrix * width + first) * rows * V::LANES + output - first * V::LANES;
                let scale = step_size.recip();
                let round =
                    |input: usize| (values[input] * scale + 0.5f32.copysign(values[input])) as i16;
                for row in 0..rows {
                    let low = row + row / V::LANES * V::LANES;
                    integers[start + row * panel_lanes] = [round(low), round(low + V::LANES)];
                }
            }
        }
        QuantisedMatrices {
            depth,
            width,
            weights,
            step_sizes,
        }
    }

    pub fn scratch(&self, quads: usize) -> QuantisedQuads<V> {
        QuantisedQuads {
            pairs: zeros(quads * self.depth.div_ceil(2) * QUAD),
            step_sizes: vec![0.0; quads],
        }
    }

    /// Sets as many quads of `output` as `scratch` has to those of `input` times matrix `index`.
    pub fn multiply(
        &self,
        index: usize,
        scratch: &mut QuantisedQuads<V>,
        input: Quads<V>,
        output: Quads<V>,
    ) {
        V::accelerated(
            #[inline(always)]
            || scratch.fill(input, self.depth),
        );
        self.multiply_quantised(index, scratch, output);
    }

    /// As [`QuantisedMatrices::multiply`], with the input already in `scratch`.
    pub fn multiply_quantised(
        &self,
        index: usize,
        scratch: &mut QuantisedQuads<V>,
        output: Quads<V>,
    ) {
        let quads = scratch.step_sizes.len();
        let pairs = self.depth.div_ceil(2);
        let quantised = Quads::new(&mut scratch.pairs, pairs * QUAD, QUAD);
        let rows = pairs * V::LANES;
        let matrix = &self.weights[index * rows * self.width..][..rows * self.width];
        let step_sizes = &self.step_sizes[index * self.width..][..self.width];
        for (at, (panel, columns)) in matrix
            .chunks(rows * PANEL)
            .zip(step_sizes.chunks(PANEL))
            .enumerate()
        {
            let output = output.shifted(output.offset(0, at * PANEL));
            let integers = Integers {
                quads: &scratch.step_sizes,
                columns,
            };
            match columns.len() {
                PANEL => multiply_panel::<V, PANEL>(integers, panel, quads, quantised, output),
                _ => multiply_panel::<V, 1>(integers, panel, quads, quantised, output),
            }
        }
    }
}

/// The least step size with which a column is short enough, and all of it fits.
fn column_step_size(values: &[f32]) -> f32 {
    let (mut square, mut largest) = (f64::from(LEAST_SQUARE), 0.0);
    for &value in values {
        square += f64::from(value).powi(2);
        largest = value.abs().max(largest);
    }
    (square.sqrt() as f32 / COLUMN_LENGTH).max(largest / QUAD_LENGTH)
}

impl<V: Vector> QuantisedQuads<V> {
    pub fn new() -> Self {
        QuantisedQuads {
            pairs: Vec::new(),
            step_sizes: Vec::new(),
        }
    }

    /// Makes room for `quads` quads of `depth` vectors, for [`QuantisedQuads::set_row`].
    pub fn reshape(&mut self, quads: usize, depth: usize) {
        self.pairs
            .resize(quads * depth.div_ceil(2) * QUAD, V::zeroed());
        self.step_sizes.resize(quads, 1.0);
    }

    /// Sets a row, of an even number of vectors, whatever else its quad holds. Returns the step
    /// size by which its products must still be multiplied.
    #[inline(always)]
    pub fn set_row(&mut self, row: usize, values: &[V]) -> f32 {
        let step_size = (dot(values, values).sum() + LEAST_SQUARE).sqrt() * QUAD_LENGTH.recip();
        let scale = V::splat(step_size.recip());
        let (twos, _) = values.as_chunks::<2>();
        let pairs = &mut self.pairs[row / QUAD * twos.len() * QUAD + row % QUAD..];
        for (index, &[low, high]) in twos.iter().enumerate() {
            pairs[index * QUAD] = low.pair_with(high, scale);
        }
        step_size
    }

    /// A quad that is not finite gets a step size that is not, which spoils all its products.
    #[inline(always)]
    fn fill(&mut self, input: Quads<V>, depth: usize) {
        let rows = |quad, vector| &input.cells[input.offset(quad, vector)..][..QUAD];
        for (quad, step_size) in self.step_sizes.iter_mut().enumerate() {
            let mut squares = [V::zero(); QUAD];
            for vector in 0..depth {
                for (square, cell) in squares.iter_mut().zip(rows(quad, vector)) {
                    *square = cell.get().mul_add(cell.get(), *square);
                }
            }
            let [a, b, c, d] = squares;
            *step_size = (((a + b) + (c + d)).sum() + LEAST_SQUARE).sqrt() * QUAD_LENGTH.recip();
        }
        let all = self.pairs.chunks_exact_mut(depth.div_ceil(2) * QUAD);
        for (quad, (pairs, step_size)) in all.zip(&self.step_sizes).enumerate() {
            let scale = V::splat(step_size.recip());
            for (pair, to) in pairs.as_chunks_mut::<QUAD>().0.iter_mut().enumerate() {
                // A last vector pairs with itself, and meets zero weights there.
                let low = rows(quad, 2 * pair);
                let high = rows(quad, (2 * pair + 1).min(depth - 1));
                for row in 0..QUAD {
                    to[row] = low[row].get().pair_with(high[row].get(), scale);
                }
                // The rows that follow these are the next to be multiplied.
                for line in (0..QUAD * size_of::<V>()).step_by(64) {
                    prefetch(low.as_ptr_range().end.wrapping_byte_add(line));
                    prefetch(high.as_ptr_range().end.wrapping_byte_add(line));
                }
            }
        }
    }
}

/// Sums pairs of integers, and turns them back into floats by the step sizes of both operands.
#[derive(Clone, Copy)]
struct Integers<'a, V> {
    quads: &'a [f32],
    columns: &'a [V],
}

impl<V: Vector> Arithmetic<V> for Integers<'_, V> {
    const FETCHES_ROWS: bool = false;

    #[inline(always)]
    fn add_product(value: V, weight: V, sum: V) -> V {
        value.add_pair_products(weight, sum)
    }

    #[inline(always)]
    fn finish(self, sums: [V; QUAD], quad: usize, vector: usize) -> [V; QUAD] {
        let [a, b, c, d] = sums;
        let step_size = self.columns[vector] * V::splat(self.quads[quad]);
        [
            a.integers() * step_size,
            b.integers() * step_size,
            c.integers() * step_size,
            d.integers() * step_size,
        ]
    }
}
