//! Plans the residual stream of a pipelined transformer: its tokens, whose layer norms take no
//! launches of their own.
//!
//! The layer that ends a branch adds the skip connection, and leaves the tokens without their norm,
//! but with each row's moments. The next layers have the norm's scales and offsets folded into their
//! weights, and apply each row's factor to their sums.
//!
//! An encoder layer is thus four GEMMs. The first one's epilogue runs the heads, the third's applies
//! the activation, and the other two end a branch. In int8, a launch before each branch normalises
//! and rounds the tokens for the first and the third, which are two thirds of the arithmetic.

use super::Result;
use super::padded_layer::{ChannelLayout, PaddedLayer};
use super::pipeline::{
    Activations, Epilogue, PendingNorm, PipelinedWeights, RowFactors, TILED, fills_stages,
};
use super::pipeline_tiling::{MAX_WIDTH, MIN_COLUMNS};
use super::steps::{AttentionPlanner, affine, bits, tensor_core_source};
use super::variant::{AttentionLaunch, Grouping};
use crate::backend::opencl::plan::PlanArg::{self, Number};
use crate::backend::opencl::plan::StepKind;
use crate::backend::opencl::portable::Rows;
use crate::backend::opencl::weights::extended;
use crate::net::{FeedForward, Function, Layer, Norm, SQUARES};

const NORM: &str = include_str!("../../../../kernels/attention/norm.cl");

/// A layer reads the moments in one buffer while it writes those in the other.
const MOMENTS: [&str; 2] = ["moments", "other moments"];

pub struct ResidualStream {
    tokens: Activations,
    /// What the tokens still lack.
    pending: Option<PendingNorm>,
    branches: usize,
}

impl ResidualStream {
    /// Whether the pipeline can take tokens of this width, and heads whose outputs are `attended` wide.
    pub fn suits(steps: &AttentionPlanner, width: usize, attended: usize) -> bool {
        let is_deep_enough = fills_stages(2 * width) && fills_stages(2 * attended);
        steps.pipeline().is_some() && is_deep_enough && width <= MAX_WIDTH
    }

    /// Starts from a copy of `tokens`.
    pub fn open(steps: &mut AttentionPlanner, tokens: &Rows) -> Result<ResidualStream> {
        let tiled = Activations::tiled(steps.rows("stream", SQUARES, tokens.width));
        copy_tokens(steps, &Activations::plain(tokens), None, &tiled, None)?;
        Ok(ResidualStream {
            tokens: tiled,
            pending: None,
            branches: 0,
        })
    }

    /// Copies the tokens back, with their last layer norm.
    pub fn close(self, steps: &mut AttentionPlanner, tokens: &Rows) -> Result<()> {
        let plain = Activations::plain(tokens);
        copy_tokens(steps, &self.tokens, self.norm(), &plain, None)
    }

    fn norm(&self) -> Option<&Norm> {
        self.pending.as_ref().map(|pending| &pending.norm)
    }

