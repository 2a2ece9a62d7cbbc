//! Builds attention bodies, encoder layers and the heads that go with them.

use prost::bytes::Bytes;

use super::{Header, decode, dense, stored_tensor, tensor};
use crate::net::error::Problem;
use crate::net::layers::{MAX_BLOCKS, MAX_HEADS, check_limit, count_outputs, per_output};
use crate::net::schema::{self, Ffn, PolicyOutline, Weights};
use crate::net::{
    Conv, Dense, EncoderLayer, Encoders, FeedForward, Function, Gates, HeadNames, Heads, Layer,
    Norm, PIECE_PLANES, PolicyHead, SQUARES, ScalarHead, Smolgen, Transformer, ValueName,
};

type Result<T> = std::result::Result<T, Problem>;

/// Weights and biases, or scales and offsets.
type Pair<'a> = [&'a Option<schema::Layer>; 2];

/// The two epsilons of layer norms.
const FINE: f32 = 1e-6;
const COARSE: f32 = 1e-3;

/// What all encoder layers of a stack have in common.
struct StackConfig {
    width: usize,
    /// DeepNorm's factor of a branch.
    alpha: f32,
    epsilon: f32,
    feed_forward: Function,
    smolgen: Function,
}

pub fn body(header: &Header, stored: &Weights) -> Result<Transformer> {
    let name = "the embedding";
    let is_learned = header.learned_position;
    if stored.encoder.is_empty() {
        return Err(Problem::Sizes("it has no encoder layer".into()));
    }
    let position = is_learned.then(|| {
        let pair = [&stored.ip_emb_preproc_w, &stored.ip_emb_preproc_b];
        grouped(
            name,
            pair,
            PIECE_PLANES * SQUARES,
            SQUARES,
            Function::Linear,
        )
    });
    let position = position.transpose()?;
    let code = position
        .as_ref()
        .map_or(SQUARES, |layer| layer.outputs / SQUARES);
    let pair = [&stored.ip_emb_w, &stored.ip_emb_b];
    let inputs = header.format.planes() + code;
    let embedding = layer(name, pair, inputs, None, header.activation.into())?;
    let stack = StackConfig {
        width: embedding.outputs,
        alpha: (2.0 * stored.encoder.len() as f32).powf(-0.25),
        epsilon: if is_learned { COARSE } else { FINE },
        feed_forward: header.feed_forward,
        smolgen: header.smolgen,
    };
    let first_norm = || {
        let pair = [&stored.ip_emb_ln_gammas, &stored.ip_emb_ln_betas];
        norm(name, pair, stack.width, COARSE)
    };
    let first_feed_forward = || {
        let pair = [&stored.ip_emb_ffn_ln_gammas, &stored.ip_emb_ffn_ln_betas];
        feed_forward(name, &stored.ip_emb_ffn, pair, &stack)
    };
    Ok(Transformer {
        position,
        embedding,
        norm: is_learned.then(first_norm).transpose()?,
        gates: gates(stored, stack.width)?,
        feed_forward: is_learned.then(first_feed_forward).transpose()?,
        encoders: encoders(
            "",
            &stored.encoder,
            stored.headcount,
            &stored.smolgen_w,
            &stack,
        )?,
    })
}

fn gates(stored: &Weights, width: usize) -> Result<Option<Gates>> {
    let (factors, terms) = (tensor(&stored.ip_mult_gate)?, tensor(&stored.ip_add_gate)?);
    if factors.is_empty() || terms.is_empty() {
        return Ok(None);
    }
    let checked = |values| per_output("the embedding", "gates", values, width * SQUARES, None);
    Ok(Some(Gates {
        factors: checked(factors)?,
        terms: checked(terms)?,
    }))
}

