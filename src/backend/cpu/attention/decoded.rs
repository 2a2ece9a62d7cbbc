//! Dense layers in fp32, straight from the file's weights.
//!
//! With tokens in the lanes, a weight is needed one at a time and in the order of its file. So a
//! block of weights is decoded, and serves every token while it is in the cache.

use std::ops::Range;

use super::gemm::{ScalarMatrix, multiply};
use super::strips::Tokens;
use crate::backend::cpu::simd::Vector;
use crate::net::{Function, Layer};
use crate::util::memory::prefetch;

/// The outputs and inputs of a block of weights, which stays in the second-level cache while the
/// inputs of one strip stay in the first.
const BLOCK: [usize; 2] = [96, 256];
/// Keeps a block's rows in different cache sets.
const PITCH: usize = BLOCK[1] + 16;
/// The number of strips that each fetch two cache lines of every row of the next block.
const FETCHING_STRIPS: usize = 4;

/// The part of a layer's weights that is decoded at a time.
struct WeightBlock {
    outputs: Range<usize>,
    inputs: Range<usize>,
}

impl WeightBlock {
    fn all(layer: &Layer) -> impl Iterator<Item = WeightBlock> {
        let spans = |count: usize, size| {
            (0..count)
                .step_by(size)
                .map(move |first| first..count.min(first + size))
        };
        spans(layer.outputs, BLOCK[0]).flat_map(move |outputs| {
            spans(layer.inputs, BLOCK[1]).map(move |inputs| WeightBlock {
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

/// A block of weights as floats, `[row][PITCH]`.
#[derive(Default)]
pub struct DecodedBlock(Vec<f32>);

impl DecodedBlock {
    /// Sets `output` to that of `layer`, or `adds` to it.
    pub fn run<V: Vector>(
        &mut self,
        layer: &Layer,
        input: &Tokens<V>,
        output: &mut Tokens<V>,
        adds: bool,
    ) {
        assert!(input.width == layer.inputs && output.width == layer.outputs);
        self.0.resize(BLOCK[0] * PITCH, 0.0);
        let mut blocks = WeightBlock::all(layer).peekable();
        while let Some(block) = blocks.next() {
            self.decode::<V>(layer, &block);
            let next = blocks.peek();
            self.multiply(
                &BlockPass {
                    layer,
                    block,
                    next,
                    adds,
                },
                input,
                output,
            );
        }
    }

    fn decode<V: Vector>(&mut self, layer: &Layer, block: &WeightBlock) {
        let rows = self.0.chunks_mut(PITCH).take(block.outputs.len());
        V::accelerated(
            #[inline(always)]
            || {
                for (row, weights) in rows.enumerate() {
                    let weights = &mut weights[..block.inputs.len()];
                    layer.weights.decode(block.start(layer, row), weights);
                }
            },
        );
    }

    fn multiply<V: Vector>(&self, pass: &BlockPass, input: &Tokens<V>, output: &mut Tokens<V>) {
        let BlockPass {
            layer,
            block,
            next,
            adds,
        } = pass;
        let is_first = block.inputs.start == 0;
        let biases = &layer.biases[block.outputs.clone()];
        let strips = input.tokens() / Tokens::<V>::LANES;
        V::accelerated(
            #[inline(always)]
            || {
                let a = ScalarMatrix {
                    values: &self.0,
                    rows: biases.len(),
                    row_stride: PITCH,
                    step_stride: 1,
                };
                for strip in 0..strips {
                    let (token, remaining) = (strip * Tokens::<V>::LANES, strips - 1 - strip);
                    let sums = &mut output.strip_mut(token)[block.outputs.clone()];
                    // The last strips fetch the next block from main memory.
                    let fetched = next.filter(|_| remaining < FETCHING_STRIPS);
                    multiply::<V, false>(
                        a,
                        &input.strip(token)[block.inputs.clone()],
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
                                sums[row][half] = product[half] + before;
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
struct BlockPass<'a> {
    layer: &'a Layer,
    block: WeightBlock,
    next: Option<&'a WeightBlock>,
    /// Whether the layer adds to its output.
    adds: bool,
}
