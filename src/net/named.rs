//! A network as named tensors, in PyTorch's layouts. Safetensors files and the trainer both use
//! these names; `docs/formats.md` lists them.

use super::{
    Block, Body, Conv, Dense, EXPANSION, FromTo, Hybrid, HybridLayer, Network, OFFSETS,
    POLICY_PLANES, PolicyHead, Residual, SQUARES, ScalarHead, SelfAttention, Shape, SqueezeExcite,
};
use crate::encode::tactical::{MOVE_KINDS, RELATIONS};

/// The sizes of a value or moves-left head.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct HeadSize {
    pub planes: usize,
    pub hidden: usize,
}

impl HeadSize {
    /// Of the value head and the moves-left head. Every hybrid network has these.
    pub const STANDARD: [HeadSize; 2] = [
        HeadSize {
            planes: 32,
            hidden: 128,
        },
        HeadSize {
            planes: 8,
            hidden: 128,
        },
    ];
}

#[derive(Clone, Debug, PartialEq)]
pub struct NamedTensor<'a> {
    pub name: String,
    pub dimensions: Vec<usize>,
    pub values: &'a [f32],
}

#[derive(Default)]
struct Lister<'a>(Vec<NamedTensor<'a>>);

impl<'a> Lister<'a> {
    fn push(&mut self, name: String, dimensions: &[usize], values: &'a [f32]) {
        self.0.push(NamedTensor {
            name,
            dimensions: dimensions.to_vec(),
            values,
        });
    }

    fn conv(&mut self, name: &str, conv: &'a Conv) {
        let dimensions = [conv.outputs, conv.inputs, conv.side, conv.side];
        self.push(format!("{name}.weight"), &dimensions, &conv.weights);
        self.push(format!("{name}.bias"), &[conv.outputs], &conv.biases);
    }

    fn unbiased(&mut self, name: &str, dense: &'a Dense) {
        let dimensions = [dense.outputs, dense.inputs];
        self.push(format!("{name}.weight"), &dimensions, &dense.weights);
    }

    fn dense(&mut self, name: &str, dense: &'a Dense) {
        self.unbiased(name, dense);
        self.push(format!("{name}.bias"), &[dense.outputs], &dense.biases);
    }

    fn block(&mut self, index: usize, block: &'a Block) {
        self.conv(&format!("layers.{index}.conv1"), &block.first);
        self.conv(&format!("layers.{index}.conv2"), &block.second);
        if let Some(se) = &block.se {
            self.dense(&format!("layers.{index}.se.hidden"), &se.squeeze);
            self.dense(&format!("layers.{index}.se.output"), &se.excite);
        }
    }

    fn attention(&mut self, index: usize, layer: &'a SelfAttention) {
        let name = |part: &str| format!("layers.{index}.{part}");
        self.unbiased(&name("qkv"), &layer.qkv);
        let (offsets, relations) = (&layer.offset_biases, &layer.relation_biases);
        self.push(name("offset_bias"), &[layer.heads, OFFSETS], offsets);
        self.push(name("relation_bias"), &[layer.heads, RELATIONS], relations);
        self.unbiased(&name("output"), &layer.output);
        self.dense(&name("expand"), &layer.expand);
        self.dense(&name("contract"), &layer.contract);
    }

    fn scalar_head(&mut self, name: &str, head: &'a ScalarHead) {
        self.conv(&format!("{name}.conv"), &head.conv);
        self.dense(&format!("{name}.hidden"), &head.hidden);
        self.dense(&format!("{name}.output"), &head.output);
    }
}

/// Makes layers of what `source` gives for a name and its dimensions.
struct NetworkBuilder<F>(F);

impl<E, F: FnMut(&str, &[usize]) -> Result<Vec<f32>, E>> NetworkBuilder<F> {
    fn conv(&mut self, name: &str, inputs: usize, outputs: usize, side: usize) -> Result<Conv, E> {
        Ok(Conv {
            inputs,
            outputs,
            side,
            weights: self.0(&format!("{name}.weight"), &[outputs, inputs, side, side])?,
            biases: self.0(&format!("{name}.bias"), &[outputs])?,
        })
    }

    fn unbiased(&mut self, name: &str, inputs: usize, outputs: usize) -> Result<Dense, E> {
        Ok(Dense {
            inputs,
            outputs,
            weights: self.0(&format!("{name}.weight"), &[outputs, inputs])?,
            biases: vec![0.0; outputs],
        })
    }

    fn dense(&mut self, name: &str, inputs: usize, outputs: usize) -> Result<Dense, E> {
        let mut dense = self.unbiased(name, inputs, outputs)?;
        dense.biases = self.0(&format!("{name}.bias"), &[outputs])?;
        Ok(dense)
    }

    fn block(&mut self, index: usize, Shape { channels, se, .. }: Shape) -> Result<Block, E> {
        let name = |part: &str| format!("layers.{index}.{part}");
        Ok(Block {
            first: self.conv(&name("conv1"), channels, channels, 3)?,
            second: self.conv(&name("conv2"), channels, channels, 3)?,
            se: match se {
                0 => None,
                _ => Some(SqueezeExcite {
                    squeeze: self.dense(&name("se.hidden"), channels, se)?,
                    excite: self.dense(&name("se.output"), se, 2 * channels)?,
                }),
            },
        })
    }

