//! The layers of attention networks. A token is a square.
//!
//! Constant factors are folded in at loading: DeepNorm's into each branch's last layer, and the
//! root of a head's width into the queries.

use serde::{Deserialize, Serialize};

use super::{Activation, Dense, SQUARES, Tensor};

/// The planes that a learned position code is made from: the pieces on the board now.
pub const PIECE_PLANES: usize = 12;

/// A layer's activation function. The kernels know these by their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Function {
    Linear,
    Relu,
    Mish,
    Selu,
    Swish,
    ReluSquared,
    Tanh,
    Sigmoid,
}

impl From<Activation> for Function {
    fn from(activation: Activation) -> Function {
        match activation {
            Activation::Relu => Function::Relu,
            Activation::Mish => Function::Mish,
        }
    }
}

/// A dense layer with its function, whose weights stay as they are stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layer {
    pub inputs: usize,
    pub outputs: usize,
    /// `[output][input]`. Tokens that are joined are `[square][channel]`.
    pub weights: Tensor,
    pub biases: Vec<f32>,
    pub function: Function,
}

impl Layer {
    pub fn new(weights: &[f32], biases: &[f32], function: Function) -> Layer {
        Layer {
            inputs: weights.len() / biases.len(),
            outputs: biases.len(),
            weights: Tensor::new(weights),
            biases: biases.to_vec(),
            function,
        }
    }

    pub fn from_dense(dense: &Dense, function: Function) -> Layer {
        Layer::new(&dense.weights, &dense.biases, function)
    }

    /// Multiplies what goes into the function.
    pub fn scaled(mut self, factor: f32) -> Layer {
        self.weights.scale(factor);
        self.biases.iter_mut().for_each(|bias| *bias *= factor);
        self
    }

    fn parameters(&self) -> usize {
        self.weights.count() + self.outputs
    }
}

/// A layer norm.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Norm {
    pub scales: Vec<f32>,
    pub offsets: Vec<f32>,
    pub epsilon: f32,
}

/// `norm(x + output(hidden(x)))`
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FeedForward {
    pub hidden: Layer,
    pub output: Layer,
    pub norm: Norm,
}

impl FeedForward {
    fn parameters(&self) -> usize {
        self.hidden.parameters() + self.output.parameters() + 2 * self.output.outputs
    }
}

/// Sums a board up in a code for each head, which [`Encoders::generator`] turns into a bias for
/// each of that head's attention logits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Smolgen {
    /// Runs on each token, and has zero biases.
    pub compress: Layer,
    /// Run in turn on the joined tokens. The last gives `[head][code]`.
    pub stages: [(Layer, Norm); 2],
}

/// `feed_forward(norm(x + output(attention(x))))`
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EncoderLayer {
    /// Each of these three gives `[head][channel of the head]`.
    pub query: Layer,
    pub key: Layer,
    pub value: Layer,
    pub smolgen: Option<Smolgen>,
    pub output: Layer,
    pub norm: Norm,
    pub feed_forward: FeedForward,
}

/// A stack of encoder layers, which may be empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Encoders {
    pub layers: Vec<EncoderLayer>,
    pub heads: usize,
    /// Gives `[query square][key square]`, and has zero biases. It is there if a layer has smolgen.
    pub generator: Option<Layer>,
}

impl Encoders {
    pub(super) fn parameters(&self) -> usize {
        let smolgen = |Smolgen { compress, stages }: &Smolgen| {
            let stage = |(layer, _): &(Layer, Norm)| layer.parameters() + 2 * layer.outputs;
            compress.weights.count() + stages.iter().map(stage).sum::<usize>()
        };
        let encoder = |layer: &EncoderLayer| {
            let attention = [&layer.query, &layer.key, &layer.value, &layer.output];
            attention.map(Layer::parameters).iter().sum::<usize>()
                + layer.smolgen.as_ref().map_or(0, smolgen)
                + 2 * layer.output.outputs
                + layer.feed_forward.parameters()
        };
        let generator = self.generator.iter().map(|layer| layer.weights.count());
        self.layers.iter().map(encoder).chain(generator).sum()
    }
}

/// A factor and a term for each `[channel][square]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gates {
    pub factors: Vec<f32>,
    pub terms: Vec<f32>,
}

/// An attention body. Its parts run in the order given here.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Transformer {
    /// Makes all squares' position codes from the joined [`PIECE_PLANES`]. Without it they are
    /// those of [`fixed_position_code`].
    pub position: Option<Layer>,
    /// Runs on a square's input planes, followed by its position code.
    pub embedding: Layer,
    pub norm: Option<Norm>,
    pub gates: Option<Gates>,
    pub feed_forward: Option<FeedForward>,
    pub encoders: Encoders,
}

impl Transformer {
    /// The length of a square's position code.
    pub fn code_width(&self) -> usize {
        self.position
            .as_ref()
            .map_or(SQUARES, |layer| layer.outputs / SQUARES)
    }

    pub(super) fn parameters(&self) -> usize {
        self.position.as_ref().map_or(0, Layer::parameters)
            + self.embedding.parameters()
            + self.norm.as_ref().map_or(0, |norm| 2 * norm.scales.len())
            + self.gates.as_ref().map_or(0, |gates| 2 * gates.terms.len())
            + self
                .feed_forward
                .as_ref()
                .map_or(0, FeedForward::parameters)
            + self.encoders.parameters()
    }
}

/// Element `other` of a square's code: whether a queen or knight could go there; -1 for itself.
pub fn fixed_position_code(square: usize, other: usize) -> f32 {
    match (
        (square / 8).abs_diff(other / 8),
        (square % 8).abs_diff(other % 8),
    ) {
        (0, 0) => -1.0,
        (0, _) | (_, 0) | (1, 2) | (2, 1) => 1.0,
        (ranks, files) => f32::from(ranks == files),
    }
}
