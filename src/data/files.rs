//! Scans all the files that a user has named, and tells what it skips.

use std::path::PathBuf;

use anyhow::Result;
use encoding_rs::Encoding;

use super::{Chunks, DataLocation, ScanItem, sources};
use crate::util::file;
use crate::util::text::counted;

/// Hears how a scan is going.
pub trait ScanListener {
    fn add_positions(&self, positions: u64);

    /// A line for the user.
    fn note(&self, line: String);
}

#[derive(Clone, Copy)]
pub struct DataFiles<'a> {
    pub paths: &'a [PathBuf],
    /// Of PGN and EPD.
    pub encoding: Option<&'static Encoding>,
    /// Whether PGN gives the scores and principal variations in its comments, in place of its games.
    pub takes_engine_lines: bool,
    pub listener: &'a dyn ScanListener,
}

impl DataFiles<'_> {
    pub(super) fn scan(
        &self,
        chunks: Chunks,
        mut visit: impl FnMut(DataLocation, ScanItem) -> Result<()>,
    ) -> Result<()> {
        for path in self.paths {
            file::ensure_exists(path)?;
        }
        let note = |line| self.listener.note(line);
        let mut skipped = 0;
        let scanned = sources(self.paths).into_iter().try_for_each(|mut source| {
            source.encoding = self.encoding;
            source.takes_engine_lines = self.takes_engine_lines;
            let names = source.scan(chunks, |entry| {
                self.listener.add_positions(entry.item.positions());
                visit(entry.place, entry.item)
            })?;
            for name in names {
                skipped += 1;
                note(format!("skipped {name}: not training data"));
            }
            Ok(())
        });
        if skipped > 0 {
            let files = counted(skipped, "file");
            note(format!("skipped {files} without training data"));
        }
        scanned
    }
}
