//! The files of one `fit`: which belong to it, and that it alone writes them.

use std::collections::HashSet;
use std::fmt;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::FitConfig;
use crate::util::{file_lock, whole_file};

/// A file beside the network, such as `new.svg` for `new.pb.gz`.
pub fn companion(out: &Path, extension: &str) -> PathBuf {
    let without = |path: PathBuf, known: &str| match path.extension() {
        Some(found) if found == known => path.with_extension(""),
        _ => path,
    };
    let stem = ["gz", "pb", "safetensors"]
        .into_iter()
        .fold(out.into(), without);
    stem.with_added_extension(extension)
}

/// Keeps other runs from the network and its companions for as long as it lives.
pub struct OutputLock {
    path: PathBuf,
    _file: File,
}

impl OutputLock {
    /// Creates the folder if need be.
    pub fn take(out: &Path) -> Result<OutputLock> {
        let visible = companion(out, "ouzel-lock");
        let name = visible.file_name().unwrap_or_default().display();
        let path = visible.with_file_name(format!(".{name}"));
        let file =
            fs::create_dir_all(out.parent().unwrap_or(out)).and_then(|()| file_lock::open(&path));
        let _file = file.with_context(|| format!("cannot write {}", out.display()))?;
        Ok(OutputLock { path, _file })
    }
}

impl Drop for OutputLock {
    fn drop(&mut self) {
        // One that stays does no harm.
        let _ = fs::remove_file(&self.path);
    }
}

/// Refuses a new run whose network, log or chart would replace a file.
pub fn check_free(out: &Path) -> Result<()> {
    let paths = [out.into(), companion(out, "jsonl"), companion(out, "svg")];
    let mut taken = paths
        .iter()
        .filter(|path| path.exists())
        .map(|path| path.display());
    let Some(first) = taken.next() else {
        return Ok(());
    };
    let others: String = taken.map(|path| format!(" and {path}")).collect();
    bail!("{first} already exists; remove it{others}, or choose another --out")
}

pub fn remove_if_present(path: &Path) -> Result<()> {
    if path.exists() {
        fs::remove_file(path).with_context(|| format!("cannot remove {}", path.display()))?;
    }
    Ok(())
}

/// The checksum of the network at `out`, if there is one. It must be one of the run's `own`.
pub fn check_network(out: &Path, own: &[Option<u32>]) -> Result<Option<u32>> {
    let found = out.exists().then(|| whole_file::checksum(out)).transpose();
    let found = found.with_context(|| format!("cannot read {}", out.display()))?;
    ensure!(
        found.is_none() || own.contains(&found),
        "{} already exists, and this run did not write it; move it away to resume the run",
        out.display()
    );
    Ok(found)
}

/// What makes a command the same run, beside the network that it starts from.
#[derive(Serialize, Deserialize)]
pub struct Identity {
    /// Each path as it was given, and in full.
    data: Vec<[String; 2]>,
    /// The flags for the length, the teacher, the player and the validation.
    flags: String,
}

impl Identity {
    pub fn of(config: &FitConfig) -> Identity {
        let names = |path: &PathBuf| {
            let full = path.canonicalize().unwrap_or(path.clone());
            [path, &full].map(|path| path.display().to_string())
        };
        let flags = [
            config.steps.map(|steps| format!(" --steps {steps}")),
            config
                .time
                .map(|time| format!(" --minutes {}", time.as_secs_f64() / 60.0)),
            match &config.imitation {
                Some(imitation) => Some(format!(" {}", imitation.player)),
                None => config
                    .teacher
                    .as_ref()
                    .map(|it| format!(" --teacher ({})", it.shape)),
            },
            (!config.validation.is_empty()).then(|| " --validation".into()),
        ];
        Identity {
            data: config.data.iter().map(names).collect(),
            flags: flags.into_iter().flatten().collect(),
        }
    }

    /// Data may have been added, as it is when a shell's pattern matches more files.
    pub fn continues(&self, earlier: &Identity) -> bool {
        let [given, full] = [0, 1].map(|form| {
            let names = self.data.iter().map(|names| &names[form]);
            names.collect::<HashSet<_>>()
        });
        let is_there = |names: &[String; 2]| given.contains(&names[0]) || full.contains(&names[1]);
        self.flags == earlier.flags && earlier.data.iter().all(is_there)
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        const SHOWN: usize = 3;
        let paths = self.data.iter().take(SHOWN).map(|[given, _]| &**given);
        let more = (self.data.len() > SHOWN).then_some("…");
        let paths: Vec<_> = paths.chain(more).collect();
        write!(out, "--data {}{}", paths.join(" "), self.flags)
    }
}
