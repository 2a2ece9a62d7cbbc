//! Waiting for a device with a deadline, and what becomes of its objects when it misses one.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use super::api::ClEvent;
use super::{BackendError, Device, DeviceSession};

/// A thread may poll for this long after a launch, since a sleep would double a small batch's time.
const POLL_TIME: Duration = Duration::from_millis(1);

/// Waits for the events of one queue.
///
/// A GPU driver's own wait may spin, hold up other threads' calls, or never end. So one thread at a
/// time polls, where the wait is likely to be brief, and all other waiting is sleep.
pub struct Waiter {
    session: Arc<DeviceSession>,
    is_cpu: bool,
    poller: Arc<Mutex<()>>,
    last_wait_was_short: AtomicBool,
}

impl Waiter {
    /// Of the waiters that share a `poller`, the one that holds it may poll.
    pub fn new(device: &Device, poller: Arc<Mutex<()>>) -> Result<Waiter, BackendError> {
        Ok(Waiter {
            session: device.session()?,
            is_cpu: device.is_cpu,
            poller,
            last_wait_was_short: AtomicBool::new(true),
        })
    }

    /// Waits for work that was flushed at `launched`, or gives the device up after `timeout`. Only
    /// sleep counts towards that, so a suspended machine does not use it up.
    pub fn wait(
        &self,
        event: &ClEvent,
        launched: Instant,
        timeout: impl Fn() -> Duration,
    ) -> Result<(), BackendError> {
        if self.is_cpu {
            return event.block();
        }
        let may_poll = self.last_wait_was_short.load(Relaxed);
        let mut polling = None;
        let mut slept = Duration::ZERO;
        while !event.is_complete()? {
            let elapsed = launched.elapsed();
            let is_short = elapsed < POLL_TIME;
            self.last_wait_was_short.store(is_short, Relaxed);
            polling = (may_poll && is_short)
                .then(|| polling.or_else(|| self.poller.try_lock().ok()))
                .flatten();
            if polling.is_some() {
                thread::yield_now();
                continue;
            }
            if !is_short {
                if slept > timeout() {
                    self.session.give_up();
                }
                self.session.check_alive()?;
            }
            let sleep = (elapsed / 16).clamp(Duration::from_micros(50), Duration::from_millis(10));
            thread::sleep(sleep);
            slept += sleep;
        }
        Ok(())
    }
}

/// Owns a device's objects, and never releases them once it has stalled: the device may yet write
/// to its buffers, and releasing them would wait for it.
pub struct LeakIfStalled<T> {
    objects: Option<T>,
    session: Arc<DeviceSession>,
}

impl<T> LeakIfStalled<T> {
    pub fn new(session: Arc<DeviceSession>, objects: T) -> LeakIfStalled<T> {
        LeakIfStalled {
            objects: Some(objects),
            session,
        }
    }
}

impl<T> Deref for LeakIfStalled<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.objects.as_ref().expect("only `drop` takes them")
    }
}

impl<T> DerefMut for LeakIfStalled<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.objects.as_mut().expect("only `drop` takes them")
    }
}

impl<T> Drop for LeakIfStalled<T> {
    fn drop(&mut self) {
        if self.session.has_stalled() {
            std::mem::forget(self.objects.take());
        }
    }
}
