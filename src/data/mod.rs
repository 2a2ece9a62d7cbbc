//! Training data: games with their search results, and the files that hold them.

pub mod chunk;
mod folder;
pub mod native;
mod record;
mod scan;
mod whole_file;
mod writer;

#[cfg(test)]
mod tests;

pub use folder::Format;
pub use record::{GameRecord, Label, Ply, Policy, Provenance, Termination};
pub use scan::{Entry, Item, Place, Source, scan, sources};
pub use whole_file::WholeFile;
pub use writer::Writer;
