//! The steps that attention networks are made of, on the portable GEMM or on tensor cores.

use std::collections::HashMap;

use super::Result;
use super::padded_layer::{ChannelLayout, PaddedLayer};
use super::pipeline::{Activations, Epilogue, PipelinedWeights, RowFactors};
use super::variant::{AttentionLaunch, AttentionMethod, DenseTiling, Grouping};
use crate::backend::opencl::plan::PlanArg::{self, Number};
use crate::backend::opencl::plan::{Planner, StepKind};
use crate::backend::opencl::portable::{GemmLaunch, Rows};
use crate::backend::opencl::source::{OCTETS, Source};
use crate::backend::opencl::variant::NumberFormat;
use crate::backend::opencl::weights::extended;
use crate::net::{FeedForward, Function, Gates, Layer, Norm, SQUARES};

const LAYERS: &str = include_str!("../../../../kernels/attention/layers.cl");
const FRAGMENTS: &str = include_str!("../../../../kernels/attention/fragments.cl");
const DENSE: &str = include_str!("../../../../kernels/attention/dense.cl");

/// The work-group of the portable kernels that have one.
pub const GROUP: usize = 64;

// The stages of the kernel `normalise`.
const ADD_SKIP: usize = 1;
const STANDARDISE: usize = 2;

/// Small tiles read a layer's weights once for every 16 boards, which pays up to this many.
const MAX_SHORT_WEIGHTS: usize = 4 << 20;

#[derive(Clone, Copy)]
pub enum AttentionKernels {
    Portable {
        fp16: bool,
    },
    /// `warp` is the source of the warp's operations.
    TensorCore {
        warp: &'static str,
        method: AttentionMethod,
    },
}

pub struct AttentionPlanner<'a, 'b> {
    pub planner: &'a mut Planner<'b>,
    pub kernels: AttentionKernels,
    /// Layers share a scratch buffer for each role and size.
    buffers: HashMap<(&'static str, usize), PlanArg>,
}

impl<'a, 'b> AttentionPlanner<'a, 'b> {
    pub fn new(planner: &'a mut Planner<'b>, kernels: AttentionKernels) -> Self {
        AttentionPlanner {
            planner,
            kernels,
            buffers: HashMap::new(),
        }
    }

    pub fn is_fp16(&self) -> bool {
        !matches!(self.kernels, AttentionKernels::Portable { fp16: false })
    }

    pub fn padded(&self, width: usize) -> usize {
        match self.kernels {
            AttentionKernels::Portable { .. } => width.next_multiple_of(16),
            AttentionKernels::TensorCore { .. } => width.next_multiple_of(32),
        }
    }

    /// Runs of `length` channels, each padded.
    pub fn runs(&self, length: usize) -> ChannelLayout {
        let pitch = self.padded(length);
        ChannelLayout { length, pitch }
    }

    pub fn rows(&mut self, role: &'static str, rows: usize, width: usize) -> Rows {
        let bytes = rows * width * if self.is_fp16() { 2 } else { 4 };
        Rows {
            buffer: self.buffer(role, bytes),
            rows,
            width,
        }
    }

    /// A scratch buffer with `bytes` for each board.
    pub fn buffer(&mut self, role: &'static str, bytes: usize) -> PlanArg {
        let buffer = self.buffers.entry((role, bytes));
        let buffer = buffer.or_insert_with(|| self.planner.scratch::<u8>(bytes));
        buffer.clone()
    }

    /// Launches a kernel of `kernels/attention/layers.cl`, with `units` work-items for each board.
    pub fn portable(
        &mut self,
        kernel: &'static str,
        units: usize,
        grouping: Grouping,
        args: &[&PlanArg],
    ) {
        let numbers = if self.is_fp16() {
            NumberFormat::Fp16Storage
        } else {
            NumberFormat::Fp32
        };
        let source = Source::portable(&[OCTETS, LAYERS]).on(numbers);
        let job = AttentionLaunch {
            source,
            kernel,
            units,
            grouping,
        };
        self.planner.push(StepKind::Attention(job), args);
    }

