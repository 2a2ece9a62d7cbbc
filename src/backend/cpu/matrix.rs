//! Weight matrices, packed once, and their GEMMs with activations.
//!
//! Activations come in quads of four rows: a board's four Winograd tiles, four squares, or four
//! positions. So a GEMM wastes nothing on any number of boards.
//!
//! ```text
//! activations   [quad][vector of channels][row of the quad][lane]    the first two with any stride
//! weights       [panel][input channel][vector of the panel][lane]    a panel is up to 3 vectors wide
//! ```

use std::cell::Cell;
use std::ops::Range;

use super::kernel::{Floats, multiply_panel};
use super::simd::{GemmKind, Vector, floats, floats_mut, flush, vectors_for, zeros};

/// The rows of a quad.
pub const QUAD: usize = 4;

/// Activations in quads. They are cells because a GEMM may write between the rows it reads.
#[derive(Clone, Copy)]
pub struct Quads<'a, V> {
    pub cells: &'a [Cell<V>],
    pub quad_stride: usize,
    pub vector_stride: usize,
}

impl<'a, V> Quads<'a, V> {
    pub fn new(vectors: &'a mut [V], quad_stride: usize, vector_stride: usize) -> Self {
        Quads {
            cells: Cell::from_mut(vectors).as_slice_of_cells(),
            quad_stride,
            vector_stride,
        }
    }

    /// The same layout, starting `offset` vectors later.
    pub fn shifted(self, offset: usize) -> Self {
        let cells = &self.cells[offset..];
        Quads { cells, ..self }
    }

    /// Where the first row of a quad has the given vector of channels.
    pub fn offset(&self, quad: usize, vector: usize) -> usize {
        quad * self.quad_stride + vector * self.vector_stride
    }

    /// The first `vectors` cells of a row.
    fn row(&self, row: usize, vectors: usize) -> impl Iterator<Item = &Cell<V>> {
        (0..vectors).map(move |vector| &self.cells[self.offset(row / QUAD, vector) + row % QUAD])
    }
}

/// Matrices of one size, end to end in the order of their use.
pub struct Matrices<V> {
    /// The vectors of input channels.
    depth: usize,
    /// The vectors of output channels.
    width: usize,
    panels: Vec<Range<usize>>,
    weights: Vec<V>,
}

impl<V: Vector> Matrices<V> {
    /// `weight` is given the matrix, the input and the output.
    pub fn new(
        count: usize,
        inputs: usize,
        outputs: usize,
        weight: impl Fn(usize, usize, usize) -> f32,
    ) -> Self {
        let (depth, width) = (vectors_for::<V>(inputs), vectors_for::<V>(outputs));
        let panel_count = match V::GEMM_KIND {
            GemmKind::Blas => 1,
            GemmKind::Narrow | GemmKind::Wide => width.div_ceil(3),
        };
        let edge = |panel: usize| (panel * width).div_ceil(panel_count);
        let panels: Vec<_> = (0..panel_count).map(|at| edge(at)..edge(at + 1)).collect();

        let rows = depth * V::LANES;
        let mut weights = zeros(count * rows * width);
        for (index, matrix) in weights.chunks_mut(rows * width).enumerate() {
            for panel in &panels {
                let packed = matrix[rows * panel.start..].chunks_mut(panel.len());
                for (input, row) in packed.take(inputs).enumerate() {
                    let outputs = panel.start * V::LANES..outputs;
                    for (lane, output) in floats_mut(row).iter_mut().zip(outputs) {
                        *lane = flush(weight(index, input, output));
                    }
                }
            }
        }
        Matrices {
            depth,
            width,
            panels,
            weights,
        }
    }

    /// Makes a matrix for each of `filter_transform`: the sum of these matrices with those factors.
    pub fn combined<const N: usize>(self, filter_transform: &[[f64; N]]) -> Self {
        const CHUNK: usize = 256;
        let size = self.matrix_size();
        let mut weights = zeros(filter_transform.len() * size);
        for (blend, matrix) in filter_transform.iter().zip(weights.chunks_mut(size)) {
            for (index, chunk) in floats_mut(matrix).chunks_mut(CHUNK).enumerate() {
                let mut sums = [0.0; CHUNK];
                for (&factor, source) in blend.iter().zip(self.weights.chunks(size)) {
                    for (sum, &weight) in sums.iter_mut().zip(&floats(source)[index * CHUNK..]) {
                        *sum += factor * f64::from(weight);
                    }
                }
                for (weight, sum) in chunk.iter_mut().zip(sums) {
                    *weight = sum as f32;
                }
            }
        }
        Matrices { weights, ..self }
    }

    fn matrix_size(&self) -> usize {
        self.depth * V::LANES * self.width
    }

    /// Sets `quads` quads of `output` to those of `input` times matrix `index`.
    pub fn multiply(&self, index: usize, quads: usize, input: Quads<V>, output: Quads<V>) {
        let matrix = &self.weights[index * self.matrix_size()..][..self.matrix_size()];
        if V::GEMM_KIND == GemmKind::Blas {
            return self.multiply_with_blas(matrix, quads, input, output);
        }
        let rows = self.depth * V::LANES;
        for panel in &self.panels {
            let weights = &matrix[rows * panel.start..rows * panel.end];
            let output = output.shifted(output.offset(0, panel.start));
            match panel.len() {
                1 => multiply_panel::<V, 1>(Floats, weights, quads, input, output),
                2 => multiply_panel::<V, 2>(Floats, weights, quads, input, output),
                _ => multiply_panel::<V, 3>(Floats, weights, quads, input, output),
            }
        }
    }

    fn multiply_with_blas(&self, matrix: &[V], quads: usize, input: Quads<V>, output: Quads<V>) {
        let (rows, inputs, outputs) = (quads * QUAD, self.depth * V::LANES, self.width * V::LANES);
        let mut a = Vec::with_capacity(rows * self.depth);
        for row in 0..rows {
            a.extend(input.row(row, self.depth).map(Cell::get));
        }
        let mut c = zeros::<V>(rows * self.width);
        // SAFETY: all three are row-major and of the sizes given, and `c` is not shared.
        unsafe {
            matrixmultiply::sgemm(
                rows,
                inputs,
                outputs,
                1.0,
                floats(&a).as_ptr(),
                inputs as isize,
                1,
                floats(matrix).as_ptr(),
                outputs as isize,
                1,
                0.0,
                floats_mut(&mut c).as_mut_ptr(),
                outputs as isize,
                1,
            );
        }
        for (row, sums) in c.chunks(self.width).enumerate() {
            for (cell, &sum) in output.row(row, self.width).zip(sums) {
                cell.set(sum);
            }
        }
    }
}
