//! Training: samples from games, gradients and the optimiser on a device, and checkpoints.
//!
//! A game becomes an [`Episode`] in a [`Window`]. A [`Feed`] draws batches of [`Samples`] from
//! windows, and a [`Trainer`] learns from them.

pub mod chart;
pub mod checkpoint;
pub mod corpus;
pub mod device;
mod episode;
mod error;
mod feed;
pub mod fit;
pub mod metrics;
mod sampler;
mod samples;
pub mod schedule;
mod setup;
pub mod state;
#[cfg(test)]
mod tests;
mod value;
mod window;

pub use corpus::{Corpus, CorpusPlan};
pub use device::Trainer;
use device::{Losses, Recipe};
pub use episode::Episode;
pub use error::TrainError;
pub use feed::{Feed, Menu};
pub use sampler::Teacher;
pub use samples::{Samples, Target};
pub use setup::{Setup, Training, calibrate};
pub use state::State;
pub use value::ValueMix;
pub use window::Window;
