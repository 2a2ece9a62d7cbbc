//! Training: samples from games, gradients and the optimiser on a device, and checkpoints.

pub mod device;
mod error;
mod samples;
pub mod state;

pub use error::TrainError;
pub use samples::{Samples, Target};
