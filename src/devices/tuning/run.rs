//! A tuning that outlasts crashes, hangs and interruptions.

use std::fs::{self, File, TryLockError};
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{slice, thread};

use anyhow::ensure;

use crate::backend::{BackendError, Precision};
use crate::devices::trials::child::{self, ChildMessage, ChildRequest, TrialKind};
use crate::devices::trials::supervisor::{ChildOutcome, supervise};
use crate::devices::tuning::{self, CandidateResult, DispatchEntry, TrialLog, TuningEffort};
use crate::devices::{BackendConfig, BackendKind};
use crate::gpu::Device;
use crate::gpu::cache::file_stem;
use crate::gpu::pace::driver_timeout;
use crate::net::{Network, Shape};
use crate::util::cache::cache_folder;
use crate::util::small_file::read_text;
use crate::util::whole_file::WholeFile;

/// lczero keeps its tuning in the working folder, under this name.
const LCZERO_TUNING: &str = "leelaz_opencl_tuning";
const NO_CACHE_FOLDER: &str = "there is no cache folder; set OUZEL_CACHE to one";
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(20);

pub struct TuningJob {
    pub device: Device,
    pub network: Arc<Network>,
    pub precision: Precision,
    pub effort: TuningEffort,
    /// The text of lczero's tuning file, or empty.
    pub lczero_tuning: String,
}

impl TuningJob {
    /// A tuning that the user has asked for: of `config`'s network, or of a random one of `shape`.
    pub fn on_request(
        config: &BackendConfig,
        shape: Option<Shape>,
        effort: TuningEffort,
    ) -> anyhow::Result<TuningJob> {
        ensure!(
            config.backend != BackendKind::Cpu,
            "the CPU backend needs no tuning"
        );
        let any_device = BackendConfig {
            backend: BackendKind::OpenCl,
            ..config.clone()
        };
        let device = any_device.device()?;
        let network = match shape {
            Some(shape) => Arc::new(Network::random(shape, 0)),
            None => {
                let given = config.read_weights()?;
                config
                    .weights_on(slice::from_ref(&device), given.as_ref())?
                    .network
            }
        };
        ensure!(cache_folder().is_some(), NO_CACHE_FOLDER);
        Ok(TuningJob {
            effort,
            lczero_tuning: read_text(LCZERO_TUNING.as_ref()).unwrap_or_default(),
            ..TuningJob::quick(&device, network, config.precision)
        })
    }
    pub fn quick(device: &Device, network: Arc<Network>, precision: Precision) -> TuningJob {
        TuningJob {
            device: device.clone(),
            network,
            precision,
            effort: TuningEffort::Quick,
            lczero_tuning: String::new(),
        }
    }
}

pub enum TuningProgress<'a> {
    /// Another process is tuning this device, and would spoil the timings.
    Waiting,
    /// `known` of the candidates were tried before.
    Began { candidates: usize, known: usize },
    /// Comes for the known candidates too.
    Tried(&'a CandidateResult),
}

pub struct TuningResult {
    /// The fastest of each family at each batch size.
    pub entries: Vec<DispatchEntry>,
    pub saved: Result<PathBuf, BackendError>,
}

/// Whether a tuning is lacking, and could be made in a child and stored.
pub fn wants_tuning(device: &Device, network: &Network, precision: Precision) -> bool {
    let is_lacking = |folder: PathBuf| {
        !tuning::is_tuned(device, &network.shape(), precision)
            && fs::create_dir_all(&folder).is_ok()
            && WholeFile::create_in(&folder).is_ok()
    };
    child::is_enabled() && !tuning::has_profile(device) && cache_folder().is_some_and(is_lacking)
}

/// Tries the candidates that an earlier call has left, and stores the fastest. `None` if it was
/// stopped. Where there can be no child the trials run here, and stop only between candidates.
pub fn tune(
    job: &TuningJob,
    stop: &AtomicBool,
    mut progress: impl FnMut(TuningProgress),
) -> Result<Option<TuningResult>, BackendError> {
    let (device, shape) = (&job.device, job.network.shape());
    let ControlFlow::Continue(_turn) =
        take_turn(device, stop, || progress(TuningProgress::Waiting))
    else {
        return Ok(None);
    };
    let mut log = TrialLog::open(device, &job.network);
    let candidates = tuning::candidates(
        device,
        &shape,
        job.precision,
        job.effort,
        &job.lczero_tuning,
    );
    let mut trials: Vec<_> = candidates
        .iter()
        .flat_map(|&kernels| log.trial(kernels))
        .collect();
    progress(TuningProgress::Began {
        candidates: candidates.len(),
        known: trials.len(),
    });
    trials
        .iter()
        .for_each(|trial| progress(TuningProgress::Tried(trial)));

    while trials.len() < candidates.len() {
        let mut left = candidates.clone();
        left.retain(|&kernels| trials.iter().all(|trial| trial.kernels != kernels));
        let request =
            ChildRequest::trials(device, &job.network, &left, TrialKind::Time(job.effort));
        let mut conclude = |log: &TrialLog, index: usize| {
            let trial = log.trial(left[index]).expect("it has just been noted");
            progress(TuningProgress::Tried(trials.push_mut(trial)));
        };
        let mut suspect = None;
        let outcome = run(request, stop, |report| match report {
            ChildMessage::Trying(index) => suspect = Some(index),
            ChildMessage::Tried(index, timings) => {
                log.note_timings(left[index], timings);
                conclude(&log, index);
                suspect = None;
            }
            _ => {}
        });
        match outcome {
            ChildOutcome::Finished => {}
            ChildOutcome::Stopped => return Ok(None),
            ChildOutcome::Failed(cause) | ChildOutcome::Killed(cause) => return Err(cause),
            ChildOutcome::Crashed(crash) => {
                let index = suspect.ok_or_else(|| crash.while_opening(device))?;
                log.note_broken(left[index], crash.to_string());
                conclude(&log, index);
            }
        }
    }

    let tuned = tuning::winners(device, &trials).map(|entries| TuningResult {
        saved: cache_folder()
            .ok_or_else(|| BackendError(NO_CACHE_FOLDER.into()))
            .and_then(|folder| tuning::save(&folder, device, &shape, job.precision, &entries)),
        entries,
    });
    log.end_tuning();
    tuned.map(Some)
}

/// In a child if there can be one.
fn run(
    request: ChildRequest,
    stop: &AtomicBool,
    mut on_report: impl FnMut(ChildMessage),
) -> ChildOutcome {
    if let Some(outcome) = supervise(&request, driver_timeout(), stop, &mut on_report) {
        return outcome;
    }
    let mut outcome = ChildOutcome::Finished;
    let result = request.execute(|report| {
        match report {
            ChildMessage::Stalled => outcome = ChildOutcome::stalled(),
            ChildMessage::Trying(_) if stop.load(Ordering::Relaxed) => {
                outcome = ChildOutcome::Stopped;
                return ControlFlow::Break(());
            }
            report => on_report(report),
        }
        ControlFlow::Continue(())
    });
    result.map_or_else(ChildOutcome::Failed, |()| outcome)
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
    let file = cache_folder().and_then(create);
    let mut waiting = Some(waiting);
    while !stop.load(Ordering::Relaxed) {
        let Some(Err(TryLockError::WouldBlock)) = file.as_ref().map(File::try_lock) else {
            return ControlFlow::Continue(file);
        };
        if let Some(waiting) = waiting.take() {
            waiting();
        }
        thread::sleep(LOCK_POLL_INTERVAL);
    }
    ControlFlow::Break(())
}