/// `place` ends each layer's name.
fn encoders(
    place: &str,
    stored: &[schema::EncoderLayer],
    heads: u64,
    generator: &Option<schema::Layer>,
    stack: &StackConfig,
) -> Result<Encoders> {
    if stored.is_empty() {
        return Ok(Encoders::default());
    }
    let heads = usize::try_from(heads).unwrap_or(usize::MAX);
    check_limit("attention heads", heads, MAX_HEADS)?;
    let build =
        |(number, stored)| encoder(&format!("encoder {number}{place}"), stored, heads, stack);
    let layers: Vec<_> = (1..).zip(stored).map(build).collect::<Result<_>>()?;
    // The layers share the generator, so it must fit each of them.
    let mut shared = None;
    for smolgen in layers.iter().flat_map(|layer| &layer.smolgen) {
        let name = "smolgen's shared layer";
        let code = smolgen.stages[1].0.outputs / heads;
        let outputs = Some(SQUARES * SQUARES);
        shared = Some(layer(
            name,
            [generator, &None],
            code,
            outputs,
            Function::Linear,
        )?);
    }
    Ok(Encoders {
        layers,
        heads,
        generator: shared,
    })
}

fn encoder(
    name: &str,
    stored: &schema::EncoderLayer,
    heads: usize,
    stack: &StackConfig,
) -> Result<EncoderLayer> {
    let mha = stored.mha.clone().unwrap_or_default();
    if [&mha.rpe_q, &mha.rpe_k, &mha.rpe_v]
        .iter()
        .any(|table| table.is_some())
    {
        return Err(Problem::Architecture("relative position encoding"));
    }
    let linear = |pair, inputs, outputs| layer(name, pair, inputs, outputs, Function::Linear);
    let query = linear([&mha.q_w, &mha.q_b], stack.width, None)?;
    let depth = query.outputs;
    if !depth.is_multiple_of(heads) {
        return Err(Problem::Sizes(format!(
            "{name} cannot share {depth} channels among {heads} heads"
        )));
    }
    let smolgen = |stored| smolgen(&format!("the smolgen of {name}"), stored, heads, stack);
    let norms = [
        [&stored.ln1_gammas, &stored.ln1_betas],
        [&stored.ln2_gammas, &stored.ln2_betas],
    ];
    Ok(EncoderLayer {
        query: query.scaled(((depth / heads) as f32).sqrt().recip()),
        key: linear([&mha.k_w, &mha.k_b], stack.width, Some(depth))?,
        value: linear([&mha.v_w, &mha.v_b], stack.width, Some(depth))?,
        smolgen: mha.smolgen.as_ref().map(smolgen).transpose()?,
        output: linear([&mha.dense_w, &mha.dense_b], depth, Some(stack.width))?.scaled(stack.alpha),
        norm: norm(name, norms[0], stack.width, stack.epsilon)?,
        feed_forward: feed_forward(name, &stored.ffn, norms[1], stack)?,
    })
}

fn smolgen(
    name: &str,
    stored: &schema::Smolgen,
    heads: usize,
    stack: &StackConfig,
) -> Result<Smolgen> {
    let compress = layer(
        name,
        [&stored.compress, &None],
        stack.width,
        None,
        Function::Linear,
    )?;
    let stage = |weights, inputs, groups, scales| {
        let layer = grouped(name, weights, inputs, groups, stack.smolgen)?;
        let norm = norm(name, scales, layer.outputs, COARSE)?;
        Ok((layer, norm))
    };
    let first = stage(
        [&stored.dense1_w, &stored.dense1_b],
        SQUARES * compress.outputs,
        1,
        [&stored.ln1_gammas, &stored.ln1_betas],
    )?;
    let second = stage(
        [&stored.dense2_w, &stored.dense2_b],
        first.0.outputs,
        heads,
        [&stored.ln2_gammas, &stored.ln2_betas],
    )?;
    Ok(Smolgen {
        compress,
        stages: [first, second],
    })
}

