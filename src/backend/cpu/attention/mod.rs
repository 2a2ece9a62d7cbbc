//! Attention bodies and encoder layers. Where those multiply floats, they share their weights with
//! the network.

mod decoded;
mod encoders;
mod gemm;
mod int16;
mod layer;
mod packed;
mod quantised;
mod strips;

use bytemuck::Zeroable;

use super::Quantisation;
use super::simd::{Vector, floats, floats_mut, vectors_for};
use super::winograd::Board;
use crate::encode::{InputFormat, Planes};
use crate::net::{Encoders, PIECE_PLANES, SQUARES, Transformer, fixed_position_code};
use encoders::{EncoderScratch, EncoderStack, feed_forward};
use packed::{PackedFeedForward, PackedLayer};
use strips::Tokens;

pub struct AttentionBody<V> {
    format: InputFormat,
    body: Transformer,
    position: Option<PackedLayer>,
    feed_forward: Option<PackedFeedForward>,
    stack: EncoderStack<V>,
}

pub struct AttentionScratch<V> {
    tokens: Tokens<V>,
    layers: EncoderScratch<V>,
}

impl<V: Vector> AttentionScratch<V> {
    pub fn new() -> Self {
        AttentionScratch {
            tokens: Tokens::default(),
            layers: EncoderScratch::new(),
        }
    }
}

impl<V: Vector> AttentionBody<V> {
    pub fn new(body: &Transformer, format: InputFormat, quantisation: Quantisation) -> Self {
        let wide = Quantisation {
            int8: None,
            ..quantisation
        };
        AttentionBody {
            format,
            body: body.clone(),
            position: (body.position.as_ref()).map(|layer| PackedLayer::new::<V>(layer, wide)),
            feed_forward: (body.feed_forward.as_ref())
                .map(|it| PackedFeedForward::new::<V>(it, quantisation)),
            stack: EncoderStack::new(&body.encoders, quantisation),
        }
    }

    /// Sets `boards` to `[position][vector of channels]`.
    pub fn run(
        &self,
        positions: &[Planes],
        scratch: &mut AttentionScratch<V>,
        boards: &mut Vec<Board<V>>,
    ) {
        let (body, AttentionScratch { tokens, layers }) = (&self.body, scratch);
        self.expand(positions, layers);
        // The clock plane would drown the others out.
        layers
            .dense
            .compute_in_fp32(&body.embedding, &layers.hidden, tokens);
        if let Some(norm) = &body.norm {
            tokens.normalise(norm);
        }
        if let Some(gates) = &body.gates {
            let lanes = Tokens::<V>::LANES;
            for token in (0..tokens.tokens()).step_by(lanes) {
                for (channel, strip) in tokens.strip_mut(token).iter_mut().enumerate() {
                    let first = channel * SQUARES + token % SQUARES;
                    let lines = gates.factors[first..].iter().zip(&gates.terms[first..]);
                    for (value, (factor, term)) in floats_mut(strip).iter_mut().zip(lines) {
                        *value = *value * factor + term;
                    }
                }
            }
        }
        if let Some(first) = &self.feed_forward {
            feed_forward(first, tokens, layers);
        }
        self.stack.run(tokens, layers);
        boards.resize(
            positions.len() * vectors_for::<V>(tokens.width),
            Zeroable::zeroed(),
        );
        export(tokens, boards);
    }

    /// Sets the scratch's hidden tokens to the embedding's input.
    fn expand(&self, positions: &[Planes], scratch: &mut EncoderScratch<V>) {
        let (planes, code) = (self.format.planes(), self.body.code_width());
        let bit =
            |position: &Planes, plane: usize, square| (position.masks[plane] >> square & 1) as f32;
        let [pieces, codes] = &mut scratch.boards;
        if let Some(packed) = &self.position {
            let layer = &packed.layer;
            pieces.reshape(positions.len(), layer.inputs);
            for (board, position) in positions.iter().enumerate() {
                for input in 0..layer.inputs {
                    pieces.set(
                        board,
                        input,
                        bit(position, input % PIECE_PLANES, input / PIECE_PLANES),
                    );
                }
            }
            scratch.dense.compute([packed], pieces, [codes]);
        }
        let input = &mut scratch.hidden;
        input.reshape(positions.len() * SQUARES, planes + code);
        for token in 0..positions.len() * SQUARES {
            let (board, square) = (token / SQUARES, token % SQUARES);
            for plane in 0..planes {
                input.set(token, plane, bit(&positions[board], plane, square));
            }
            input.set(token, self.format.clock_plane(), positions[board].clock);
            for element in 0..code {
                let value = match self.body.position {
                    Some(_) => codes.get(board, square * code + element),
                    None => fixed_position_code(square, element),
                };
                input.set(token, planes + element, value);
            }
        }
    }
}

/// The encoder layers of a policy head.
pub struct PolicyEncoders<V> {
    width: usize,
    stack: EncoderStack<V>,
}

impl<V: Vector> PolicyEncoders<V> {
    pub fn new(encoders: &Encoders, width: usize) -> Self {
        let floats = Quantisation {
            int16: false,
            int8: None,
        };
        let stack = EncoderStack::new(encoders, floats);
        PolicyEncoders { width, stack }
    }

    /// Runs one position in place.
    pub fn run(&self, boards: &mut [Board<V>], scratch: &mut AttentionScratch<V>) {
        if self.stack.is_empty() {
            return;
        }
        let tokens = &mut scratch.tokens;
        tokens.reshape(SQUARES, self.width);
        for channel in 0..self.width {
            let squares = floats(boards[channel / V::LANES].as_flattened()).chunks(V::LANES);
            for (square, lanes) in squares.enumerate() {
                tokens.set(square, channel, lanes[channel % V::LANES]);
            }
        }
        self.stack.run(tokens, &mut scratch.layers);
        export(tokens, boards);
    }
}

/// Turns tokens into the heads' boards, whose lanes are channels. Spare lanes are left as they are.
fn export<V: Vector>(tokens: &Tokens<V>, boards: &mut [Board<V>]) {
    for (position, boards) in boards
        .chunks_mut(vectors_for::<V>(tokens.width))
        .enumerate()
    {
        for channel in 0..tokens.width {
            let squares = floats_mut(boards[channel / V::LANES].as_flattened_mut());
            for (square, lanes) in squares.chunks_mut(V::LANES).enumerate() {
                lanes[channel % V::LANES] = tokens.get(position * SQUARES + square, channel);
            }
        }
    }
}
