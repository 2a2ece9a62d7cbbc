//! Dense layers on tokens.
//!
//! With tokens in the lanes, a weight is needed one at a time and in the order of its file. So the
//! weights are never packed: a block of them is decoded, and serves every token while it is in
//! the cache.

use std::ops::Range;

use super::product::{Scalars, multiply};
use super::rounding::{Rounded, round_row};
use super::strips::Tokens;
use crate::backend::cpu::simd::{Vector, floats_mut, vectors_for, zeros};
use crate::net::{Function, Layer};
use crate::util::memory::prefetch;

/// The outputs and inputs of a block of weights, which stays in the second-level cache while the
/// inputs of one strip stay in the first.
const BLOCK: [usize; 2] = [96, 256];
/// Keeps a block's rows in different cache sets.
const PITCH: usize = BLOCK[1] + 16;
/// Each of so many strips fetches two cache lines of every row of the next block.
const FETCHING_STRIPS: usize = 4;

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

/// Runs layers, and holds the room for that.
pub struct Workbench<V> {
    /// Whether products may be of 16-bit integers.
    pub rounds: bool,
    /// A block, `[row][PITCH]`.
    weights: Vec<f32>,
    /// For rounding: a row before it, each row's unit, and the layer's input.
    row: Vec<V>,
    units: [f32; BLOCK[0]],
    input: Rounded<V>,
}

impl<V: Vector> Workbench<V> {
    pub fn new(rounds: bool) -> Self {
        Workbench {
            rounds,
            weights: Vec::new(),
            row: zeros(vectors_for::<V>(BLOCK[1])),
            units: [0.0; BLOCK[0]],
            input: Rounded::default(),
        }
    }

    /// Sets `outputs` to those of `layers`, which all read `input`.
    pub fn compute<const N: usize>(
        &mut self,
        layers: [&Layer; N],
        input: &Tokens<V>,
        outputs: [&mut Tokens<V>; N],
    ) {
        self.take(input);
        for (layer, output) in layers.into_iter().zip(outputs) {
            output.reshape(input.tokens(), layer.outputs);
            self.run(layer, input, output, false);
        }
    }

    /// As [`Workbench::compute`], always in single precision.
    pub fn compute_exactly(&mut self, layer: &Layer, input: &Tokens<V>, output: &mut Tokens<V>) {
        let rounds = std::mem::take(&mut self.rounds);
        self.compute([layer], input, [output]);
        self.rounds = rounds;
    }

    /// Adds the output of a layer that has no function.
    pub fn add(&mut self, layer: &Layer, input: &Tokens<V>, output: &mut Tokens<V>) {
        self.take(input);
        self.run(layer, input, output, true);
    }

    fn take(&mut self, input: &Tokens<V>) {
        self.weights.resize(BLOCK[0] * PITCH, 0.0);
        if self.rounds {
            self.input.set(input);
        }
    }

    fn run(&mut self, layer: &Layer, input: &Tokens<V>, output: &mut Tokens<V>, adds: bool) {
        assert!(input.width == layer.inputs && output.width == layer.outputs);
        let mut blocks = Block::all(layer).peekable();
        while let Some(block) = blocks.next() {
            self.decode(layer, &block);
            let pass = Pass {
                layer,
                block,
                next: blocks.peek(),
                adds,
            };
            if self.rounds {
                self.multiply::<true>(&pass, &self.input.pairs, output);
            } else {
                self.multiply::<false>(&pass, input, output);
            }
        }
    }

    fn decode(&mut self, layer: &Layer, block: &Block) {
        let depth = block.inputs.len();
        let whole = &mut self.row[..vectors_for::<V>(depth)];
        floats_mut(whole)[depth..].fill(0.0);
        V::accelerated(
            #[inline(always)]
            || {
                for (row, weights) in self
                    .weights
                    .chunks_mut(PITCH)
                    .take(block.outputs.len())
                    .enumerate()
                {
                    let decoded = if self.rounds {
                        floats_mut(whole)
                    } else {
                        &mut *weights
                    };
                    layer
                        .weights
                        .decode(block.start(layer, row), &mut decoded[..depth]);
                    if self.rounds {
                        self.units[row] = round_row(whole, weights);
                    }
                }
            },
        );
    }

    fn multiply<const PAIRS: bool>(&self, pass: &Pass, input: &Tokens<V>, output: &mut Tokens<V>) {
        let Pass {
            layer,
            block,
            next,
            adds,
        } = pass;
        let (is_first, biases) = (
            block.inputs.start == 0,
            &layer.biases[block.outputs.clone()],
        );
        let each = if PAIRS { 2 } else { 1 };
        let (steps, strips) = (
            block.inputs.start / each..block.inputs.end.div_ceil(each),
            input.tokens() / Tokens::<V>::LANES,
        );
        V::accelerated(
            #[inline(always)]
            || {
                let left = Scalars {
                    values: &self.weights,
                    rows: biases.len(),
                    row_stride: PITCH,
                    step_stride: 1,
                };
                for strip in 0..strips {
                    let (token, remaining) = (strip * Tokens::<V>::LANES, strips - 1 - strip);
                    let sums = &mut output.strip_mut(token)[block.outputs.clone()];
                    let units = if PAIRS {
                        self.input.units[strip]
                    } else {
                        [V::zero(); 2]
                    };
                    // The last strips fetch the next block from main memory.
                    let fetched = next.filter(|_| remaining < FETCHING_STRIPS);
                    multiply::<V, PAIRS>(
                        left,
                        &input.strip(token)[steps.clone()],
                        #[inline(always)]
                        |row, product| {
                            if let Some(next) = fetched {
                                let first =
                                    next.start(layer, row) + remaining * BLOCK[1] / FETCHING_STRIPS;
                                prefetch(layer.weights.address(first));
                                prefetch(layer.weights.address(first + 32));
                            }
                            prefetch(sums.as_ptr().wrapping_add(row + 12));
                            let bias = V::splat(if is_first { biases[row] } else { 0.0 });
                            for half in 0..2 {
                                let before = if is_first && !adds {
                                    bias
                                } else {
                                    sums[row][half] + bias
                                };
                                sums[row][half] = if PAIRS {
                                    (product[half] * units[half]).scale_add(self.units[row], before)
                                } else {
                                    product[half] + before
                                };
                            }
                        },
                    );
                    if block.inputs.end == layer.inputs && layer.function != Function::Linear {
                        for value in sums.as_flattened_mut() {
                            *value = value.apply(layer.function);
                        }
                    }
                }
            },
        );
    }
}

/// One block's way over all tokens.
struct Pass<'a> {
    layer: &'a Layer,
    block: Block,
    next: Option<&'a Block>,
    /// Whether the layer adds to its output.
    adds: bool,
}
