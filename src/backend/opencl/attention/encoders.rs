//! Plans a stack of encoder layers: a launch for each, where that fits, or else a launch for each
//! of their own layers.

use std::f32::consts::LOG2_E;

use half::f16;

use super::Result;
use super::padded_layer::{ChannelLayout, PaddedLayer};
use super::pipeline::{Activations, Epilogue};
use super::residual_stream::ResidualStream;
use super::steps::{
    AttentionKernels, AttentionPlanner, GROUP, UploadedLayer, affine, bits, tensor_core_source,
};
use super::variant::{AttentionLaunch, AttentionMethod, Grouping};
use crate::backend::opencl::matrix::Biases;
use crate::backend::opencl::plan::PlanArg::Number;
use crate::backend::opencl::plan::StepKind;
use crate::backend::opencl::portable::Rows;
use crate::backend::opencl::source::a_fragment_order;
use crate::net::{EncoderLayer, Encoders, FeedForward, Function, Layer, SQUARES, Smolgen};

const HEADS: &str = include_str!("../../../../kernels/attention/heads.cl");
const ENCODER: &str = include_str!("../../../../kernels/attention/encoder.cl");

/// The channels of a head on tensor cores. Wider heads attend on the portable kernel.
const HEAD: usize = 32;
/// As in `kernels/common.cl`.
const BIAS_SCALE: f32 = 16.0;
/// The fp16 numbers that the fused kernel may load past its last weight: two steps.
const SPARE_WEIGHTS: usize = 2 * 16 * 64;

struct EncoderPlanner<'a, 'b, 'c> {
    steps: &'a mut AttentionPlanner<'b, 'c>,
    tokens: &'a Rows,
    heads: usize,
    /// The source of the warp's operations, if the heads attend on tensor cores.
    warp: Option<&'static str>,
    generator: Option<UploadedLayer>,
}

/// Runs the layers on `tokens`, in place, after the embedding's feed-forward layers if it has any.
pub fn plan(
    steps: &mut AttentionPlanner,
    tokens: &Rows,
    embedding: Option<&FeedForward>,
    encoders: &Encoders,
) -> Result<()> {
    let (layers, heads) = (&encoders.layers, encoders.heads);
    let has_narrow_heads = layers
        .iter()
        .all(|layer| layer.query.outputs <= heads * HEAD);
    let (warp, fused) = match steps.kernels {
        AttentionKernels::TensorCore { warp, method } if has_narrow_heads => {
            (Some(warp), method == AttentionMethod::Fused)
        }
        _ => (None, false),
    };
    let generator = encoders
        .generator
        .as_ref()
        .map(|layer| generator(steps, layer, heads, warp.is_some()));
    let mut stack = EncoderPlanner {
        generator: generator.transpose()?,
        steps,
        tokens,
        heads,
        warp,
    };
    let suits =
        |layer| ResidualStream::suits(stack.steps, tokens.width, heads * stack.head(layer).pitch);
    if !layers.is_empty() && layers.iter().all(suits) {
        return stack.pipelined(embedding, layers);
    }
    if let Some(embedding) = embedding {
        stack.steps.feed_forward(tokens, embedding)?;
    }
    let mut compressed = None;
    for (index, layer) in layers.iter().enumerate() {
        let biases = layer
            .smolgen
            .as_ref()
            .map(|smolgen| stack.smolgen(smolgen, compressed.take()));
        let biases = biases.transpose()?;
        match warp.filter(|_| fused) {
            Some(warp) => {
                let next = layers.get(index + 1).and_then(|next| next.smolgen.as_ref());
                compressed = stack.fused(warp, layer, biases.as_ref(), next)?;
            }
            None => stack.layer_by_layer(layer, biases.as_ref())?,
        }
    }
    Ok(())
}

/// The kernels take their logits in base 2.
fn in_base_2(layer: &Layer) -> Layer {
    layer.clone().scaled(LOG2_E)
}