fn feed_forward(
    name: &str,
    stored: &Option<Ffn>,
    scales: Pair,
    stack: &StackConfig,
) -> Result<FeedForward> {
    let stored = stored.clone().unwrap_or_default();
    let first = [&stored.dense1_w, &stored.dense1_b];
    let second = [&stored.dense2_w, &stored.dense2_b];
    let hidden = layer(name, first, stack.width, None, stack.feed_forward)?;
    let output = layer(
        name,
        second,
        hidden.outputs,
        Some(stack.width),
        Function::Linear,
    )?;
    Ok(FeedForward {
        hidden,
        output: output.scaled(stack.alpha),
        norm: norm(name, scales, stack.width, stack.epsilon)?,
    })
}

fn norm(name: &str, [scales, offsets]: Pair, width: usize, epsilon: f32) -> Result<Norm> {
    Ok(Norm {
        scales: per_output(name, "layer-norm scales", tensor(scales)?, width, None)?,
        offsets: per_output(name, "layer-norm offsets", tensor(offsets)?, width, None)?,
        epsilon,
    })
}

/// `outputs` is given where the architecture fixes it. Absent biases are zero.
fn layer(
    name: &str,
    [weights, biases]: Pair,
    inputs: usize,
    outputs: Option<usize>,
    function: Function,
) -> Result<Layer> {
    let weights = stored_tensor(weights)?;
    let outputs = count_outputs(name, weights.count(), inputs, outputs)?;
    if !weights.is_finite() {
        return Err(Problem::NotFinite(name.into()));
    }
    Ok(Layer {
        inputs,
        outputs,
        weights,
        biases: per_output(name, "biases", tensor(biases)?, outputs, Some(0.0))?,
        function,
    })
}

/// A layer with equally many outputs for each of `groups` squares or heads.
fn grouped(
    name: &str,
    pair: Pair,
    inputs: usize,
    groups: usize,
    function: Function,
) -> Result<Layer> {
    let each = count_outputs(name, stored_tensor(pair[0])?.count(), inputs * groups, None)?;
    layer(name, pair, inputs, Some(groups * each), function)
}

/// The heads that a file holds. An empty message is no head.
pub fn head_names(header: &Header, stored: &Weights) -> HeadNames {
    let mut names = HeadNames::single();
    if let Some(heads) = stored
        .policy_heads
        .as_ref()
        .filter(|_| header.has_attention_policy())
    {
        let present = Heads::POLICIES.iter().zip(heads.all());
        names.policies = present
            .filter_map(|(&(name, _), head)| (!head.is_empty()).then_some(name))
            .collect();
    }
    if let Some(heads) = stored
        .value_heads
        .as_ref()
        .filter(|_| header.attention_body)
    {
        let present = Heads::VALUES.iter().zip(heads.all());
        names.values = present
            .filter_map(|(&(name, _), head)| (!head.is_empty()).then_some(name))
            .collect();
    }
    names
}

/// The chosen policy head, wherever its tensors are.
fn stored_policy(stored: &Weights, heads: Heads) -> Result<schema::PolicyHead> {
    let Some(several) = &stored.policy_heads else {
        return Ok(schema::PolicyHead {
            ip_pol_w: stored.ip_pol_w.clone(),
            ip_pol_b: stored.ip_pol_b.clone(),
            ip2_pol_w: stored.ip2_pol_w.clone(),
            ip2_pol_b: stored.ip2_pol_b.clone(),
            ip3_pol_w: stored.ip3_pol_w.clone(),
            ip3_pol_b: stored.ip3_pol_b.clone(),
            ip4_pol_w: stored.ip4_pol_w.clone(),
            pol_encoder: stored.pol_encoder.clone(),
            pol_headcount: stored.pol_headcount,
        });
    };
    let bytes: &Bytes = several.all()[heads.policy as usize];
    let outline: PolicyOutline = decode(bytes.clone())?;
    check_limit("encoder layers", outline.pol_encoder.len(), MAX_BLOCKS)?;
    let mut head: schema::PolicyHead = decode(bytes.clone())?;
    for (weights, biases) in [
        (&several.ip_pol_w, &several.ip_pol_b),
        (&stored.ip_pol_w, &stored.ip_pol_b),
    ] {
        if head
            .ip_pol_w
            .as_ref()
            .is_none_or(|own| own.params.is_empty())
        {
            (head.ip_pol_w, head.ip_pol_b) = (weights.clone(), biases.clone());
        }
    }
    Ok(head)
}

