//! The kernel families and their parameters: what the tuner chooses between.

use std::fmt;
use std::str::FromStr;

use super::DeviceLimits;
use super::attention::AttentionMethod;
pub use super::attention::AttentionTiling;
use super::fused::hybrid;
pub use super::matrix::MatrixTiling;
use super::parameters::{HALF_SUMS, Parameters, flag};
use super::weights::padded;
use crate::backend::Precision;
use crate::gpu::MatrixUnits;
use crate::net::Shape;

/// What the portable kernels compute with, numbered as in `kernels/precision.cl`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum NumberFormat {
    Fp32,
    /// fp16 in memory, fp32 in arithmetic.
    Fp16Storage,
    Fp16Arithmetic,
}

/// Variants that a user can rule out together. A tuning keeps the best of each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Family {
    /// On the matrix units of any vendor.
    TensorCore,
    /// On tensor cores too, on request or where they prove accurate.
    Int8,
    Fp16,
    /// The GEMM in fp32, which training needs even where it does not play.
    Fp32,
    Fp32Resident,
}

/// The parameters of `kernels/gemm.cl`. Sizes are rows, then columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GemmTiling {
    /// What a work-group computes.
    pub tile: [usize; 2],
    /// What a work-item computes.
    pub item: [usize; 2],
    pub vector: usize,
    /// The depth held in local memory at a time; 0 to do without.
    pub stage: usize,
    /// Of a residual or hybrid network's tower, and of all of an attention network's layers.
    pub numbers: NumberFormat,
}

/// The parameters of `kernels/resident.cl`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ResidentTiling {
    /// The boards of a work-group.
    pub boards: usize,
    pub numbers: NumberFormat,
}

/// The parameters of `kernels/tower.cl` and `kernels/hybrid/tower.cl`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FusedTiling {
    /// The boards of a work-group.
    pub boards: usize,
    /// The tiles of 16 channels that a warp computes.
    pub tiles: usize,
    /// The boards that a warp computes.
    pub warp_boards: usize,
    /// Whether to use `wgmma` on warpgroups, which only Hopper has.
    pub warpgroups: bool,
    /// Whether the convolutions accumulate in fp16. Not on warpgroups.
    pub half_sums: bool,
    /// Whether a hybrid network's layers multiply bytes. Not with `half_sums`.
    pub int8: bool,
}

/// The kernels that run a network, and their parameters.
///
/// | Written as | May be followed by | Networks |
/// |---|---|---|
/// | `portable tile=64x64 item=4x8 vector=4 stage=16` | `half=storage` or `half=arithmetic` | All |
/// | `resident boards=2` | The same | Residual |
/// | `fused boards=2 tiles=2 warp_boards=2` | `quartets` (warpgroups), `sums=fp16`, `int8` | Residual and hybrid |
/// | `attention boards=1 ahead=2 warps=2x2` | A pipeline's tiling | Attention |
/// | `matrix tile=128x128 wave=64x32 stage=32` | `sums=fp16` | All |
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Variant {
    Portable(GemmTiling),
    Resident(ResidentTiling),
    Fused(FusedTiling),
    Attention(AttentionTiling),
    Matrix(MatrixTiling),
}

impl NumberFormat {
    pub const ALL: [NumberFormat; 3] = [
        NumberFormat::Fp32,
        NumberFormat::Fp16Storage,
        NumberFormat::Fp16Arithmetic,
    ];

    pub fn is_fp16(self) -> bool {
        self != NumberFormat::Fp32
    }

    /// The same in memory, with floats in arithmetic.
    pub fn stored(self) -> NumberFormat {
        if self.is_fp16() {
            NumberFormat::Fp16Storage
        } else {
            self
        }
    }

    fn suit(self, limits: &DeviceLimits) -> bool {
        self != NumberFormat::Fp16Arithmetic || limits.fp16_arithmetic
    }

    fn suffix(self) -> &'static str {
        ["", " half=storage", " half=arithmetic"][self as usize]
    }
}

impl Family {
    pub const ALL: [Family; 5] = [
        Family::TensorCore,
        Family::Int8,
        Family::Fp16,
        Family::Fp32,
        Family::Fp32Resident,
    ];
}

impl GemmTiling {
    /// Runs the heads that a fused or resident tower leaves to the GEMM.
    pub const BESIDE_TOWER: GemmTiling = GemmTiling {
        tile: [32, 64],
        item: [4, 4],
        vector: 4,
        stage: 16,
        numbers: NumberFormat::Fp32,
    };

    pub fn items(&self) -> usize {
        (self.tile[0] / self.item[0]) * (self.tile[1] / self.item[1])
    }

