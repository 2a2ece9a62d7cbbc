//! The embedded kernel sources, and the programs that they make up.

use std::fmt::{Display, Write};

use super::variant::{Gemm, Numbers, Tower};
pub use crate::net::Function;

const COMMON: &str = include_str!("../../../kernels/common.cl");
const NUMBERS: &str = include_str!("../../../kernels/numbers.cl");
const GEMM: &str = include_str!("../../../kernels/gemm.cl");
pub const WINOGRAD: &str = include_str!("../../../kernels/winograd.cl");
const LAYERS: &str = include_str!("../../../kernels/layers.cl");
const HEADS: &str = include_str!("../../../kernels/heads.cl");
const RESIDENT: &str = include_str!("../../../kernels/resident.cl");
pub const CONVOLVE: &str = include_str!("../../../kernels/convolve.cl");
const CONVOLVE_QUARTETS: &str = include_str!("../../../kernels/convolve_quartets.cl");
const TOWER: &str = include_str!("../../../kernels/tower.cl");
const TOWER_HEADS: &str = include_str!("../../../kernels/tower_heads.cl");

/// A warp's operations on NVIDIA's matrix units.
pub const WARP: &str = concat!(
    include_str!("../../../kernels/warp.cl"),
    include_str!("../../../kernels/quartet.cl")
);

/// The same in plain OpenCL C, for any device.
#[cfg(test)]
pub const PLAIN_WARP: &str = include_str!("../../../kernels/warp_plain.cl");

/// Turns on the instructions that `kernels/quartet.cl` has left as comments in a program's binary,
/// which on NVIDIA is PTX text. `None` if it has none.
pub fn retarget(binary: &[u8]) -> Option<Vec<u8>> {
    const MARK: &str = "//sm_90a ";
    let text = str::from_utf8(binary)
        .ok()
        .filter(|text| text.contains(MARK))?;
    Some(
        text.replacen(".target sm_90", ".target sm_90a", 1)
            .replace(MARK, "")
            .into(),
    )
}

/// The row and column of each half of a left operand, lane by lane.
pub fn operand_order() -> impl Iterator<Item = [usize; 2]> {
    let place =
        |lane: usize, i: usize| [lane / 4 + i / 2 % 2 * 8, lane % 4 * 2 + i % 2 + i / 4 * 8];
    (0..256).map(move |at| place(at / 8, at % 8))
}

/// The tile of outputs, the chunk of inputs and the tap of each of a convolution's left operands.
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

/// A program before it is built.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Source {
    files: Vec<&'static str>,
    pub options: String,
}

impl Source {
    /// In OpenCL C 1.1, and without warnings, whose count PoCL would print.
    pub fn portable(files: &[&'static str]) -> Source {
        Source {
            files: [&[NUMBERS], files].concat(),
            options: "-cl-std=CL1.1 -cl-mad-enable -w".into(),
        }
    }

    /// With `transposed`, the left operand is stored by columns.
    pub fn gemm(gemm: &Gemm, transposed: bool) -> Source {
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

    /// The resident tower, which still lacks the network's sizes and its boards.
    pub fn resident() -> Source {
        Source::portable(&[WINOGRAD, RESIDENT])
    }

    /// Without this, a portable program works on floats.
    pub fn on(self, numbers: Numbers) -> Source {
        match numbers {
            Numbers::Single => self,
            halves => self.define("HALF", halves as u8),
        }
    }

    /// For matrix units, whose operations are in `warp`, on halves or else bfloat16.
    pub fn matrix(warp: &'static str, bfloat: bool, files: &[&'static str]) -> Source {
        let source = Source {
            files: [&[warp], files].concat(),
            options: String::new(),
        };
        source.define("BFLOAT", u8::from(bfloat))
    }

    /// The fused kernels, which still lack the network's sizes and [`Source::shared_out`].
    pub fn tower(warp: &'static str) -> Source {
        Source::matrix(
            warp,
            false,
            &[CONVOLVE, CONVOLVE_QUARTETS, TOWER, TOWER_HEADS],
        )
    }

    pub fn shared_out(self, tower: &Tower) -> Source {
        self.define("BOARDS", tower.boards)
            .define("TILES", tower.tiles)
            .define("WARP_BOARDS", tower.warp_boards)
            .define("QUARTETS", u8::from(tower.quartets))
    }

    pub fn define(mut self, name: &str, value: impl Display) -> Source {
        write!(self.options, " -D{name}={value}").expect("a string takes any text");
        self
    }

    pub fn text(&self) -> String {
        format!("{COMMON}{}", self.files.concat())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_binary_with_marked_instructions_is_retargeted() {
        let marked = b".target sm_90, texmode_independent\n//sm_90a wgmma.fence;\nret;\0";
        let edited = retarget(marked).unwrap();
        assert_eq!(
            edited,
            b".target sm_90a, texmode_independent\nwgmma.fence;\nret;\0"
        );
        assert_eq!(retarget(&edited), None);
        assert_eq!(retarget(b".target sm_90\nret;\0"), None);
    }
}
