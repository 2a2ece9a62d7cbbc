//! Positions to priors and values: the choice of device, batching and the cache.

mod bundled;
mod cache;
mod candidate;
pub mod choice;
mod evaluator;
mod free;
mod gpus;
pub mod guard;
mod open;
pub mod pinning;
mod policy;
mod sample;
pub mod score;
pub mod speed;
#[cfg(test)]
pub mod tests;
pub mod trials;
mod weights;

pub use candidate::Candidate;
pub use evaluator::{EvalError, EvalParams, Evaluator, Queue, Ticket, Usage};
pub use free::FreeBackend;
pub use policy::exp2;
pub use sample::{batch_of, sample_batch};
