//! The files of the tablebases. One that is unfinished, or has shown damage, gives no more answers.
//!
//! A table's checksum would take minutes to verify for a 6-man set. But a download that has not
//! finished leaves zeros, which a few reads find.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use shakmaty_syzygy::filesystem::{Filesystem, RandomAccessFile, ReadHint};

use crate::util::sync::lock;

/// Every table ends in a checksum of this length.
const TRAILER_BYTES: u64 = 16;
/// Several times the largest block, whose padding is the longest run of zeros in a sound table.
const SAMPLE_BYTES: u64 = 8192;
const SAMPLES: u64 = 32;

/// Why a table has been dropped, once it has.
type Damage = Arc<OnceLock<&'static str>>;

pub struct TableFiles {
    files: Arc<dyn Filesystem>,
    /// For each file that has been opened.
    damage: Mutex<HashMap<PathBuf, Damage>>,
    dropped: AtomicUsize,
}

impl TableFiles {
    pub fn new(files: Arc<dyn Filesystem>) -> TableFiles {
        TableFiles {
            files,
            damage: Mutex::default(),
            dropped: AtomicUsize::new(0),
        }
    }

    /// Drops a table that has given answers, by the name of its file, such as `KRvKP.rtbw`.
    pub fn drop_table(&self, name: &str) {
        let opened = lock(&self.damage);
        for (_, damage) in opened.iter().filter(|(path, _)| path.ends_with(name)) {
            if damage.set("is damaged").is_ok() {
                self.dropped.fetch_add(1, Relaxed);
            }
        }
    }

    /// How often [`TableFiles::drop_table`] has put earlier answers in doubt.
    pub fn dropped(&self) -> usize {
        self.dropped.load(Relaxed)
    }
}

impl Filesystem for TableFiles {
    fn regular_file_size(&self, path: &Path) -> io::Result<u64> {
        self.files.regular_file_size(path)
    }

    fn read_dir(&self, path: &Path) -> io::Result<Vec<PathBuf>> {
        self.files.read_dir(path)
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn RandomAccessFile>> {
        let mut opened = lock(&self.damage);
        let damage = opened.entry(path.into()).or_default().clone();
        drop(opened);
        refuse(&damage)?;
        let file = self.files.open(path)?;
        let length = self.regular_file_size(path)?;
        if has_hole(path, length) || has_zeros(&*file, length)? {
            damage.get_or_init(|| "is unfinished or damaged: a part of its file is all zeros");
        }
        refuse(&damage)?;
        Ok(Box::new(TableFile { file, damage }))
    }
}

struct TableFile {
    file: Box<dyn RandomAccessFile>,
    damage: Damage,
}

impl RandomAccessFile for TableFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64, hint: ReadHint) -> io::Result<usize> {
        refuse(&self.damage)?;
        self.file.read_at(buffer, offset, hint)
    }
}

/// The error's text goes on from the table's name.
fn refuse(damage: &Damage) -> io::Result<()> {
    damage.get().map_or(Ok(()), |&cause| {
        Err(io::Error::new(io::ErrorKind::InvalidData, cause))
    })
}

/// Whether the trailer, or one of some evenly spread samples, is all zeros.
fn has_zeros(file: &dyn RandomAccessFile, length: u64) -> io::Result<bool> {
    let trailer = (length.saturating_sub(TRAILER_BYTES), TRAILER_BYTES);
    let whole_samples = length / SAMPLE_BYTES;
    let samples = (0..whole_samples).step_by(whole_samples.div_ceil(SAMPLES).max(1) as usize);
    let samples = samples.map(|sample| (sample * SAMPLE_BYTES, SAMPLE_BYTES));
    for (offset, length) in samples.chain([trailer]) {
        let mut bytes = vec![0; length as usize];
        file.read_exact_at(&mut bytes, offset, ReadHint::Data)?;
        if bytes.iter().all(|&byte| byte == 0) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether a part of the file was never written, as a torrent client leaves it.
#[cfg(any(target_os = "linux", target_os = "macos"))]
fn has_hole(path: &Path, length: u64) -> bool {
    use std::os::fd::AsRawFd;

    std::fs::File::open(path).is_ok_and(|file| {
        // SAFETY: the descriptor is open, and the call only moves its offset.
        let hole = unsafe { libc::lseek(file.as_raw_fd(), 0, libc::SEEK_HOLE) };
        u64::try_from(hole).is_ok_and(|hole| hole < length)
    })
}

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
fn has_hole(_: &Path, _: u64) -> bool {
    false
}

#[cfg(test)]
mod tests {
    use shakmaty_syzygy::filesystem::OsFilesystem;

    use super::*;

    #[test]
    fn zeros_anywhere_refuse_a_file_and_a_dropped_one_answers_no_more() {
        let folder = tempfile::tempdir().unwrap();
        let files = TableFiles::new(Arc::new(OsFilesystem::new()));
        let open = |name: &str, zeros: std::ops::Range<usize>| {
            let (path, mut bytes) = (folder.path().join(name), vec![1; 1 << 20]);
            bytes[zeros].fill(0);
            std::fs::write(&path, bytes).unwrap();
            files.open(&path)
        };
        assert!(open("trailer", (1 << 20) - 16..1 << 20).is_err());
        assert!(open("middle", 500_000..550_000).is_err());
        let padded = open("KRvKP.rtbw", 0..2000).unwrap();
        assert_eq!(padded.read_u8_at(5000, ReadHint::Data).unwrap(), 1);
        files.drop_table("KRvKP.rtbw");
        assert!(padded.read_u8_at(5000, ReadHint::Data).is_err() && files.dropped() == 1);
    }

    #[cfg(any(target_os = "linux", target_os = "macos"))]
    #[test]
    fn a_hole_between_the_samples_refuses_a_file() {
        use std::os::unix::fs::{FileExt, MetadataExt};

        // The samples lie 2 MiB apart, and the hole between the first two.
        const MIB: u64 = 1 << 20;
        let file = tempfile::NamedTempFile::new().unwrap();
        let write = |range: std::ops::Range<u64>| {
            let ones = vec![1; (range.end - range.start) as usize];
            file.as_file().write_all_at(&ones, range.start).unwrap();
        };
        write(0..MIB / 2);
        write(3 * MIB / 2..64 * MIB);
        if 512 * file.as_file().metadata().unwrap().blocks() >= 64 * MIB {
            return crate::util::testing::skip("a file system with sparse files");
        }
        let open = || TableFiles::new(Arc::new(OsFilesystem::new())).open(file.path());
        let unchecked = OsFilesystem::new().open(file.path()).unwrap();
        assert!(!has_zeros(&*unchecked, 64 * MIB).unwrap());
        assert!(open().is_err_and(|error| error.to_string().contains("unfinished")));
        write(MIB / 2..3 * MIB / 2);
        assert!(open().is_ok());
    }
}
