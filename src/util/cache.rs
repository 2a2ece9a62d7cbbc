//! The user's cache folder.

use std::path::{Path, PathBuf};
use std::{env, fs};

use super::error::BackendError;
use super::whole_file::WholeFile;

/// `OUZEL_CACHE`, else the system's cache folder for this user, if there is one.
pub fn cache_folder() -> Option<PathBuf> {
    match env::var_os("OUZEL_CACHE") {
        Some(folder) if !folder.is_empty() => Some(folder.into()),
        _ if cfg!(test) => Some("target/tmp/cache".into()),
        _ => Some(dirs::cache_dir()?.join("ouzel")),
    }
}

/// Replaces a file of the cache in one step, so that any number of processes may do so at once.
pub fn write_cached(path: &Path, bytes: &[u8]) -> Result<(), BackendError> {
    fs::create_dir_all(path.parent().unwrap_or(path))
        .and_then(|()| WholeFile::replace(path, bytes))
        .map_err(|error| {
            BackendError(format!(
                "could not write {}: {error}; OUZEL_CACHE names another folder",
                path.display()
            ))
        })
}
