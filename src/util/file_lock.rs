//! Keeps two processes from working on one output.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;

/// Opens or creates a file that no other process can lock until it is closed. The system lets go
/// of it when the process is killed.
pub fn open(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    let file = options.read(true).write(true).create(true).open(path)?;
    match file.try_lock() {
        // The last holder may have removed it between the two calls.
        Ok(()) if !path.exists() => open(path),
        Err(TryLockError::WouldBlock) => Err(io::Error::new(
            io::ErrorKind::ResourceBusy,
            "another run is writing it",
        )),
        // Some network drives have no locks.
        Ok(()) | Err(TryLockError::Error(_)) => Ok(file),
    }
}
