//! Writes a network's file: lc0's protobuf, unless it is a hybrid network.

use std::io::Write;
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use super::protobuf::MAGIC;
use super::schema::{
    ConvBlock, EngineVersion, Format, Layer, Net, NetworkFormat, Residual, SeUnit, Weights,
};
use super::{Activation, Bits, Block, Conv, Dense, Network, PolicyHead, PolicyKind, Shape};

/// The steps of LINEAR16, the only encoding that every lc0 reads.
const STEPS: f64 = 65535.0;
/// A tensor that was read from a file lies this close to its steps, and keeps them.
const GRID_SLACK: f64 = 0.02;

#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    #[error(
        "lc0's format cannot hold an lczero version 1 network; use `ouzel fit --teacher` to distil it"
    )]
    LegacyInput,
    #[error("a network with encoder layers is not rewritten; it is in lc0's format already")]
    Encoders,
    #[error(
        "a hybrid network is written neither in lc0's format nor gzipped; name a .safetensors file"
    )]
    Hybrid,
    #[error(
        "only hybrid networks are stored as safetensors or in 8 bits; name a .pb.gz file of 16 bits"
    )]
    NotHybrid,
    #[error("a weight is NaN or infinite")]
    NotFinite,
}

/// How the names of the files that are written end: a hybrid network's, and any other's.
pub const EXTENSIONS: [&str; 2] = ["safetensors", "pb.gz"];

impl Shape {
    /// How the names of such networks' files end.
    pub fn file_extension(&self) -> &'static str {
        EXTENSIONS[usize::from(!self.is_hybrid())]
    }

    /// Refuses a name that promises the other format.
    pub fn check_file_name(&self, path: &Path) -> Result<(), WriteError> {
        let name = path.to_string_lossy().to_ascii_lowercase();
        match self.is_hybrid() {
            true if name.ends_with(".gz") || name.ends_with(".pb") => Err(WriteError::Hybrid),
            false if name.ends_with(".safetensors") => Err(WriteError::NotHybrid),
            _ => Ok(()),
        }
    }
}

impl Network {
    /// The content of a file with the [`Shape::file_extension`].
    pub fn to_file(&self, bits: Bits) -> Result<Vec<u8>, WriteError> {
        if self.shape().is_hybrid() || bits == Bits::Eight {
            self.to_safetensors(bits)
        } else {
            self.to_protobuf()
        }
    }

    /// The content of a `.pb.gz` file. Each tensor is rounded to 16 bits over its own range.
    pub fn to_protobuf(&self) -> Result<Vec<u8>, WriteError> {
        let shape = self.shape();
        if shape.is_hybrid() {
            return Err(WriteError::Hybrid);
        }
        if shape.has_attention_body()
            || matches!(&self.policy, PolicyHead::Attention { encoders, .. } if !encoders.layers.is_empty())
        {
            return Err(WriteError::Encoders);
        }
        let net = Net {
            min_version: Some(oldest_lc0(&shape)),
            format: Some(Format {
                weights_encoding: 1,
                network_format: Some(header(&shape)?),
            }),
            weights: weights(self)?.encode_to_vec().into(),
            onnx_model: None,
        };
        let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
        let written = gzip.write_all(&[MAGIC, &net.encode_to_vec()].concat());
        Ok(written
            .and_then(|()| gzip.finish())
            .expect("writing to memory does not fail"))
    }
}

/// Older engines ignore the codes that they do not know, and would play nonsense.
fn oldest_lc0(shape: &Shape) -> EngineVersion {
    let is_recent = shape.activation == Activation::Mish || shape.policy == PolicyKind::Attention;
    EngineVersion {
        minor: if is_recent { 29 } else { 26 },
        ..EngineVersion::default()
    }
}

fn header(shape: &Shape) -> Result<NetworkFormat, WriteError> {
    let value = if shape.wdl { 2 } else { 1 };
    Ok(NetworkFormat {
        input: shape.format.code().ok_or(WriteError::LegacyInput)?,
        output: value,
        network: if shape.se > 0 { 4 } else { 3 },
        policy: match shape.policy {
            PolicyKind::Classical => 1,
            PolicyKind::Convolution => 2,
            PolicyKind::Attention => 3,
            PolicyKind::FromTo => return Err(WriteError::Hybrid),
        },
        value,
        moves_left: shape.moves_left.into(),
        default_activation: (shape.activation == Activation::Mish).into(),
        ..NetworkFormat::default()
    })
}

fn weights(network: &Network) -> Result<Weights, WriteError> {
    let mut out = Weights {
        input: conv(&network.tower().input)?,
        residual: network
            .tower()
            .blocks
            .iter()
            .map(block)
            .collect::<Result<_, _>>()?,
        value: conv(&network.value.conv)?,
        ..Weights::default()
    };
    (out.ip1_val_w, out.ip1_val_b) = dense(&network.value.hidden)?;
    (out.ip2_val_w, out.ip2_val_b) = dense(&network.value.output)?;
    if let Some(head) = &network.moves_left {
        out.moves_left = conv(&head.conv)?;
        (out.ip1_mov_w, out.ip1_mov_b) = dense(&head.hidden)?;
        (out.ip2_mov_w, out.ip2_mov_b) = dense(&head.output)?;
    }
    match &network.policy {
        PolicyHead::Classical {
            conv: planes,
            dense: output,
        } => {
            out.policy = conv(planes)?;
            (out.ip_pol_w, out.ip_pol_b) = dense(output)?;
        }
        PolicyHead::FromTo(_) => return Err(WriteError::Hybrid),
        PolicyHead::Convolution { hidden, output } => {
            out.policy1 = conv(hidden)?;
            out.policy = conv(output)?;
        }
        PolicyHead::Attention {
            embedding,
            query,
            key,
            promotion,
            ..
        } => {
            (out.ip_pol_w, out.ip_pol_b) = dense(embedding)?;
            (out.ip2_pol_w, out.ip2_pol_b) = dense(query)?;
            (out.ip3_pol_w, out.ip3_pol_b) = dense(key)?;
            out.ip4_pol_w = layer(&promotion.weights)?;
        }
    }
    Ok(out)
}

