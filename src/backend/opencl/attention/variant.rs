//! The parameters of the attention kernels on tensor cores, and the launches that they shape.

use std::fmt;

use super::pipeline_tiling::{PipelineTiling, PipelinedLayer, SumFormat};
use crate::backend::opencl::DeviceLimits;
use crate::backend::opencl::launch::KernelLaunch;
use crate::backend::opencl::parameters::Parameters;
use crate::backend::opencl::source::Source;
use crate::backend::opencl::variant::Variant;
use crate::net::Shape;

/// The warps whose registers fill a multiprocessor.
const MAX_WARPS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AttentionTiling {
    /// The boards of a work-group of `kernels/attention/encoder.cl`; 0 to go layer by layer.
    pub boards: usize,
    /// The steps of weights that this kernel loads ahead.
    pub ahead: usize,
    /// A work-group of `kernels/attention/dense.cl`, down and across.
    pub warps: [usize; 2],
    /// Takes the large layers off that kernel, when going layer by layer.
    pub pipeline: Option<PipelineTiling>,
}

/// How the encoder layers run on tensor cores. The tilings of one method share a plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttentionMethod {
    /// A launch for each dense layer.
    Layered,
    /// A launch for each encoder layer.
    Fused,
    /// As `Layered`, with the large layers on the pipeline.
    Pipelined,
    /// As `Pipelined`, with the layers that follow a layer norm in int8.
    Int8,
}

impl AttentionMethod {
    pub const COUNT: usize = AttentionMethod::Int8 as usize + 1;
}

impl AttentionTiling {
    /// The width of the tokens, in which every head has 32 channels.
    pub fn width(shape: &Shape) -> usize {
        shape.channels.max(32 * shape.heads).next_multiple_of(64)
    }

    pub fn local_memory(&self, shape: &Shape) -> usize {
        let fused = self.boards * 3 * 64 * 2 * AttentionTiling::width(shape);
        fused + self.pipeline.map_or(0, |it| it.local_memory())
    }

    pub fn method(&self) -> AttentionMethod {
        match self.pipeline {
            Some(pipeline) if pipeline.sums == SumFormat::Int32 => AttentionMethod::Int8,
            Some(_) => AttentionMethod::Pipelined,
            None if self.boards > 0 => AttentionMethod::Fused,
            None => AttentionMethod::Layered,
        }
    }

    pub fn parse(words: Parameters) -> Option<AttentionTiling> {
        Some(AttentionTiling {
            boards: words.number("boards")?,
            ahead: words.number("ahead")?,
            warps: words.size("warps")?,
            pipeline: PipelineTiling::parse(words),
        })
    }

    pub fn fits(&self, limits: &DeviceLimits, shape: &Shape) -> bool {
        limits.tensor_cores
            && limits.row_items() >= 32 * MAX_WARPS
            && self.boards <= MAX_WARPS * 64 / AttentionTiling::width(shape)
            && (1..=2).contains(&self.ahead)
            && self.warps.iter().all(|count| [1, 2, 4].contains(count))
            && self.warps[0] * self.warps[1] <= MAX_WARPS
            && self
                .pipeline
                .is_none_or(|it| self.boards == 0 && it.fits(limits))
            && self.local_memory(shape) <= limits.physical_local_memory()
    }

    /// What the tuner tries.
    pub fn candidates(limits: &DeviceLimits, is_thorough: bool) -> Vec<Variant> {
        let mut all = vec![
            (1, 2, [2, 2]),
            (2, 2, [2, 2]),
            (0, 2, [2, 2]),
            (0, 2, [2, 4]),
        ];
        if is_thorough {
            all.extend([
                (1, 1, [2, 2]),
                (2, 1, [2, 2]),
                (1, 2, [2, 4]),
                (1, 2, [1, 4]),
            ]);
            all.extend([[1, 2], [1, 4], [4, 2]].map(|warps| (0, 2, warps)));
        }
        let variant = |(boards, ahead, warps)| {
            Variant::Attention(AttentionTiling {
                boards,
                ahead,
                warps,
                pipeline: None,
            })
        };
        let pipelined = |pipeline| {
            Variant::Attention(AttentionTiling {
                boards: 0,
                ahead: 2,
                warps: [2, 2],
                pipeline: Some(pipeline),
            })
        };
        let pipelines = PipelineTiling::candidates(limits, is_thorough);
        let all = all.into_iter().map(variant);
        all.chain(pipelines.into_iter().map(pipelined)).collect()
    }
}

impl fmt::Display for AttentionTiling {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let AttentionTiling {
            boards,
            ahead,
            warps: [down, across],
            pipeline,
        } = self;
        write!(
            f,
            "attention boards={boards} ahead={ahead} warps={down}x{across}"
        )?;
        pipeline.map_or(Ok(()), |pipeline| write!(f, " {pipeline}"))
    }
}

/// A launch of an attention kernel, before a variant has had its say.
#[derive(Clone)]
pub struct AttentionLaunch {
    pub source: Source,
    pub kernel: &'static str,
    /// A board's work-items; for a dense layer, its rows.
    pub units: usize,
    pub grouping: Grouping,
}

#[derive(Clone, Copy)]
pub enum Grouping {
    /// The work-items are independent.
    Free,
    Fixed(usize),
    Encoder,
    /// With the number of panels of 64 columns.
    Dense(DenseTiling, usize),
    Pipelined(PipelinedLayer),
}

/// How warps share a dense layer.
#[derive(Clone, Copy)]
pub enum DenseTiling {
    /// Many rows and columns, as the variant says.
    Wide,
    /// Many rows of one panel.
    Narrow,
    /// A row for each board: small tiles keep more of the device busy.
    Short,
    /// The same, with the depth in [`DenseTiling::SPLIT_K`] parts.
    Deep,
}

impl DenseTiling {
    pub const SPLIT_K: usize = 8;
}

impl AttentionLaunch {
    pub fn launch(&self, variant: Variant) -> KernelLaunch {
        let mut launch = KernelLaunch::free(self.source.clone(), self.kernel, self.units);
        match (self.grouping, variant) {
            (Grouping::Free, _) => {}
            (Grouping::Fixed(items), _) => (launch.items, launch.units_each) = (Some(items), items),
            (Grouping::Encoder, Variant::Attention(AttentionTiling { boards, ahead, .. })) => {
                launch.source = launch
                    .source
                    .define("BOARDS", boards)
                    .define("AHEAD", ahead);
                launch.units_each = boards * self.units;
                launch.items = Some(launch.units_each);
            }
            (
                Grouping::Dense(tiling, panels),
                Variant::Attention(AttentionTiling { warps, .. }),
            ) => {
                let (blocks, [down, across], parts) = match tiling {
                    DenseTiling::Wide => (4, warps, 1),
                    DenseTiling::Narrow => (1, [4, 1], 1),
                    DenseTiling::Short => (1, [1, 4], 1),
                    DenseTiling::Deep => (1, [1, 1], DenseTiling::SPLIT_K),
                };
                launch.source = (launch.source.define("BLOCKS", blocks))
                    .define("DOWN", down)
                    .define("ACROSS", across)
                    .define("SPLIT_K", parts);
                launch.items = Some(32 * down * across * parts);
                launch.units_each = 16 * blocks * down;
                launch.copies[0] = panels.div_ceil(across);
            }
            (
                Grouping::Pipelined(layer),
                Variant::Attention(AttentionTiling {
                    pipeline: Some(tiling),
                    ..
                }),
            ) => return tiling.shape(layer, launch),
            _ => unreachable!("only an attention variant plans for tensor cores"),
        }
        launch
    }
}
