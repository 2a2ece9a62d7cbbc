//! Builds a network from lc0's protobuf format.

use half::{bf16, f16};
use prost::Message;
use prost::bytes::Bytes;

use super::error::Problem;
use super::layers::{self, MAX_BLOCKS, StoredConv};
use super::schema::{ConvBlock, Layer, Net, NetworkFormat, Outline, Residual, SeUnit, Weights};
use super::{
    Activation, Block, Conv, Dense, Network, POLICY_PLANES, PolicyHead, PolicyKind, SQUARES,
    ScalarHead, SqueezeExcite,
};
use crate::encode::InputFormat;

/// Field 1, which holds the number `0x1c0`.
pub(super) const MAGIC: &[u8] = b"\x0d\xc0\x01\x00\x00";

const ONNX: Problem = Problem::Architecture("an ONNX model");
const ATTENTION_BODY: Problem = Problem::Architecture("an attention (transformer) body");

pub(super) fn parse(bytes: Vec<u8>) -> Result<Network, Problem> {
    let net: Net = decode(bytes.into())?;
    if net.onnx_model.is_some() {
        return Err(ONNX);
    }
    let format = net.format.unwrap_or_default();
    if format.weights_encoding > 1 {
        return Err(unknown("weights encoding", format.weights_encoding));
    }
    let header = Header::new(format.network_format)?;
    if net.weights.is_empty() {
        return Err(Problem::Truncated);
    }
    let outline: Outline = decode(net.weights.clone())?;
    if !outline.encoder.is_empty() {
        return Err(ATTENTION_BODY);
    }
    if !outline.pol_encoder.is_empty() {
        return Err(Problem::Architecture("a policy head with encoder layers"));
    }
    layers::check_limit("blocks", outline.residual.len(), MAX_BLOCKS)?;
    build(&header, &decode(net.weights)?)
}

fn decode<M: Message + Default>(bytes: Bytes) -> Result<M, Problem> {
    M::decode(bytes).map_err(|error| match error.to_string() {
        // prost tells the kinds of error apart only in their text.
        message if message.contains("buffer underflow") => Problem::Truncated,
        message => Problem::Damaged(message),
    })
}

fn unknown(what: &'static str, code: u64) -> Problem {
    Problem::UnknownCode { what, code }
}

/// What the tensors' lengths do not tell.
struct Header {
    format: InputFormat,
    activation: Activation,
    policy: PolicyKind,
    value_outputs: usize,
    moves_left: bool,
}

impl Header {
    fn new(stored: Option<NetworkFormat>) -> Result<Header, Problem> {
        let stored = stored.unwrap_or(NetworkFormat {
            input: 1,
            network: 1,
            ..NetworkFormat::default()
        });
        let (policy, value) = match stored.network {
            // These predate the choice of heads.
            1 | 2 => (1, 1),
            3 | 4 => (stored.policy, stored.value),
            5 => return Err(ONNX),
            6 | 7 | 134 => return Err(ATTENTION_BODY),
            code => return Err(unknown("network structure", code)),
        };
        Ok(Header {
            format: InputFormat::from_code(stored.input)
                .ok_or(unknown("input format", stored.input))?,
            activation: match stored.default_activation {
                0 => Activation::Relu,
                1 => Activation::Mish,
                code => return Err(unknown("activation", code)),
            },
            policy: match policy {
                1 => PolicyKind::Classical,
                2 => PolicyKind::Convolution,
                3 => PolicyKind::Attention,
                code => return Err(unknown("policy head", code)),
            },
            value_outputs: match value {
                1 => 1,
                2 => 3,
                code => return Err(unknown("value head", code)),
            },
            moves_left: match stored.moves_left {
                0 => false,
                1 => true,
                code => return Err(unknown("moves-left head", code)),
            },
        })
    }
}

fn build(header: &Header, stored: &Weights) -> Result<Network, Problem> {
    let planes = header.format.planes();
    let input = conv("the input layer", &stored.input, planes, None, 3)?;
    let channels = input.outputs;
    let blocks = (1..)
        .zip(&stored.residual)
        .map(|(number, stored)| block(&format!("block {number}"), stored, channels))
        .collect::<Result<_, _>>()?;
    let scalar_head = |name, stored_conv, hidden, output, outputs| {
        let conv = conv(name, stored_conv, channels, None, 1)?;
        let hidden = dense(name, hidden, conv.outputs * SQUARES, None)?;
        let output = dense(name, output, hidden.outputs, Some(outputs))?;
        Ok(ScalarHead {
            conv,
            hidden,
            output,
        })
    };
    let moves_left = || {
        let hidden = [&stored.ip1_mov_w, &stored.ip1_mov_b];
        let output = [&stored.ip2_mov_w, &stored.ip2_mov_b];
        scalar_head("the moves-left head", &stored.moves_left, hidden, output, 1)
    };
    Ok(Network {
        format: header.format,
        activation: header.activation,
        input,
        blocks,
        policy: policy_head(header, stored, channels)?,
        value: scalar_head(
            "the value head",
            &stored.value,
            [&stored.ip1_val_w, &stored.ip1_val_b],
            [&stored.ip2_val_w, &stored.ip2_val_b],
            header.value_outputs,
        )?,
        moves_left: header.moves_left.then(moves_left).transpose()?,
    })
}

