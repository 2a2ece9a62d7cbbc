//! The attention layers of a hybrid network, one position at a time.
//!
//! Only keys and values are needed across the board. All else runs on one strip of squares at a
//! time, so its activations stay in the first-level cache.
//!
//! Inner loops index instead of using `zip`, which is not always inlined without link-time optimisation.

mod bias;
mod feed_forward;
mod gemm;
mod heads;
mod linear;
mod operand;
mod softmax;
mod tokens;

use super::simd::Vector;
use super::winograd::Board;
use crate::net::SelfAttention;
pub use bias::Relations;
use feed_forward::FeedForward;
use gemm::Strip;
use heads::{HeadScratch, Heads};
use operand::Operand;
use tokens::Tokens;

/// Attention layers that follow one another, and so share one transposition of the boards.
pub struct AttentionStack<V> {
    int16: bool,
    layers: Vec<(Heads<V>, FeedForward)>,
}

pub struct StackScratch<V> {
    tokens: Tokens<V>,
    heads: HeadScratch<V>,
    /// One strip's output of the heads, or its hidden layer.
    hidden: Vec<Strip<V>>,
    operand: Operand<V>,
}

impl<V: Vector> StackScratch<V> {
    /// `width` counts the stream's vectors of channels.
    pub fn new(width: usize) -> Self {
        StackScratch {
            tokens: Tokens::new(width),
            heads: HeadScratch::new(),
            hidden: Vec::new(),
            operand: Operand::new(),
        }
    }
}

impl<V: Vector> AttentionStack<V> {
    /// With `int16`, every GEMM multiplies 16-bit integers.
    pub fn new(first: &SelfAttention, int16: bool) -> Self {
        let layers = Vec::new();
        let mut stack = AttentionStack { int16, layers };
        stack.push(first);
        stack
    }

    pub fn push(&mut self, layer: &SelfAttention) {
        let feed_forward = FeedForward::new(&layer.expand, &layer.contract, self.int16);
        self.layers
            .push((Heads::new(layer, self.int16), feed_forward));
    }

    /// Runs one position's boards in place.
    pub fn run(
        &self,
        boards: &mut [Board<V>],
        relations: &Relations,
        scratch: &mut StackScratch<V>,
    ) {
        V::accelerated(
            #[inline(always)]
            || scratch.tokens.read(boards),
        );
        for (heads, feed_forward) in &self.layers {
            let width = scratch
                .hidden
                .len()
                .max(heads.width())
                .max(feed_forward.width());
            scratch.hidden.resize(width, bytemuck::Zeroable::zeroed());
            if self.int16 {
                run_layer::<V, true>(heads, feed_forward, relations, scratch);
            } else {
                run_layer::<V, false>(heads, feed_forward, relations, scratch);
            }
        }
        V::accelerated(
            #[inline(always)]
            || scratch.tokens.write(boards),
        );
    }
}

fn run_layer<V: Vector, const INT16: bool>(
    heads: &Heads<V>,
    feed_forward: &FeedForward,
    relations: &Relations,
    scratch: &mut StackScratch<V>,
) {
    let (hidden, operand) = (&mut scratch.hidden[..], &mut scratch.operand);
    V::accelerated(
        #[inline(always)]
        || heads.project::<INT16>(&mut scratch.tokens, operand, &mut scratch.heads),
    );
    for (strip, stream) in scratch.tokens.strips().enumerate() {
        V::accelerated(
            #[inline(always)]
            || {
                heads.attend::<INT16>(
                    strip,
                    relations,
                    stream,
                    hidden,
                    operand,
                    &mut scratch.heads,
                )
            },
        );
        V::accelerated(
            #[inline(always)]
            || feed_forward.run::<V, INT16>(stream, hidden, operand),
        );
    }
}
