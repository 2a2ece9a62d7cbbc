//! Builds a network from lc0's protobuf format.

mod attention;
#[cfg(test)]
mod tests;

use prost::Message;
use prost::bytes::Bytes;

use super::error::Problem;
use super::layers::{self, MAX_BLOCKS, StoredConv};
use super::schema::{self, ConvBlock, Layer, Net, NetworkFormat, Outline, SeUnit, Weights};
use super::tensor::Encoding;
use super::{
    Activation, Block, Body, Conv, Dense, Function, HeadNames, Heads, Network, POLICY_PLANES,
    PolicyHead, PolicyKind, Residual, SQUARES, ScalarHead, SqueezeExcite, Tensor,
};
use crate::encode::InputFormat;

/// Field 1, which holds the number `0x1c0`.
pub(super) const MAGIC: &[u8] = b"\x0d\xc0\x01\x00\x00";

/// The latest version of lc0 whose networks are known. A later one may have fields that would be
/// passed over here, and so play wrongly.
const KNOWN_LC0: (u64, u64) = (0, 33);
/// lc0 takes this for any version.
const ANY_LC0: (u64, u64, u64) = (97, 98, 99);

pub(super) fn parse(bytes: Vec<u8>, heads: Heads) -> Result<(Network, HeadNames), Problem> {
    let net: Net = decode(bytes.into())?;
    if net.onnx_model.is_some() {
        return Err(Problem::Onnx);
    }
    if let Some(needed) = net.min_version
        && (needed.major, needed.minor) > KNOWN_LC0
        && (needed.major, needed.minor, needed.patch) != ANY_LC0
    {
        return Err(Problem::TooNew(needed.major, needed.minor));
    }
    let format = net.format.unwrap_or_default();
    if format.weights_encoding > 1 {
        return Err(unknown("weights encoding", format.weights_encoding));
    }
    let stored_header = format.network_format.unwrap_or(NetworkFormat {
        input: 1,
        network: 1,
        ..NetworkFormat::default()
    });
    if stored_header.network == 5 {
        return Err(Problem::Onnx);
    }
    if net.weights.is_empty() {
        return Err(Problem::Truncated);
    }
    let outline: Outline = decode(net.weights.clone())?;
    layers::check_limit("blocks", outline.residual.len(), MAX_BLOCKS)?;
    let encoders = outline.encoder.len().max(outline.pol_encoder.len());
    layers::check_limit("encoder layers", encoders, MAX_BLOCKS)?;
    if !outline.residual.is_empty() && !outline.encoder.is_empty() {
        let what = "a body with both residual blocks and encoder layers";
        return Err(Problem::Architecture(what));
    }
    let stored = decode(net.weights)?;
    let header = Header::new(corrected(stored_header, &stored))?;
    let names = attention::head_names(&header, &stored);
    names.check(heads)?;
    let build = if header.attention_body {
        attention_network
    } else {
        residual_network
    };
    Ok((build(&header, &stored, heads)?, names))
}

/// Published attention networks have headers from before the codes that describe them.
fn corrected(mut header: NetworkFormat, stored: &Weights) -> NetworkFormat {
    if header.network == 4 && !stored.encoder.is_empty() {
        header.network = 6;
        if stored.smolgen_w.is_some() {
            (header.ffn_activation, header.smolgen_activation) = (8, 7);
        }
    }
    if header.network == 6 && stored.value_heads.is_some() && stored.policy_heads.is_some() {
        header.input_embedding = 2;
    }
    header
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
    attention_body: bool,
    learned_position: bool,
    smolgen: Function,
    feed_forward: Function,
}

