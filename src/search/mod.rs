//! Monte Carlo tree search with PUCT and proofs, in rounds of many visits.
//!
//! A driver repeats three steps: [`Tree::gather`] a [`Round`], [`Tree::enqueue`] its leaves with
//! the evaluator, and [`Tree::apply`] the results. Several threads may have rounds in flight in
//! one tree, and the rounds of many trees may share one batch.

mod apply;
mod arena;
mod backup;
mod gather;
mod gumbel;
mod hunt;
pub mod lone_king;
mod lore;
mod mate;
mod node;
mod params;
mod proof;
mod prune;
mod rank;
mod round;
mod select;
mod shelf;
mod store;
mod summary;
#[cfg(test)]
mod tests;
mod tree;
mod variety;

pub use gather::Selector;
pub use gumbel::{Gumbel, GumbelParams};
pub use hunt::MateHunt;
pub use params::SearchParams;
pub use round::{Probe, Round};
pub use summary::{MoveSummary, Summary};
pub use tree::Tree;
pub use variety::{Noise, Temperature};
