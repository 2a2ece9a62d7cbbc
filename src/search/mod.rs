//! Monte Carlo tree search with PUCT selection, proven results and batched evaluation.
//!
//! [`Searcher`] is one search of one position. A loop in `schedule` repeats three steps on it:
//! gather a [`Minibatch`] of visits, enqueue its leaves with the evaluator, and apply the results.
//! Several threads may have minibatches in flight in one tree, and the minibatches of many trees
//! may share one batch of the network.

mod apply;
mod backup;
mod contempt;
mod correction;
mod export;
mod file;
mod gather;
mod gumbel;
mod history;
pub mod lone_king;
mod mate;
mod mate_search;
mod minibatch;
mod node;
mod params;
mod pool;
mod proof;
mod prune;
mod puct;
mod rank;
mod retained;
mod root_probe;
mod searcher;
mod select;
mod stopping;
mod summary;
#[cfg(test)]
mod tests;
mod transpositions;
mod tree;
mod variety;

pub use contempt::Contempt;
pub use file::{NetworkId, SavedTrees, TreeFile};
pub use gumbel::{GumbelParams, ValueTransform};
pub use minibatch::Minibatch;
pub use params::SearchParams;
pub use root_probe::open_tablebases;
pub use searcher::{Query, Searcher};
pub use select::Selector;
pub use stopping::is_settled;
pub use summary::{MoveSummary, Summary};
pub use variety::{Noise, Temperature};

use minibatch::LeafProbe;
use tree::Tree;
