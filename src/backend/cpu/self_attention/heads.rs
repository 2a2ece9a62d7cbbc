//! The first half of an attention layer: multi-head self-attention on the RMS norm of the stream.
//!
//! A normalised square has a norm of at most `√channels`, whatever the stream holds. So the weights
//! alone bound every query, key and value, and each head's scales are folded into them.

use std::f32::consts::LOG2_E;

use super::bias::{HeadBias, Relations};
use super::gemm::{Accumulators, DEPTH_UNIT, FULL_SCALE, ROWS, Strip, steps, store_pair};
use super::linear::{Linear, gain, norm, times};
use super::operand::{QuantisedInput, SQUARE_NORM, normalised_step_size};
use super::softmax::{coarse_softmax, softmax};
use super::tokens::Squares;
use crate::backend::cpu::Quantisation;
use crate::backend::cpu::int8::Sign;
use crate::backend::cpu::simd::{Vector, floats};
use crate::net::{SQUARES, SelfAttention};

pub struct MultiHeadAttention<V> {
    channels: usize,
    /// The channels of a head, with their padding.
    depth: usize,
    /// Gives each head's query and key, with norms of at most [`FULL_SCALE`].
    query_key: Linear,
    /// Gives values of at most [`FULL_SCALE`].
    value: Linear,
    output: Linear,
    heads: Vec<Head<V>>,
    /// Whether the dense layers have 8 bits, beside which a coarse softmax is exact enough.
    int8: bool,
}

struct Head<V> {
    /// Turns the product of a query and a key into a base-2 logit.
    step_size: f32,
    bias: HeadBias<V>,
}

/// The operands that one position's heads share, and one head's intermediate results.
pub struct HeadScratch<V> {
    /// `[strip][head][query, key][step]`
    queries_keys: Vec<Strip<V>>,
    /// `[channel][steps over the keys]`
    values: Vec<V>,
    /// `[key]`, for one strip of queries.
    logits: Box<[Strip<V>; SQUARES]>,
    weights: Box<[Strip<V>; SQUARES]>,
}

impl<V: Vector> HeadScratch<V> {
    pub fn new() -> Self {
        HeadScratch {
            queries_keys: Vec::new(),
            values: Vec::new(),
            logits: bytemuck::zeroed_box(),
            weights: bytemuck::zeroed_box(),
        }
    }
}

impl<V: Vector> MultiHeadAttention<V> {
    pub fn new(layer: &SelfAttention, quantisation: Quantisation) -> Self {
        let (channels, count) = (layer.output.outputs, layer.heads);
        let size = channels / count;
        let depth = size.next_multiple_of(DEPTH_UNIT);
        let [query, key, value] = [0, 1, 2]
            .map(|part| &layer.qkv.weights[part * channels * channels..][..channels * channels]);
        // The layer's channel for one of the padded heads' channels.
        let unpadded = |at: usize| (at % depth < size).then(|| at / depth * size + at % depth);

        let head_gains = |matrix: &[f32]| -> Vec<f32> {
            let heads = matrix.chunks(size * channels);
            heads.map(|head| gain(head, channels)).collect()
        };
        let gains = [head_gains(query), head_gains(key)];
        let query_key = Linear::new(
            2 * count * depth,
            channels,
            quantisation,
            Sign::Any,
            |output, input| {
                let (head, side) = (output / depth / 2, output / depth % 2);
                let row = unpadded(head * depth + output % depth);
                row.map_or(0.0, |row| {
                    [query, key][side][row * channels + input] / gains[side][head]
                })
            },
        );
        let value_gains: Vec<_> = value
            .chunks(channels)
            .map(|row| norm(row).max(1e-9))
            .collect();
        // A normalised square, divided by a gain, grows by this to the full scale. Half of that
        // leaves room for the rounding errors of 8 bits.
        let int8 = quantisation.int8.is_some();
        let growth = FULL_SCALE / SQUARE_NORM * if int8 { 0.5 } else { 1.0 };
        let step_size = normalised_step_size(channels) / growth;
        let head = |head: usize| Head {
            step_size: gains[0][head] * gains[1][head] * step_size * step_size * LOG2_E
                / (size as f32).sqrt(),
            bias: HeadBias::new(layer, head),
        };
        MultiHeadAttention {
            channels,
            depth,
            query_key: query_key.scaled(growth),
            value: Linear::new(
                count * depth,
                channels,
                quantisation,
                Sign::Any,
                |output, input| {
                    unpadded(output)
                        .map_or(0.0, |row| value[row * channels + input] / value_gains[row])
                },
            )
            .scaled(growth),
            output: Linear::new(
                channels,
                count * depth,
                quantisation,
                Sign::Any,
                |output, input| {
                    let weight = |row: usize| {
                        layer.output.weights[output * channels + row] * value_gains[row]
                    };
                    unpadded(input).map_or(0.0, weight)
                },
            )
            .scaled(step_size / FULL_SCALE),
            heads: (0..count).map(head).collect(),
            int8,
        }
    }

    /// The channels of all heads, with their padding.
    pub fn width(&self) -> usize {
        self.heads.len() * self.depth
    }

