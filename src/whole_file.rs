//! Files that bear their name only once they are whole and on the disk.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use tempfile::NamedTempFile;

/// How long a rename waits for another program to close a file.
const PATIENCE: Duration = Duration::from_secs(5);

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
        let WholeFile { mut file, folder } = WholeFile::beside(path, bytes)?;
        file.as_file().sync_all()?;
        let start = Instant::now();
        // Unlike `persist`, this can replace a file that is being read on recent Windows.
        while let Err(error) = fs::rename(file.path(), path) {
            wait_if_held(error, start)?;
        }
        file.disable_cleanup(true);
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
        let (mut names, start) = (names.into_iter().peekable(), Instant::now());
        while let Some(name) = names.peek() {
            let Err(failure) = self.file.persist_noclobber(self.folder.join(name)) else {
                return sync_folder(&self.folder);
            };
            self.file = failure.file;
            if failure.error.kind() == io::ErrorKind::AlreadyExists {
                names.next();
            } else {
                wait_if_held(failure.error, start)?;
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

/// Windows refuses a rename while another program has either file open, as a virus scanner or an
/// engine that loads a network does for a moment. Any other error is passed on.
fn wait_if_held(error: io::Error, start: Instant) -> io::Result<()> {
    const ACCESS_DENIED: i32 = 5;
    const SHARING_VIOLATION: i32 = 32;
    let may_be_held = cfg!(windows)
        && matches!(
            error.raw_os_error(),
            Some(ACCESS_DENIED | SHARING_VIOLATION)
        );
    if !may_be_held || start.elapsed() > PATIENCE {
        return Err(error);
    }
    thread::sleep(Duration::from_millis(20));
    Ok(())
}

/// Makes a new name last, where the system offers that: Windows and some network drives do not.
fn sync_folder(folder: &Path) -> io::Result<()> {
    use io::ErrorKind::{InvalidInput, Unsupported};
    match File::open(folder).map(|folder| folder.sync_all()) {
        Ok(Err(error)) if !matches!(error.kind(), InvalidInput | Unsupported) => Err(error),
        _ => Ok(()),
    }
}
