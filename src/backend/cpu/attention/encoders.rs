//! A stack of encoder layers.

use bytemuck::Zeroable;

use super::strips::{Scalars, Strip, Tokens, multiply};
use crate::backend::cpu::simd::{Vector, floats, floats_mut};
use crate::net::{Encoders, FeedForward, SQUARES, Smolgen};

pub struct Stack<V> {
    encoders: Encoders,
    /// Smolgen's generator, whose outputs are the tokens here, as `[strip of queries][key]`.
    generator: Tokens<V>,
}

/// What lies between the layers.
pub struct Scratch<V> {
    pub block: Vec<f32>,
    /// The queries, keys and values. The heads' outputs take the queries' place.
    projections: [Tokens<V>; 3],
    pub hidden: Tokens<V>,
    /// A token for each board.
    pub boards: [Tokens<V>; 2],
    /// `[board][head][code]`
    codes: Vec<f32>,
    /// The generator's outputs, with a channel for each board and head.
    biases: Tokens<V>,
}

impl<V> Default for Scratch<V> {
    fn default() -> Self {
        Scratch {
            block: Vec::new(),
            projections: Default::default(),
            hidden: Tokens::default(),
            boards: Default::default(),
            codes: Vec::new(),
            biases: Tokens::default(),
        }
    }
}

/// Where the generator's tokens have the bias of a query and a key.
fn bias_token<V: Vector>(query: usize, key: usize) -> usize {
    let lanes = Tokens::<V>::LANES;
    (query / lanes * SQUARES + key) * lanes + query % lanes
}

impl<V: Vector> Stack<V> {
    pub fn new(encoders: &Encoders) -> Self {
        let mut generator = Tokens::default();
        if let Some(layer) = &encoders.generator {
            generator.reshape(layer.outputs, layer.inputs);
            for (output, row) in layer.weights.to_vec().chunks(layer.inputs).enumerate() {
                let token = bias_token::<V>(output / SQUARES, output % SQUARES);
                for (input, &weight) in row.iter().enumerate() {
                    generator.set(token, input, weight);
                }
            }
        }
        Stack {
            encoders: encoders.clone(),
            generator,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.encoders.layers.is_empty()
    }

    pub fn run(&self, tokens: &mut Tokens<V>, scratch: &mut Scratch<V>) {
        let heads = self.encoders.heads;
        for layer in &self.encoders.layers {
            if let Some(smolgen) = &layer.smolgen {
                self.generate(smolgen, tokens, scratch);
            }
            let layers = [&layer.query, &layer.key, &layer.value];
            for (projection, layer) in scratch.projections.iter_mut().zip(layers) {
                projection.compute(layer, tokens, &mut scratch.block);
            }
            let biases = layer.smolgen.is_some().then_some(&scratch.biases);
            V::accelerated(
                #[inline(always)]
                || {
                    for index in 0..tokens.tokens() / SQUARES * heads {
                        attend(&mut scratch.projections, biases, heads, index);
                    }
                },
            );
            tokens.add(&layer.output, &scratch.projections[0], &mut scratch.block);
            tokens.normalise(&layer.norm);
            feed_forward(&layer.feed_forward, tokens, scratch);
        }
    }

    /// Sets the scratch's biases.
    fn generate(&self, smolgen: &Smolgen, tokens: &Tokens<V>, scratch: &mut Scratch<V>) {
        let (boards, compressed) = (tokens.tokens() / SQUARES, &mut scratch.hidden);
        compressed.compute(&smolgen.compress, tokens, &mut scratch.block);
        let [from, to] = &mut scratch.boards;
        from.reshape(boards, SQUARES * compressed.width);
        for token in 0..boards * SQUARES {
            for channel in 0..compressed.width {
                let joined = token % SQUARES * compressed.width + channel;
                from.set(token / SQUARES, joined, compressed.get(token, channel));
            }
        }
        for (layer, norm) in &smolgen.stages {
            to.compute(layer, from, &mut scratch.block);
            to.normalise(norm);
            std::mem::swap(from, to);
        }
        scratch.codes.clear();
        for board in 0..boards {
            (scratch.codes).extend((0..from.width).map(|channel| from.get(board, channel)));
        }

        let (biases, code) = (&mut scratch.biases, self.generator.width);
        biases.reshape(SQUARES * SQUARES, boards * self.encoders.heads);
        let codes = Scalars {
            values: &scratch.codes,
            row_stride: code,
            step_stride: 1,
        };
        let outputs = biases.strips.chunks_mut(biases.width);
        for (weights, sums) in self.generator.strips.chunks(code).zip(outputs) {
            sums.fill(Zeroable::zeroed());
            multiply(codes, weights, sums);
        }
    }
}

pub fn feed_forward<V: Vector>(
    layers: &FeedForward,
    tokens: &mut Tokens<V>,
    scratch: &mut Scratch<V>,
) {
    (scratch.hidden).compute(&layers.hidden, tokens, &mut scratch.block);
    tokens.add(&layers.output, &scratch.hidden, &mut scratch.block);
    tokens.normalise(&layers.norm);
}

/// Runs head `index % heads` on board `index / heads`, a strip of queries at a time.
#[inline(always)]
fn attend<V: Vector>(
    [queries, keys, values]: &mut [Tokens<V>; 3],
    biases: Option<&Tokens<V>>,
    heads: usize,
    index: usize,
) {
    let (lanes, width) = (Tokens::<V>::LANES, queries.width / heads);
    let (board, first) = (index / heads * SQUARES, index % heads * width);
    let channels = first..first + width;
    let scalars = |tokens, key, strides| head_scalars::<V>(tokens, board + key, first, strides);
    for query in (0..SQUARES).step_by(lanes) {
        let mut logits: [Strip<V>; SQUARES] = [[V::zero(); 2]; SQUARES];
        if let Some(biases) = biases {
            for (key, logit) in logits.iter_mut().enumerate() {
                *logit = biases.strip(bias_token::<V>(query, key))[index];
            }
        }
        let own = &mut queries.strip_mut(board + query)[channels.clone()];
        for (strip, logits) in logits.chunks_mut(lanes).enumerate() {
            multiply(scalars(&*keys, strip * lanes, [1, lanes]), own, logits);
        }

        let (mut tops, mut totals) = (logits[0], [V::zero(); 2]);
        for logit in &logits {
            tops = [logit[0].at_least(tops[0]), logit[1].at_least(tops[1])];
        }
        for logit in &mut logits {
            for half in 0..2 {
                logit[half] = (logit[half] - tops[half]).exp();
                totals[half] = totals[half] + logit[half];
            }
        }

        floats_mut(own.as_flattened_mut()).fill(0.0);
        for (strip, weights) in logits.chunks(lanes).enumerate() {
            multiply(scalars(&*values, strip * lanes, [lanes, 1]), weights, own);
        }
        let shares = [V::splat(1.0) / totals[0], V::splat(1.0) / totals[1]];
        for sums in own {
            *sums = [sums[0] * shares[0], sums[1] * shares[1]];
        }
    }
}

/// The strip that starts with `token`, from channel `first` on.
#[inline(always)]
fn head_scalars<V: Vector>(
    tokens: &Tokens<V>,
    token: usize,
    first: usize,
    [row_stride, step_stride]: [usize; 2],
) -> Scalars<'_> {
    Scalars {
        values: floats(tokens.strip(token)[first..].as_flattened()),
        row_stride,
        step_stride,
    }
}
