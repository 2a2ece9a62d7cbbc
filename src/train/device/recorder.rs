//! What the layers share while a step is recorded: the parameters, and the scratch buffers.

use super::convolution::{Map, Method};
use super::product::{Multiplier, Product};
use super::tape::{Memory, Result, Tape, args};
use crate::net::{POLICY_PLANES, Shape};
use crate::train::state::State;
use crate::train::state::layout::{Layout, Matrix};

/// The index of a parameter that is always zero.
pub const NOTHING: u32 = u32::MAX;

/// A sum over the batch is taken in parts of about this many boards, side by side.
const PART_BOARDS: usize = 128;
const MAX_PARTS: usize = 16;

/// The matrix units' convolution loads one step of operands ahead.
const SPARE_FILTERS: usize = 3 * 256;

/// Parameters in the order that some product wants, copied anew before each pass.
pub struct Arrangement {
    pub indices: Vec<u32>,
    pub memory: Memory,
}

pub struct Recorder<'a> {
    pub tape: Tape<'a>,
    pub boards: usize,
    /// What buffers have room for. The boards past the batch stay zero.
    pub padded_boards: usize,
    pub parts: usize,
    pub values: Memory,
    pub gradients: Memory,
    /// The controls of the step, then the batch's targets.
    pub targets: Memory,
    /// The parts of one gradient.
    pub partial: Memory,
    pub filters: Arrangement,
    pub transposes: Arrangement,
    pub multiplier: Multiplier,
    pub method: Method,
}

impl<'a> Recorder<'a> {
    pub fn new(
        tape: Tape<'a>,
        state: &State,
        boards: usize,
        targets: &Memory,
    ) -> Result<Recorder<'a>> {
        let layout = &state.layout;
        let parts = (boards / PART_BOARDS).clamp(1, MAX_PARTS);
        let padded_boards = boards.next_multiple_of(16 * parts);
        let convolutions = || {
            layout
                .units()
                .map(|unit| unit.filters)
                .chain([layout.policy.weights])
        };
        let dense = || {
            layout
                .perceptrons()
                .flat_map(|layers| [layers.hidden.weights, layers.output.weights])
        };
        let widest = convolutions()
            .map(|matrix| matrix.rows.max(matrix.columns))
            .fold(POLICY_PLANES, usize::max);
        let longest = dense()
            .map(|matrix| matrix.rows.max(matrix.columns))
            .fold(widest, usize::max);
        let filters: usize = convolutions()
            .map(|matrix| 2 * 9 * matrix.rows * matrix.columns)
            .sum();
        let method = Method::new(&tape, padded_boards, parts, widest)?;
        let partial = dense()
            .map(|matrix| parts * matrix.size())
            .fold(method.partial_floats(&tape, widest), usize::max);
        let shape = Shape::new(state.dimensions.channels, state.dimensions.blocks);
        Ok(Recorder {
            boards,
            padded_boards,
            parts,
            values: tape.upload(&state.values)?,
            gradients: tape.floats(layout.size())?,
            targets: targets.clone(),
            partial: tape.floats(partial)?,
            filters: Arrangement {
                indices: Vec::new(),
                memory: tape.singles(filters + SPARE_FILTERS)?,
            },
            transposes: Arrangement {
                indices: Vec::new(),
                memory: tape.floats(dense().map(|matrix| matrix.size()).sum())?,
            },
            multiplier: Multiplier::new(&tape, &shape, longest)?,
            method,
            tape,
        })
    }

    /// A row of floats for each board.
    pub fn rows(&self, width: usize) -> Result<Memory> {
        self.tape.floats(self.padded_boards * width)
    }

    /// A map without sums.
    pub fn squares(&self, channels: usize) -> Result<Memory> {
        self.tape.singles(self.padded_boards * 64 * channels)
    }

    pub fn map(&self, channels: usize) -> Result<Map> {
        Ok(Map {
            values: self.squares(channels)?,
            sums: self.rows(2 * channels)?,
        })
    }

    pub fn multiply(&mut self, product: Product) {
        self.multiplier.push(&mut self.tape, product);
    }

    /// Sums a matrix's gradient from `parts` parts of `partial`, which start at `first` and lie `step` apart.
    pub fn join_gradient(&mut self, matrix: &Matrix, first: usize, parts: usize, step: usize) {
        let args = args![
            &self.partial,
            first / 4,
            parts,
            step / 4,
            &self.gradients,
            matrix.start / 4
        ];
        self.tape.items("join_gradient", matrix.size() / 4, args);
    }

    /// Records the copying of all arrangements, once the passes have asked for theirs.
    pub fn arrange(&mut self, layout: &Layout) -> Result<()> {
        for (kernel, arrangement) in [
            ("arrange_filters", &self.filters),
            ("arrange_floats", &self.transposes),
        ] {
            let indices = self.tape.upload(&arrangement.indices)?;
            self.tape.items(
                kernel,
                arrangement.indices.len(),
                args![&indices, &self.values, layout.size(), &arrangement.memory],
            );
        }
        Ok(())
    }
}
