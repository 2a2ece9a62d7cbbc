//! The child's side: it reads one request on standard input, and reports on standard output.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::ops::ControlFlow;
use std::sync::{Arc, OnceLock};
use std::thread;

use serde::{Deserialize, Serialize};

use crate::backend::cpu::CpuBackend;
use crate::backend::opencl::variant::Variant;
use crate::backend::{BackendError, KnownAnswers};
use crate::devices::tuning::{Timings, Tuner, TuningEffort};
use crate::eval::sample_batch;
use crate::gpu::{self, Device, DeviceLimits};
use crate::net::Network;

/// The one argument that makes the program a child.
pub const FLAG: &str = "--driver-trials";

/// Tells a report from a driver's noise.
pub const PREFIX: &str = "@ouzel ";

/// Primes, so that the repeated positions fall differently in every tile. The CPU takes long over
/// a large network.
const PROBE_POSITIONS: usize = 37;
const FEW_PROBE_POSITIONS: usize = 5;
const LARGE_NETWORK: usize = 15_000_000;

/// Carries out a trial of training, which this layer knows only as JSON. It calls the last
/// argument between its slow stages.
pub type TrainingTrialRunner = fn(&str, &Device, &mut dyn FnMut()) -> Result<(), String>;

/// Set once children may be started.
static TRAINING_TRIAL_RUNNER: OnceLock<TrainingTrialRunner> = OnceLock::new();

/// Lets Ouzel start this program again, to try OpenCL drivers where a crash does no harm. A program
/// that does not call it is never started again.
pub fn enable_child_processes(runner: TrainingTrialRunner) {
    TRAINING_TRIAL_RUNNER.get_or_init(|| runner);
}

/// If these are a child's arguments, does its work and never returns. The first is the program's name.
pub fn serve_if_asked(args: impl IntoIterator<Item = OsString>) {
    if args.into_iter().skip(1).eq([FLAG]) {
        serve();
    }
}

pub fn is_enabled() -> bool {
    TRAINING_TRIAL_RUNNER.get().is_some()
}

#[derive(Clone, Deserialize, Serialize)]
pub enum ChildRequest {
    List,
    Try(Box<KernelTrials>),
    /// For the [`TrainingTrialRunner`].
    Train(DeviceName, String),
}

/// How a child finds the parent's device.
#[derive(Clone, Deserialize, Serialize)]
pub struct DeviceName {
    index: usize,
    name: String,
    /// As the user's settings have left them.
    limits: DeviceLimits,
}

impl DeviceName {
    pub fn of(device: &Device) -> DeviceName {
        DeviceName {
            index: device.index,
            name: device.name.clone(),
            limits: device.limits.clone(),
        }
    }

    fn find(self, devices: Vec<Device>) -> Result<Device, BackendError> {
        let is_meant = |device: &Device| device.index == self.index && device.name == self.name;
        let device = devices.into_iter().find(is_meant);
        let mut device = device.ok_or_else(|| BackendError(format!("{} is gone", self.name)))?;
        device.limits = self.limits;
        Ok(device)
    }
}

#[derive(Clone, Deserialize, Serialize)]
pub struct KernelTrials {
    device: DeviceName,
    #[serde(with = "shared")]
    network: Arc<Network>,
    candidates: Vec<String>,
    kind: TrialKind,
}

/// A large network is not copied to be sent.
mod shared {
    use serde::{Deserializer, Serializer};

    use super::*;

    pub fn serialize<S: Serializer>(network: &Network, to: S) -> Result<S::Ok, S::Error> {
        network.serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Arc<Network>, D::Error> {
        Network::deserialize(from).map(Arc::new)
    }
}

#[derive(Clone, Copy, Deserialize, Serialize)]
pub enum TrialKind {
    /// Only to see that the process survives.
    Run,
    Time(TuningEffort),
}

/// Each restarts the deadline. Candidates go by their index in the request.
#[derive(Deserialize, Serialize)]
pub enum ChildMessage {
    Alive,
    Trying(usize),
    Tried(usize, Timings),
    /// The candidate's batch never came back.
    Stalled,
    Ended(Result<(), String>),
}

impl ChildRequest {
    pub fn trials(
        device: &Device,
        network: &Arc<Network>,
        candidates: &[Variant],
        kind: TrialKind,
    ) -> ChildRequest {
        ChildRequest::Try(Box::new(KernelTrials {
            device: DeviceName::of(device),
            network: network.clone(),
            candidates: candidates.iter().map(Variant::to_string).collect(),
            kind,
        }))
    }

