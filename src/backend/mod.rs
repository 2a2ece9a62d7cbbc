//! Runs a network on packed planes. Nothing here knows the rules of chess.

mod batch;
mod check;
pub mod cpu;
#[cfg(feature = "opencl")]
pub mod opencl;
mod rounding;
pub mod winograd;

#[cfg(test)]
mod golden_tests;

use std::time::Instant;

pub use crate::util::error::BackendError;
pub use batch::{Batch, Outputs, Values};
pub use check::{KnownAnswers, Tolerance};
pub use rounding::RoundingErrors;

/// The arithmetic that a backend may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    /// Whichever is fastest. On the CPU, 8 bits count only once `devices` has found them accurate.
    Auto,
    Fp32,
    Fp16,
    /// 8-bit integers where there are kernels for them, and otherwise 16 bits.
    Int8,
}

/// How to keep a backend busy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchHints {
    /// The smallest batch that runs at about the backend's full rate.
    pub batch: usize,
    /// The streams that each thread should keep in flight.
    pub streams: usize,
    /// Whether a device does the work, and not the thread that collects a batch.
    pub on_device: bool,
}

impl BatchHints {
    pub const fn on_cpu(batch: usize) -> BatchHints {
        BatchHints {
            batch,
            streams: 1,
            on_device: false,
        }
    }

    /// With two streams, a thread prepares one batch while the device runs the other.
    pub const fn on_device(batch: usize) -> BatchHints {
        BatchHints {
            batch,
            streams: 2,
            on_device: true,
        }
    }
}

/// How far a backend's answers can be trusted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Health {
    /// The device faults so far. Each withdraws the answers since the last good self-check.
    pub faults: u64,
    /// Answers given since then still await a self-check. `None` if this backend needs none.
    pub unchecked_since: Option<Instant>,
}

impl Health {
    /// Whether a good self-check has followed `time`.
    pub fn has_verified(&self, time: Instant) -> bool {
        self.unchecked_since.is_none_or(|since| time <= since)
    }
}

/// One network, loaded and ready to run.
pub trait Backend: Send + Sync {
    /// Names the device and the kernels, for the user.
    fn describe(&self) -> String;

    fn hints(&self) -> BatchHints;

    /// Positions a second, by the tuning in use; 0 if that has no timings. Unlike a measurement at
    /// the start, it does not depend on what else the machine is doing.
    fn tuned_rate(&self) -> f64 {
        0.0
    }

    /// Opens a stream. Streams share the weights, and run at the same time from any threads.
    fn stream(&self) -> Result<Box<dyn Stream>, BackendError>;

    /// The narrowest arithmetic in use.
    fn precision(&self) -> Precision {
        Precision::Fp32
    }

    /// Never waits for a device.
    fn health(&self) -> Health {
        Health::default()
    }

    /// Checks every device now, and recovers from any fault, after which the open streams work
    /// again. [`Backend::health`] has the outcome.
    fn verify(&self) {}
}

/// Repeats `work` until a good self-check follows it with no fault in between.
pub fn repeat_until_verified<T>(backend: &dyn Backend, mut work: impl FnMut() -> T) -> T {
    loop {
        let faults = backend.health().faults;
        let result = work();
        backend.verify();
        if backend.health().faults == faults {
            return result;
        }
    }
}

/// Carries one batch at a time. A batch may have any size, zero included.
pub trait Stream: Send {
    /// Starts a batch without waiting for it. A stream that computes on the caller's thread leaves
    /// the work to [`Stream::collect`].
    fn submit(&mut self, batch: &Batch) -> Result<(), BackendError>;

    /// Waits for the batch last submitted, which must be passed again unchanged.
    fn collect(&mut self, batch: &Batch, outputs: &mut Outputs) -> Result<(), BackendError>;

    fn run(&mut self, batch: &Batch, outputs: &mut Outputs) -> Result<(), BackendError> {
        self.submit(batch)?;
        self.collect(batch, outputs)
    }
}
