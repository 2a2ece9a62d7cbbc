//! A range of a seed's games, in a folder of its own that never holds a game twice.
//!
//! Shared file systems have no locks to rely on, but they can give a file a name only if that is
//! free. So native files are numbered, and a writer takes a number only after it has read every
//! file below it. Of two writers one gets the name; the other reads that file, drops the games that
//! it has too, and tries the next. Chunks do not tell their game, so each has one, which names it.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};

use flate2::bufread::MultiGzDecoder;
use serde::{Deserialize, Serialize};

use super::folder::name_stem;
use super::{Format, GameRecord, Provenance, native};
use crate::util::unpack::explain;
use crate::util::whole_file::WholeFile;

const TALLY: &str = ".tally";
/// The extension of a file that was set aside.
pub const DAMAGED: &str = "damaged";
/// Marks a game that has no position for a chunk.
const EMPTY: &str = "empty";

#[derive(Clone, Debug)]
pub struct Shard {
    pub folder: PathBuf,
    pub games: Range<u64>,
    /// The folder's name, and the start of its native files'.
    stem: String,
}

/// What a writer last knew the folder to hold. Other processes then need not read the games to count them.
#[derive(Default, Serialize, Deserialize)]
struct Tally {
    games: u64,
    bytes: u64,
}

impl Shard {
    /// `games` must not be empty.
    pub fn new(parent: &Path, seed: u64, games: Range<u64>) -> Shard {
        let stem = name_stem(seed, games.end - 1);
        Shard {
            folder: parent.join(&stem),
            games,
            stem,
        }
    }

    pub fn size(&self) -> u64 {
        self.games.end - self.games.start
    }

    /// A lower bound on the saved games. A finished shard that has lost a file counts as empty.
    pub fn saved(&self) -> u64 {
        let text = fs::read(self.folder.join(TALLY)).unwrap_or_default();
        let tally: Tally = serde_json::from_slice(&text).unwrap_or_default();
        let bytes = || -> io::Result<u64> {
            let files = self.files()?;
            files.iter().map(|file| Ok(file.metadata()?.len())).sum()
        };
        if tally.games < self.size() || bytes().is_ok_and(|bytes| bytes == tally.bytes) {
            tally.games
        } else {
            0
        }
    }

    pub fn is_finished(&self) -> bool {
        self.saved() == self.size()
    }

    /// The files of games, in order.
    pub fn files(&self) -> io::Result<Vec<PathBuf>> {
        let names = self.names()?.into_iter();
        let shown = names.filter(|name| !name.starts_with('.') && number(name).is_some());
        Ok(shown.map(|name| self.folder.join(name)).collect())
    }

    fn names(&self) -> io::Result<BTreeSet<String>> {
        let entries = fs::read_dir(&self.folder)?;
        entries
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect()
    }

    fn path(&self, format: Format, number: u64) -> PathBuf {
        self.folder.join(match format {
            Format::Native => format!("{}_{number:04}.{}", self.stem, native::EXTENSION),
            Format::V6 => format!("game_{number:08}.gz"),
            Format::Lczero | Format::LczeroV1 => format!("training.{number}.gz"),
        })
    }
}

/// The number in the name of a file of games, or of a mark that stands for one.
fn number(name: &str) -> Option<u64> {
    let extension = format!(".{}", native::EXTENSION);
    let (stem, _) = name.rsplit_once(&extension).or(name.rsplit_once(".gz"))?;
    stem.rsplit(['_', '.']).next()?.parse().ok()
}

/// A hidden file is passed over by everything that reads a folder of games.
fn hidden(path: &Path, mark: &str) -> PathBuf {
    let name = path.file_name().unwrap_or_default();
    path.with_file_name(format!(".{}.{mark}", name.display()))
}

/// Hides a damaged file, and says so.
pub fn set_aside(path: &Path, cause: &io::Error) -> io::Result<String> {
    let aside = hidden(path, DAMAGED);
    let cause = explain(cause);
    match fs::rename(path, &aside) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => Ok(format!("{cause}; set aside as {}", aside.display())),
    }
}

/// The games of a shard that are in no file.
struct Missing {
    gaps: BTreeSet<u64>,
    /// Above all the gaps.
    rest: Range<u64>,
}

impl Missing {
    fn contains(&self, game: u64) -> bool {
        self.rest.contains(&game) || self.gaps.contains(&game)
    }

    fn remove(&mut self, game: u64) {
        if self.rest.contains(&game) {
            self.gaps.extend(self.rest.start..game);
            self.rest.start = game + 1;
        }
        self.gaps.remove(&game);
    }
}

