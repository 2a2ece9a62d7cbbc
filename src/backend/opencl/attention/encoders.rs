//! Plans a stack of encoder layers: a launch for each, where that fits, or else a launch for each
//! of their own layers.

use std::f32::consts::LOG2_E;

use half::f16;

use super::Result;
use super::matrix::{Matrix, Runs};
use super::steps::{GROUP, Kernels, Steps, Uploaded, bits, lines, on_units};
use super::variant::{Grouping, Job};
use crate::backend::opencl::plan::Arg::Number;
use crate::backend::opencl::plan::Work;
use crate::backend::opencl::portable::Rows;
use crate::backend::opencl::source::operand_order;
use crate::net::{Encoder, Encoders, Function, Layer, SQUARES, Smolgen};

const HEADS: &str = include_str!("../../../../kernels/attention/heads.cl");
const ENCODER: &str = include_str!("../../../../kernels/attention/encoder.cl");

/// The channels of a head on matrix units. Wider heads attend on the portable kernel.
const HEAD: usize = 32;
/// The halves that the fused kernel may load past its last weight: two steps.
const SPARE_WEIGHTS: usize = 2 * 16 * 64;

struct Stack<'a, 'b, 'c> {
    steps: &'a mut Steps<'b, 'c>,
    tokens: &'a Rows,
    heads: usize,
    /// The source of the warp's operations, if the heads attend on matrix units.
    warp: Option<&'static str>,
    generator: Option<Uploaded>,
}

