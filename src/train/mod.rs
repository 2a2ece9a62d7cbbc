//! Training: samples from games, gradients and the optimiser on a device, and checkpoints.
//!
//! A game becomes an [`Episode`] in a [`Window`]. A [`Feed`] draws batches of [`Samples`] from
//! windows, and a [`Trainer`] learns from them, by replaying the launches that an [`Architecture`]
//! has recorded in a `graph`.

mod architecture;
pub mod chart;
pub mod checkpoint;
pub mod corpus;
mod episode;
mod error;
mod feed;
pub mod fit;
mod graph;
pub mod metrics;
mod outputs;
mod recipe;
mod sampler;
mod samples;
pub mod schedule;
mod setup;
pub mod state;
#[cfg(test)]
mod tests;
mod trainer;
mod trial;
mod value;
mod window;

use architecture::Architecture;
pub use corpus::{Corpus, CorpusPlan};
pub use episode::Episode;
pub use error::TrainError;
pub use feed::{Feed, Menu};
use recipe::Recipe;
pub use sampler::Teacher;
pub use samples::{Samples, Target};
pub use setup::{Setup, Training, calibrate};
pub use state::State;
use trainer::Losses;
pub use trainer::Trainer;
pub use trial::Trial;
pub use value::ValueMix;
pub use window::Window;
