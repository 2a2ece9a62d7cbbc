//! The file of a hybrid network: safetensors, with the architecture in its metadata.

use std::collections::HashMap;

use half::{bf16, f16};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensorError, SafeTensors};
use serde::{Deserialize, Serialize};

use super::error::Problem;
use super::int8::{int8_scales, largest_magnitude, to_int8};
use super::layers::check_finite;
use super::write::WriteError;
use super::{HeadSize, NamedTensor, Network, Shape};

/// The metadata's only entry, so that equal networks give equal files.
const KEY: &str = "ouzel.network";
const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
struct ArchitectureRecord {
    version: u64,
    /// As [`Shape`] writes it.
    #[serde(default)]
    shape: String,
}

/// How a file stores its matrices and filters. Biases keep 32 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bits {
    /// Integers, with a scale for each output in the tensor `NAME.scale`.
    Eight,
    /// fp16.
    Sixteen,
}

/// A file starts with the length of its header, and then the header's JSON object.
pub fn has_safetensors_header(head: &[u8]) -> bool {
    matches!(head, [_, _, _, _, 0, 0, 0, 0, b'{', ..])
}

pub(super) fn parse(bytes: &[u8]) -> Result<Network, Problem> {
    let explain = |error| match error {
        SafeTensorError::InvalidHeaderLength | SafeTensorError::MetadataIncompleteBuffer => {
            Problem::Truncated
        }
        other => Problem::Damaged(other.to_string()),
    };
    let (_, header) = SafeTensors::read_metadata(bytes).map_err(explain)?;
    let description = header.metadata().as_ref().and_then(|all| all.get(KEY));
    let description: ArchitectureRecord =
        serde_json::from_str(description.ok_or(Problem::OtherTensors)?)
            .map_err(|error| Problem::Damaged(format!("its description: {error}")))?;
    if description.version != VERSION {
        return Err(Problem::UnknownCode {
            what: "version",
            code: description.version,
        });
    }
    let shape = Shape::parse_hybrid(&description.shape).map_err(Problem::Shape)?;

    let file = SafeTensors::deserialize(bytes).map_err(explain)?;
    let mut used = 0;
    let mut read = |name: &str, dimensions: &[usize]| {
        used += 1;
        let absent = |_| Problem::Sizes(format!("it has no tensor {name}"));
        let tensor = file.tensor(name).map_err(absent)?;
        if tensor.shape() != dimensions {
            let found = tensor.shape();
            let cause = format!("{name} is {found:?} instead of {dimensions:?}");
            return Err(Problem::Sizes(cause));
        }
        Ok((decode(&tensor)?, tensor.dtype()))
    };
    let network = Network::from_named_tensors(shape, HeadSize::STANDARD, |name, dimensions| {
        let (mut values, dtype) = read(name, dimensions)?;
        if dtype == Dtype::I8 {
            let (scales, _) = read(&format!("{name}.scale"), &dimensions[..1])?;
            let row = values.len() / scales.len();
            for (row, scale) in values.chunks_mut(row).zip(scales) {
                row.iter_mut().for_each(|value| *value *= scale);
            }
        }
        check_finite(name, &values).map(|()| values)
    })?;
    match file.len() - used {
        0 => Ok(network),
        extra => Err(Problem::Sizes(format!(
            "{extra} of its tensors have no place in a {shape} network"
        ))),
    }
}

fn decode(tensor: &TensorView) -> Result<Vec<f32>, Problem> {
    fn numbers<const N: usize>(bytes: &[u8], number: impl Fn([u8; N]) -> f32) -> Vec<f32> {
        bytes.as_chunks().0.iter().copied().map(number).collect()
    }
    let bytes = tensor.data();
    Ok(match tensor.dtype() {
        Dtype::I8 => numbers(bytes, |byte| i8::from_le_bytes(byte).into()),
        Dtype::F16 => numbers(bytes, |bytes| f16::from_le_bytes(bytes).into()),
        Dtype::BF16 => numbers(bytes, |bytes| bf16::from_le_bytes(bytes).into()),
        Dtype::F32 => numbers(bytes, f32::from_le_bytes),
        _ => {
            return Err(Problem::Architecture(
                "a tensor type other than I8, F16, BF16 and F32",
            ));
        }
    })
}

/// A tensor's name, type, dimensions and bytes.
type Stored = (String, Dtype, Vec<usize>, Vec<u8>);

fn encode(tensor: NamedTensor, bits: Bits) -> Vec<Stored> {
    let NamedTensor {
        name,
        dimensions,
        values,
    } = tensor;
    let floats = |values: &[f32]| values.iter().flat_map(|v| v.to_le_bytes()).collect();
    if !name.ends_with(".weight") || largest_magnitude(values) > f16::MAX.into() {
        return vec![(name, Dtype::F32, dimensions, floats(values))];
    }
    if bits == Bits::Sixteen {
        let bytes = values.iter().flat_map(|&v| f16::from_f32(v).to_le_bytes());
        return vec![(name, Dtype::F16, dimensions, bytes.collect())];
    }
    let rows = values.chunks(values.len() / dimensions[0]);
    let scales = int8_scales(values, dimensions[0]);
    let steps = rows
        .zip(&scales)
        .flat_map(|(row, &scale)| row.iter().map(move |&v| to_int8(v, scale) as u8));
    let scale_name = format!("{name}.scale");
    vec![
        (scale_name, Dtype::F32, vec![scales.len()], floats(&scales)),
        (name, Dtype::I8, dimensions, steps.collect()),
    ]
}

