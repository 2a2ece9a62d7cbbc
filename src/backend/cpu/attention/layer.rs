//! Dense layers on tokens.
//!
//! With tokens in the lanes, a weight is needed one at a time and in the order of its file. So only
//! bytes are packed. Otherwise a block of weights is decoded, and serves every token while it is in
//! the cache.

use std::ops::Range;

use super::gemm::{ScalarMatrix, multiply};
use super::packed::PackedLayer;
use super::quantised::{QuantisedTokens, quantise_row};
use super::strips::{Strip, Tokens};
use crate::backend::cpu::int8::{Int8Input, Int8Matrix, ROWS};
use crate::backend::cpu::simd::{Vector, floats_mut, vectors_for, zeros};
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

/// Runs layers, and holds the scratch memory for that.
pub struct DenseRunner<V> {
    /// Whether GEMMs may be of 16-bit integers.
    pub int16: bool,
    /// A block, `[row][PITCH]`.
    weights: Vec<f32>,
    /// For quantising: a row before it, each row's step size, and the layer's input.
    row: Vec<V>,
    step_sizes: [f32; BLOCK[0]],
    input: QuantisedTokens<V>,
    /// One strip of the input of a layer of 8 bits.
    bytes: Int8Input<V>,
}

impl<V: Vector> DenseRunner<V> {
    pub fn new(int16: bool) -> Self {
        DenseRunner {
            int16,
            weights: Vec::new(),
            row: zeros(vectors_for::<V>(BLOCK[1])),
            step_sizes: [0.0; BLOCK[0]],
            input: QuantisedTokens::default(),
            bytes: Int8Input::new(),
        }
    }

    /// Sets `outputs` to those of `layers`, which all read `input` and are packed alike.
    pub fn compute<const N: usize>(
        &mut self,
        layers: [&PackedLayer; N],
        input: &Tokens<V>,
        mut outputs: [&mut Tokens<V>; N],
    ) {
        for (packed, output) in layers.iter().zip(&mut outputs) {
            output.reshape(input.tokens(), packed.layer.outputs);
        }
        self.run_all(&layers, input, &mut outputs, false);
    }

    /// As [`DenseRunner::compute`], always in fp32.
    pub fn compute_in_fp32(&mut self, layer: &Layer, input: &Tokens<V>, output: &mut Tokens<V>) {
        let int16 = std::mem::take(&mut self.int16);
        self.take(input);
        output.reshape(input.tokens(), layer.outputs);
        self.run(layer, input, output, false);
        self.int16 = int16;
    }

    /// Adds the output of a layer that has no function.
    pub fn add(&mut self, layer: &PackedLayer, input: &Tokens<V>, output: &mut Tokens<V>) {
        self.run_all(&[layer], input, &mut [output], true);
    }

    fn run_all(
        &mut self,
        layers: &[&PackedLayer],
        input: &Tokens<V>,
        outputs: &mut [&mut Tokens<V>],
        adds: bool,
    ) {
        let Some(first) = &layers[0].int8 else {
            self.take(input);
            for (packed, output) in layers.iter().zip(outputs) {
                self.run(&packed.layer, input, output, adds);
            }
            return;
        };
        for token in (0..input.tokens()).step_by(Tokens::<V>::LANES) {
            V::accelerated(
                #[inline(always)]
                || self.bytes.set(input.strip(token), first.sign),
            );
            for (PackedLayer { layer, int8 }, output) in layers.iter().zip(&mut *outputs) {
                let matrix = int8.as_ref().expect("the layers are packed alike");
                V::accelerated(
                    #[inline(always)]
                    || multiply_bytes(layer, matrix, &self.bytes, output.strip_mut(token), adds),
                );
            }
        }
    }

    fn take(&mut self, input: &Tokens<V>) {
        self.weights.resize(BLOCK[0] * PITCH, 0.0);
        if self.int16 {
            self.input.set(input);
        }
    }

    fn run(&mut self, layer: &Layer, input: &Tokens<V>, output: &mut Tokens<V>, adds: bool) {
        assert!(input.width == layer.inputs && output.width == layer.outputs);
        let mut blocks = WeightBlock::all(layer).peekable();
        while let Some(block) = blocks.next() {
            self.decode(layer, &block);
            let pass = BlockPass {
                layer,
                block,
                next: blocks.peek(),
                adds,
            };
            if self.int16 {
                self.multiply::<true>(&pass, &self.input.pairs, output);
            } else {
                self.multiply::<false>(&pass, input, output);
            }
        }
    }

    fn decode(&mut self, layer: &Layer, block: &WeightBlock) {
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
                    let decoded = if self.int16 {
                        floats_mut(whole)
                    } else {
                        &mut *weights
                    };
                    layer
                        .weights
                        .decode(block.start(layer, row), &mut decoded[..depth]);
                    if self.int16 {
                        self.step_sizes[row] = quantise_row(whole, weights);
                    }
                }
            },
        );
    }

    fn multiply<const INT16: bool>(
        &self,
        pass: &BlockPass,
        input: &Tokens<V>,
        output: &mut Tokens<V>,
    ) {
        let BlockPass {
            layer,
            block,
            next,
            adds,
        } = pass;
        let is_first = block.inputs.start == 0;
        let biases = &layer.biases[block.outputs.clone()];
        let each = if INT16 { 2 } else { 1 };
        let steps = block.inputs.start / each..block.inputs.end.div_ceil(each);
        let strips = input.tokens() / Tokens::<V>::LANES;
        V::accelerated(
            #[inline(always)]
            || {
                let a = ScalarMatrix {
                    values: &self.weights,
                    rows: biases.len(),
                    row_stride: PITCH,
                    step_stride: 1,
                };
                for strip in 0..strips {
                    let (token, remaining) = (strip * Tokens::<V>::LANES, strips - 1 - strip);
                    let sums = &mut output.strip_mut(token)[block.outputs.clone()];
                    let step_sizes = if INT16 {
                        self.input.step_sizes[strip]
                    } else {
                        [V::zero(); 2]
                    };
                    // The last strips fetch the next block from main memory.
                    let fetched = next.filter(|_| remaining < FETCHING_STRIPS);
                    multiply::<V, INT16>(
                        a,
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
                                sums[row][half] = if INT16 {
                                    (product[half] * step_sizes[half])
                                        .scale_add(self.step_sizes[row], before)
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

/// Runs one strip through a layer of 8 bits.
#[inline(always)]
fn multiply_bytes<V: Vector>(
    layer: &Layer,
    matrix: &Int8Matrix,
    input: &Int8Input<V>,
    output: &mut [Strip<V>],
    adds: bool,
) {
    let step_sizes = input.step_sizes;
    matrix.multiply(
        input,
        #[inline(always)]
        |tile, sums| {
            for (row, sum) in sums.iter().enumerate() {
                let at = tile * ROWS + row;
                // The last tiles may be padding.
                if let Some(strip) = output.get_mut(at) {
                    let (bias, step_size) = (V::splat(layer.biases[at]), matrix.step_sizes[at]);
                    for half in 0..2 {
                        let value = (sum[half] * step_sizes[half]).scale_add(step_size, bias);
                        strip[half] = if adds { strip[half] + value } else { value };
                    }
                }
            }
        },
    );
    if layer.function != Function::Linear {
        for value in output.as_flattened_mut() {
            *value = value.apply(layer.function);
        }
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