    /// Computes the queries, keys and values of all squares.
    #[inline(always)]
    pub fn project<const INT16: bool>(
        &self,
        tokens: &mut Squares<V>,
        operand: &mut QuantisedInput<V>,
        scratch: &mut HeadScratch<V>,
    ) {
        let strip_steps = steps::<INT16>(2 * self.width());
        let value_vectors = steps::<INT16>(SQUARES) / V::LANES;
        let strips = SQUARES / Squares::<V>::STRIP;
        scratch
            .queries_keys
            .resize(strips * strip_steps, [V::zero(); 2]);
        scratch
            .values
            .resize(self.width() * value_vectors, V::zero());
        for (strip, residual) in tokens.strips().enumerate() {
            self.query_key
                .normalise::<V, INT16>(residual, self.channels, operand);
            let stored = &mut scratch.queries_keys[strip * strip_steps..][..strip_steps];
            self.query_key.for_each_tile::<V, INT16>(
                operand,
                #[inline(always)]
                |tile, sums, affine| {
                    let to = &mut stored[tile * steps::<INT16>(ROWS)..][..steps::<INT16>(ROWS)];
                    for (pair, [low, high]) in sums.as_chunks().0.iter().enumerate() {
                        let step_sizes = [
                            V::splat(affine.step_sizes[2 * pair]),
                            V::splat(affine.step_sizes[2 * pair + 1]),
                        ];
                        for half in 0..2 {
                            store_pair::<V, INT16>(
                                to,
                                pair,
                                half,
                                [low[half], high[half]],
                                step_sizes,
                            );
                        }
                    }
                },
            );
            let values = &mut scratch.values[..];
            let strip = strip % strips;
            self.value.for_each_tile::<V, INT16>(
                operand,
                #[inline(always)]
                |tile, sums, affine| {
                    let to = &mut values[tile * ROWS * value_vectors..][..ROWS * value_vectors];
                    for (row, &[low, high]) in sums.iter().enumerate() {
                        let step_size = V::splat(affine.step_sizes[row]);
                        if INT16 {
                            to[row * value_vectors + strip] = low.pair_with(high, step_size);
                        } else {
                            to[row * value_vectors + 2 * strip] = low * step_size;
                            to[row * value_vectors + 2 * strip + 1] = high * step_size;
                        }
                    }
                },
            );
        }
    }

    /// Adds the attention of one strip of queries to its `residual`, after [`Self::project`].
    #[inline(always)]
    pub fn attend<const INT16: bool>(
        &self,
        strip: usize,
        relations: &Relations,
        residual: &mut [Strip<V>],
        mixed: &mut [Strip<V>],
        operand: &mut QuantisedInput<V>,
        scratch: &mut HeadScratch<V>,
    ) {
        let mixed = &mut mixed[..self.width()];
        let key_steps = steps::<INT16>(SQUARES);
        for (head, mixed) in mixed.chunks_exact_mut(self.depth).enumerate() {
            let maxima = self.logits::<INT16>(head, strip, relations, scratch);
            let factors = if INT16 && self.int8 {
                coarse_softmax(&scratch.logits, maxima, &mut scratch.weights)
            } else {
                softmax::<V, INT16>(&mut scratch.logits, maxima, &mut scratch.weights);
                [V::splat(1.0); 2]
            };
            let values = floats(&scratch.values)[head * self.depth * key_steps..]
                .chunks_exact(ROWS * key_steps);
            for (rows, values) in mixed.as_chunks_mut::<ROWS>().0.iter_mut().zip(values) {
                let mut sums = Accumulators::<V, INT16>::new();
                sums.add(values, key_steps, 1, &scratch.weights[..key_steps]);
                *rows = times(sums.finish(), factors);
            }
        }
        self.output.add_to::<V, INT16>(mixed, operand, residual);
    }

    /// Sets the logits for one head and strip of queries, and returns each query's greatest.
    #[inline(always)]
    fn logits<const INT16: bool>(
        &self,
        head: usize,
        strip: usize,
        relations: &Relations,
        scratch: &mut HeadScratch<V>,
    ) -> Strip<V> {
        let Head { step_size, bias } = &self.heads[head];
        let squares = Squares::<V>::STRIP;
        let depth = steps::<INT16>(self.depth);
        let start = |strip: usize| 2 * (strip * self.heads.len() + head) * depth;
        let queries = &scratch.queries_keys[start(strip)..][..depth];
        let mut maxima = [V::splat(f32::MIN); 2];
        for (tile, rows) in scratch
            .logits
            .as_chunks_mut::<ROWS>()
            .0
            .iter_mut()
            .enumerate()
        {
            let first = tile * ROWS;
            let keys = &scratch.queries_keys[start(first / squares) + depth..][..depth];
            let mut sums = Accumulators::<V, INT16>::new();
            sums.add(
                &floats(keys.as_flattened())[first % squares..],
                1,
                squares,
                queries,
            );
            let sums = sums.finish();
            for half in 0..2 {
                let query = strip * squares + half * V::LANES;
                for row in 0..ROWS {
                    let logit = sums[row][half]
                        .scale_add(*step_size, bias.get(relations, query, first + row));
                    rows[row][half] = logit;
                    maxima[half] = maxima[half].at_least(logit);
                }
            }
        }
        maxima
    }
}
