//! Files that bear their name only once they are whole and on the disk.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

/// A file being written under a hidden name. Dropping it removes it.
pub struct WholeFile {
    file: NamedTempFile,
    folder: PathBuf,
}

impl WholeFile {
    pub fn create_in(folder: &Path) -> io::Result<WholeFile> {
        let folder = Path::new(".").join(folder);
        // Opened here, because `tempfile` would make it unreadable to other users.
        let file = tempfile::Builder::new()
            .prefix(".ouzel-")
            .suffix(".tmp")
            .make_in(&folder, |path| File::create_new(path))?;
        Ok(WholeFile { file, folder })
    }

    /// Writes a file that must not exist yet.
    pub fn create(path: &Path, bytes: &[u8]) -> io::Result<()> {
        WholeFile::beside(path, bytes)?.publish(path.file_name())
    }

    /// Writes a file in place of any that has its name. A reader finds the old one or the new.
    pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
        let WholeFile { file, folder } = WholeFile::beside(path, bytes)?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        sync_folder(&folder)
    }

    fn beside(path: &Path, bytes: &[u8]) -> io::Result<WholeFile> {
        let mut file = WholeFile::create_in(path.parent().unwrap_or(path))?;
        file.write_all(bytes)?;
        Ok(file)
    }

    /// Syncs the file and gives it the first of `names` that is free. Nothing is overwritten.
    pub fn publish(mut self, names: impl IntoIterator<Item = impl AsRef<Path>>) -> io::Result<()> {
        self.file.as_file().sync_all()?;
        for name in names {
            match self.file.persist_noclobber(self.folder.join(name)) {
                Ok(_) => return sync_folder(&self.folder),
                Err(taken) if taken.error.kind() == io::ErrorKind::AlreadyExists => {
                    self.file = taken.file
                }
                Err(failure) => return Err(failure.error),
            }
        }
        Err(io::Error::new(
            io::ErrorKind::AlreadyExists,
            "the file already exists",
        ))
    }
}

impl Write for WholeFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.as_file_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.as_file_mut().flush()
    }
}

/// Makes a new name last, where the system offers that: Windows and some network drives do not.
fn sync_folder(folder: &Path) -> io::Result<()> {
    use io::ErrorKind::{InvalidInput, Unsupported};
    match File::open(folder).map(|folder| folder.sync_all()) {
        Ok(Err(error)) if !matches!(error.kind(), InvalidInput | Unsupported) => Err(error),
        _ => Ok(()),
    }
}
