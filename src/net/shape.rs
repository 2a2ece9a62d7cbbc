//! A network's architecture, without its weights.

use std::fmt;
use std::str::FromStr;

use super::layers::MAX_BLOCKS;
use super::{Activation, Conv, Dense, Network, PolicyHead};
use crate::encode::InputFormat;

/// Bounds the memory of a shape that is given as text: 1024x20 fits.
const MAX_TOWER_WEIGHTS: usize = 400_000_000;
const MAX_CHANNELS: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PolicyKind {
    Classical,
    Convolution,
    Attention,
}

/// Is written and parsed as channels by blocks, such as `128x10`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    pub channels: usize,
    pub blocks: usize,
    /// The hidden units of the widest SE unit; 0 without SE.
    pub se: usize,
    pub policy: PolicyKind,
    pub wdl: bool,
    pub moves_left: bool,
    pub activation: Activation,
    pub format: InputFormat,
}

impl Shape {
    /// The benchmark architecture: SE, ReLU, a convolution policy, WDL and moves left.
    pub fn new(channels: usize, blocks: usize) -> Shape {
        Shape {
            channels,
            blocks,
            se: (channels / 4).clamp(1, 32),
            policy: PolicyKind::Convolution,
            wdl: true,
            moves_left: true,
            activation: Activation::Relu,
            format: InputFormat::Classical,
        }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}x{}", self.channels, self.blocks)
    }
}

impl FromStr for Shape {
    type Err = String;

    fn from_str(text: &str) -> Result<Shape, String> {
        let (channels, blocks): (usize, usize) = text
            .split_once(['x', 'X'])
            .and_then(|(channels, blocks)| Some((channels.parse().ok()?, blocks.parse().ok()?)))
            .ok_or("expected CHANNELSxBLOCKS, such as 128x10")?;
        if !(1..=MAX_CHANNELS).contains(&channels) || !(1..=MAX_BLOCKS).contains(&blocks) {
            return Err(format!(
                "expected 1 to {MAX_CHANNELS} channels and 1 to {MAX_BLOCKS} blocks"
            ));
        }
        if channels * channels * blocks > MAX_TOWER_WEIGHTS / 18 {
            let millions = MAX_TOWER_WEIGHTS / 1_000_000;
            return Err(format!(
                "that is over the limit of {millions} million weights"
            ));
        }
        Ok(Shape::new(channels, blocks))
    }
}

impl Network {
    /// The weights and biases, with batch norm folded in.
    pub fn parameters(&self) -> usize {
        let mut convs: Vec<&Conv> = vec![&self.input];
        let mut denses: Vec<&Dense> = Vec::new();
        for block in &self.blocks {
            convs.extend([&block.first, &block.second]);
            denses.extend(block.se.iter().flat_map(|se| [&se.squeeze, &se.excite]));
        }
        match &self.policy {
            PolicyHead::Classical { conv, dense } => {
                convs.push(conv);
                denses.push(dense);
            }
            PolicyHead::Convolution { hidden, output } => convs.extend([hidden, output]),
            PolicyHead::Attention {
                embedding,
                query,
                key,
                promotion,
            } => {
                denses.extend([embedding, query, key, promotion]);
            }
        }
        for head in [&self.value].into_iter().chain(&self.moves_left) {
            convs.push(&head.conv);
            denses.extend([&head.hidden, &head.output]);
        }
        let convs = convs.iter().map(|conv| conv.weights.len() + conv.outputs);
        let denses = denses
            .iter()
            .map(|dense| dense.weights.len() + dense.outputs);
        convs.chain(denses).sum()
    }

    /// The most channels that pass from one 3x3 convolution to another.
    pub fn widest_convolution(&self) -> usize {
        match &self.policy {
            PolicyHead::Convolution { hidden, .. } => self.channels().max(hidden.outputs),
            _ => self.channels(),
        }
    }

    pub fn shape(&self) -> Shape {
        let units = self.blocks.iter().filter_map(|block| block.se.as_ref());
        Shape {
            channels: self.channels(),
            blocks: self.blocks.len(),
            se: units.map(|se| se.squeeze.outputs).max().unwrap_or(0),
            policy: match self.policy {
                PolicyHead::Classical { .. } => PolicyKind::Classical,
                PolicyHead::Convolution { .. } => PolicyKind::Convolution,
                PolicyHead::Attention { .. } => PolicyKind::Attention,
            },
            wdl: self.has_wdl(),
            moves_left: self.moves_left.is_some(),
            activation: self.activation,
            format: self.format,
        }
    }
}
