//! A position as the network sees it: input planes and policy indices.

mod planes;

pub use planes::{HistoryFill, InputFormat, MAX_PLANES, Planes};
