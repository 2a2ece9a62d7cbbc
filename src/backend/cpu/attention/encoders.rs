//! A stack of encoder layers.

use std::mem;

use bytemuck::Zeroable;

use super::gemm::{ScalarMatrix, multiply};
use super::layer::DenseRunner;
use super::packed::{PackedEncoder, PackedFeedForward, PackedLayer, PackedSmolgen};
use super::quantised::{QuantisedTokens, quantise_row};
use super::strips::{Strip, Tokens};
use crate::backend::cpu::Quantisation;
use crate::backend::cpu::simd::{Vector, floats, floats_mut, vectors_for};
use crate::net::{Encoders, SQUARES};
use crate::util::memory::prefetch;

/// Their activations and one matrix fit a second-level cache.
const PART_BOARDS: usize = 2;

pub struct EncoderStack<V> {
    layers: Vec<PackedEncoder>,
    heads: usize,
    /// Whether the generator multiplies 16-bit integers.
    int16: bool,
    /// Smolgen's generator, whose outputs are the tokens here, as `[strip of queries][key]`.
    generator: Tokens<V>,
    quantised_generator: QuantisedTokens<V>,
}

/// What lies between the layers.
pub struct EncoderScratch<V> {
    pub dense: DenseRunner<V>,
    /// The queries, keys and values. The heads' outputs take the queries' place.
    projections: [Tokens<V>; 3],
    pub hidden: Tokens<V>,
    /// The boards that are going through a branch.
    part: Tokens<V>,
    /// A token for each board.
    pub boards: [Tokens<V>; 2],
    /// `[board][head][code]`, each code in whole vectors; then quantised, and the step sizes.
    codes: Vec<V>,
    quantised_codes: Vec<f32>,
    step_sizes: Vec<f32>,
    /// `[board][head][strip of queries][key]`
    biases: Vec<Strip<V>>,
}

impl<V: Vector> EncoderScratch<V> {
    pub fn new() -> Self {
        EncoderScratch {
            dense: DenseRunner::new(),
            projections: Default::default(),
            hidden: Tokens::default(),
            part: Tokens::default(),
            boards: Default::default(),
            codes: Vec::new(),
            quantised_codes: Vec::new(),
            step_sizes: Vec::new(),
            biases: Vec::new(),
        }
    }
}

/// Where the generator's tokens have the bias of a query and a key.
fn bias_token<V: Vector>(query: usize, key: usize) -> usize {
    let lanes = Tokens::<V>::LANES;
    (query / lanes * SQUARES + key) * lanes + query % lanes
}

impl<V: Vector> EncoderStack<V> {
    /// The strips of a head's biases, and one more to keep heads in different cache sets.
    const BIAS_STRIPS: usize = SQUARES * SQUARES / Tokens::<V>::LANES + 1;

