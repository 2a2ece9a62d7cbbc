//! Lets a child process take the risks of a driver: listing its devices, and building, running and
//! timing kernels for the first time.

pub(super) mod child;
pub(super) mod supervisor;
#[cfg(feature = "cli")]
mod training;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use child::{ChildMessage, ChildRequest, TrialKind};
pub use child::{enable_child_processes, serve_if_asked};
use supervisor::{ChildOutcome, supervise};
#[cfg(feature = "cli")]
pub use training::try_training;

use super::checked::Accelerator;
use super::cores;
use super::tuning::TrialLog;
use super::tuning::kernels::{self, KernelChecks};
use crate::backend::opencl::Rejection;
use crate::backend::opencl::variant::Variant;
use crate::backend::{Backend, BackendError, KnownAnswers, Precision};
use crate::gpu::Device;
use crate::gpu::cache::ProgramCache;
use crate::gpu::pace::driver_timeout;
use crate::net::Network;
use crate::util::sync::parallel_map;

/// A driver that takes longer to list its devices is stuck.
const LISTING_TIMEOUT: Duration = Duration::from_secs(20);

/// Fails if a driver crashes or hangs while it lists its devices. A process loads its drivers
/// once, so the first answer stands.
pub fn list_devices_safely() -> Result<(), BackendError> {
    static ANSWER: OnceLock<Result<(), BackendError>> = OnceLock::new();
    let ask = || {
        let timeout = driver_timeout().min(LISTING_TIMEOUT);
        match supervise(
            &ChildRequest::List,
            timeout,
            &AtomicBool::new(false),
            |_| (),
        ) {
            Some(ChildOutcome::Crashed(crash)) => Err(BackendError(format!(
                "{crash} while listing the OpenCL devices"
            ))),
            _ => Ok(()),
        }
    };
    ANSWER.get_or_init(ask).clone()
}

impl Accelerator for Device {
    fn name(&self) -> String {
        format!("device {} ({})", self.index, self.name)
    }

    /// Uses only kernels that have run in a child, now or at an earlier start.
    fn load(
        &self,
        network: &Arc<Network>,
        precision: Precision,
        known: &KnownAnswers,
        warnings: &mut Vec<String>,
    ) -> Result<Arc<dyn Backend>, BackendError> {
        let mut log = TrialLog::open(self, network);
        let _marker = log.begin_opening();
        let mut screening = Screening {
            device: self,
            network,
            suspect_binaries: ProgramCache::of(self),
            log,
        };
        let checks = KernelChecks {
            known,
            broken: screening.log.avoided(),
            screen: &mut |variants| screening.screen(variants),
        };
        let opened = kernels::open(self, network.clone(), precision, checks, warnings);
        warnings.extend(screening.log.unsaved.map(|error| error.to_string()));
        Ok(Arc::new(opened?))
    }

    fn reopened(&self) -> Arc<dyn Accelerator> {
        Arc::new(Device::reopened(self))
    }
}

/// Keeps kernels that crash or hang the driver away from this process.
struct Screening<'a> {
    device: &'a Device,
    network: &'a Arc<Network>,
    /// The cached programs, which take the blame for the first crash.
    suspect_binaries: Option<ProgramCache>,
    log: TrialLog,
}

/// What came of one child's variants.
struct ChildRun {
    survived: Vec<Variant>,
    last_begun: Option<Variant>,
    outcome: Option<ChildOutcome>,
}

impl Screening<'_> {
    /// Tries the variants that the log does not know, and names one that broke the driver.
    fn screen(&mut self, variants: &[Variant]) -> Result<Option<Rejection>, BackendError> {
        loop {
            let mut unknown = variants.to_vec();
            unknown.retain(|&kernels| !self.log.is_harmless(kernels));
            let mut first_crash = None;
            for run in self.run_children(&unknown) {
                for kernels in run.survived {
                    self.log.note_harmless(kernels);
                }
                match run.outcome {
                    Some(ChildOutcome::Killed(cause)) => return Err(cause),
                    Some(ChildOutcome::Crashed(crash)) => {
                        first_crash.get_or_insert((run.last_begun, crash));
                    }
                    // A child that cannot reach the device is no reason to do without it.
                    _ => {}
                }
            }
            let Some((suspect, crash)) = first_crash else {
                return Ok(None);
            };
            let kernels = suspect.ok_or_else(|| crash.while_opening(self.device))?;
            let mut discard_binaries =
                || self.suspect_binaries.take().is_some_and(|it| it.discard());
            if crash.hung || !discard_binaries() {
                self.log.note_broken(kernels, crash.to_string());
                return Ok(Some((kernels, BackendError(crash.to_string()))));
            }
        }
    }

    /// The children do the compiling, and leave the programs in the cache. NVIDIA's compiler takes
    /// seconds over a fused tower, so there each variant gets a child and a core of its own.
    fn run_children(&self, variants: &[Variant]) -> Vec<ChildRun> {
        let run = |variants: &[Variant]| {
            let request = ChildRequest::trials(self.device, self.network, variants, TrialKind::Run);
            let mut survived = Vec::new();
            let mut last_begun = None;
            let never = AtomicBool::new(false);
            let outcome = supervise(
                &request,
                driver_timeout(),
                &never,
                |message| match message {
                    ChildMessage::Trying(index) => last_begun = Some(variants[index]),
                    ChildMessage::Tried(index, _) => survived.push(variants[index]),
                    _ => {}
                },
            );
            ChildRun {
                survived,
                last_begun,
                outcome,
            }
        };
        let children = if self.device.is_nvidia() { cores() } else { 1 };
        let per_child = variants.len().div_ceil(children).max(1);
        parallel_map(variants.chunks(per_child), run)
    }
}
