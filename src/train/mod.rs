//! Training: samples from games, gradients and the optimiser on a device, and checkpoints.
//!
//! A game becomes an [`Episode`] in a [`ReplayBuffer`]. A [`DataLoader`] draws batches of
//! [`Samples`] from those, and a [`Trainer`] learns from them, by replaying the launches that an
//! [`Architecture`] has recorded in a `graph`.

mod architecture;
pub mod chart;
pub mod checkpoint;
mod config;
pub mod dataset;
mod distillation;
mod episode;
mod error;
pub mod fit;
mod game_reader;
mod graph;
mod hold_out;
mod loader;
pub mod metrics;
pub mod player;
mod positional;
mod replay_buffer;
mod sampler;
mod samples;
pub mod schedule;
mod setup;
mod start;
pub mod state;
#[cfg(test)]
mod tests;
mod trainer;
mod trial;
mod value;

use architecture::Architecture;
use config::Hyperparameters;
pub use config::TrainingConfig;
pub use dataset::{DataEvent, Dataset, DatasetConfig};
pub use distillation::Teacher;
pub use episode::Episode;
pub use error::TrainError;
pub use game_reader::GameReader;
pub use loader::{BatchPart, DataLoader, LoaderConfig};
pub use replay_buffer::ReplayBuffer;
pub use samples::{Samples, Target};
pub use setup::{TrainingSetup, calibrate};
pub use start::starting_weights;
pub use state::State;
use trainer::Losses;
pub use trainer::Trainer;
pub use trial::Trial;
pub use value::ValueMix;
