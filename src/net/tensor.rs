//! Weights as a file stores them, decoded on demand.

use half::{bf16, f16};
use prost::bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Encoding {
    /// 65,535 even steps from `low` up.
    Linear16 {
        low: f32,
        range: f32,
    },
    Float16,
    BFloat16,
    Float32,
}

impl Encoding {
    fn bytes(self) -> usize {
        if self == Encoding::Float32 { 4 } else { 2 }
    }
}

/// A row of numbers that shares the bytes of its file, so that a network of hundreds of megabytes
/// is in memory only once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tensor {
    #[serde(serialize_with = "write_bytes", deserialize_with = "read_bytes")]
    bytes: Bytes,
    encoding: Encoding,
    gain: f32,
}

fn write_bytes<S: Serializer>(bytes: &Bytes, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_bytes(bytes)
}

fn read_bytes<'de, D: Deserializer<'de>>(from: D) -> Result<Bytes, D::Error> {
    Vec::<u8>::deserialize(from).map(Bytes::from)
}

impl Tensor {
    /// `None` if the bytes end inside a number.
    pub(super) fn stored(bytes: Bytes, encoding: Encoding) -> Option<Tensor> {
        let is_whole = bytes.len().is_multiple_of(encoding.bytes());
        is_whole.then_some(Tensor {
            bytes,
            encoding,
            gain: 1.0,
        })
    }

    pub fn new(values: &[f32]) -> Tensor {
        let bytes: Vec<_> = values.iter().map(|value| value.to_le_bytes()).collect();
        Tensor {
            bytes: bytes.into_flattened().into(),
            encoding: Encoding::Float32,
            gain: 1.0,
        }
    }

    pub fn count(&self) -> usize {
        self.bytes.len() / self.encoding.bytes()
    }

    pub(super) fn scale(&mut self, factor: f32) {
        self.gain *= factor;
    }

    /// Fills `values` with the numbers from `start` on. It is inlined, so that the CPU backend
    /// gets it in its own instruction set.
    #[inline(always)]
    pub fn decode(&self, start: usize, values: &mut [f32]) {
        match self.encoding {
            // The order of operations is lc0's: the raw clock plane magnifies the last bit.
            Encoding::Linear16 { low, range } => self.decode_with(start, values, |step| {
                f32::from(u16::from_le_bytes(step)) / 65535.0 * range + low
            }),
            Encoding::Float16 => self.decode_with(start, values, |bytes| {
                f16::from_le_bytes(bytes).to_f32_const()
            }),
            Encoding::BFloat16 => {
                self.decode_with(start, values, |bytes| bf16::from_le_bytes(bytes).to_f32())
            }
            Encoding::Float32 => self.decode_with(start, values, f32::from_le_bytes),
        }
    }

    #[inline(always)]
    fn decode_with<const N: usize>(
        &self,
        start: usize,
        values: &mut [f32],
        number: impl Fn([u8; N]) -> f32,
    ) {
        let stored = &self.bytes.as_chunks().0[start..][..values.len()];
        let gain = self.gain;
        for (value, &bytes) in values.iter_mut().zip(stored) {
            *value = number(bytes) * gain;
        }
    }

    /// Where a number is stored, or would be: for prefetching.
    #[inline(always)]
    pub fn address(&self, number: usize) -> *const u8 {
        self.bytes
            .as_ptr()
            .wrapping_add(number * self.encoding.bytes())
    }

    pub fn to_vec(&self) -> Vec<f32> {
        let mut values = vec![0.0; self.count()];
        self.decode(0, &mut values);
        values
    }

    pub(super) fn is_finite(&self) -> bool {
        if let Encoding::Linear16 { low, range } = self.encoding {
            return (low + range).is_finite();
        }
        let mut values = [0.0; 1024];
        (0..self.count()).step_by(values.len()).all(|start| {
            let values = &mut values[..1024.min(self.count() - start)];
            self.decode(start, values);
            values.iter().all(|value| value.is_finite())
        })
    }
}
