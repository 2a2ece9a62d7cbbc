//! Training data: games with their search results, and the files that hold them.

mod chunk;
mod folder;
pub mod native;
mod record;
mod scan;
mod writer;

#[cfg(test)]
mod tests;

pub use folder::Format;
pub use record::{GameRecord, Label, Ply, Policy, Provenance, Termination};
pub use scan::{Chunks, Entry, Item, Place, Source, sources};
pub use writer::Writer;
