//! Plans the layers that run on `kernels/attention/pipeline.cl`, and the layer norms between them.

use bytemuck::Pod;
use half::f16;
use half::vec::HalfFloatVecExt;

use super::Result;
use super::padded_layer::{ChannelLayout, PaddedLayer};
use super::pipeline_tiling::{MAX_COLUMNS, PipelinedLayer};
use super::steps::{AttentionKernels, AttentionPlanner, affine, bits, tensor_core_source};
use super::variant::{AttentionLaunch, AttentionMethod, Grouping};
use crate::backend::opencl::plan::PlanArg::{self, Number};
use crate::backend::opencl::plan::StepKind;
use crate::backend::opencl::portable::Rows;
use crate::backend::opencl::source::Source;
use crate::net::{Function, Norm, SQUARES};

const SUMS: &str = include_str!("../../../../kernels/attention/sums.cl");
const OPERATIONS: &str = include_str!("../../../../kernels/attention/pipeline_ops.cl");
const PIPELINE: &str = include_str!("../../../../kernels/attention/pipeline.cl");
const NORM: &str = include_str!("../../../../kernels/attention/norm.cl");

/// The bytes of a row in one stage.
const STAGE_BYTES: usize = 128;
/// The widest row that a warp normalises in its registers.
const MAX_NORM_WIDTH: usize = 2048;

/// The tokens as int8, with a scale for each.
pub struct QuantisedRows {
    bytes: PlanArg,
    scales: PlanArg,
}

/// A [`PaddedLayer`] on the device, as the pipeline reads it.
pub struct PipelinedWeights {
    weights: PlanArg,
    affine: PlanArg,
    outputs: usize,
    function: Function,
}

/// What becomes of a pipelined layer's outputs.
#[derive(Clone, Copy)]
pub enum Epilogue<'a> {
    Store,
    /// They are queries, keys and values, and the heads' outputs are stored. `biases` join the logits.
    Attend {
        biases: Option<&'a Rows>,
    },
}

/// Whether a row of this many bytes is whole stages, and enough of them.
fn fills_stages(bytes: usize) -> bool {
    bytes.is_multiple_of(STAGE_BYTES) && bytes >= 2 * STAGE_BYTES
}

fn source(warp: &'static str, function: Function) -> Source {
    #[cfg(test)]
    if warp == crate::backend::opencl::source::PLAIN_WARP {
        let plain = include_str!("../../../../kernels/attention/pipeline_plain.cl");
        return tensor_core_source(warp, &[SUMS, plain, PIPELINE], function);
    }
    tensor_core_source(warp, &[SUMS, OPERATIONS, PIPELINE], function)
}

/// Rounds each row of `weights` to int8, and returns them with each row's scale.
fn quantise(weights: &[f32], depth: usize) -> (Vec<i8>, Vec<f32>) {
    let (mut bytes, mut scales) = (Vec::with_capacity(weights.len()), Vec::new());
    for row in weights.chunks(depth) {
        let largest = row.iter().fold(1e-20f32, |top, x| top.max(x.abs()));
        bytes.extend(row.iter().map(|x| (x * (127.0 / largest)).round() as i8));
        scales.push(largest / 127.0);
    }
    (bytes, scales)
}

/// Lays a matrix with this many `rows` out as the kernel copies it.
fn in_stages<T: Pod>(matrix: &[T], rows: usize) -> Vec<[u8; 16]> {
    let cells: &[[u8; 16]] = bytemuck::cast_slice(matrix);
    let pitch = cells.len() / rows;
    let mut staged = vec![[0; 16]; cells.len() + 8 * MAX_COLUMNS];
    for (row, cells) in cells.chunks(pitch).enumerate() {
        for (column, &cell) in cells.iter().enumerate() {
            staged[(column / 8 * rows + row) * 8 + (column ^ row) % 8] = cell;
        }
    }
    staged
}

impl AttentionPlanner<'_, '_> {
    /// The source of the warp's operations, and whether int8 is wanted, if the variant has a pipeline.
    fn pipeline(&self) -> Option<(&'static str, bool)> {
        match self.kernels {
            AttentionKernels::TensorCore {
                warp,
                method: AttentionMethod::Pipelined,
            } => Some((warp, false)),
            AttentionKernels::TensorCore {
                warp,
                method: AttentionMethod::Int8,
            } => Some((warp, true)),
            _ => None,
        }
    }

