//! A tuning that outlasts crashes, hangs and interruptions.

use std::fs::{self, File, TryLockError};
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use crate::backend::{BackendError, Precision};
use crate::devices::trials::child::{self, Order, Report, Task};
use crate::devices::trials::supervisor::{Ending, supervise};
use crate::devices::tuning::{self, Effort, Entry, Ledger, Trial};
use crate::gpu::Device;
use crate::gpu::cache::{cache_folder, file_stem};
use crate::gpu::pace::driver_timeout;
use crate::net::Network;
use crate::util::whole_file::WholeFile;

const LOCK_GLANCE: Duration = Duration::from_millis(20);

pub struct Tuning {
    pub device: Device,
    pub network: Arc<Network>,
    pub precision: Precision,
    pub effort: Effort,
    /// The text of lczero's tuning file, or empty.
    pub lczero_tuning: String,
}

impl Tuning {
    pub fn quick(device: &Device, network: Arc<Network>, precision: Precision) -> Tuning {
        Tuning {
            device: device.clone(),
            network,
            precision,
            effort: Effort::Quick,
            lczero_tuning: String::new(),
        }
    }
}

pub enum Progress<'a> {
    /// Another process is tuning this device, and would spoil the timings.
    Waiting,
    /// `known` of the candidates were tried before.
    Began { candidates: usize, known: usize },
    /// Comes for the known candidates too.
    Tried(&'a Trial),
}

pub struct Tuned {
    /// The fastest of each family at each batch size.
    pub entries: Vec<Entry>,
    pub saved: Result<PathBuf, BackendError>,
}

/// Whether a tuning is lacking, and could be made in a child and stored.
pub fn wants_tuning(device: &Device, network: &Network) -> bool {
    let is_lacking = |folder: PathBuf| {
        !tuning::is_tuned(&folder, device, &network.shape())
            && fs::create_dir_all(&folder).is_ok()
            && WholeFile::create_in(&folder).is_ok()
    };
    child::is_enabled() && !tuning::has_profile(device) && cache_folder().is_some_and(is_lacking)
}

/// Tries the candidates that an earlier call has left, and stores the fastest. `None` if it was
/// stopped. Where there can be no child the trials run here, and stop only between candidates.
pub fn tune(
    job: &Tuning,
    stop: &AtomicBool,
    mut progress: impl FnMut(Progress),
) -> Result<Option<Tuned>, BackendError> {
    let (device, shape) = (&job.device, job.network.shape());
    let ControlFlow::Continue(_turn) = take_turn(device, stop, || progress(Progress::Waiting))
    else {
        return Ok(None);
    };
    let mut ledger = Ledger::open(device, &job.network);
    let candidates = tuning::candidates(
        device,
        &shape,
        job.precision,
        job.effort,
        &job.lczero_tuning,
    );
    let mut trials: Vec<_> = candidates
        .iter()
        .flat_map(|&kernels| ledger.trial(kernels))
        .collect();
    progress(Progress::Began {
        candidates: candidates.len(),
        known: trials.len(),
    });
    trials
        .iter()
        .for_each(|trial| progress(Progress::Tried(trial)));

    while trials.len() < candidates.len() {
        let mut left = candidates.clone();
        left.retain(|&kernels| trials.iter().all(|trial| trial.kernels != kernels));
        let order = Order::trials(device, &job.network, &left, Task::Time(job.effort));
        let mut conclude = |ledger: &Ledger, index: usize| {
            let trial = ledger.trial(left[index]).expect("it has just been noted");
            progress(Progress::Tried(trials.push_mut(trial)));
        };
        let mut suspect = None;
        let ending = run(order, stop, |report| match report {
            Report::Trying(index) => suspect = Some(index),
            Report::Tried(index, timings) => {
                ledger.note_timings(left[index], timings);
                conclude(&ledger, index);
                suspect = None;
            }
            _ => {}
        });
        match ending {
            Ending::Finished => {}
            Ending::Stopped => return Ok(None),
            Ending::Failed(cause) | Ending::Killed(cause) => return Err(cause),
            Ending::Died(death) => {
                let index = suspect.ok_or_else(|| death.while_opening(device))?;
                ledger.note_broken(left[index], death.to_string());
                conclude(&ledger, index);
            }
        }
    }

    let tuned = tuning::winners(device, &trials).map(|entries| Tuned {
        saved: cache_folder()
            .ok_or_else(|| BackendError("there is no cache folder; set OUZEL_CACHE to one".into()))
            .and_then(|folder| tuning::save(&folder, device, &shape, &entries)),
        entries,
    });
    ledger.end_tuning();
    tuned.map(Some)
}

/// In a child if there can be one.
fn run(order: Order, stop: &AtomicBool, mut on_report: impl FnMut(Report)) -> Ending {
    if let Some(ending) = supervise(&order, driver_timeout(), stop, &mut on_report) {
        return ending;
    }
    let mut ending = Ending::Finished;
    let outcome = order.carry_out(|report| {
        match report {
            Report::Stalled => ending = Ending::stalled(),
            Report::Trying(_) if stop.load(Ordering::Relaxed) => {
                ending = Ending::Stopped;
                return ControlFlow::Break(());
            }
            report => on_report(report),
        }
        ControlFlow::Continue(())
    });
    outcome.map_or_else(Ending::Failed, |()| ending)
}

/// Waits until no other process tunes the device. Without a file to lock, it just goes on.
fn take_turn(
    device: &Device,
    stop: &AtomicBool,
    waiting: impl FnOnce(),
) -> ControlFlow<(), Option<File>> {
    let create = |folder: PathBuf| {
        let folder = folder.join("trials");
        fs::create_dir_all(&folder).ok()?;
        File::create(folder.join(file_stem(device) + ".lock")).ok()
    };
    let (file, mut waiting) = (cache_folder().and_then(create), Some(waiting));
    while !stop.load(Ordering::Relaxed) {
        let Some(Err(TryLockError::WouldBlock)) = file.as_ref().map(File::try_lock) else {
            return ControlFlow::Continue(file);
        };
        if let Some(waiting) = waiting.take() {
            waiting();
        }
        thread::sleep(LOCK_GLANCE);
    }
    ControlFlow::Break(())
}
