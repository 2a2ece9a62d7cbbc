//! Files that bear their name only once they are whole and on the disk.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use tempfile::NamedTempFile;

/// How long a rename waits for another program to close a file.
const RENAME_TIMEOUT: Duration = Duration::from_secs(5);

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
        WholeFile::beside(path, bytes)?.publish_over(path)
    }

    /// The hidden name.
    pub fn path(&self) -> &Path {
        self.file.path()
    }

    /// Syncs the file and puts it in place of any at `path`, which is in its folder.
    pub fn publish_over(self, path: &Path) -> io::Result<()> {
        let WholeFile { mut file, folder } = self;
        sync(file.as_file())?;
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
        sync(self.file.as_file())?;
        let mut names = names.into_iter().peekable();
        let start = Instant::now();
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
    if !may_be_held || start.elapsed() > RENAME_TIMEOUT {
        return Err(error);
    }
    thread::sleep(Duration::from_millis(20));
    Ok(())
}

/// A file's CRC-32, by which a run knows the files that it wrote.
pub fn checksum(path: &Path) -> io::Result<u32> {
    let mut input = BufReader::new(File::open(path)?);
    let mut hasher = crc32fast::Hasher::new();
    while let bytes @ [_, ..] = input.fill_buf()? {
        hasher.update(bytes);
        input.consume(input.buffer().len());
    }
    Ok(hasher.finalize())
}

/// Waits for the disk, where the file system offers that. Some network drives do not.
fn sync(file: &File) -> io::Result<()> {
    match file.sync_all() {
        Err(error) if is_unsupported(&error) => Ok(()),
        synced => synced,
    }
}

fn is_unsupported(error: &io::Error) -> bool {
    // On an SMB share, macOS answers the `F_FULLFSYNC` of `sync_all` with one of these.
    #[cfg(unix)]
    if let Some(libc::ENOTSUP | libc::ENOTTY) = error.raw_os_error() {
        return true;
    }
    matches!(
        error.kind(),
        io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported
    )
}

/// Makes a new name last. Windows cannot open a folder as a file, and has no need to.
fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder).map_or(Ok(()), |folder| sync(&folder))
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_share_that_cannot_sync_is_no_failure_but_a_full_disk_is() {
        let verdict = |code| is_unsupported(&io::Error::from_raw_os_error(code));
        let codes = [libc::ENOTSUP, libc::ENOTTY, libc::ENOSPC, libc::EIO];
        assert_eq!(codes.map(verdict), [true, true, false, false]);
    }
}
