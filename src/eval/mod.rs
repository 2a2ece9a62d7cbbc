//! Positions to priors and values: batching and the cache.

mod cache;
mod candidate;
mod evaluator;
mod free;
mod policy;
mod sample;
pub mod score;
#[cfg(test)]
pub mod tests;

#[allow(unused_imports)] // TRANSITION
pub use crate::devices::{config as choice, guard, pinning, trials}; // TRANSITION
pub use candidate::Candidate;
pub use evaluator::{EvalError, EvalParams, Evaluator, Queue, Ticket, Usage};
pub use free::FreeBackend;
pub use policy::exp2;
pub use sample::{batch_of, sample_batch};
