//! The tuning files: the user's, in the cache folder, and the built-in profiles.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{env, fs};

use serde::{Deserialize, Deserializer};

use super::Entry;
use crate::backend::BackendError;
use crate::backend::opencl::Device;
use crate::net::Shape;

const VERSION: u32 = 1;
const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_BATCH: usize = 1 << 14;

#[derive(Debug, Deserialize, PartialEq)]
pub struct Profile {
    version: u32,
    /// Names of devices; in a built-in profile, parts of them.
    devices: Vec<String>,
    driver: String,
    shapes: BTreeMap<String, Vec<Entry>>,
}

pub fn parse<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(from: D) -> Result<T, D::Error> {
    String::deserialize(from)?
        .parse()
        .map_err(serde::de::Error::custom)
}

impl Profile {
    pub fn serves(&self, device: &Device) -> bool {
        self.devices.iter().any(|name| device.name.contains(name))
    }

    /// The entries of the shape whose width is closest.
    pub fn nearest(self, shape: &Shape) -> Vec<Entry> {
        let distance = |name: &str| match name.parse::<Shape>() {
            Ok(other) => (
                other.channels.abs_diff(shape.channels),
                other.blocks.abs_diff(shape.blocks),
            ),
            Err(_) => (usize::MAX, 0),
        };
        let nearest = self
            .shapes
            .into_iter()
            .min_by_key(|(name, _)| distance(name));
        nearest.map(|(_, entries)| entries).unwrap_or_default()
    }
}

impl FromStr for Profile {
    type Err = String;

    fn from_str(text: &str) -> Result<Profile, String> {
        let profile: Profile = toml::from_str(text).map_err(|error| error.message().to_string())?;
        if profile.version != VERSION {
            return Err(format!("version {} is not {VERSION}", profile.version));
        }
        let mut entries = profile.shapes.values().flatten();
        if entries.any(|entry| !(1..=MAX_BATCH).contains(&entry.batch)) {
            return Err(format!("a batch must be from 1 to {MAX_BATCH}"));
        }
        Ok(profile)
    }
}

/// An entry a line, which a serialiser would spread over five.
impl Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "version = {}", self.version)?;
        writeln!(f, "devices = {}", toml::Value::from(self.devices.clone()))?;
        writeln!(
            f,
            "driver = {}\n\n[shapes]",
            toml::Value::from(self.driver.clone())
        )?;
        for (shape, entries) in &self.shapes {
            writeln!(f, "{shape} = [")?;
            for Entry {
                batch,
                kernels,
                microseconds,
            } in entries
            {
                let time = microseconds
                    .map(|time| format!(", microseconds = {time}"))
                    .unwrap_or_default();
                writeln!(f, "  {{ batch = {batch}, kernels = \"{kernels}\"{time} }},")?;
            }
            writeln!(f, "]")?;
        }
        Ok(())
    }
}

/// `OUZEL_CACHE`, else the system's cache folder for this user, if there is one.
pub fn cache_folder() -> Option<PathBuf> {
    match env::var_os("OUZEL_CACHE") {
        Some(folder) if !folder.is_empty() => Some(folder.into()),
        _ => Some(dirs::cache_dir()?.join("ouzel")),
    }
}

/// Each device, driver and shape has its own file, so that tuners never overwrite each other.
fn path(folder: &Path, device: &Device, shape: &Shape) -> PathBuf {
    let words = device.name.split(|c: char| !c.is_ascii_alphanumeric());
    let mut name = words
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join("-");
    name.truncate(60);
    let identity = crc32fast::hash(format!("{}\n{}", device.name, device.driver).as_bytes());
    folder.join("tuning").join(format!(
        "{}-{identity:08x}-{shape}.toml",
        name.to_lowercase()
    ))
}

/// The stored entries; none if this device, driver and shape were never tuned.
pub fn load(folder: &Path, device: &Device, shape: &Shape) -> Result<Vec<Entry>, BackendError> {
    let path = path(folder, device, shape);
    let damaged = |cause: &dyn Display| {
        BackendError(format!("ignoring the tuning {}: {cause}", path.display()))
    };
    let text = match read_text(&path) {
        Err(error)
            if matches!(
                error.kind(),
                io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
            ) =>
        {
            return Ok(Vec::new());
        }
        other => other.map_err(|error| damaged(&error))?,
    };
    let entries = text
        .parse::<Profile>()
        .map_err(|error| damaged(&error))?
        .nearest(shape);
    let fits = |entry: &Entry| entry.kernels.fits(&device.limits, shape);
    if !entries.iter().any(fits) {
        return Err(damaged(&"none of its kernels can run on this device"));
    }
    Ok(entries)
}

/// A tuning file's text, in UTF-8 or what a byte-order mark announces.
pub fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    let file = fs::File::open(path)?;
    file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into())
}

pub fn is_tuned(folder: &Path, device: &Device, shape: &Shape) -> bool {
    load(folder, device, shape).is_ok_and(|entries| !entries.is_empty())
}

/// Stores a tuning, and returns its file. Stored entries of a precision that `entries` lack are kept.
pub fn save(
    folder: &Path,
    device: &Device,
    shape: &Shape,
    entries: &[Entry],
) -> Result<PathBuf, BackendError> {
    let mut all = load(folder, device, shape).unwrap_or_default();
    all.retain(|old| {
        entries
            .iter()
            .all(|new| new.kernels.precision() != old.kernels.precision())
    });
    all.extend(entries);
    let profile = Profile {
        version: VERSION,
        devices: vec![device.name.clone()],
        driver: device.driver.clone(),
        shapes: BTreeMap::from([(shape.to_string(), all)]),
    };
    let path = path(folder, device, shape);
    let write = || -> io::Result<()> {
        let folder = path.parent().unwrap_or(folder);
        fs::create_dir_all(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(profile.to_string().as_bytes())?;
        file.persist(&path)?;
        Ok(())
    };
    write().map_err(|error| {
        BackendError(format!(
            "could not write {}: {error}; OUZEL_CACHE names another folder",
            path.display()
        ))
    })?;
    Ok(path)
}
