//! A training state and a run's own notes, in one file. `docs/training.md` gives the layout.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::State;
use crate::whole_file::WholeFile;

/// The line feed and Ctrl-Z expose a transfer in text mode.
const MAGIC: &[u8; 8] = b"OUZELC\n\x1a";
const VERSION: u32 = 1;

/// Replaces a file in one step, so that a kill leaves the old one or the new.
pub fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    WholeFile::replace(path, bytes).with_context(|| format!("cannot write {}", path.display()))
}

pub fn save(path: &Path, state: &State, notes: &impl Serialize) -> Result<()> {
    let notes = serde_json::to_vec(notes)?;
    let length = u32::try_from(notes.len())?;
    let mut bytes = [
        &MAGIC[..],
        &VERSION.to_le_bytes(),
        &length.to_le_bytes(),
        &notes,
    ]
    .concat();
    state.write(&mut bytes)?;
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    replace(path, &bytes)
}

/// `None` if there is no such file.
pub fn load<Notes: DeserializeOwned>(path: &Path) -> Result<Option<(State, Notes)>> {
    let parsed = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        read => read.map_err(Into::into).and_then(|bytes| parse(&bytes)),
    };
    parsed
        .map(Some)
        .with_context(|| format!("cannot resume from {}", path.display()))
}

fn parse<Notes: DeserializeOwned>(bytes: &[u8]) -> Result<(State, Notes)> {
    const DAMAGED: &str = "it is damaged or cut short";
    let rest = bytes
        .strip_prefix(MAGIC)
        .context("it is not a checkpoint")?;
    let (version, rest) = split_number(rest).context(DAMAGED)?;
    ensure!(
        version == VERSION,
        "its version, {version}, is unknown; it may need a newer Ouzel"
    );
    let (rest, checksum) = rest.split_last_chunk().context(DAMAGED)?;
    ensure!(
        crc32fast::hash(&bytes[..bytes.len() - 4]).to_le_bytes() == *checksum,
        DAMAGED
    );
    let (length, rest) = split_number(rest).context(DAMAGED)?;
    let (notes, mut state) = rest.split_at_checked(length as usize).context(DAMAGED)?;
    let notes = serde_json::from_slice(notes).context("another command wrote it")?;
    Ok((State::read(&mut state)?, notes))
}

fn split_number(bytes: &[u8]) -> Option<(u32, &[u8])> {
    let (number, rest) = bytes.split_first_chunk()?;
    Some((u32::from_le_bytes(*number), rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checkpoint_comes_back_whole_or_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("checkpoint");
        assert!(load::<u64>(&path).unwrap().is_none());
        let state = State::new(4, 1, 1);
        save(&path, &state, &7).unwrap();
        let (read, notes) = load::<u64>(&path).unwrap().unwrap();
        assert!(read.network() == state.network() && notes == 7);

        let bytes = fs::read(&path).unwrap();
        let refusal = |bytes: &[u8]| parse::<u64>(bytes).unwrap_err().to_string();
        for (at, cause) in [
            (0, "not a checkpoint"),
            (8, "newer Ouzel"),
            (12, "damaged"),
            (bytes.len() / 2, "damaged"),
        ] {
            let mut changed = bytes.clone();
            changed[at] ^= 2;
            assert!(refusal(&changed).contains(cause), "byte {at}");
        }
        for length in [9, 13, 17, bytes.len() - 1] {
            assert!(
                refusal(&bytes[..length]).contains("cut short"),
                "{length} bytes"
            );
        }
    }
}
