//! The attention layers of a hybrid network, one position at a time.
//!
//! Only keys and values are needed across the board. All else runs on one strip of squares at a
//! time, so its activations stay in the first-level cache.
//!
//! Inner loops index instead of using `zip`, which is not always inlined without LTO.

mod bias;
mod feed_forward;
mod gemm;
mod heads;
mod linear;
mod operand;
mod softmax;
mod tokens;

use super::Quantisation;
use super::simd::{GemmKind, Vector};
use super::winograd::Board;
use crate::net::SelfAttention;
pub use bias::Relations;
use feed_forward::PackedFeedForward;
use gemm::Strip;
use heads::{HeadScratch, MultiHeadAttention};
use operand::QuantisedInput;
use tokens::Squares;

/// Attention layers that follow one another, and so share one transposition of the boards.
pub struct AttentionStack<V> {
    quantisation: Quantisation,
    layers: Vec<(MultiHeadAttention<V>, PackedFeedForward)>,
}

pub struct StackScratch<V> {
    tokens: Squares<V>,
    heads: HeadScratch<V>,
    /// One strip's output of the heads, or its hidden layer.
    hidden: Vec<Strip<V>>,
    operand: QuantisedInput<V>,
}

impl<V: Vector> StackScratch<V> {
    /// `width` counts the stream's vectors of channels.
    pub fn new(width: usize) -> Self {
        StackScratch {
            tokens: Squares::new(width),
            heads: HeadScratch::new(),
            hidden: Vec::new(),
            operand: QuantisedInput::new(),
        }
    }
}

impl<V: Vector> AttentionStack<V> {
    pub fn new(first: &SelfAttention, quantisation: Quantisation) -> Self {
        let mut stack = AttentionStack {
            quantisation,
            layers: Vec::new(),
        };
        stack.push(first);
        stack
    }

    pub fn push(&mut self, layer: &SelfAttention) {
        let feed_forward =
            PackedFeedForward::new(&layer.expand, &layer.contract, self.quantisation);
        self.layers.push((
            MultiHeadAttention::new(layer, self.quantisation),
            feed_forward,
        ));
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
            if V::GEMM_KIND != GemmKind::Blas && self.quantisation.int16 {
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
    heads: &MultiHeadAttention<V>,
    feed_forward: &PackedFeedForward,
    relations: &Relations,
    scratch: &mut StackScratch<V>,
) {
    let (hidden, operand) = (&mut scratch.hidden[..], &mut scratch.operand);
    V::accelerated(
        #[inline(always)]
        || heads.project::<INT16>(&mut scratch.tokens, operand, &mut scratch.heads),
    );
    for (strip, residual) in scratch.tokens.strips().enumerate() {
        V::accelerated(
            #[inline(always)]
            || {
                heads.attend::<INT16>(
                    strip,
                    relations,
                    residual,
                    hidden,
                    operand,
                    &mut scratch.heads,
                )
            },
        );
        V::accelerated(
            #[inline(always)]
            || feed_forward.run::<V, INT16>(residual, hidden, operand),
        );
    }
}
