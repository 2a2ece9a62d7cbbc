//! The portable path's GEMMs and attention on any vendor's matrix units: `kernels/matrix/`.
//!
//! To add a vendor's instructions, write a dialect as `dialect.cl` defines it, the instruction's
//! twin in `plain.cl`, and a [`MatrixUnits`]. The tests run each dialect on its twin, or on the real
//! instructions if the machine has them, and `devices/tuning/offline.rs` compiles it for its cards.

#[cfg(test)]
mod tests;
mod tiling;

use half::f16;

pub use tiling::MatrixTiling;

use super::launch::KernelLaunch;
use super::plan::PlanArg::{self, Number};
use super::plan::{Planner, StepKind};
use super::source::{Function, Source, TACTICAL};
use super::variant::NumberFormat;
use crate::gpu::MatrixUnits;

const SEAM: &str = include_str!("../../../../kernels/matrix/dialect.cl");
const NVIDIA: &str = include_str!("../../../../kernels/matrix/nvidia.cl");
const RDNA3: &str = include_str!("../../../../kernels/matrix/rdna3.cl");
const RDNA4: &str = include_str!("../../../../kernels/matrix/rdna4.cl");
const CDNA: &str = include_str!("../../../../kernels/matrix/cdna.cl");
const XMX: &str = include_str!("../../../../kernels/matrix/xmx.cl");
const GEMM: &str = include_str!("../../../../kernels/matrix/gemm.cl");
const ATTENTION: &str = include_str!("../../../../kernels/matrix/attention.cl");

/// The deepest stage. Weights are padded to a multiple of it.
const MAX_STAGE: usize = 64;
/// The error of a sum in fp16 grows with its depth, so deeper GEMMs always accumulate in fp32.
const MAX_HALF_SUMS_DEPTH: usize = 2048;
/// Wider heads would not fit in registers, and attend on the portable kernels.
const MAX_HEAD: usize = 64;
/// The waves of a work-group of the attention kernels.
const ATTENTION_WAVES: usize = 4;

/// The instructions that a plan's kernels use.
#[derive(Clone, Copy)]
pub struct Dialect {
    pub units: MatrixUnits,
    /// The source of the instructions' plain twin, which only tests use.
    pub twin: Option<&'static str>,
}

impl Dialect {
    pub fn of(units: MatrixUnits) -> Dialect {
        Dialect { units, twin: None }
    }

    fn source(self, files: &[&'static str]) -> Source {
        let program = |dialect| {
            let files = [self.twin.as_slice(), &[SEAM, dialect], files].concat();
            Source::portable(&files).on(NumberFormat::Fp16Storage)
        };
        let mut source = match self.units {
            MatrixUnits::Turing => program(NVIDIA).define("TURING", 1),
            MatrixUnits::Ampere => program(NVIDIA),
            MatrixUnits::Rdna3 => program(RDNA3),
            MatrixUnits::Rdna4 => program(RDNA4),
            MatrixUnits::Cdna => program(CDNA),
            MatrixUnits::Xmx8 | MatrixUnits::Xmx16 => {
                program(XMX).define("SUB_GROUP", self.units.lanes())
            }
        };
        source.options += match self.units {
            // Optimising the twin would take far longer than running it.
            _ if self.twin.is_some() => " -cl-opt-disable",
            // The accumulators alone fill the usual 128 registers.
            MatrixUnits::Xmx8 | MatrixUnits::Xmx16 => " -cl-intel-256-GRF-per-thread",
            _ => "",
        };
        source
    }

    /// Whether it can attend with heads of `pitch` channels, padding included.
    pub fn attends(self, pitch: usize) -> bool {
        pitch.is_multiple_of(16) && pitch <= MAX_HEAD
    }

    /// Plans the attention of `heads` heads. `buffers` are the kernel's.
    pub fn push_attention(
        self,
        planner: &mut Planner,
        [heads, pitch]: [usize; 2],
        biases: Biases,
        buffers: &[&PlanArg],
    ) {
        let kernel = match biases {
            Biases::Relations => "matrix_attend_related",
            Biases::None | Biases::Smolgen => "matrix_attend_squares",
        };
        let source = self
            .source(&[TACTICAL, ATTENTION])
            .define("HEAD", pitch)
            .define("RELATED", u8::from(biases == Biases::Relations))
            .define("BIASED", u8::from(biases == Biases::Smolgen));
        let step = MatrixStep::Attention {
            source,
            kernel,
            heads,
        };
        let args = [&[&Number(heads)], buffers];
        planner.push(StepKind::Matrix(self, step), &args.concat());
    }
}

/// What attention adds to its logits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Biases {
    None,
    Smolgen,
    /// A hybrid network's, by the offset and the relations of two squares.
    Relations,
}

/// A step on matrix units. It becomes a launch once a tiling is chosen.
#[derive(Clone)]
pub enum MatrixStep {
    /// `count` GEMMs, to each of which a board gives `rows` rows.
    Gemm {
        rows: usize,
        depth: usize,
        width: usize,
        count: usize,
        function: Function,
    },
    Attention {
        source: Source,
        kernel: &'static str,
        heads: usize,
    },
}

impl MatrixStep {
    pub fn launch(&self, dialect: Dialect, tiling: &MatrixTiling) -> KernelLaunch {
        match *self {
            MatrixStep::Gemm {
                rows,
                depth,
                width,
                count,
                function,
            } => {
                let half_sums = tiling.half_sums && depth <= MAX_HALF_SUMS_DEPTH;
                let source = dialect
                    .source(&[GEMM])
                    .define("TILE_ROWS", tiling.tile[0])
                    .define("TILE_COLUMNS", tiling.tile[1])
                    .define("WAVE_ROWS", tiling.wave[0])
                    .define("WAVE_COLUMNS", tiling.wave[1])
                    .define("STAGE", tiling.stage)
                    .define("HALF_SUMS", u8::from(half_sums))
                    .define("FUNCTION", function as usize);
                KernelLaunch {
                    items: Some(tiling.items(dialect.units)),
                    units_each: tiling.tile[0],
                    copies: [width.div_ceil(tiling.tile[1]), count],
                    ..KernelLaunch::free(source, "matrix_gemm", rows)
                }
            }
            MatrixStep::Attention {
                ref source,
                kernel,
                heads,
            } => KernelLaunch {
                items: Some(ATTENTION_WAVES * dialect.units.lanes()),
                ..KernelLaunch::free(source.clone(), kernel, heads)
            },
        }
    }
}

/// Turns matrices of `[input][output]` into the B operand of `kernels/matrix/gemm.cl`.
pub fn pack_weights(weights: &[f32], [depth, width]: [usize; 2]) -> Vec<f16> {
    let padded_depth = depth.next_multiple_of(MAX_STAGE);
    let mut packed = vec![f16::ZERO; weights.len() / depth * padded_depth];
    for (index, row) in weights.chunks(width).enumerate() {
        let input = index / depth * padded_depth + index % depth;
        let places = packed[input / 8 * width * 8 + input % 8..].iter_mut();
        for (place, &weight) in places.step_by(8).zip(row) {
            *place = f16::from_f32(weight);
        }
    }
    packed
}
