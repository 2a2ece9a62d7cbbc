//! Loads good and bad files. The golden tests check the loaded networks' outputs.

use half::{bf16, f16};
use prost::Message;

use super::error::NetError;
use super::samples::{self, zipped};
use super::schema::{Layer, Net, NetworkFormat, Residual, Skipped, Weights};
use super::{Activation, Bundled, NetFile, Network, PolicyKind, Shape, load, protobuf, reference};
use crate::chess::sample_games;
use crate::encode::{Encoder, HistoryFill, Planes};

const GOLDEN: &str = "se-conv-wdl-canonical-v2";

fn plain_protobuf() -> Vec<u8> {
    samples::stored(GOLDEN)
}

fn edited(edit: impl FnOnce(&mut NetworkFormat, &mut Weights)) -> Vec<u8> {
    samples::edited(GOLDEN, edit)
}

fn with_value_biases(encoding: u64, params: Vec<u8>) -> Vec<u8> {
    edited(|_, weights| {
        weights.ip2_val_b = Some(Layer {
            min_val: -1.0,
            max_val: 3.0,
            params: params.into(),
            encoding,
        });
    })
}

/// A version 2 network with one channel everywhere, and every number 0.25.
fn text_network(blocks: usize) -> String {
    let unit = |weights| [weights, 1, 1, 1];
    let mut lengths = unit(112 * 9).to_vec();
    lengths.extend(unit(9).repeat(2 * blocks));
    lengths.extend([1, 1, 1, 1, 64 * 1858, 1858]);
    lengths.extend([1, 1, 1, 1, 64, 1, 1, 1]);
    let lines = lengths
        .iter()
        .map(|&length| vec!["0.25"; length].join(" ") + "\n");
    "2\n".to_owned() + &lines.collect::<String>()
}

fn parse(bytes: impl Into<Vec<u8>>) -> Result<Network, NetError> {
    NetFile::new("nets/x", bytes.into()).parse()
}

#[track_caller]
fn assert_refused(bytes: impl Into<Vec<u8>>, cause: &str) {
    let message = parse(bytes).map(|_| ()).unwrap_err().to_string();
    let has_remedy = message.contains("; ");
    assert!(
        message.contains("nets/x") && message.contains(cause) && has_remedy,
        "{message}"
    );
}

#[test]
fn the_bundled_networks_have_their_listed_shapes_and_digests_and_fit_a_crate() {
    let page = include_str!("../../weights/README.md");
    for bundled in [Bundled::Small, Bundled::Large] {
        assert!(page.contains(&bundled.load().shape().to_string()));
        let digest = bundled.file().sha256().map(|byte| format!("{byte:02x}"));
        assert!(page.contains(&digest.concat()));
    }
    let size = |name| {
        std::fs::metadata(format!("weights/{name}.safetensors"))
            .unwrap()
            .len()
    };
    assert!(size("small") + size("large") < 9_500_000);
}

#[test]
fn compression_changes_nothing() {
    for plain in [plain_protobuf(), text_network(1).into_bytes()] {
        let expected = parse(plain.clone()).unwrap();
        let (start, end) = plain.split_at(3);
        assert!(parse(zipped(&plain)).unwrap() == expected);
        assert!(parse([zipped(start), zipped(end)].concat()).unwrap() == expected);
    }
}

