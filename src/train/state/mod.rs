//! All that training changes: weights with batch norm unfolded, their average, and the
//! optimiser's moments.

mod calibrate;
mod convert;
pub(super) mod layout;
mod stored;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

use super::TrainError;
use crate::encode::InputFormat;
use crate::net::Shape;
use layout::{Affine, Dimensions, Layout, Matrix, Region, Unit};

/// Batch norm's guard against a variance of zero.
const EPSILON: f32 = 1e-5;

/// Training predicts the plies left divided by this.
pub const PLIES_SCALE: f32 = 50.0;

/// The heads of a new network: planes, and hidden units.
const HEAD_PLANES: [usize; 2] = [32, 8];
const HEAD_UNITS: usize = 128;

#[derive(Clone, Debug)]
pub struct State {
    pub(super) dimensions: Dimensions,
    pub(super) layout: Layout,
    pub(super) values: Vec<f32>,
    pub(super) average: Vec<f32>,
    /// Muon's momentum and Adam's first moment.
    pub(super) first: Vec<f32>,
    /// Adam's second moment, from the end of Muon's region.
    pub(super) second: Vec<f32>,
    pub(super) steps: u64,
    pub(super) calibrated: bool,
}

impl State {
    /// An untrained network that looks at two positions. Its blocks start as the identity.
    pub fn new(channels: usize, blocks: usize, seed: u64) -> State {
        let dimensions = Dimensions {
            format: InputFormat::Classical,
            history: 2,
            channels,
            blocks,
            squeezed: Shape::new(channels, blocks).se,
            head_planes: HEAD_PLANES,
            head_units: [HEAD_UNITS; 2],
        };
        State::untrained(dimensions, seed)
    }

    fn zeroed(dimensions: Dimensions) -> State {
        let layout = Layout::new(&dimensions);
        let (size, optimised) = (layout.size(), layout.region(Region::Vectors).end);
        State {
            values: vec![0.0; size],
            average: vec![0.0; size],
            first: vec![0.0; optimised],
            second: vec![0.0; optimised - layout.region(Region::Muon).end],
            steps: 0,
            calibrated: true,
            dimensions,
            layout,
        }
    }

    fn untrained(dimensions: Dimensions, seed: u64) -> State {
        let mut state = State::zeroed(dimensions);
        let State { layout, values, .. } = &mut state;
        let mut draw = Draw::new(values, seed);
        for unit in layout.units() {
            draw.unit(unit);
        }
        draw.filters(&layout.policy.weights, 0.1);
        for block in &layout.blocks {
            draw.values[block.second.norm..][..block.second.filters.columns].fill(0.0);
            draw.dense(&block.se.hidden);
        }
        for head in &layout.heads {
            draw.dense(&head.dense.hidden);
            draw.dense(&head.dense.output);
        }
        state.average = state.values.clone();
        state
    }

    pub fn steps(&self) -> u64 {
        self.steps
    }

    pub fn format(&self) -> InputFormat {
        self.dimensions.format
    }

    /// False from [`State::from_network`] until a trainer has calibrated it.
    pub fn is_calibrated(&self) -> bool {
        self.calibrated
    }

    /// Training sees the clock times this, which makes it about as large as the other inputs.
    pub(super) fn clock_scale(&self) -> f32 {
        use InputFormat::{Canonical, CastlingPlane, Classical, LegacyV2};
        match self.format() {
            LegacyV2 | Classical | CastlingPlane | Canonical => 1.0 / 99.0,
            _ => 1.0,
        }
    }
}

/// The deviation that keeps a rectified layer's output as large as its input.
fn he_deviation(matrix: &Matrix) -> f32 {
    (2.0 / (matrix.inputs * matrix.taps) as f32).sqrt()
}

/// Fills layers with their starting values.
struct Draw<'a> {
    values: &'a mut [f32],
    rng: Xoshiro256PlusPlus,
}

impl<'a> Draw<'a> {
    fn new(values: &'a mut [f32], seed: u64) -> Draw<'a> {
        Draw {
            values,
            rng: Xoshiro256PlusPlus::seed_from_u64(seed),
        }
    }

    fn filter(&mut self, matrix: &Matrix, output: usize, deviation: f32) {
        for at in matrix.filter(output) {
            self.values[at] = deviation * self.rng.sample::<f32, _>(StandardNormal);
        }
    }

    fn filters(&mut self, matrix: &Matrix, gain: f32) {
        (0..matrix.outputs)
            .for_each(|output| self.filter(matrix, output, gain * he_deviation(matrix)));
    }

    fn unit(&mut self, unit: &Unit) {
        let Matrix {
            outputs, columns, ..
        } = unit.filters;
        self.filters(&unit.filters, 1.0);
        self.values[unit.norm..][..outputs].fill(1.0);
        self.values[unit.statistics + columns..][..columns].fill(1.0);
    }

    fn dense(&mut self, layer: &Affine) {
        (0..layer.weights.outputs).for_each(|output| self.dense_unit(layer, output));
    }

    /// Small weights, and a bias that lets the unit fire.
    fn dense_unit(&mut self, layer: &Affine, output: usize) {
        self.filter(&layer.weights, output, 0.4 * he_deviation(&layer.weights));
        self.values[layer.biases + layer.weights.column(output)] = 0.1;
    }
}

fn unusable(reason: impl Into<String>) -> TrainError {
    TrainError::Unusable(reason.into())
}