/// Adds to a shard the games that it lacks. Any number of writers may work on one shard.
pub struct ShardWriter {
    shard: Shard,
    format: Format,
    missing: Missing,
    bytes: u64,
    /// The native file after all that have been read.
    next_file: u64,
    /// Encoded games with their indices, which await [`ShardWriter::save`].
    held: Vec<(u64, Vec<u8>)>,
    /// A line for each file that was set aside.
    pub damage: Vec<String>,
}

impl ShardWriter {
    /// Reads all that the shard's folder holds. That must exist.
    pub fn open(shard: Shard, format: Format) -> io::Result<ShardWriter> {
        let mut numbers: BTreeSet<_> = shard.names()?.iter().filter_map(|n| number(n)).collect();
        let mut writer = ShardWriter {
            missing: Missing {
                gaps: BTreeSet::new(),
                rest: shard.games.clone(),
            },
            shard,
            format,
            bytes: 0,
            next_file: 0,
            held: Vec::new(),
            damage: Vec::new(),
        };
        if format == Format::Native {
            // A listing may skip a file that appears meanwhile, and still show a later one.
            writer.next_file = numbers.last().map_or(0, |last| last + 1);
            numbers.extend(0..writer.next_file);
        }
        for number in numbers {
            writer.read(number)?;
        }
        writer.write_tally()?;
        Ok(writer)
    }

    pub fn shard(&self) -> &Shard {
        &self.shard
    }

    /// The missing games below some that are saved, and the range of the others.
    pub fn missing(&self) -> (Vec<u64>, Range<u64>) {
        let Missing { gaps, rest } = &self.missing;
        (gaps.iter().copied().collect(), rest.clone())
    }

    pub fn saved(&self) -> u64 {
        self.missing.rest.start - self.shard.games.start - self.missing.gaps.len() as u64
    }

    pub fn is_finished(&self) -> bool {
        self.saved() == self.shard.size()
    }

    /// Keeps a game for the next [`ShardWriter::save`]. `format` may be a variety of the writer's.
    pub fn hold(&mut self, record: &GameRecord, format: Format) -> io::Result<()> {
        let bytes = format.encode(record).map_err(io::Error::other)?;
        self.held.push((record.index, bytes));
        Ok(())
    }

    /// Puts the games held on the disk, but for those that another writer has put there.
    pub fn save(&mut self, provenance: &Provenance) -> io::Result<()> {
        let mut held = std::mem::take(&mut self.held);
        if self.format == Format::Native {
            loop {
                while self.read(self.next_file)? {
                    self.next_file += 1;
                }
                held.retain(|&(game, _)| self.missing.contains(game));
                if held.is_empty() {
                    break;
                }
                if self.create(self.next_file, &held, provenance)? {
                    self.next_file += 1;
                }
            }
        } else {
            for game in held.chunks(1) {
                while self.missing.contains(game[0].0)
                    && !self.create(game[0].0, game, provenance)?
                {
                    self.read(game[0].0)?;
                }
            }
        }
        self.write_tally()
    }

