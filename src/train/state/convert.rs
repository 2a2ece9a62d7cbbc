//! Between a state and a network with batch norm folded.

use super::layout::{Affine, Dimensions, MAX_HISTORY, Matrix, PLANES, POSITION_PLANES, Unit};
use super::{EPSILON, HEAD_PLANES, HEAD_UNITS, PLIES_SCALE, State, he_deviation, unusable};
use crate::net::{
    Activation, Block, Body, Conv, Dense, Network, PolicyHead, Residual, ScalarHead, SqueezeExcite,
};
use crate::train::TrainError;

/// Batch norm makes a filter's size free, but that size divides the effect of Muon's steps. So
/// imported filters get about the size that training would have brought them to.
const IMPORTED_GAIN: f32 = 2.0;

/// What the last dense layer of each head is multiplied by in a network.
const HEAD_SCALES: [f32; 2] = [1.0, PLIES_SCALE];

fn dimensions_of(network: &Network) -> Result<Dimensions, TrainError> {
    let shape = network.shape();
    let lacks = |need| {
        unusable(format!(
            "only a network with {need} can be trained; distil this one into one from `ouzel net new`"
        ))
    };
    if shape.has_attention_body() {
        return Err(lacks("a residual tower"));
    }
    let same_se = |block: &Block| {
        block
            .se
            .as_ref()
            .is_some_and(|se| se.squeeze.outputs == shape.se)
    };
    let needs = [
        (
            matches!(network.policy, PolicyHead::Convolution { .. }),
            "a convolution policy",
        ),
        (
            matches!(&network.policy, PolicyHead::Convolution { hidden, .. } if hidden.outputs == shape.channels),
            "a policy head as wide as its tower",
        ),
        (shape.wdl, "a WDL head"),
        (
            network.tower().blocks.iter().all(same_se),
            "the same SE unit in every block",
        ),
        (
            shape.activation == Activation::Relu,
            "ReLU as its activation",
        ),
        (network.tower().input.inputs == PLANES, "112 input planes"),
    ];
    if let Some((_, need)) = needs.iter().find(|(met, _)| !met) {
        return Err(lacks(need));
    }
    let planes = network.tower().live_planes().into_iter();
    let positions = planes.map(|plane| plane / POSITION_PLANES + 1);
    let moves_left = network.moves_left.as_ref();
    Ok(Dimensions {
        format: network.format,
        history: positions
            .filter(|&count| count <= MAX_HISTORY)
            .max()
            .unwrap_or(1),
        channels: shape.channels,
        blocks: shape.blocks,
        squeezed: shape.se.max(1),
        head_planes: [
            network.value.conv.outputs,
            moves_left.map_or(HEAD_PLANES[1], |head| head.conv.outputs),
        ],
        head_units: [
            network.value.hidden.outputs,
            moves_left.map_or(HEAD_UNITS, |head| head.hidden.outputs),
        ],
    })
}

impl State {
    /// A state that computes the same as `network`, once a trainer has calibrated it. A missing
    /// moves-left head is drawn from `seed`.
    pub fn from_network(network: &Network, seed: u64) -> Result<State, TrainError> {
        Ok(State::import_network(
            network,
            dimensions_of(network)?,
            seed,
        ))
    }

    /// As [`State::from_network`], reading every earlier position whether it has weights or not.
    pub fn with_full_history(network: &Network, seed: u64) -> Result<State, TrainError> {
        let dimensions = Dimensions {
            history: MAX_HISTORY,
            ..dimensions_of(network)?
        };
        Ok(State::import_network(network, dimensions, seed))
    }

    fn import_network(network: &Network, dimensions: Dimensions, seed: u64) -> State {
        let mut state = State::untrained(dimensions, seed);
        let layout = state.layout.clone();
        let mut stem = Conv {
            inputs: layout.stem.filters.inputs,
            weights: Vec::new(),
            ..network.tower().input.clone()
        };
        let planes = state.stem_planes();
        for filter in network.tower().input.weights.chunks(PLANES * 9) {
            for &(plane, scale) in &planes {
                stem.weights
                    .extend(filter[plane * 9..][..9].iter().map(|weight| weight / scale));
            }
        }
        state.unfold(&layout.stem, &stem);
        for (place, block) in layout.blocks.iter().zip(&network.tower().blocks) {
            state.unfold(&place.first, &block.first);
            state.unfold(&place.second, &block.second);
            for se in block.se.iter() {
                state.import(
                    &place.se.hidden,
                    &se.squeeze.weights,
                    &se.squeeze.biases,
                    1.0,
                );
                state.import(&place.se.output, &se.excite.weights, &se.excite.biases, 1.0);
            }
        }
        if let PolicyHead::Convolution { hidden, output } = &network.policy {
            state.unfold(&layout.policy_hidden, hidden);
            state.import(&layout.policy, &output.weights, &output.biases, 1.0);
        }
        let heads = network.scalar_heads();
        for ((place, head), scale) in layout.heads.iter().zip(heads).zip(HEAD_SCALES) {
            state.unfold(&place.conv, &head.conv);
            state.import(
                &place.dense.hidden,
                &head.hidden.weights,
                &head.hidden.biases,
                1.0,
            );
            state.import(
                &place.dense.output,
                &head.output.weights,
                &head.output.biases,
                scale,
            );
        }
        state.average = state.values.clone();
        state.calibrated = false;
        state
    }

