//! What trials have shown of each candidate, kept from one process to the next.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use serde::{Deserialize, Serialize};

use super::{CandidateResult, DispatchEntry};
use crate::backend::BackendError;
use crate::backend::opencl::Rejection;
use crate::backend::opencl::variant::{Family, Variant};
use crate::gpu::Device;
use crate::gpu::cache::{KERNELS_DIGEST, file_stem};
use crate::net::Network;
use crate::util::cache::{cache_folder, write_cached};
use crate::util::small_file;
use crate::util::sync::lock;

const MAX_FILE_BYTES: u64 = 4 << 20;

/// Microseconds by batch size, or why there are none.
pub type Timings = Result<Vec<(usize, u64)>, String>;

/// Each is keyed by a candidate's name.
#[derive(Debug, Default, Deserialize, Serialize)]
pub struct TrialRecords {
    /// They may fail, but they take no process with them.
    harmless: BTreeSet<String>,
    /// They crashed or hung, in this way.
    broken: BTreeMap<String, String>,
    /// Kernels for matrix units that failed their last tuning, in this way. They would come before
    /// that tuning's own, and the check at a start is the shorter one.
    #[serde(default)]
    rejected: BTreeMap<String, String>,
    /// The progress of a tuning that has not ended.
    timed: BTreeMap<String, Timings>,
}

/// The records for one device, driver, architecture and source of the kernels. A damaged file
/// counts as empty, and without a file that can be written they last as long as the [`Device`].
pub struct TrialLog {
    path: Option<PathBuf>,
    records: Arc<Mutex<TrialRecords>>,
    /// Why the last change is not on the disk.
    pub unsaved: Option<BackendError>,
}

impl TrialLog {
    pub fn open(device: &Device, network: &Network) -> TrialLog {
        let shape = network.shape();
        let subject = format!("{shape:?} {} {KERNELS_DIGEST}", network.parameters());
        let key = crc32fast::hash(subject.as_bytes());
        let name = format!("{}-{shape}-{key:08x}.json", file_stem(device));
        let path = cache_folder().map(|folder| folder.join("trials").join(&name));
        let mut all = lock(&device.unsaved);
        let fresh = || Arc::new(Mutex::new(TrialRecords::default())) as _;
        let records = all.entry(name).or_insert_with(fresh).clone().downcast();
        TrialLog::at(path, records.expect("only trial records are kept there"))
    }

    pub(super) fn at(path: Option<PathBuf>, records: Arc<Mutex<TrialRecords>>) -> TrialLog {
        let log = TrialLog {
            path,
            records,
            unsaved: None,
        };
        drop(log.with_file());
        log
    }

    fn records(&self) -> MutexGuard<'_, TrialRecords> {
        lock(&self.records)
    }

    /// The records, with those that other processes have stored meanwhile.
    fn with_file(&self) -> MutexGuard<'_, TrialRecords> {
        let mut records = self.records();
        let bytes = self
            .path
            .as_ref()
            .map(|path| small_file::read(path, MAX_FILE_BYTES));
        let stored = bytes.and_then(|bytes| serde_json::from_slice(&bytes.ok()?).ok());
        let stored: TrialRecords = stored.unwrap_or_default();
        records.harmless.extend(stored.harmless);
        records.broken.extend(stored.broken);
        records.rejected.extend(stored.rejected);
        records.timed.extend(stored.timed);
        records
    }

    fn change(&mut self, change: impl FnOnce(&mut TrialRecords)) {
        let mut records = self.with_file();
        change(&mut records);
        let bytes = serde_json::to_vec_pretty(&*records).expect("its keys are text");
        let unsaved = self
            .path
            .as_ref()
            .and_then(|path| write_cached(path, &bytes).err());
        drop(records);
        self.unsaved = unsaved;
    }

    pub fn is_harmless(&self, kernels: Variant) -> bool {
        self.records().harmless.contains(&kernels.to_string())
    }

    /// What must not play: the broken kernels and the rejected ones.
    pub fn avoided(&self) -> Vec<Rejection> {
        let records = self.records();
        let all = rejections(&records.rejected).chain(rejections(&records.broken));
        all.collect()
    }

    /// What a tuning needs to know of a candidate, if that has been found.
    pub fn trial(&self, kernels: Variant) -> Option<CandidateResult> {
        let records = self.records();
        let mut broken = rejections(&records.broken);
        let entry = |&(batch, time)| DispatchEntry {
            batch,
            kernels,
            microseconds: Some(time),
        };
        let outcome = match broken.find(|(known, _)| *known == kernels) {
            Some((_, cause)) => Err(cause),
            None => match records.timed.get(&kernels.to_string())? {
                Ok(times) => Ok(times
                    .iter()
                    .map(entry)
                    .filter(DispatchEntry::is_sane)
                    .collect()),
                Err(cause) => Err(BackendError(cause.clone())),
            },
        };
        Some(CandidateResult { kernels, outcome })
    }

    pub fn note_harmless(&mut self, kernels: Variant) {
        self.change(|records| records.harmless.extend([kernels.to_string()]));
    }

    pub fn note_broken(&mut self, kernels: Variant, cause: String) {
        self.change(|records| records.broken.extend([(kernels.to_string(), cause)]));
    }

    pub fn note_timings(&mut self, kernels: Variant, timings: Timings) {
        let name = kernels.to_string();
        let uses_matrix_units = matches!(kernels.family(), Family::TensorCore | Family::Int8);
        self.change(|records| {
            match &timings {
                Err(cause) if uses_matrix_units => {
                    records.rejected.insert(name.clone(), cause.clone())
                }
                _ => records.rejected.remove(&name),
            };
            records.timed.insert(name, timings);
        });
    }

    /// The next tuning measures anew.
    pub fn end_tuning(&mut self) {
        self.change(|records| records.timed.clear());
    }

    pub fn forget_all(&mut self) {
        self.change(|records| *records = TrialRecords::default());
    }

    /// Sets a mark that stays if this process dies before it drops the result. Kernels that were
    /// harmless may have turned fatal under the same driver's name, so a mark that is found means
    /// that they must prove themselves again.
    pub fn begin_opening(&mut self) -> Option<OpeningMarker> {
        let path = self.path.as_ref()?.with_extension("opening");
        // Whoever is alive holds a lock on it.
        if fs::File::open(&path).is_ok_and(|found| found.try_lock().is_ok()) {
            self.change(|records| records.harmless.clear());
        }
        let file = fs::File::options()
            .read(true)
            .append(true)
            .create(true)
            .open(&path)
            .ok()?;
        let _ = file.try_lock_shared();
        Some(OpeningMarker { path, _file: file })
    }
}

fn rejections(causes: &BTreeMap<String, String>) -> impl Iterator<Item = Rejection> {
    causes.iter().filter_map(|(name, cause)| {
        let cause = format!("{cause}; `ouzel tune --afresh` tries again");
        Some((name.parse().ok()?, BackendError(cause)))
    })
}

pub struct OpeningMarker {
    path: PathBuf,
    _file: fs::File,
}

impl Drop for OpeningMarker {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