    /// Goes on to the next candidate as long as `report` lets it.
    pub fn execute(
        self,
        mut report: impl FnMut(ChildMessage) -> ControlFlow<()>,
    ) -> Result<(), BackendError> {
        let devices = gpu::devices();
        let trials = match self {
            ChildRequest::List => return Ok(()),
            ChildRequest::Try(trials) => trials,
            ChildRequest::Train(device, trial) => {
                let device = device.find(devices?)?;
                let run = TRAINING_TRIAL_RUNNER
                    .get()
                    .expect("only a child gets this request");
                let outcome = run(&trial, &device, &mut || _ = report(ChildMessage::Alive));
                if device.session()?.has_stalled() {
                    let _ = report(ChildMessage::Stalled);
                }
                return outcome.map_err(BackendError);
            }
        };
        let device = trials.device.find(devices?)?;
        let candidates = trials.candidates.iter().map(|name| name.parse());
        let candidates: Vec<Variant> =
            candidates.collect::<Result<_, _>>().map_err(BackendError)?;
        let network = trials.network;
        let mut tuner = Tuner::new(&device, network.clone())?;
        let _ = report(ChildMessage::Alive);
        let timing = match trials.kind {
            TrialKind::Run => None,
            TrialKind::Time(effort) => Some((known(network.clone())?, effort)),
        };
        for (index, &kernels) in candidates.iter().enumerate() {
            if report(ChildMessage::Trying(index)).is_break() {
                break;
            }
            let timings = match &timing {
                Some((known, effort)) => {
                    tuner.measure(kernels, known, *effort, || _ = report(ChildMessage::Alive))
                }
                None => tuner.run(kernels).map(|()| Vec::new()),
            };
            if tuner.has_stalled() {
                let _ = report(ChildMessage::Stalled);
                break;
            }
            let is_lost = timings.is_err() && !tuner.is_alive();
            let _ = report(ChildMessage::Tried(index, timings.map_err(|error| error.0)));
            if is_lost {
                tuner = Tuner::new(&device.reopened(), network.clone())?;
            }
        }
        Ok(())
    }
}

fn known(network: Arc<Network>) -> Result<KnownAnswers, BackendError> {
    let positions = match network.parameters() {
        ..LARGE_NETWORK => PROBE_POSITIONS,
        _ => FEW_PROBE_POSITIONS,
    };
    KnownAnswers::new(
        sample_batch(network.format, positions),
        &CpuBackend::new(network),
    )
}

fn serve() -> ! {
    system::crash_silently();
    let request = read_request().unwrap_or_else(|| system::exit_at_once());
    // The input ends when the parent does, however that happens.
    thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        system::exit_at_once()
    });
    let send = |report: ChildMessage| {
        let report = serde_json::to_string(&report).expect("it holds only text and numbers");
        // A driver may have left a line unfinished.
        let _ = io::stdout().write_all(format!("\n{PREFIX}{report}\n").as_bytes());
        ControlFlow::Continue(())
    };
    let _ = send(ChildMessage::Ended(
        request.execute(send).map_err(|error| error.0),
    ));
    system::exit_at_once()
}

/// The request follows its length.
pub fn write_request(request: &ChildRequest, to: impl Write) -> postcard::Result<()> {
    let length = postcard::experimental::serialized_size(request)? as u64;
    postcard::to_io(&(length.to_le_bytes(), request), io::BufWriter::new(to)).map(drop)
}

fn read_request() -> Option<ChildRequest> {
    let mut length = [0; 8];
    let mut bytes = Vec::new();
    io::stdin().read_exact(&mut length).ok()?;
    let mut request = io::stdin().take(u64::from_le_bytes(length));
    request.read_to_end(&mut bytes).ok()?;
    postcard::from_bytes(&bytes).ok()
}

#[cfg(not(windows))]
mod system {
    // SAFETY: this is the C library's signature, and any status is valid.
    unsafe extern "C" {
        safe fn _exit(status: std::ffi::c_int) -> !;
    }

    pub fn crash_silently() {}

    /// An ordinary exit runs the driver's handlers, which wait for its stuck threads.
    pub fn exit_at_once() -> ! {
        _exit(0)
    }
}

#[cfg(windows)]
mod system {
    // SAFETY: these are the system's signatures, and a wrong mode or handle is only refused.
    #[link(name = "kernel32")]
    unsafe extern "system" {
        safe fn SetErrorMode(mode: u32) -> u32;
        safe fn GetCurrentProcess() -> isize;
        safe fn TerminateProcess(process: isize, status: u32) -> i32;
    }

    /// Without the dialogue that would keep a crashed process waiting for a click.
    pub fn crash_silently() {
        const NO_ERROR_BOXES: u32 = 0x3;
        SetErrorMode(NO_ERROR_BOXES);
    }

    /// An ordinary exit runs the driver's handlers, which wait for its stuck threads.
    pub fn exit_at_once() -> ! {
        TerminateProcess(GetCurrentProcess(), 0);
        std::process::abort()
    }
}
