//! A matrix of weights as bytes, and the micro-kernel that multiplies it by a strip of tokens.

use super::{Int8Input, LEAST_STEP_SIZE, RUN, RUN_NORM, STEP, Sign};
use crate::backend::cpu::simd::{ByteProducts, GemmKind, Strip, Vector};
use crate::util::memory::prefetch;

/// The outputs of a tile.
pub const ROWS: usize = 4;
/// The tiles of a panel. With 32 registers they are computed together.
const TILES: usize = 2;
/// The steps of one turn of the inner loop.
const UNROLLED: usize = 4;
/// How many columns ahead the weights are fetched. A large network's come from main memory.
const AHEAD: usize = 64;

/// One lane for each output of a panel.
type Column = [[f32; ROWS]; TILES];

pub struct Int8Matrix {
    products: ByteProducts,
    /// What the inputs must be quantised with.
    pub sign: Sign,
    steps: usize,
    /// `[panel][run]`: the sums' first values, which cancel the zero point, and then each step's
    /// weights. Unless sums have 16 bits, the whole depth is one run.
    columns: Vec<Column>,
    /// Each output's quantisation step size. The outputs are padded to whole panels.
    pub step_sizes: Vec<f32>,
}

impl Int8Matrix {
    /// `fill` sets the weights of the output that it is given.
    pub fn new(
        products: ByteProducts,
        sign: Sign,
        outputs: usize,
        inputs: usize,
        mut fill: impl FnMut(usize, &mut [f32]),
    ) -> Self {
        let steps = inputs.div_ceil(STEP).next_multiple_of(RUN);
        let panels = outputs.div_ceil(TILES * ROWS);
        let run = run_length(products, steps);
        let length = steps + steps / run;
        let mut columns = vec![Column::default(); panels * length];
        let mut step_sizes = vec![0.0; panels * TILES * ROWS];
        let (mut row, mut bytes) = (vec![0.0; steps * STEP], vec![0; steps * STEP]);
        for output in 0..outputs {
            fill(output, &mut row[..inputs]);
            step_sizes[output] = quantise_row(products, &row, &mut bytes);
            let panel = &mut columns[output / (TILES * ROWS) * length..][..length];
            let (tile, place) = (output / ROWS % TILES, output % ROWS);
            for (columns, fours) in panel
                .chunks_mut(run + 1)
                .zip(bytes.as_chunks().0.chunks(run))
            {
                columns[0][tile][place] = first_sum(products, sign, fours);
                for (column, &four) in columns[1..].iter_mut().zip(fours) {
                    column[tile][place] = bytemuck::cast(four);
                }
            }
        }
        Int8Matrix {
            products,
            sign,
            steps,
            columns,
            step_sizes,
        }
    }

    /// Gives `finish` each tile's index and sums, in units of both operands' step sizes.
    #[inline(always)]
    pub fn multiply<V: Vector>(
        &self,
        input: &Int8Input<V>,
        mut finish: impl FnMut(usize, [Strip<V>; ROWS]),
    ) {
        assert!(self.products == V::BYTE_PRODUCTS);
        let steps = &input.steps[..self.steps];
        let length = self.steps + self.steps / run_length(V::BYTE_PRODUCTS, self.steps);
        for (index, panel) in self.columns.chunks_exact(length).enumerate() {
            if V::GEMM_KIND == GemmKind::Wide {
                let [first, second] = tiles::<V, TILES>(panel, 0, steps);
                finish(TILES * index, first);
                finish(TILES * index + 1, second);
            } else {
                for tile in 0..TILES {
                    finish(TILES * index + tile, tiles::<V, 1>(panel, tile, steps)[0]);
                }
            }
        }
    }
}

#[inline(always)]
fn run_length(products: ByteProducts, steps: usize) -> usize {
    match products {
        ByteProducts::Pairs => RUN,
        ByteProducts::Mixed | ByteProducts::Signed => steps,
    }
}

