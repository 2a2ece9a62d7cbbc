//! Plans attention bodies and attention policies.

mod encoders;
mod padded_layer;
mod pipeline;
mod pipeline_tiling;
mod residual_stream;
mod steps;
#[cfg(test)]
mod tests;
mod variant;

pub use steps::AttentionKernels;
pub use variant::{AttentionLaunch, AttentionMethod, AttentionTiling};

use super::DeviceLimits;
use super::plan::PlanArg::{Input, Number, Output};
use super::plan::Planner;
use super::portable::Rows;
use super::variant::Variant;
use super::weights::extended;
use crate::backend::{BackendError, Precision};
use crate::net::{
    Function, Layer, Network, PIECE_PLANES, PolicyHead, SQUARES, ScalarHead, Transformer,
    fixed_position_code,
};
use padded_layer::{ChannelLayout, PaddedLayer};
use steps::AttentionPlanner;
use variant::Grouping;

type Result<T> = std::result::Result<T, BackendError>;

/// The work-items that share a board's moves.
const MOVE_ITEMS: usize = 64;

/// The weights may take this many eighths of a device's memory. The streams need the rest.
const WEIGHT_EIGHTHS: u64 = 5;

/// Refuses a network whose weights the device cannot hold, before any is packed.
pub fn check_size(network: &Network, variant: Variant, limits: &DeviceLimits) -> Result<()> {
    let bytes = if variant.precision() == Precision::Fp32 {
        4
    } else {
        2
    };
    let needed = bytes * network.parameters() as u64 * 8 / WEIGHT_EIGHTHS;
    if needed <= limits.global_memory {
        return Ok(());
    }
    Err(BackendError(format!(
        "the network is too large for the device: it needs {} MB of memory, and there are {}",
        needed.div_ceil(1 << 20),
        limits.global_memory >> 20
    )))
}

/// Plans a whole network whose body is `body`.
pub fn plan(planner: &mut Planner, body: &Transformer, kernels: AttentionKernels) -> Result<()> {
    let steps = &mut AttentionPlanner::new(planner, kernels);
    let tokens = embed(steps, body)?;
    encoders::plan(steps, &tokens, body.feed_forward.as_ref(), &body.encoders)?;
    if let AttentionKernels::TensorCore { method, .. } = &mut steps.kernels
        && *method == AttentionMethod::Fused
    {
        // The variant checks only the body's width.
        *method = AttentionMethod::Layered;
    }
    policy(steps, &tokens)?;
    values(steps, &tokens)
}

/// Plans the attention policy of a residual network, whose `trunk` holds floats.
pub fn plan_policy(planner: &mut Planner, trunk: &Rows) -> Result<()> {
    policy(
        &mut AttentionPlanner::new(planner, AttentionKernels::Portable { fp16: false }),
        trunk,
    )
}

/// Returns the tokens as they are before the embedding's feed-forward layers.
fn embed(steps: &mut AttentionPlanner, body: &Transformer) -> Result<Rows> {
    let network = steps.planner.network;
    let (planes, code) = (network.format.planes(), body.code_width());
    let pitch = steps.padded(planes + code);
    let (input, width, codes) = if let Some(layer) = &body.position {
        // The codes go straight to their places, with gaps for the planes.
        let pieces = steps.rows("pieces", 1, PIECE_PLANES * SQUARES);
        steps.portable(
            "unpack_pieces",
            pieces.width,
            Grouping::Free,
            &[&Input, &pieces.buffer],
        );
        let runs = ChannelLayout {
            length: code,
            pitch,
        };
        let matrix = PaddedLayer::zeros(pieces.width, SQUARES * pitch, layer.function);
        let matrix = matrix.with(layer, ChannelLayout::CONTIGUOUS, |output| {
            planes + runs.place(output)
        });
        let joined = steps.multiply(&pieces, &matrix, "input")?;
        let input = Rows {
            rows: SQUARES,
            width: pitch,
            ..joined
        };
        (input, planes, vec![0.0; SQUARES * planes])
    } else {
        let element = |at: usize| match (at % pitch).checked_sub(planes) {
            Some(other @ ..SQUARES) => fixed_position_code(at / pitch, other),
            _ => 0.0,
        };
        (
            steps.rows("input", SQUARES, pitch),
            pitch,
            (0..SQUARES * pitch).map(element).collect(),
        )
    };
    let codes = steps.planner.upload(&codes)?;
    #[rustfmt::skip]
    steps.portable("unpack_squares", SQUARES * width / 8, Grouping::Free, &[
        &Number(width / 8), &Number(planes), &Number(pitch), &Input,
        &Number(network.format.clock_plane()), &codes, &input.buffer,
    ]);

    let width = match steps.kernels {
        AttentionKernels::TensorCore {
            method: AttentionMethod::Fused,
            ..
        } => AttentionTiling::width(&network.shape()),
        _ => steps.padded(network.channels()),
    };
    let tokens = steps.multiply(
        &input,
        &PaddedLayer::padded(&body.embedding, pitch, width),
        "tokens",
    )?;
    steps.gate(&tokens, body.norm.as_ref(), body.gates.as_ref())?;
    Ok(tokens)
}

