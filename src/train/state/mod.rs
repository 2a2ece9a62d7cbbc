//! All that training changes: named parameters with batch norm unfolded, their moving average, and
//! the optimiser's moments.

mod calibrate;
mod convert;
pub(super) mod version1;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

use super::graph::{Graph, GraphConfig, Init, Parameter, Registry, Role};
use super::{Architecture, TrainError};
use crate::encode::InputFormat;
use crate::net::Shape;

/// Batch norm's guard against a variance of zero.
const EPSILON: f32 = 1e-5;

/// Training predicts the plies left divided by this.
pub const PLIES_SCALE: f32 = 50.0;

/// Its four arrays are laid out as the registry says.
#[derive(Clone, Debug, PartialEq)]
pub struct State {
    pub(super) architecture: Architecture,
    pub(super) registry: Registry,
    pub(super) values: Vec<f32>,
    /// The exponential moving average of the values.
    pub(super) ema: Vec<f32>,
    /// Muon's momentum and Adam's m.
    pub(super) adam_m: Vec<f32>,
    /// Adam's v.
    pub(super) adam_v: Vec<f32>,
    pub(super) steps: u64,
    /// False from [`State::from_network`] until a trainer has calibrated it.
    pub(super) calibrated: bool,
}

impl Architecture {
    pub(super) fn registry(&self) -> Registry {
        let mut graph = Graph::new(GraphConfig::default());
        self.record(&mut graph);
        graph.registry
    }
}

impl State {
    /// An untrained network, whose layers start as the identity.
    pub fn new(shape: Shape, seed: u64) -> Result<State, TrainError> {
        if shape.has_attention_body() {
            return Err(unusable(
                "lc0's transformers cannot be trained; give a shape such as 128x10 or 64-rrerere",
            ));
        }
        Ok(State::untrained(Architecture::new(shape), seed))
    }

    pub(super) fn zeroed(architecture: Architecture) -> State {
        let registry = architecture.registry();
        let zeros = || vec![0.0; registry.size];
        State {
            values: zeros(),
            ema: zeros(),
            adam_m: zeros(),
            adam_v: zeros(),
            steps: 0,
            calibrated: true,
            architecture,
            registry,
        }
    }

    pub(super) fn untrained(architecture: Architecture, seed: u64) -> State {
        let mut state = State::zeroed(architecture);
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        // The order decides what network a seed gives, which a resumed run relies on.
        let mut parameters: Vec<_> = state.registry.parameters.iter().collect();
        parameters.sort_by_key(|parameter| parameter.role.rank());
        for parameter in parameters {
            draw(parameter, &mut state.values[parameter.range()], &mut rng);
        }
        state.ema = state.values.clone();
        state
    }

    pub fn steps(&self) -> u64 {
        self.steps
    }

    pub fn format(&self) -> InputFormat {
        self.architecture.input
    }

    pub fn shape(&self) -> Shape {
        let shape = self.architecture.checked_shape();
        shape.expect("a state's architecture is sound")
    }

    /// Tells one starting point of a run from another.
    pub fn checksum(&self) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&serde_json::to_vec(&self.architecture).expect("it is plain data"));
        self.values
            .iter()
            .for_each(|value| hasher.update(&value.to_le_bytes()));
        hasher.finalize()
    }

    fn parameter(&self, name: &str) -> Parameter {
        let found = self.registry.find(name).cloned();
        found.unwrap_or_else(|| panic!("there is no parameter {name}"))
    }

    /// Where the scales, offsets, means and variances of a layer's batch norm start, if it has one.
    fn norm(&self, layer: &str) -> Option<[usize; 4]> {
        let start = |part| Some(self.registry.find(&format!("{layer}.norm.{part}"))?.start);
        let [weight, bias, mean, var] = ["weight", "bias", "running_mean", "running_var"];
        Some([start(weight)?, start(bias)?, start(mean)?, start(var)?])
    }
}

impl Role {
    fn rank(self) -> usize {
        match self {
            Role::Muon => 0,
            Role::Filters => 1,
            Role::Dense => 2,
            Role::Vector(_) => 3,
            Role::Statistic => 4,
        }
    }
}

/// Gives some or all of a parameter's `values` their start.
fn draw(parameter: &Parameter, values: &mut [f32], rng: &mut Xoshiro256PlusPlus) {
    let deviation = match parameter.init {
        Init::Constant(value) => return values.fill(value),
        Init::Normal(deviation) => deviation,
        Init::He(gain) => gain * parameter.he_deviation(),
    };
    values.fill_with(|| deviation * rng.sample::<f32, _>(StandardNormal));
}

/// The slope and intercept of a channel's batch norm, with its running statistics.
fn norm_line(values: &[f32], norm: [usize; 4], channel: usize) -> (f32, f32) {
    let [scale, offset, mean, variance] = norm.map(|start| values[start + channel]);
    let slope = scale / (variance + EPSILON).sqrt();
    (slope, offset - slope * mean)
}

fn unusable(reason: impl Into<String>) -> TrainError {
    TrainError::Unusable(reason.into())
}
