//! A network's architecture, without its weights.

use std::fmt;
use std::str::FromStr;

use super::layers::{MAX_BLOCKS, MAX_HEADS};
use super::{Activation, Body, HybridLayer, Network, PolicyHead};
use crate::encode::InputFormat;

/// Bounds the memory of a shape that is given as text: 1024x20 fits.
const MAX_TOWER_WEIGHTS: usize = 400_000_000;
const MAX_CHANNELS: usize = 1024;
const MAX_HYBRID_LAYERS: usize = u64::BITS as usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PolicyKind {
    Classical,
    Convolution,
    Attention,
    FromTo,
}

/// Is written and parsed as channels by blocks, such as `128x10`. An attention body adds its heads,
/// as in `256x10x8h`. A hybrid tower has a letter for each layer, `r` for a residual convolution
/// block and `e` for an attention layer, as in `64-rrerere-4h`; there the heads may be left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    pub channels: usize,
    /// Residual blocks or encoder layers.
    pub blocks: usize,
    /// The heads of each attention layer; 0 without such layers.
    pub heads: usize,
    /// Has a bit for each layer of a hybrid tower, which is set for an attention layer.
    pub attention_layers: u64,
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
            attention_layers: 0,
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
        self.heads > 0 && !self.is_hybrid()
    }

    pub fn is_hybrid(&self) -> bool {
        self.format == InputFormat::Tactical
    }

    /// Whether layer `index` of a hybrid tower is an attention layer.
    pub fn is_attention_layer(&self, index: usize) -> bool {
        self.is_hybrid() && self.attention_layers >> index & 1 == 1
    }

    /// The letters of a hybrid tower's layers.
    pub fn layer_letters(&self) -> String {
        let letter = |index| {
            if self.is_attention_layer(index) {
                'e'
            } else {
                'r'
            }
        };
        (0..self.blocks).map(letter).collect()
    }

    pub(super) fn parse_hybrid(text: &str) -> Result<Shape, String> {
        const EXPECTED: &str = "expected CHANNELS-LAYERS, such as 64-rrerere or 64-rrerere-4h";
        let (channels, rest) = text.split_once('-').ok_or(EXPECTED)?;
        let (letters, heads) = match rest.split_once('-') {
            Some((letters, heads)) => (letters, Some(heads.strip_suffix('h').ok_or(EXPECTED)?)),
            None => (rest, None),
        };
        let channels: usize = channels.parse().map_err(|_| EXPECTED)?;
        if !(1..=MAX_HYBRID_LAYERS).contains(&letters.len())
            || letters.contains(|letter| !matches!(letter, 'r' | 'e'))
        {
            return Err(format!(
                "expected 1 to {MAX_HYBRID_LAYERS} layers, each `r` for a convolution block or \
                `e` for an attention layer"
            ));
        }
        let tower = Shape::parse_tower(&format!("{channels}x1"))?;
        let squares = letters
            .bytes()
            .map(|letter| if letter == b'e' { 8 } else { 18 });
        check_weights(channels, squares.sum())?;
        let heads = match heads {
            Some(heads) => parse_heads(heads, channels)?,
            None => usual_heads(channels),
        };
        let bits = letters.bytes().rev().map(|letter| letter == b'e');
        Ok(Shape {
            heads: if letters.contains('e') { heads } else { 0 },
            attention_layers: bits.fold(0, |all, bit| all << 1 | u64::from(bit)),
            se: if letters.contains('r') {
                (channels / 4).max(1)
            } else {
                0
            },
            policy: PolicyKind::FromTo,
            format: InputFormat::Tactical,
            blocks: letters.len(),
            ..tower
        })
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
        check_weights(channels, 18 * blocks)?;
        Ok(Shape::new(channels, blocks))
    }
}

/// For a tower that has `squares` times `channels` squared weights.
fn check_weights(channels: usize, squares: usize) -> Result<(), String> {
    if channels * channels * squares > MAX_TOWER_WEIGHTS {
        let millions = MAX_TOWER_WEIGHTS / 1_000_000;
        return Err(format!(
            "that is over the limit of {millions} million weights"
        ));
    }
    Ok(())
}

fn parse_heads(text: &str, channels: usize) -> Result<usize, String> {
    match text.parse() {
        Ok(heads @ 1..=MAX_HEADS) if channels.is_multiple_of(heads) => Ok(heads),
        _ => Err(format!(
            "expected 1 to {MAX_HEADS} heads that divide the channels"
        )),
    }
}

/// Heads of 32 channels, or of 16 in a narrow tower, which are what the tensor-core kernels take.
/// Other widths get the most heads that have at least 16 channels each.
fn usual_heads(channels: usize) -> usize {
    if channels > 64 && channels.is_multiple_of(32) {
        return channels / 32;
    }
    let fitting = (1..=channels / 16).rfind(|&heads| channels.is_multiple_of(heads));
    fitting.unwrap_or(1)
}

impl fmt::Display for Shape {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        if self.is_hybrid() {
            write!(formatter, "{}-{}", self.channels, self.layer_letters())?;
            return match self.heads {
                0 => Ok(()),
                heads => write!(formatter, "-{heads}h"),
            };
        }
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
        if text
            .trim_start_matches(|c: char| c.is_ascii_digit())
            .starts_with('-')
        {
            return Shape::parse_hybrid(text);
        }
        let headed = text.strip_suffix(['h', 'H']);
        let Some((body, heads)) = headed.and_then(|text| text.rsplit_once(['x', 'X'])) else {
            return Shape::parse_tower(text);
        };
        let Shape {
            channels, blocks, ..
        } = Shape::parse_tower(body)?;
        let heads = parse_heads(heads, channels)?;
        Ok(Shape::attention(channels, blocks, heads))
    }
}

impl Network {
    pub fn shape(&self) -> Shape {
        let mut attention_layers = 0;
        let (blocks, heads, se) = match &self.body {
            Body::Residual(tower) => {
                let units = tower.blocks.iter().filter_map(|block| block.se.as_ref());
                let se = units.map(|se| se.squeeze.outputs).max();
                (tower.blocks.len(), 0, se.unwrap_or(0))
            }
            Body::Attention(body) => (body.encoders.layers.len(), body.encoders.heads, 0),
            Body::Hybrid(body) => {
                let (mut heads, mut se) = (0, 0);
                for (index, layer) in body.layers.iter().enumerate() {
                    match layer {
                        HybridLayer::Convolution(block) => {
                            se = block.se.as_ref().map_or(0, |se| se.squeeze.outputs);
                        }
                        HybridLayer::Attention(layer) => {
                            heads = layer.heads;
                            attention_layers |= 1 << index;
                        }
                    }
                }
                (body.layers.len(), heads, se)
            }
        };
        Shape {
            channels: self.channels(),
            blocks,
            heads,
            attention_layers,
            se,
            policy: match self.policy {
                PolicyHead::Classical { .. } => PolicyKind::Classical,
                PolicyHead::Convolution { .. } => PolicyKind::Convolution,
                PolicyHead::Attention { .. } => PolicyKind::Attention,
                PolicyHead::FromTo(_) => PolicyKind::FromTo,
            },
            wdl: self.has_wdl(),
            moves_left: self.moves_left.is_some(),
            activation: self.activation,
            format: self.format,
        }
    }
}
