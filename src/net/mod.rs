//! Networks: one format-neutral description, its file formats and the plain forward pass.

mod error;
mod file;
mod layers;
mod model;
mod protobuf;
mod random;
#[cfg(test)]
pub mod reference;
mod schema;
mod shape;
#[cfg(test)]
mod tests;
mod text;
mod write;

pub use file::{Bundled, NetFile, load};
pub use model::*;
pub use shape::{PolicyKind, Shape};

/// The squares of a board.
pub const SQUARES: usize = 64;

/// The outputs of a convolution policy head.
pub const POLICY_PLANES: usize = 80;
