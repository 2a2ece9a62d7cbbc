//! Ctrl-C for commands that have something to save.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;

use crate::util::signals;

/// A flag that Ctrl-C or a request to terminate sets. A process can have only one.
pub fn flag() -> Result<Arc<AtomicBool>> {
    let flag = Arc::new(AtomicBool::new(false));
    let raised = Arc::clone(&flag);
    signals::catch(move || raised.store(true, Ordering::Relaxed))?;
    Ok(flag)
}
