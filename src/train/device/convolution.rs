//! Training's convolutions: in bfloat16 on matrix units, or by Winograd's method in fp32.
//!
//! A 1x1 convolution runs as a 3x3 one with zeros around it. The two in the heads are too narrow
//! to be worth kernels of their own.

use super::product::Product;
use super::recorder::{NOTHING, Recorder};
use super::tape::{Launch, MAPS, Memory, Result, Tape, args};
use crate::backend::opencl::source::{CONVOLVE, Source, convolution_order, operand_order};
use crate::backend::winograd;
use crate::train::state::layout::Matrix;

const CONVOLUTION: &str = include_str!("../../../kernels/train/convolution.cl");
const FILTER_GRADIENT: &str = include_str!("../../../kernels/train/filter_gradient.cl");

/// Wider layers overflow a work-group's registers on matrix units.
pub const MAX_MATRIX_CHANNELS: usize = 256;
/// The boards of a work-group on matrix units.
const BOARDS: usize = 2;
const CENTRE: usize = 4;

/// A feature map with its sums, as `kernels/train/maps.cl` has them.
#[derive(Clone)]
pub struct Map {
    pub values: Memory,
    pub sums: Memory,
}

/// How a convolution's result is stored.
#[derive(Clone, Copy)]
pub struct Ending<'a> {
    pub to: &'a Map,
    /// Whether to add to what is there.
    pub add: bool,
    /// For a gradient that is complete: the layer's activated and raw maps.
    pub through: Option<[&'a Memory; 2]>,
}

