//! Ctrl-C, and other requests to end.

use anyhow::{Context, Result};

/// Calls `handler` in place of ending the process. A process can have only one.
pub fn catch(handler: impl FnMut() + Send + 'static) -> Result<()> {
    keeping_nohup(|| ctrlc::set_handler(handler)).context("cannot catch Ctrl-C")
}

/// The handler takes hang-ups too, so a run under `nohup` would stop when its user logs out.
#[cfg(target_os = "linux")]
fn keeping_nohup<T>(set_handler: impl FnOnce() -> T) -> T {
    // SAFETY: to ignore a signal runs no code.
    let ignore_hang_ups = || unsafe { libc::signal(libc::SIGHUP, libc::SIG_IGN) };
    let were_ignored = ignore_hang_ups() == libc::SIG_IGN;
    let outcome = set_handler();
    if were_ignored {
        ignore_hang_ups();
    }
    outcome
}

#[cfg(not(target_os = "linux"))]
fn keeping_nohup<T>(set_handler: impl FnOnce() -> T) -> T {
    set_handler()
}
