//! An attention network's layers, each with its weights in the form that it is run from.

use crate::backend::cpu::int8::{Int8Matrix, Sign};
use crate::backend::cpu::simd::ByteProducts;
use crate::net::{EncoderLayer, FeedForward, Function, Layer, Norm, Smolgen};

pub struct PackedLayer {
    /// Shares its weights with the network.
    pub layer: Layer,
    /// A copy of them, if the layer has 8 bits.
    pub int8: Option<Int8Matrix>,
}

impl PackedLayer {
    /// For inputs of any sign.
    pub fn new(layer: &Layer, int8: Option<ByteProducts>) -> Self {
        PackedLayer::with_sign(layer, int8, Sign::Any)
    }

    fn with_sign(layer: &Layer, int8: Option<ByteProducts>, sign: Sign) -> Self {
        let decode = |output, row: &mut [f32]| layer.weights.decode(output * layer.inputs, row);
        let pack = |products| Int8Matrix::new(products, sign, layer.outputs, layer.inputs, decode);
        PackedLayer {
            layer: layer.clone(),
            int8: int8.map(pack),
        }
    }
}

/// See [`FeedForward`].
pub struct PackedFeedForward {
    pub hidden: PackedLayer,
    pub output: PackedLayer,
    pub norm: Norm,
}

impl PackedFeedForward {
    pub fn new(layers: &FeedForward, int8: Option<ByteProducts>) -> Self {
        let sign = match layers.hidden.function {
            Function::Relu | Function::ReluSquared => Sign::NonNegative,
            _ => Sign::Any,
        };
        PackedFeedForward {
            hidden: PackedLayer::new(&layers.hidden, int8),
            output: PackedLayer::with_sign(&layers.output, int8, sign),
            norm: layers.norm.clone(),
        }
    }
}

/// See [`Smolgen`].
pub struct PackedSmolgen {
    pub compress: PackedLayer,
    pub stages: [(PackedLayer, Norm); 2],
}

/// See [`EncoderLayer`].
pub struct PackedEncoder {
    /// The queries', the keys' and the values'.
    pub projections: [PackedLayer; 3],
    pub smolgen: Option<PackedSmolgen>,
    pub output: PackedLayer,
    pub norm: Norm,
    pub feed_forward: PackedFeedForward,
}

impl PackedEncoder {
    pub fn new(layer: &EncoderLayer, int8: Option<ByteProducts>) -> Self {
        let pack = |layer: &Layer| PackedLayer::new(layer, int8);
        let smolgen = |Smolgen { compress, stages }: &Smolgen| PackedSmolgen {
            compress: pack(compress),
            stages: (stages.each_ref()).map(|(layer, norm)| (pack(layer), norm.clone())),
        };
        PackedEncoder {
            projections: [&layer.query, &layer.key, &layer.value].map(pack),
            smolgen: layer.smolgen.as_ref().map(smolgen),
            output: pack(&layer.output),
            norm: layer.norm.clone(),
            feed_forward: PackedFeedForward::new(&layer.feed_forward, int8),
        }
    }
}
