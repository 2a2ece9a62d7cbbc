//! Activations whose lanes are tokens, and the layers on them.
//!
//! With tokens in the lanes, a weight is needed one at a time and in the order of its file. So the
//! weights are never packed: a block of them is decoded, and serves every token while it is in
//! the cache. Layer norms and softmax need no sums across lanes either.

use bytemuck::Zeroable;

use crate::backend::cpu::simd::{Multiplier, Vector, floats_mut};
use crate::memory::prefetch;
use crate::net::{Function, Layer, Norm};

/// One channel of neighbouring tokens.
pub type Strip<V> = [V; 2];

/// The outputs and inputs of a block of weights, which stays in the second-level cache while the
/// inputs of one strip stay in the first.
const BLOCK: [usize; 2] = [96, 256];
/// Keeps a block's rows in different cache sets.
const BLOCK_PITCH: usize = BLOCK[1] + 16;

/// `[strip][channel]`. A token is a square of some board, or for smolgen a whole board.
#[derive(Clone)]
pub struct Tokens<V> {
    pub width: usize,
    pub strips: Vec<Strip<V>>,
}

impl<V> Default for Tokens<V> {
    fn default() -> Self {
        Tokens {
            width: 1,
            strips: Vec::new(),
        }
    }
}

impl<V: Vector> Tokens<V> {
    /// The tokens of a strip.
    pub const LANES: usize = 2 * V::LANES;

    /// Makes room for so many tokens and channels, whose values are left over from before.
    pub fn reshape(&mut self, tokens: usize, width: usize) {
        self.width = width;
        let strips = tokens.div_ceil(Self::LANES) * width;
        self.strips.resize(strips, Zeroable::zeroed());
    }

