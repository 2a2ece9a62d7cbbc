//! Networks: one format-neutral description, its file formats and the plain forward pass.

mod attention;
mod error;
mod file;
mod grow;
mod heads;
mod hybrid;
mod int8;
mod layers;
mod model;
mod named;
mod protobuf;
mod random;
#[cfg(test)]
pub mod reference;
mod safetensors;
#[cfg(test)]
pub mod samples;
mod schema;
mod shape;
mod tensor;
#[cfg(test)]
mod tests;
mod text;
mod write;

pub use attention::*;
pub use file::{Bundled, NetFile, load};
pub use heads::{HeadNames, Heads, ValueName};
pub use hybrid::*;
pub use int8::{INT8_TOP, int8_scales, to_int8};
pub use layers::{MAX_BLOCKS, MAX_WIDTH};
pub use model::*;
pub use named::{HeadSize, NamedTensor};
pub use safetensors::{Bits, has_safetensors_header};
pub use shape::{PolicyKind, Shape};
pub use tensor::Tensor;
pub use write::EXTENSIONS;

/// The squares of a board.
pub const SQUARES: usize = 64;

/// The outputs of a convolution policy head.
pub const POLICY_PLANES: usize = 80;