#[test]
fn text_loads_however_it_was_saved() {
    let text = text_network(2);
    let expected = parse(text.clone()).unwrap();
    assert_eq!(expected.shape().to_string(), "1x2");
    assert_eq!(
        expected.tower().input.weights[0],
        0.25 * (1.0 / 0.25001f32.sqrt())
    );
    assert_eq!(expected.tower().input.biases, [0.0]);
    let marked = format!("\u{feff}{text}");
    let variants: [Vec<u8>; 7] = [
        text.replace('\n', " \r\n").into(),
        text.replace('\n', "\r").into(),
        text.replace("0.25 ", "2.5e-01\t").into(),
        text.trim_end().into(),
        format!("\n{text}\n\n").into(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.into(),
    ];
    for variant in variants {
        assert!(parse(variant).unwrap() == expected);
    }
}

#[test]
fn every_layer_encoding_is_decoded() {
    let values = [-1.0, 3.0, -1.0];
    let encodings = [
        (1, [0, 0, 255, 255, 0, 0].to_vec()),
        (
            2,
            values
                .map(|value| f16::from_f32(value).to_le_bytes())
                .concat(),
        ),
        (
            3,
            values
                .map(|value| bf16::from_f32(value).to_le_bytes())
                .concat(),
        ),
        (4, values.map(f32::to_le_bytes).concat()),
    ];
    for (encoding, params) in encodings {
        let network = parse(with_value_biases(encoding, params)).unwrap();
        assert_eq!(network.value.output.biases, values);
    }
}

#[test]
fn files_that_are_no_networks_are_named_for_what_they_are() {
    assert_refused("", "empty");
    assert_refused(zipped(b""), "empty");
    assert_refused("\r\n<!DOCTYPE html><html>404</html>", "HTML");
    assert_refused(zipped(b"<html>"), "HTML");
    assert_refused("version https://git-lfs.github.com/spec/v1\n", "Git LFS");
    assert_refused(*b"PK\x03\x04\x14\x00", "archive");
    assert_refused("404: Not Found", "known format");
    assert_refused(*b"\x08\x07\x12\x03Lc0", "ONNX");

    let folder = tempfile::tempdir().unwrap();
    let message = |path: &std::path::Path| load(path).map(|_| ()).unwrap_err().to_string();
    assert!(message(folder.path()).contains("a folder"));
    assert!(message(&folder.path().join("gone.pb")).contains("gone.pb: there is no such file"));
}

#[test]
fn a_file_cut_anywhere_is_truncated() {
    let (protobuf, text) = (plain_protobuf(), text_network(1).into_bytes());
    for file in [zipped(&protobuf), zipped(&text), protobuf, text] {
        for length in [1, 2, 5, 30, 600, file.len() / 2, file.len() - 6] {
            assert_refused(&file[..length], "truncated");
        }
    }
}

#[test]
fn damage_is_found_and_placed() {
    let mut flipped = zipped(&plain_protobuf());
    let checksum = flipped.len() - 8;
    flipped[checksum] ^= 1;
    assert_refused(flipped, "damaged");
    assert_refused(with_value_biases(1, vec![0; 5]), "damaged");

    let text = text_network(1);
    assert_refused(text.replacen("0.25", "0,25", 1), "\"0,25\" on line 2");
    assert_refused(
        text.replacen("0.25", "nan", 1),
        "line 2 has a weight that is NaN",
    );
    assert_refused(text.replacen("0.25", "1e39", 1), "NaN or infinite");
    assert_refused(text.replacen("0.25 ", "", 1), "1007 weights");
    let not_a_number = [f32::NAN; 3].map(f32::to_le_bytes).concat();
    assert_refused(
        with_value_biases(4, not_a_number),
        "value head has a weight that is NaN",
    );
    assert_refused(with_value_biases(1, vec![0; 8]), "4 biases instead of 3");
    assert_refused(
        edited(|_, weights| weights.residual[1].conv2 = None),
        "block 2 has 0 weights",
    );
}

#[test]
fn other_architectures_are_not_supported() {
    assert_refused(
        edited(|header, _| header.network = 6),
        "attention body without an attention policy",
    );
    assert_refused(edited(|header, _| header.input = 9), "input format 9");
    assert_refused(edited(|header, _| header.value = 3), "value head 3");
    let mut net = Net::decode(&plain_protobuf()[..]).unwrap();
    net.onnx_model = Some(Skipped {});
    assert_refused([protobuf::MAGIC, &net.encode_to_vec()].concat(), "ONNX");
    assert_refused(text_network(1).replacen('2', "3", 1), "version 3");
    assert_refused(edited(|header, _| header.network = 5), "ONNX model");
    assert_refused(
        edited(|_, weights| weights.encoder = vec![Default::default()]),
        "both residual blocks and encoder layers",
    );
}

#[test]
fn absurd_sizes_are_refused() {
    assert_refused(text_network(257), "257 blocks, above the limit of 256");
    let many_blocks = edited(|_, weights| weights.residual = vec![Residual::default(); 300]);
    assert_refused(many_blocks, "300 blocks");
    let wide = edited(|_, weights| {
        let layer = weights.value.as_mut().unwrap().weights.as_mut().unwrap();
        layer.params = vec![0; 2 * 16 * 5000].into();
    });
    assert_refused(
        wide,
        "5000 outputs in the value head, above the limit of 4096",
    );
    let claims_an_exabyte = b"\x52\x80\x80\x80\x80\x80\x80\x80\x80\x10";
    assert_refused([protobuf::MAGIC, claims_an_exabyte].concat(), "truncated");

    assert_refused(zipped(&vec![0; 1 << 20]).repeat(2000), "known format");
}

#[test]
fn random_networks_repeat_and_have_their_shape() {
    let shape = Shape {
        policy: PolicyKind::Attention,
        wdl: false,
        ..Shape::new(12, 3)
    };
    let network = Network::random(shape, 7);
    assert_eq!(network.shape(), shape);
    assert!(network == Network::random(shape, 7) && network != Network::random(shape, 8));
}

#[test]
fn a_deep_random_tower_stays_of_order_one() {
    for (se, activation) in [
        (0, Activation::Relu),
        (8, Activation::Relu),
        (0, Activation::Mish),
        (8, Activation::Mish),
    ] {
        let shape = Shape {
            se,
            activation,
            ..Shape::new(32, 20)
        };
        let network = Network::random(shape, 3);
        let encoder = Encoder {
            format: shape.format,
            fill: HistoryFill::FenOnly,
        };
        for (game, clock) in sample_games(2, 2).iter().zip([0.0, 99.0]) {
            let mut planes: Planes = bytemuck::Zeroable::zeroed();
            encoder.encode(game, &[], &mut planes, &mut Vec::new());
            let features = reference::body(&network, &Planes { clock, ..planes });
            let power = features.iter().map(|x| x * x).sum::<f64>() / features.len() as f64;
            assert!((0.1..5.0).contains(&power.sqrt()), "{power} for {shape:?}");
        }
    }
}

#[test]
fn a_shape_is_channels_by_blocks_within_limits() {
    assert_eq!("256x20".parse::<Shape>().map(|shape| shape.se), Ok(32));
    assert_eq!("256x10x8h".parse(), Ok(Shape::attention(256, 10, 8)));
    for bad in [
        "", "64", "64x", "0x6", "64x0", "-1x2", "2000x1", "8x300", "1024x100", "64x2h", "64x2x0h",
        "64x2x3h", "64x2x2",
    ] {
        assert!(bad.parse::<Shape>().is_err(), "{bad}");
    }
}
