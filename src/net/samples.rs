//! Networks and their files, for tests.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use prost::Message;

use super::schema::{Net, NetworkFormat, Weights};
use super::{Body, Function, Layer, Network, PolicyHead, Shape, Transformer, load, protobuf};

pub fn zipped(bytes: &[u8]) -> Vec<u8> {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
    gzip.write_all(bytes).unwrap();
    gzip.finish().unwrap()
}

pub fn unzipped(path: impl AsRef<Path>) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut file = MultiGzDecoder::new(File::open(path).unwrap());
    file.read_to_end(&mut bytes).unwrap();
    bytes
}

/// A golden network's file, without its compression.
pub(super) fn stored(name: &str) -> Vec<u8> {
    unzipped(format!("tests/golden/{name}.pb.gz"))
}

/// The same with changes.
pub(super) fn edited(name: &str, edit: impl FnOnce(&mut NetworkFormat, &mut Weights)) -> Vec<u8> {
    let mut net = Net::decode(&stored(name)[..]).unwrap();
    let mut weights = Weights::decode(net.weights.clone()).unwrap();
    let format = net.format.as_mut().unwrap();
    edit(format.network_format.as_mut().unwrap(), &mut weights);
    net.weights = weights.encode_to_vec().into();
    [protobuf::MAGIC, &net.encode_to_vec()].concat()
}

pub fn golden(name: &str) -> Network {
    load(format!("tests/golden/{name}.pb.gz")).unwrap()
}

fn body(network: &mut Network) -> &mut Transformer {
    match &mut network.body {
        Body::Attention(body) => body,
        _ => panic!("the sample has an attention body"),
    }
}

/// Has what the golden networks lack: the rarer functions, a layer without smolgen, no gates, wide
/// heads in encoder layers of its policy head, a scalar value and no moves left.
pub fn unusual() -> Network {
    let shape = Shape {
        wdl: false,
        moves_left: false,
        ..Shape::attention(42, 3, 2)
    };
    let mut network = Network::random(shape, 1);
    let layers = &mut body(&mut network).encoders.layers;
    layers[1].smolgen = None;
    for (layer, function) in [(0, Function::Sigmoid), (2, Function::Tanh)] {
        let [first, second] = &mut layers[layer].smolgen.as_mut().unwrap().stages;
        (first.0.function, second.0.function) = (Function::Linear, function);
    }
    for layer in layers {
        layer.feed_forward.hidden.function = Function::Sigmoid;
    }
    let mut other = Network::random(Shape::attention(42, 1, 1), 2);
    if let PolicyHead::Attention { encoders, .. } = &mut network.policy {
        **encoders = body(&mut other).encoders.clone();
    }
    network
}

/// Smolgen gives one key a bias beyond 65,504, as BT4's does in some positions.
pub fn overflowing_smolgen() -> Network {
    let mut network = Network::random(Shape::attention(64, 1, 2), 3);
    let encoders = &mut body(&mut network).encoders;
    let (_, norm) = &mut encoders.layers[0].smolgen.as_mut().unwrap().stages[1];
    (norm.scales[0], norm.offsets[0]) = (0.0, 300.0);
    let generator = encoders.generator.as_mut().unwrap();
    let mut weights = generator.weights.to_vec();
    for (output, row) in weights.chunks_mut(generator.inputs).enumerate() {
        row[0] = if output % 64 == 0 { 300.0 } else { 0.0 };
    }
    *generator = Layer::new(&weights, &generator.biases, Function::Linear);
    network
}

/// Its attention logits and its layer norms' sums of squares are beyond 65,504, while every
/// activation is within half precision and the rounding of none is magnified.
pub fn overflowing() -> Network {
    let mut network = Network::random(Shape::attention(64, 1, 2), 3);
    let layer = &mut body(&mut network).encoders.layers[0];
    // One channel of each head adds 300 times 300 to every logit, which the softmax ignores.
    for projection in [&mut layer.query, &mut layer.key] {
        let (mut weights, mut biases) = (projection.weights.to_vec(), projection.biases.clone());
        for output in [0, 32] {
            weights[output * 64..][..64].fill(0.0);
            biases[output] = 300.0;
        }
        *projection = Layer::new(&weights, &biases, Function::Linear);
    }
    layer.feed_forward.output = layer.feed_forward.output.clone().scaled(1000.0);
    network
}
