//! The kernel sources of the forward pass, and the programs that they make up.

use super::variant::{FusedTiling, GemmTiling, NumberFormat};
pub use crate::gpu::source::*;
pub use crate::net::Function;

const GEMM: &str = include_str!("../../../kernels/gemm.cl");
pub const WINOGRAD: &str = include_str!("../../../kernels/winograd.cl");
const LAYERS: &str = include_str!("../../../kernels/layers.cl");
const HEADS: &str = include_str!("../../../kernels/heads.cl");
const RESIDENT: &str = include_str!("../../../kernels/resident.cl");
pub const CONVOLVE: &str = include_str!("../../../kernels/convolve.cl");
const CONVOLVE_WGMMA: &str = include_str!("../../../kernels/convolve_wgmma.cl");
const TOWER_LAYERS: &str = include_str!("../../../kernels/tower_layers.cl");
const TOWER: &str = include_str!("../../../kernels/tower.cl");
const TOWER_HEADS: &str = include_str!("../../../kernels/tower_heads.cl");
pub const OCTETS: &str = include_str!("../../../kernels/octets.cl");
const HYBRID_LAYERS: &str = include_str!("../../../kernels/hybrid/layers.cl");
const HYBRID_ATTENTION: &str = concat!(
    include_str!("../../../kernels/hybrid/dense.cl"),
    include_str!("../../../kernels/hybrid/attention.cl")
);
const HYBRID_INT8: &str = concat!(
    include_str!("../../../kernels/hybrid/int8/quantise.cl"),
    include_str!("../../../kernels/hybrid/int8/gemm.cl"),
    include_str!("../../../kernels/hybrid/int8/attention.cl"),
    include_str!("../../../kernels/hybrid/int8/layers.cl")
);
const HYBRID_TOWER: &str = include_str!("../../../kernels/hybrid/tower.cl");

/// Those that go with `warp`, the source of the warp's operations.
#[cfg_attr(not(test), expect(unused_variables))]
fn int8_instructions(warp: &'static str) -> &'static str {
    #[cfg(test)]
    if warp == PLAIN_WARP {
        return include_str!("../../../kernels/hybrid/int8/ops_plain.cl");
    }
    include_str!("../../../kernels/hybrid/int8/ops.cl")
}

/// The row and column of each fp16 number of an A fragment, lane by lane.
pub fn a_fragment_order() -> impl Iterator<Item = [usize; 2]> {
    let place =
        |lane: usize, i: usize| [lane / 4 + i / 2 % 2 * 8, lane % 4 * 2 + i % 2 + i / 4 * 8];
    (0..256).map(move |at| place(at / 8, at % 8))
}

/// The tile of outputs, the chunk of inputs and the tap of each of a convolution's A fragments.
pub fn convolution_order(
    outputs: usize,
    inputs: usize,
    side: usize,
) -> impl Iterator<Item = [usize; 3]> {
    let (chunks, taps) = (inputs / 16, side * side);
    (0..outputs / 16 * chunks * taps).map(move |at| {
        [
            at / taps / chunks,
            at / taps % chunks,
            at % side * side + at % taps / side,
        ]
    })
}

impl Source {
    /// With `transposed`, A is stored by columns.
    pub fn gemm(gemm: &GemmTiling, transposed: bool) -> Source {
        Source::portable(&[GEMM])
            .define("TILE_ROWS", gemm.tile[0])
            .define("TILE_COLUMNS", gemm.tile[1])
            .define("ITEM_ROWS", gemm.item[0])
            .define("ITEM_COLUMNS", gemm.item[1])
            .define("VECTOR", gemm.vector)
            .define("STAGE", gemm.stage)
            .define("TRANSPOSED", u8::from(transposed))
            .on(gemm.numbers)
    }

    /// The portable path's kernels other than the GEMM.
    pub fn layers(activation: Function) -> Source {
        Source::portable(&[WINOGRAD, LAYERS, HEADS]).define("ACTIVATION", activation as usize)
    }

    /// The portable kernels that only hybrid networks need.
    pub fn hybrid_layers() -> Source {
        Source::portable(&[WINOGRAD, OCTETS, TACTICAL, HYBRID_LAYERS])
    }

    /// The resident tower, which still lacks the network's sizes and its boards.
    pub fn resident() -> Source {
        Source::portable(&[WINOGRAD, RESIDENT])
    }

    /// Without this, a portable program works in fp32.
    pub fn on(self, numbers: NumberFormat) -> Source {
        match numbers {
            NumberFormat::Fp32 => self,
            fp16 => self.define("HALF", fp16 as u8),
        }
    }

    /// The fused kernels, which still lack the network's sizes and [`Source::with_tiling`].
    pub fn tower(warp: &'static str) -> Source {
        Source::tensor_core(
            warp,
            false,
            &[CONVOLVE, CONVOLVE_WGMMA, TOWER_LAYERS, TOWER, TOWER_HEADS],
        )
    }

    /// The same for a hybrid network.
    pub fn hybrid_tower(warp: &'static str, int8: bool) -> Source {
        let mut files = vec![
            TACTICAL,
            CONVOLVE,
            CONVOLVE_WGMMA,
            TOWER_LAYERS,
            HYBRID_ATTENTION,
        ];
        if int8 {
            files.extend([int8_instructions(warp), HYBRID_INT8]);
        }
        files.extend([HYBRID_TOWER, TOWER_HEADS]);
        Source::tensor_core(warp, false, &files)
            .define("INT8", u8::from(int8))
            .unoptimised_if_plain(warp)
    }

    /// Optimising a long kernel's plain twin would take far longer than running it.
    pub fn unoptimised_if_plain(mut self, warp: &'static str) -> Source {
        if cfg!(test) && ![WARP, TURING_WARP].contains(&warp) {
            self.options += " -cl-opt-disable";
        }
        self
    }

    pub fn with_tiling(self, tower: &FusedTiling) -> Source {
        self.define("BOARDS", tower.boards)
            .define("TILES", tower.tiles)
            .define("WARP_BOARDS", tower.warp_boards)
            .define("WARPGROUPS", u8::from(tower.warpgroups))
            .define("HALF_SUMS", u8::from(tower.half_sums))
    }
}
