//! 3x3 convolutions by Winograd's F(4x4, 3x3) (Lavin and Gray, 2016).
//!
//! A board is four tiles, each with 36 points. The transforms here match the interpolation points
//! of [`filter_transform`].

use std::f64::consts::{FRAC_1_SQRT_2, SQRT_2};

use super::matrix::{Matrices, QUAD, Quads};
use super::quantised::QuantisedMatrices;
use super::simd::{Vector, flush, pack};
use crate::backend::winograd::filter_transform;
use crate::net::Conv;

const POINTS: usize = 36;
const SMALL: f32 = FRAC_1_SQRT_2 as f32;
const LARGE: f32 = SQRT_2 as f32;

/// One vector of a board's channels, transformed: `[slot][tile]`.
///
/// A convolution reads point `p` from slot `p + 1` and writes it to slot `p`. So it works in
/// place, and writes only to memory that it has just brought into the cache.
pub type WinogradTiles<V> = [[V; QUAD]; POINTS + 1];

/// One vector of a board's channels: `[rank][file]`.
pub type Board<V> = [[V; 8]; 8];

/// A board that is transformed along its ranks but not yet along its files.
pub type HalfTransformed<V> = [[V; 12]; 8];

/// A matrix for each point.
enum Points<V> {
    Fp32(Matrices<V>),
    Int16(QuantisedMatrices<V>),
}

pub struct WinogradConv<V> {
    points: Points<V>,
    /// These are left for the caller to add.
    pub biases: Vec<V>,
}

impl<V: Vector> WinogradConv<V> {
    /// If `int16`, it multiplies 16-bit integers.
    pub fn new(conv: &Conv, int16: bool) -> Self {
        let inputs = conv.inputs;
        let outputs = conv.outputs;
        let filter_transform = filter_transform();
        let filters = conv.weights.as_chunks::<9>().0;
        let points = if int16 {
            let filter_transform = filter_transform.map(|blend| blend.map(|share| share as f32));
            let column = |output: usize, point: usize, weights: &mut [f32]| {
                for (weight, taps) in weights.iter_mut().zip(&filters[output * inputs..]) {
                    *weight = taps
                        .iter()
                        .zip(&filter_transform[point])
                        .map(|(&tap, share)| flush(tap) * share)
                        .sum();
                }
            };
            Points::Int16(QuantisedMatrices::new(POINTS, inputs, outputs, column))
        } else {
            let tap =
                |tap: usize, input: usize, output: usize| filters[output * inputs + input][tap];
            Points::Fp32(Matrices::new(9, inputs, outputs, tap).combined(&filter_transform))
        };
        WinogradConv {
            points,
            biases: pack(conv.biases.iter().copied()),
        }
    }

    /// Convolves boards in place. `transformed` has `stride` entries for each.
    pub fn apply(&self, transformed: &mut [WinogradTiles<V>], stride: usize) {
        const TILES_LENGTH: usize = (POINTS + 1) * QUAD;
        let boards = transformed.len() / stride;
        let vectors = transformed.as_flattened_mut().as_flattened_mut();
        let slots = Quads::new(vectors, stride * TILES_LENGTH, TILES_LENGTH);
        let outputs = (0..POINTS).map(|point| (point, slots.shifted(point * QUAD)));
        match &self.points {
            Points::Fp32(matrices) => {
                for (point, output) in outputs {
                    matrices.multiply(point, boards, output.shifted(QUAD), output);
                }
            }
            Points::Int16(matrices) => {
                let mut scratch = matrices.scratch(boards);
                for (point, output) in outputs {
                    matrices.multiply(point, &mut scratch, output.shifted(QUAD), output);
                }
            }
        }
    }
}

/// Transforms a board into a convolution's input.
#[inline(always)]
pub fn transform<V: Vector>(
    board: &Board<V>,
    half_transformed: &mut HalfTransformed<V>,
    tiles: &mut WinogradTiles<V>,
) {
    for rank in 0..8 {
        half_transformed[rank] = transform_line(board[rank]);
    }
    transform_files(half_transformed, tiles);
}

