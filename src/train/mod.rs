//! Training: samples from games, gradients and the optimiser on a device, and checkpoints.

mod samples;

pub use samples::{Samples, Target};
