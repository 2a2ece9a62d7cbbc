//! The first convolution, as a sum of weight patches: its input is a few bits and constants.
//!
//! Most pieces stand still through the history. With `S[i]` the sum of the weights of slots 0 to
//! `i`, `Σ W[i] x[i] = Σ S[i] (x[i] - x[i + 1])`, which needs a patch only for each piece of the
//! oldest slot and for each change since: about 45 instead of 240.

use std::array;

use super::simd::{Vector, pack, vectors_for};
use super::winograd::Board;
use crate::encode::tactical::BIT_PLANES;
use crate::encode::{InputFormat, Planes};
use crate::net::{Conv, SQUARES};

/// A board with a margin of one square, to catch the patches of edge squares.
pub type PaddedBoard<V> = [[V; 10]; 10];

/// A position as multiples of patches.
pub struct SparseInput {
    /// Plane and factor, for planes that cover the board.
    everywhere: Vec<(usize, f32)>,
    /// The same for the other planes, by square.
    single: [Vec<(usize, f32)>; SQUARES],
    /// The squares that have any.
    squares: u64,
}

impl Default for SparseInput {
    fn default() -> Self {
        SparseInput {
            everywhere: Vec::new(),
            single: array::from_fn(|_| Vec::new()),
            squares: 0,
        }
    }
}

pub struct InputConv<V> {
    format: InputFormat,
    /// The planes of the slots.
    history: usize,
    /// How far a history plane is from the one that is most like it.
    period: usize,
    /// `[vector][plane][tap]`
    patches: Vec<[V; 9]>,
    biases: Vec<V>,
}

impl<V: Vector> InputConv<V> {
    pub fn new(conv: &Conv, format: InputFormat) -> Self {
        let (history, period) = match format {
            // The pieces, the repetition plane, and the pieces one ply ago.
            InputFormat::Tactical => (25, 13),
            // It turns the board round in every other slot.
            InputFormat::LegacyV1 => (format.history_planes(), format.history_planes() / 4),
            _ => (format.history_planes(), format.history_planes() / 8),
        };
        let summed = |output: usize, plane: usize, tap: usize| {
            let first = if plane < history {
                plane % period
            } else {
                plane
            };
            let weight = |plane| f64::from(conv.weights[(output * conv.inputs + plane) * 9 + tap]);
            (first..=plane).step_by(period).map(weight).sum::<f64>() as f32
        };
        let mut patches = Vec::new();
        for vector in 0..vectors_for::<V>(conv.outputs) {
            let outputs = vector * V::LANES..conv.outputs.min((vector + 1) * V::LANES);
            patches.extend((0..conv.inputs).map(|plane| {
                array::from_fn(|tap| pack::<V>(outputs.clone().map(|at| summed(at, plane, tap)))[0])
            }));
        }
        InputConv {
            format,
            history,
            period,
            patches,
            biases: pack(conv.biases.iter().copied()),
        }
    }

    pub fn list_terms(&self, planes: &Planes, terms: &mut SparseInput) {
        terms.everywhere.clear();
        terms.single.iter_mut().for_each(Vec::clear);
        terms.squares = 0;
        let masks = &planes.masks[..self.format.planes()];
        let history = &masks[..self.history];
        for (plane, &mask) in masks.iter().enumerate() {
            let older = history.get(plane + self.period).copied().unwrap_or(0);
            let level = match self.format {
                InputFormat::Tactical if plane >= BIT_PLANES => planes.levels()[plane - BIT_PLANES],
                _ if plane == self.format.clock_plane() => planes.clock,
                _ => 1.0,
            };
            for (mut squares, factor) in [(mask & !older, level), (older & !mask, -level)] {
                if squares == u64::MAX {
                    terms.everywhere.push((plane, factor));
                    continue;
                }
                terms.squares |= squares;
                while squares != 0 {
                    let square = squares.trailing_zeros() as usize;
                    terms.single[square].push((plane, factor));
                    squares &= squares - 1;
                }
            }
        }
    }

    /// Computes one vector of channels, before the activation.
    #[inline(always)]
    pub fn apply(
        &self,
        terms: &SparseInput,
        vector: usize,
        sums: &mut PaddedBoard<V>,
        board: &mut Board<V>,
    ) {
        let patches = &self.patches[vector * self.format.planes()..];
        *sums = [[V::zero(); 10]; 10];
        let mut squares = terms.squares;
        while squares != 0 {
            let square = squares.trailing_zeros() as usize % SQUARES;
            for (tap, &term) in patch_sum(patches, &terms.single[square]).iter().enumerate() {
                let sum = &mut sums[square / 8 + 2 - tap / 3][square % 8 + 2 - tap % 3];
                *sum = *sum + term;
            }
            squares &= squares - 1;
        }

        let constant = patch_sum(patches, &terms.everywhere);
        let left = within_board(constant[0], constant[3], constant[6]);
        let middle = within_board(constant[1], constant[4], constant[7]);
        let right = within_board(constant[2], constant[5], constant[8]);
        for rank in 0..8 {
            let levels = within_board(left[rank], middle[rank] + self.biases[vector], right[rank]);
            for file in 0..8 {
                board[rank][file] = sums[rank + 1][file + 1] + levels[file];
            }
        }
    }
}

/// The sum of some planes' patches, each times its factor.
#[inline(always)]
fn patch_sum<V: Vector>(patches: &[[V; 9]], terms: &[(usize, f32)]) -> [V; 9] {
    let mut sums = [V::zero(); 9];
    for &(plane, factor) in terms {
        for (tap, weight) in patches[plane].iter().enumerate() {
            sums[tap] = weight.scale_add(factor, sums[tap]);
        }
    }
    sums
}

/// For each square of a line, the sum of those of three taps that fall on the board.
#[inline(always)]
fn within_board<V: Vector>(before: V, on: V, after: V) -> [V; 8] {
    let mut sums = [before + on + after; 8];
    sums[0] = on + after;
    sums[7] = before + on;
    sums
}