fn policy(steps: &mut AttentionPlanner, trunk: &Rows) -> Result<()> {
    let PolicyHead::Attention {
        embedding,
        function,
        encoders,
        query,
        key,
        promotion,
    } = &steps.planner.network.policy
    else {
        unreachable!("only attention policies are planned here");
    };
    let tokens = steps.layer(trunk, &Layer::from_dense(embedding, *function), "policy")?;
    encoders::plan(steps, &tokens, None, encoders)?;

    let depth = steps.padded(key.outputs);
    let scale = (key.outputs as f32).sqrt().recip();
    let [query, key] = [query, key].map(|dense| Layer::from_dense(dense, Function::Linear));
    let matrix = PaddedLayer::zeros(tokens.width, 2 * depth, Function::Linear)
        .with(&query.scaled(scale), ChannelLayout::CONTIGUOUS, |output| {
            output
        })
        .with(&key, ChannelLayout::CONTIGUOUS, |output| depth + output);
    let projections = steps.multiply(&tokens, &matrix, "inner")?;

    let (pieces, shared) = promotion.weights.split_at(3 * promotion.inputs);
    let promotions = pieces.chunks(promotion.inputs).flat_map(|piece| {
        let sums: Vec<_> = piece.iter().zip(shared).map(|(a, b)| a + b).collect();
        extended(&sums, depth)
    });
    let promotions = steps.planner.upload(&promotions.collect::<Vec<_>>())?;
    #[rustfmt::skip]
    steps.portable("score_moves", MOVE_ITEMS, Grouping::Free, &[
        &Number(MOVE_ITEMS), &Input, &projections.buffer, &Number(depth / 8), &promotions, &Output,
    ]);
    Ok(())
}

/// The value and moves-left heads. Without the latter, its slot gets zero weights.
fn values(steps: &mut AttentionPlanner, tokens: &Rows) -> Result<()> {
    let network = steps.planner.network;
    let value = hidden_layer(steps, tokens, &network.value, "value")?;
    let moves_left = network
        .moves_left
        .as_ref()
        .map(|head| hidden_layer(steps, tokens, head, "moves left"));
    let moves_left = moves_left.transpose()?.unwrap_or_else(|| value.clone());

    let mut weights = Vec::new();
    for (head, units, slots) in [
        (Some(&network.value), value.width, 3),
        (network.moves_left.as_ref(), moves_left.width, 1),
    ] {
        let end = weights.len() + slots * (units + 8);
        for output in head.map(|head| &head.output).iter() {
            for (row, &bias) in output.weights.chunks(output.inputs).zip(&output.biases) {
                weights.extend([extended(row, units), extended(&[bias], 8)].concat());
            }
        }
        weights.resize(end, 0.0);
    }
    let weights = steps.planner.upload(&weights)?;
    #[rustfmt::skip]
    steps.portable("score_boards", 4, Grouping::Free, &[
        &value.buffer, &Number(value.width / 8), &moves_left.buffer, &Number(moves_left.width / 8),
        &weights, &Output,
    ]);
    Ok(())
}

fn hidden_layer(
    steps: &mut AttentionPlanner,
    tokens: &Rows,
    head: &ScalarHead,
    role: &'static str,
) -> Result<Rows> {
    let (conv, hidden) = (&head.conv, &head.hidden);
    let function = steps.planner.network.activation.into();
    let planes = steps.layer(
        tokens,
        &Layer::new(&conv.weights, &conv.biases, function),
        "compressed",
    )?;
    // Networks flatten a map by channel, where ours are by square.
    let by_square = hidden.weights.chunks(hidden.inputs).flat_map(|row| {
        (0..row.len()).map(|input| row[input % conv.outputs * SQUARES + input / conv.outputs])
    });
    let layer = Layer::new(&by_square.collect::<Vec<_>>(), &hidden.biases, function);
    let matrix = PaddedLayer::zeros(
        SQUARES * planes.width,
        steps.padded(layer.outputs),
        function,
    );
    let matrix = matrix.with(&layer, steps.runs(conv.outputs), |output| output);
    steps.multiply(&planes.flattened(), &matrix, role)
}
