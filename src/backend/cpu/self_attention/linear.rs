//! The weights of a dense layer, packed for the micro-kernel.

use super::gemm::{Accumulators, DEPTH_UNIT, ROWS, Strip};
use super::operand::{QuantisedInput, SQUARE_NORM};
use crate::backend::cpu::Quantisation;
use crate::backend::cpu::int8::{Int8Matrix, Sign};
use crate::backend::cpu::simd::{ByteProducts, Vector, flush};
use crate::net::Dense;

/// The greatest Euclidean norm of a quantised row. Its product with [`SQUARE_NORM`] is below 2³¹,
/// so by the Cauchy-Schwarz inequality no accumulator overflows.
const ROW_NORM: f32 = 100_000.0;
/// The greatest quantised weight. Its sum with any activation fits 16 bits.
const LARGEST_WEIGHT: f32 = 32_700.0 - SQUARE_NORM;

/// A matrix whose sides are padded with zeros to multiples of [`DEPTH_UNIT`].
pub struct Linear {
    weights: Weights,
    affine: Vec<Affine>,
}

enum Weights {
    Wide(WideMatrix),
    Int8(Int8Matrix),
}

/// Floats, or pairs of 16-bit integers.
struct WideMatrix {
    /// `[tile][step][row of the tile]`
    weights: Vec<[f32; ROWS]>,
    /// `[tile][row of the tile]`: minus the sum of each even step's products with the next.
    cross_terms: Vec<[i32; ROWS]>,
    steps: usize,
}

/// Turns the accumulators of a tile's rows into outputs: `sum * step_size + bias`.
#[derive(Clone, Copy)]
pub struct Affine {
    pub step_sizes: [f32; ROWS],
    pub biases: [f32; ROWS],
}

impl WideMatrix {
    /// Also returns each output's step size.
    fn new(
        outputs: usize,
        inputs: usize,
        int16: bool,
        weight: impl Fn(usize, usize) -> f32,
    ) -> (Self, Vec<f32>) {
        let mut row = vec![0.0; inputs.next_multiple_of(DEPTH_UNIT)];
        let steps = if int16 { row.len() / 2 } else { row.len() };
        let tiles = outputs.next_multiple_of(DEPTH_UNIT) / ROWS;
        let mut weights = vec![[0.0; ROWS]; tiles * steps];
        let mut step_sizes = vec![0.0; tiles * ROWS];
        let mut cross_terms = vec![[0i32; ROWS]; tiles];
        for output in 0..outputs {
            for (input, value) in row[..inputs].iter_mut().enumerate() {
                *value = flush(weight(output, input));
            }
            let step_size = if int16 { row_step_size(&row) } else { 1.0 };
            step_sizes[output] = step_size;
            let round = |value: f32| (value / step_size).round() as i16;
            let term = &mut cross_terms[output / ROWS][output % ROWS];
            for four in row.as_chunks::<4>().0.iter().filter(|_| int16) {
                let [a, b, c, d] = four.map(|value| i32::from(round(value)));
                *term = term.wrapping_sub(a * c + b * d);
            }
            let tile = &mut weights[output / ROWS * steps..][..steps];
            for (step, column) in tile.iter_mut().enumerate() {
                column[output % ROWS] = if int16 {
                    bytemuck::cast([round(row[2 * step]), round(row[2 * step + 1])])
                } else {
                    row[step]
                };
            }
        }
        let matrix = WideMatrix {
            weights,
            cross_terms,
            steps,
        };
        (matrix, step_sizes)
    }

    /// The sums of outputs `ROWS * tile` and on.
    #[inline(always)]
    fn multiply<V: Vector, const INT16: bool>(
        &self,
        tile: usize,
        operand: &QuantisedInput<V>,
    ) -> [Strip<V>; ROWS] {
        let weights = &self.weights[tile * self.steps..][..self.steps];
        let steps = &operand.steps[..self.steps];
        let mut sums = Accumulators::<V, INT16>::new();
        if INT16 && V::PREFERS_WINOGRAD_INNER {
            sums = Accumulators::winograd_inner(
                weights,
                self.cross_terms[tile],
                steps,
                operand.cross_terms,
            );
        } else {
            sums.add(weights.as_flattened(), 1, ROWS, steps);
        }
        sums.finish()
    }
}

