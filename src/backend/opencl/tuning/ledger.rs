//! What trials have shown of each candidate, kept from one process to the next.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Entry, Trial};
use crate::backend::BackendError;
use crate::backend::opencl::cache::{self, KERNELS_DIGEST, cache_folder, file_stem};
use crate::backend::opencl::variant::Variant;
use crate::backend::opencl::{Device, Rejection};
use crate::net::Network;

const MAX_FILE_BYTES: u64 = 4 << 20;

/// Microseconds by batch size, or why there are none.
pub type Timings = Result<Vec<(usize, u64)>, String>;

/// Each is keyed by a candidate's name.
#[derive(Default, Deserialize, Serialize)]
struct Findings {
    /// They may fail, but they take no process with them.
    harmless: BTreeSet<String>,
    /// They crashed or hung, in this way.
    broken: BTreeMap<String, String>,
    /// The progress of a tuning that has not ended.
    timed: BTreeMap<String, Timings>,
}

/// The findings for one device, driver, architecture and source of the kernels. A damaged file
/// counts as empty, and without a file that can be written they last as long as this value.
pub struct Ledger {
    path: Option<PathBuf>,
    findings: Findings,
    /// Why the last change is not on the disk.
    pub unsaved: Option<BackendError>,
}

impl Ledger {
    pub fn open(device: &Device, network: &Network) -> Ledger {
        let shape = network.shape();
        let subject = format!("{shape:?} {} {KERNELS_DIGEST}", network.parameters());
        let key = crc32fast::hash(subject.as_bytes());
        let name = format!("{}-{shape}-{key:08x}.json", file_stem(device));
        Ledger::at(cache_folder().map(|folder| folder.join("trials").join(name)))
    }

    pub(super) fn at(path: Option<PathBuf>) -> Ledger {
        let mut ledger = Ledger {
            path,
            findings: Findings::default(),
            unsaved: None,
        };
        ledger.merge_file();
        ledger
    }

    fn merge_file(&mut self) {
        let bytes = self
            .path
            .as_ref()
            .map(|path| cache::read(path, MAX_FILE_BYTES));
        let stored = bytes.and_then(|bytes| serde_json::from_slice(&bytes.ok()?).ok());
        let stored: Findings = stored.unwrap_or_default();
        self.findings.harmless.extend(stored.harmless);
        self.findings.broken.extend(stored.broken);
        self.findings.timed.extend(stored.timed);
    }

    /// Keeps what other processes have added meanwhile.
    fn change(&mut self, change: impl FnOnce(&mut Findings)) {
        self.merge_file();
        change(&mut self.findings);
        let bytes = serde_json::to_vec_pretty(&self.findings).expect("its keys are text");
        self.unsaved = (self.path.as_ref()).and_then(|path| cache::write(path, &bytes).err());
    }

    pub fn is_harmless(&self, kernels: Variant) -> bool {
        self.findings.harmless.contains(&kernels.to_string())
    }

    pub fn broken(&self) -> Vec<Rejection> {
        let rejection = |(name, cause): (&String, &String)| {
            let advice = "`ouzel tune --afresh` tries again";
            Some((
                name.parse().ok()?,
                BackendError(format!("{cause}; {advice}")),
            ))
        };
        self.findings.broken.iter().filter_map(rejection).collect()
    }

    /// What a tuning needs to know of a candidate, if that has been found.
    pub fn trial(&self, kernels: Variant) -> Option<Trial> {
        let mut broken = self.broken().into_iter();
        let entry = |&(batch, time)| Entry {
            batch,
            kernels,
            microseconds: Some(time),
        };
        let outcome = match broken.find(|(known, _)| *known == kernels) {
            Some((_, cause)) => Err(cause),
            None => match self.findings.timed.get(&kernels.to_string())? {
                Ok(times) => Ok(times.iter().map(entry).filter(Entry::is_sane).collect()),
                Err(cause) => Err(BackendError(cause.clone())),
            },
        };
        Some(Trial { kernels, outcome })
    }

    pub fn note_harmless(&mut self, kernels: Variant) {
        self.change(|findings| findings.harmless.extend([kernels.to_string()]));
    }

    pub fn note_broken(&mut self, kernels: Variant, cause: String) {
        self.change(|findings| findings.broken.extend([(kernels.to_string(), cause)]));
    }

    pub fn note_timings(&mut self, kernels: Variant, timings: Timings) {
        self.change(|findings| findings.timed.extend([(kernels.to_string(), timings)]));
    }

    /// The next tuning measures anew.
    pub fn end_tuning(&mut self) {
        self.change(|findings| findings.timed.clear());
    }

    pub fn forget_all(&mut self) {
        self.change(|findings| *findings = Findings::default());
    }

    /// Sets a mark that stays if this process dies before it drops the result. Kernels that were
    /// harmless may have turned fatal under the same driver's name, so a mark that is found means
    /// that they must prove themselves again.
    pub fn begin_opening(&mut self) -> Mark {
        let path = self
            .path
            .as_ref()
            .map(|path| path.with_extension("opening"));
        if let Some(path) = &path {
            if path.exists() {
                self.change(|findings| findings.harmless.clear());
            }
            let _ = fs::File::create(path);
        }
        Mark(path)
    }
}

pub struct Mark(Option<PathBuf>);

impl Drop for Mark {
    fn drop(&mut self) {
        let _ = self.0.as_ref().map(fs::remove_file);
    }
}
