//! Activations whose lanes are tokens, and the layers on them.
//!
//! With tokens in the lanes, a weight is needed one at a time and in the order of its file. So the
//! weights are never packed: a block of them is decoded, and serves every token while it is in
//! the cache. Layer norms and softmax need no sums across lanes either.

use std::ops::Range;

use bytemuck::Zeroable;

use super::product::{Scalars, Sums, multiply};
use crate::backend::cpu::simd::{Vector, floats_mut};
use crate::memory::prefetch;
use crate::net::{Function, Layer, Norm};

/// One channel of neighbouring tokens.
pub type Strip<V> = [V; 2];

/// The outputs and inputs of a block of weights, which stays in the second-level cache while the
/// inputs of one strip stay in the first.
const BLOCK: [usize; 2] = [96, 256];
/// Keeps a block's rows in different cache sets.
const BLOCK_PITCH: usize = BLOCK[1] + 16;

/// Each of so many strips fetches two cache lines of every row of the next block.
const FETCHING_STRIPS: usize = 4;

/// `[strip][channel]`. A token is a square of some board, or for smolgen a whole board.
pub struct Tokens<V> {
    pub width: usize,
    tokens: usize,
    /// Never shrinks, which would mean clearing it again.
    pub strips: Vec<Strip<V>>,
}

impl<V> Default for Tokens<V> {
    fn default() -> Self {
        Tokens {
            width: 1,
            tokens: 0,
            strips: Vec::new(),
        }
    }
}

impl<V: Vector> Tokens<V> {
    /// The tokens of a strip.
    pub const LANES: usize = 2 * V::LANES;

    /// Makes room for so many tokens and channels, whose values are left over from before.
    pub fn reshape(&mut self, tokens: usize, width: usize) {
        (self.width, self.tokens) = (width, tokens.next_multiple_of(Self::LANES));
        let strips = self.tokens / Self::LANES * width;
        self.strips
            .resize(strips.max(self.strips.len()), Zeroable::zeroed());
    }

    pub fn tokens(&self) -> usize {
        self.tokens
    }

    /// The channels of the strip that starts with `token`.
    #[inline(always)]
    pub fn strip(&self, token: usize) -> &[Strip<V>] {
        &self.strips[token / Self::LANES * self.width..][..self.width]
    }

    #[inline(always)]
    pub fn strip_mut(&mut self, token: usize) -> &mut [Strip<V>] {
        &mut self.strips[token / Self::LANES * self.width..][..self.width]
    }

    #[inline(always)]
    pub fn get(&self, token: usize, channel: usize) -> f32 {
        bytemuck::cast_slice(&self.strip(token)[channel])[token % Self::LANES]
    }

    #[inline(always)]
    pub fn set(&mut self, token: usize, channel: usize, value: f32) {
        floats_mut(&mut self.strip_mut(token)[channel])[token % Self::LANES] = value;
    }

    /// Becomes the layer's output for `input`. `decoded` is room for a block of weights.
    pub fn compute(&mut self, layer: &Layer, input: &Tokens<V>, decoded: &mut Vec<f32>) {
        self.reshape(input.tokens(), layer.outputs);
        self.run(layer, input, false, decoded);
    }

    /// Adds the output of a layer that has no function.
    pub fn add(&mut self, layer: &Layer, input: &Tokens<V>, decoded: &mut Vec<f32>) {
        self.run(layer, input, true, decoded);
    }

