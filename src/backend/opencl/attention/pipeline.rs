//! Plans the layers that run on `kernels/attention/pipeline.cl`.

use bytemuck::Pod;
use half::f16;
use half::vec::HalfFloatVecExt;

use super::Result;
use super::padded_layer::PaddedLayer;
use super::pipeline_tiling::{MAX_COLUMNS, PipelinedLayer};
use super::steps::{AttentionKernels, AttentionPlanner, bits, tensor_core_source};
use super::variant::{AttentionLaunch, AttentionMethod, Grouping};
use crate::backend::opencl::plan::PlanArg::{self, Number};
use crate::backend::opencl::plan::StepKind;
use crate::backend::opencl::portable::Rows;
use crate::backend::opencl::source::Source;
use crate::backend::opencl::weights::extended;
use crate::net::{Function, Norm, int8_scales, to_int8};

pub const TILED: &str = include_str!("../../../../kernels/attention/tiled.cl");
const SUMS: &str = include_str!("../../../../kernels/attention/sums.cl");
const OPERATIONS: &str = include_str!("../../../../kernels/attention/pipeline_ops.cl");
const EPILOGUE: &str = include_str!("../../../../kernels/attention/epilogue.cl");
const STORE: &str = include_str!("../../../../kernels/attention/epilogue_store.cl");
const SKIP: &str = include_str!("../../../../kernels/attention/epilogue_skip.cl");
const HEADS: &str = include_str!("../../../../kernels/attention/epilogue_heads.cl");
const TERMS: &str = include_str!("../../../../kernels/attention/terms.cl");
const PIPELINE: &str = include_str!("../../../../kernels/attention/pipeline.cl");

/// The bytes of a row in one stage.
const STAGE_BYTES: usize = 128;

/// Rows in either layout of `kernels/attention/tiled.cl`.
pub struct Activations {
    pub rows: Rows,
    pub is_tiled: bool,
}

impl Activations {
    pub fn plain(rows: &Rows) -> Activations {
        Activations {
            rows: rows.clone(),
            is_tiled: false,
        }
    }

    pub fn tiled(rows: Rows) -> Activations {
        Activations {
            rows,
            is_tiled: true,
        }
    }
}

/// A layer norm that has not been applied yet, and the moments of the rows that lack it.
pub struct PendingNorm {
    pub norm: Norm,
    pub moments: PlanArg,
}

/// Where a layer gets a factor for each row.
#[derive(Clone, Copy)]
pub enum RowFactors<'a> {
    None,
    /// Its inputs are in int8, with these scales.
    Int8(&'a PlanArg),
    /// The tokens lack this norm. They are its inputs, or else the skip that it adds.
    Norm(&'a PendingNorm),
}

/// What becomes of a pipelined layer's outputs.
#[derive(Clone, Copy)]
pub enum Epilogue<'a> {
    Store,
    /// They are added to the tokens, whose new `moments` are stored too.
    Skip {
        moments: &'a PlanArg,
    },
    /// They are queries, keys and values, and the heads' outputs are stored. `biases` join the logits.
    Attend {
        biases: Option<&'a Rows>,
    },
}

/// A [`PaddedLayer`] on the device, as the pipeline reads it.
pub struct PipelinedWeights {
    weights: PlanArg,
    affine: PlanArg,
    outputs: usize,
    function: Function,
}

/// Whether a row of this many bytes is whole stages, and enough of them.
pub fn fills_stages(bytes: usize) -> bool {
    bytes.is_multiple_of(STAGE_BYTES) && bytes >= 2 * STAGE_BYTES
}

fn source(warp: &'static str, epilogue: &'static str, function: Function) -> Source {
    let with = |operations| {
        let files = [TILED, SUMS, operations, EPILOGUE, epilogue, TERMS, PIPELINE];
        tensor_core_source(warp, &files, function)
    };
    #[cfg(test)]
    if warp == crate::backend::opencl::source::PLAIN_WARP {
        return with(include_str!(
            "../../../../kernels/attention/pipeline_plain.cl"
        ));
    }
    with(OPERATIONS)
}

