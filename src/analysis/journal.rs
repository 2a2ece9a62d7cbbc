//! The finished part of an analysis, kept beside its output so that a stopped run can resume.
//!
//! It has a [`JournalLine`] on each line, as JSON. The output is made from it, and appears whole.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::InputEntry;
use super::document::{Document, Fragment, Totals};
use crate::util::file_lock;
use crate::util::whole_file::{self, WholeFile};

#[derive(Serialize, Deserialize)]
enum JournalLine {
    /// The first one: all that decides the output, beside the input.
    Settings(String),
    /// With the checksum of its text in the input.
    Entry(u32, Fragment),
    /// The checksum of an output that the run has written, and may replace.
    Output(u32),
}

pub struct Journal {
    out: PathBuf,
    path: PathBuf,
    file: File,
    /// The checksums of the entries that an earlier run finished, and that this one has not yet come to.
    finished: VecDeque<u32>,
    outputs: Vec<u32>,
    has_entries: bool,
}

impl Journal {
    /// Refuses an output that another run is writing, or that holds something else.
    pub fn open(out: &Path, settings: String) -> Result<Journal> {
        let path = out.with_added_extension("partial");
        ensure!(path.exists() || is_free(out), "it already exists");
        let mut journal = Journal {
            out: out.into(),
            file: file_lock::open(&path)?,
            path,
            finished: VecDeque::new(),
            outputs: Vec::new(),
            // Until the file has been read, it must not be taken for empty.
            has_entries: true,
        };
        let mut stored = None;
        let mut end = 0;
        for record in records(&journal.file)? {
            let (record, bytes) = record?;
            end += bytes;
            match record {
                JournalLine::Settings(settings) => stored = Some(settings),
                JournalLine::Entry(checksum, _) => journal.finished.push_back(checksum),
                JournalLine::Output(checksum) => journal.outputs.push(checksum),
            }
        }
        journal.has_entries = !journal.finished.is_empty();
        if stored.is_none() && journal.file.metadata()?.len() > 0 {
            bail!("{} is in the way", journal.path.display());
        } else if journal.has_entries && stored.as_ref() != Some(&settings) {
            return Err(journal.mismatch("another network or other settings"));
        }
        ensure!(journal.may_write()?, "it already exists");
        // A kill may have cut the last record short.
        let end = if journal.has_entries { end } else { 0 };
        journal.file.set_len(end)?;
        if !journal.has_entries {
            journal.append(&JournalLine::Settings(settings))?;
        }
        Ok(journal)
    }

    fn mismatch(&self, what: &str) -> anyhow::Error {
        let path = self.path.display();
        anyhow::anyhow!("{path} is from an analysis with {what}; remove it or choose another --out")
    }

    fn may_write(&self) -> io::Result<bool> {
        Ok(is_free(&self.out) || self.outputs.contains(&whole_file::checksum(&self.out)?))
    }

    /// The entries that an earlier run finished.
    pub fn finished(&self) -> usize {
        self.finished.len()
    }

    /// Takes the next finished entry, which must be `entry`.
    pub fn skip(&mut self, entry: Option<&InputEntry>) -> Result<()> {
        let checksum = entry.map(|it| crc32fast::hash(it.text.trim().as_bytes()));
        match self.finished.pop_front() {
            Some(stored) if Some(stored) == checksum => Ok(()),
            _ => Err(self.mismatch("another input")),
        }
    }

    pub fn add(&mut self, entry: &InputEntry, fragment: Fragment) -> io::Result<()> {
        self.has_entries = true;
        let checksum = crc32fast::hash(entry.text.trim().as_bytes());
        self.append(&JournalLine::Entry(checksum, fragment))
    }

    fn append(&mut self, record: &JournalLine) -> io::Result<()> {
        let end = self.file.seek(SeekFrom::End(0))?;
        let written = self
            .file
            .write_all((serde_json::to_string(record)? + "\n").as_bytes());
        // What a full disk took of it would hide the records that follow.
        written.inspect_err(|_| _ = self.file.set_len(end))
    }

    /// Writes the output, whose start `begin` writes. The journal stays unless the analysis
    /// `is_complete`.
    pub fn publish(
        mut self,
        is_complete: bool,
        begin: impl FnOnce(&mut dyn Write) -> io::Result<Document<&mut dyn Write>>,
    ) -> Result<Totals> {
        if !self.has_entries {
            return Ok(Totals::default());
        }
        let folder = self.out.parent().context("it is not a file's name")?;
        let mut file = WholeFile::create_in(folder)?;
        let mut buffered = BufWriter::new(&mut file);
        let mut document = begin(&mut buffered)?;
        for record in records(&self.file)? {
            if let (JournalLine::Entry(_, fragment), _) = record? {
                document.add(&fragment)?;
            }
        }
        let totals = document.end()?;
        drop(buffered);
        ensure!(
            self.may_write()?,
            "another program has written it meanwhile"
        );
        self.append(&JournalLine::Output(whole_file::checksum(file.path())?))?;
        file.publish_over(&self.out)?;
        self.has_entries = !is_complete;
        Ok(totals)
    }
}

impl Drop for Journal {
    /// A journal that has nothing to resume from is removed, unless the file is someone else's.
    fn drop(&mut self) {
        let is_own = records(&self.file).is_ok_and(|mut records| records.next().is_some())
            || self.file.metadata().is_ok_and(|file| file.len() == 0);
        if !self.has_entries && is_own {
            // One that stays is taken up by the next run.
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn is_free(out: &Path) -> bool {
    !out.metadata().is_ok_and(|file| file.len() > 0)
}

/// From the start to the first line that is not whole, each with its length.
fn records(mut file: &File) -> io::Result<impl Iterator<Item = io::Result<(JournalLine, u64)>>> {
    file.rewind()?;
    let mut input = BufReader::new(file);
    Ok(std::iter::from_fn(move || {
        let mut line = Vec::new();
        if let Err(error) = input.read_until(b'\n', &mut line) {
            return Some(Err(error));
        }
        let record = serde_json::from_slice(line.strip_suffix(b"\n")?).ok()?;
        Some(Ok((record, line.len() as u64)))
    }))
}
