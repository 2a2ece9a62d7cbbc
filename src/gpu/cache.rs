//! Compiled programs in the cache folder.

use std::cmp::Reverse;
use std::fs;
use std::path::PathBuf;

use sha2::{Digest, Sha256};

use super::Device;
use crate::util::cache::{cache_folder, write_cached};
use crate::util::small_file;

/// Changes with the source of any kernel.
pub const KERNELS_DIGEST: &str = env!("KERNELS_DIGEST");

/// Beyond this, the oldest programs go.
const MAX_PROGRAMS_BYTES: u64 = 256 << 20;

/// How the names of the files of one device and driver begin.
pub fn file_stem(device: &Device) -> String {
    let words = device.name.split(|c: char| !c.is_ascii_alphanumeric());
    let mut name = words
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join("-");
    name.truncate(60);
    let identity = crc32fast::hash(format!("{}\n{}", device.name, device.driver).as_bytes());
    format!("{}-{identity:08x}", name.to_lowercase())
}

/// One device's compiled programs. Drivers crash on a damaged one, so each file starts with a
/// checksum. No failure here matters, since the source is always at hand.
pub struct ProgramCache {
    folder: PathBuf,
    stem: String,
    /// What else a binary depends on.
    versions: String,
}

impl ProgramCache {
    pub fn of(device: &Device) -> Option<ProgramCache> {
        // PoCL has a cache of its own, and compiles every kernel again to give out a binary.
        if device.is_pocl() {
            return None;
        }
        Some(ProgramCache {
            folder: cache_folder()?.join("programs"),
            stem: file_stem(device),
            versions: format!("{}\n{}", device.platform, device.version),
        })
    }

    fn path(&self, source: &str, options: &str) -> PathBuf {
        let digest = Sha256::digest([&self.versions, options, source].join("\0"));
        let key = u128::from_be_bytes(*digest.first_chunk().expect("it has 32 bytes"));
        self.folder.join(format!("{}-{key:032x}.bin", self.stem))
    }

    pub fn load(&self, source: &str, options: &str) -> Option<Vec<u8>> {
        let bytes = small_file::read(&self.path(source, options), MAX_PROGRAMS_BYTES).ok()?;
        let (checksum, binary) = bytes.split_first_chunk()?;
        let is_sound = !binary.is_empty() && crc32fast::hash(binary).to_le_bytes() == *checksum;
        is_sound.then(|| binary.to_vec())
    }

    pub fn store(&self, source: &str, options: &str, binary: &[u8]) {
        let bytes = [&crc32fast::hash(binary).to_le_bytes(), binary].concat();
        if write_cached(&self.path(source, options), &bytes).is_ok() {
            self.trim(MAX_PROGRAMS_BYTES);
        }
    }

    /// Removes all of this device's, and says whether there were any.
    pub fn discard(&self) -> bool {
        let is_own =
            |file: &fs::DirEntry| file.file_name().to_string_lossy().starts_with(&self.stem);
        let removed = self
            .files()
            .filter(is_own)
            .flat_map(|file| fs::remove_file(file.path()));
        removed.count() > 0
    }

    /// Those of all devices.
    fn files(&self) -> impl Iterator<Item = fs::DirEntry> {
        let all = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        all.filter(|file| file.path().extension().is_some_and(|end| end == "bin"))
    }

    fn trim(&self, mut room: u64) {
        let described = |file: fs::DirEntry| {
            let facts = file.metadata().ok()?;
            Some((Reverse(facts.modified().ok()?), facts.len(), file.path()))
        };
        let mut files: Vec<_> = self.files().filter_map(described).collect();
        files.sort();
        for (_, bytes, path) in files {
            if bytes > room {
                let _ = fs::remove_file(path);
            }
            room = room.saturating_sub(bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use super::*;

    #[test]
    fn the_oldest_programs_make_room() {
        let folder = tempfile::tempdir().unwrap();
        let binaries = ProgramCache {
            folder: folder.path().into(),
            stem: "device".into(),
            versions: String::new(),
        };
        let sources = ["middle", "new", "old"];
        for (source, day) in sources.into_iter().zip([2, 3, 1]) {
            binaries.store(source, "", &[7; 96]);
            let file = fs::File::options()
                .write(true)
                .open(binaries.path(source, ""));
            let time = SystemTime::UNIX_EPOCH + Duration::from_hours(24 * day);
            file.unwrap().set_modified(time).unwrap();
        }
        binaries.trim(250);
        let kept = sources.map(|source| binaries.load(source, "").is_some());
        assert_eq!(kept, [true, true, false]);
        assert_eq!(binaries.load("new", "-DOTHER"), None);
    }
}