    /// Multiplies `from` into the buffer of `role`.
    pub fn multiply(
        &mut self,
        from: &Rows,
        matrix: &PaddedLayer,
        role: &'static str,
    ) -> Result<Rows> {
        let weights = self.upload(matrix, from.rows)?;
        Ok(self.multiply_uploaded(from, &weights, role))
    }

    /// Uploads a layer to which each board gives `rows` rows.
    pub fn upload(&self, matrix: &PaddedLayer, rows: usize) -> Result<UploadedLayer> {
        let (width, function) = (matrix.width(), matrix.function);
        if self.pipelines(matrix, rows) {
            let weights = UploadedWeights::Pipelined(self.upload_pipelined(matrix, &[])?);
            return Ok(UploadedLayer {
                weights,
                width,
                function,
            });
        }
        let weights = match self.kernels {
            AttentionKernels::Portable { fp16 } => {
                let size = [matrix.depth, matrix.width()];
                self.planner
                    .upload_gemm_weights(&matrix.transposed(), size, fp16)
            }
            AttentionKernels::TensorCore { .. } => self.planner.upload(&matrix.packed()),
        };
        let biases = extended(&matrix.biases, width.next_multiple_of(64));
        let weights = UploadedWeights::Plain {
            weights: weights?,
            biases: self.planner.upload_numbers(&biases, self.is_fp16())?,
        };
        Ok(UploadedLayer {
            weights,
            width,
            function,
        })
    }

    pub fn multiply_uploaded(
        &mut self,
        from: &Rows,
        matrix: &UploadedLayer,
        role: &'static str,
    ) -> Rows {
        let (rows, depth, width) = (from.rows, from.width, matrix.width);
        let to = self.rows(role, rows, width);
        let (weights, biases) = match &matrix.weights {
            UploadedWeights::Plain { weights, biases } => (weights, biases),
            UploadedWeights::Pipelined(weights) => {
                let [from, into] = [from, &to].map(Activations::plain);
                self.push_pipelined(&from, RowFactors::None, weights, Epilogue::Store, &into);
                return to;
            }
        };
        let AttentionKernels::TensorCore { warp, .. } = self.kernels else {
            let gemm = GemmLaunch {
                from: &from.buffer,
                to: &to.buffer,
                rows,
                count: 1,
                function: matrix.function,
                fp16: self.is_fp16(),
            };
            gemm.push_uploaded(self.planner, [depth, width], weights, biases);
            return to;
        };
        let tiling = match rows {
            1 if depth * width > MAX_SHORT_WEIGHTS => DenseTiling::Wide,
            1 if depth > 256 && depth.is_multiple_of(32 * DenseTiling::SPLIT_K) => {
                DenseTiling::Deep
            }
            1 => DenseTiling::Short,
            _ if width <= 64 => DenseTiling::Narrow,
            _ => DenseTiling::Wide,
        };
        let job = AttentionLaunch {
            source: tensor_core_source(warp, &[DENSE], matrix.function),
            kernel: "dense",
            units: rows,
            grouping: Grouping::Dense(tiling, width.div_ceil(64)),
        };
        #[rustfmt::skip]
        self.planner.push(StepKind::Attention(job), &[
            &Number(rows), &Number(depth / 32), &Number(width / 32),
            &from.buffer, weights, biases, &to.buffer,
        ]);
        to
    }

    /// Runs a layer whose channels are in their plain order on both sides.
    pub fn layer(&mut self, from: &Rows, layer: &Layer, role: &'static str) -> Result<Rows> {
        let matrix = PaddedLayer::padded(layer, from.width, self.padded(layer.outputs));
        self.multiply(from, &matrix, role)
    }

    /// Adds `branch`, if there is one, and normalises in place. `runs` lays the channels out.
    pub fn normalise(
        &mut self,
        rows: &Rows,
        branch: Option<&Rows>,
        norm: &Norm,
        runs: ChannelLayout,
    ) -> Result<()> {
        self.scale(rows, branch, Some(norm), &affine(norm, runs, rows.width))
    }