/// Rounds each row of `weights` to int8, and returns them with each row's scale.
fn quantise(weights: &[f32], depth: usize) -> (Vec<i8>, Vec<f32>) {
    let scales = int8_scales(weights, weights.len() / depth);
    let rows = weights.chunks(depth).zip(&scales);
    let bytes = rows.flat_map(|(row, &scale)| row.iter().map(move |&it| to_int8(it, scale)));
    (bytes.collect(), scales)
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
    /// The source of the warp's operations, if the variant has a pipeline.
    pub fn pipeline(&self) -> Option<&'static str> {
        match self.kernels {
            AttentionKernels::TensorCore {
                warp,
                method: AttentionMethod::Pipelined | AttentionMethod::Int8,
            } => Some(warp),
            _ => None,
        }
    }

    pub fn quantises(&self) -> bool {
        matches!(self.kernels, AttentionKernels::TensorCore { method, .. } if method == AttentionMethod::Int8)
    }

    /// Whether `matrix` runs on the pipeline, when a board has `rows` rows.
    pub fn pipelines(&self, matrix: &PaddedLayer, rows: usize) -> bool {
        // With one row for each board, only a very wide layer has tiles for the whole device.
        let least_width = if rows == 1 { 4096 } else { 96 };
        self.pipeline().is_some() && fills_stages(2 * matrix.depth) && matrix.width() >= least_width
    }

    /// Uploads in fp16. Only [`Epilogue::Skip`] needs `scales`, which are those of its skip.
    pub fn upload_pipelined(
        &self,
        matrix: &PaddedLayer,
        scales: &[f32],
    ) -> Result<PipelinedWeights> {
        let halves = Vec::<f16>::from_f32_slice(&matrix.rows_in_chunk_order());
        self.upload_staged(matrix, &halves, scales)
    }

    pub fn upload_quantised(&self, matrix: &PaddedLayer) -> Result<PipelinedWeights> {
        let (bytes, row_scales) = quantise(&matrix.rows_in_chunk_order(), matrix.depth);
        let mut scales = vec![0.0; matrix.width()];
        for (row, scale) in row_scales.into_iter().enumerate() {
            scales[PaddedLayer::output_of_row(row)] = scale;
        }
        self.upload_staged(matrix, &bytes, &scales)
    }

    fn upload_staged<T: Pod>(
        &self,
        matrix: &PaddedLayer,
        weights: &[T],
        scales: &[f32],
    ) -> Result<PipelinedWeights> {
        let outputs = matrix.width();
        let affine = extended(&[&matrix.biases, scales].concat(), 2 * outputs);
        Ok(PipelinedWeights {
            weights: self.planner.upload(&in_stages(weights, outputs))?,
            affine: self.planner.upload(&affine)?,
            outputs,
            function: matrix.function,
        })
    }

    /// Multiplies `from` into `to`.
    pub fn push_pipelined(
        &mut self,
        from: &Activations,
        factors: RowFactors,
        matrix: &PipelinedWeights,
        epilogue: Epilogue,
        to: &Activations,
    ) {
        // A buffer that a launch does not use is stood in for by one that it only reads.
        let unused = &matrix.affine;
        let (file, biases, new_moments) = match epilogue {
            Epilogue::Store => (STORE, None, unused),
            Epilogue::Skip { moments } => (SKIP, None, moments),
            Epilogue::Attend { biases } => (HEADS, biases, unused),
        };
        let (scales, bytes) = match factors {
            RowFactors::Int8(scales) => (scales, from.rows.width),
            _ => (unused, 2 * from.rows.width),
        };
        let (count, epsilon, moments) = match factors {
            RowFactors::Norm(PendingNorm { norm, moments }) => {
                (norm.scales.len(), norm.epsilon, moments)
            }
            _ => (0, 0.0, unused),
        };
        let warp = self.pipeline().expect("the caller has asked");
        let job = AttentionLaunch {
            source: source(warp, file, matrix.function)
                .define("TILED_FROM", u8::from(from.is_tiled))
                .define("TILED_TO", u8::from(to.is_tiled)),
            kernel: "pipelined",
            units: from.rows.rows,
            grouping: Grouping::Pipelined(PipelinedLayer {
                outputs: matrix.outputs,
                attends: matches!(epilogue, Epilogue::Attend { .. }),
                is_quantised: matches!(factors, RowFactors::Int8(_)),
            }),
        };
        #[rustfmt::skip]
        self.planner.push(StepKind::Attention(job), &[
            &Number(from.rows.rows), &Number(bytes / STAGE_BYTES), &Number(matrix.outputs / 32), &from.rows.buffer, scales,
            &matrix.weights, &matrix.affine, &Number(count), &bits(epsilon), moments, &Number(biases.is_some().into()),
            biases.map_or(unused, |rows| &rows.buffer), &to.rows.buffer, new_moments,
        ]);
    }
}
