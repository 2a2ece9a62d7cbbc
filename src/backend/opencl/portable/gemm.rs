//! Matrices, and the launches of the GEMM that multiply by them.

use super::Result;
use crate::backend::opencl::matrix::MatrixStep;
use crate::backend::opencl::plan::PlanArg::{self, Number};
use crate::backend::opencl::plan::{Planner, StepKind};
use crate::backend::opencl::source::Function;
use crate::backend::opencl::weights::padded;
use crate::net::Dense;

/// A scratch buffer that holds `rows` rows of `width` floats for each board.
#[derive(Clone)]
pub struct Rows {
    pub buffer: PlanArg,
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

/// The GEMM's B operand.
pub struct GemmWeights {
    /// `[input][output]`
    pub weights: Vec<f32>,
    pub biases: Vec<f32>,
}

impl GemmWeights {
    /// Transposes `[output][input]` weights into a `depth` by `width` matrix. `place` gives the
    /// row and column of an input and output.
    pub fn placed(
        weights: &[f32],
        biases: &[f32],
        [depth, width]: [usize; 2],
        place: impl Fn(usize, usize) -> [usize; 2],
    ) -> GemmWeights {
        let mut matrix = GemmWeights {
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

    pub fn plain(weights: &[f32], biases: &[f32], from: &Rows) -> GemmWeights {
        GemmWeights::placed(
            weights,
            biases,
            [from.width, padded(biases.len())],
            |input, output| [input, output],
        )
    }

    pub fn dense(dense: &Dense, from: &Rows) -> GemmWeights {
        GemmWeights::plain(&dense.weights, &dense.biases, from)
    }

    /// Networks flatten a map by channel, where ours are by square.
    pub fn flattening(dense: &Dense, map: &Rows) -> GemmWeights {
        let size = [64 * map.width, padded(dense.outputs)];
        GemmWeights::placed(&dense.weights, &dense.biases, size, |input, output| {
            [input % 64 * map.width + input / 64, output]
        })
    }
}

/// One launch of the GEMM: a batch of `count` GEMMs, each with its own `depth` by `width` weights.
/// Their rows lie side by side in the rows of both buffers.
pub struct GemmLaunch<'a> {
    pub from: &'a PlanArg,
    pub to: &'a PlanArg,
    pub rows: usize,
    pub count: usize,
    pub function: Function,
    /// Whether both buffers hold fp16.
    pub fp16: bool,
}

impl GemmLaunch<'_> {
    pub fn push(self, planner: &mut Planner, weights: &[f32], biases: &[f32]) -> Result<()> {
        let size = [weights.len() / self.count / biases.len(), biases.len()];
        let weights = planner.upload_gemm_weights(weights, size, self.fp16)?;
        let biases = planner.upload_numbers(biases, self.fp16)?;
        self.push_uploaded(planner, size, &weights, &biases);
        Ok(())
    }

    /// Takes weights and biases that are on the device already.
    pub fn push_uploaded(
        self,
        planner: &mut Planner,
        [depth, width]: [usize; 2],
        weights: &PlanArg,
        biases: &PlanArg,
    ) {
        let (rows, count, fp16) = (self.rows, self.count, self.fp16);
        if let Some(dialect) = planner.dialect.filter(|_| fp16) {
            let step = MatrixStep::Gemm {
                rows,
                depth,
                width,
                count,
                function: self.function,
            };
            #[rustfmt::skip]
            planner.push(StepKind::Matrix(dialect, step), &[
                &Number(rows), &Number(depth), &Number(width), &Number(count), self.from, weights, biases, self.to,
            ]);
            return;
        }
        #[rustfmt::skip]
        planner.push(StepKind::Gemm { rows, width, count, fp16 }, &[
            &Number(rows), &Number(depth), &Number(width),
            self.from, &Number(count * depth), &Number(depth),
            weights, &Number(0),
            self.to, &Number(count * width), &Number(width),
            biases, &Number(0), &Number(self.function as usize),
        ]);
    }
}

pub fn multiply(
    planner: &mut Planner,
    from: &Rows,
    matrix: &GemmWeights,
    function: Function,
) -> Result<Rows> {
    let to = Rows::new(planner, from.rows, matrix.biases.len());
    GemmLaunch {
        from: &from.buffer,
        to: &to.buffer,
        rows: from.rows,
        count: 1,
        function,
        fp16: false,
    }
    .push(planner, &matrix.weights, &matrix.biases)?;
    Ok(to)
}