/// Runs the layers on `tokens`, in place.
pub fn plan(steps: &mut Steps, tokens: &Rows, encoders: &Encoders) -> Result<()> {
    let (layers, heads) = (&encoders.layers, encoders.heads);
    let has_narrow_heads = layers
        .iter()
        .all(|layer| layer.query.outputs <= heads * HEAD);
    let (warp, fused) = match steps.kernels {
        Kernels::Matrix { warp, fused } if has_narrow_heads => (Some(warp), fused),
        _ => (None, false),
    };
    let generator =
        (encoders.generator.as_ref()).map(|layer| generator(steps, layer, warp.is_some()));
    let mut stack = Stack {
        generator: generator.transpose()?,
        steps,
        tokens,
        heads,
        warp,
    };
    let mut compressed = None;
    for (index, layer) in layers.iter().enumerate() {
        let biases =
            (layer.smolgen.as_ref()).map(|smolgen| stack.smolgen(smolgen, compressed.take()));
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

/// The kernels take their logits in powers of two.
fn in_twos(layer: &Layer) -> Layer {
    layer.clone().scaled(LOG2_E)
}

/// Has its outputs in the order in which the attention kernel reads them.
fn generator(steps: &Steps, layer: &Layer, for_units: bool) -> Result<Uploaded> {
    let mut in_operand = [[0; 16]; 16];
    for (at, [row, column]) in operand_order().enumerate() {
        in_operand[row][column] = at;
    }
    let place = |output: usize| {
        let (query, key) = (output / SQUARES, output % SQUARES);
        if for_units {
            (query / 16 * 4 + key / 16) * 256 + in_operand[query % 16][key % 16]
        } else {
            key * SQUARES + query
        }
    };
    let matrix = Matrix::zeros(steps.padded(layer.inputs), layer.outputs, Function::Linear);
    steps.upload(&matrix.with(&in_twos(layer), Runs::UNBROKEN, place))
}

impl Stack<'_, '_, '_> {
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
            let matrix = Matrix::zeros(rows.width, groups * outputs.pitch, layer.function);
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

    fn layer_by_layer(&mut self, layer: &Encoder, biases: Option<&Rows>) -> Result<()> {
        let (steps, tokens, heads) = (&mut *self.steps, self.tokens, self.heads);
        let head = steps.runs(layer.query.outputs / heads);
        let width = heads * head.pitch;
        let mut matrix = Matrix::zeros(tokens.width, 3 * width, Function::Linear);
        for (part, layer) in [&in_twos(&layer.query), &layer.key, &layer.value]
            .iter()
            .enumerate()
        {
            matrix = matrix.with(layer, Runs::UNBROKEN, |output| {
                part * width + head.place(output)
            });
        }
        let projections = steps.multiply(tokens, &matrix, "projections")?.buffer;
        let attended = steps.rows("attended", SQUARES, width);
        let biased = Number(biases.is_some().into());
        let biases = biases.map_or(&projections, |rows| &rows.buffer);
        if let Some(warp) = self.warp {
            let job = Job {
                source: on_units(warp, HEADS, Function::Linear),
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
            steps.planner.push(Work::Attention(job), &args);
        } else {
            #[rustfmt::skip]
            steps.portable("attend_squares", GROUP * heads, Grouping::Fixed(GROUP), &[
                &Number(heads), &Number(head.pitch / 8), &projections, &biased, biases, &attended.buffer,
            ]);
        }
        let output = Matrix::zeros(width, tokens.width, Function::Linear);
        let output = output.with(&layer.output, head, |output| output);
        steps.rejoin(tokens, &attended, &output, &layer.norm)?;
        steps.feed_forward(tokens, &layer.feed_forward)
    }

    /// Also compresses the tokens for the `next` smolgen, where it can.
    fn fused(
        &mut self,
        warp: &'static str,
        layer: &Encoder,
        biases: Option<&Rows>,
        next: Option<&Smolgen>,
    ) -> Result<Option<Rows>> {
        let (steps, tokens, width) = (&mut *self.steps, self.tokens, self.tokens.width);
        let feed_forward = &layer.feed_forward;
        let rounds = feed_forward.hidden.outputs.div_ceil(width);
        let (stream, stream_biases) = pack_stream(layer, self.heads, width, rounds);
        let norms =
            [&layer.norm, &feed_forward.norm].map(|norm| lines(norm, Runs::UNBROKEN, width));

        let compress = next
            .map(|next| &next.compress)
            .filter(|layer| layer.outputs <= 64);
        let compressed =
            compress.map(|layer| steps.rows("compressed", SQUARES, steps.padded(layer.outputs)));
        let compress = compress.map_or(Vec::new(), |layer| {
            Matrix::padded(layer, width, 64).packed()
        });

        let planner = &mut *steps.planner;
        let job = Job {
            source: on_units(warp, ENCODER, feed_forward.hidden.function)
                .define("WIDTH", width)
                .define("CHANNELS", layer.output.outputs)
                .define("ROUNDS", rounds),
            kernel: "encoder",
            units: width / 2,
            grouping: Grouping::Encoder,
        };
        // A buffer that a launch does not use is stood in for by one that it only reads.
        let (stream, norms) = (
            planner.upload(&stream)?,
            planner.upload(norms.concat().as_slice())?,
        );
        let (stream_biases, compress) = (
            planner.upload_numbers(&stream_biases, true)?,
            planner.upload(&compress)?,
        );
        #[rustfmt::skip]
        planner.push(Work::Attention(job), &[
            &tokens.buffer, &stream, &stream_biases, &norms, &bits(layer.norm.epsilon),
            &Number(self.heads), &Number(biases.is_some().into()), biases.map_or(&norms, |rows| &rows.buffer),
            &compress, &Number(compressed.as_ref().map_or(0, |rows| rows.width / 32)),
            compressed.as_ref().map_or(&norms, |rows| &rows.buffer),
        ]);
        Ok(compressed)
    }
}

/// A layer's weights and biases as `kernels/attention/encoder.cl` draws them.
fn pack_stream(layer: &Encoder, heads: usize, width: usize, rounds: usize) -> (Vec<f16>, Vec<f32>) {
    let (length, plain) = (layer.query.outputs / heads, Runs::UNBROKEN);
    let [head, double] = [HEAD, 2 * HEAD].map(|pitch| Runs { length, pitch });
    let zeros = |outputs| Matrix::zeros(width, outputs, Function::Linear);
    let queries = zeros(width).with(&in_twos(&layer.query), plain, |output| head.place(output));
    let pairs = zeros(2 * width)
        .with(&layer.key, plain, |output| double.place(output))
        .with(&layer.value, plain, |output| double.place(output) + HEAD);
    let joined = zeros(width).with(&layer.output, head, |output| output);
    let hidden = Matrix::padded(&layer.feed_forward.hidden, width, rounds * width);
    let output = Matrix::padded(&layer.feed_forward.output, rounds * width, width);

    let (mut weights, mut biases) = (Vec::new(), Vec::new());
    let mut push = |matrix: &Matrix, panel: usize, round: usize| {
        matrix.pack_piece(panel, round * width..(round + 1) * width, &mut weights);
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
