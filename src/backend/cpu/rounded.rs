//! Products in 16-bit integers, of which x86 multiplies twice as many at a time as of floats.
//!
//! Each quad of activations and each column of weights is scaled to a fixed length and rounded. A
//! sum is at most the product of two lengths, so it cannot overflow, and the numbers keep about as
//! many digits as halves would. A lane holds the same lane of two neighbouring vectors.

use super::kernel::{Arithmetic, multiply_panel};
use super::matrix::{QUAD, Quads};
use super::simd::{Vector, floats_mut, vectors_for, zeros};
use crate::util::memory::prefetch;

/// Both leave room for rounding: the first below 2¹⁵, and their product below 2³¹.
const QUAD_LENGTH: f32 = 32_700.0;
const COLUMN_LENGTH: f32 = 64_000.0;
/// Keeps the scale of a quad of zeros finite.
const LEAST_SQUARE: f32 = 1e-20;
/// The vectors of a panel. AVX2 has no register for a third.
const PANEL: usize = 2;

/// Matrices of one size, end to end in the order of their use.
pub struct RoundedMatrices<V> {
    /// The vectors of input channels.
    depth: usize,
    /// The vectors of output channels.
    width: usize,
    /// `[matrix][panel][pair of input channels][vector of the panel]`
    weights: Vec<V>,
    /// `[matrix][vector]`: what each column's 1 stands for.
    units: Vec<V>,
}

/// Activations as integers, with the room that they are made in.
pub struct RoundedQuads<V> {
    /// `[quad][pair of vectors][row]`
    pairs: Vec<V>,
    /// What each quad's 1 stands for.
    units: Vec<f32>,
}

impl<V: Vector> RoundedMatrices<V> {
    /// `column` fills in the weights of one output in one matrix, given the output and the matrix.
    pub fn new(
        count: usize,
        inputs: usize,
        outputs: usize,
        mut column: impl FnMut(usize, usize, &mut [f32]),
    ) -> Self {
        let (depth, width) = (vectors_for::<V>(inputs), vectors_for::<V>(outputs));
        let rows = depth.div_ceil(2) * V::LANES;
        let (mut weights, mut units) = (zeros::<V>(count * rows * width), zeros(count * width));
        let integers: &mut [[i16; 2]] = bytemuck::cast_slice_mut(&mut weights);
        let mut values = vec![0.0; 2 * rows];
        for output in 0..outputs {
            let first = output / V::LANES / PANEL * PANEL;
            let panel_lanes = PANEL.min(width - first) * V::LANES;
            for matrix in 0..count {
                column(output, matrix, &mut values[..inputs]);
                let unit = column_unit(&values);
                floats_mut(&mut units)[matrix * width * V::LANES + output] = unit;
                let start = (matrix * width + first) * rows * V::LANES + output - first * V::LANES;
                let scale = unit.recip();
                let round =
                    |input: usize| (values[input] * scale + 0.5f32.copysign(values[input])) as i16;
                for row in 0..rows {
                    let low = row + row / V::LANES * V::LANES;
                    integers[start + row * panel_lanes] = [round(low), round(low + V::LANES)];
                }
            }
        }
        RoundedMatrices {
            depth,
            width,
            weights,
            units,
        }
    }

    pub fn room(&self, quads: usize) -> RoundedQuads<V> {
        RoundedQuads {
            pairs: zeros(quads * self.depth.div_ceil(2) * QUAD),
            units: vec![0.0; quads],
        }
    }

    /// Sets as many quads of `output` as `room` has to those of `input` times matrix `index`.
    pub fn multiply(
        &self,
        index: usize,
        room: &mut RoundedQuads<V>,
        input: Quads<V>,
        output: Quads<V>,
    ) {
        V::accelerated(
            #[inline(always)]
            || room.fill(input, self.depth),
        );
        let (quads, pairs) = (room.units.len(), self.depth.div_ceil(2));
        let rounded = Quads::new(&mut room.pairs, pairs * QUAD, QUAD);
        let rows = pairs * V::LANES;
        let matrix = &self.weights[index * rows * self.width..][..rows * self.width];
        let units = &self.units[index * self.width..][..self.width];
        for (at, (panel, columns)) in matrix
            .chunks(rows * PANEL)
            .zip(units.chunks(PANEL))
            .enumerate()
        {
            let output = output.shifted(output.offset(0, at * PANEL));
            let integers = Integers {
                quads: &room.units,
                columns,
            };
            match columns.len() {
                PANEL => multiply_panel::<V, PANEL>(integers, panel, quads, rounded, output),
                _ => multiply_panel::<V, 1>(integers, panel, quads, rounded, output),
            }
        }
    }
}

/// The least unit with which a column is short enough, and all of it fits.
fn column_unit(values: &[f32]) -> f32 {
    let (mut square, mut largest) = (f64::from(LEAST_SQUARE), 0.0);
    for &value in values {
        square += f64::from(value).powi(2);
        largest = value.abs().max(largest);
    }
    (square.sqrt() as f32 / COLUMN_LENGTH).max(largest / QUAD_LENGTH)
}

impl<V: Vector> RoundedQuads<V> {
    /// A quad that is not finite gets a unit that is not, which spoils all its products.
    #[inline(always)]
    fn fill(&mut self, input: Quads<V>, depth: usize) {
        let rows = |quad, vector| &input.cells[input.offset(quad, vector)..][..QUAD];
        for (quad, unit) in self.units.iter_mut().enumerate() {
            let mut squares = [V::zero(); QUAD];
            for vector in 0..depth {
                for (square, cell) in squares.iter_mut().zip(rows(quad, vector)) {
                    *square = cell.get().mul_add(cell.get(), *square);
                }
            }
            let [a, b, c, d] = squares;
            *unit = (((a + b) + (c + d)).sum() + LEAST_SQUARE).sqrt() * QUAD_LENGTH.recip();
        }
        let all = self.pairs.chunks_exact_mut(depth.div_ceil(2) * QUAD);
        for (quad, (pairs, unit)) in all.zip(&self.units).enumerate() {
            let scale = V::splat(unit.recip());
            for (pair, to) in pairs.as_chunks_mut::<QUAD>().0.iter_mut().enumerate() {
                // A last vector pairs with itself, and meets zero weights there.
                let (low, high) = (
                    rows(quad, 2 * pair),
                    rows(quad, (2 * pair + 1).min(depth - 1)),
                );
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

/// Sums pairs of integers, and turns them back into floats by the units of both operands.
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
        let ([a, b, c, d], unit) = (sums, self.columns[vector] * V::splat(self.quads[quad]));
        [
            a.integers() * unit,
            b.integers() * unit,
            c.integers() * unit,
            d.integers() * unit,
        ]
    }
}
