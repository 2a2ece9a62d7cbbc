//! Leaves a device idle for part of the time, for people who are using the machine.

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use crate::backend::{BackendError, Batch, Outputs, Stream};
use crate::util::sync::lock;

/// The most idle time that can be taken in advance, which makes up for sleeps that last too long.
const CREDIT: Duration = Duration::from_millis(16);

/// One device's cap, for all its networks.
pub struct DutyCycle {
    percent: u32,
    /// When the device has rested enough. Whoever has a batch on the device holds the lock.
    rested: Mutex<Instant>,
}

impl DutyCycle {
    /// `None` if that is no cap.
    pub fn new(percent: u32) -> Option<DutyCycle> {
        (percent < 100).then(|| DutyCycle {
            percent,
            rested: Mutex::new(Instant::now()),
        })
    }

    pub fn cap(self: &Arc<DutyCycle>, stream: Box<dyn Stream>) -> Box<dyn Stream> {
        let duty = self.clone();
        Box::new(CappedStream { stream, duty })
    }
}

/// Runs one batch at a time on the device: only then is the time that it worked known.
struct CappedStream {
    stream: Box<dyn Stream>,
    duty: Arc<DutyCycle>,
}

impl Stream for CappedStream {
    fn submit(&mut self, _: &Batch) -> Result<(), BackendError> {
        Ok(())
    }

    fn collect(&mut self, batch: &Batch, outputs: &mut Outputs) -> Result<(), BackendError> {
        let mut rested = lock(&self.duty.rested);
        thread::sleep(rested.saturating_duration_since(Instant::now()));
        let start = Instant::now();
        self.stream.run(batch, outputs)?;
        let earliest = start.checked_sub(CREDIT).unwrap_or(start);
        *rested = earliest.max(*rested) + start.elapsed() * 100 / self.duty.percent;
        Ok(())
    }
}
