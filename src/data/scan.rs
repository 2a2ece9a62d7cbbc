//! Streams the content of files, folders and archives, telling each format by its first bytes.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use flate2::bufread::MultiGzDecoder;

use super::bounded::{self, Expansion, Tally};
use super::{GameRecord, Provenance, chunk, explain, native};
use crate::chess::parse::Castling;
use crate::chess::pgn::{self, Fault};
use crate::chess::{self, text};

/// A gzipped chunk in a gzipped tar has three wrappings.
const MAX_WRAPPINGS: usize = 4;
/// Enough to tell a tar, and to get past a PGN file's opening remarks.
const START_BYTES: u64 = 4096;
/// Files so named must be data. In a folder or an archive, others are skipped unless they are.
const DATA_EXTENSIONS: [&str; 5] = [native::EXTENSION, "gz", "tgz", "tar", "pgn"];

/// A file, or a game, record or line in it.
#[derive(Clone, Debug)]
pub struct Place {
    /// The path, and for an archive the member after a colon.
    file: Rc<str>,
    part: Option<(&'static str, usize)>,
}

impl fmt::Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.file)?;
        self.part
            .map_or(Ok(()), |(unit, number)| write!(out, ", {unit} {number}"))
    }
}

pub struct Entry<'a> {
    pub place: Place,
    pub item: Item<'a>,
}

pub enum Item<'a> {
    /// A data file begins.
    File {
        format: String,
        provenance: Option<&'a Provenance>,
    },
    Game(GameRecord),
    /// A position of a chunk, with [`Chunks::AsRecords`].
    Record {
        record: chunk::Record,
        begins_game: bool,
    },
    /// What is wrong at this place.
    Damage(String),
}

/// How a scan passes on a chunk.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Chunks {
    AsRecords,
    /// Each at the place of its first record. A gap in the records begins a new game.
    AsGames,
}

/// A file that may hold data, or a folder that could not be listed.
pub struct Source {
    path: PathBuf,
    must_be_data: bool,
    listing_error: Option<String>,
}

/// Everything under `paths`, folders in the order of their names.
pub fn sources(paths: &[PathBuf]) -> Vec<Source> {
    let mut found = Vec::new();
    paths
        .iter()
        .for_each(|path| find_sources(path, true, &mut found));
    found
}

fn find_sources(path: &Path, is_named: bool, found: &mut Vec<Source>) {
    match path.is_dir().then(|| children(path)).transpose() {
        Ok(Some(children)) => children
            .iter()
            .for_each(|child| find_sources(child, false, found)),
        listing => found.push(Source {
            path: path.to_owned(),
            must_be_data: is_named || has_data_name(path),
            listing_error: listing.err().map(|error| error.to_string()),
        }),
    }
}

fn children(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    let mut children = entries.collect::<io::Result<Vec<_>>>()?;
    // Pipes would block, and a link to a folder above would never end.
    let leads_up = |child: &Path| {
        let real = |path: &Path| path.canonicalize().unwrap_or_default();
        child.is_symlink()
            && folder
                .ancestors()
                .any(|above| real(above).starts_with(real(child)))
    };
    children.retain(|child| {
        !is_hidden(child) && (child.is_file() || child.is_dir() && !leads_up(child))
    });
    children.sort();
    Ok(children)
}

impl Source {
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Damage is an item like any other: only an error from `visit` stops the scan.
    pub fn scan<E>(
        &self,
        chunks: Chunks,
        mut visit: impl FnMut(Entry) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut scanner = Scanner {
            chunks,
            visit: &mut visit,
            expansion: Expansion::default(),
        };
        let name = self.path.display().to_string().into();
        let opened = match &self.listing_error {
            Some(cause) => Err(io::Error::other(cause.clone())),
            None => File::open(&self.path),
        };
        match opened.map(|file| scanner.expansion.of_file(file)) {
            Ok(mut file) => scanner.stream(&name, &mut file, self.must_be_data, 0),
            Err(error) => scanner.report(&name, None, Err(error)),
        }
    }
}

struct Scanner<'a, E> {
    chunks: Chunks,
    visit: &'a mut dyn FnMut(Entry) -> Result<(), E>,
    expansion: Expansion,
}

