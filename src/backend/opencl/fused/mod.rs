//! Plans the fused towers, each of which runs in one launch on tensor cores.

mod attention;
mod heads;
pub mod hybrid;
mod packed;
pub mod residual;
