//! Reads games or positions from a file as sites hand it out: plain, compressed or in an archive.

use std::io;

use encoding_rs::Encoding;

use super::{Entry, entries, has_text_name};
use crate::util::unpack::{self, Origin};

pub enum Found {
    /// The entries that follow are from the file, or the member of an archive, of this name.
    File(String),
    Entry(Entry),
    /// A line for the user, on a member of an archive whose name is not that of games or positions.
    Skipped(String),
}

/// Goes on until the end, an error, or `visit` returns false.
pub fn read_file(
    name: &str,
    origin: Origin,
    encoding: Option<&'static Encoding>,
    mut visit: impl FnMut(Found) -> bool,
) -> io::Result<()> {
    let mut pass_on = |found| visit(found).then_some(()).ok_or(None);
    let ended = unpack::members(name, origin, |member| {
        let (name, is_in_archive) = (member.name, member.is_in_archive);
        if is_in_archive && !has_text_name(name) {
            return pass_on(Found::Skipped(format!("skipping {name}: not PGN or EPD")));
        }
        let failed = |error: io::Error| {
            let place = is_in_archive.then(|| format!("{name}: "));
            let cause = place.unwrap_or_default() + &unpack::explain(&error);
            Some(io::Error::new(error.kind(), cause))
        };
        let (_, input) = member.content.map_err(failed)?;
        pass_on(Found::File(name.into()))?;
        let mut entries = entries(input, name, encoding).map_err(failed)?;
        entries.try_for_each(|entry| pass_on(Found::Entry(entry.map_err(failed)?)))
    });
    ended.or_else(|error| error.map_or(Ok(()), Err))
}
