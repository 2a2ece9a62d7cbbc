//! Streams the content of files, folders and archives, telling each format by its first bytes.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, BufRead, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use encoding_rs::Encoding;

use super::engine_lines::engine_lines;
use super::{GameRecord, Provenance, chunk, native};
use crate::chess;
use crate::chess::parse::Castling;
use crate::chess::pgn::Fault;
use crate::util::unpack::{self, Member, Origin, explain, is_hidden};

/// A file, or a game, record or line in it.
#[derive(Clone, Debug)]
pub struct DataLocation {
    /// The path, and for an archive the member after a colon.
    file: Rc<str>,
    part: Option<(&'static str, usize)>,
}

impl fmt::Display for DataLocation {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.file)?;
        self.part
            .map_or(Ok(()), |(unit, number)| write!(out, ", {unit} {number}"))
    }
}

pub struct ScanEntry<'a> {
    pub place: DataLocation,
    pub item: ScanItem<'a>,
    /// Those of a PGN game; else empty.
    pub tags: &'a [(String, String)],
}

pub enum ScanItem<'a> {
    /// A data file begins.
    File {
        format: String,
        provenance: Option<&'a Provenance>,
    },
    Game(GameRecord),
    /// A position of a chunk, with [`Chunks::AsRecords`].
    Record {
        record: chunk::ChunkRecord,
        begins_game: bool,
    },
    /// What is wrong at this place.
    Damage(String),
}

impl<'a> ScanItem<'a> {
    fn file(format: &str, provenance: Option<&'a Provenance>) -> ScanItem<'a> {
        let format = format.into();
        ScanItem::File { format, provenance }
    }

    /// The positions that it gives to train on.
    pub(super) fn positions(&self) -> u64 {
        match self {
            ScanItem::Game(game) => game.targets().count() as u64,
            ScanItem::Record { record, .. } => u64::from(!record.is_placeholder()),
            ScanItem::File { .. } | ScanItem::Damage(_) => 0,
        }
    }
}

/// How a scan passes on a chunk.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Chunks {
    AsRecords,
    /// Each at the place of its first record. A gap in the records begins a new game.
    AsGames,
}

/// A file that may hold data, or a folder that could not be listed.
pub struct DataSource {
    path: PathBuf,
    /// Whether the user named it, and not its folder.
    is_named: bool,
    /// Of PGN and EPD.
    pub encoding: Option<&'static Encoding>,
    /// Whether PGN gives its [`engine_lines`], in place of its games.
    pub takes_engine_lines: bool,
    listing_error: Option<String>,
}

/// Everything under `paths`, folders in the order of their names.
pub fn sources(paths: &[PathBuf]) -> Vec<DataSource> {
    let mut found = Vec::new();
    paths
        .iter()
        .for_each(|path| find_sources(path, true, &mut found));
    found
}

