//! The policy heads. Each computes its last layer for the legal moves only.

use bytemuck::Zeroable;

use super::attention::{AttentionScratch, PolicyEncoders};
use super::dense::{Pointwise, flattened_weight};
use super::from_to::{FromToScratch, PackedFromTo};
use super::simd::{Vector, dot, pack};
use super::tower::Features;
use super::winograd::{Board, WinogradConv, inverse_files, inverse_line};
use crate::encode::policy;
use crate::net::{Activation, Conv, Dense, Function, PolicyHead, SQUARES};

pub enum PackedPolicyHead<V> {
    Classical(ClassicalPolicy<V>),
    Convolution(ConvolutionPolicy<V>),
    Attention(Box<AttentionPolicy<V>>),
    FromTo(PackedFromTo<V>),
}

/// One position's intermediate layers.
pub struct PolicyScratch<V> {
    hidden: Vec<Board<V>>,
    encoders: AttentionScratch<V>,
    queries: Vec<Board<V>>,
    keys: Vec<Board<V>>,
    /// `[rank][file][vector]`, with a margin of one square that stays zero.
    padded: Vec<V>,
    from_to: FromToScratch<V>,
}

impl<V: Vector> PolicyScratch<V> {
    pub fn new() -> Self {
        PolicyScratch {
            hidden: Vec::new(),
            encoders: AttentionScratch::new(),
            queries: Vec::new(),
            keys: Vec::new(),
            padded: Vec::new(),
            from_to: FromToScratch::new(),
        }
    }
}

impl<V: Vector> PackedPolicyHead<V> {
    pub fn new(head: &PolicyHead, activation: Activation, int16: bool) -> Self {
        let pointwise =
            |dense: &Dense, function| Pointwise::new(&dense.weights, &dense.biases, function);
        match head {
            PolicyHead::Classical { conv, dense } => {
                Self::Classical(ClassicalPolicy::new(conv, dense, activation))
            }
            PolicyHead::FromTo(head) => Self::FromTo(PackedFromTo::new(head)),
            PolicyHead::Convolution { hidden, output } => {
                Self::Convolution(ConvolutionPolicy::new(hidden, output, activation, int16))
            }
            PolicyHead::Attention {
                embedding,
                function,
                encoders,
                query,
                key,
                promotion,
            } => Self::Attention(Box::new(AttentionPolicy {
                embedding: pointwise(embedding, *function),
                encoders: PolicyEncoders::new(encoders, embedding.outputs),
                query: pointwise(query, Function::Linear),
                key: pointwise(key, Function::Linear),
                scale: (key.outputs as f32).sqrt().recip(),
                promotions: std::array::from_fn(|piece| {
                    let weight = |row, input| promotion.weights[row * promotion.inputs + input];
                    pack((0..promotion.inputs).map(|input| weight(piece, input) + weight(3, input)))
                }),
            })),
        }
    }

    /// Appends the logits of each position's `moves`. Overwrites the features' Winograd tiles.
    pub fn run<'a>(
        &self,
        features: &mut Features<V>,
        moves: impl Iterator<Item = &'a [u16]>,
        scratch: &mut PolicyScratch<V>,
        logits: &mut Vec<f32>,
    ) {
        if let Self::Convolution(head) = self {
            head.hidden
                .apply(&mut features.transformed, features.stride);
        }
        V::accelerated(
            #[inline(always)]
            || {
                for (position, moves) in moves.enumerate() {
                    let boards =
                        &mut features.boards[position * features.width..][..features.width];
                    match self {
                        Self::Classical(head) => head.logits(boards, moves, scratch, logits),
                        Self::Attention(head) => head.logits(boards, moves, scratch, logits),
                        Self::FromTo(head) => {
                            head.logits(boards, moves, &mut scratch.from_to, logits)
                        }
                        Self::Convolution(head) => {
                            head.finish_hidden(features, position, &mut scratch.padded);
                            head.logits(&scratch.padded, moves, logits);
                        }
                    }
                }
            },
        );
    }
}

pub struct ClassicalPolicy<V> {
    conv: Pointwise<V>,
    /// `[policy index][vector][square]`
    weights: Vec<Vec<V>>,
    biases: Vec<f32>,
}

impl<V: Vector> ClassicalPolicy<V> {
    fn new(conv: &Conv, dense: &Dense, activation: Activation) -> Self {
        let conv = Pointwise::from_conv(conv, activation);
        let inputs = conv.width() * V::LANES * SQUARES;
        let row =
            |output| pack((0..inputs).map(|input| flattened_weight::<V>(dense, input, output)));
        ClassicalPolicy {
            conv,
            weights: (0..dense.outputs).map(row).collect(),
            biases: dense.biases.clone(),
        }
    }