impl Network {
    /// The content of a `.safetensors` file.
    pub fn to_safetensors(&self, bits: Bits) -> Result<Vec<u8>, WriteError> {
        let shape = self.shape();
        if !shape.is_hybrid() {
            return Err(WriteError::NotHybrid);
        }
        let tensors = self.named_tensors();
        let mut values = tensors.iter().flat_map(|tensor| tensor.values);
        if !values.all(|value| value.is_finite()) {
            return Err(WriteError::NotFinite);
        }
        let stored = tensors.into_iter().flat_map(|tensor| encode(tensor, bits));
        let stored: Vec<Stored> = stored.collect();
        let views = stored.iter().map(|(name, dtype, dimensions, bytes)| {
            let view = TensorView::new(*dtype, dimensions.clone(), bytes);
            (name, view.expect("a layer's sizes agree"))
        });
        let description = ArchitectureRecord {
            version: VERSION,
            shape: shape.to_string(),
        };
        let description = serde_json::to_string(&description).expect("it is plain data");
        let metadata = HashMap::from([(KEY.to_owned(), description)]);
        Ok(safetensors::serialize(views, Some(metadata)).expect("the header is short"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::net::NetFile;
    use crate::net::samples::zipped;

    fn network() -> Network {
        Network::random("12-rer-3h".parse().unwrap(), 1)
    }

    fn load(bytes: Vec<u8>) -> Result<Network, String> {
        let parsed = NetFile::new("net", bytes).parse();
        parsed.map_err(|error| error.to_string())
    }

    fn replaced(bytes: &[u8], old: &str, new: &str) -> Vec<u8> {
        let at = bytes.windows(old.len()).position(|it| it == old.as_bytes());
        let mut bytes = bytes.to_vec();
        bytes[at.unwrap()..][..old.len()].copy_from_slice(new.as_bytes());
        bytes
    }

    #[test]
    fn a_network_comes_back_to_within_its_rounding() {
        let network = network();
        for (bits, step) in [(Bits::Eight, 1.0 / 253.0), (Bits::Sixteen, 1.0 / 2048.0)] {
            let bytes = network.to_safetensors(bits).unwrap();
            let read = load(zipped(&bytes)).unwrap();
            assert_eq!(read.shape(), network.shape());
            for (got, want) in read.named_tensors().iter().zip(network.named_tensors()) {
                let peak = want.values.iter().fold(0.0, |peak, v| v.abs().max(peak));
                let mut errors = got.values.iter().zip(want.values).map(|(a, b)| a - b);
                assert!(
                    errors.all(|error| error.abs() <= step * peak),
                    "{}",
                    got.name
                );
            }
        }
    }

    #[test]
    fn a_faulty_file_is_refused_with_the_cause() {
        let bytes = network().to_safetensors(Bits::Sixteen).unwrap();
        let mut infinite = bytes.clone();
        *infinite.last_chunk_mut().unwrap() = f16::INFINITY.to_le_bytes();
        for (bytes, cause) in [
            (bytes[..100].to_vec(), "truncated"),
            (bytes[..bytes.len() - 1].to_vec(), "truncated"),
            (infinite, "NaN or infinite"),
            (replaced(&bytes, KEY, "other.network"), "no description"),
            (replaced(&bytes, r#"\":1,"#, r#"\":2,"#), "version 2 is not"),
            (replaced(&bytes, "12-rer", "12-rxr"), "each `r` for a"),
            (replaced(&bytes, "12-rer", "9999-e"), "1 to 1024 channels"),
            (
                replaced(&bytes, "12-rer", "12-ree"),
                "no tensor layers.2.qkv",
            ),
            (
                replaced(&bytes, "12-rer", "012-re"),
                "8 of its tensors have",
            ),
            (
                replaced(&bytes, "12-rer", "15-rer"),
                "stem.weight is [12, 64",
            ),
        ] {
            let error = load(bytes).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn shapes_are_written_as_they_are_read() {
        for (text, written) in [
            ("64-rrerere", "64-rrerere-4h"),
            ("192-e", "192-e-6h"),
            ("40-er", "40-er-2h"),
            ("8-rr-2h", "8-rr"),
        ] {
            let shape: Shape = text.parse().unwrap();
            assert_eq!(shape.to_string(), written);
            assert_eq!(Network::random(shape, 0).shape(), shape);
        }
        let deep = |letter: &str| format!("1024-{}", letter.repeat(40)).parse::<Shape>();
        assert!(deep("e").is_ok() && deep("r").unwrap_err().contains("400 million"));
        for text in ["64-", "64-re-5h", "0-r", "64-re-4", "-64"] {
            assert!(text.parse::<Shape>().is_err(), "{text}");
        }
    }
}
