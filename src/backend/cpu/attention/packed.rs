//! An attention network's layers, each with its weights in the form that it is run from.

use super::int16::Int16Matrix;
use crate::backend::cpu::Quantisation;
use crate::backend::cpu::int8::{Int8Matrix, Sign};
use crate::backend::cpu::simd::Vector;
use crate::net::{EncoderLayer, FeedForward, Function, Layer, Norm, Smolgen};

pub struct PackedLayer {
    /// Shares its weights with the network.
    pub layer: Layer,
    /// A copy of them, unless the layer multiplies floats.
    pub integers: Option<IntegerMatrix>,
}

pub enum IntegerMatrix {
    Int16(Int16Matrix),
    Int8(Int8Matrix),
}

impl PackedLayer {
    /// For inputs of any sign.
    pub fn new<V: Vector>(layer: &Layer, quantisation: Quantisation) -> Self {
        PackedLayer::with_sign::<V>(layer, quantisation, Sign::Any)
    }

    fn with_sign<V: Vector>(layer: &Layer, quantisation: Quantisation, sign: Sign) -> Self {
        let decode = |output, row: &mut [f32]| layer.weights.decode(output * layer.inputs, row);
        let bytes = |products| Int8Matrix::new(products, sign, layer.outputs, layer.inputs, decode);
        let integers = match quantisation.int8 {
            Some(products) => Some(IntegerMatrix::Int8(bytes(products))),
            None if quantisation.int16 => Some(IntegerMatrix::Int16(Int16Matrix::new::<V>(layer))),
            None => None,
        };
        PackedLayer {
            layer: layer.clone(),
            integers,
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
    pub fn new<V: Vector>(layers: &FeedForward, quantisation: Quantisation) -> Self {
        let sign = match layers.hidden.function {
            Function::Relu | Function::ReluSquared => Sign::NonNegative,
            _ => Sign::Any,
        };
        PackedFeedForward {
            hidden: PackedLayer::new::<V>(&layers.hidden, quantisation),
            output: PackedLayer::with_sign::<V>(&layers.output, quantisation, sign),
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
    pub fn new<V: Vector>(layer: &EncoderLayer, quantisation: Quantisation) -> Self {
        let pack = |layer: &Layer| PackedLayer::new::<V>(layer, quantisation);
        let smolgen = |Smolgen { compress, stages }: &Smolgen| PackedSmolgen {
            compress: pack(compress),
            stages: (stages.each_ref()).map(|(layer, norm)| (pack(layer), norm.clone())),
        };
        PackedEncoder {
            projections: [&layer.query, &layer.key, &layer.value].map(pack),
            smolgen: layer.smolgen.as_ref().map(smolgen),
            output: pack(&layer.output),
            norm: layer.norm.clone(),
            feed_forward: PackedFeedForward::new::<V>(&layer.feed_forward, quantisation),
        }
    }
}