fn block(block: &Block) -> Result<Residual, WriteError> {
    let se = block.se.as_ref().map(|unit| {
        let ((w1, b1), (w2, b2)) = (dense(&unit.squeeze)?, dense(&unit.excite)?);
        Ok(SeUnit { w1, b1, w2, b2 })
    });
    Ok(Residual {
        conv1: conv(&block.first)?,
        conv2: conv(&block.second)?,
        se: se.transpose()?,
    })
}

fn conv(conv: &Conv) -> Result<Option<ConvBlock>, WriteError> {
    Ok(Some(ConvBlock {
        weights: layer(&conv.weights)?,
        biases: layer(&conv.biases)?,
        ..ConvBlock::default()
    }))
}

fn dense(dense: &Dense) -> Result<(Option<Layer>, Option<Layer>), WriteError> {
    Ok((layer(&dense.weights)?, layer(&dense.biases)?))
}

fn layer(values: &[f32]) -> Result<Option<Layer>, WriteError> {
    let low = values.iter().copied().fold(f32::MAX, f32::min);
    let high = values.iter().copied().fold(f32::MIN, f32::max);
    let (mut low, mut step) = (f64::from(low), f64::from(high - low) / STEPS);
    if !step.is_finite() || values.iter().any(|value| value.is_nan()) {
        return Err(WriteError::NotFinite);
    }
    let is_on_grid = |&value: &f32| {
        let level = (f64::from(value) - low) / step;
        (level - level.round()).abs() < GRID_SLACK
    };
    if low < 0.0 && high > 0.0 && !values.iter().all(is_on_grid) {
        // One step is spent on putting zero on the grid, so that unused planes stay unused.
        step *= STEPS / (STEPS - 1.0);
        low = (low / step).floor() * step;
    }
    let level = |&value: &f32| ((f64::from(value) - low) / step).round() as u16;
    Ok(Some(Layer {
        min_val: low as f32,
        max_val: (low + STEPS * step) as f32,
        params: values
            .iter()
            .map(level)
            .flat_map(u16::to_le_bytes)
            .collect(),
        encoding: 0,
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::net::NetFile;

    fn rewritten(network: &Network) -> Network {
        NetFile::new("written", network.to_protobuf().unwrap())
            .parse()
            .unwrap()
    }

    #[test]
    fn weights_come_back_within_half_a_step_and_zeros_as_zeros() {
        let mut network = Network::random(Shape::new(8, 2), 1);
        network.tower_mut().input.weights[..100].fill(0.0);
        network.tower_mut().blocks[0].second.weights.fill(0.0);
        let read = rewritten(&network);
        assert_eq!(read.shape(), network.shape());
        assert_eq!(
            read.tower().blocks[0].second.weights,
            network.tower().blocks[0].second.weights
        );
        assert_eq!(
            read.moves_left.as_ref().unwrap().output.biases,
            network.moves_left.as_ref().unwrap().output.biases
        );
        let largest = network
            .tower()
            .input
            .weights
            .iter()
            .copied()
            .fold(0.0, f32::max);
        for (read, written) in read
            .tower()
            .input
            .weights
            .iter()
            .zip(&network.tower().input.weights)
        {
            let bound = if *written == 0.0 { 3e-7 } else { 1.6e-5 };
            assert!(
                (read - written).abs() <= bound * largest,
                "{written} became {read}"
            );
        }
    }

    #[test]
    fn unused_planes_stay_unused_though_their_zeros_come_back_inexact() {
        let mut inexact = 0;
        for seed in 0..16 {
            let mut network = Network::random(Shape::new(4, 1), seed);
            for filters in network.tower_mut().input.weights.chunks_mut(112 * 9) {
                filters[26 * 9..104 * 9].fill(0.0);
            }
            let read = rewritten(&network);
            let expected: Vec<_> = (0..26).chain(104..112).collect();
            assert_eq!(read.tower().live_planes(), expected);
            inexact += usize::from(read.tower().input.weights[26 * 9] != 0.0);
        }
        assert!(inexact > 0);
    }

    #[test]
    fn a_network_that_was_read_is_written_without_loss() {
        let network = rewritten(&Network::random(Shape::new(8, 1), 1));
        let mut pairs = rewritten(&network)
            .value
            .hidden
            .weights
            .into_iter()
            .zip(&network.value.hidden.weights);
        assert!(pairs.all(|(again, once)| (again - once).abs() < 1e-7));
    }

    #[test]
    fn weights_that_are_not_finite_are_refused() {
        for bad in [f32::NAN, f32::INFINITY] {
            let mut network = Network::random(Shape::new(8, 1), 1);
            network.value.hidden.weights[3] = bad;
            assert!(matches!(network.to_protobuf(), Err(WriteError::NotFinite)));
        }
    }
}
