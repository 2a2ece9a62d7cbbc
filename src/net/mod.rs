//! Networks: one format-neutral description, its file formats and the plain forward pass.

mod model;

pub use model::*;