impl Linear {
    /// `sign` is that of the inputs. `weight` is given the output and the input.
    pub fn new(
        outputs: usize,
        inputs: usize,
        quantisation: Quantisation,
        sign: Sign,
        weight: impl Fn(usize, usize) -> f32,
    ) -> Self {
        let (weights, step_sizes) = if let Some(products) = quantisation.int8 {
            let matrix = Int8Matrix::new(products, sign, outputs, inputs, |output, row| {
                for (input, value) in row.iter_mut().enumerate() {
                    *value = flush(weight(output, input));
                }
            });
            let step_sizes = matrix.step_sizes.clone();
            (Weights::Int8(matrix), step_sizes)
        } else {
            let (matrix, step_sizes) = WideMatrix::new(outputs, inputs, quantisation.int16, weight);
            (Weights::Wide(matrix), step_sizes)
        };
        let affine = |&step_sizes| Affine {
            step_sizes,
            biases: [0.0; ROWS],
        };
        let affine = step_sizes.as_chunks().0.iter().map(affine).collect();
        Linear { weights, affine }
    }

    pub fn from_dense(dense: &Dense, quantisation: Quantisation, sign: Sign) -> Self {
        let weight = |output, input| dense.weights[output * dense.inputs + input];
        let mut linear = Linear::new(dense.outputs, dense.inputs, quantisation, sign, weight);
        for (output, &bias) in dense.biases.iter().enumerate() {
            linear.affine[output / ROWS].biases[output % ROWS] = flush(bias);
        }
        linear
    }

    /// The same layer for inputs whose 1 stands for `step_size`.
    pub fn scaled(mut self, step_size: f32) -> Self {
        for affine in &mut self.affine {
            affine.step_sizes = affine.step_sizes.map(|own| own * step_size);
        }
        self
    }

    /// With their padding.
    pub fn outputs(&self) -> usize {
        self.affine.len() * ROWS
    }

    /// Adds the layer's outputs for `input` to `residual`.
    #[inline(always)]
    pub fn add_to<V: Vector, const INT16: bool>(
        &self,
        input: &[Strip<V>],
        operand: &mut QuantisedInput<V>,
        residual: &mut [Strip<V>],
    ) {
        match &self.weights {
            Weights::Wide(_) => operand.set::<INT16>(input),
            Weights::Int8(_) if const { !may_have_bytes::<V, INT16>() } => unreachable!(),
            Weights::Int8(matrix) => operand.set_bytes(input, matrix.sign),
        }
        let tiles = residual[..self.outputs()].as_chunks_mut::<ROWS>().0;
        self.multiply::<V, INT16>(
            operand,
            true,
            #[inline(always)]
            |tile, sums, affine| {
                let rows = &mut tiles[tile];
                for row in 0..ROWS {
                    for half in 0..2 {
                        let before = rows[row][half] + V::splat(affine.biases[row]);
                        rows[row][half] = sums[row][half].scale_add(affine.step_sizes[row], before);
                    }
                }
            },
        );
    }

    /// Sets `operand` to the RMS norm of the first `channels`, for this layer and those like it.
    #[inline(always)]
    pub fn normalise<V: Vector, const INT16: bool>(
        &self,
        residual: &[Strip<V>],
        channels: usize,
        operand: &mut QuantisedInput<V>,
    ) {
        match &self.weights {
            Weights::Wide(_) => operand.set_normalised::<INT16>(residual, channels),
            Weights::Int8(_) if const { !may_have_bytes::<V, INT16>() } => unreachable!(),
            Weights::Int8(_) => operand.set_normalised_bytes(residual, channels),
        }
    }

    /// After [`Linear::normalise`], gives `finish` each tile's index, its sums, and what turns them
    /// into outputs.
    #[inline(always)]
    pub fn for_each_tile<V: Vector, const INT16: bool>(
        &self,
        operand: &QuantisedInput<V>,
        finish: impl FnMut(usize, [Strip<V>; ROWS], Affine),
    ) {
        self.multiply::<V, INT16>(operand, false, finish);
    }

    /// With `rescales`, and always for bytes, the sums are multiplied by the operand's step sizes.
    #[inline(always)]
    fn multiply<V: Vector, const INT16: bool>(
        &self,
        operand: &QuantisedInput<V>,
        rescales: bool,
        mut finish: impl FnMut(usize, [Strip<V>; ROWS], Affine),
    ) {
        let step_sizes = operand.step_sizes;
        match &self.weights {
            Weights::Wide(matrix) => {
                for (tile, &affine) in self.affine.iter().enumerate() {
                    let sums = matrix.multiply::<V, INT16>(tile, operand);
                    finish(
                        tile,
                        if rescales {
                            times(sums, step_sizes)
                        } else {
                            sums
                        },
                        affine,
                    );
                }
            }
            Weights::Int8(_) if const { !may_have_bytes::<V, INT16>() } => unreachable!(),
            Weights::Int8(matrix) => matrix.multiply(
                &operand.bytes,
                #[inline(always)]
                |tile, sums| finish(tile, times(sums, step_sizes), self.affine[tile]),
            ),
        }
    }
}

