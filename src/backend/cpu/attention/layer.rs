//! Dense layers on tokens. Integer weights stream past one strip at a time, which stays in the cache.

use super::decoded::DecodedBlock;
use super::int16::{Int16Matrix, UNROLLED};
use super::packed::{IntegerMatrix, PackedLayer};
use super::quantised::quantise_strip;
use super::strips::{Strip, Tokens};
use crate::backend::cpu::int8::{Int8Input, Int8Matrix, ROWS};
use crate::backend::cpu::simd::Vector;
use crate::net::{Function, Layer};

/// Runs layers, and holds the scratch memory for that.
pub struct DenseRunner<V> {
    floats: DecodedBlock,
    /// One strip of a layer's input in 16 bits, with its step sizes. What is left over from before
    /// meets zero weights.
    pairs: Vec<Strip<V>>,
    step_sizes: Strip<V>,
    /// The same in 8 bits.
    bytes: Int8Input<V>,
}

impl<V: Vector> DenseRunner<V> {
    pub fn new() -> Self {
        DenseRunner {
            floats: DecodedBlock::default(),
            pairs: Vec::new(),
            step_sizes: [V::zero(); 2],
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
        self.run(&layers, input, &mut outputs, false);
    }

    /// As [`DenseRunner::compute`], always in fp32.
    pub fn compute_in_fp32(&mut self, layer: &Layer, input: &Tokens<V>, output: &mut Tokens<V>) {
        output.reshape(input.tokens(), layer.outputs);
        self.floats.run(layer, input, output, false);
    }

    /// Adds the output of a layer that has no function.
    pub fn add(&mut self, layer: &PackedLayer, input: &Tokens<V>, output: &mut Tokens<V>) {
        self.run(&[layer], input, &mut [output], true);
    }

    fn run(
        &mut self,
        layers: &[&PackedLayer],
        input: &Tokens<V>,
        outputs: &mut [&mut Tokens<V>],
        adds: bool,
    ) {
        let Some(first) = &layers[0].integers else {
            for (packed, output) in layers.iter().zip(outputs) {
                self.floats.run(&packed.layer, input, output, adds);
            }
            return;
        };
        for token in (0..input.tokens()).step_by(Tokens::<V>::LANES) {
            self.quantise(input.strip(token), first);
            for (PackedLayer { layer, integers }, output) in layers.iter().zip(&mut *outputs) {
                let output = StripOutput {
                    layer,
                    channels: output.strip_mut(token),
                    adds,
                };
                match integers.as_ref().expect("the layers are packed alike") {
                    IntegerMatrix::Int16(matrix) => self.multiply_pairs(matrix, output),
                    IntegerMatrix::Int8(matrix) => self.multiply_bytes(matrix, output),
                }
            }
        }
    }

    /// Takes a strip in the form that `matrix` multiplies.
    fn quantise(&mut self, channels: &[Strip<V>], matrix: &IntegerMatrix) {
        V::accelerated(
            #[inline(always)]
            || match matrix {
                IntegerMatrix::Int8(matrix) => self.bytes.set(channels, matrix.sign),
                IntegerMatrix::Int16(_) => {
                    let steps = self.pairs.len().max(channels.len() / 2 + UNROLLED);
                    self.pairs.resize(steps, [V::zero(); 2]);
                    self.step_sizes = quantise_strip(channels, &mut self.pairs);
                }
            },
        );
    }

    fn multiply_pairs(&self, matrix: &Int16Matrix, mut output: StripOutput<V>) {
        V::accelerated(
            #[inline(always)]
            || {
                matrix.multiply(
                    &self.pairs,
                    #[inline(always)]
                    |first, sums| {
                        output.store(first, sums, self.step_sizes, &matrix.step_sizes);
                        output.activate(first, sums.len());
                    },
                );
            },
        );
    }

    fn multiply_bytes(&self, matrix: &Int8Matrix, mut output: StripOutput<V>) {
        let step_sizes = self.bytes.step_sizes;
        V::accelerated(
            #[inline(always)]
            || {
                matrix.multiply(
                    &self.bytes,
                    #[inline(always)]
                    |tile, sums| output.store(tile * ROWS, &sums, step_sizes, &matrix.step_sizes),
                );
                output.activate(0, output.channels.len());
            },
        );
    }
}

/// Where a layer's outputs for one strip go.
struct StripOutput<'a, V> {
    layer: &'a Layer,
    channels: &'a mut [Strip<V>],
    adds: bool,
}

impl<V: Vector> StripOutput<'_, V> {
    /// Takes the sums from output `first` on, in units of the tokens' and the outputs' step sizes.
    #[inline(always)]
    fn store(&mut self, first: usize, sums: &[Strip<V>], tokens: Strip<V>, outputs: &[f32]) {
        for (row, sum) in sums.iter().enumerate() {
            // The last sums may be padding.
            if let Some(strip) = self.channels.get_mut(first + row) {
                let (bias, step_size) = (
                    V::splat(self.layer.biases[first + row]),
                    outputs[first + row],
                );
                for half in 0..2 {
                    let value = (sum[half] * tokens[half]).scale_add(step_size, bias);
                    strip[half] = if self.adds {
                        strip[half] + value
                    } else {
                        value
                    };
                }
            }
        }
    }

    #[inline(always)]
    fn activate(&mut self, first: usize, count: usize) {
        let end = self.channels.len().min(first + count);
        if self.layer.function != Function::Linear {
            for value in self.channels[first..end].as_flattened_mut() {
                *value = value.apply(self.layer.function);
            }
        }
    }
}
