//! A network's weights, with batch norm folded in. Loading checks that all sizes agree.

use serde::{Deserialize, Serialize};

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
    Classical { conv: Conv, dense: Dense },
    /// Two 3x3 convolutions; the second has 80 outputs and no activation.
    Convolution { hidden: Conv, output: Conv },
    /// Each square is embedded with SELU; a move's logit is its query times its key.
    /// `promotion` has four outputs and zero biases.
    Attention {
        embedding: Dense,
        query: Dense,
        key: Dense,
        promotion: Dense,
    },
}

/// The shape of the value and moves-left heads: a 1x1 convolution and two dense layers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScalarHead {
    pub conv: Conv,
    pub hidden: Dense,
    pub output: Dense,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Network {
    pub format: InputFormat,
    pub activation: Activation,
    pub input: Conv,
    pub blocks: Vec<Block>,
    pub policy: PolicyHead,
    /// Has one output (before tanh) or three (win, draw and loss, before softmax).
    pub value: ScalarHead,
    /// Has one output (before ReLU).
    pub moves_left: Option<ScalarHead>,
}

impl Network {
    pub fn channels(&self) -> usize {
        self.input.outputs
    }

    pub fn has_wdl(&self) -> bool {
        self.value.output.outputs == 3
    }
}