    /// Whether `matrix` runs on the pipeline, when a board has `rows` rows.
    pub fn pipelines(&self, matrix: &PaddedLayer, rows: usize) -> bool {
        // With one row for each board, only a very wide layer has tiles for the whole device.
        let least_width = if rows == 1 { 4096 } else { 96 };
        self.pipeline().is_some() && fills_stages(2 * matrix.depth) && matrix.width() >= least_width
    }

    pub fn upload_pipelined(
        &self,
        matrix: &PaddedLayer,
        as_int8: bool,
    ) -> Result<PipelinedWeights> {
        let rows = matrix.rows_in_chunk_order();
        let mut affine = matrix.biases.clone();
        let weights = if as_int8 {
            let (bytes, scales) = quantise(&rows, matrix.depth);
            affine.resize(2 * matrix.width(), 0.0);
            for (row, scale) in scales.into_iter().enumerate() {
                affine[matrix.width() + PaddedLayer::output_of_row(row)] = scale;
            }
            self.planner.upload(&in_stages(&bytes, matrix.width()))
        } else {
            let halves = Vec::<f16>::from_f32_slice(&rows);
            self.planner.upload(&in_stages(&halves, matrix.width()))
        };
        Ok(PipelinedWeights {
            weights: weights?,
            affine: self.planner.upload(&affine)?,
            outputs: matrix.width(),
            function: matrix.function,
        })
    }

    /// Multiplies `from`, or else its `quantised` copy, into `to`.
    pub fn push_pipelined(
        &mut self,
        from: &Rows,
        quantised: Option<&QuantisedRows>,
        matrix: &PipelinedWeights,
        epilogue: Epilogue,
        to: &Rows,
    ) {
        let (warp, _) = self.pipeline().expect("`pipelines` was asked");
        let (attends, biases) = match epilogue {
            Epilogue::Store => (false, None),
            Epilogue::Attend { biases } => (true, biases),
        };
        let job = AttentionLaunch {
            source: source(warp, matrix.function),
            kernel: "pipelined",
            units: from.rows,
            grouping: Grouping::Pipelined(PipelinedLayer {
                outputs: matrix.outputs,
                attends,
                is_quantised: quantised.is_some(),
            }),
        };
        // A buffer that a launch does not use is stood in for by one that it only reads.
        let (operand, scales, bytes) = match quantised {
            Some(rows) => (&rows.bytes, &rows.scales, from.width),
            None => (&from.buffer, &matrix.affine, 2 * from.width),
        };
        #[rustfmt::skip]
        self.planner.push(StepKind::Attention(job), &[
            &Number(from.rows), &Number(bytes / STAGE_BYTES), &Number(matrix.outputs / 32), operand, scales,
            &matrix.weights, &matrix.affine, &Number(biases.is_some().into()),
            biases.map_or(&matrix.affine, |rows| &rows.buffer), &to.buffer,
        ]);
    }

    /// Adds `branch` to `tokens` and normalises them. Also rounds them to int8, if the next layer can use that.
    pub fn add_and_normalise(
        &mut self,
        tokens: &Rows,
        branch: &Rows,
        norm: &Norm,
    ) -> Result<Option<QuantisedRows>> {
        let width = tokens.width;
        let Some((warp, quantises)) = self.pipeline().filter(|_| width <= MAX_NORM_WIDTH) else {
            self.normalise(tokens, Some(branch), norm, ChannelLayout::CONTIGUOUS)?;
            return Ok(None);
        };
        let quantised = (quantises && fills_stages(width)).then(|| QuantisedRows {
            bytes: self.buffer("quantised", SQUARES * width),
            scales: self.buffer("scales", SQUARES * 4),
        });
        let job = AttentionLaunch {
            source: tensor_core_source(warp, &[NORM], Function::Linear)
                .define("OCTETS", width / 8)
                .define("QUANTISES", u8::from(quantised.is_some())),
            kernel: "add_and_normalise",
            units: 32 * SQUARES,
            grouping: Grouping::Fixed(128),
        };
        let affine = affine(norm, ChannelLayout::CONTIGUOUS, width);
        let affine = self.planner.upload(&affine)?;
        let (bytes, scales) = quantised
            .as_ref()
            .map_or((&affine, &affine), |rows| (&rows.bytes, &rows.scales));
        #[rustfmt::skip]
        self.planner.push(StepKind::Attention(job), &[
            &Number(norm.scales.len()), &bits(norm.epsilon), &tokens.buffer, &branch.buffer, &affine, bytes, scales,
        ]);
        Ok(quantised)
    }
}