    /// The embedding's layer norm and gates, in one step.
    pub fn gate(&mut self, rows: &Rows, norm: Option<&Norm>, gates: Option<&Gates>) -> Result<()> {
        let Some(gates) = gates else {
            return norm.map_or(Ok(()), |norm| {
                self.normalise(rows, None, norm, ChannelLayout::CONTIGUOUS)
            });
        };
        let mut affine = vec![0.0; SQUARES * 2 * rows.width];
        for (at, (factor, term)) in gates.factors.iter().zip(&gates.terms).enumerate() {
            let (channel, square) = (at / SQUARES, at % SQUARES);
            let (scale, offset) = norm.map_or((1.0, 0.0), |norm| {
                (norm.scales[channel], norm.offsets[channel])
            });
            affine[2 * square * rows.width + channel] = scale * factor;
            affine[(2 * square + 1) * rows.width + channel] = offset * factor + term;
        }
        self.scale(rows, None, norm, &affine)
    }

    fn scale(
        &mut self,
        rows: &Rows,
        branch: Option<&Rows>,
        norm: Option<&Norm>,
        affine: &[f32],
    ) -> Result<()> {
        let octets = rows.width / 8;
        // Rows that are few get as many work-items as they can use.
        let each = if rows.rows == 1 { 1 } else { 4 };
        let items_per_row = (octets / each).next_power_of_two().min(GROUP);
        let stages =
            ADD_SKIP * usize::from(branch.is_some()) + STANDARDISE * usize::from(norm.is_some());
        let (count, epsilon) = norm.map_or((1, 0.0), |norm| (norm.scales.len(), norm.epsilon));
        let period = affine.len() / (2 * rows.width);
        let affine = self.planner.upload(affine)?;
        #[rustfmt::skip]
        self.portable("normalise", rows.rows * items_per_row, Grouping::Fixed(GROUP), &[
            &Number(rows.rows), &Number(octets), &Number(count), &Number(items_per_row), &Number(stages),
            &bits(epsilon), &rows.buffer, &branch.unwrap_or(rows).buffer, &affine, &Number(period),
        ]);
        Ok(())
    }

    /// Ends a branch with `matrix`, adds it to `tokens` and normalises them.
    pub fn rejoin(
        &mut self,
        tokens: &Rows,
        from: &Rows,
        matrix: &PaddedLayer,
        norm: &Norm,
    ) -> Result<()> {
        let branch = self.multiply(from, matrix, "branch")?;
        self.normalise(tokens, Some(&branch), norm, ChannelLayout::CONTIGUOUS)
    }

    pub fn feed_forward(&mut self, tokens: &Rows, layers: &FeedForward) -> Result<()> {
        let hidden = self.layer(tokens, &layers.hidden, "inner")?;
        let output = PaddedLayer::padded(&layers.output, hidden.width, tokens.width);
        self.rejoin(tokens, &hidden, &output, &layers.norm)
    }
}

/// A [`PaddedLayer`] on the device.
pub struct UploadedLayer {
    weights: UploadedWeights,
    width: usize,
    function: Function,
}

enum UploadedWeights {
    Plain { weights: PlanArg, biases: PlanArg },
    Pipelined(PipelinedWeights),
}

/// A program for tensor cores whose activation is `function`.
pub fn tensor_core_source(
    warp: &'static str,
    files: &[&'static str],
    function: Function,
) -> Source {
    let files = [&[FRAGMENTS], files].concat();
    let source = Source::tensor_core(warp, false, &files).unoptimised_if_plain(warp);
    source.define("FUNCTION", function as usize)
}

/// A layer norm as `[scale or offset][channel]`.
pub fn affine(norm: &Norm, runs: ChannelLayout, width: usize) -> Vec<f32> {
    let mut affine = vec![0.0; 2 * width];
    for (channel, (&scale, &offset)) in norm.scales.iter().zip(&norm.offsets).enumerate() {
        affine[runs.place(channel)] = scale;
        affine[width + runs.place(channel)] = offset;
    }
    affine
}

/// Kernels take every number as a `uint`.
pub fn bits(value: f32) -> PlanArg {
    Number(value.to_bits() as usize)
}
