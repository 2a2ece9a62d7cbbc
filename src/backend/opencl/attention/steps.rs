//! The steps that attention networks are made of, on the portable GEMM or on matrix units.

use std::collections::HashMap;

use super::Result;
use super::matrix::{Matrix, Runs};
use super::variant::{Grouping, Job, Tiling};
use crate::backend::opencl::plan::Arg::{self, Number};
use crate::backend::opencl::plan::{Planner, Work};
use crate::backend::opencl::portable::{Product, Rows};
use crate::backend::opencl::source::{OCTETS, Source};
use crate::backend::opencl::variant::Numbers;
use crate::backend::opencl::weights::extended;
use crate::net::{FeedForward, Function, Gates, Layer, Norm, SQUARES};

const LAYERS: &str = include_str!("../../../../kernels/attention/layers.cl");
const UNITS: &str = include_str!("../../../../kernels/attention/units.cl");
const PRODUCT: &str = include_str!("../../../../kernels/attention/product.cl");

/// The work-group of the portable kernels that have one.
pub const GROUP: usize = 64;

// The stages of the kernel `normalise`.
const ADD_SKIP: usize = 1;
const STANDARDISE: usize = 2;

/// Small tiles read a layer's weights once for every 16 boards, which suits at most so many.
const MAX_SHORT_WEIGHTS: usize = 4 << 20;

#[derive(Clone, Copy)]
pub enum Kernels {
    Portable {
        halves: bool,
    },
    /// `warp` is the source of the warp's operations.
    Matrix {
        warp: &'static str,
        fused: bool,
    },
}

pub struct Steps<'a, 'b> {
    pub planner: &'a mut Planner<'b>,
    pub kernels: Kernels,
    /// Layers share a scratch buffer for each role and size.
    buffers: HashMap<(&'static str, usize), Arg>,
}

impl<'a, 'b> Steps<'a, 'b> {
    pub fn new(planner: &'a mut Planner<'b>, kernels: Kernels) -> Self {
        Steps {
            planner,
            kernels,
            buffers: HashMap::new(),
        }
    }

    fn has_halves(&self) -> bool {
        !matches!(self.kernels, Kernels::Portable { halves: false })
    }

    pub fn padded(&self, width: usize) -> usize {
        match self.kernels {
            Kernels::Portable { .. } => width.next_multiple_of(16),
            Kernels::Matrix { .. } => width.next_multiple_of(32),
        }
    }

    /// Runs of `length` channels, each padded.
    pub fn runs(&self, length: usize) -> Runs {
        let pitch = self.padded(length);
        Runs { length, pitch }
    }

    pub fn rows(&mut self, role: &'static str, rows: usize, width: usize) -> Rows {
        let bytes = rows * width * if self.has_halves() { 2 } else { 4 };
        let buffer = self.buffers.entry((role, bytes));
        Rows {
            buffer: (buffer.or_insert_with(|| self.planner.scratch::<u8>(bytes))).clone(),
            rows,
            width,
        }
    }

    /// Launches a kernel of `kernels/attention/layers.cl`, with `units` work-items for each board.
    pub fn portable(
        &mut self,
        kernel: &'static str,
        units: usize,
        grouping: Grouping,
        args: &[&Arg],
    ) {
        let numbers = if self.has_halves() {
            Numbers::HalfStorage
        } else {
            Numbers::Single
        };
        let source = Source::portable(&[OCTETS, LAYERS]).on(numbers);
        let job = Job {
            source,
            kernel,
            units,
            grouping,
        };
        self.planner.push(Work::Attention(job), args);
    }

    /// Multiplies `from` into the buffer of `role`.
    pub fn multiply(&mut self, from: &Rows, matrix: &Matrix, role: &'static str) -> Result<Rows> {
        let weights = self.upload(matrix)?;
        Ok(self.multiply_uploaded(from, &weights, role))
    }

    pub fn upload(&self, matrix: &Matrix) -> Result<Uploaded> {
        let weights = match self.kernels {
            Kernels::Portable { halves } => {
                self.planner.upload_numbers(&matrix.transposed(), halves)
            }
            Kernels::Matrix { .. } => self.planner.upload(&matrix.packed()),
        };
        let biases = extended(&matrix.biases, matrix.width().next_multiple_of(64));
        Ok(Uploaded {
            weights: weights?,
            biases: self.planner.upload_numbers(&biases, self.has_halves())?,
            width: matrix.width(),
            function: matrix.function,
        })
    }

    pub fn multiply_uploaded(
        &mut self,
        from: &Rows,
        matrix: &Uploaded,
        role: &'static str,
    ) -> Rows {
        let (rows, depth, width) = (from.rows, from.width, matrix.width);
        let to = self.rows(role, rows, width);
        let Kernels::Matrix { warp, .. } = self.kernels else {
            let product = Product {
                from: &from.buffer,
                to: &to.buffer,
                rows,
                products: 1,
                function: matrix.function,
                halves: self.has_halves(),
            };
            product.push_uploaded(
                self.planner,
                [depth, width],
                &matrix.weights,
                &matrix.biases,
            );
            return to;
        };
        let tiling = match rows {
            1 if depth * width > MAX_SHORT_WEIGHTS => Tiling::Wide,
            1 if depth > 256 && depth.is_multiple_of(32 * Tiling::PARTS) => Tiling::Deep,
            1 => Tiling::Short,
            _ if width <= 64 => Tiling::Narrow,
            _ => Tiling::Wide,
        };
        let job = Job {
            source: on_units(warp, PRODUCT, matrix.function),
            kernel: "product",
            units: rows,
            grouping: Grouping::Product(tiling, width.div_ceil(64)),
        };
        #[rustfmt::skip]
        self.planner.push(Work::Attention(job), &[
            &Number(rows), &Number(depth / 32), &Number(width / 32),
            &from.buffer, &matrix.weights, &matrix.biases, &to.buffer,
        ]);
        to
    }

