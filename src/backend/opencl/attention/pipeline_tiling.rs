//! The parameters of `kernels/attention/pipeline.cl`.

use std::fmt;

use crate::backend::opencl::DeviceLimits;
use crate::backend::opencl::launch::KernelLaunch;
use crate::backend::opencl::parameters::{HALF_SUMS, Parameters, flag};

/// What the tensor cores multiply and accumulate in, numbered as in `kernels/attention/sums.cl`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SumFormat {
    /// fp16 operands with fp32 accumulators.
    Fp32,
    Fp16,
    /// int8 operands, in the layers that follow a layer norm. The others are as with `Fp32`.
    Int32,
}

/// Is written as `tile=128x256 groups=2 stages=4`. `wgmma` may follow, and then `sums=fp16` or `int8`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PipelineTiling {
    /// The rows and columns that a work-group computes at a time.
    pub tile: [usize; 2],
    /// The warpgroups of a work-group.
    pub groups: usize,
    pub stages: usize,
    pub wgmma: bool,
    pub sums: SumFormat,
}

/// What one layer asks of the pipeline.
#[derive(Clone, Copy)]
pub struct PipelinedLayer {
    pub outputs: usize,
    /// Whether its outputs are queries, keys and values, on which the epilogue runs the heads.
    pub attends: bool,
    pub is_quantised: bool,
}

/// The fewest and the most columns of a variant's tile.
pub const MIN_COLUMNS: usize = 128;
pub const MAX_COLUMNS: usize = 256;
/// The widest tokens whose moments have room in local memory.
pub const MAX_WIDTH: usize = 1536;
/// The queries, keys and values of one head.
const HEAD_COLUMNS: usize = 96;
/// A layer with no more outputs than this is limited by reading its inputs, and gets small tiles.
const NARROW_OUTPUTS: usize = 64;

impl PipelineTiling {
    /// The most that any layer takes.
    pub fn local_memory(&self) -> usize {
        let heads = self.tile[1] / HEAD_COLUMNS;
        let exchange = usize::from(self.wgmma) * 128 * self.tile[0] * heads;
        let attending = self.attending().ring_memory() + exchange;
        self.ring_memory().max(attending) + self.moments_memory(self.tile[0])
    }

    /// The most pairs of moments that a row has: one from each tile across.
    fn parts(&self) -> usize {
        MAX_WIDTH.div_ceil(self.tile[1])
    }

    fn moments_memory(&self, rows: usize) -> usize {
        usize::from(self.wgmma) * rows * self.parts() * size_of::<[f32; 2]>()
    }

    /// The stages, the terms of rows and columns, the mbarriers, and what the alignment may take.
    fn ring_memory(&self) -> usize {
        let [rows, columns] = self.tile;
        let (terms, alignment) = if self.wgmma { (2, 1024) } else { (1, 128) };
        self.stages * (128 * (rows + columns) + 16) + terms * (6 * rows + 8 * columns) + alignment
    }

    /// The same with whole heads in a tile.
    fn attending(&self) -> PipelineTiling {
        let [rows, columns] = self.tile;
        PipelineTiling {
            tile: [rows, columns - columns % HEAD_COLUMNS],
            ..*self
        }
    }

    fn narrow(&self) -> PipelineTiling {
        PipelineTiling {
            tile: [64, 32],
            groups: 1,
            stages: if self.wgmma { 5 } else { 3 },
            ..*self
        }
    }

    pub fn fits(&self, limits: &DeviceLimits) -> bool {
        let [rows, columns] = self.tile;
        let heads = columns / HEAD_COLUMNS;
        let is_hopper = limits.has_wgmma();
        let registers = || {
            let accumulators = rows / self.groups * columns / 128;
            match self.sums {
                // The tile before waits in fp16.
                _ if self.wgmma => 56 + accumulators * 3 / 2,
                SumFormat::Fp16 => 40 + accumulators / 2,
                _ => 40 + accumulators,
            }
        };
        limits.capability >= Some((8, 0))
            && (1..=4).contains(&self.groups)
            && [64 * self.groups, 128 * self.groups].contains(&rows)
            && [MIN_COLUMNS, 192, MAX_COLUMNS].contains(&columns)
            && (2 + usize::from(self.wgmma)..=8).contains(&self.stages)
            && (!self.wgmma || is_hopper && self.sums != SumFormat::Fp16)
            && registers() <= (512 / self.groups).min(255)
            // With `mma.sync`, the keys and values of a tile's heads are exchanged through one stage.
            && (self.wgmma || rows * heads <= rows + heads * HEAD_COLUMNS)
            && 128 * self.groups <= limits.row_items()
            && self.local_memory() <= limits.physical_local_memory()
    }

