//! Ouzel's own architecture: a tower in which convolution blocks and attention layers mix in any
//! order. It reads [`InputFormat::Tactical`](crate::encode::InputFormat), and a token is a square.

use serde::{Deserialize, Serialize};

use super::{Block, Conv, Dense};

/// The offsets between two squares: 15 differences of rank by 15 of file.
pub const OFFSETS: usize = 225;
/// Is added to a token's mean square before the RMS norm takes its root.
pub const RMS_EPSILON: f32 = 1e-5;
/// How many times wider than the tower a feed-forward layer is.
pub const EXPANSION: usize = 2;

/// Where the bias from square `query` to square `key` stands among a head's [`OFFSETS`].
pub fn offset_index(query: usize, key: usize) -> usize {
    (query / 8 + 7 - key / 8) * 15 + query % 8 + 7 - key % 8
}

/// A pre-norm transformer layer whose RMS norms have no gain:
///
/// ```text
/// x += output(softmax(q k / sqrt(head width) + bias) v)    where q, k, v = qkv(norm(x))
/// x += contract(relu(expand(norm(x)))^2)
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SelfAttention {
    pub heads: usize,
    /// Gives `[query, key or value][head][channel of the head]`, and has zero biases.
    pub qkv: Dense,
    /// The bias of each `[head][offset]`; see [`offset_index`].
    pub offset_biases: Vec<f32>,
    /// The bias of each `[head][relation]`, added where the key's square is in that relation of
    /// the query's; see [`Planes::relations`](crate::encode::Planes::relations).
    pub relation_biases: Vec<f32>,
    /// Has zero biases.
    pub output: Dense,
    pub expand: Dense,
    pub contract: Dense,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum HybridLayer {
    /// Always has an SE unit.
    Convolution(Block),
    Attention(SelfAttention),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hybrid {
    /// A 3x3 convolution, followed by ReLU.
    pub stem: Conv,
    pub layers: Vec<HybridLayer>,
}

/// The policy head of a hybrid network. With `h = relu(embedding(x))`, a move's logit is
/// `query(h[from]) . key(h[to]) / sqrt(channels) + kind_biases[kind]`; see
/// [`MoveCode`](crate::encode::tactical::MoveCode). Every layer is as wide as the tower.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FromTo {
    /// A 1x1 convolution.
    pub embedding: Conv,
    pub query: Dense,
    pub key: Dense,
    pub kind_biases: Vec<f32>,
}
