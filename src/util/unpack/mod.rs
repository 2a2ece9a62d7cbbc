//! Streams the files within gzip, zstd, bzip2, zip and tar, telling each by its first bytes.

mod bounded;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::Path;

use bzip2::bufread::MultiBzDecoder;
use flate2::bufread::MultiGzDecoder;
use zip::ZipArchive;

use bounded::{ByteCount, Expansion};

/// A gzipped chunk in a gzipped tar has three wrappings.
const MAX_WRAPPINGS: usize = 4;
/// Enough to tell a tar, and to get past a PGN file's opening remarks.
const START_BYTES: u64 = 4096;
/// Those of the wrappings that hold one file.
const COMPRESSED: [&str; 4] = ["gz", "zst", "zstd", "bz2"];
/// Those of the wrappings that hold several.
const ARCHIVES: [&str; 5] = ["zip", "tar", "tgz", "tzst", "tbz2"];

pub enum Origin {
    File(File),
    /// Its writer may wait for an answer to each line.
    Stream(Box<dyn Read + Send>),
}

/// A file without its wrappings.
pub struct Member<'a> {
    /// The path, and for an archive the member's after a colon.
    pub name: &'a str,
    pub is_in_archive: bool,
    /// The first bytes, and a reader that begins with them.
    pub content: io::Result<(&'a [u8], &'a mut dyn BufRead)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Wrapping {
    Gzip,
    Zstd,
    Bzip2,
    Zip,
    Tar,
}

impl Wrapping {
    fn of(start: &[u8]) -> Option<Wrapping> {
        Some(match start {
            [0x1f, 0x8b, ..] => Wrapping::Gzip,
            // The second is a skippable frame, with which pzstd begins.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Wrapping::Zstd,
            [b'B', b'Z', b'h', b'1'..=b'9', ..] => Wrapping::Bzip2,
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Wrapping::Zip,
            _ if start.get(257..262) == Some(b"ustar") => Wrapping::Tar,
            _ => return None,
        })
    }
}

/// Whether a file that begins so is compressed or an archive.
pub fn is_packed(start: &[u8]) -> bool {
    Wrapping::of(start).is_some()
}

/// Whether the name is that of a compressed file or an archive.
pub fn has_packed_name(name: &str) -> bool {
    let name = name.to_lowercase();
    let extension = name.rsplit_once('.').unwrap_or_default().1;
    COMPRESSED.contains(&extension) || ARCHIVES.contains(&extension)
}

/// The extension before that of any compression, in lower case: `pgn` for `a.PGN.zst`.
pub fn extension(name: &str) -> String {
    let name = name.to_lowercase();
    let file = name.rsplit(['/', '\\', ':']).next().unwrap_or_default();
    let extensions: Vec<_> = file.split('.').skip(1).collect();
    let inner = extensions.iter().rfind(|it| !COMPRESSED.contains(it));
    inner.copied().unwrap_or_default().into()
}

/// Unfinished files are hidden, and so are the companions that macOS adds to archives.
pub fn is_hidden(path: &Path) -> bool {
    path.file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

/// Passes on each file, hidden ones aside. A damaged wrapping is a member without content, so only
/// an error from `visit` ends the walk.
pub fn members<E>(
    name: &str,
    origin: Origin,
    mut visit: impl FnMut(Member) -> Result<(), E>,
) -> Result<(), E> {
    let mut walk = Walk {
        visit: &mut visit,
        expansion: Expansion::default(),
    };
    let nesting = Nesting {
        name,
        is_in_archive: false,
        wrappings: 0,
    };
    match origin {
        Origin::File(file) => match file.metadata() {
            Ok(metadata) if metadata.is_file() => walk.file(nesting, &file, metadata.len()),
            _ => walk.pipe(nesting, file),
        },
        Origin::Stream(stream) => walk.pipe(nesting, stream),
    }
}

#[derive(Clone, Copy)]
struct Nesting<'a> {
    name: &'a str,
    is_in_archive: bool,
    wrappings: usize,
}

struct Walk<'a, E> {
    visit: &'a mut dyn FnMut(Member) -> Result<(), E>,
    expansion: Expansion,
}

