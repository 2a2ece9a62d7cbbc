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
    pub(super) rested: Mutex<Instant>,
}

impl DutyCycle {
    /// `None` if that is no cap.
    pub fn new(percent: u32) -> Option<DutyCycle> {
        (percent < 100).then(|| DutyCycle {
            percent,
            rested: Mutex::new(Instant::now()),
        })
    }

    /// When the next batch may start, after one that was due at `rested`, began at `start` and took
    /// `busy`.
    fn next_start(&self, rested: Instant, start: Instant, busy: Duration) -> Instant {
        let earliest = start.checked_sub(CREDIT).unwrap_or(start);
        earliest.max(rested) + busy * 100 / self.percent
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
        *rested = self.duty.next_start(*rested, start, start.elapsed());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_earns_a_rest_in_proportion_and_a_late_start_only_a_little_credit() {
        let duty = DutyCycle::new(25).unwrap();
        let due = Instant::now();
        let millis = Duration::from_millis;
        let next_after = |late| duty.next_start(due, due + millis(late), millis(10)) - due;
        assert_eq!([0, 16, 100].map(next_after), [40, 40, 124].map(millis));
        assert!(DutyCycle::new(100).is_none());
    }
}
