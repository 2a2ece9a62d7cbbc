//! Whole files in one call, with errors that name the file.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;

use super::whole_file::WholeFile;

/// Writes a file that must not exist yet.
pub fn create(path: &Path, bytes: &[u8]) -> Result<()> {
    WholeFile::create(path, bytes).with_context(|| format!("cannot write {}", path.display()))
}

/// Replaces a file in one step, so that a kill leaves the old one or the new.
pub fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    WholeFile::replace(path, bytes).with_context(|| format!("cannot write {}", path.display()))
}

/// `None` if there is no such file.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let read = || anyhow::Ok(serde_json::from_slice(&fs::read(path)?)?);
    let value = path.exists().then(read).transpose();
    value.with_context(|| format!("cannot read {}", path.display()))
}

/// Fails unless there is a file or a folder at `path`.
pub fn ensure_exists(path: &Path) -> Result<()> {
    let found = path.metadata().map(drop);
    found.with_context(|| format!("cannot read {}", path.display()))
}
