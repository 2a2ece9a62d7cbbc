//! One position's residual stream with squares in the lanes, so that the RMS norm and the softmax
//! need no sums across lanes.

use super::gemm::Strip;
use crate::backend::cpu::simd::{BLOCK, Vector, floats, floats_mut, zeros};
use crate::backend::cpu::winograd::Board;
use crate::net::SQUARES;

/// `[strip][channel]`, with the channels padded to whole vectors.
pub struct Squares<V> {
    strips: Vec<Strip<V>>,
    channels: usize,
}

impl<V: Vector> Squares<V> {
    /// The squares of a strip.
    pub const STRIP: usize = 2 * V::LANES;

    /// `width` counts vectors of channels.
    pub fn new(width: usize) -> Self {
        let channels = width * V::LANES;
        Squares {
            strips: zeros(channels * SQUARES / Self::STRIP),
            channels,
        }
    }

    /// Each strip's channels.
    #[inline(always)]
    pub fn strips(&mut self) -> impl Iterator<Item = &mut [Strip<V>]> {
        self.strips.chunks_exact_mut(self.channels)
    }

    /// Transposes one position's boards into the tokens.
    #[inline(always)]
    pub fn read(&mut self, boards: &[Board<V>]) {
        let from = floats::<V>(bytemuck::cast_slice(boards));
        let to = floats_mut(self.strips.as_flattened_mut());
        for channel in (0..self.channels).step_by(BLOCK) {
            for square in (0..SQUARES).step_by(BLOCK) {
                let (board, token) = Self::offsets(self.channels, channel, square);
                V::transpose(&from[board..], V::LANES, &mut to[token..], Self::STRIP);
            }
        }
    }

    /// The reverse of [`Squares::read`].
    #[inline(always)]
    pub fn write(&self, boards: &mut [Board<V>]) {
        let from = floats(self.strips.as_flattened());
        let to = floats_mut::<V>(bytemuck::cast_slice_mut(boards));
        for channel in (0..self.channels).step_by(BLOCK) {
            for square in (0..SQUARES).step_by(BLOCK) {
                let (board, token) = Self::offsets(self.channels, channel, square);
                V::transpose(&from[token..], Self::STRIP, &mut to[board..], V::LANES);
            }
        }
    }

    /// Where a float lies among the boards, and among the tokens.
    #[inline(always)]
    fn offsets(channels: usize, channel: usize, square: usize) -> (usize, usize) {
        (
            (channel / V::LANES * SQUARES + square) * V::LANES + channel % V::LANES,
            (square / Self::STRIP * channels + channel) * Self::STRIP + square % Self::STRIP,
        )
    }
}
