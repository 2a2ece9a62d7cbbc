//! The tuning files: the user's, in the cache folder, and the built-in profiles.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::Deserialize;

use super::{DispatchEntry, MAX_BATCH};
use crate::backend::{BackendError, Precision};
use crate::gpu::Device;
use crate::gpu::cache::{self, KERNELS_DIGEST};
use crate::net::Shape;
use crate::util::cache::write_cached;
use crate::util::small_file::read_text;

const VERSION: u32 = 1;

#[derive(Debug, Deserialize, PartialEq)]
pub struct TuningFile {
    version: u32,
    /// Names of devices; in a built-in profile, parts of them.
    devices: Vec<String>,
    driver: String,
    /// Of the kernels that were timed. A file without one is never out of date.
    source: Option<String>,
    shapes: BTreeMap<String, Vec<StoredEntry>>,
}

#[derive(Debug, Deserialize, PartialEq)]
struct StoredEntry {
    #[serde(flatten)]
    entry: DispatchEntry,
    /// It was kept from a tuning of other kernels than the file's `source`.
    #[serde(default)]
    outdated: bool,
}

impl StoredEntry {
    /// Whether it is outdated, and of the kind that a tuning for `precision` times.
    fn is_due(&self, precision: Precision) -> bool {
        let kernels = self.entry.kernels;
        let is_wished = precision == Precision::Auto || precision == kernels.precision();
        self.outdated && is_wished && kernels.is_allowed(precision)
    }
}

impl TuningFile {
    pub fn serves(&self, device: &Device) -> bool {
        self.devices.iter().any(|name| device.name.contains(name))
    }

    /// The entries of the shape of the same kind whose width is closest.
    pub fn nearest(self, shape: &Shape) -> Vec<DispatchEntry> {
        let stored = self.nearest_stored(shape);
        stored.into_iter().map(|stored| stored.entry).collect()
    }

    fn nearest_stored(self, shape: &Shape) -> Vec<StoredEntry> {
        let kind = |shape: &Shape| (shape.has_attention_body(), shape.is_hybrid());
        let distance = |name: &str| match name.parse::<Shape>() {
            Ok(other) => (
                kind(&other) != kind(shape),
                other.channels.abs_diff(shape.channels),
                other.blocks.abs_diff(shape.blocks),
            ),
            Err(_) => (true, usize::MAX, 0),
        };
        let nearest = self
            .shapes
            .into_iter()
            .min_by_key(|(name, _)| distance(name));
        nearest.map(|(_, entries)| entries).unwrap_or_default()
    }
}

impl FromStr for TuningFile {
    type Err = String;

    fn from_str(text: &str) -> Result<TuningFile, String> {
        let profile: TuningFile =
            toml::from_str(text).map_err(|error| error.message().to_string())?;
        if profile.version != VERSION {
            return Err(format!("version {} is not {VERSION}", profile.version));
        }
        let mut entries = profile.shapes.values().flatten();
        if entries.any(|stored| !stored.entry.is_sane()) {
            return Err(format!("a batch must be from 1 to {MAX_BATCH}"));
        }
        Ok(profile)
    }
}

/// An entry a line, which a serialiser would spread over five.
impl Display for TuningFile {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "version = {}", self.version)?;
        writeln!(f, "devices = {}", toml::Value::from(self.devices.clone()))?;
        if let Some(source) = &self.source {
            writeln!(f, "source = {}", toml::Value::from(source.clone()))?;
        }
        writeln!(
            f,
            "driver = {}\n\n[shapes]",
            toml::Value::from(self.driver.clone())
        )?;
        for (shape, entries) in &self.shapes {
            writeln!(f, "{shape} = [")?;
            for StoredEntry { entry, outdated } in entries {
                write!(
                    f,
                    "  {{ batch = {}, kernels = \"{}\"",
                    entry.batch, entry.kernels
                )?;
                if let Some(time) = entry.microseconds {
                    write!(f, ", microseconds = {time}")?;
                }
                writeln!(
                    f,
                    "{} }},",
                    if *outdated { ", outdated = true" } else { "" }
                )?;
            }
            writeln!(f, "]")?;
        }
        Ok(())
    }
}

/// Each device, driver and shape has its own file, so that tuners never overwrite each other.
fn path(folder: &Path, device: &Device, shape: &Shape) -> PathBuf {
    let name = format!("{}-{shape}.toml", cache::file_stem(device));
    folder.join("tuning").join(name)
}

/// What a file holds for the shape, and the digest of the kernels that were timed.
#[derive(Default)]
struct Stored {
    entries: Vec<StoredEntry>,
    source: Option<String>,
}

fn read(folder: &Path, device: &Device, shape: &Shape) -> Result<Stored, BackendError> {
    let path = path(folder, device, shape);
    let damaged = |cause: &dyn Display| {
        BackendError(format!("ignoring the tuning {}: {cause}", path.display()))
    };
    let text = match read_text(&path) {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => {
            return Ok(Stored::default());
        }
        other => other.map_err(|error| damaged(&error))?,
    };
    let mut profile: TuningFile = text.parse().map_err(|error| damaged(&error))?;
    let source = profile.source.take();
    let entries = profile.nearest_stored(shape);
    let fits = |stored: &StoredEntry| stored.entry.kernels.fits(&device.limits, shape);
    if !entries.iter().any(fits) {
        return Err(damaged(&"none of its kernels can run on this device"));
    }
    Ok(Stored { entries, source })
}

/// The stored entries; none if this device, driver and shape were never tuned.
pub fn load(
    folder: &Path,
    device: &Device,
    shape: &Shape,
) -> Result<Vec<DispatchEntry>, BackendError> {
    let stored = read(folder, device, shape)?.entries;
    Ok(stored.into_iter().map(|stored| stored.entry).collect())
}

/// Whether there is a tuning for `precision`, and not one of other kernels. That still serves until
/// it is replaced.
pub fn is_tuned(folder: &Path, device: &Device, shape: &Shape, precision: Precision) -> bool {
    let Stored { entries, source } = read(folder, device, shape).unwrap_or_default();
    // Not every network of the shape can run in int8.
    let serves_all = |stored: &StoredEntry| stored.entry.kernels.precision() != Precision::Int8;
    entries.iter().any(serves_all)
        && !entries.iter().any(|stored| stored.is_due(precision))
        && source.is_none_or(|source| source == KERNELS_DIGEST)
}

/// Stores a tuning for `precision`, and returns its file. Stored entries of a family that `entries`
/// lack are kept, unless they are outdated and this tuning was to replace them.
pub fn save(
    folder: &Path,
    device: &Device,
    shape: &Shape,
    precision: Precision,
    entries: &[DispatchEntry],
) -> Result<PathBuf, BackendError> {
    let stored = read(folder, device, shape).unwrap_or_default();
    let mut all = stored.entries;
    for old in &mut all {
        old.outdated |= stored.source.as_deref() != Some(KERNELS_DIGEST);
    }
    let families = Vec::from_iter(entries.iter().map(|new| new.kernels.family()));
    all.retain(|old| !old.is_due(precision) && !families.contains(&old.entry.kernels.family()));
    all.extend(entries.iter().map(|&entry| StoredEntry {
        entry,
        outdated: false,
    }));
    let profile = TuningFile {
        version: VERSION,
        devices: vec![device.name.clone()],
        driver: device.driver.clone(),
        source: Some(KERNELS_DIGEST.into()),
        shapes: BTreeMap::from([(shape.to_string(), all)]),
    };
    let path = path(folder, device, shape);
    write_cached(&path, profile.to_string().as_bytes())?;
    Ok(path)
}