    /// What the tuner tries, in each format.
    pub fn candidates(limits: &DeviceLimits, is_thorough: bool) -> Vec<PipelineTiling> {
        let wgmma = limits.has_wgmma();
        // The tile, the warpgroups and the stages. A quick tuning takes the first two.
        let sizes: &[_] = if wgmma {
            &[
                ([128, 256], 2, 4),
                ([64, 128], 1, 4),
                ([128, 192], 2, 4),
                ([128, 128], 2, 6),
            ]
        } else {
            &[
                ([128, 128], 1, 3),
                ([256, 128], 2, 2),
                ([128, 128], 1, 2),
                ([128, 128], 2, 3),
                ([128, 192], 1, 2),
                ([256, 128], 2, 3),
            ]
        };
        let sizes = if is_thorough { sizes } else { &sizes[..2] };
        let in_formats = |&(tile, groups, stages)| {
            [SumFormat::Fp32, SumFormat::Fp16, SumFormat::Int32].map(|sums| PipelineTiling {
                tile,
                groups,
                stages,
                wgmma,
                sums,
            })
        };
        let may_pay =
            |it: &PipelineTiling| it.sums != SumFormat::Fp16 || limits.gains_from_half_sums();
        sizes.iter().flat_map(in_formats).filter(may_pay).collect()
    }

    /// Completes a launch of the kernel `pipelined`.
    pub fn shape(&self, layer: PipelinedLayer, launch: KernelLaunch) -> KernelLaunch {
        let (tiling, memory) = if layer.attends {
            (self.attending(), self.local_memory())
        } else if layer.outputs <= NARROW_OUTPUTS {
            let narrow = self.narrow();
            let moments = self.moments_memory(narrow.tile[0]);
            (narrow, narrow.ring_memory() + moments)
        } else {
            (*self, self.local_memory())
        };
        let [rows, columns] = tiling.tile;
        let sums = match self.sums {
            SumFormat::Int32 if !layer.is_quantised => SumFormat::Fp32,
            sums => sums,
        };
        let source = launch
            .source
            .define("ROWS", rows)
            .define("COLUMNS", columns)
            .define("GROUPS", tiling.groups)
            .define("STAGES", tiling.stages)
            .define("WARPGROUPS", u8::from(self.wgmma))
            .define("SUMS", sums as u8)
            .define("PART_COLUMNS", self.tile[1])
            .define("MAX_PARTS", self.parts());
        KernelLaunch {
            source,
            items: Some(128 * tiling.groups),
            units_each: rows,
            copies: [layer.outputs.div_ceil(columns), 1],
            persistent_memory: Some(memory),
            ..launch
        }
    }

    pub fn parse(words: Parameters) -> Option<PipelineTiling> {
        let sums = if words.has("int8") {
            SumFormat::Int32
        } else if words.has(HALF_SUMS) {
            SumFormat::Fp16
        } else {
            SumFormat::Fp32
        };
        Some(PipelineTiling {
            tile: words.size("tile")?,
            groups: words.number("groups")?,
            stages: words.number("stages")?,
            wgmma: words.has("wgmma"),
            sums,
        })
    }
}

impl fmt::Display for PipelineTiling {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [rows, columns] = self.tile;
        write!(
            f,
            "tile={rows}x{columns} groups={} stages={}{}{}{}",
            self.groups,
            self.stages,
            flag("wgmma", self.wgmma),
            flag(HALF_SUMS, self.sums == SumFormat::Fp16),
            flag("int8", self.sums == SumFormat::Int32)
        )
    }
}
