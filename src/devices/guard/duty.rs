//! Leaves a device idle for part of the time, for people who are using the machine.

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use super::lock;
use crate::backend::{BackendError, Batch, Lane, Outputs};

/// So much rest can be had in advance, which makes up for sleeps that last too long.
const CREDIT: Duration = Duration::from_millis(16);

/// One device's cap, for all its networks.
pub struct Duty {
    percent: u32,
    /// When the device has rested enough. Whoever has a batch on the device holds the lock.
    rested: Mutex<Instant>,
}

impl Duty {
    /// `None` if that is no cap.
    pub fn new(percent: u32) -> Option<Duty> {
        (percent < 100).then(|| Duty {
            percent,
            rested: Mutex::new(Instant::now()),
        })
    }

    pub fn cap(self: &Arc<Duty>, lane: Box<dyn Lane>) -> Box<dyn Lane> {
        let duty = self.clone();
        Box::new(CappedLane { lane, duty })
    }
}

/// Runs one batch at a time on the device: only so is the time that it worked known.
struct CappedLane {
    lane: Box<dyn Lane>,
    duty: Arc<Duty>,
}

impl Lane for CappedLane {
    fn submit(&mut self, _: &Batch) -> Result<(), BackendError> {
        Ok(())
    }

    fn collect(&mut self, batch: &Batch, outputs: &mut Outputs) -> Result<(), BackendError> {
        let mut rested = lock(&self.duty.rested);
        thread::sleep(rested.saturating_duration_since(Instant::now()));
        let start = Instant::now();
        self.lane.run(batch, outputs)?;
        let earliest = start.checked_sub(CREDIT).unwrap_or(start);
        *rested = earliest.max(*rested) + start.elapsed() * 100 / self.duty.percent;
        Ok(())
    }
}
