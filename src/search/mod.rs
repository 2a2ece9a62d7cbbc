//! Monte Carlo tree search with PUCT, in rounds of many visits.
//!
//! A driver repeats three steps: [`Tree::gather`] a [`Round`], [`Round::enqueue`] its leaves with
//! the evaluator, and [`Tree::apply`] the results. Several rounds may be in flight in one tree, and
//! the rounds of many trees may share one batch.

mod arena;
mod gumbel;
mod params;
mod round;
mod select;
mod store;
mod summary;
#[cfg(test)]
mod tests;
mod tree;
mod variety;

pub use gumbel::Gumbel;
pub use params::SearchParams;
pub use round::Round;
pub use select::Selector;
pub use summary::{MoveSummary, Summary};
pub use tree::Tree;
pub use variety::{Noise, Temperature};
