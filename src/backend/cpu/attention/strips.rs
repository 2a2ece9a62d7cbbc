//! Activations whose lanes are tokens, so that layer norms and softmax need no sums across lanes.

use bytemuck::Zeroable;

pub use crate::backend::cpu::simd::Strip;
use crate::backend::cpu::simd::{Vector, floats_mut};
use crate::net::Norm;

/// `[strip][channel]`. A token is a square of some board, or for smolgen a whole board.
pub struct Tokens<V> {
    pub width: usize,
    tokens: usize,
    /// Never shrinks, which would mean clearing it again.
    strips: Vec<Strip<V>>,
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

    /// Makes room for `tokens` tokens of `width` channels, whose values are left over from before.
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

    /// Lets `work` change `count` tokens at a time, in `part`, and tells it the first of them.
    pub fn in_parts(
        &mut self,
        count: usize,
        part: &mut Self,
        mut work: impl FnMut(usize, &mut Self),
    ) {
        if count >= self.tokens {
            return work(0, self);
        }
        for first in (0..self.tokens).step_by(count) {
            part.reshape(count.min(self.tokens - first), self.width);
            let length = part.tokens / Self::LANES * self.width;
            let own = &mut self.strips[first / Self::LANES * self.width..][..length];
            part.strips[..length].copy_from_slice(own);
            work(first, part);
            own.copy_from_slice(&part.strips[..length]);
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
