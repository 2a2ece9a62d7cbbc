//! A position as the network sees it: input planes and policy indices.

mod encoder;
mod exchange;
mod planes;
pub mod policy;
mod rays;
pub mod tactical;
mod transform;

#[cfg(test)]
mod tests;

pub use encoder::Encoder;
pub use planes::{HistoryFill, InputFormat, Planes};
