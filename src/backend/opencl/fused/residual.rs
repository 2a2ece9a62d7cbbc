//! Plans the fused residual tower, and packs its weights as `kernels/tower.cl` lays them out.

use half::f16;

use super::heads::ScalarHeads;
use super::packed::{PackedWeights, pack_excitation};
use crate::backend::BackendError;
use crate::backend::opencl::plan::PlanArg::{Input, Output};
use crate::backend::opencl::plan::{Planner, StepKind, activation};
use crate::backend::opencl::portable::{self, Rows};
use crate::backend::opencl::source::Source;
use crate::backend::opencl::variant::FusedTiling;
use crate::backend::opencl::weights::{LivePlanes, conv_weight, padded};
use crate::net::{Network, PolicyHead};

/// The fp16 numbers of one A fragment, over all lanes.
const FRAGMENT: usize = 16 * 16;

fn pack_tower(network: &Network, live: &LivePlanes, channels: usize) -> PackedWeights {
    let mut packed = PackedWeights::default();
    let plane = |channel| live.plane(channel).unwrap_or(usize::MAX);
    packed.push_conv(&network.tower().input, [channels, live.channels()], plane);
    let policy = match &network.policy {
        PolicyHead::Convolution { hidden, .. } => Some(hidden),
        _ => None,
    };
    let blocks = network
        .tower()
        .blocks
        .iter()
        .flat_map(|block| [&block.first, &block.second]);
    for conv in blocks.chain(policy) {
        packed.push_conv(conv, [channels, channels], |channel| channel);
    }
    // The kernel loads up to two steps ahead.
    packed.weights.extend([f16::ZERO; 6 * FRAGMENT]);
    packed
}

fn pack_policy(network: &Network, channels: usize) -> PackedWeights {
    let PolicyHead::Convolution { output, .. } = &network.policy else {
        return PackedWeights::default();
    };
    let weight = |at| {
        conv_weight(
            output,
            at / (9 * channels),
            at % channels,
            at / channels % 9,
        )
    };
    let weights = (0..output.outputs * 9 * channels)
        .map(weight)
        .map(f16::from_f32);
    PackedWeights {
        weights: weights.collect(),
        biases: output.biases.clone(),
    }
}

/// `warp` is the source of the warp's operations.
pub fn plan(planner: &mut Planner, warp: &'static str) -> Result<(), BackendError> {
    let network = planner.network;
    let shape = network.shape();
    let (channels, squeezed) = (FusedTiling::channels(&shape), padded(shape.se));
    if network.widest_convolution() > channels {
        let cause = "the fused kernels cannot run a policy head that is wider than the tower";
        return Err(BackendError(cause.into()));
    }
    let live = LivePlanes::of(network);
    let heads = ScalarHeads::new(planner, channels);

    let whole = matches!(network.policy, PolicyHead::Convolution { .. });
    let trunk_pitch = if whole { 0 } else { padded(shape.channels) };
    let source = Source::tower(warp)
        .define("CHANNELS", channels)
        .define("INPUTS", live.channels())
        .define("BLOCKS", shape.blocks)
        .define("SE_CHANNELS", squeezed)
        .define("ACTIVATION", activation(network) as usize)
        .define("CLOCK_PLANE", network.format.clock_plane())
        .define("TRUNK_PITCH", trunk_pitch);
    let source = heads.define_sizes(source);

    let trunk = Rows::map(planner, trunk_pitch);
    let mut args = vec![Input, planner.upload(&live.table())?];
    for packed in [
        &pack_tower(network, &live, channels),
        &pack_excitation(&network.tower().blocks, channels, squeezed),
        &heads.convolutions,
        &pack_policy(network, channels),
    ] {
        args.extend(packed.upload(planner)?);
    }
    args.extend([heads.features.clone(), trunk.buffer.clone(), Output]);
    planner.push(
        StepKind::Tower(source.clone()),
        &args.iter().collect::<Vec<_>>(),
    );
    heads.plan(planner, source)?;
    portable::dense_policy(planner, &trunk)
}
