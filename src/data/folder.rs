//! An output folder: how each format's files are built and named.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fs, iter};

use flate2::Compression;
use flate2::write::GzEncoder;

use super::chunk::{self, Version};
use super::{GameRecord, Provenance, native};
use crate::encode::InputFormat;
use crate::util::whole_file::WholeFile;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// Ouzel's compact game files
    Native,
    /// lc0's chunks, one for each game
    V6,
    /// lczero's chunks
    Lczero,
    /// lczero's chunks for its version 1 networks
    LczeroV1,
}

impl Format {
    /// lczero's records depend on the network that plays.
    pub fn for_network(self, input: InputFormat) -> Format {
        if self == Format::Lczero && input == InputFormat::LegacyV1 {
            Format::LczeroV1
        } else {
            self
        }
    }

    /// Why a game would add nothing to train on in this format, if so.
    pub fn refusal(self, record: &GameRecord) -> Option<&'static str> {
        if record.targets().next().is_none() {
            Some("the game has no position to train on")
        } else if self != Format::Native && record.result.is_none() {
            Some("chunks need a result, and the game has none")
        } else {
            None
        }
    }

    pub(super) fn games_per_file(self) -> usize {
        match self {
            Format::Native => 10_000,
            Format::V6 => 1,
            Format::Lczero | Format::LczeroV1 => 5,
        }
    }

    /// A game's part of a file, before compression. It is empty if the format cannot hold the game.
    pub(super) fn encode(self, record: &GameRecord) -> Result<Vec<u8>, String> {
        record.check()?;
        match self {
            Format::Native => native::game_block(record),
            Format::V6 => Ok(chunk::records(record, Version::V6)),
            Format::Lczero => Ok(chunk::records(record, Version::V3)),
            Format::LczeroV1 => Ok(chunk::records(record, Version::V2)),
        }
    }

    /// A whole file around some encoded games.
    pub(super) fn file(self, provenance: &Provenance, games: &[u8]) -> io::Result<Vec<u8>> {
        if self == Format::Native {
            return Ok(native::file(provenance, games));
        }
        let mut gzip = GzEncoder::new(Vec::new(), Compression::new(3));
        gzip.write_all(games)?;
        gzip.finish()
    }
}

pub(super) struct Folder {
    pub path: PathBuf,
    pub format: Format,
    provenance: Provenance,
    /// See [`Writer::next_index`](super::Writer::next_index).
    pub next_index: u64,
    /// lczero's `N` in `training.N.gz`.
    next_chunk: AtomicU64,
}

impl Folder {
    /// Creates the folder if need be, and makes sure that it takes files.
    pub fn open(path: &Path, format: Format, provenance: Provenance) -> io::Result<Folder> {
        if path.is_file() {
            return Err(io::Error::other("it is a file, not a folder"));
        }
        fs::create_dir_all(path)?;
        WholeFile::create_in(path)?;
        let (mut files, mut next_index) = (0, 0);
        for entry in fs::read_dir(path)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            files += u64::from(!name.starts_with('.') && entry.file_type()?.is_file());
            let index = index_in_name(&name, provenance.seed);
            next_index = next_index.max(index.map_or(0, |index| index.saturating_add(1)));
        }
        if matches!(format, Format::Lczero | Format::LczeroV1) {
            // These names do not tell which games were played, so leap far past any that could be.
            next_index = next_index.max(files * 1_000_000);
        }
        Ok(Folder {
            path: path.to_owned(),
            format,
            provenance,
            next_index,
            next_chunk: AtomicU64::new(files),
        })
    }

    /// Makes one file of some encoded games, none of which has an index above `highest_index`.
    pub fn publish(&self, games: &[u8], highest_index: u64) -> io::Result<()> {
        let mut file = WholeFile::create_in(&self.path)?;
        file.write_all(&self.format.file(&self.provenance, games)?)?;
        let extension = match self.format {
            Format::Native => native::EXTENSION,
            Format::V6 => "gz",
            Format::Lczero | Format::LczeroV1 => {
                let number = || self.next_chunk.fetch_add(1, Ordering::Relaxed);
                return file.publish(iter::repeat_with(|| format!("training.{}.gz", number())));
            }
        };
        let stem = name_stem(self.provenance.seed, highest_index);
        let copies = iter::once(String::new()).chain((2u64..).map(|copy| format!("_{copy:04}")));
        file.publish(copies.map(|copy| format!("{stem}{copy}.{extension}")))
    }
}

/// How the names of a seed's files begin.
fn name_prefix(seed: u64) -> String {
    format!("game_{seed:016x}_")
}

/// The highest index of the games in the file of this `name`, if they are of this `seed`.
pub fn index_in_name(name: &str, seed: u64) -> Option<u64> {
    let rest = name.strip_prefix(&name_prefix(seed))?;
    rest.split(['.', '_']).next()?.parse().ok()
}

pub(super) fn name_stem(seed: u64, highest_index: u64) -> String {
    format!("{}{highest_index:08}", name_prefix(seed))
}
