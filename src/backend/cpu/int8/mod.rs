//! GEMMs quantised to 8-bit integers, for activations whose lanes are tokens.
//!
//! Each output's weights have a step size, and each token's channels get one as they pass. So
//! nothing is calibrated, and no token affects another. A *step* of the depth is four channels,
//! which fill one lane.
//!
//! Only the dense layers of attention layers use these. In bytes, a small hybrid network's
//! convolutions would add more error than all those layers together (a policy divergence of 0.0018
//! against 0.0005), and save under a tenth of the time.

mod input;
mod matrix;
#[cfg(test)]
mod tests;

use super::simd::ByteProducts;
pub use input::Int8Input;
pub use matrix::{Int8Matrix, ROWS};

/// The channels of a step.
const STEP: usize = 4;

/// Depths are padded to a multiple of this many steps. With [`ByteProducts::Pairs`], their products
/// are summed in 16 bits: the first two channels of each in the low half of a lane, and the others
/// in the high half.
const RUN: usize = 8;

/// The greatest Euclidean norm of the weights, or of the activations, that meet in such a sum.
/// Rounding adds at most 2, so by the Cauchy-Schwarz inequality the sum is at most 181² < 2¹⁵.
const RUN_NORM: f32 = 179.0;

/// Keeps the scale of a row of zeros finite.
const LEAST_STEP_SIZE: f32 = 1e-15;

/// What is known about a layer's inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sign {
    Any,
    /// They need no sign, so they keep one more bit.
    NonNegative,
}

impl Sign {
    /// The unsigned byte that stands for zero.
    const fn zero_point(self) -> i32 {
        match self {
            Sign::Any => 128,
            Sign::NonNegative => 0,
        }
    }

    /// By how much the instruction sees an activation as too large.
    const fn excess(self, products: ByteProducts) -> i32 {
        match products {
            ByteProducts::Signed => self.zero_point() - 128,
            ByteProducts::Mixed | ByteProducts::Pairs => self.zero_point(),
        }
    }
}