/// Has its outputs in the order in which the attention kernel reads them.
fn generator(
    steps: &AttentionPlanner,
    layer: &Layer,
    heads: usize,
    for_tensor_cores: bool,
) -> Result<UploadedLayer> {
    let mut in_fragment = [[0; 16]; 16];
    for (at, [row, column]) in a_fragment_order().enumerate() {
        in_fragment[row][column] = at;
    }
    let place = |output: usize| {
        let (query, key) = (output / SQUARES, output % SQUARES);
        if for_tensor_cores {
            (query / 16 * 4 + key / 16) * 256 + in_fragment[query % 16][key % 16]
        } else {
            output
        }
    };
    let matrix = PaddedLayer::zeros(steps.padded(layer.inputs), layer.outputs, Function::Linear);
    let layer = in_base_2(layer).scaled(1.0 / BIAS_SCALE);
    steps.upload(
        &matrix.with(&layer, ChannelLayout::CONTIGUOUS, place),
        heads,
    )
}

/// Puts the queries, keys and values in, `part_pitch` outputs apart and each with its heads as `head` says.
fn with_projections(
    mut matrix: PaddedLayer,
    layer: &EncoderLayer,
    head: ChannelLayout,
    part_pitch: usize,
) -> PaddedLayer {
    let parts = [&in_base_2(&layer.query), &layer.key, &layer.value];
    for (part, layer) in parts.into_iter().enumerate() {
        matrix = matrix.with(layer, ChannelLayout::CONTIGUOUS, |output| {
            part * part_pitch + head.place(output)
        });
    }
    matrix
}