    pub fn fits(&self, limits: &DeviceLimits) -> bool {
        let GemmTiling {
            tile,
            item,
            vector,
            stage,
            numbers,
        } = *self;
        numbers.suit(limits)
            && [4, 8, 16].contains(&vector)
            && [0, 8, 16].contains(&stage)
            && [4, 8, 16].contains(&item[0])
            && (vector..=32).contains(&item[1])
            && item[1].is_multiple_of(vector)
            && (0..2).all(|i| (item[i]..=256).contains(&tile[i]) && tile[i].is_multiple_of(item[i]))
            && self.items() <= limits.row_items()
            && 4 * stage * (tile[0] + 4 + tile[1]) <= limits.local_memory
    }
}

impl ResidentTiling {
    /// An upper bound: 96 points for each channel, or for each input plane.
    pub fn local_memory(&self, shape: &Shape) -> usize {
        let bytes = if self.numbers.is_fp16() { 2 } else { 4 };
        self.boards * 96 * bytes * padded(shape.channels.max(shape.format.planes()))
    }

    fn fits(&self, limits: &DeviceLimits, shape: &Shape) -> bool {
        self.numbers.suit(limits)
            && (1..=16).contains(&self.boards)
            && self.boards * padded(shape.channels) <= limits.row_items()
            // The SE unit borrows the points' memory.
            && shape.se <= 16 * shape.channels
            && self.local_memory(shape) <= limits.physical_local_memory()
            && GemmTiling::BESIDE_TOWER.fits(limits)
    }
}

impl FusedTiling {
    /// The width that the tower computes at.
    pub fn channels(shape: &Shape) -> usize {
        if shape.is_hybrid() {
            hybrid::channels(shape)
        } else {
            shape.channels.next_multiple_of(32)
        }
    }

    pub fn items(&self, shape: &Shape) -> usize {
        32 * (FusedTiling::channels(shape) / 16 / self.tiles) * (self.boards / self.warp_boards)
    }

    /// An upper bound: the maps or the input planes, the SE sums, attention's needs and the zeros.
    pub fn local_memory(&self, shape: &Shape) -> usize {
        let channels = FusedTiling::channels(shape);
        let maps = if self.warpgroups {
            2 * 83 * (2 * channels).max(128)
        } else {
            2 * 64 * (2 * (channels + 8)).max(128 + 8)
        };
        let sums = 4 * (channels / 16 / self.tiles) * padded(shape.se.max(1));
        let attention = shape
            .is_hybrid()
            .then(|| hybrid::attention_memory(self, shape));
        self.boards * (maps + sums) + attention.unwrap_or(0) + 256
    }

    fn fits(&self, limits: &DeviceLimits, shape: &Shape) -> bool {
        let FusedTiling {
            boards,
            tiles,
            warp_boards,
            warpgroups,
            half_sums,
            int8,
        } = *self;
        let registers = || 32 * tiles * warp_boards + if warpgroups { 36 } else { 24 } * tiles + 24;
        let forms_warpgroups = || {
            limits.has_wgmma()
                && warp_boards == 2
                && !half_sums
                && FusedTiling::channels(shape).is_multiple_of(64 * tiles)
        };
        limits.matrix_units.is_some_and(MatrixUnits::is_nvidia)
            && (1..=16).contains(&boards)
            && (1..=2).contains(&warp_boards)
            && (1..=4 / warp_boards).contains(&tiles)
            && boards.is_multiple_of(warp_boards)
            && (FusedTiling::channels(shape) / 16).is_multiple_of(tiles)
            && (!warpgroups || forms_warpgroups())
            && (!int8 || shape.is_hybrid() && limits.tensor_cores && !half_sums)
            && (!shape.is_hybrid() || hybrid::suits(self, shape))
            && self.items(shape) <= limits.row_items()
            && self.items(shape) * registers() <= 1 << 16
            && self.local_memory(shape) <= limits.physical_local_memory()
    }
}

impl Variant {
    /// What the kernels in plain OpenCL C compute with.
    pub fn numbers(&self) -> NumberFormat {
        match self {
            Variant::Portable(gemm) => gemm.numbers,
            Variant::Resident(resident) => resident.numbers,
            Variant::Matrix(_) => NumberFormat::Fp16Storage,
            Variant::Fused(_) | Variant::Attention(_) => NumberFormat::Fp32,
        }
    }

    pub fn family(&self) -> Family {
        match self {
            Variant::Attention(tiling) if tiling.method() == AttentionMethod::Int8 => Family::Int8,
            Variant::Fused(tower) if tower.int8 => Family::Int8,
            Variant::Fused(_) | Variant::Attention(_) | Variant::Matrix(_) => Family::TensorCore,
            _ if self.numbers().is_fp16() => Family::Fp16,
            Variant::Resident(_) => Family::Fp32Resident,
            Variant::Portable(_) => Family::Fp32,
        }
    }

