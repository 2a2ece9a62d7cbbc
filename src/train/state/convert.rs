//! Between a state and a network with batch norm folded. Both know their tensors by the same names.

use std::convert::Infallible;

use super::{EPSILON, PLIES_SCALE, State, norm_line, unusable};
use crate::net::{Activation, Block, HeadSize, Network, PolicyHead, ScalarHead};
use crate::train::architecture::{MAX_HISTORY, POSITION_PLANES};
use crate::train::{Architecture, TrainError};

/// Batch norm makes a filter's size free, but that size divides the effect of Muon's steps. So
/// imported filters get about the size that training would have brought them to.
const IMPORTED_GAIN: f32 = 2.0;

const STEM: &str = "stem.weight";

fn architecture_of(network: &Network) -> Result<Architecture, TrainError> {
    let shape = network.shape();
    if shape.is_hybrid() {
        return Ok(Architecture::new(shape));
    }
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
        (shape.blocks > 0, "a residual block"),
        (
            network.tower().blocks.iter().all(same_se),
            "the same SE unit in every block",
        ),
        (
            shape.activation == Activation::Relu,
            "ReLU as its activation",
        ),
        (network.tower().input.inputs == 112, "112 input planes"),
    ];
    if let Some((_, need)) = needs.iter().find(|(met, _)| !met) {
        return Err(lacks(need));
    }
    let planes = network.tower().live_planes().into_iter();
    let positions = planes.map(|plane| plane / POSITION_PLANES + 1);
    let size = |head: &ScalarHead| HeadSize {
        planes: head.conv.outputs,
        hidden: head.hidden.outputs,
    };
    let moves_left = network.moves_left.as_ref();
    Ok(Architecture {
        history: positions
            .filter(|&count| count <= MAX_HISTORY)
            .max()
            .unwrap_or(1),
        scalar_heads: [
            size(&network.value),
            moves_left.map_or(HeadSize::STANDARD[1], size),
        ],
        ..Architecture::new(shape)
    })
}

/// The factor that turns a parameter into the network's tensor of that `name`.
fn output_scale(name: &str) -> f32 {
    if name.starts_with("moves_left.output.") {
        PLIES_SCALE
    } else {
        1.0
    }
}

impl State {
    /// A state that computes the same as `network`, once a trainer has calibrated it. A missing
    /// moves-left head is drawn from `seed`.
    pub fn from_network(network: &Network, seed: u64) -> Result<State, TrainError> {
        let mut state = State::untrained(architecture_of(network)?, seed);
        for tensor in network.named_tensors() {
            let name = tensor.name.as_str();
            let values: Vec<f32> = match name {
                STEM => state
                    .stem_weights()
                    .map(|(place, scale)| tensor.values[place] / scale)
                    .collect(),
                _ => tensor
                    .values
                    .iter()
                    .map(|value| value / output_scale(name))
                    .collect(),
            };
            let (layer, part) = name.rsplit_once('.').expect("a name has a layer");
            match (state.norm(layer), part) {
                (Some([scales, ..]), "weight") => state.unfold(name, scales, &values),
                (Some([_, offsets, ..]), _) => {
                    state.values[offsets..][..values.len()].copy_from_slice(&values);
                }
                (None, _) => {
                    let range = state.parameter(name).range();
                    state.values[range].copy_from_slice(&values);
                }
            }
        }
        state.ema = state.values.clone();
        state.calibrated = false;
        Ok(state)
    }

    /// For each of the stem's parameters, its place among a network's weights, and what training
    /// multiplies its plane by.
    fn stem_weights(&self) -> impl Iterator<Item = (usize, f32)> + use<> {
        let format = self.format();
        let planes = self.architecture.planes();
        let clock_scale = self.architecture.clock_scale();
        (0..self.architecture.channels * planes.len() * 9).map(move |at| {
            let (output, plane) = (at / 9 / planes.len(), planes[at / 9 % planes.len()]);
            let scale = if plane == format.clock_plane() {
                clock_scale
            } else {
                1.0
            };
            ((output * format.planes() + plane) * 9 + at % 9, scale)
        })
    }

    /// Moves each filter's size into batch norm's scale. A filter of zeros keeps its random start
    /// behind a scale of zero, as in a new block.
    fn unfold(&mut self, name: &str, scales: usize, weights: &[f32]) {
        let parameter = self.parameter(name);
        for (output, filter) in weights.chunks(parameter.fan_in()).enumerate() {
            let squares: f32 = filter.iter().map(|weight| weight * weight).sum();
            let size =
                (squares / filter.len() as f32).sqrt() / (IMPORTED_GAIN * parameter.he_deviation());
            if size > 0.0 {
                let own = &mut self.values[parameter.start + output * filter.len()..];
                own.iter_mut()
                    .zip(filter)
                    .for_each(|(own, weight)| *own = weight / size);
            }
            self.values[scales + output] = size * (1.0 + EPSILON).sqrt();
        }
    }

    pub fn network(&self) -> Network {
        self.fold(&self.values)
    }

    pub fn ema_network(&self) -> Network {
        self.fold(&self.ema)
    }

    fn fold(&self, values: &[f32]) -> Network {
        let tensor = |name: &str, dimensions: &[usize]| {
            let (layer, part) = name.rsplit_once('.').expect("a name has a layer");
            let lines = self.norm(layer).map(|norm| {
                (0..dimensions[0]).map(move |channel| norm_line(values, norm, channel))
            });
            let folded: Vec<f32> = match (lines, part) {
                (Some(lines), "weight") => {
                    let parameter = self.parameter(name);
                    let filters = values[parameter.range()].chunks(parameter.fan_in());
                    filters
                        .zip(lines)
                        .flat_map(|(filter, (slope, _))| filter.iter().map(move |it| slope * it))
                        .collect()
                }
                (Some(lines), _) => lines.map(|(_, intercept)| intercept).collect(),
                (None, _) => values[self.parameter(name).range()]
                    .iter()
                    .map(|value| output_scale(name) * value)
                    .collect(),
            };
            if name != STEM {
                return Ok::<_, Infallible>(folded);
            }
            let mut weights = vec![0.0; dimensions.iter().product()];
            for ((place, scale), weight) in self.stem_weights().zip(folded) {
                weights[place] = weight * scale;
            }
            Ok(weights)
        };
        let heads = self.architecture.scalar_heads;
        let Ok(network) = Network::from_named_tensors(self.shape(), heads, tensor);
        network
    }
}