    pub fn tokens(&self) -> usize {
        self.strips.len() / self.width * Self::LANES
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

    /// Becomes the layer's output for `input`. `block` is room for decoded weights.
    pub fn compute(&mut self, layer: &Layer, input: &Tokens<V>, block: &mut Vec<f32>) {
        self.reshape(input.tokens(), layer.outputs);
        self.run::<false>(layer, input, block);
    }

    /// Adds the output of a layer that has no function.
    pub fn add(&mut self, layer: &Layer, input: &Tokens<V>, block: &mut Vec<f32>) {
        self.run::<true>(layer, input, block);
    }

    fn run<const SKIP: bool>(&mut self, layer: &Layer, input: &Tokens<V>, block: &mut Vec<f32>) {
        assert!(input.width == layer.inputs && self.width == layer.outputs);
        block.resize(BLOCK[0] * BLOCK_PITCH, 0.0);
        let strips = input.strips.len() / input.width;
        for (index, biases) in layer.biases.chunks(BLOCK[0]).enumerate() {
            let top = index * BLOCK[0];
            // The next rows come from main memory while these are multiplied.
            let rows = (top + BLOCK[0]) * layer.inputs..(top + 2 * BLOCK[0]) * layer.inputs;
            let coming = layer.weights.stored_bytes(rows);
            let shares = strips * layer.inputs.div_ceil(BLOCK[1]);
            let mut coming = coming.chunks(coming.len().div_ceil(shares).max(1));
            for first in (0..layer.inputs).step_by(BLOCK[1]) {
                let depth = BLOCK[1].min(layer.inputs - first);
                V::accelerated(
                    #[inline(always)]
                    || {
                        for (row, weights) in
                            (top..top + biases.len()).zip(block.chunks_mut(BLOCK_PITCH))
                        {
                            (layer.weights)
                                .decode(row * layer.inputs + first, &mut weights[..depth]);
                        }
                    },
                );
                let outputs = self.strips.chunks_mut(self.width);
                for (from, to) in input.strips.chunks(input.width).zip(outputs) {
                    let sums = &mut to[top..top + biases.len()];
                    if first == 0 {
                        start::<V, SKIP>(sums, biases);
                    }
                    let left = Scalars {
                        values: block,
                        row_stride: BLOCK_PITCH,
                        step_stride: 1,
                    };
                    multiply_ahead(
                        left,
                        &from[first..first + depth],
                        sums,
                        coming.next().unwrap_or(&[]),
                    );
                    if first + depth == layer.inputs {
                        finish(sums, layer.function);
                    }
                }
            }
        }
    }

    pub fn normalise(&mut self, norm: &Norm) {
        let share = V::splat((self.width as f32).recip());
        V::accelerated(
            #[inline(always)]
            || {
                for channels in self.strips.chunks_mut(self.width) {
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

fn start<V: Vector, const SKIP: bool>(sums: &mut [Strip<V>], biases: &[f32]) {
    V::accelerated(
        #[inline(always)]
        || {
            for (strip, &bias) in sums.iter_mut().zip(biases) {
                let bias = V::splat(bias);
                *strip = if SKIP {
                    [strip[0] + bias, strip[1] + bias]
                } else {
                    [bias; 2]
                };
            }
        },
    );
}

fn finish<V: Vector>(sums: &mut [Strip<V>], function: Function) {
    if function == Function::Linear {
        return;
    }
    V::accelerated(
        #[inline(always)]
        || {
            for value in sums.as_flattened_mut() {
                *value = value.apply(function);
            }
        },
    );
}

/// A matrix whose elements are read one at a time.
#[derive(Clone, Copy)]
pub struct Scalars<'a> {
    pub values: &'a [f32],
    pub row_stride: usize,
    pub step_stride: usize,
}

/// `sums[row] += left[row][step] * right[step]`, over all steps in order.
pub fn multiply<V: Vector>(left: Scalars, right: &[Strip<V>], sums: &mut [Strip<V>]) {
    multiply_ahead(left, right, sums, &[]);
}

/// As [`multiply`], and fetches `coming` into the caches meanwhile.
fn multiply_ahead<V: Vector>(
    left: Scalars,
    right: &[Strip<V>],
    sums: &mut [Strip<V>],
    coming: &[u8],
) {
    let last = (sums.len() - 1) * left.row_stride + (right.len() - 1) * left.step_stride;
    assert!(last < left.values.len());
    let lines = coming.len().div_ceil(64);
    let mut tiles = Tiles {
        left,
        right,
        rest: sums,
        row: 0,
        lines_each: 0,
        coming,
    };
    tiles.lines_each = (lines * 8).div_ceil(tiles.rest.len());
    V::accelerated(
        #[inline(always)]
        move || {
            let mut tiles = tiles;
            // SAFETY: the last element of the last row was asserted to be within `left`.
            unsafe {
                if V::MULTIPLIER == Multiplier::Wide {
                    tiles.take::<8>();
                }
                tiles.take::<6>();
                tiles.take::<4>();
                tiles.take::<2>();
                tiles.take::<1>();
            }
        },
    );
}

struct Tiles<'a, V> {
    left: Scalars<'a>,
    right: &'a [Strip<V>],
    /// The sums that are still to do, from `row` on.
    rest: &'a mut [Strip<V>],
    row: usize,
    /// The cache lines of `coming` to fetch before each tile.
    lines_each: usize,
    coming: &'a [u8],
}

impl<V: Vector> Tiles<'_, V> {
    /// Does as many tiles of `ROWS` rows as are left, each with its sums in registers.
    ///
    /// # Safety
    ///
    /// `left` must hold all rows at the depth of `right`.
    #[inline(always)]
    unsafe fn take<const ROWS: usize>(&mut self) {
        let (tiles, rest) = std::mem::take(&mut self.rest).as_chunks_mut::<ROWS>();
        self.rest = rest;
        for tile in tiles {
            let (now, later) = self
                .coming
                .split_at(self.coming.len().min(64 * self.lines_each));
            now.iter().step_by(64).for_each(|byte| prefetch(byte));
            self.coming = later;

            let mut sums = *tile;
            let mut column = self.left.values[self.row * self.left.row_stride..].as_ptr();
            let (pairs, odd) = self.right.as_chunks::<2>();
            // SAFETY: the caller vouches for these rows, at each step of `right`.
            unsafe {
                // The compiler does not unroll this by itself.
                for pair in pairs {
                    self.accumulate(&mut column, pair[0], &mut sums);
                    self.accumulate(&mut column, pair[1], &mut sums);
                }
                for &strip in odd {
                    self.accumulate(&mut column, strip, &mut sums);
                }
            }
            *tile = sums;
            self.row += ROWS;
        }
    }

    /// Adds one step's products, and moves `column` on to the next.
    ///
    /// # Safety
    ///
    /// `column` must be an element of `left` that has `ROWS - 1` rows below it.
    #[inline(always)]
    unsafe fn accumulate<const ROWS: usize>(
        &self,
        column: &mut *const f32,
        strip: Strip<V>,
        sums: &mut [Strip<V>; ROWS],
    ) {
        for (row, sums) in sums.iter_mut().enumerate() {
            // SAFETY: the caller vouches for this row.
            let value = V::splat(unsafe { *column.add(row * self.left.row_stride) });
            sums[0] = value.mul_add_in_order(strip[0], sums[0]);
            sums[1] = value.mul_add_in_order(strip[1], sums[1]);
        }
        *column = column.wrapping_add(self.left.step_stride);
    }
}
