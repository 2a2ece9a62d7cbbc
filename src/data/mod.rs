//! Training data: games with their search results, and the files that hold them.

pub mod check;
mod chunk;
pub mod convert;
mod engine_lines;
mod files;
mod folder;
pub mod native;
mod record;
mod scan;
mod shard;
mod summary;
mod writer;

#[cfg(test)]
mod tests;

use std::io;

pub use files::{DataFiles, ScanListener};
pub use folder::{Format, index_in_name};
pub use record::{GameRecord, Label, Ply, Policy, Provenance, Termination};
pub use scan::{Chunks, DataLocation, DataSource, ScanItem, sources};
pub use shard::{DAMAGED, Shard, ShardWriter, set_aside};
pub use summary::DataSummary;
pub use writer::{Writer, cannot_save};

fn damaged(cause: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.into())
}
