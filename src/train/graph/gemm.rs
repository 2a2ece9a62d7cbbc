//! Products in fp32, on the engine's tuned GEMM.

use super::Graph;
use crate::backend::opencl::dispatch;
use crate::gpu::launch_list::{Arg, BufferId, Launch, args};
use crate::gpu::source::Source;

/// `count` products C = A B, where A is `rows` by `depth` and B is `depth` by `width`. Each of the
/// three buffers holds its matrices one after another.
#[derive(Clone, Copy)]
pub(super) struct GemmCall {
    pub count: usize,
    pub rows: usize,
    pub depth: usize,
    pub width: usize,
    pub a: BufferId,
    /// Whether A is stored as `depth` by `rows`.
    pub transposed: bool,
    pub b: BufferId,
    /// The float at which B starts.
    pub b_start: usize,
    pub c: BufferId,
    /// A place among the packed vectors.
    pub biases: Option<usize>,
}

impl GemmCall {
    pub fn new(
        count: usize,
        [rows, depth, width]: [usize; 3],
        [a, b, c]: [BufferId; 3],
    ) -> GemmCall {
        GemmCall {
            count,
            rows,
            depth,
            width,
            a,
            transposed: false,
            b,
            b_start: 0,
            c,
            biases: None,
        }
    }

    pub fn transposed(self) -> GemmCall {
        GemmCall {
            transposed: true,
            ..self
        }
    }
}

impl Graph {
    pub(super) fn multiply(&mut self, product: GemmCall) {
        let GemmCall {
            count,
            rows,
            depth,
            width,
            transposed,
            ..
        } = product;
        let gemm = dispatch::covering(&self.config.gemms, count * rows * width);
        let bias = match product.biases {
            Some(_) => self.packing.vectors.buffer,
            None => self.scratch("zeros", width),
        };
        // The rows pass as those of a single board.
        let slice = Arg::Uint4([0, 1, 1, 0]);
        self.launches.push(Launch {
            source: Source::gemm(&gemm, transposed),
            kernel: "gemm",
            groups: [
                rows.div_ceil(gemm.tile[0]) * width.div_ceil(gemm.tile[1]),
                count,
            ],
            items: gemm.items(),
            args: args! {
                slice, rows_per_board: rows, depth, width,
                a: product.a, a_pitch: if transposed { rows } else { depth }, a_step: rows * depth,
                b: product.b, b_start: product.b_start,
                c: product.c, c_pitch: width, c_step: rows * width,
                bias, bias_start: product.biases.unwrap_or(0), activation: 0,
            },
        });
    }
}
