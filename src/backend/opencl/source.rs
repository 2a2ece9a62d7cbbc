//! The embedded kernel sources, and the programs that they make up.

use std::fmt::{Display, Write};

use super::variant::{Gemm, Tower};

const COMMON: &str = include_str!("../../../kernels/common.cl");
const GEMM: &str = include_str!("../../../kernels/gemm.cl");
const WINOGRAD: &str = include_str!("../../../kernels/winograd.cl");
const HEADS: &str = include_str!("../../../kernels/heads.cl");
const TOWER: &str = include_str!("../../../kernels/tower.cl");
const TOWER_HEADS: &str = include_str!("../../../kernels/tower_heads.cl");

/// A warp's operations on NVIDIA's matrix units.
pub const WARP: &str = include_str!("../../../kernels/warp.cl");

/// The numbers of `kernels/common.cl`.
#[derive(Clone, Copy, Debug)]
pub enum Function {
    Linear,
    Relu,
    Mish,
    Selu,
}

/// A program before it is built.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Source {
    files: Vec<&'static str>,
    pub options: String,
}

impl Source {
    fn portable(files: &[&'static str]) -> Source {
        Source {
            files: files.to_vec(),
            options: "-cl-std=CL1.1 -cl-mad-enable".into(),
        }
    }

    pub fn gemm(gemm: &Gemm) -> Source {
        Source::portable(&[GEMM])
            .define("TILE_ROWS", gemm.tile[0])
            .define("TILE_COLUMNS", gemm.tile[1])
            .define("ITEM_ROWS", gemm.item[0])
            .define("ITEM_COLUMNS", gemm.item[1])
            .define("VECTOR", gemm.vector)
            .define("STAGE", gemm.stage)
    }

    /// The portable path's kernels other than the GEMM.
    pub fn layers(activation: Function) -> Source {
        Source::portable(&[WINOGRAD, HEADS]).define("ACTIVATION", activation as usize)
    }

    /// The fused kernels, which still lack the network's sizes and [`Source::shared_out`].
    pub fn tower(warp: &'static str) -> Source {
        Source {
            files: vec![warp, TOWER, TOWER_HEADS],
            options: String::new(),
        }
    }

    pub fn shared_out(self, tower: &Tower) -> Source {
        self.define("BOARDS", tower.boards)
            .define("TILES", tower.tiles)
            .define("WARP_BOARDS", tower.warp_boards)
    }

    pub fn define(mut self, name: &str, value: impl Display) -> Source {
        write!(self.options, " -D{name}={value}").expect("a string takes any text");
        self
    }

    pub fn text(&self) -> String {
        format!("{COMMON}{}", self.files.concat())
    }
}
