//! A hybrid network's layers as both kernel families take them: constant factors are folded into
//! the weights, and heads are padded.

use std::f32::consts::LOG2_E;

use crate::encode::tactical::RELATIONS;
use crate::net::{Dense, FromTo, Network, OFFSETS, PolicyHead, SelfAttention};

/// Scales a feed-forward layer's hidden units before they are squared. fp16 numbers then hold
/// squares of up to a million, and as a power of two it adds no rounding.
const HIDDEN_SCALE: f32 = 0.25;

/// The sets of relations that two squares could be in, with a bit for each relation.
pub const RELATION_SETS: usize = 1 << RELATIONS;

/// An attention layer whose logits are in base 2.
pub struct PaddedAttention<'a> {
    layer: &'a SelfAttention,
    /// Gives `[query, key or value][head][channel of the head]`.
    pub qkv: Dense,
    pub output: Dense,
    pub expand: Dense,
    pub contract: Dense,
}

impl<'a> PaddedAttention<'a> {
    /// Pads the layer to `heads` heads of `pitch` channels each.
    pub fn new(layer: &'a SelfAttention, heads: usize, pitch: usize) -> PaddedAttention<'a> {
        let channels = layer.output.outputs;
        let head_width = channels / layer.heads;
        let width = heads * pitch;
        let place = |channel: usize| channel / head_width * pitch + channel % head_width;

        let mut qkv = zeros(channels, 3 * width);
        let query_scale = LOG2_E / (head_width as f32).sqrt();
        for (index, row) in layer.qkv.weights.chunks(channels).enumerate() {
            let scale = if index < channels { query_scale } else { 1.0 };
            let output = index / channels * width + place(index % channels);
            for (to, weight) in qkv.weights[output * channels..].iter_mut().zip(row) {
                *to = scale * weight;
            }
        }
        let mut output = zeros(width, channels);
        for (index, &weight) in layer.output.weights.iter().enumerate() {
            output.weights[index / channels * width + place(index % channels)] = weight;
        }
        PaddedAttention {
            layer,
            qkv,
            output,
            expand: scaled(&layer.expand, HIDDEN_SCALE, HIDDEN_SCALE),
            contract: scaled(&layer.contract, HIDDEN_SCALE.powi(-2), 1.0),
        }
    }

    /// The bias of the offset with that [`offset_index`](crate::net::offset_index).
    pub fn offset_bias(&self, head: usize, offset: usize) -> f32 {
        let bias = self.layer.offset_biases.get(head * OFFSETS + offset);
        bias.map_or(0.0, |bias| LOG2_E * bias)
    }

    /// The sum of the biases of the relations in `set`.
    pub fn relation_bias(&self, head: usize, set: usize) -> f32 {
        let members = (0..RELATIONS).filter(|relation| set >> relation & 1 == 1);
        let biases = &self.layer.relation_biases;
        let sum: f32 = members
            .filter_map(|relation| biases.get(head * RELATIONS + relation))
            .sum();
        LOG2_E * sum
    }
}

pub fn from_to(network: &Network) -> &FromTo {
    match &network.policy {
        PolicyHead::FromTo(head) => head,
        _ => unreachable!("a hybrid network has the from-to policy"),
    }
}

/// The policy's query layer, such that a logit is the plain product with a key.
pub fn policy_query(head: &FromTo) -> Dense {
    let scale = (head.key.outputs as f32).sqrt().recip();
    scaled(&head.query, scale, scale)
}

fn zeros(inputs: usize, outputs: usize) -> Dense {
    Dense {
        inputs,
        outputs,
        weights: vec![0.0; inputs * outputs],
        biases: vec![0.0; outputs],
    }
}

fn scaled(dense: &Dense, weight_scale: f32, bias_scale: f32) -> Dense {
    Dense {
        weights: dense
            .weights
            .iter()
            .map(|weight| weight * weight_scale)
            .collect(),
        biases: dense.biases.iter().map(|bias| bias * bias_scale).collect(),
        ..*dense
    }
}
