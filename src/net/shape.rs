//! A network's architecture, without its weights.

use std::fmt;
use std::str::FromStr;

use super::layers::{MAX_BLOCKS, MAX_HEADS};
use super::{Activation, Body, Conv, Dense, Network, PolicyHead};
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

/// Is written and parsed as channels by blocks, such as `128x10`. An attention body adds its heads,
/// as in `256x10x8h`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    pub channels: usize,
    /// Residual blocks or encoder layers.
    pub blocks: usize,
    /// The heads of an attention body; 0 for a residual tower.
    pub heads: usize,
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
            heads: 0,
            se: (channels / 4).clamp(1, 32),
            policy: PolicyKind::Convolution,
            wdl: true,
            moves_left: true,
            activation: Activation::Relu,
            format: InputFormat::Classical,
        }
    }

    /// The benchmark architecture with an attention body.
    pub fn attention(channels: usize, layers: usize, heads: usize) -> Shape {
        Shape {
            heads,
            se: 0,
            policy: PolicyKind::Attention,
            activation: Activation::Mish,
            ..Shape::new(channels, layers)
        }
    }

    pub fn has_attention_body(&self) -> bool {
        self.heads > 0
    }

    fn parse_tower(text: &str) -> Result<Shape, String> {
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

impl fmt::Display for Shape {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}x{}", self.channels, self.blocks)?;
        if self.has_attention_body() {
            write!(formatter, "x{}h", self.heads)?;
        }
        Ok(())
    }
}

impl FromStr for Shape {
    type Err = String;

    fn from_str(text: &str) -> Result<Shape, String> {
        let headed = text.strip_suffix(['h', 'H']);
        let Some((body, heads)) = headed.and_then(|text| text.rsplit_once(['x', 'X'])) else {
            return Shape::parse_tower(text);
        };
        let Shape {
            channels, blocks, ..
        } = Shape::parse_tower(body)?;
        match heads.parse() {
            Ok(heads @ 1..=MAX_HEADS) if channels.is_multiple_of(heads) => {
                Ok(Shape::attention(channels, blocks, heads))
            }
            _ => Err(format!(
                "expected 1 to {MAX_HEADS} heads that divide the channels"
            )),
        }
    }
}

impl Network {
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

    pub fn shape(&self) -> Shape {
        let (blocks, heads, se) = match &self.body {
            Body::Residual(tower) => {
                let units = tower.blocks.iter().filter_map(|block| block.se.as_ref());
                let se = units.map(|se| se.squeeze.outputs).max();
                (tower.blocks.len(), 0, se.unwrap_or(0))
            }
            Body::Attention(body) => (body.encoders.layers.len(), body.encoders.heads, 0),
        };
        Shape {
            channels: self.channels(),
            blocks,
            heads,
            se,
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