/// The second half of [`transform`].
#[inline(always)]
pub fn transform_files<V: Vector>(
    half_transformed: &HalfTransformed<V>,
    tiles: &mut WinogradTiles<V>,
) {
    for point in 0..6 {
        for tile in 0..2 {
            let mut line = [V::zero(); 8];
            for rank in 0..8 {
                line[rank] = half_transformed[rank][6 * tile + point];
            }
            let line = transform_line(line);
            for row in 0..6 {
                tiles[1 + 6 * row + point][tile] = line[row];
                tiles[1 + 6 * row + point][2 + tile] = line[6 + row];
            }
        }
    }
}

/// The first half of reading a convolution's output; [`inverse_line`] on each rank is the second.
#[inline(always)]
pub fn inverse_files<V: Vector>(
    tiles: &WinogradTiles<V>,
    half_transformed: &mut HalfTransformed<V>,
) {
    for point in 0..6 {
        for tile in 0..2 {
            let mut line = [V::zero(); 12];
            for row in 0..6 {
                line[row] = tiles[6 * row + point][tile];
                line[6 + row] = tiles[6 * row + point][2 + tile];
            }
            let line = inverse_line(line);
            for rank in 0..8 {
                half_transformed[rank][6 * tile + point] = line[rank];
            }
        }
    }
}

/// Turns eight squares, with a zero beyond each end, into the six points of two tiles.
#[inline(always)]
pub fn transform_line<V: Vector>([a, b, c, d, e, f, g, h]: [V; 8]) -> [V; 12] {
    let [low_1, low_2, low_3, low_4] = signed_points(a, b, c, d);
    let [high_1, high_2, high_3, high_4] = signed_points(e, f, g, h);
    [
        b.scale_add(-2.5, d),
        low_1,
        low_2,
        low_3,
        low_4,
        c.scale_add(-2.5, a + e),
        f.scale_add(-2.5, d + h),
        high_1,
        high_2,
        high_3,
        high_4,
        g.scale_add(-2.5, e),
    ]
}

/// The points ±1/√2 and ±√2, which depend only on a tile's own four squares.
#[inline(always)]
fn signed_points<V: Vector>(a: V, b: V, c: V, d: V) -> [V; 4] {
    let (small_even, small_odd) = (b.scale_add(-2.0, d), a.scale_add(-2.0, c));
    let (large_even, large_odd) = (b.scale_add(-0.5, d), a.scale_add(-0.5, c));
    [
        small_odd.scale_add(SMALL, small_even),
        small_odd.scale_add(-SMALL, small_even),
        large_odd.scale_add(LARGE, large_even),
        large_odd.scale_add(-LARGE, large_even),
    ]
}

/// Turns the six points of two tiles into eight squares.
#[inline(always)]
pub fn inverse_line<V: Vector>(line: [V; 12]) -> [V; 8] {
    let [a, b, c, d] = inverse_tile([line[0], line[1], line[2], line[3], line[4], line[5]]);
    let [e, f, g, h] = inverse_tile([line[6], line[7], line[8], line[9], line[10], line[11]]);
    [a, b, c, d, e, f, g, h]
}

#[inline(always)]
fn inverse_tile<V: Vector>(
    [zero, small, minus_small, large, minus_large, infinity]: [V; 6],
) -> [V; 4] {
    let (small_even, small_odd) = (small + minus_small, small - minus_small);
    let (large_even, large_odd) = (large + minus_large, large - minus_large);
    [
        zero + small_even + large_even,
        small_odd.scale_add(SMALL, large_odd * V::splat(LARGE)),
        small_even.scale_add(0.5, large_even + large_even),
        small_odd.scale_add(0.5 * SMALL, large_odd.scale_add(2.0 * LARGE, infinity)),
    ]
}