fn block(name: &str, stored: &Residual, channels: usize) -> Result<Block, Problem> {
    let se = |unit: &SeUnit| {
        let name = format!("the SE unit of {name}");
        let squeeze = dense(&name, [&unit.w1, &unit.b1], channels, None)?;
        let outputs = Some(2 * channels);
        let excite = dense(&name, [&unit.w2, &unit.b2], squeeze.outputs, outputs)?;
        Ok(SqueezeExcite { squeeze, excite })
    };
    Ok(Block {
        first: conv(name, &stored.conv1, channels, Some(channels), 3)?,
        second: conv(name, &stored.conv2, channels, Some(channels), 3)?,
        se: stored.se.as_ref().map(se).transpose()?,
    })
}

fn policy_head(header: &Header, stored: &Weights, channels: usize) -> Result<PolicyHead, Problem> {
    let name = "the policy head";
    let first_dense = [&stored.ip_pol_w, &stored.ip_pol_b];
    Ok(match header.policy {
        PolicyKind::Classical => {
            let conv = conv(name, &stored.policy, channels, None, 1)?;
            let outputs = Some(header.format.policy_size());
            let dense = dense(name, first_dense, conv.outputs * SQUARES, outputs)?;
            PolicyHead::Classical { conv, dense }
        }
        PolicyKind::Convolution => {
            let hidden = conv(name, &stored.policy1, channels, None, 3)?;
            let output = conv(name, &stored.policy, hidden.outputs, Some(POLICY_PLANES), 3)?;
            PolicyHead::Convolution { hidden, output }
        }
        PolicyKind::Attention => {
            let embedding = dense(name, first_dense, channels, None)?;
            let width = embedding.outputs;
            let query = dense(name, [&stored.ip2_pol_w, &stored.ip2_pol_b], width, None)?;
            let depth = query.outputs;
            PolicyHead::Attention {
                embedding,
                query,
                key: dense(
                    name,
                    [&stored.ip3_pol_w, &stored.ip3_pol_b],
                    width,
                    Some(depth),
                )?,
                promotion: dense(name, [&stored.ip4_pol_w, &None], depth, Some(4))?,
            }
        }
    })
}

fn conv(
    name: &str,
    stored: &Option<ConvBlock>,
    inputs: usize,
    outputs: Option<usize>,
    side: usize,
) -> Result<Conv, Problem> {
    let stored = stored.clone().unwrap_or_default();
    let tensors = StoredConv {
        weights: tensor(&stored.weights)?,
        biases: tensor(&stored.biases)?,
        means: tensor(&stored.bn_means)?,
        variances: tensor(&stored.bn_stddivs)?,
        gammas: tensor(&stored.bn_gammas)?,
        betas: tensor(&stored.bn_betas)?,
    };
    tensors.fold(name, inputs, outputs, side)
}

fn dense(
    name: &str,
    [weights, biases]: [&Option<Layer>; 2],
    inputs: usize,
    outputs: Option<usize>,
) -> Result<Dense, Problem> {
    layers::dense(name, tensor(weights)?, tensor(biases)?, inputs, outputs)
}

fn tensor(layer: &Option<Layer>) -> Result<Vec<f32>, Problem> {
    let Some(layer) = layer else {
        return Ok(Vec::new());
    };
    let (range, params) = (layer.max_val - layer.min_val, &layer.params);
    match layer.encoding {
        // The order of operations is lc0's: the raw clock plane magnifies the last bit.
        0 | 1 => unpack(params, |step| {
            f32::from(u16::from_le_bytes(step)) / 65535.0 * range + layer.min_val
        }),
        2 => unpack(params, |bytes| f16::from_le_bytes(bytes).to_f32()),
        3 => unpack(params, |bytes| bf16::from_le_bytes(bytes).to_f32()),
        4 => unpack(params, f32::from_le_bytes),
        code => Err(unknown("layer encoding", code)),
    }
}

fn unpack<const N: usize>(
    params: &[u8],
    value: impl Fn([u8; N]) -> f32,
) -> Result<Vec<f32>, Problem> {
    match params.as_chunks() {
        (whole, []) => Ok(whole.iter().copied().map(value).collect()),
        _ => Err(Problem::Damaged("a layer ends inside a weight".into())),
    }
}
