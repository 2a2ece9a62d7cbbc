//! What a variant makes of a plan's step: a program, and how its work is shared out.

use super::fused;
use super::plan::{Work, activation};
use super::source::Source;
use super::variant::{Gemm, Numbers, Resident, Tower, Variant};
use crate::gpu::signature::{self, Type};
use crate::net::Network;

pub struct Launch {
    pub source: Source,
    pub kernel: &'static str,
    /// The size of the work-groups, where the kernel fixes it.
    pub items: Option<usize>,
    /// A board's work, and the part of it that a work-group takes (without `items`, a work-item).
    pub units: usize,
    pub units_each: usize,
    /// Further factors of the number of work-groups, in each dimension.
    pub copies: [usize; 2],
}

impl Launch {
    /// `units` independent work-items for each board.
    pub fn free(source: Source, kernel: &'static str, units: usize) -> Launch {
        Launch {
            source,
            kernel,
            items: None,
            units,
            units_each: 1,
            copies: [1, 1],
        }
    }

    /// A work-group of `items` for every so many `boards`.
    fn by_boards(source: Source, kernel: &'static str, items: usize, boards: usize) -> Launch {
        Launch {
            items: Some(items),
            units_each: boards,
            ..Launch::free(source, kernel, 1)
        }
    }

    /// As the kernel's source declares them.
    pub fn parameter_types(&self) -> Option<Vec<Type>> {
        let text = self.source.text();
        let parameters = signature::parameters(&text, self.kernel)?;
        Some(parameters.into_iter().map(|(_, kind)| kind).collect())
    }

    pub fn of(work: &Work, variant: Variant, network: &Network) -> Launch {
        match (work, variant) {
            (Work::Attention(job), _) => job.launch(variant),
            (&Work::Items(kernel, items), _) => {
                let source = Source::layers(activation(network)).on(variant.numbers().stored());
                Launch::free(source, kernel, items)
            }
            (&Work::Hybrid(kernel, items), _) => Launch::free(
                Source::hybrid_layers().on(variant.numbers().stored()),
                kernel,
                items,
            ),
            (
                &Work::Gemm {
                    rows,
                    width,
                    products,
                    halves,
                },
                _,
            ) => {
                let gemm = gemm_of(variant, halves);
                Launch {
                    items: Some(gemm.items()),
                    units_each: gemm.tile[0],
                    copies: [width.div_ceil(gemm.tile[1]), products],
                    ..Launch::free(Source::gemm(&gemm, false), "gemm", rows)
                }
            }
            (Work::Resident(source, items), Variant::Resident(Resident { boards, numbers })) => {
                let source = source.clone().on(numbers).define("BOARDS", boards);
                Launch::by_boards(source, "resident", boards * items, boards)
            }
            (Work::Tower(source), Variant::Fused(tower)) => {
                let source = tower_source(source, &tower, network);
                Launch::by_boards(source, "tower", tower.items(&network.shape()), tower.boards)
            }
            (Work::TowerHeads(source, heads), Variant::Fused(tower)) => Launch {
                copies: [1, *heads],
                ..Launch::by_boards(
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

fn tower_source(source: &Source, tower: &Tower, network: &Network) -> Source {
    let source = source.clone().shared_out(tower);
    if network.shape().is_hybrid() {
        fused::hybrid::define_prefetch(source, tower)
    } else {
        source
    }
}

fn gemm_of(variant: Variant, halves: bool) -> Gemm {
    let mut gemm = match variant {
        Variant::Portable(gemm) => gemm,
        _ => Gemm::BESIDE_TOWER,
    };
    gemm.numbers = if halves {
        variant.numbers()
    } else {
        Numbers::Single
    };
    gemm
}
