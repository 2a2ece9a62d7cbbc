//! What trials have shown of each candidate, kept from one process to the next.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use serde::{Deserialize, Serialize};

use super::{Entry, Trial};
use crate::backend::BackendError;
use crate::backend::opencl::Rejection;
use crate::backend::opencl::variant::Variant;
use crate::gpu::Device;
use crate::gpu::cache::{KERNELS_DIGEST, cache_folder, file_stem, write_cached};
use crate::net::Network;
use crate::util::small_file;

const MAX_FILE_BYTES: u64 = 4 << 20;

/// Microseconds by batch size, or why there are none.
pub type Timings = Result<Vec<(usize, u64)>, String>;

/// Each is keyed by a candidate's name.
#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Findings {
    /// They may fail, but they take no process with them.
    harmless: BTreeSet<String>,
    /// They crashed or hung, in this way.
    broken: BTreeMap<String, String>,
    /// The progress of a tuning that has not ended.
    timed: BTreeMap<String, Timings>,
}

/// The findings for one device, driver, architecture and source of the kernels. A damaged file
/// counts as empty, and without a file that can be written they last as long as the [`Device`].
pub struct Ledger {
    path: Option<PathBuf>,
    findings: Arc<Mutex<Findings>>,
    /// Why the last change is not on the disk.
    pub unsaved: Option<BackendError>,
}

impl Ledger {
    pub fn open(device: &Device, network: &Network) -> Ledger {
        let shape = network.shape();
        let subject = format!("{shape:?} {} {KERNELS_DIGEST}", network.parameters());
        let key = crc32fast::hash(subject.as_bytes());
        let name = format!("{}-{shape}-{key:08x}.json", file_stem(device));
        let path = cache_folder().map(|folder| folder.join("trials").join(&name));
        let mut all = device.unsaved.lock().expect("no holder panics");
        let fresh = || Arc::new(Mutex::new(Findings::default())) as _;
        let findings = all.entry(name).or_insert_with(fresh).clone().downcast();
        Ledger::at(path, findings.expect("only ledgers are kept there"))
    }

    pub(super) fn at(path: Option<PathBuf>, findings: Arc<Mutex<Findings>>) -> Ledger {
        let ledger = Ledger {
            path,
            findings,
            unsaved: None,
        };
        drop(ledger.with_file());
        ledger
    }

    fn findings(&self) -> MutexGuard<'_, Findings> {
        self.findings.lock().expect("no holder panics")
    }

    /// The findings, with those that other processes have stored meanwhile.
    fn with_file(&self) -> MutexGuard<'_, Findings> {
        let mut findings = self.findings();
        let bytes = self
            .path
            .as_ref()
            .map(|path| small_file::read(path, MAX_FILE_BYTES));
        let stored = bytes.and_then(|bytes| serde_json::from_slice(&bytes.ok()?).ok());
        let stored: Findings = stored.unwrap_or_default();
        findings.harmless.extend(stored.harmless);
        findings.broken.extend(stored.broken);
        findings.timed.extend(stored.timed);
        findings
    }

    fn change(&mut self, change: impl FnOnce(&mut Findings)) {
        let mut findings = self.with_file();
        change(&mut findings);
        let bytes = serde_json::to_vec_pretty(&*findings).expect("its keys are text");
        let unsaved = (self.path.as_ref()).and_then(|path| write_cached(path, &bytes).err());
        drop(findings);
        self.unsaved = unsaved;
    }

    pub fn is_harmless(&self, kernels: Variant) -> bool {
        self.findings().harmless.contains(&kernels.to_string())
    }

    pub fn broken(&self) -> Vec<Rejection> {
        let rejection = |(name, cause): (&String, &String)| {
            let advice = "`ouzel tune --afresh` tries again";
            Some((
                name.parse().ok()?,
                BackendError(format!("{cause}; {advice}")),
            ))
        };
        self.findings()
            .broken
            .iter()
            .filter_map(rejection)
            .collect()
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
            None => match self.findings().timed.get(&kernels.to_string())? {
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
    pub fn begin_opening(&mut self) -> Option<Mark> {
        let path = self.path.as_ref()?.with_extension("opening");
        // Whoever is alive holds a lock on it.
        if fs::File::open(&path).is_ok_and(|found| found.try_lock().is_ok()) {
            self.change(|findings| findings.harmless.clear());
        }
        let file = fs::File::options()
            .read(true)
            .append(true)
            .create(true)
            .open(&path)
            .ok()?;
        let _ = file.try_lock_shared();
        Some(Mark { path, _file: file })
    }
}

pub struct Mark {
    path: PathBuf,
    _file: fs::File,
}

impl Drop for Mark {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
