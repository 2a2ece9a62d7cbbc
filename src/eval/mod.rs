//! Positions to priors and values: batching and the cache.

mod cache;
mod candidate;
pub mod direct;
mod evaluator;
mod free;
mod policy;
mod sample;
pub mod score;
#[cfg(test)]
pub mod tests;

pub use candidate::Candidate;
pub use evaluator::{EvalError, EvalParams, Evaluator, Queue, Ticket, Usage};
pub use free::FreeBackend;
pub use policy::{Softmax, exp2};
pub use sample::{batch_of, sample_batch};
