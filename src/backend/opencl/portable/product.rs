//! Matrices, and the launches of the GEMM that multiply by them.

use super::Result;
use crate::backend::opencl::plan::Arg::{self, Number};
use crate::backend::opencl::plan::{Planner, Work};
use crate::backend::opencl::source::Function;
use crate::backend::opencl::weights::padded;
use crate::net::Dense;

/// A scratch buffer that holds `rows` rows of `width` floats for each board.
#[derive(Clone)]
pub struct Rows {
    pub buffer: Arg,
    pub rows: usize,
    pub width: usize,
}

impl Rows {
    /// A feature map: a row for each square.
    pub fn map(planner: &mut Planner, channels: usize) -> Rows {
        Rows::new(planner, 64, padded(channels))
    }

    pub fn new(planner: &mut Planner, rows: usize, width: usize) -> Rows {
        Rows {
            buffer: planner.scratch::<f32>(rows * width),
            rows,
            width,
        }
    }

    pub fn flattened(&self) -> Rows {
        Rows {
            buffer: self.buffer.clone(),
            rows: 1,
            width: self.rows * self.width,
        }
    }
}

/// The GEMM's right operand.
pub struct Matrix {
    /// `[input][output]`
    pub weights: Vec<f32>,
    pub biases: Vec<f32>,
}

impl Matrix {
    /// Transposes `[output][input]` weights into a `depth` by `width` matrix. `place` gives the
    /// row and column of an input and output.
    pub fn placed(
        weights: &[f32],
        biases: &[f32],
        [depth, width]: [usize; 2],
        place: impl Fn(usize, usize) -> [usize; 2],
    ) -> Matrix {
        let mut matrix = Matrix {
            weights: vec![0.0; depth * width],
            biases: vec![0.0; width],
        };
        for (output, filter) in weights.chunks(weights.len() / biases.len()).enumerate() {
            matrix.biases[place(0, output)[1]] = biases[output];
            for (input, &weight) in filter.iter().enumerate() {
                let [row, column] = place(input, output);
                matrix.weights[row * width + column] = weight;
            }
        }
        matrix
    }

    pub fn plain(weights: &[f32], biases: &[f32], from: &Rows) -> Matrix {
        Matrix::placed(
            weights,
            biases,
            [from.width, padded(biases.len())],
            |input, output| [input, output],
        )
    }

    pub fn dense(dense: &Dense, from: &Rows) -> Matrix {
        Matrix::plain(&dense.weights, &dense.biases, from)
    }

    /// Networks flatten a map by channel, where ours are by square.
    pub fn flattening(dense: &Dense, map: &Rows) -> Matrix {
        let size = [64 * map.width, padded(dense.outputs)];
        Matrix::placed(&dense.weights, &dense.biases, size, |input, output| {
            [input % 64 * map.width + input / 64, output]
        })
    }
}

/// One launch of the GEMM: `products` products, each with its own `depth` by `width` weights.
/// Their rows lie side by side in the rows of both buffers.
pub struct Product<'a> {
    pub from: &'a Arg,
    pub to: &'a Arg,
    pub rows: usize,
    pub products: usize,
    pub function: Function,
    /// Whether both buffers hold halves.
    pub halves: bool,
}

impl Product<'_> {
    pub fn push(self, planner: &mut Planner, weights: &[f32], biases: &[f32]) -> Result<()> {
        let size = [weights.len() / self.products / biases.len(), biases.len()];
        let weights = planner.upload_numbers(weights, self.halves)?;
        let biases = planner.upload_numbers(biases, self.halves)?;
        self.push_uploaded(planner, size, &weights, &biases);
        Ok(())
    }

    /// Takes weights and biases that are on the device already.
    pub fn push_uploaded(
        self,
        planner: &mut Planner,
        [depth, width]: [usize; 2],
        weights: &Arg,
        biases: &Arg,
    ) {
        let (rows, products, halves) = (self.rows, self.products, self.halves);
        #[rustfmt::skip]
        planner.push(Work::Gemm { rows, width, products, halves }, &[
            &Number(rows), &Number(depth), &Number(width),
            self.from, &Number(products * depth), &Number(depth),
            weights, &Number(0),
            self.to, &Number(products * width), &Number(width),
            biases, &Number(0), &Number(self.function as usize),
        ]);
    }
}

pub fn multiply(
    planner: &mut Planner,
    from: &Rows,
    matrix: &Matrix,
    function: Function,
) -> Result<Rows> {
    let to = Rows::new(planner, from.rows, matrix.biases.len());
    Product {
        from: &from.buffer,
        to: &to.buffer,
        rows: from.rows,
        products: 1,
        function,
        halves: false,
    }
    .push(planner, &matrix.weights, &matrix.biases)?;
    Ok(to)
}