    fn row_factors(&self) -> RowFactors<'_> {
        let pending = self.pending.as_ref();
        pending.map_or(RowFactors::None, RowFactors::Norm)
    }

    fn fold(&self, steps: &AttentionPlanner, mut matrix: PaddedLayer) -> Result<PipelinedWeights> {
        if let Some(norm) = self.norm() {
            matrix.fold_norm(norm);
        }
        steps.upload_pipelined(&matrix, &[])
    }

    /// Runs a small layer on the tokens, always in fp16.
    pub fn layer(
        &self,
        steps: &mut AttentionPlanner,
        layer: &Layer,
        role: &'static str,
    ) -> Result<Rows> {
        let rows = steps.rows(role, SQUARES, steps.padded(layer.outputs));
        let matrix = PaddedLayer::padded(layer, self.tokens.rows.width, rows.width);
        let (weights, to) = (self.fold(steps, matrix)?, Activations::plain(&rows));
        let factors = self.row_factors();
        steps.push_pipelined(&self.tokens, factors, &weights, Epilogue::Store, &to);
        Ok(rows)
    }

    /// Runs the layer that starts a branch, in int8 if that is wanted.
    pub fn branch_off(
        &self,
        steps: &mut AttentionPlanner,
        matrix: PaddedLayer,
        epilogue: Epilogue,
        to: &Activations,
    ) -> Result<()> {
        let width = self.tokens.rows.width;
        if !steps.quantises() || !fills_stages(width) {
            let weights = self.fold(steps, matrix)?;
            steps.push_pipelined(&self.tokens, self.row_factors(), &weights, epilogue, to);
            return Ok(());
        }
        let bytes = Activations::tiled(Rows {
            buffer: steps.buffer("quantised", SQUARES * width),
            ..self.tokens.rows
        });
        let scales = steps.buffer("scales", SQUARES * size_of::<f32>());
        copy_tokens(steps, &self.tokens, self.norm(), &bytes, Some(&scales))?;
        let weights = steps.upload_quantised(&matrix)?;
        steps.push_pipelined(&bytes, RowFactors::Int8(&scales), &weights, epilogue, to);
        Ok(())
    }

    /// Ends a branch with `matrix` and adds it to the tokens, which then lack `norm`.
    pub fn rejoin(
        &mut self,
        steps: &mut AttentionPlanner,
        from: &Activations,
        mut matrix: PaddedLayer,
        norm: &Norm,
    ) -> Result<()> {
        assert_eq!(matrix.function, Function::Linear);
        let width = matrix.width();
        let mut scales = vec![1.0; width];
        if let Some(earlier) = self.norm() {
            scales = extended(&earlier.scales, width);
            let pairs = matrix.biases.iter_mut().zip(&earlier.offsets);
            pairs.for_each(|(bias, offset)| *bias += offset);
        }
        let weights = steps.upload_pipelined(&matrix, &scales)?;
        let bytes = SQUARES * width.div_ceil(MIN_COLUMNS) * size_of::<[f32; 2]>();
        let moments = steps.buffer(MOMENTS[self.branches % 2], bytes);
        let epilogue = Epilogue::Skip { moments: &moments };
        steps.push_pipelined(from, self.row_factors(), &weights, epilogue, &self.tokens);
        let norm = norm.clone();
        self.pending = Some(PendingNorm { norm, moments });
        self.branches += 1;
        Ok(())
    }

    pub fn feed_forward(
        &mut self,
        steps: &mut AttentionPlanner,
        layers: &FeedForward,
    ) -> Result<()> {
        let width = self.tokens.rows.width;
        let units = (layers.hidden.outputs..).find(|units| fills_stages(2 * units));
        let units = units.expect("the range has no end");
        let hidden = Activations::tiled(steps.rows("inner", SQUARES, units));
        let matrix = PaddedLayer::padded(&layers.hidden, width, units);
        self.branch_off(steps, matrix, Epilogue::Store, &hidden)?;
        let matrix = PaddedLayer::padded(&layers.output, units, width);
        self.rejoin(steps, &hidden, matrix, &layers.norm)
    }
}

/// Copies through `norm`, if there is one. With `scales`, `to` is in int8.
fn copy_tokens(
    steps: &mut AttentionPlanner,
    from: &Activations,
    norm: Option<&Norm>,
    to: &Activations,
    scales: Option<&PlanArg>,
) -> Result<()> {
    let (warp, width) = (steps.pipeline().expect("it suits"), from.rows.width);
    let job = AttentionLaunch {
        source: tensor_core_source(warp, &[TILED, NORM], Function::Linear)
            .define("OCTETS", width / 8)
            .define("TILED_FROM", u8::from(from.is_tiled))
            .define("TILED_TO", u8::from(to.is_tiled))
            .define("QUANTISES", u8::from(scales.is_some())),
        kernel: "copy_tokens",
        units: 32 * SQUARES,
        grouping: Grouping::Fixed(128),
    };
    let (count, epsilon) = norm.map_or((0, 0.0), |norm| (norm.scales.len(), norm.epsilon));
    let affine = norm.map_or(vec![0.0], |norm| {
        affine(norm, ChannelLayout::CONTIGUOUS, width)
    });
    let affine = steps.planner.upload(&affine)?;
    #[rustfmt::skip]
    steps.planner.push(StepKind::Attention(job), &[
        &Number(count), &bits(epsilon), &from.rows.buffer, &affine, &to.rows.buffer, scales.unwrap_or(&affine),
    ]);
    Ok(())
}