    fn run(&mut self, layer: &Layer, input: &Tokens<V>, adds: bool, decoded: &mut Vec<f32>) {
        assert!(input.width == layer.inputs && self.width == layer.outputs);
        decoded.resize(BLOCK[0] * BLOCK_PITCH, 0.0);
        let mut blocks = Block::all(layer).peekable();
        while let Some(block) = blocks.next() {
            let next = blocks.peek();
            V::accelerated(
                #[inline(always)]
                || {
                    for (row, weights) in decoded
                        .chunks_mut(BLOCK_PITCH)
                        .take(block.outputs.len())
                        .enumerate()
                    {
                        let weights = &mut weights[..block.inputs.len()];
                        layer.weights.decode(block.start(layer, row), weights);
                    }
                },
            );
            let (is_first, biases) = (
                block.inputs.start == 0,
                &layer.biases[block.outputs.clone()],
            );
            for (token, remaining) in (0..input.tokens())
                .step_by(Self::LANES)
                .zip((0..input.tokens / Self::LANES).rev())
            {
                let from = &input.strip(token)[block.inputs.clone()];
                let sums = &mut self.strip_mut(token)[block.outputs.clone()];
                // The last strips fetch the next block from main memory.
                let fetched = next.filter(|_| remaining < FETCHING_STRIPS);
                V::accelerated(
                    #[inline(always)]
                    || {
                        let left = Scalars {
                            values: decoded,
                            row_stride: BLOCK_PITCH,
                            step_stride: 1,
                        };
                        multiply(
                            left,
                            from,
                            Sums::adjacent(sums),
                            #[inline(always)]
                            |row, sum| {
                                if let Some(next) = fetched {
                                    let first = next.start(layer, row)
                                        + remaining * BLOCK[1] / FETCHING_STRIPS;
                                    prefetch(layer.weights.address(first));
                                    prefetch(layer.weights.address(first + 32));
                                }
                                let bias = V::splat(if is_first { biases[row] } else { 0.0 });
                                if is_first && !adds {
                                    [bias; 2]
                                } else {
                                    [sum[0] + bias, sum[1] + bias]
                                }
                            },
                        );
                        if block.inputs.end == layer.inputs && layer.function != Function::Linear {
                            for value in sums.as_flattened_mut() {
                                *value = value.apply(layer.function);
                            }
                        }
                    },
                );
            }
        }
    }

    pub fn normalise(&mut self, norm: &Norm) {
        let share = V::splat((self.width as f32).recip());
        V::accelerated(
            #[inline(always)]
            || {
                for channels in self
                    .strips
                    .chunks_mut(self.width)
                    .take(self.tokens / Self::LANES)
                {
                    let (mut means, mut squares) = ([V::zero(); 2], [V::zero(); 2]);
                    for strip in channels.iter() {
                        means = [means[0] + strip[0], means[1] + strip[1]];
                    }
                    means = [means[0] * share, means[1] * share];
                    for strip in channels.iter() {
                        for half in 0..2 {
                            let deviation = strip[half] - means[half];
                            squares[half] = deviation.mul_add(deviation, squares[half]);
                        }
                    }
                    let mut factors = [squares[0] * share, squares[1] * share];
                    for variance in floats_mut(&mut factors) {
                        *variance = (*variance + norm.epsilon).sqrt().recip();
                    }
                    let lines = norm.scales.iter().zip(&norm.offsets);
                    for (strip, (&scale, &offset)) in channels.iter_mut().zip(lines) {
                        for half in 0..2 {
                            let standard = (strip[half] - means[half]) * factors[half];
                            strip[half] = standard.scale_add(scale, V::splat(offset));
                        }
                    }
                }
            },
        );
    }
}

/// The part of a layer's weights that is decoded at a time.
struct Block {
    outputs: Range<usize>,
    inputs: Range<usize>,
}

impl Block {
    fn all(layer: &Layer) -> impl Iterator<Item = Block> {
        let spans = |count: usize, size| {
            (0..count)
                .step_by(size)
                .map(move |first| first..count.min(first + size))
        };
        spans(layer.outputs, BLOCK[0]).flat_map(move |outputs| {
            spans(layer.inputs, BLOCK[1]).map(move |inputs| Block {
                outputs: outputs.clone(),
                inputs,
            })
        })
    }

    /// Where a row of the block starts among the layer's weights.
    #[inline(always)]
    fn start(&self, layer: &Layer, row: usize) -> usize {
        (self.outputs.start + row) * layer.inputs + self.inputs.start
    }
}
