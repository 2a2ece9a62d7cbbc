//! The networks that can be trained, each written as a sequence of operations.

use serde::{Deserialize, Serialize};

use super::graph::{ConvConfig, Graph, Init, LinearConfig, Loss, Role, TensorId};
use crate::encode::InputFormat;
use crate::net::{EXPANSION, Function, HeadSize, MAX_BLOCKS, MAX_WIDTH, POLICY_PLANES, Shape};

/// lc0's input has room for this many positions, of this many planes each.
pub const MAX_HISTORY: usize = 8;
pub const POSITION_PLANES: usize = 13;

/// All that decides a network's tensors. Checkpoints store it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Architecture {
    pub input: InputFormat,
    /// The positions that it looks at.
    pub history: usize,
    pub channels: usize,
    /// `r` for each convolution block, and `e` for each attention layer.
    pub layers: String,
    /// Of each attention layer.
    pub heads: usize,
    /// The hidden units of each SE unit.
    pub se: usize,
    /// The value head, and the moves-left head.
    pub scalar_heads: [HeadSize; 2],
}

impl Architecture {
    /// Of a new network, which looks at two positions. `shape` must not have an attention body.
    pub fn new(shape: Shape) -> Architecture {
        Architecture {
            input: shape.format,
            history: 2,
            channels: shape.channels,
            layers: shape.layer_letters(),
            heads: shape.heads,
            se: shape.se,
            scalar_heads: HeadSize::STANDARD,
        }
    }

    pub fn is_hybrid(&self) -> bool {
        self.input == InputFormat::Tactical
    }

    /// `None` if a file describes a network that cannot be.
    pub fn checked_shape(&self) -> Option<Shape> {
        if self.is_hybrid() {
            let text = format!("{}-{}-{}h", self.channels, self.layers, self.heads.max(1));
            let shape = text.parse().ok()?;
            return (Architecture::new(shape) == *self).then_some(shape);
        }
        let heads = self
            .scalar_heads
            .iter()
            .flat_map(|it| [it.planes, it.hidden]);
        let mut sizes = heads.chain([self.channels, self.se]);
        let is_sound = sizes.all(|size| (1..=MAX_WIDTH).contains(&size))
            && (1..=MAX_BLOCKS).contains(&self.layers.len())
            && (1..=MAX_HISTORY).contains(&self.history)
            && self.layers.bytes().all(|letter| letter == b'r')
            && self.input != InputFormat::LegacyV1;
        is_sound.then(|| Shape {
            se: self.se,
            format: self.input,
            ..Shape::new(self.channels, self.layers.len())
        })
    }

    /// The input planes that feed the stem.
    pub fn planes(&self) -> Vec<usize> {
        let unread = match self.is_hybrid() {
            true => 0..0,
            false => self.history * POSITION_PLANES..MAX_HISTORY * POSITION_PLANES,
        };
        let planes = 0..self.input.planes();
        planes.filter(|plane| !unread.contains(plane)).collect()
    }

    /// Training sees the clock times this, which makes it about as large as the other inputs.
    pub fn clock_scale(&self) -> f32 {
        use InputFormat::{Canonical, CastlingPlane, Classical, LegacyV2};
        match self.input {
            LegacyV2 | Classical | CastlingPlane | Canonical => 1.0 / 99.0,
            _ => 1.0,
        }
    }

    /// Declares the parameters, and records the forward pass up to the losses.
    pub fn record(&self, graph: &mut Graph) {
        let planes = graph.input(self.input, &self.planes(), self.clock_scale());
        let mut x = conv_bn(graph, "stem", 3, self.channels, planes);
        for (index, letter) in self.layers.bytes().enumerate() {
            let name = format!("layers.{index}");
            x = match letter {
                b'e' => attention_layer(graph, &name, self.heads, x),
                _ => residual_block(graph, &name, self.se, x),
            };
        }
        let targets = [("value", Loss::Wdl), ("moves_left", Loss::MovesLeft)];
        for ((name, loss), size) in targets.into_iter().zip(self.scalar_heads) {
            scalar_head(graph, name, size, loss, x);
        }
        match self.is_hybrid() {
            true => from_to_policy(graph, x),
            false => convolution_policy(graph, x),
        }
    }
}

/// A convolution with batch norm and ReLU.
fn conv_bn(graph: &mut Graph, name: &str, side: usize, channels: usize, x: TensorId) -> TensorId {
    let raw = graph.conv(ConvConfig::new(name, side, channels), x);
    graph.batch_norm(name, raw)
}

/// Starts as the identity.
fn residual_block(graph: &mut Graph, name: &str, se: usize, x: TensorId) -> TensorId {
    let channels = graph.channels(x);
    let hidden = conv_bn(graph, &format!("{name}.conv1"), 3, channels, x);
    let second = format!("{name}.conv2");
    let raw = graph.conv(ConvConfig::new(&second, 3, channels), hidden);
    graph.batch_norm_excited(&second, raw, x, |graph, means| {
        let gates = LinearConfig::new(channels).groups(2).zeroed();
        graph.mlp(&format!("{name}.se"), se, gates, means)
    })
}

/// Starts as the identity.
fn attention_layer(graph: &mut Graph, name: &str, heads: usize, x: TensorId) -> TensorId {
    let channels = graph.channels(x);
    let square = LinearConfig::new(channels).muon();
    let part = |part: &str| format!("{name}.{part}");

    let qkv = graph.linear(&part("qkv"), square.normed().groups(3).unbiased(), x);
    let mixed = graph.attention(name, heads, qkv);
    let x = graph.linear(&part("output"), square.zeroed().unbiased().plus(x), mixed);

    let expand = LinearConfig::new(EXPANSION * channels).muon().normed();
    let hidden = graph.linear(&part("expand"), expand.then(Function::ReluSquared), x);
    graph.linear(&part("contract"), square.zeroed().plus(x), hidden)
}

fn scalar_head(graph: &mut Graph, name: &str, size: HeadSize, loss: Loss, x: TensorId) {
    let conv_name = format!("{name}.conv");
    let conv = ConvConfig {
        role: Role::Filters,
        ..ConvConfig::new(&conv_name, 1, size.planes)
    };
    let raw = graph.conv(conv, x);
    let planes = graph.batch_norm(&conv_name, raw);
    let features = graph.flatten(planes);
    let outputs = graph.mlp(
        name,
        size.hidden,
        LinearConfig::new(loss.outputs()),
        features,
    );
    graph.scalar_loss(loss, outputs);
}

fn from_to_policy(graph: &mut Graph, x: TensorId) {
    let channels = graph.channels(x);
    let embedded = conv_bn(graph, "policy.embedding", 1, channels, x);
    let [queries, keys] = ["policy.query", "policy.key"]
        .map(|name| graph.linear(name, LinearConfig::new(channels).muon(), embedded));
    graph.query_key_policy_loss("policy.kind_bias", queries, keys);
}

fn convolution_policy(graph: &mut Graph, x: TensorId) {
    let channels = graph.channels(x);
    let hidden = conv_bn(graph, "policy.hidden", 3, channels, x);
    let conv = ConvConfig {
        role: Role::Filters,
        init: Init::He(0.1),
        ..ConvConfig::new("policy.output", 3, POLICY_PLANES)
    };
    let planes = graph.conv(conv, hidden);
    graph.convolution_policy_loss("policy.output.bias", planes);
}
