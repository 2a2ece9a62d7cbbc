//! Lets Ctrl-C end long work. Python runs its signal handlers only when its main thread asks.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{panic, thread};

use pyo3::prelude::*;

/// The longest that a signal waits for its handler.
pub const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

/// Runs `work` on another thread, without the GIL. If a signal handler raises an exception, this
/// sets the flag that `work` was given, waits for it to end, and returns the exception.
pub fn interruptible<T: Send>(
    py: Python,
    work: impl FnOnce(&AtomicBool) -> Result<T, ouzel::Error> + Send,
) -> PyResult<T> {
    let stop = &AtomicBool::new(false);
    py.detach(|| {
        thread::scope(|scope| {
            let (running, ended) = mpsc::channel::<()>();
            let worker = thread::Builder::new().spawn_scoped(scope, move || {
                let _running = running;
                work(stop)
            })?;
            while ended.recv_timeout(SIGNAL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                Python::attach(|py| py.check_signals())
                    .inspect_err(|_| stop.store(true, Relaxed))?;
            }
            let outcome = worker.join().unwrap_or_else(|it| panic::resume_unwind(it));
            outcome.map_err(crate::exception)
        })
    })
}
