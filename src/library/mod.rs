//! What other programs can call. Positions, moves and options are text, as in UCI, so that no
//! dependency's types are part of the API.

mod analyser;
mod evaluate;
mod inputs;
mod network;
mod results;
mod search_many;
#[cfg(test)]
mod tests;
#[cfg(feature = "cli")]
mod training;

pub use analyser::{Analyser, Limit};
pub use inputs::Inputs;
pub use network::Network;
pub use results::{Error, Evaluation, Line, Score};
#[cfg(feature = "cli")]
pub use training::{BatchOptions, TrainingBatch, TrainingBatches};