    pub fn new(encoders: &Encoders, quantisation: Quantisation) -> Self {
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
        let mut quantised_generator = QuantisedTokens::default();
        quantised_generator.set(&generator);
        EncoderStack {
            quantised_generator,
            layers: encoders
                .layers
                .iter()
                .map(|layer| PackedEncoder::new::<V>(layer, quantisation))
                .collect(),
            heads: encoders.heads,
            int16: quantisation.int16,
            generator,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.layers.is_empty()
    }

    pub fn run(&self, tokens: &mut Tokens<V>, scratch: &mut EncoderScratch<V>) {
        for layer in &self.layers {
            if let Some(smolgen) = &layer.smolgen {
                self.generate(smolgen, tokens, scratch);
            }
            let mut part = mem::take(&mut scratch.part);
            tokens.in_parts(part_size(&layer.output), &mut part, |first, part| {
                self.self_attention(layer, first / SQUARES, part, scratch);
            });
            scratch.part = part;
            feed_forward(&layer.feed_forward, tokens, scratch);
        }
    }

    /// Runs the first branch of a layer on the boards from `first` on.
    fn self_attention(
        &self,
        layer: &PackedEncoder,
        first: usize,
        tokens: &mut Tokens<V>,
        scratch: &mut EncoderScratch<V>,
    ) {
        let EncoderScratch {
            dense,
            projections,
            biases,
            ..
        } = scratch;
        let heads = self.heads;
        dense.compute(layer.projections.each_ref(), tokens, projections.each_mut());
        V::accelerated(
            #[inline(always)]
            || {
                let mut logits = [[V::zero(); 2]; SQUARES];
                for index in 0..tokens.tokens() / SQUARES * heads {
                    let at = (first * heads + index) * Self::BIAS_STRIPS;
                    let biases = layer.smolgen.as_ref().map(|_| &biases[at..]);
                    attend(projections, biases, &mut logits, heads, index);
                }
            },
        );
        dense.add(&layer.output, &projections[0], tokens);
        tokens.normalise(&layer.norm);
    }

    /// Sets the scratch's biases.
    fn generate(
        &self,
        smolgen: &PackedSmolgen,
        tokens: &Tokens<V>,
        scratch: &mut EncoderScratch<V>,
    ) {
        let boards = tokens.tokens() / SQUARES;
        let compressed = &mut scratch.hidden;
        scratch
            .dense
            .compute([&smolgen.compress], tokens, [compressed]);
        let [from, to] = &mut scratch.boards;
        from.reshape(boards, SQUARES * compressed.width);
        for token in 0..boards * SQUARES {
            for channel in 0..compressed.width {
                let joined = token % SQUARES * compressed.width + channel;
                from.set(token / SQUARES, joined, compressed.get(token, channel));
            }
        }
        for (layer, norm) in &smolgen.stages {
            scratch.dense.compute([layer], from, [to]);
            to.normalise(norm);
            mem::swap(from, to);
        }
        let code = self.generator.width;
        let (rows, vectors) = (boards * self.heads, vectors_for::<V>(code));
        scratch.codes.clear();
        scratch.codes.resize(rows * vectors, Zeroable::zeroed());
        for (row, values) in scratch.codes.chunks_mut(vectors).enumerate() {
            let (board, first) = (row / self.heads, row % self.heads * code);
            for (value, channel) in floats_mut(values).iter_mut().zip(first..first + code) {
                *value = from.get(board, channel);
            }
        }
        let length = scratch.biases.len().max(rows * Self::BIAS_STRIPS);
        scratch.biases.resize(length, Zeroable::zeroed());
        if self.int16 {
            self.generate_biases::<true>(rows, scratch);
        } else {
            self.generate_biases::<false>(rows, scratch);
        }
    }

    /// Turns `rows` codes into biases.
    fn generate_biases<const INT16: bool>(&self, rows: usize, scratch: &mut EncoderScratch<V>) {
        let vectors = scratch.codes.len() / rows;
        let quantised = &self.quantised_generator;
        let EncoderScratch {
            codes,
            quantised_codes,
            step_sizes,
            biases,
            ..
        } = scratch;
        V::accelerated(
            #[inline(always)]
            || {
                let (mut values, mut weights) = (floats(codes), &self.generator);
                if INT16 {
                    quantised_codes.resize(values.len(), 0.0);
                    step_sizes.clear();
                    for (code, pairs) in codes
                        .chunks(vectors)
                        .zip(quantised_codes.chunks_mut(vectors * V::LANES))
                    {
                        step_sizes.push(quantise_row(code, pairs));
                    }
                    (values, weights) = (quantised_codes, &quantised.pairs);
                }
                let a = ScalarMatrix {
                    values,
                    rows,
                    row_stride: vectors * V::LANES,
                    step_stride: 1,
                };
                for (index, &[low, high]) in quantised.step_sizes.iter().enumerate() {
                    multiply::<V, INT16>(
                        a,
                        weights.strip(index * Tokens::<V>::LANES),
                        #[inline(always)]
                        |row, mut sum| {
                            if INT16 {
                                let step_size = V::splat(step_sizes[row]);
                                sum = [sum[0] * low * step_size, sum[1] * high * step_size];
                            }
                            let at = row * Self::BIAS_STRIPS + index;
                            prefetch(biases.as_ptr().wrapping_add(at + 1));
                            biases[at] = sum;
                        },
                    );
                }
            },
        );
    }
}

pub fn feed_forward<V: Vector>(
    layers: &PackedFeedForward,
    tokens: &mut Tokens<V>,
    scratch: &mut EncoderScratch<V>,
) {
    let EncoderScratch {
        dense,
        hidden,
        part,
        ..
    } = scratch;
    tokens.in_parts(part_size(&layers.hidden), part, |_, part| {
        dense.compute([&layers.hidden], part, [hidden]);
        dense.add(&layers.output, hidden, part);
        part.normalise(&layers.norm);
    });
}

/// How many tokens go through a branch together. Few stay in the cache, but floats are decoded
/// again for each part.
fn part_size(layer: &PackedLayer) -> usize {
    match layer.integers {
        Some(_) => PART_BOARDS * SQUARES,
        None => usize::MAX,
    }
}

/// Runs head `index % heads` on board `index / heads`, a strip of queries at a time.
#[inline(always)]
fn attend<V: Vector>(
    [queries, keys, values]: &mut [Tokens<V>; 3],
    biases: Option<&[Strip<V>]>,
    logits: &mut [Strip<V>; SQUARES],
    heads: usize,
    index: usize,
) {
    let lanes = Tokens::<V>::LANES;
    let width = queries.width / heads;
    let (board, first) = (index / heads * SQUARES, index % heads * width);
    let channels = first..first + width;
    for query in (0..SQUARES).step_by(lanes) {
        let own = &mut queries.strip_mut(board + query)[channels.clone()];
        let biases = biases.map(|all| &all[bias_token::<V>(query, 0) / lanes..]);
        for (key, logits) in (0..SQUARES).step_by(lanes).zip(logits.chunks_mut(lanes)) {
            let values = floats(keys.strip(board + key)[first..].as_flattened());
            let a = ScalarMatrix {
                values,
                rows: lanes,
                row_stride: 1,
                step_stride: lanes,
            };
            multiply::<V, false>(
                a,
                own,
                #[inline(always)]
                |row, mut sum| {
                    if let Some(biases) = biases {
                        let (bias, later) = (
                            biases[key + row],
                            biases.as_ptr().wrapping_add(key + row + SQUARES),
                        );
                        prefetch(later);
                        prefetch(later.cast::<V>().wrapping_add(1));
                        sum = [sum[0] + bias[0], sum[1] + bias[1]];
                    }
                    logits[row] = sum;
                },
            );
        }

        let (mut maxima, mut totals) = (logits[0], [V::zero(); 2]);
        for logit in &*logits {
            maxima = [logit[0].at_least(maxima[0]), logit[1].at_least(maxima[1])];
        }
        for logit in &mut *logits {
            for half in 0..2 {
                logit[half] = (logit[half] - maxima[half]).exp();
                totals[half] = totals[half] + logit[half];
            }
        }

        let shares = [V::splat(1.0) / totals[0], V::splat(1.0) / totals[1]];
        own.fill([V::zero(); 2]);
        for (key, weights) in (0..SQUARES).step_by(lanes).zip(logits.chunks(lanes)) {
            let values = floats(values.strip(board + key)[first..].as_flattened());
            let a = ScalarMatrix {
                values,
                rows: width,
                row_stride: lanes,
                step_stride: 1,
            };
            multiply::<V, false>(
                a,
                weights,
                #[inline(always)]
                |row, sum| {
                    for half in 0..2 {
                        own[row][half] = sum[half].mul_add(shares[half], own[row][half]);
                    }
                },
            );
        }
    }
}
