//! What a variant makes of a plan's step: a program, and how its work is shared out.

use super::fused;
use super::plan::{StepKind, activation};
use super::source::Source;
use super::variant::{FusedTiling, GemmTiling, NumberFormat, ResidentTiling, Variant};
use crate::gpu::signature::{self, ArgType};
use crate::net::Network;

pub struct KernelLaunch {
    pub source: Source,
    pub kernel: &'static str,
    /// The size of the work-groups, where the kernel fixes it.
    pub items: Option<usize>,
    /// A board's work, and the part of it that a work-group takes (without `items`, a work-item).
    pub units: usize,
    pub units_each: usize,
    /// Further factors of the number of work-groups, in each dimension.
    pub copies: [usize; 2],
    /// A work-group's local memory, if it is persistent: it loops over the work, so that only as many
    /// need be launched as the device runs at once.
    pub persistent_memory: Option<usize>,
}

impl KernelLaunch {
    /// `units` independent work-items for each board.
    pub fn free(source: Source, kernel: &'static str, units: usize) -> KernelLaunch {
        KernelLaunch {
            source,
            kernel,
            items: None,
            units,
            units_each: 1,
            copies: [1, 1],
            persistent_memory: None,
        }
    }

    /// A work-group of `items` for each `boards` boards.
    fn by_boards(
        source: Source,
        kernel: &'static str,
        items: usize,
        boards: usize,
    ) -> KernelLaunch {
        KernelLaunch {
            items: Some(items),
            units_each: boards,
            ..KernelLaunch::free(source, kernel, 1)
        }
    }

    /// As the kernel's source declares them.
    pub fn parameter_types(&self) -> Option<Vec<ArgType>> {
        let text = self.source.text();
        let parameters = signature::parameters(&text, self.kernel)?;
        Some(parameters.into_iter().map(|(_, kind)| kind).collect())
    }

    pub fn of(work: &StepKind, variant: Variant, network: &Network) -> KernelLaunch {
        match (work, variant) {
            (StepKind::Attention(job), _) => job.launch(variant),
            (StepKind::Matrix(dialect, step), Variant::Matrix(gemm)) => {
                step.launch(*dialect, &gemm)
            }
            (&StepKind::Items(kernel, items), _) => {
                let source = Source::layers(activation(network)).on(variant.numbers().stored());
                KernelLaunch::free(source, kernel, items)
            }
            (&StepKind::Hybrid(kernel, items), _) => KernelLaunch::free(
                Source::hybrid_layers().on(variant.numbers().stored()),
                kernel,
                items,
            ),
            (
                &StepKind::Gemm {
                    rows,
                    width,
                    count,
                    fp16,
                },
                _,
            ) => {
                let gemm = gemm_of(variant, fp16);
                KernelLaunch {
                    items: Some(gemm.items()),
                    units_each: gemm.tile[0],
                    copies: [width.div_ceil(gemm.tile[1]), count],
                    ..KernelLaunch::free(Source::gemm(&gemm, false), "gemm", rows)
                }
            }
            (
                StepKind::Resident(source, items),
                Variant::Resident(ResidentTiling { boards, numbers }),
            ) => {
                let source = source.clone().on(numbers).define("BOARDS", boards);
                KernelLaunch::by_boards(source, "resident", boards * items, boards)
            }
            (StepKind::Tower(source), Variant::Fused(tower)) => {
                let source = tower_source(source, &tower, network);
                KernelLaunch::by_boards(
                    source,
                    "tower",
                    tower.items(&network.shape()),
                    tower.boards,
                )
            }
            (StepKind::TowerHeads(source, heads), Variant::Fused(tower)) => KernelLaunch {
                copies: [1, *heads],
                ..KernelLaunch::by_boards(
                    tower_source(source, &tower, network),
                    "tower_heads",
                    256,
                    16,
                )
            },
            _ => unreachable!("a plan has only its own variant's tower"),
        }
    }
}

fn tower_source(source: &Source, tower: &FusedTiling, network: &Network) -> Source {
    let source = source.clone().with_tiling(tower);
    if network.shape().is_hybrid() {
        fused::hybrid::define_prefetch(source, tower)
    } else {
        source
    }
}

fn gemm_of(variant: Variant, fp16: bool) -> GemmTiling {
    let mut gemm = match variant {
        Variant::Portable(gemm) => gemm,
        _ => GemmTiling::BESIDE_TOWER,
    };
    gemm.numbers = if fp16 {
        variant.numbers()
    } else {
        NumberFormat::Fp32
    };
    gemm
}