    #[inline(always)]
    fn logits(
        &self,
        boards: &mut [Board<V>],
        moves: &[u16],
        scratch: &mut PolicyScratch<V>,
        logits: &mut Vec<f32>,
    ) {
        self.conv.apply(boards, &mut scratch.hidden);
        let hidden = bytemuck::cast_slice(&scratch.hidden);
        for &index in moves {
            let index = usize::from(index);
            logits.push(dot(&self.weights[index], hidden).sum() + self.biases[index]);
        }
    }
}

pub struct ConvolutionPolicy<V> {
    activation: Activation,
    hidden: WinogradConv<V>,
    /// `[plane][tap][vector]`
    weights: Vec<V>,
    biases: Vec<f32>,
}

impl<V: Vector> ConvolutionPolicy<V> {
    fn new(hidden: &Conv, output: &Conv, activation: Activation, int16: bool) -> Self {
        let mut weights = Vec::new();
        for filter in output.weights.chunks(output.inputs * 9) {
            for tap in 0..9 {
                weights.extend(pack::<V>(filter[tap..].iter().step_by(9).copied()));
            }
        }
        ConvolutionPolicy {
            activation,
            hidden: WinogradConv::new(hidden, int16),
            weights,
            biases: output.biases.clone(),
        }
    }

    #[inline(always)]
    fn finish_hidden(&self, features: &mut Features<V>, position: usize, padded: &mut Vec<V>) {
        let width = self.hidden.biases.len();
        padded.resize(10 * 10 * width, Zeroable::zeroed());
        for (vector, &bias) in self.hidden.biases.iter().enumerate() {
            let tiles = &features.transformed[position * features.stride + vector];
            inverse_files(tiles, &mut features.half_transformed);
            for (rank, &line) in features.half_transformed.iter().enumerate() {
                for (file, &sum) in inverse_line(line).iter().enumerate() {
                    let square = 10 * (rank + 1) + file + 1;
                    padded[square * width + vector] = (sum + bias).activate(self.activation);
                }
            }
        }
    }

    #[inline(always)]
    fn logits(&self, padded: &[V], moves: &[u16], logits: &mut Vec<f32>) {
        let width = self.hidden.biases.len();
        let offsets = policy::convolution_offsets();
        for &index in moves {
            let offset = usize::from(offsets[usize::from(index)]);
            let (plane, rank, file) = (offset / SQUARES, offset / 8 % 8, offset % 8);
            let mut sum = V::zero();
            for row in 0..3 {
                let weights = &self.weights[(9 * plane + 3 * row) * width..][..3 * width];
                let squares = &padded[(10 * (rank + row) + file) * width..][..3 * width];
                sum = sum + dot(weights, squares);
            }
            logits.push(sum.sum() + self.biases[plane]);
        }
    }
}

pub struct AttentionPolicy<V> {
    embedding: Pointwise<V>,
    encoders: PolicyEncoders<V>,
    query: Pointwise<V>,
    key: Pointwise<V>,
    scale: f32,
    /// For a queen, a rook and a bishop: the weights on the key of the promotion square.
    promotions: [Vec<V>; 3],
}

impl<V: Vector> AttentionPolicy<V> {
    #[inline(always)]
    fn logits(
        &self,
        boards: &mut [Board<V>],
        moves: &[u16],
        scratch: &mut PolicyScratch<V>,
        logits: &mut Vec<f32>,
    ) {
        self.embedding.apply(boards, &mut scratch.hidden);
        self.encoders
            .run(&mut scratch.hidden, &mut scratch.encoders);
        self.query.apply(&mut scratch.hidden, &mut scratch.queries);
        self.key.apply(&mut scratch.hidden, &mut scratch.keys);
        let offsets = policy::attention_offsets();
        for &index in moves {
            let offset = usize::from(offsets[usize::from(index)]);
            let (from, to, promotion) = match offset.checked_sub(SQUARES * SQUARES) {
                None => (offset / SQUARES, offset % SQUARES, None),
                Some(rest) => (
                    48 + rest / 24,
                    56 + rest / 3 % 8,
                    Some(&self.promotions[rest % 3]),
                ),
            };
            let mut sum = V::zero();
            for (vector, (queries, keys)) in scratch.queries.iter().zip(&scratch.keys).enumerate() {
                let mut factor = queries.as_flattened()[from] * V::splat(self.scale);
                if let Some(weights) = promotion {
                    factor = factor + weights[vector];
                }
                sum = factor.mul_add(keys.as_flattened()[to], sum);
            }
            logits.push(sum.sum());
        }
    }
}
