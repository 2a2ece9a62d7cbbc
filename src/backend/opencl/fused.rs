//! Plans the fused tower, and packs its weights as `kernels/tower.cl` draws them.

use half::f16;

use super::layout::MOVES_LEFT_SLOT;
use super::plan::Arg::{self, Input, Output};
use super::plan::{Planner, Work, activation};
use super::portable::{self, Rows};
use super::source::{Source, convolution_order, operand_order};
use super::variant::Tower;
use super::weights::{LivePlanes, OPEN_GATE, conv_weight, dense_weight, extended, padded};
use crate::backend::BackendError;
use crate::net::{Conv, Network, PolicyHead, ScalarHead};

/// The halves of one left operand.
const OPERAND: usize = 16 * 16;

/// Where the outputs of the value and moves-left heads go among a board's values.
const SLOTS: [usize; 2] = [0, MOVES_LEFT_SLOT];

/// Weights and biases for the matrix units.
#[derive(Default)]
struct Packed {
    weights: Vec<f16>,
    biases: Vec<f32>,
}

impl Packed {
    /// Appends the left operand whose corner is at 16 times `[row, column]` of `weight`.
    fn push(&mut self, [row, column]: [usize; 2], weight: impl Fn(usize, usize) -> f32) {
        let weights =
            operand_order().map(|[down, across]| weight(row * 16 + down, column * 16 + across));
        self.weights.extend(weights.map(f16::from_f32));
    }

    /// Appends a convolution, padded to `outputs` by `inputs`. `input` maps a channel to the layer's input.
    fn push_conv(
        &mut self,
        conv: &Conv,
        [outputs, inputs]: [usize; 2],
        input: impl Fn(usize) -> usize,
    ) {
        for [tile, chunk, tap] in convolution_order(outputs, inputs, conv.side) {
            self.push([tile, chunk], |row, column| {
                conv_weight(conv, row, input(column), tap)
            });
        }
        self.biases.extend(extended(&conv.biases, outputs));
    }

    fn upload(&self, planner: &Planner) -> Result<[Arg; 2], BackendError> {
        Ok([
            planner.upload(&self.weights)?,
            planner.upload(&self.biases)?,
        ])
    }
}

fn pack_tower(network: &Network, live: &LivePlanes, channels: usize) -> Packed {
    let mut packed = Packed::default();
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
    packed.weights.extend([f16::ZERO; 6 * OPERAND]);
    packed
}

fn pack_excitation(network: &Network, channels: usize, squeezed: usize) -> Packed {
    let mut packed = Packed::default();
    let real = network.channels();
    for block in &network.tower().blocks {
        let Some(se) = &block.se else {
            packed
                .weights
                .extend(vec![f16::ZERO; 3 * channels * squeezed]);
            packed.biases.extend(
                [
                    vec![0.0; squeezed],
                    vec![OPEN_GATE; channels],
                    vec![0.0; channels],
                ]
                .concat(),
            );
            continue;
        };
        for tile in 0..channels / 16 {
            for unit in 0..squeezed / 16 {
                packed.push([unit, tile], |row, column| {
                    dense_weight(&se.squeeze, row, column)
                });
            }
            for first in [0, real] {
                let output = |row| if row < real { first + row } else { usize::MAX };
                for unit in 0..squeezed / 16 {
                    packed.push([tile, unit], |row, column| {
                        dense_weight(&se.excite, output(row), column)
                    });
                }
            }
        }
        packed.biases.extend(extended(&se.squeeze.biases, squeezed));
        packed.biases.extend(
            se.excite
                .biases
                .chunks(real)
                .flat_map(|half| extended(half, channels)),
        );
    }
    packed
}

