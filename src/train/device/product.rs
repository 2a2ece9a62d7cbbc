//! Training's products in fp32, on the engine's tuned GEMM.

use super::tape::{Launch, Memory, Result, Tape, args};
use crate::backend::opencl::source::{Function, Source};
use crate::backend::opencl::tuning;
use crate::backend::opencl::variant::Gemm;
use crate::net::Shape;

/// Kernels tuned for fewer boards than this suit no product of training.
const LEAST_BOARDS: usize = 16;

/// `count` products of `rows` by `depth` and `depth` by `width`. Each of the three buffers holds
/// its matrices one after another.
#[derive(Clone, Copy)]
pub struct Product<'a> {
    pub count: usize,
    pub rows: usize,
    pub depth: usize,
    pub width: usize,
    pub left: &'a Memory,
    /// Whether the left matrices are stored as `depth` by `rows`.
    pub transposed: bool,
    /// With the float at which it starts.
    pub right: (&'a Memory, usize),
    pub biases: Option<(&'a Memory, usize)>,
    pub function: Function,
    pub to: &'a Memory,
}

impl<'a> Product<'a> {
    pub fn new(
        count: usize,
        [rows, depth, width]: [usize; 3],
        left: &'a Memory,
        right: &'a Memory,
        to: &'a Memory,
    ) -> Product<'a> {
        Product {
            count,
            rows,
            depth,
            width,
            left,
            transposed: false,
            right: (right, 0),
            biases: None,
            function: Function::Linear,
            to,
        }
    }

    pub fn transposed(self) -> Product<'a> {
        Product {
            transposed: true,
            ..self
        }
    }
}

pub struct Multiplier {
    gemms: Vec<(usize, Gemm)>,
    /// The results of one board's product in the engine.
    board: usize,
    /// As many as any layer is wide.
    pub zeros: Memory,
}

impl Multiplier {
    pub fn new(tape: &Tape, shape: &Shape, widest: usize) -> Result<Multiplier> {
        Ok(Multiplier {
            gemms: tuning::gemms(tape.device, shape),
            board: 144 * shape.channels,
            zeros: tape.floats(widest)?,
        })
    }

    /// Records a product, with the kernel tuned for a batch that has as many results.
    pub fn push(&self, tape: &mut Tape, product: Product) {
        let Product {
            count,
            rows,
            depth,
            width,
            transposed,
            right,
            ..
        } = product;
        let boards = LEAST_BOARDS.max(count * rows * width / self.board);
        let gemm = tuning::covering(&self.gemms, boards);
        let biases = product.biases.unwrap_or((&self.zeros, 0));
        tape.push(Launch {
            source: Source::gemm(&gemm, transposed),
            kernel: "gemm",
            groups: [
                rows.div_ceil(gemm.tile[0]) * width.div_ceil(gemm.tile[1]),
                count,
            ],
            items: gemm.items(),
            // The rows pass as those of a single board.
            args: args! {
                [0, 1, 1, 0], rows, depth, width,
                product.left, if transposed { rows } else { depth }, rows * depth,
                right.0, right.1,
                product.to, width, rows * width,
                biases.0, biases.1, product.function as usize,
            },
        });
    }
}