fn find_sources(path: &Path, is_named: bool, found: &mut Vec<DataSource>) {
    match path.is_dir().then(|| children(path)).transpose() {
        Ok(Some(children)) => children
            .iter()
            .for_each(|child| find_sources(child, false, found)),
        listing => found.push(DataSource {
            path: path.to_owned(),
            is_named,
            encoding: None,
            takes_engine_lines: false,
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

impl DataSource {
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Damage is an item like any other: only an error from `visit` stops the scan. Returns the
    /// names of the files that were skipped as not being data.
    pub fn scan<E>(
        &self,
        chunks: Chunks,
        mut visit: impl FnMut(ScanEntry) -> Result<(), E>,
    ) -> Result<Vec<String>, E> {
        let mut scanner = Scanner {
            source: self,
            chunks,
            visit: &mut visit,
            skipped: Vec::new(),
        };
        let name = self.path.display().to_string();
        let opened = match &self.listing_error {
            Some(cause) => Err(io::Error::other(cause.clone())),
            None => File::open(&self.path),
        };
        match opened {
            Ok(file) => unpack::members(&name, Origin::File(file), |it| scanner.member(it))?,
            Err(error) => scanner.report(&name.into(), None, Err(error))?,
        }
        Ok(scanner.skipped)
    }
}

struct Scanner<'a, E> {
    source: &'a DataSource,
    chunks: Chunks,
    visit: &'a mut dyn FnMut(ScanEntry) -> Result<(), E>,
    skipped: Vec<String>,
}

impl<E> Scanner<'_, E> {
    fn report(
        &mut self,
        file: &Rc<str>,
        part: Option<(&'static str, usize)>,
        item: io::Result<ScanItem>,
    ) -> Result<(), E> {
        self.report_tagged(file, part, item, &[])
    }

    fn report_tagged(
        &mut self,
        file: &Rc<str>,
        part: Option<(&'static str, usize)>,
        item: io::Result<ScanItem>,
        tags: &[(String, String)],
    ) -> Result<(), E> {
        let item = item.unwrap_or_else(|error| ScanItem::Damage(explain(&error)));
        let place = DataLocation {
            file: file.clone(),
            part,
        };
        (self.visit)(ScanEntry { place, item, tags })
    }

    fn member(&mut self, member: Member) -> Result<(), E> {
        let file = &member.name.into();
        let (start, mut input) = match member.content {
            Ok(content) => content,
            Err(error) => return self.report(file, None, Err(error)),
        };
        let must_be_data = self.source.is_named && !member.is_in_archive || has_data_name(file);
        let refusal = if start.starts_with(native::MAGIC) {
            return self.native(file, input);
        } else if let Some(reader) = chunk::ChunkReader::recognise(start, &mut input) {
            return self.chunk(file, reader, start);
        } else if !must_be_data {
            // Other text may begin as PGN does, so its content does not decide.
            self.skipped.push(member.name.into());
            return Ok(());
        } else if start.is_empty() {
            "the file is empty"
        } else if chess::has_text_name(file) || self.is_pgn(file, start) {
            return self.text(file, input);
        } else {
            "not native games, a training chunk, a tar archive or PGN"
        };
        self.report(file, None, Ok(ScanItem::Damage(refusal.into())))
    }

    fn is_pgn(&self, file: &str, start: &[u8]) -> bool {
        chess::entries(start, file, self.source.encoding).is_ok_and(|entries| entries.is_pgn)
    }

    fn native(&mut self, file: &Rc<str>, input: impl Read) -> Result<(), E> {
        let (provenance, reader) = match native::Reader::new(input) {
            Ok(opened) => opened,
            Err(error) => return self.report(file, None, Err(error)),
        };
        self.report(file, None, Ok(ScanItem::file("native", Some(&provenance))))?;
        (1..).zip(reader).try_for_each(|(number, game)| {
            self.report(file, Some(("game", number)), game.map(ScanItem::Game))
        })
    }

    fn chunk(
        &mut self,
        file: &Rc<str>,
        reader: chunk::ChunkReader<impl BufRead>,
        start: &[u8],
    ) -> Result<(), E> {
        let version = chunk::Version::of(start).map_or(1, |version| version as u32);
        self.report(file, None, Ok(ScanItem::file(&format!("v{version}"), None)))?;
        if self.chunks == Chunks::AsGames {
            return chunk::games(reader).try_for_each(|(number, game)| {
                self.report(file, Some(("record", number)), game.map(ScanItem::Game))
            });
        }
        let mut games = chunk::GameFinder::default();
        (1..).zip(reader).try_for_each(|(number, record)| {
            let item = record.map(|record| ScanItem::Record {
                begins_game: games.begins_at(&record),
                record,
            });
            self.report(file, Some(("record", number)), item)
        })
    }

    /// PGN, or positions, which become games without moves.
    fn text(&mut self, file: &Rc<str>, input: impl Read) -> Result<(), E> {
        let entries = match chess::entries(input, file, self.source.encoding) {
            Ok(entries) => entries,
            Err(error) => return self.report(file, None, Err(error)),
        };
        let format = if entries.is_pgn { "pgn" } else { "epd" };
        self.report(file, None, Ok(ScanItem::file(format, None)))?;
        for (index, entry) in (0..).zip(entries) {
            let mut entry = match entry {
                Ok(entry) => entry,
                Err(error) => return self.report(file, None, Err(error)),
            };
            let notes = entry.take_notes();
            match entry.game_with_result(Castling::Detect) {
                Some(Ok((line, pgn))) => {
                    let games = match self.source.takes_engine_lines {
                        true => engine_lines(index, &pgn, &notes),
                        false => vec![GameRecord::from_pgn(index, &pgn)],
                    };
                    for game in games.into_iter().map(ScanItem::Game) {
                        self.report_tagged(file, Some(("line", line)), Ok(game), &pgn.tags)?;
                    }
                }
                Some(Err(Fault { line, cause })) => {
                    self.report(file, Some(("line", line)), Ok(ScanItem::Damage(cause)))?
                }
                None => {}
            }
        }
        Ok(())
    }
}

/// Files so named must be data. In a folder or an archive, others are skipped unless they are.
fn has_data_name(name: &str) -> bool {
    let extension = unpack::extension(name);
    let stem = name.rsplit_once('.').unwrap_or_default().0.to_lowercase();
    let is_chunk = stem.rsplit(['/', '\\', ':']).next() == Some("training")
        && extension.parse::<u64>().is_ok();
    match extension.as_str() {
        native::EXTENSION | "pgn" => true,
        // A run's folder holds networks and books beside its games.
        "pb" | "txt" | "safetensors" | "epd" | "fen" => false,
        _ => is_chunk || unpack::has_packed_name(name),
    }
}