impl<E> Scanner<'_, E> {
    fn report(
        &mut self,
        file: &Rc<str>,
        part: Option<(&'static str, usize)>,
        item: io::Result<Item>,
    ) -> Result<(), E> {
        let item = item.unwrap_or_else(|error| Item::Damage(explain(&error)));
        let place = Place {
            file: file.clone(),
            part,
        };
        (self.visit)(Entry { place, item })
    }

    fn stream(
        &mut self,
        file: &Rc<str>,
        input: &mut dyn Read,
        must_be_data: bool,
        wrappings: usize,
    ) -> Result<(), E> {
        let mut start = Vec::new();
        if let Err(error) = input.take(START_BYTES).read_to_end(&mut start) {
            return self.report(file, None, Err(error));
        }
        let mut input = BufReader::with_capacity(1 << 16, start.as_slice().chain(input));
        let refusal = if wrappings > MAX_WRAPPINGS {
            "archives are nested too deeply"
        } else if start.starts_with(&[0x1f, 0x8b]) {
            let mut unpacked = self.expansion.of_decoder(MultiGzDecoder::new(input));
            return self.stream(file, &mut unpacked, must_be_data, wrappings + 1);
        } else if start.starts_with(native::MAGIC) {
            return self.native(file, input);
        } else if start.get(257..262) == Some(b"ustar") {
            return self.archive(file, &mut input, wrappings + 1);
        } else if let Some(reader) = chunk::Reader::recognise(&start, &mut input) {
            return self.chunk(file, reader, &start);
        } else if is_pgn(file, &start, must_be_data) || must_be_data && is_epd(file) {
            return self.text(file, input);
        } else if !must_be_data {
            return Ok(());
        } else if start.is_empty() {
            "the file is empty"
        } else {
            "not native games, a training chunk, a tar archive or PGN"
        };
        self.report(file, None, Ok(Item::Damage(refusal.into())))
    }

    fn archive(&mut self, file: &Rc<str>, input: &mut dyn Read, wrappings: usize) -> Result<(), E> {
        let member_end = Tally::default();
        let mut archive = tar::Archive::new(bounded::archive(input, &member_end));
        let members = match archive.entries() {
            Ok(members) => members,
            Err(error) => return self.report(file, None, Err(error)),
        };
        for member in members {
            let mut member = match member {
                Ok(member) => member,
                Err(error) => return self.report(file, None, Err(error)),
            };
            let stored = match member.header().entry_type() {
                tar::EntryType::GNUSparse => member.header().entry_size().unwrap_or(0),
                _ => member.size(),
            };
            member_end.set(member.raw_file_position().saturating_add(stored));
            let path = PathBuf::from(
                String::from_utf8_lossy(&member.path_bytes()).replace(char::is_control, "?"),
            );
            if member.header().entry_type().is_file() && !is_hidden(&path) {
                self.stream(
                    &format!("{file}:{}", path.display()).into(),
                    &mut member,
                    has_data_name(&path),
                    wrappings,
                )?;
            }
        }
        // Reading on finds an archive cut between two members, and a wrong checksum around it.
        member_end.set(u64::MAX);
        match io::copy(&mut archive.into_inner(), &mut io::sink()) {
            Ok(0) => self.report(file, None, Err(io::ErrorKind::UnexpectedEof.into())),
            Ok(_) => Ok(()),
            Err(error) => self.report(file, None, Err(error)),
        }
    }

    fn native(&mut self, file: &Rc<str>, input: impl Read) -> Result<(), E> {
        let (provenance, reader) = match native::Reader::new(input) {
            Ok(opened) => opened,
            Err(error) => return self.report(file, None, Err(error)),
        };
        self.report(
            file,
            None,
            Ok(Item::File {
                format: "native".into(),
                provenance: Some(&provenance),
            }),
        )?;
        (1..).zip(reader).try_for_each(|(number, game)| {
            self.report(file, Some(("game", number)), game.map(Item::Game))
        })
    }

    fn chunk(
        &mut self,
        file: &Rc<str>,
        reader: chunk::Reader<impl io::BufRead>,
        start: &[u8],
    ) -> Result<(), E> {
        let format = format!(
            "v{}",
            chunk::Version::of(start).map_or(1, |version| version as u32)
        );
        self.report(
            file,
            None,
            Ok(Item::File {
                format,
                provenance: None,
            }),
        )?;
        if self.chunks == Chunks::AsGames {
            return chunk::games(reader).try_for_each(|(number, game)| {
                self.report(file, Some(("record", number)), game.map(Item::Game))
            });
        }
        let mut games = chunk::GameFinder::default();
        (1..).zip(reader).try_for_each(|(number, record)| {
            let item = record.map(|record| Item::Record {
                begins_game: games.begins_at(&record),
                record,
            });
            self.report(file, Some(("record", number)), item)
        })
    }

    /// PGN, or positions, which become games without moves.
    fn text(&mut self, file: &Rc<str>, input: impl Read) -> Result<(), E> {
        let entries = match chess::entries(input, Path::new(&**file)) {
            Ok(entries) => entries,
            Err(error) => return self.report(file, None, Err(error)),
        };
        let begun = Item::File {
            format: if entries.is_pgn { "pgn" } else { "epd" }.into(),
            provenance: None,
        };
        self.report(file, None, Ok(begun))?;
        for (index, entry) in (0..).zip(entries) {
            let (line, item) = match entry.map(|entry| entry.game(Castling::Detect)) {
                Ok(Some(Ok((line, pgn)))) => (line, Item::Game(GameRecord::from_pgn(index, &pgn))),
                Ok(Some(Err(Fault { line, cause }))) => (line, Item::Damage(cause)),
                Ok(None) => continue,
                Err(error) => return self.report(file, None, Err(error)),
            };
            self.report(file, Some(("line", line)), Ok(item))?;
        }
        Ok(())
    }
}

fn is_epd(file: &str) -> bool {
    let name = file.to_lowercase();
    name.ends_with(".epd") || name.ends_with(".fen")
}

/// Unfinished files are hidden, and so are the companions that macOS adds to archives.
fn is_hidden(path: &Path) -> bool {
    path.file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

fn has_data_name(path: &Path) -> bool {
    let name = path
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase();
    let Some((stem, extension)) = name.rsplit_once('.') else {
        return false;
    };
    // A run's folder holds networks beside its games.
    let is_network = stem.ends_with(".pb") || stem.ends_with(".txt");
    DATA_EXTENSIONS.contains(&extension) && !is_network
        || stem == "training" && extension.parse::<u64>().is_ok()
}

/// Other text may begin as PGN does, so the content decides only for a file that must be data.
fn is_pgn(file: &str, start: &[u8], must_be_data: bool) -> bool {
    let first = text::lines(start)
        .map_while(Result::ok)
        .find(|line| !line.is_blank_or_comment());
    must_be_data
        && first
            .is_some_and(|line| pgn::is_pgn(&line.text) || file.to_lowercase().ends_with(".pgn"))
}