    fn layer(&mut self, index: usize, shape: Shape) -> Result<HybridLayer, E> {
        if !shape.is_attention_layer(index) {
            return self.block(index, shape).map(HybridLayer::Convolution);
        }
        let Shape {
            channels, heads, ..
        } = shape;
        let name = |part: &str| format!("layers.{index}.{part}");
        Ok(HybridLayer::Attention(SelfAttention {
            heads,
            qkv: self.unbiased(&name("qkv"), channels, 3 * channels)?,
            offset_biases: self.0(&name("offset_bias"), &[heads, OFFSETS])?,
            relation_biases: self.0(&name("relation_bias"), &[heads, RELATIONS])?,
            output: self.unbiased(&name("output"), channels, channels)?,
            expand: self.dense(&name("expand"), channels, EXPANSION * channels)?,
            contract: self.dense(&name("contract"), EXPANSION * channels, channels)?,
        }))
    }

    fn body(&mut self, shape: Shape) -> Result<Body, E> {
        let stem = self.conv("stem", shape.format.planes(), shape.channels, 3)?;
        let indices = 0..shape.blocks;
        Ok(if shape.is_hybrid() {
            let layers = indices.map(|index| self.layer(index, shape));
            let layers = layers.collect::<Result<_, E>>()?;
            Body::Hybrid(Hybrid { stem, layers })
        } else {
            let blocks = indices.map(|index| self.block(index, shape));
            Body::Residual(Residual {
                input: stem,
                blocks: blocks.collect::<Result<_, E>>()?,
            })
        })
    }

    fn policy(&mut self, shape: Shape) -> Result<PolicyHead, E> {
        let channels = shape.channels;
        Ok(if shape.is_hybrid() {
            PolicyHead::FromTo(FromTo {
                embedding: self.conv("policy.embedding", channels, channels, 1)?,
                query: self.dense("policy.query", channels, channels)?,
                key: self.dense("policy.key", channels, channels)?,
                kind_biases: self.0("policy.kind_bias", &[MOVE_KINDS])?,
            })
        } else {
            PolicyHead::Convolution {
                hidden: self.conv("policy.hidden", channels, channels, 3)?,
                output: self.conv("policy.output", channels, POLICY_PLANES, 3)?,
            }
        })
    }

    fn scalar_head(
        &mut self,
        name: &str,
        channels: usize,
        HeadSize { planes, hidden }: HeadSize,
        outputs: usize,
    ) -> Result<ScalarHead, E> {
        Ok(ScalarHead {
            conv: self.conv(&format!("{name}.conv"), channels, planes, 1)?,
            hidden: self.dense(&format!("{name}.hidden"), planes * SQUARES, hidden)?,
            output: self.dense(&format!("{name}.output"), hidden, outputs)?,
        })
    }
}

impl Network {
    /// The tensors of a hybrid network, or of a residual one with a convolution policy. Parts of
    /// other kinds have no names, and are left out.
    pub fn named_tensors(&self) -> Vec<NamedTensor<'_>> {
        let mut list = Lister::default();
        match &self.body {
            Body::Residual(tower) => {
                list.conv("stem", &tower.input);
                for (index, block) in tower.blocks.iter().enumerate() {
                    list.block(index, block);
                }
            }
            Body::Hybrid(body) => {
                list.conv("stem", &body.stem);
                for (index, layer) in body.layers.iter().enumerate() {
                    match layer {
                        HybridLayer::Convolution(block) => list.block(index, block),
                        HybridLayer::Attention(layer) => list.attention(index, layer),
                    }
                }
            }
            Body::Attention(_) => {}
        }
        match &self.policy {
            PolicyHead::Convolution { hidden, output } => {
                list.conv("policy.hidden", hidden);
                list.conv("policy.output", output);
            }
            PolicyHead::FromTo(head) => {
                list.conv("policy.embedding", &head.embedding);
                list.dense("policy.query", &head.query);
                list.dense("policy.key", &head.key);
                list.push("policy.kind_bias".into(), &[MOVE_KINDS], &head.kind_biases);
            }
            PolicyHead::Classical { .. } | PolicyHead::Attention { .. } => {}
        }
        list.scalar_head("value", &self.value);
        if let Some(head) = &self.moves_left {
            list.scalar_head("moves_left", head);
        }
        list.0
    }

    /// The inverse of [`Network::named_tensors`], for a network with WDL. `source` is given each
    /// tensor's name and dimensions, and must return that many values.
    pub fn from_named_tensors<E>(
        shape: Shape,
        [value, moves_left]: [HeadSize; 2],
        source: impl FnMut(&str, &[usize]) -> Result<Vec<f32>, E>,
    ) -> Result<Network, E> {
        let mut builder = NetworkBuilder(source);
        Ok(Network {
            format: shape.format,
            activation: shape.activation,
            body: builder.body(shape)?,
            policy: builder.policy(shape)?,
            value: builder.scalar_head("value", shape.channels, value, 3)?,
            moves_left: shape
                .moves_left
                .then(|| builder.scalar_head("moves_left", shape.channels, moves_left, 1))
                .transpose()?,
        })
    }
}