impl<'a> Ending<'a> {
    pub fn plain(to: &'a Map) -> Ending<'a> {
        Ending {
            to,
            add: false,
            through: None,
        }
    }

    /// The last five arguments of the kernels `settle` and `convolution`.
    fn args(&self, unused: &Memory) -> Vec<super::tape::Arg> {
        let mode = usize::from(self.add) | usize::from(self.through.is_some()) << 1;
        let [active, raw] = self.through.unwrap_or([unused; 2]);
        args![mode, &self.to.values, active, raw, &self.to.sums]
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Forward,
    /// From the outputs' gradient to the inputs'.
    Backward,
}

/// How the convolutions run.
pub enum Method {
    Matrix { warp: &'static str },
    Winograd(Transforms),
}

/// The buffers that Winograd's transforms fill.
#[derive(Clone)]
pub struct Transforms {
    blends: Memory,
    tiles: Memory,
    products: Memory,
    elements: Memory,
    floats: Memory,
}

impl Method {
    /// For `boards` boards in `parts` parts, and layers up to `widest` channels.
    pub fn new(tape: &Tape, boards: usize, parts: usize, widest: usize) -> Result<Method> {
        if let Some(warp) = tape.warp {
            return Ok(Method::Matrix { warp });
        }
        Ok(Method::Winograd(Transforms {
            blends: tape
                .upload(&winograd::blends().map(|blend| blend.map(|share| share as f32)))?,
            tiles: tape.floats(boards * 144 * widest)?,
            products: tape.floats(boards * 144 * widest)?,
            elements: tape.floats(36 * parts * widest * widest)?,
            floats: tape.floats(boards * 64 * widest)?,
        }))
    }

    /// The floats that a gradient's parts may take, for layers up to `widest` channels.
    pub fn partial_floats(&self, tape: &Tape, widest: usize) -> usize {
        match self {
            Method::Matrix { .. } => 9 * (tape.device.compute_units * 64 * 64).max(widest * widest),
            Method::Winograd(_) => 9 * widest * widest,
        }
    }
}

impl Recorder<'_> {
    /// Makes a map of `channels` from floats.
    pub fn settle(&mut self, floats: &Memory, channels: usize, ending: Ending) {
        let mut args = args![channels / 2, floats];
        args.extend(ending.args(&self.multiplier.zeros));
        self.tape.items("settle", self.boards * channels / 2, args);
    }

    pub fn convolve(
        &mut self,
        matrix: &Matrix,
        direction: Direction,
        from: &Memory,
        ending: Ending,
    ) {
        let backward = direction == Direction::Backward;
        let [inputs, outputs] = if backward {
            [matrix.columns, matrix.rows]
        } else {
            [matrix.rows, matrix.columns]
        };
        let index = |tap: usize, input: usize, output: usize| {
            let (tap, row, column) = if backward {
                (8 - tap, output, input)
            } else {
                (tap, input, output)
            };
            let tap = if matrix.taps == 9 {
                Some(tap)
            } else {
                (tap == CENTRE).then_some(0)
            };
            tap.map_or(NOTHING, |tap| {
                (matrix.start + (tap * matrix.rows + row) * matrix.columns + column) as u32
            })
        };
        let start = self.filters.indices.len();
        match &self.method {
            &Method::Matrix { warp } => {
                for [tile, chunk, tap] in convolution_order(outputs, inputs, 3) {
                    let operand = operand_order()
                        .map(|[row, column]| index(tap, chunk * 16 + column, tile * 16 + row));
                    self.filters.indices.extend(operand);
                }
                let tiles = if outputs.is_multiple_of(32) { 2 } else { 1 };
                let source = Source::matrix(warp, true, &[MAPS, CONVOLVE, CONVOLUTION])
                    .define("INPUTS", inputs)
                    .define("OUTPUTS", outputs)
                    .define("TILES", tiles)
                    .define("WARP_BOARDS", BOARDS);
                let mut args = args![from, &self.filters.memory, start, &self.multiplier.zeros];
                args.extend(ending.args(&self.multiplier.zeros));
                let (groups, items) =
                    ([self.boards.div_ceil(BOARDS), 1], 32 * outputs / 16 / tiles);
                self.tape.push(Launch {
                    source,
                    kernel: "convolution",
                    groups,
                    items,
                    args,
                });
            }
            Method::Winograd(transforms) => {
                let Transforms {
                    blends,
                    tiles,
                    products,
                    elements,
                    floats,
                } = &transforms.clone();
                let size = inputs * outputs;
                self.filters.indices.extend(
                    (0..9 * size).map(|at| index(at / size, at / outputs % inputs, at % outputs)),
                );
                let boards = self.padded_boards;
                self.tape.items(
                    "to_elements",
                    size,
                    args![blends, &self.filters.memory, start, elements],
                );
                self.tape
                    .items("to_tiles", boards * inputs, args![inputs, from, tiles]);
                self.multiply(Product::new(
                    36,
                    [4 * boards, inputs, outputs],
                    tiles,
                    elements,
                    products,
                ));
                self.tape.items(
                    "from_tiles",
                    boards * outputs,
                    args![outputs, products, floats],
                );
                self.settle(floats, outputs, ending);
            }
        }
    }

    /// The gradient of a convolution's filters, from its input and its result's gradient.
    pub fn filter_gradient(&mut self, matrix: &Matrix, from: &Memory, d_result: &Memory) {
        let (inputs, outputs) = (matrix.rows, matrix.columns);
        let size = inputs * outputs;
        let parts = match &self.method {
            &Method::Matrix { warp } => {
                let blocks = inputs.div_ceil(64) * outputs.div_ceil(64);
                let parts = (self.tape.device.compute_units / blocks).clamp(1, self.boards);
                self.tape.push(Launch {
                    source: Source::matrix(warp, true, &[FILTER_GRADIENT]),
                    kernel: "filter_gradient",
                    groups: [parts, blocks],
                    items: 256,
                    args: args![self.boards, inputs, outputs, from, d_result, &self.partial],
                });
                parts
            }
            Method::Winograd(transforms) => {
                let Transforms {
                    blends,
                    tiles,
                    products,
                    elements,
                    ..
                } = &transforms.clone();
                let (boards, parts) = (self.padded_boards, self.parts);
                self.tape
                    .items("to_tiles", boards * inputs, args![inputs, from, tiles]);
                self.tape.items(
                    "unwind_tiles",
                    boards * outputs,
                    args![outputs, d_result, products],
                );
                self.multiply(
                    Product::new(
                        36 * parts,
                        [inputs, 4 * boards / parts, outputs],
                        tiles,
                        products,
                        elements,
                    )
                    .transposed(),
                );
                self.tape.items(
                    "unwind_elements",
                    size,
                    args![blends, elements, parts, &self.partial],
                );
                1
            }
        };
        let first = if matrix.taps == 9 { 0 } else { CENTRE * size };
        self.join_gradient(matrix, first, parts, 9 * size);
    }
}