impl EncoderPlanner<'_, '_, '_> {
    /// Gives each head's biases. `compressed` is the first layer's output, if that has run.
    fn smolgen(&mut self, smolgen: &Smolgen, compressed: Option<Rows>) -> Result<Rows> {
        let steps = &mut *self.steps;
        let compressed = match compressed {
            Some(rows) => rows,
            None => steps.layer(self.tokens, &smolgen.compress, "compressed")?,
        };
        let (mut rows, mut inputs) = (compressed.flattened(), steps.runs(smolgen.compress.outputs));
        let stages = [(1, "summary"), (self.heads, "codes")];
        for ((layer, norm), (groups, role)) in smolgen.stages.iter().zip(stages) {
            let outputs = steps.runs(layer.outputs / groups);
            let matrix = PaddedLayer::zeros(rows.width, groups * outputs.pitch, layer.function);
            let matrix = matrix.with(layer, inputs, |output| outputs.place(output));
            rows = steps.multiply(&rows, &matrix, role)?;
            steps.normalise(&rows, None, norm, outputs)?;
            inputs = outputs;
        }
        (rows.rows, rows.width) = (self.heads, inputs.pitch);
        let generator = self
            .generator
            .as_ref()
            .expect("smolgen comes with a generator");
        Ok(steps.multiply_uploaded(&rows, generator, "biases"))
    }

    fn head(&self, layer: &EncoderLayer) -> ChannelLayout {
        self.steps.runs(layer.query.outputs / self.heads)
    }

    /// The layer that joins the heads' outputs.
    fn output(&self, layer: &EncoderLayer) -> PaddedLayer {
        let head = self.head(layer);
        let matrix =
            PaddedLayer::zeros(self.heads * head.pitch, self.tokens.width, Function::Linear);
        matrix.with(&layer.output, head, |output| output)
    }

    fn layer_by_layer(&mut self, layer: &EncoderLayer, biases: Option<&Rows>) -> Result<()> {
        let (tokens, head, output) = (self.tokens, self.head(layer), self.output(layer));
        let attended = self.steps.rows("attended", SQUARES, output.depth);
        let matrix = PaddedLayer::zeros(tokens.width, 3 * attended.width, Function::Linear);
        let matrix = with_projections(matrix, layer, head, attended.width);
        let projections = self.steps.multiply(tokens, &matrix, "projections")?;
        self.attend(&projections, biases, &attended);
        self.steps.rejoin(tokens, &attended, &output, &layer.norm)?;
        self.steps.feed_forward(tokens, &layer.feed_forward)
    }

    /// Runs the whole stack on a [`ResidualStream`].
    fn pipelined(
        &mut self,
        embedding: Option<&FeedForward>,
        layers: &[EncoderLayer],
    ) -> Result<()> {
        let mut stream = ResidualStream::open(self.steps, self.tokens)?;
        if let Some(embedding) = embedding {
            stream.feed_forward(self.steps, embedding)?;
        }
        for layer in layers {
            let biases = layer.smolgen.as_ref().map(|smolgen| {
                let compressed = stream.layer(self.steps, &smolgen.compress, "compressed")?;
                self.smolgen(smolgen, Some(compressed))
            });
            let attended = self.attend_stream(&stream, layer, biases.transpose()?.as_ref())?;
            let output = self.output(layer);
            stream.rejoin(self.steps, &attended, output, &layer.norm)?;
            stream.feed_forward(self.steps, &layer.feed_forward)?;
        }
        stream.close(self.steps, self.tokens)
    }

    /// Gives the heads' outputs. Narrow heads run in the epilogue of their projections.
    fn attend_stream(
        &mut self,
        stream: &ResidualStream,
        layer: &EncoderLayer,
        biases: Option<&Rows>,
    ) -> Result<Activations> {
        let head = self.head(layer);
        let attended = self
            .steps
            .rows("attended", SQUARES, self.heads * head.pitch);
        let matrix = PaddedLayer::zeros(self.tokens.width, 3 * attended.width, Function::Linear);
        if self.warp.is_some() {
            let joined = ChannelLayout {
                pitch: 3 * HEAD,
                ..head
            };
            let matrix = with_projections(matrix, layer, joined, HEAD);
            let attended = Activations::tiled(attended);
            stream.branch_off(self.steps, matrix, Epilogue::Attend { biases }, &attended)?;
            return Ok(attended);
        }
        let matrix = with_projections(matrix, layer, head, attended.width);
        let projections = self.steps.rows("projections", SQUARES, matrix.width());
        stream.branch_off(
            self.steps,
            matrix,
            Epilogue::Store,
            &Activations::plain(&projections),
        )?;
        self.attend(&projections, biases, &attended);
        Ok(Activations::plain(&attended))
    }

    /// Runs the heads in a launch of their own.
    fn attend(&mut self, projections: &Rows, biases: Option<&Rows>, attended: &Rows) {
        let (steps, heads) = (&mut *self.steps, self.heads);
        let projections = projections.buffer.clone();
        let head = steps.runs(attended.width / heads);
        let kind = biases.map_or(Biases::None, |_| Biases::Smolgen);
        let biased = Number(biases.is_some().into());
        let biases = biases.map_or(&projections, |rows| &rows.buffer);
        if let Some(warp) = self.warp {
            let job = AttentionLaunch {
                source: tensor_core_source(warp, &[HEADS], Function::Linear),
                kernel: "attend_heads",
                units: 32 * heads,
                grouping: Grouping::Fixed(128),
            };
            let args = [
                &Number(heads),
                &projections,
                &biased,
                biases,
                &attended.buffer,
            ];
            steps.planner.push(StepKind::Attention(job), &args);
        } else if let Some(dialect) = steps.planner.dialect
            && steps.is_fp16()
            && dialect.attends(head.pitch)
        {
            let buffers = [&projections, biases, &attended.buffer];
            dialect.push_attention(steps.planner, [heads, head.pitch], kind, &buffers);
        } else {
            #[rustfmt::skip]
            steps.portable("attend_squares", GROUP * heads, Grouping::Fixed(GROUP), &[
                &Number(heads), &Number(head.pitch / 8), &projections, &biased, biases, &attended.buffer,
            ]);
        }
    }

    /// Also compresses the tokens for the `next` smolgen, where it can.
    fn fused(
        &mut self,
        warp: &'static str,
        layer: &EncoderLayer,
        biases: Option<&Rows>,
        next: Option<&Smolgen>,
    ) -> Result<Option<Rows>> {
        let (steps, tokens, width) = (&mut *self.steps, self.tokens, self.tokens.width);
        let feed_forward = &layer.feed_forward;
        let rounds = feed_forward.hidden.outputs.div_ceil(width);
        let (stream, stream_biases) = pack_stream(layer, self.heads, width, rounds);
        let norms = [&layer.norm, &feed_forward.norm]
            .map(|norm| affine(norm, ChannelLayout::CONTIGUOUS, width));

        let compress = next
            .map(|next| &next.compress)
            .filter(|layer| layer.outputs <= 64);
        let compressed =
            compress.map(|layer| steps.rows("compressed", SQUARES, steps.padded(layer.outputs)));
        let compress = compress.map_or(Vec::new(), |layer| {
            PaddedLayer::padded(layer, width, 64).packed()
        });

        let planner = &mut *steps.planner;
        let job = AttentionLaunch {
            source: tensor_core_source(warp, &[ENCODER], feed_forward.hidden.function)
                .define("WIDTH", width)
                .define("CHANNELS", layer.output.outputs)
                .define("ROUNDS", rounds),
            kernel: "encoder",
            units: width / 2,
            grouping: Grouping::Encoder,
        };
        // A buffer that a launch does not use is stood in for by one that it only reads.
        let stream = planner.upload(&stream)?;
        let norms = planner.upload(norms.concat().as_slice())?;
        let stream_biases = planner.upload_numbers(&stream_biases, true)?;
        let compress = planner.upload(&compress)?;
        #[rustfmt::skip]
        planner.push(StepKind::Attention(job), &[
            &tokens.buffer, &stream, &stream_biases, &norms, &bits(layer.norm.epsilon),
            &Number(self.heads), &Number(biases.is_some().into()), biases.map_or(&norms, |rows| &rows.buffer),
            &compress, &Number(compressed.as_ref().map_or(0, |rows| rows.width / 32)),
            compressed.as_ref().map_or(&norms, |rows| &rows.buffer),
        ]);
        Ok(compressed)
    }
}