    /// Returns whether the name was free.
    fn create(
        &mut self,
        number: u64,
        games: &[(u64, Vec<u8>)],
        provenance: &Provenance,
    ) -> io::Result<bool> {
        let blocks: Vec<_> = games.iter().map(|(_, bytes)| &bytes[..]).collect();
        let path = self.shard.path(self.format, number);
        let (path, content) = match blocks.concat() {
            blocks if blocks.is_empty() => (hidden(&path, EMPTY), blocks),
            blocks => (path, self.format.file(provenance, &blocks)?),
        };
        match WholeFile::create(&path, &content) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(false),
            created => created?,
        }
        self.bytes += content.len() as u64;
        games
            .iter()
            .for_each(|&(game, _)| self.missing.remove(game));
        Ok(true)
    }

    /// Takes note of a file's games. Returns whether its number has been used.
    fn read(&mut self, number: u64) -> io::Result<bool> {
        let path = self.shard.path(self.format, number);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                if hidden(&path, EMPTY).exists() {
                    self.missing.remove(number);
                }
                return Ok(hidden(&path, DAMAGED).exists());
            }
            bytes => bytes?,
        };
        let games: io::Result<Vec<_>> = if self.format == Format::Native {
            native::Reader::new(&bytes[..])
                .and_then(|(_, games)| games.map(|game| Ok(game?.index)).collect())
        } else {
            io::copy(&mut MultiGzDecoder::new(&bytes[..]), &mut io::sink()).map(|_| vec![number])
        };
        match games {
            Ok(games) => {
                self.bytes += bytes.len() as u64;
                games.into_iter().for_each(|game| self.missing.remove(game));
            }
            Err(cause) => self.damage.push(set_aside(&path, &cause)?),
        }
        Ok(true)
    }

    fn write_tally(&self) -> io::Result<()> {
        let tally = Tally {
            games: self.saved(),
            bytes: self.bytes,
        };
        WholeFile::replace(&self.shard.folder.join(TALLY), &serde_json::to_vec(&tally)?)
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::chess::pgn;
    use crate::data::{Chunks, ScanItem, sources};

    const GAMES: Range<u64> = 10..40;

    fn record(index: u64) -> GameRecord {
        GameRecord::from_pgn(index, &pgn::tests::game("1. f3 e5 2. g4 Qh4# 0-1"))
    }

    fn empty_shard(parent: &Path) -> Shard {
        let shard = Shard::new(parent, 7, GAMES);
        fs::create_dir(&shard.folder).unwrap();
        shard
    }

    fn save(writer: &mut ShardWriter, games: impl IntoIterator<Item = u64>) {
        for game in games {
            writer.hold(&record(game), writer.format).unwrap();
        }
        writer.save(&Provenance::default()).unwrap();
    }

    fn stored(folder: &Path) -> Vec<u64> {
        let mut games = Vec::new();
        for source in sources(&[folder.into()]) {
            let scanned = source.scan(Chunks::AsGames, |entry| match entry.item {
                ScanItem::Damage(cause) => Err(cause),
                ScanItem::Game(game) => {
                    games.push(game.index);
                    Ok(())
                }
                _ => Ok(()),
            });
            scanned.unwrap();
        }
        games.sort();
        games
    }

    #[test]
    fn writers_that_overtake_each_other_leave_each_game_once() {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
        for format in [Format::Native, Format::V6, Format::Lczero] {
            let parent = tempfile::tempdir().unwrap();
            let shard = empty_shard(parent.path());
            let mut writers = [(); 3].map(|()| ShardWriter::open(shard.clone(), format).unwrap());
            for _ in 0..20 {
                let writer = &mut writers[rng.random_range(0..3)];
                let first = rng.random_range(GAMES);
                save(writer, (first..GAMES.end).step_by(7));
                assert!(shard.saved() <= stored(parent.path()).len() as u64);
            }
            for writer in &mut writers {
                save(writer, GAMES);
                assert!(writer.is_finished() && shard.is_finished());
            }
            let games = stored(parent.path());
            assert_eq!(games.len() as u64, shard.size());
            assert!(format != Format::Native || games.into_iter().eq(GAMES));
        }
    }

    #[test]
    fn the_games_of_a_damaged_or_deleted_file_are_missing_again() {
        let parent = tempfile::tempdir().unwrap();
        let shard = empty_shard(parent.path());
        let mut writer = ShardWriter::open(shard.clone(), Format::Native).unwrap();
        for games in [10..12, 12..38, 38..40] {
            save(&mut writer, games);
        }
        let files = shard.files().unwrap();
        fs::remove_file(&files[0]).unwrap();
        assert!(!shard.is_finished());
        let mut bytes = fs::read(&files[2]).unwrap();
        *bytes.iter_mut().nth_back(15).unwrap() ^= 1;
        fs::write(&files[2], &bytes).unwrap();

        let mut writer = ShardWriter::open(shard.clone(), Format::Native).unwrap();
        assert_eq!(writer.missing(), (vec![10, 11], 38..40));
        assert!(writer.damage[0].starts_with("the checksum is wrong; set aside"));
        assert_eq!(fs::read(hidden(&files[2], DAMAGED)).unwrap(), bytes);
        save(&mut writer, GAMES);
        assert!(shard.is_finished() && stored(parent.path()).into_iter().eq(GAMES));
    }

    #[test]
    fn a_game_without_targets_makes_no_chunk_but_counts() {
        let parent = tempfile::tempdir().unwrap();
        let shard = empty_shard(parent.path());
        let mut game = record(GAMES.start);
        game.plies.iter_mut().for_each(|ply| ply.label = None);
        let mut writer = ShardWriter::open(shard.clone(), Format::V6).unwrap();
        writer.hold(&game, Format::V6).unwrap();
        writer.save(&Provenance::default()).unwrap();
        assert_eq!(ShardWriter::open(shard, Format::V6).unwrap().saved(), 1);
        assert!(stored(parent.path()).is_empty());
    }
}