fn pack_policy(network: &Network, channels: usize) -> Packed {
    let PolicyHead::Convolution { output, .. } = &network.policy else {
        return Packed::default();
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
    Packed {
        weights: weights.collect(),
        biases: output.biases.clone(),
    }
}

/// The 1x1 convolutions of `heads`, and each one's first plane, planes, outputs and slot.
fn pack_features(heads: &[&ScalarHead], channels: usize) -> (Packed, Vec<[u32; 4]>) {
    let (mut packed, mut sizes) = (Packed::default(), Vec::new());
    for (head, slot) in heads.iter().zip(SLOTS) {
        let (first, planes) = (packed.biases.len(), head.conv.outputs);
        sizes.push([first, planes, head.output.outputs, slot].map(|size| size as u32));
        packed.push_conv(&head.conv, [padded(planes), channels], |channel| channel);
    }
    (packed, sizes)
}

/// The output layers of `heads`, with a row for each of a board's values.
fn pack_outputs(heads: &[&ScalarHead], hidden: usize) -> Vec<f32> {
    let mut rows = Vec::new();
    for (head, slot) in heads.iter().zip(SLOTS) {
        rows.resize(slot * (hidden + 1), 0.0);
        rows.extend(portable::output_layer(head, hidden));
    }
    rows
}

/// The first dense layers of `heads`, each padded to `hidden` units and `planes` planes.
fn pack_hidden(heads: &[&ScalarHead], hidden: usize, planes: usize) -> Packed {
    let mut packed = Packed::default();
    // A lane loads eight adjacent features for two products, and the tower stores a plane by
    // pairs of files; the weights take both orders on themselves.
    let feature = |column: usize| {
        let at = column / 32 * 32 + column % 8 / 2 * 8 + column / 8 % 4 * 2 + column % 2;
        at / 64 * 64 + at / 2 % 8 * 8 + at / 16 % 4 * 2 + at % 2
    };
    for head in heads {
        for tile in 0..hidden / 16 {
            for step in 0..planes * 4 {
                packed.push([tile, step], |row, column| {
                    dense_weight(&head.hidden, row, feature(column))
                });
            }
        }
        packed.biases.extend(extended(&head.hidden.biases, hidden));
    }
    packed
}

/// `warp` is the source of the warp's operations.
pub fn plan(planner: &mut Planner, warp: &'static str) -> Result<(), BackendError> {
    let network = planner.network;
    let shape = network.shape();
    let (channels, squeezed) = (Tower::channels(&shape), padded(shape.se));
    if network.widest_convolution() > channels {
        let cause = "the fused kernels cannot run a policy head that is wider than the tower";
        return Err(BackendError(cause.into()));
    }
    let live = LivePlanes::of(network);
    let heads: Vec<_> = network.scalar_heads().collect();
    let widths = heads.iter().map(|head| head.hidden.outputs);
    let hidden = widths.fold(0, usize::max).next_multiple_of(128);
    let (features, sizes) = pack_features(&heads, channels);
    let planes = features.biases.len();

    let whole = matches!(network.policy, PolicyHead::Convolution { .. });
    let trunk_pitch = if whole { 0 } else { padded(shape.channels) };
    let source = Source::tower(warp)
        .define("CHANNELS", channels)
        .define("INPUTS", live.channels())
        .define("BLOCKS", shape.blocks)
        .define("SQUEEZED", squeezed)
        .define("HEAD_PLANES", planes)
        .define("HIDDEN", hidden)
        .define("ACTIVATION", activation(network) as usize)
        .define("CLOCK_PLANE", network.format.clock_plane())
        .define("TRUNK_PITCH", trunk_pitch);

    let (trunk, feature_maps) = (
        Rows::map(planner, trunk_pitch),
        planner.scratch::<f16>(64 * planes),
    );
    let mut args = vec![Input, planner.upload(&live.table())?];
    for packed in [
        pack_tower(network, &live, channels),
        pack_excitation(network, channels, squeezed),
        features,
        pack_policy(network, channels),
    ] {
        args.extend(packed.upload(planner)?);
    }
    args.extend([feature_maps.clone(), trunk.buffer.clone(), Output]);
    planner.push(
        Work::Tower(source.clone()),
        &args.iter().collect::<Vec<_>>(),
    );

    let [weights, biases] = pack_hidden(&heads, hidden, planes).upload(planner)?;
    let sizes = planner.upload(&sizes)?;
    let last = planner.upload(&pack_outputs(&heads, hidden))?;
    let args = [&feature_maps, &sizes, &weights, &biases, &last, &Output];
    planner.push(Work::TowerHeads(source, heads.len()), &args);
    portable::dense_policy(planner, &trunk)
}
