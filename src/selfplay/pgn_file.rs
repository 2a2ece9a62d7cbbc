//! The file that `--pgn` names.

use std::collections::HashSet;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::chess;
use crate::util::{small_file, text, unpack};

/// Enough to tell what a file holds.
const START_BYTES: u64 = 1 << 16;
/// This much of the file's end is searched for games that a run plays again.
const RECENT_BYTES: u64 = 64 << 20;
/// How each game that is added begins.
const FIRST_TAG: &str = "[Event ";

/// A PGN file that grows by whole games.
pub struct PgnFile<'a> {
    path: &'a Path,
    file: File,
    hasher: RandomState,
    /// The hashes of the games that were there before.
    known: HashSet<u64>,
}

impl PgnFile<'_> {
    /// A run with a given seed `may_repeat` the games that an earlier one added before it was
    /// killed. Those are not added twice.
    pub fn open(path: &Path, may_repeat: bool) -> Result<PgnFile<'_>> {
        PgnFile::try_open(path, may_repeat)
            .with_context(|| format!("cannot write to {}", path.display()))
    }

    fn try_open(path: &Path, may_repeat: bool) -> Result<PgnFile<'_>> {
        check_content(path)?;
        let mut pgn = PgnFile {
            path,
            file: File::options().create(true).append(true).open(path)?,
            hasher: RandomState::new(),
            known: HashSet::new(),
        };
        let length = pgn.file.metadata()?.len();
        if length > 0 && may_repeat {
            let mut file = File::open(path)?;
            file.seek(SeekFrom::Start(length.saturating_sub(RECENT_BYTES)))?;
            let mut recent = String::new();
            text::decode(file.take(RECENT_BYTES), None).read_to_string(&mut recent)?;
            pgn.known = recent.split(FIRST_TAG).map(|game| pgn.hash(game)).collect();
        }
        // Its last line may lack an end.
        if length > 0 {
            pgn.file.write_all(b"\n")?;
        }
        Ok(pgn)
    }

    fn hash(&self, game: &str) -> u64 {
        self.hasher
            .hash_one(game.trim_start_matches(FIRST_TAG).trim_end())
    }

    /// One write for a game keeps it in one piece, even if several processes share the file.
    pub fn add(&mut self, text: &str) -> Result<()> {
        if self.known.contains(&self.hash(text)) {
            return Ok(());
        }
        let length = self.file.metadata()?.len();
        let written = self.file.write_all(text.as_bytes());
        if written.is_err() {
            // What a full disk took of the game would read as a shorter one.
            let _ = File::options()
                .write(true)
                .open(self.path)
                .and_then(|file| file.set_len(length));
        }
        written.with_context(|| format!("cannot write to {}", self.path.display()))
    }
}

/// Refuses a file that plain PGN would ruin.
fn check_content(path: &Path) -> Result<()> {
    let name = path.display().to_string();
    let start = match path.is_file() {
        true => small_file::read(path, START_BYTES)?,
        false => Vec::new(),
    };
    ensure!(
        !unpack::is_packed(&start) && !unpack::has_packed_name(&name),
        "games are added as plain text, which a compressed file cannot take; name a .pgn file"
    );
    ensure!(
        !start.contains(&0),
        "games are added as UTF-8, and it is UTF-16 or not text; name another file"
    );
    ensure!(
        start.trim_ascii().is_empty() || chess::entries(&start[..], &name, None)?.is_pgn,
        "it holds something other than PGN; name another file"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_file_that_is_not_plain_pgn_is_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        for (name, content, cause) in [
            ("a.pgn", &b"\x1f\x8b\x08"[..], "compressed"),
            ("b.pgn.zst", b"", "compressed"),
            ("c.pgn", b"\xff\xfe[\0E\0", "UTF-16"),
            ("d.epd", b"k7/8/8/8/8/8/8/K7 w - -", "other than PGN"),
        ] {
            let path = folder.path().join(name);
            fs::write(&path, content).unwrap();
            let error = PgnFile::open(&path, false).err().unwrap();
            assert!(format!("{error:#}").contains(cause), "{error:#}");
            assert_eq!(fs::read(&path).unwrap(), content);
        }
    }

    #[test]
    fn a_seeded_run_adds_only_the_games_that_are_missing() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let games = ["e4", "d4", "c4"].map(|m| format!("[Event \"?\"]\n\n1. {m} *\n\n"));
        for count in [2, 3, 3] {
            let mut pgn = PgnFile::open(file.path(), true).unwrap();
            games[..count]
                .iter()
                .for_each(|game| pgn.add(game).unwrap());
        }
        let text = fs::read_to_string(&file).unwrap();
        assert_eq!(games.map(|game| text.matches(&game).count()), [1; 3]);
    }
}