/// Rounds a row of whole steps into `bytes`, and returns its step size.
pub(super) fn quantise_row(products: ByteProducts, row: &[f32], bytes: &mut [i8]) -> f32 {
    let mut largest = [0.0f32; STEP];
    for four in row.as_chunks::<STEP>().0 {
        largest = [0, 1, 2, 3].map(|at| largest[at].max(four[at].abs()));
    }
    let mut step_size = largest.into_iter().fold(0.0, f32::max) / 127.0;
    if products == ByteProducts::Pairs {
        for run in row.chunks(RUN * STEP) {
            let mut squares = [0.0; 2];
            for (at, &[a, b]) in run.as_chunks().0.iter().enumerate() {
                squares[at % 2] += a * a + b * b;
                // Two rounded weights then add up to at most 128, and 255 times that does not
                // saturate.
                step_size = step_size.max((a + b).abs() * (1.0 / 127.9));
            }
            step_size = step_size.max(squares[0].max(squares[1]).sqrt() / RUN_NORM);
        }
    }
    let step_size = step_size + LEAST_STEP_SIZE;
    let scale = step_size.recip();
    for (byte, weight) in bytes.iter_mut().zip(row) {
        // Adding this rounds to an integer, and leaves it in the lowest bits.
        *byte = (weight * scale + (3 << 22) as f32).to_bits() as i8;
    }
    step_size
}

/// Minus what a run of these weights makes of activations that stand for zero.
fn first_sum(products: ByteProducts, sign: Sign, fours: &[[i8; STEP]]) -> f32 {
    let [low, high] = [0, 2].map(|at| {
        let pair = |four: &[i8; STEP]| i32::from(four[at]) + i32::from(four[at + 1]);
        -sign.excess(products) * fours.iter().map(pair).sum::<i32>()
    });
    match products {
        // These may wrap around, since the products then wrap back.
        ByteProducts::Pairs => bytemuck::cast([low as i16, high as i16]),
        ByteProducts::Mixed | ByteProducts::Signed => bytemuck::cast(low + high),
    }
}

/// The sums of `N` tiles of a panel, from tile `first` on, as floats.
#[inline(always)]
fn tiles<V: Vector, const N: usize>(
    panel: &[Column],
    first: usize,
    steps: &[Strip<V>],
) -> [[Strip<V>; ROWS]; N] {
    let mut totals = [[[V::zero(); 2]; ROWS]; N];
    if V::BYTE_PRODUCTS == ByteProducts::Pairs {
        let ones = V::splat(bytemuck::cast([1i16; 2]));
        let (runs, _) = steps.as_chunks::<RUN>();
        let columns = &panel.as_chunks::<{ RUN + 1 }>().0[..runs.len()];
        for (index, steps) in runs.iter().enumerate() {
            let sums = run::<V, N>(&columns[index], first, steps);
            for tile in 0..N {
                for row in 0..ROWS {
                    totals[tile][row] = ones.add_strip_products(sums[tile][row], totals[tile][row]);
                }
            }
        }
    } else {
        totals = run(panel, first, steps);
    }
    for tile in &mut totals {
        for strip in tile {
            *strip = [strip[0].integers(), strip[1].integers()];
        }
    }
    totals
}

/// The sums of the run that `columns` start with.
#[inline(always)]
fn run<V: Vector, const N: usize>(
    columns: &[Column],
    first: usize,
    steps: &[Strip<V>],
) -> [[Strip<V>; ROWS]; N] {
    let mut sums = [[[V::zero(); 2]; ROWS]; N];
    for (tile, sums) in sums.iter_mut().enumerate() {
        for (row, sum) in sums.iter_mut().enumerate() {
            *sum = [V::splat(columns[0][first + tile][row]); 2];
        }
    }
    let (steps, _) = steps.as_chunks::<UNROLLED>();
    let weights = &columns[1..].as_chunks::<UNROLLED>().0[..steps.len()];
    for (index, strips) in steps.iter().enumerate() {
        let weights = &weights[index];
        prefetch(weights.as_ptr().wrapping_add(AHEAD));
        prefetch(weights.as_ptr().wrapping_add(AHEAD + 2));
        // The compiler does not unroll this by itself.
        accumulate(&weights[0], first, strips[0], &mut sums);
        accumulate(&weights[1], first, strips[1], &mut sums);
        accumulate(&weights[2], first, strips[2], &mut sums);
        accumulate(&weights[3], first, strips[3], &mut sums);
    }
    sums
}

#[inline(always)]
fn accumulate<V: Vector, const N: usize>(
    column: &Column,
    first: usize,
    strip: Strip<V>,
    sums: &mut [[Strip<V>; ROWS]; N],
) {
    for (tile, sums) in sums.iter_mut().enumerate() {
        for (row, sum) in sums.iter_mut().enumerate() {
            let weights = V::splat(column[first + tile][row]);
            *sum = [
                strip[0].add_byte_products(weights, sum[0]),
                strip[1].add_byte_products(weights, sum[1]),
            ];
        }
    }
}