impl Header {
    fn new(stored: NetworkFormat) -> Result<Header, Problem> {
        let (policy, value, attention_body) = match stored.network {
            // These predate the choice of heads.
            1 | 2 => (1, 1, false),
            3 | 4 => (stored.policy, stored.value, false),
            6 | 7 | 134 => (stored.policy, stored.value, true),
            code => return Err(unknown("network structure", code)),
        };
        if attention_body && policy != 3 {
            let what = "an attention body without an attention policy";
            return Err(Problem::Architecture(what));
        }
        let activation = match stored.default_activation {
            0 => Activation::Relu,
            1 => Activation::Mish,
            code => return Err(unknown("activation", code)),
        };
        let function = |code| match code {
            _ if !attention_body => Ok(activation.into()),
            0 => Ok(activation.into()),
            1 => Ok(Function::Mish),
            2 => Ok(Function::Relu),
            3 => Ok(Function::Linear),
            4 => Ok(Function::Tanh),
            5 => Ok(Function::Sigmoid),
            6 => Ok(Function::Selu),
            7 => Ok(Function::Swish),
            8 => Ok(Function::ReluSquared),
            code => Err(unknown("activation", code)),
        };
        Ok(Header {
            format: InputFormat::from_code(stored.input)
                .ok_or(unknown("input format", stored.input))?,
            activation,
            attention_body,
            learned_position: match stored.input_embedding {
                code @ 3.. if attention_body => return Err(unknown("input embedding", code)),
                code => code == 2,
            },
            smolgen: function(stored.smolgen_activation)?,
            feed_forward: function(stored.ffn_activation)?,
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

    fn has_attention_policy(&self) -> bool {
        self.policy == PolicyKind::Attention
    }
}

fn attention_network(header: &Header, stored: &Weights, heads: Heads) -> Result<Network, Problem> {
    let body = attention::body(header, stored)?;
    let channels = body.embedding.outputs;
    let moves_left = || attention::moves_left_head(stored, channels);
    Ok(Network {
        format: header.format,
        activation: header.activation,
        body: Body::Attention(Box::new(body)),
        policy: attention::policy_head(header, stored, heads, channels)?,
        value: attention::value_head(header, stored, heads, channels)?,
        moves_left: header.moves_left.then(moves_left).transpose()?,
    })
}

fn residual_network(header: &Header, stored: &Weights, heads: Heads) -> Result<Network, Problem> {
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
        body: Body::Residual(Residual { input, blocks }),
        policy: policy_head(header, stored, heads, channels)?,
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

fn block(name: &str, stored: &schema::Residual, channels: usize) -> Result<Block, Problem> {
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

fn policy_head(
    header: &Header,
    stored: &Weights,
    heads: Heads,
    channels: usize,
) -> Result<PolicyHead, Problem> {
    let name = "the policy head";
    Ok(match header.policy {
        PolicyKind::FromTo => unreachable!("lc0 has no code for this head"),
        PolicyKind::Classical => {
            let conv = conv(name, &stored.policy, channels, None, 1)?;
            let outputs = Some(header.format.policy_size());
            let pair = [&stored.ip_pol_w, &stored.ip_pol_b];
            let dense = dense(name, pair, conv.outputs * SQUARES, outputs)?;
            PolicyHead::Classical { conv, dense }
        }
        PolicyKind::Convolution => {
            let hidden = conv(name, &stored.policy1, channels, None, 3)?;
            let output = conv(name, &stored.policy, hidden.outputs, Some(POLICY_PLANES), 3)?;
            PolicyHead::Convolution { hidden, output }
        }
        PolicyKind::Attention => attention::policy_head(header, stored, heads, channels)?,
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
    Ok(stored_tensor(layer)?.to_vec())
}

/// An absent tensor is empty.
fn stored_tensor(layer: &Option<Layer>) -> Result<Tensor, Problem> {
    let layer = layer.clone().unwrap_or_default();
    let encoding = match layer.encoding {
        0 | 1 => Encoding::Linear16 {
            low: layer.min_val,
            range: layer.max_val - layer.min_val,
        },
        2 => Encoding::Float16,
        3 => Encoding::BFloat16,
        4 => Encoding::Float32,
        code => return Err(unknown("layer encoding", code)),
    };
    Tensor::stored(layer.params, encoding)
        .ok_or_else(|| Problem::Damaged("a layer ends inside a weight".into()))
}