    /// Runs a layer whose channels are in their plain order on both sides.
    pub fn layer(&mut self, from: &Rows, layer: &Layer, role: &'static str) -> Result<Rows> {
        let matrix = Matrix::padded(layer, from.width, self.padded(layer.outputs));
        self.multiply(from, &matrix, role)
    }

    /// Adds `branch`, if there is one, and normalises in place. `runs` lays the channels out.
    pub fn normalise(
        &mut self,
        rows: &Rows,
        branch: Option<&Rows>,
        norm: &Norm,
        runs: Runs,
    ) -> Result<()> {
        self.scale(rows, branch, Some(norm), &lines(norm, runs, rows.width))
    }

    /// The embedding's layer norm and gates, in one step.
    pub fn gate(&mut self, rows: &Rows, norm: Option<&Norm>, gates: Option<&Gates>) -> Result<()> {
        let Some(gates) = gates else {
            return norm.map_or(Ok(()), |norm| {
                self.normalise(rows, None, norm, Runs::UNBROKEN)
            });
        };
        let mut lines = vec![0.0; SQUARES * 2 * rows.width];
        for (at, (factor, term)) in gates.factors.iter().zip(&gates.terms).enumerate() {
            let (channel, square) = (at / SQUARES, at % SQUARES);
            let (scale, offset) = norm.map_or((1.0, 0.0), |norm| {
                (norm.scales[channel], norm.offsets[channel])
            });
            lines[2 * square * rows.width + channel] = scale * factor;
            lines[(2 * square + 1) * rows.width + channel] = offset * factor + term;
        }
        self.scale(rows, None, norm, &lines)
    }

    fn scale(
        &mut self,
        rows: &Rows,
        branch: Option<&Rows>,
        norm: Option<&Norm>,
        lines: &[f32],
    ) -> Result<()> {
        let octets = rows.width / 8;
        // Rows that are few get as many work-items as they can use.
        let each = if rows.rows == 1 { 1 } else { 4 };
        let sharers = (octets / each).next_power_of_two().min(GROUP);
        let stages =
            ADD_SKIP * usize::from(branch.is_some()) + STANDARDISE * usize::from(norm.is_some());
        let (count, epsilon) = norm.map_or((1, 0.0), |norm| (norm.scales.len(), norm.epsilon));
        let period = lines.len() / (2 * rows.width);
        let lines = self.planner.upload(lines)?;
        #[rustfmt::skip]
        self.portable("normalise", rows.rows * sharers, Grouping::Fixed(GROUP), &[
            &Number(rows.rows), &Number(octets), &Number(count), &Number(sharers), &Number(stages),
            &bits(epsilon), &rows.buffer, &branch.unwrap_or(rows).buffer, &lines, &Number(period),
        ]);
        Ok(())
    }

    /// Ends a branch with `matrix`, adds it to `tokens` and normalises them.
    pub fn rejoin(
        &mut self,
        tokens: &Rows,
        from: &Rows,
        matrix: &Matrix,
        norm: &Norm,
    ) -> Result<()> {
        let branch = self.multiply(from, matrix, "branch")?;
        self.normalise(tokens, Some(&branch), norm, Runs::UNBROKEN)
    }

    pub fn feed_forward(&mut self, tokens: &Rows, layers: &FeedForward) -> Result<()> {
        let hidden = self.layer(tokens, &layers.hidden, "inner")?;
        let output = Matrix::padded(&layers.output, hidden.width, tokens.width);
        self.rejoin(tokens, &hidden, &output, &layers.norm)
    }
}

/// A [`Matrix`] on the device.
pub struct Uploaded {
    weights: Arg,
    biases: Arg,
    width: usize,
    function: Function,
}

/// A program for matrix units whose activation is `function`.
pub fn on_units(warp: &'static str, file: &'static str, function: Function) -> Source {
    let source = Source::matrix(warp, false, &[UNITS, file]).unoptimised_if_plain(warp);
    source.define("FUNCTION", function as usize)
}

/// A layer norm as `[scale or offset][channel]`.
pub fn lines(norm: &Norm, runs: Runs, width: usize) -> Vec<f32> {
    let mut lines = vec![0.0; 2 * width];
    for (channel, (&scale, &offset)) in norm.scales.iter().zip(&norm.offsets).enumerate() {
        lines[runs.place(channel)] = scale;
        lines[width + runs.place(channel)] = offset;
    }
    lines
}

/// Kernels take every number as a `uint`.
pub fn bits(value: f32) -> Arg {
    Number(value.to_bits() as usize)
}
