//! Ctrl-C, and other requests to end.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};

/// A flag that Ctrl-C or a request to terminate sets, for work that has something to save.
pub fn stop_flag() -> Result<Arc<AtomicBool>> {
    let flag = Arc::new(AtomicBool::new(false));
    let raised = Arc::clone(&flag);
    catch(move || raised.store(true, Ordering::Relaxed))?;
    Ok(flag)
}

/// Calls `handler` in place of ending the process. A process can have only one.
pub fn catch(handler: impl Fn() + Send + Sync + 'static) -> Result<()> {
    system::catch(handler).context("cannot catch Ctrl-C")
}

#[cfg(unix)]
mod system {
    /// The handler takes hang-ups too, unless they are ignored: a run under `nohup` must not stop
    /// when its user logs out.
    pub fn catch(handler: impl Fn() + Send + 'static) -> Result<(), ctrlc::Error> {
        // SAFETY: to ignore a signal runs no code.
        let ignore_hang_ups = || unsafe { libc::signal(libc::SIGHUP, libc::SIG_IGN) };
        let were_ignored = ignore_hang_ups() == libc::SIG_IGN;
        let outcome = ctrlc::set_handler(handler);
        if were_ignored {
            ignore_hang_ups();
        }
        outcome
    }
}

/// When its console is closed, Windows ends a process as soon as the handler returns, which that of
/// the `ctrlc` crate does at once.
#[cfg(windows)]
mod system {
    use std::sync::OnceLock;
    use std::{io, thread};

    /// Logging off and shutting down have higher numbers, and Ctrl-C and Ctrl-Break lower ones.
    const CTRL_CLOSE_EVENT: u32 = 2;

    static HANDLER: OnceLock<Box<dyn Fn() + Send + Sync>> = OnceLock::new();

    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn SetConsoleCtrlHandler(handler: extern "system" fn(u32) -> i32, add: i32) -> i32;
    }

    /// Runs on a thread of its own.
    extern "system" fn on_event(event: u32) -> i32 {
        if let Some(handler) = HANDLER.get() {
            handler();
        }
        if event < CTRL_CLOSE_EVENT {
            return 1;
        }
        // The process ends when it has saved its work, or Windows ends it after five seconds.
        loop {
            thread::park();
        }
    }

    pub fn catch(handler: impl Fn() + Send + Sync + 'static) -> io::Result<()> {
        let set = HANDLER.set(Box::new(handler));
        set.map_err(|_| io::Error::other("it is caught already"))?;
        // SAFETY: the function has the signature of a `PHANDLER_ROUTINE`, and lives for ever.
        match unsafe { SetConsoleCtrlHandler(on_event, 1) } {
            0 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    }
}