/// Only Arm has 8-bit kernels without 16-bit ones. Knowing that spares compiling the others twice.
const fn may_have_bytes<V: Vector, const INT16: bool>() -> bool {
    INT16 != matches!(V::BYTE_PRODUCTS, ByteProducts::Signed)
}

/// Multiplies each square of a tile by its factor.
#[inline(always)]
pub fn times<V: Vector>(mut rows: [Strip<V>; ROWS], factors: Strip<V>) -> [Strip<V>; ROWS] {
    for row in &mut rows {
        *row = [row[0] * factors[0], row[1] * factors[1]];
    }
    rows
}

/// The least step size with which a row is short enough, and no weight too large.
fn row_step_size(row: &[f32]) -> f32 {
    let largest = row.iter().fold(1e-12, |most, value| value.abs().max(most));
    (norm(row) / ROW_NORM).max(largest / LARGEST_WEIGHT)
}

pub fn norm(row: &[f32]) -> f32 {
    let squares = row.iter().map(|&value| f64::from(value).powi(2));
    squares.sum::<f64>().sqrt() as f32
}

/// A positive upper bound on the factor by which a matrix can lengthen a vector: its Schatten
/// 8-norm, which for `n` rows is at most `n^(1/8)` times its greatest singular value.
pub fn gain(matrix: &[f32], columns: usize) -> f32 {
    fn gram(matrix: &[f64], columns: usize) -> Vec<f64> {
        let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum();
        let rows = || matrix.chunks(columns);
        rows()
            .flat_map(|a| rows().map(move |b| dot(a, b)))
            .collect()
    }
    let matrix: Vec<f64> = matrix.iter().map(|&value| f64::from(value)).collect();
    let squared = gram(&gram(&matrix, columns), matrix.len() / columns);
    let sum: f64 = squared.iter().map(|value| value * value).sum();
    (sum.powf(0.125) as f32).max(1e-9)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::cpu::simd::{Portable, floats};

    /// Activations that are parallel to the weights give the greatest sums.
    #[test]
    fn neither_kernel_overflows_on_the_worst_input() {
        let patterns: [fn(usize) -> f32; 4] = [
            |_| 1.0,
            |input| if input % 4 < 2 { 1.0 } else { -1.0 },
            |input| f32::from(input % 1024 == 0),
            |input| f32::from(input < 4),
        ];
        for pattern in patterns {
            let sign = |row: usize| [1.0, -1.0][row % 2];
            // The last two rows meet each activation with the weight that Winograd's inner product
            // adds to it.
            let weight = |row: usize, input: usize| sign(row) * pattern(input ^ (row & 2));
            let (linear, step_sizes) = WideMatrix::new(ROWS, 256, true, weight);
            let channels: Vec<Strip<Portable>> = (0..256)
                .map(|at| [Portable::splat(pattern(at)); 2])
                .collect();
            let mut operand = QuantisedInput::new();
            operand.set::<true>(&channels);
            let sums = linear.multiply::<_, true>(0, &operand);
            for (row, sum) in sums.iter().enumerate() {
                let actual = floats(sum)[0] * step_sizes[row] * floats(&operand.step_sizes)[0];
                let exact: f32 = (0..256).map(|at| weight(row, at) * pattern(at)).sum();
                assert!((actual - exact).abs() <= 1e-3 * exact.abs(), "{actual}");
            }

            let steps = &operand.steps[..linear.steps];
            let cross_term = steps.chunks(2).fold(Portable::zero(), |sum, two| {
                two[0][0].add_pair_products(two[1][0], sum)
            });
            let winograd_inner = Accumulators::<_, true>::winograd_inner(
                &linear.weights[..linear.steps],
                linear.cross_terms[0],
                steps,
                [cross_term; 2],
            );
            assert_eq!(
                floats(winograd_inner.finish().as_flattened()),
                floats(sums.as_flattened())
            );
        }
    }

    #[test]
    fn the_gain_bounds_the_greatest_singular_value_closely() {
        // Its singular values are 5 and 2.
        let gain = gain(&[3.0, 4.0, 0.0, 0.0, 0.0, 2.0], 3);
        assert!((5.0..5.001).contains(&gain), "{gain}");
    }
}