impl<E> Walk<'_, E> {
    fn pass_on(
        &mut self,
        nesting: Nesting,
        content: io::Result<(&[u8], &mut dyn BufRead)>,
    ) -> Result<(), E> {
        (self.visit)(Member {
            name: nesting.name,
            is_in_archive: nesting.is_in_archive,
            content: content.map(|(start, input)| (start, input as _)),
        })
    }

    fn file(&mut self, nesting: Nesting, file: &File, length: u64) -> Result<(), E> {
        let mut input = self.expansion.of_file(file);
        match start_of(&mut input) {
            Ok(start) if Wrapping::of(&start) == Some(Wrapping::Zip) => {
                self.expansion.add_stored(length);
                self.zip(nesting, file)
            }
            start => self.unwrap(nesting, start, &mut input),
        }
    }

    /// Makes do with what one read gives, since more may come only after an answer.
    fn pipe(&mut self, nesting: Nesting, input: impl Read) -> Result<(), E> {
        let mut input = BufReader::new(self.expansion.of_file(input));
        let start = input.fill_buf().map(<[u8]>::to_vec);
        input.consume(input.buffer().len());
        self.unwrap(nesting, start, &mut input)
    }

    /// `input` is what follows `start`.
    fn unwrap(
        &mut self,
        nesting: Nesting,
        start: io::Result<Vec<u8>>,
        input: &mut dyn Read,
    ) -> Result<(), E> {
        let start = match start {
            Ok(_) if nesting.wrappings > MAX_WRAPPINGS => {
                let error = io::Error::other("archives are nested too deeply");
                return self.pass_on(nesting, Err(error));
            }
            Ok(start) => start,
            Err(error) => return self.pass_on(nesting, Err(error)),
        };
        let mut input = BufReader::with_capacity(1 << 16, start.as_slice().chain(input));
        let decoder: Box<dyn Read> = match Wrapping::of(&start) {
            None => return self.pass_on(nesting, Ok((&start, &mut input))),
            Some(Wrapping::Tar) => return self.tar(nesting, &mut input),
            // Its list of members comes last, so it cannot be read as it arrives.
            Some(Wrapping::Zip) => {
                return match spool(&mut input) {
                    Ok(file) => self.zip(nesting, file),
                    Err(error) => self.pass_on(nesting, Err(error)),
                };
            }
            Some(Wrapping::Gzip) => Box::new(MultiGzDecoder::new(input)),
            Some(Wrapping::Bzip2) => Box::new(MultiBzDecoder::new(input)),
            Some(Wrapping::Zstd) => match zstd::Decoder::with_buffer(input) {
                Ok(decoder) => Box::new(decoder),
                Err(error) => return self.pass_on(nesting, Err(error)),
            },
        };
        let mut unpacked = self.expansion.of_decoder(decoder);
        let wrappings = nesting.wrappings + 1;
        self.unwrap(
            Nesting {
                wrappings,
                ..nesting
            },
            start_of(&mut unpacked),
            &mut unpacked,
        )
    }

    fn member(
        &mut self,
        archive: Nesting,
        path: &[u8],
        input: io::Result<impl Read>,
    ) -> Result<(), E> {
        let path = String::from_utf8_lossy(path).replace(char::is_control, "?");
        let nesting = Nesting {
            name: &format!("{}:{path}", archive.name),
            is_in_archive: true,
            wrappings: archive.wrappings + 1,
        };
        match input {
            _ if is_hidden(path.as_ref()) => Ok(()),
            Ok(mut input) => self.unwrap(nesting, start_of(&mut input), &mut input),
            Err(error) => self.pass_on(nesting, Err(error)),
        }
    }

    fn zip(&mut self, nesting: Nesting, file: impl Read + Seek) -> Result<(), E> {
        let mut archive = match ZipArchive::new(BufReader::new(file)) {
            Ok(archive) => archive,
            Err(error) => return self.pass_on(nesting, Err(error.into())),
        };
        let paths: Vec<_> = archive.file_names_raw().map(<[u8]>::to_vec).collect();
        for (index, path) in paths.iter().enumerate() {
            if !path.ends_with(b"/") {
                let input = archive.by_index(index).map_err(io::Error::from);
                let input = input.map(|input| self.expansion.of_decoder(input));
                self.member(nesting, path, input)?;
            }
        }
        Ok(())
    }

    fn tar(&mut self, nesting: Nesting, input: &mut dyn Read) -> Result<(), E> {
        let member_end = ByteCount::default();
        let mut archive = tar::Archive::new(bounded::archive(input, &member_end));
        let members = match archive.entries() {
            Ok(members) => members,
            Err(error) => return self.pass_on(nesting, Err(error)),
        };
        for member in members {
            let member = match member {
                Ok(member) => member,
                Err(error) => return self.pass_on(nesting, Err(error)),
            };
            let stored = match member.header().entry_type() {
                tar::EntryType::GNUSparse => member.header().entry_size().unwrap_or(0),
                _ => member.size(),
            };
            member_end.set(member.raw_file_position().saturating_add(stored));
            if member.header().entry_type().is_file() {
                let path = member.path_bytes().into_owned();
                self.member(nesting, &path, Ok(member))?;
            }
        }
        // Reading on finds an archive cut between two members, and a wrong checksum around it.
        member_end.set(u64::MAX);
        match io::copy(&mut archive.into_inner(), &mut io::sink()) {
            Ok(0) => self.pass_on(nesting, Err(io::ErrorKind::UnexpectedEof.into())),
            Ok(_) => Ok(()),
            Err(error) => self.pass_on(nesting, Err(error)),
        }
    }
}

fn start_of(input: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    input.take(START_BYTES).read_to_end(&mut start)?;
    Ok(start)
}

fn spool(input: &mut impl Read) -> io::Result<File> {
    let mut file = tempfile::tempfile()?;
    io::copy(input, &mut file)?;
    Ok(file)
}

/// Why a file could not be read, in the user's terms.
pub fn explain(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => "the file is cut short".into(),
        _ => error.to_string(),
    }
}
