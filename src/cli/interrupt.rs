//! Ctrl-C for commands that have something to save.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};

/// A flag that Ctrl-C or a request to terminate sets. A process can have only one.
pub fn flag() -> Result<Arc<AtomicBool>> {
    let flag = Arc::new(AtomicBool::new(false));
    let raised = Arc::clone(&flag);
    keeping_nohup(|| ctrlc::set_handler(move || raised.store(true, Ordering::Relaxed)))
        .context("cannot catch Ctrl-C")?;
    Ok(flag)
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
