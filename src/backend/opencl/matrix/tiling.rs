//! The parameters of the GEMM on matrix units.

use std::fmt;

use super::{ATTENTION_WAVES, MAX_STAGE};
use crate::backend::opencl::parameters::{HALF_SUMS, flag};
use crate::backend::opencl::variant::GemmTiling;
use crate::gpu::{DeviceLimits, MatrixUnits};

/// With more fp32 accumulators than this, a lane has no registers left for the operands.
const MAX_LANE_SUMS: usize = 128;
/// Attention takes no more than this, with its widest heads.
const ATTENTION_MEMORY: usize = 28 << 10;

/// The parameters of `kernels/matrix/gemm.cl`. Sizes are rows, then columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MatrixTiling {
    /// What a work-group computes.
    pub tile: [usize; 2],
    /// What a wave computes.
    pub wave: [usize; 2],
    /// The depth held in local memory at a time.
    pub stage: usize,
    /// Whether to accumulate in fp16, which only NVIDIA's dialect does.
    pub half_sums: bool,
}

impl MatrixTiling {
    pub fn items(&self, units: MatrixUnits) -> usize {
        units.lanes() * (self.tile[0] / self.wave[0]) * (self.tile[1] / self.wave[1])
    }

    pub fn fits(&self, limits: &DeviceLimits) -> bool {
        let MatrixTiling {
            tile,
            wave,
            stage,
            half_sums,
        } = *self;
        let Some(units) = limits.matrix_units else {
            return false;
        };
        let local_memory = || ATTENTION_MEMORY.max(2 * stage * (tile[0] + tile[1] + 4));
        (!half_sums || units.is_nvidia())
            && [16, 32, MAX_STAGE].contains(&stage)
            && wave.iter().all(|side| [16, 32, 64].contains(side))
            && (0..2).all(|i| (wave[i]..=256).contains(&tile[i]) && tile[i].is_multiple_of(wave[i]))
            && wave[0] * wave[1] <= MAX_LANE_SUMS * units.lanes()
            && self.items(units).max(ATTENTION_WAVES * units.lanes()) <= limits.row_items()
            && local_memory() <= limits.local_memory
            && GemmTiling::BESIDE_TOWER.fits(limits)
    }
}

impl fmt::Display for MatrixTiling {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let MatrixTiling {
            tile: [tile_rows, tile_columns],
            wave: [wave_rows, wave_columns],
            stage,
            half_sums,
        } = *self;
        write!(
            f,
            "matrix tile={tile_rows}x{tile_columns} wave={wave_rows}x{wave_columns} stage={stage}{}",
            flag(HALF_SUMS, half_sums)
        )
    }
}