    pub fn precision(&self) -> Precision {
        match self.family() {
            Family::Fp32 | Family::Fp32Resident => Precision::Fp32,
            Family::Fp16 | Family::TensorCore => Precision::Fp16,
            Family::Int8 => Precision::Int8,
        }
    }

    /// Whether it may run when the user asks for `precision`. Of the int8 kernels, `auto` has only
    /// the fused tower's, which have won a match at equal time.
    pub fn is_allowed(&self, precision: Precision) -> bool {
        match precision {
            Precision::Int8 => true,
            Precision::Auto if matches!(self, Variant::Fused(_)) => true,
            _ => self.family() != Family::Int8,
        }
    }

    /// Names the kind of kernels, for the user.
    pub fn kind(&self) -> &'static str {
        match self.family() {
            _ if matches!(self, Variant::Matrix(_)) => "matrix fp16",
            Family::TensorCore => "fused fp16",
            Family::Int8 => "fused int8",
            Family::Fp16 => "portable fp16",
            Family::Fp32 | Family::Fp32Resident => "portable fp32",
        }
    }

    /// Whether the parameters make sense, and the device can hold them for this network.
    pub fn fits(&self, limits: &DeviceLimits, shape: &Shape) -> bool {
        match self {
            Variant::Portable(gemm) => gemm.fits(limits),
            Variant::Matrix(gemm) => gemm.fits(limits),
            Variant::Attention(attention) => {
                shape.has_attention_body() && attention.fits(limits, shape)
            }
            _ if shape.has_attention_body() => false,
            Variant::Resident(resident) => !shape.is_hybrid() && resident.fits(limits, shape),
            Variant::Fused(tower) => tower.fits(limits, shape),
        }
    }

    /// Ignores the words that it does not know.
    fn parse(text: &str) -> Option<Variant> {
        let words = Parameters(text);
        let half_sums = words.has(HALF_SUMS);
        let numbers = match words.value("half") {
            None => NumberFormat::Fp32,
            Some("storage") => NumberFormat::Fp16Storage,
            Some(_) => NumberFormat::Fp16Arithmetic,
        };
        Some(match text.split_whitespace().next()? {
            "portable" => Variant::Portable(GemmTiling {
                tile: words.size("tile")?,
                item: words.size("item")?,
                vector: words.number("vector")?,
                stage: words.number("stage")?,
                numbers,
            }),
            "resident" => Variant::Resident(ResidentTiling {
                boards: words.number("boards")?,
                numbers,
            }),
            "fused" => Variant::Fused(FusedTiling {
                boards: words.number("boards")?,
                tiles: words.number("tiles")?,
                warp_boards: words.number("warp_boards")?,
                warpgroups: words.has("quartets"),
                half_sums,
                int8: words.has("int8"),
            }),
            "matrix" => Variant::Matrix(MatrixTiling {
                tile: words.size("tile")?,
                wave: words.size("wave")?,
                stage: words.number("stage")?,
                half_sums,
            }),
            "attention" => Variant::Attention(AttentionTiling::parse(words)?),
            _ => return None,
        })
    }
}

impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Variant::Portable(GemmTiling {
                tile,
                item,
                vector,
                stage,
                numbers,
            }) => write!(
                f,
                "portable tile={}x{} item={}x{} vector={vector} stage={stage}{}",
                tile[0],
                tile[1],
                item[0],
                item[1],
                numbers.suffix()
            ),
            Variant::Resident(ResidentTiling { boards, numbers }) => {
                write!(f, "resident boards={boards}{}", numbers.suffix())
            }
            Variant::Attention(attention) => attention.fmt(f),
            Variant::Matrix(gemm) => gemm.fmt(f),
            Variant::Fused(FusedTiling {
                boards,
                tiles,
                warp_boards,
                warpgroups,
                half_sums,
                int8,
            }) => {
                let suffix = flag("quartets", *warpgroups);
                let sums = flag(HALF_SUMS, *half_sums);
                let int8 = flag("int8", *int8);
                write!(
                    f,
                    "fused boards={boards} tiles={tiles} warp_boards={warp_boards}{suffix}{sums}{int8}"
                )
            }
        }
    }
}

impl FromStr for Variant {
    type Err = String;

    fn from_str(text: &str) -> Result<Variant, String> {
        // Writing it out again checks the words and their order.
        Variant::parse(text)
            .filter(|variant| variant.to_string().split(' ').eq(text.split_whitespace()))
            .ok_or_else(|| format!("{text:?} names no kernels"))
    }
}
