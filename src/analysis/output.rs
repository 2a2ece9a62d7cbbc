//! Where a document goes: to a stream as it is written, or to a file by way of a journal.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::Result;

use super::InputEntry;
use super::document::{Document, DocumentInfo, Fragment, Totals};
use super::journal::Journal;

pub enum Destination {
    /// Standard output, a pipe or a device.
    Stream(Box<Document<BufWriter<Box<dyn Write>>>>),
    File(Journal),
}

impl Destination {
    /// `None` is standard output. A file is resumed only if it was begun with the same `settings`.
    pub fn open(path: Option<&Path>, info: &DocumentInfo, settings: String) -> Result<Destination> {
        let stream: Box<dyn Write> = match path {
            None => Box::new(io::stdout()),
            Some(path) if path.exists() && !path.is_file() => Box::new(File::create(path)?),
            // A link, such as /dev/stdout, must not be replaced by the file.
            Some(path) if path.is_symlink() => {
                return Journal::open(&path.canonicalize()?, settings).map(Destination::File);
            }
            Some(path) => return Journal::open(path, settings).map(Destination::File),
        };
        let document = Document::begin(BufWriter::new(stream), info)?;
        Ok(Destination::Stream(Box::new(document)))
    }

    pub fn add(&mut self, entry: &InputEntry, fragment: &Fragment) -> io::Result<()> {
        match self {
            Destination::Stream(document) => document.add(fragment),
            Destination::File(journal) => journal.add(entry, fragment.clone()),
        }
    }

    /// Leaves a whole document, even if the analysis has been cut short.
    pub fn close(self, info: &DocumentInfo, is_complete: bool) -> Result<Totals> {
        match self {
            Destination::Stream(document) => Ok(document.end()?),
            Destination::File(journal) => {
                journal.publish(is_complete, |out| Document::begin(out, info))
            }
        }
    }
}
