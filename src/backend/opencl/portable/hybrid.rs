//! Plans a hybrid network on the portable kernels. The trunk stays in floats, whatever the GEMMs
//! between its layers compute with.

use super::convolution::{ADD_SKIP, Epilogue, STORE_MAP, STORE_TILES, Winograd};
use super::gemm::{GemmLaunch, GemmWeights, Rows, multiply};
use super::heads::{MOVE_ITEMS, convolve_1x1};
use super::{Result, inner_epilogue, plan_heads};
use crate::backend::opencl::hybrid_weights::{PaddedAttention, RELATION_SETS, policy_query};
use crate::backend::opencl::matrix::Biases;
use crate::backend::opencl::plan::PlanArg::{self, Input, Number, Output};
use crate::backend::opencl::plan::{Planner, StepKind};
use crate::backend::opencl::source::Function;
use crate::backend::opencl::weights::padded;
use crate::encode::tactical::{PLANES, RELATIONS};
use crate::net::{
    Dense, EXPANSION, FromTo, Hybrid, HybridLayer, OFFSETS, RMS_EPSILON, SQUARES, SelfAttention,
};

// The stages of the kernel `residual_norm`.
const ADD_BRANCH: usize = 1;
const NORMALISE: usize = 2;

/// The floats of a head's biases in the kernel `attend_related`.
const HEAD_BIASES: usize = 256;

/// With `fp16`, the GEMMs of the tower keep their weights, inputs and outputs in fp16.
pub fn plan(planner: &mut Planner, body: &Hybrid, fp16: bool) -> Result<()> {
    let channels = body.stem.outputs;
    let trunk = Rows::map(planner, channels);
    let mut winograd = Winograd::new(planner, PLANES, fp16);
    winograd.expand_tactical(planner);

    let inner = inner_epilogue(planner, &trunk);
    let is_convolution =
        |index| matches!(body.layers.get(index), Some(HybridLayer::Convolution(_)));
    // A convolution leaves the trunk's tiles behind if layer `next` starts from them.
    let storing = |next| STORE_MAP | (STORE_TILES * usize::from(is_convolution(next)));
    let stages = storing(0);
    winograd.convolve(planner, &body.stem, Some, Epilogue { stages, ..inner })?;

    let own = |channel| (channel < channels).then_some(channel);
    let mut attention = None;
    let mut is_normalised = false;
    for (layer, next) in body.layers.iter().zip(1..) {
        match layer {
            HybridLayer::Convolution(block) => {
                let epilogue = Epilogue {
                    se: block.se.as_ref(),
                    stages: storing(next) | ADD_SKIP,
                    ..inner
                };
                winograd.convolve(planner, &block.first, own, inner)?;
                winograd.convolve(planner, &block.second, own, epilogue)?;
            }
            HybridLayer::Attention(layer) => {
                let steps = attention.get_or_insert_with(|| {
                    HybridAttention::new(planner, &trunk, layer.heads, fp16)
                });
                if !is_normalised {
                    steps.join(planner, NORMALISE);
                }
                steps.push_branches(planner, layer)?;
                is_normalised = matches!(body.layers.get(next), Some(HybridLayer::Attention(_)));
                steps.join(
                    planner,
                    ADD_BRANCH | (NORMALISE * usize::from(is_normalised)),
                );
                if is_convolution(next) {
                    winograd.transform(planner, &trunk);
                }
            }
        }
    }
    plan_heads(planner, &trunk, None, fp16)
}

/// The buffers that all attention layers share.
struct HybridAttention<'a> {
    trunk: &'a Rows,
    heads: usize,
    /// A head's channels, padded to whole octets or matrix tiles, and so that all heads fill the
    /// GEMM's width.
    pitch: usize,
    fp16: bool,
    relations: PlanArg,
    /// The normalised trunk, and then the branch that is added to it.
    branch: PlanArg,
    /// Queries, keys and values, and then the hidden layer.
    wide: PlanArg,
    /// The heads' outputs.
    mixed: PlanArg,
}

