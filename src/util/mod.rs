//! Plumbing that knows nothing of chess: files, memory, threads, child processes, signals and settings.

pub mod cache;
pub mod cpu;
pub mod error;
pub mod file;
pub mod file_lock;
pub mod memory;
pub mod setting;
#[cfg(feature = "cli")]
pub mod signals;
pub mod small_file;
pub mod spawn;
pub mod sync;
#[cfg(test)]
pub mod testing;
pub mod text;
pub mod unpack;
pub mod whole_file;