pub fn policy_head(
    header: &Header,
    stored: &Weights,
    heads: Heads,
    channels: usize,
) -> Result<PolicyHead> {
    let name = "the policy head";
    let head = stored_policy(stored, heads)?;
    let embedding = dense(name, [&head.ip_pol_w, &head.ip_pol_b], channels, None)?;
    let width = embedding.outputs;
    let query = dense(name, [&head.ip2_pol_w, &head.ip2_pol_b], width, None)?;
    let depth = query.outputs;
    let (function, feed_forward) = if header.attention_body {
        (header.activation.into(), header.feed_forward)
    } else {
        (Function::Selu, Function::Selu)
    };
    let stack = StackConfig {
        width,
        alpha: 1.0,
        epsilon: FINE,
        feed_forward,
        smolgen: header.smolgen,
    };
    Ok(PolicyHead::Attention {
        embedding,
        function,
        encoders: Box::new(encoders(
            " of the policy head",
            &head.pol_encoder,
            head.pol_headcount,
            &stored.smolgen_w,
            &stack,
        )?),
        query,
        key: dense(name, [&head.ip3_pol_w, &head.ip3_pol_b], width, Some(depth))?,
        promotion: dense(name, [&head.ip4_pol_w, &None], depth, Some(4))?,
    })
}

pub fn value_head(
    header: &Header,
    stored: &Weights,
    heads: Heads,
    channels: usize,
) -> Result<ScalarHead> {
    let head = match &stored.value_heads {
        Some(several) => decode(several.all()[heads.value as usize].clone())?,
        None => schema::ValueHead {
            ip_val_w: stored.ip_val_w.clone(),
            ip_val_b: stored.ip_val_b.clone(),
            ip1_val_w: stored.ip1_val_w.clone(),
            ip1_val_b: stored.ip1_val_b.clone(),
            ip2_val_w: stored.ip2_val_w.clone(),
            ip2_val_b: stored.ip2_val_b.clone(),
        },
    };
    // The header speaks only for the first head: the others may be scalar beside WDL.
    let is_scalar =
        heads.value != ValueName::Winner && stored_tensor(&head.ip2_val_b)?.count() == 1;
    let layers = [
        [&head.ip_val_w, &head.ip_val_b],
        [&head.ip1_val_w, &head.ip1_val_b],
        [&head.ip2_val_w, &head.ip2_val_b],
    ];
    let outputs = if is_scalar { 1 } else { header.value_outputs };
    scalar_head("the value head", layers, channels, outputs)
}

pub fn moves_left_head(stored: &Weights, channels: usize) -> Result<ScalarHead> {
    let layers = [
        [&stored.ip_mov_w, &stored.ip_mov_b],
        [&stored.ip1_mov_w, &stored.ip1_mov_b],
        [&stored.ip2_mov_w, &stored.ip2_mov_b],
    ];
    scalar_head("the moves-left head", layers, channels, 1)
}

/// Such a head is a residual network's, but for the order in which it joins the squares.
fn scalar_head(
    name: &str,
    layers: [Pair; 3],
    channels: usize,
    outputs: usize,
) -> Result<ScalarHead> {
    let embedding = dense(name, layers[0], channels, None)?;
    let planes = embedding.outputs;
    let hidden = dense(name, layers[1], planes * SQUARES, None)?;
    let by_channel = hidden.weights.chunks(hidden.inputs).flat_map(|row| {
        (0..row.len()).map(|input| row[input % SQUARES * planes + input / SQUARES])
    });
    Ok(ScalarHead {
        conv: Conv {
            inputs: channels,
            outputs: planes,
            side: 1,
            weights: embedding.weights,
            biases: embedding.biases,
        },
        output: dense(name, layers[2], hidden.outputs, Some(outputs))?,
        hidden: Dense {
            weights: by_channel.collect(),
            ..hidden
        },
    })
}
