//! Training data: games with their search results, and the files that hold them.

mod bounded;
mod chunk;
mod folder;
pub mod native;
mod record;
mod scan;
mod shard;
mod writer;

#[cfg(test)]
mod tests;

pub use folder::{Format, name_prefix};
pub use record::{GameRecord, Label, Ply, Policy, Provenance, Termination};
pub use scan::{Chunks, Entry, Item, Place, Source, sources};
pub use shard::{DAMAGED, Shard, ShardWriter, set_aside};
pub use writer::Writer;
