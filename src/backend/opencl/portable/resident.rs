//! Plans the resident tower, and packs its weights as `kernels/resident.cl` lays them out.

use super::Result;
use super::gemm::Rows;
use crate::backend::opencl::plan::PlanArg::Input;
use crate::backend::opencl::plan::{Planner, StepKind, activation};
use crate::backend::opencl::source::Source;
use crate::backend::opencl::weights::{
    LivePlanes, OPEN_GATE, conv_weight, dense_weight, extended, padded,
};
use crate::net::{Conv, SqueezeExcite};

/// A convolution, padded to `channels` by `inputs`. `input` renumbers channels.
fn pack_filters(
    conv: &Conv,
    [channels, inputs]: [usize; 2],
    packed: usize,
    input: impl Fn(usize) -> usize,
) -> impl Iterator<Item = f32> {
    (0..inputs * 9 * channels).map(move |at| {
        let (output, row) = (at / packed % channels, at / packed / channels);
        conv_weight(conv, output, input(row / 9 * packed + at % packed), row % 9)
    })
}

fn pack_excitation(se: Option<&SqueezeExcite>, channels: usize, squeezed: usize) -> Vec<f32> {
    let Some(SqueezeExcite { squeeze, excite }) = se else {
        let weights = vec![0.0; (3 * channels + 1) * squeezed];
        return [weights, vec![OPEN_GATE; channels], vec![0.0; channels]].concat();
    };
    let real = squeeze.inputs;
    let squeezing = |at| dense_weight(squeeze, at % squeezed, at / squeezed);
    let exciting = |at| match at % channels {
        channel if channel < real => dense_weight(
            excite,
            at / channels % 2 * real + channel,
            at / channels / 2,
        ),
        _ => 0.0,
    };
    (0..channels * squeezed)
        .map(squeezing)
        .chain(extended(&squeeze.biases, squeezed))
        .chain((0..squeezed * 2 * channels).map(exciting))
        .chain(
            excite
                .biases
                .chunks(real)
                .flat_map(|half| extended(half, channels)),
        )
        .collect()
}

/// Returns the tower's output.
pub fn plan(planner: &mut Planner, fp16: bool) -> Result<Rows> {
    let network = planner.network;
    let shape = network.shape();
    let live = LivePlanes::of(network);
    let (channels, squeezed) = (padded(shape.channels), padded(shape.se));
    let packed = if fp16 { 2 } else { 1 };

    let plane = |channel| live.plane(channel).unwrap_or(usize::MAX);
    let mut weights: Vec<_> = pack_filters(
        &network.tower().input,
        [channels, live.channels()],
        packed,
        plane,
    )
    .collect();
    let mut biases = extended(&network.tower().input.biases, channels);
    let mut se = Vec::new();
    for block in &network.tower().blocks {
        for conv in [&block.first, &block.second] {
            weights.extend(pack_filters(conv, [channels; 2], packed, |channel| channel));
            biases.extend(extended(&conv.biases, channels));
        }
        se.extend(pack_excitation(block.se.as_ref(), channels, squeezed));
    }
    // The kernel loads one step ahead.
    weights.resize(weights.len() + packed * 9 * channels, 0.0);

    let source = Source::resident()
        .define("CHANNELS", channels)
        .define("INPUTS", live.channels())
        .define("BLOCKS", shape.blocks)
        .define("SE_CHANNELS", squeezed)
        .define("ACTIVATION", activation(network) as usize)
        .define("CLOCK_PLANE", network.format.clock_plane());
    let trunk = Rows::map(planner, channels);
    let args = [
        Input,
        planner.upload(&live.table())?,
        planner.upload_numbers(&weights, fp16)?,
        planner.upload(&biases)?,
        planner.upload(&se)?,
        trunk.buffer.clone(),
    ];
    planner.push(StepKind::Resident(source, channels), &args.each_ref());
    Ok(trunk)
}
