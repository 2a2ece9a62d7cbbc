//! A network's weights, with batch norm folded in. Loading checks that all sizes agree.

use serde::{Deserialize, Serialize};

use super::{Encoders, FromTo, Function, Hybrid, Transformer};
use crate::encode::InputFormat;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Activation {
    Relu,
    Mish,
}

/// A convolution with zero padding and a square kernel of side 1 or 3.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Conv {
    pub inputs: usize,
    pub outputs: usize,
    pub side: usize,
    /// `[output][input][rank offset][file offset]`
    pub weights: Vec<f32>,
    pub biases: Vec<f32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dense {
    pub inputs: usize,
    pub outputs: usize,
    /// `[output][input]`. A flattened feature map is `[channel][square]`.
    pub weights: Vec<f32>,
    pub biases: Vec<f32>,
}

/// Squeeze and excitation. `excite` gives a gate for each channel, then an offset for each.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SqueezeExcite {
    pub squeeze: Dense,
    pub excite: Dense,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Block {
    pub first: Conv,
    pub second: Conv,
    pub se: Option<SqueezeExcite>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum PolicyHead {
    /// A 1x1 convolution, then a dense layer with an output for each policy index.
    Classical {
        conv: Conv,
        dense: Dense,
    },
    /// Two 3x3 convolutions; the second has 80 outputs and no activation.
    Convolution {
        hidden: Conv,
        output: Conv,
    },
    /// Each square is embedded with `function` and encoded; a move's logit is its query times its
    /// key. `promotion` has four outputs and zero biases.
    Attention {
        embedding: Dense,
        function: Function,
        encoders: Box<Encoders>,
        query: Dense,
        key: Dense,
        promotion: Dense,
    },
    FromTo(FromTo),
}

/// The shape of the value and moves-left heads: a 1x1 convolution and two dense layers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScalarHead {
    pub conv: Conv,
    pub hidden: Dense,
    pub output: Dense,
}

/// A residual tower.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Residual {
    pub input: Conv,
    pub blocks: Vec<Block>,
}

impl Residual {
    /// The input planes that it reads, in order. A network that looks at little history has zero
    /// weights for the rest.
    pub fn live_planes(&self) -> Vec<usize> {
        // A file's zero comes back as a rounding error, far below one of its 65,535 steps.
        const NOISE: f32 = 1e-6;
        let mut peaks = vec![0.0f32; self.input.inputs];
        for (at, weight) in self.input.weights.iter().enumerate() {
            let peak = &mut peaks[at / 9 % self.input.inputs];
            *peak = peak.max(weight.abs());
        }
        let noise = NOISE * peaks.iter().copied().fold(0.0, f32::max);
        (0..peaks.len())
            .filter(|&plane| peaks[plane] > noise)
            .collect()
    }
}

/// Turns the input planes into the feature map that the heads read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Body {
    Residual(Residual),
    Attention(Box<Transformer>),
    Hybrid(Hybrid),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Network {
    pub format: InputFormat,
    pub activation: Activation,
    pub body: Body,
    pub policy: PolicyHead,
    /// Has one output (before tanh) or three (win, draw and loss, before softmax).
    pub value: ScalarHead,
    /// Has one output (before ReLU).
    pub moves_left: Option<ScalarHead>,
}

impl Network {
    pub fn channels(&self) -> usize {
        self.value.conv.inputs
    }

    /// The body, for code that only residual networks reach.
    pub fn tower(&self) -> &Residual {
        match &self.body {
            Body::Residual(tower) => tower,
            _ => panic!("only a residual network has a tower"),
        }
    }

    #[cfg(test)]
    pub fn tower_mut(&mut self) -> &mut Residual {
        match &mut self.body {
            Body::Residual(tower) => tower,
            _ => panic!("only a residual network has a tower"),
        }
    }

    /// The value head, and then any for moves left.
    pub fn scalar_heads(&self) -> impl Iterator<Item = &ScalarHead> {
        [&self.value].into_iter().chain(&self.moves_left)
    }

    pub fn has_wdl(&self) -> bool {
        self.value.output.outputs == 3
    }

    /// The weights and biases, with batch norm folded in.
    pub fn parameters(&self) -> usize {
        let mut convs: Vec<&Conv> = Vec::new();
        let mut denses: Vec<&Dense> = Vec::new();
        let mut others = 0;
        match &self.body {
            Body::Residual(tower) => {
                convs.push(&tower.input);
                for block in &tower.blocks {
                    convs.extend([&block.first, &block.second]);
                    denses.extend(block.se.iter().flat_map(|se| [&se.squeeze, &se.excite]));
                }
            }
            Body::Attention(body) => others += body.parameters(),
            Body::Hybrid(_) => {
                let tensors = self.named_tensors().into_iter();
                return tensors.map(|tensor| tensor.values.len()).sum();
            }
        }
        match &self.policy {
            PolicyHead::Classical { conv, dense } => {
                convs.push(conv);
                denses.push(dense);
            }
            PolicyHead::FromTo(_) => unreachable!("only a hybrid network has this head"),
            PolicyHead::Convolution { hidden, output } => convs.extend([hidden, output]),
            PolicyHead::Attention {
                embedding,
                query,
                key,
                promotion,
                encoders,
                ..
            } => {
                others += encoders.parameters();
                denses.extend([embedding, query, key, promotion]);
            }
        }
        for head in self.scalar_heads() {
            convs.push(&head.conv);
            denses.extend([&head.hidden, &head.output]);
        }
        let convs = convs.iter().map(|conv| conv.weights.len() + conv.outputs);
        let denses = denses
            .iter()
            .map(|dense| dense.weights.len() + dense.outputs);
        others + convs.chain(denses).sum::<usize>()
    }

    /// The most channels that pass from one 3x3 convolution to another.
    pub fn widest_convolution(&self) -> usize {
        match &self.policy {
            PolicyHead::Convolution { hidden, .. } => self.channels().max(hidden.outputs),
            _ => self.channels(),
        }
    }
}
