//! The file that `--pgn` names.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};

/// A PGN file that grows by whole games.
pub struct PgnFile<'a> {
    path: &'a Path,
    file: File,
}

impl PgnFile<'_> {
    pub fn open(path: &Path) -> Result<PgnFile<'_>> {
        let file = File::options().create(true).append(true).open(path);
        let file = file.with_context(|| format!("cannot write to {}", path.display()))?;
        let mut pgn = PgnFile { path, file };
        // Its last line may lack an end.
        if pgn.file.metadata()?.len() > 0 {
            pgn.add("\n")?;
        }
        Ok(pgn)
    }

    /// One write for a game keeps it in one piece, even if several processes share the file.
    pub fn add(&mut self, text: &str) -> Result<()> {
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