/// A layer's weights and biases as `kernels/attention/encoder.cl` lays them out.
fn pack_stream(
    layer: &EncoderLayer,
    heads: usize,
    width: usize,
    rounds: usize,
) -> (Vec<f16>, Vec<f32>) {
    let length = layer.query.outputs / heads;
    let plain = ChannelLayout::CONTIGUOUS;
    let [head, double] = [HEAD, 2 * HEAD].map(|pitch| ChannelLayout { length, pitch });
    let zeros = |outputs| PaddedLayer::zeros(width, outputs, Function::Linear);
    let queries = zeros(width).with(&in_base_2(&layer.query), plain, |output| head.place(output));
    let pairs = zeros(2 * width)
        .with(&layer.key, plain, |output| double.place(output))
        .with(&layer.value, plain, |output| double.place(output) + HEAD);
    let joined = zeros(width).with(&layer.output, head, |output| output);
    let hidden = PaddedLayer::padded(&layer.feed_forward.hidden, width, rounds * width);
    let output = PaddedLayer::padded(&layer.feed_forward.output, rounds * width, width);

    let (mut weights, mut biases) = (Vec::new(), Vec::new());
    let mut push = |matrix: &PaddedLayer, panel: usize, round: usize| {
        matrix.pack_panel(panel, round * width..(round + 1) * width, &mut weights);
        let own = &matrix.biases[64 * panel..][..64];
        biases.extend(if round == 0 { own } else { &[0.0; 64] });
    };
    let warps = width / 64;
    for warp in 0..warps {
        push(&queries, warp, 0);
        push(&pairs, 2 * warp, 0);
        push(&pairs, 2 * warp + 1, 0);
        push(&joined, warp, 0);
        for round in 0..rounds {
            push(&hidden, round * warps + warp, 0);
            push(&output, warp, round);
        }
    }
    weights.extend([f16::ZERO; SPARE_WEIGHTS]);
    biases.extend([0.0; 64]);
    (weights, biases)
}