impl<'a> HybridAttention<'a> {
    /// Also plans the launch that works out the relations.
    fn new(
        planner: &mut Planner,
        trunk: &'a Rows,
        heads: usize,
        fp16: bool,
    ) -> HybridAttention<'a> {
        let channels = planner.network.channels();
        let takes_octets = heads.is_multiple_of(2) && planner.dialect.is_none();
        let pitch = (channels / heads).next_multiple_of(if takes_octets { 8 } else { 16 });
        let relations = planner.scratch::<[u64; RELATIONS]>(SQUARES);
        planner.push(
            StepKind::Hybrid("relate_squares", SQUARES),
            &[&Input, &relations],
        );
        let mut map =
            |width: usize| planner.scratch::<u8>(SQUARES * width * if fp16 { 2 } else { 4 });
        HybridAttention {
            trunk,
            heads,
            pitch,
            fp16,
            relations,
            branch: map(trunk.width),
            wide: map((3 * heads * pitch).max(padded(EXPANSION * channels))),
            mixed: map(heads * pitch),
        }
    }

    fn join(&self, planner: &mut Planner, stages: usize) {
        #[rustfmt::skip]
        planner.push(StepKind::Hybrid("residual_norm", SQUARES), &[
            &Number(self.trunk.width / 8), &Number(planner.network.channels()), &Number(stages),
            &Number(RMS_EPSILON.to_bits() as usize), &self.trunk.buffer, &self.branch,
        ]);
    }

    fn multiply(
        &self,
        planner: &mut Planner,
        [from, to]: [&PlanArg; 2],
        dense: &Dense,
        function: Function,
    ) -> Result<()> {
        let size = [dense.inputs, dense.outputs].map(padded);
        let matrix = GemmWeights::placed(&dense.weights, &dense.biases, size, |input, output| {
            [input, output]
        });
        let gemm = GemmLaunch {
            from,
            to,
            rows: SQUARES,
            count: 1,
            function,
            fp16: self.fp16,
        };
        gemm.push(planner, &matrix.weights, &matrix.biases)
    }

    /// Goes from the normalised trunk to the feed-forward layer's output, which is not yet added.
    fn push_branches(&self, planner: &mut Planner, layer: &SelfAttention) -> Result<()> {
        let layer = PaddedAttention::new(layer, self.heads, self.pitch);
        let mut biases = Vec::new();
        for head in 0..self.heads {
            biases.extend((0..OFFSETS).map(|offset| layer.offset_bias(head, offset)));
            biases.resize((head + 1) * HEAD_BIASES - RELATION_SETS, 0.0);
            biases.extend((0..RELATION_SETS).map(|set| layer.relation_bias(head, set)));
        }
        let biases = planner.upload(&biases)?;

        let HybridAttention {
            branch,
            wide,
            mixed,
            ..
        } = self;
        self.multiply(planner, [branch, wide], &layer.qkv, Function::Linear)?;
        if let Some(dialect) = planner.dialect.filter(|it| it.attends(self.pitch)) {
            let buffers = [wide, &self.relations, &biases, mixed];
            dialect.push_attention(
                planner,
                [self.heads, self.pitch],
                Biases::Relations,
                &buffers,
            );
        } else {
            #[rustfmt::skip]
            planner.push(StepKind::Hybrid("attend_related", self.heads * SQUARES), &[
                &Number(self.heads), &Number(self.pitch / 8), wide, &self.relations, &biases, mixed,
            ]);
        }
        self.multiply(planner, [mixed, branch], &layer.output, Function::Linear)?;
        self.join(planner, ADD_BRANCH | NORMALISE);
        self.multiply(
            planner,
            [branch, wide],
            &layer.expand,
            Function::ReluSquared,
        )?;
        self.multiply(planner, [wide, branch], &layer.contract, Function::Linear)
    }
}

pub fn plan_policy(planner: &mut Planner, trunk: &Rows, head: &FromTo) -> Result<()> {
    let embedded = convolve_1x1(planner, trunk, &head.embedding)?;
    let query = policy_query(head);
    let width = padded(query.outputs);
    let both = GemmWeights::placed(
        &[&query.weights[..], &head.key.weights].concat(),
        &[&query.biases[..], &head.key.biases].concat(),
        [embedded.width, 2 * width],
        |input, output| {
            [
                input,
                output / query.outputs * width + output % query.outputs,
            ]
        },
    );
    let projections = multiply(planner, &embedded, &both, Function::Linear)?;
    let kind_biases = planner.upload(&head.kind_biases)?;
    #[rustfmt::skip]
    planner.push(StepKind::Hybrid("score_from_to", MOVE_ITEMS), &[
        &Number(MOVE_ITEMS), &Input, &projections.buffer, &Number(width / 8), &kind_biases, &Output,
    ]);
    Ok(())
}