    /// The plane behind each of the stem's inputs, and what training multiplies it by.
    fn stem_planes(&self) -> Vec<(usize, f32)> {
        let scale = |plane| {
            if plane == self.format().clock_plane() {
                self.clock_scale()
            } else {
                1.0
            }
        };
        self.dimensions
            .planes()
            .into_iter()
            .map(|plane| (plane, scale(plane)))
            .collect()
    }

    fn import(&mut self, layer: &Affine, weights: &[f32], biases: &[f32], scale: f32) {
        for (output, filter) in weights.chunks(weights.len() / biases.len()).enumerate() {
            self.set_filter(&layer.weights, output, filter, scale);
            self.values[layer.biases + layer.weights.column(output)] = biases[output] / scale;
        }
    }

    fn set_filter(&mut self, matrix: &Matrix, output: usize, filter: &[f32], divisor: f32) {
        for (at, weight) in matrix.filter(output).zip(filter) {
            self.values[at] = weight / divisor;
        }
    }

    /// Moves each filter's size into batch norm's scale. A filter of zeros keeps its random start
    /// behind a scale of zero, as in a new block.
    fn unfold(&mut self, unit: &Unit, conv: &Conv) {
        for (output, filter) in conv
            .weights
            .chunks(conv.weights.len() / conv.outputs)
            .enumerate()
        {
            let squares: f32 = filter.iter().map(|weight| weight * weight).sum();
            let size = (squares / filter.len() as f32).sqrt()
                / (IMPORTED_GAIN * he_deviation(&unit.filters));
            if size > 0.0 {
                self.set_filter(&unit.filters, output, filter, size);
            }
            self.values[unit.norm + output] = size * (1.0 + EPSILON).sqrt();
            self.values[unit.norm + unit.filters.columns + output] = conv.biases[output];
        }
    }

    pub fn network(&self) -> Network {
        self.fold(&self.values)
    }

    pub fn averaged_network(&self) -> Network {
        self.fold(&self.average)
    }

    fn fold(&self, values: &[f32]) -> Network {
        let (layout, planes) = (&self.layout, self.stem_planes());
        let stem = fold_unit(values, &layout.stem);
        let mut weights = vec![0.0; stem.outputs * PLANES * 9];
        for (to, from) in weights
            .chunks_mut(PLANES * 9)
            .zip(stem.weights.chunks(planes.len() * 9))
        {
            for (&(plane, scale), taps) in planes.iter().zip(from.chunks(9)) {
                to[plane * 9..]
                    .iter_mut()
                    .zip(taps)
                    .for_each(|(to, tap)| *to = tap * scale);
            }
        }
        let blocks = layout.blocks.iter().map(|block| Block {
            first: fold_unit(values, &block.first),
            second: fold_unit(values, &block.second),
            se: Some(SqueezeExcite {
                squeeze: export(values, &block.se.hidden, 1.0),
                excite: export(values, &block.se.output, 1.0),
            }),
        });
        let Dense {
            inputs,
            outputs,
            weights: filters,
            biases,
        } = export(values, &layout.policy, 1.0);
        let [value, moves_left] = [0, 1].map(|index| {
            let head = &layout.heads[index];
            ScalarHead {
                conv: fold_unit(values, &head.conv),
                hidden: export(values, &head.dense.hidden, 1.0),
                output: export(values, &head.dense.output, HEAD_SCALES[index]),
            }
        });
        Network {
            format: self.format(),
            activation: Activation::Relu,
            body: Body::Residual(Residual {
                input: Conv {
                    inputs: PLANES,
                    weights,
                    ..stem
                },
                blocks: blocks.collect(),
            }),
            policy: PolicyHead::Convolution {
                hidden: fold_unit(values, &layout.policy_hidden),
                output: Conv {
                    inputs,
                    outputs,
                    side: 3,
                    weights: filters,
                    biases,
                },
            },
            value,
            moves_left: Some(moves_left),
        }
    }
}

/// The slope and intercept of a channel's batch norm, with its running statistics.
pub(super) fn line(values: &[f32], unit: &Unit, channel: usize) -> (f32, f32) {
    let [scale, offset, mean, variance] = places(unit, channel).map(|at| values[at]);
    let slope = scale / (variance + EPSILON).sqrt();
    (slope, offset - slope * mean)
}

/// Where a channel's scale, offset, mean and variance lie.
pub(super) fn places(unit: &Unit, channel: usize) -> [usize; 4] {
    let columns = unit.filters.columns;
    [
        unit.norm,
        unit.norm + columns,
        unit.statistics,
        unit.statistics + columns,
    ]
    .map(|start| start + channel)
}

fn fold_unit(values: &[f32], unit: &Unit) -> Conv {
    let Matrix {
        inputs,
        outputs,
        taps,
        ..
    } = unit.filters;
    let mut conv = Conv {
        inputs,
        outputs,
        side: taps.isqrt(),
        weights: Vec::new(),
        biases: Vec::new(),
    };
    for output in 0..outputs {
        let (slope, intercept) = line(values, unit, output);
        conv.weights
            .extend(unit.filters.filter(output).map(|at| slope * values[at]));
        conv.biases.push(intercept);
    }
    conv
}

fn export(values: &[f32], layer: &Affine, scale: f32) -> Dense {
    let Matrix {
        inputs, outputs, ..
    } = layer.weights;
    let weights = (0..outputs).flat_map(|output| layer.weights.filter(output));
    let biases = (0..outputs).map(|output| layer.biases + layer.weights.column(output));
    Dense {
        inputs,
        outputs,
        weights: weights.map(|at| scale * values[at]).collect(),
        biases: biases.map(|at| scale * values[at]).collect(),
    }
}
