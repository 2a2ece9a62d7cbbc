//! Runs a network on packed planes. Nothing here knows the rules of chess.

mod batch;
mod check;
pub mod cpu;
pub mod opencl;
pub mod winograd;

#[cfg(test)]
mod golden_tests;

use std::time::Instant;

pub use crate::gpu::BackendError;
pub use batch::{Batch, Outputs, Values};
pub use check::{Probe, Tolerance};

/// The arithmetic that a backend may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    /// Whichever is fastest.
    Auto,
    Fp32,
    Fp16,
}

/// How to keep a backend busy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appetite {
    /// The smallest batch that runs at about the backend's full rate.
    pub batch: usize,
    /// The lanes that a thread should keep in flight: 1 if the thread does the work itself.
    pub lanes: usize,
}

/// How far a backend's answers can be trusted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Health {
    /// A fault withdraws the answers since the last good check, and makes every open lane fail.
    /// Lanes opened after it work again.
    pub faults: u64,
    /// Answers given since then still await a check. `None` if this backend needs no checks.
    pub unchecked_since: Option<Instant>,
}

impl Health {
    /// Of the answers of two backends together.
    pub fn and(self, other: Health) -> Health {
        let times = [self.unchecked_since, other.unchecked_since];
        Health {
            faults: self.faults + other.faults,
            unchecked_since: times.into_iter().flatten().min(),
        }
    }

    /// Whether a good check has followed `time`.
    pub fn vouches_for(&self, time: Instant) -> bool {
        self.unchecked_since.is_none_or(|since| time <= since)
    }
}

/// One network, loaded and ready to run.
pub trait Backend: Send + Sync {
    /// Names the device and the kernels, for the user.
    fn describe(&self) -> String;

    fn appetite(&self) -> Appetite;

    /// Positions a second, by the tuning in use; 0 if that has no timings. Unlike a measurement at
    /// the start, it does not depend on what else the machine is doing.
    fn tuned_rate(&self) -> f64 {
        0.0
    }

    /// Opens a lane. Lanes share the weights, and run at the same time from any threads.
    fn lane(&self) -> Result<Box<dyn Lane>, BackendError>;

    /// The narrowest arithmetic in use.
    fn precision(&self) -> Precision {
        Precision::Fp32
    }

    /// Never waits for a device.
    fn health(&self) -> Health {
        Health::default()
    }

    /// Checks every device now, and recovers from any fault. [`Backend::health`] has the outcome.
    fn verify(&self) {}
}

/// Carries one batch at a time. A batch may have any size, zero included.
pub trait Lane: Send {
    /// Starts a batch without waiting for it. A lane that computes on the caller's thread leaves
    /// the work to [`Lane::collect`].
    fn submit(&mut self, batch: &Batch) -> Result<(), BackendError>;

    /// Waits for the batch last submitted, which must be passed again unchanged.
    fn collect(&mut self, batch: &Batch, outputs: &mut Outputs) -> Result<(), BackendError>;

    fn run(&mut self, batch: &Batch, outputs: &mut Outputs) -> Result<(), BackendError> {
        self.submit(batch)?;
        self.collect(batch, outputs)
    }
}
