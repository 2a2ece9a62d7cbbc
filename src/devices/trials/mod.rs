//! Lets a child process take the risks of a driver: listing its devices, and building, running and
//! timing kernels for the first time. Each call blocks, and heeds `stop` at once.

pub(super) mod child;
pub(super) mod supervisor;
mod training;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::tuning::select::{self, Precautions};
pub use super::tuning::{Tuning, tune, wants_tuning}; // TRANSITION
pub use child::enable_child_processes;
use child::{Order, Report, Task};
use supervisor::{Ending, supervise};
pub use training::try_training;

use crate::backend::opencl::variant::Variant;
use crate::backend::opencl::{OpenClBackend, Rejection};
use crate::backend::{BackendError, Precision, Probe};
use crate::devices::tuning::Ledger;
use crate::gpu::Device;
use crate::gpu::cache::Binaries;
use crate::gpu::pace::driver_timeout;
use crate::net::Network;

/// A driver that takes longer to list its devices is stuck.
const LISTING_TIMEOUT: Duration = Duration::from_secs(20);

/// Fails if a driver crashes or hangs while it lists its devices. A process loads its drivers
/// once, so the first answer stands.
pub fn survey() -> Result<(), BackendError> {
    static ANSWER: OnceLock<Result<(), BackendError>> = OnceLock::new();
    let ask = || {
        let timeout = driver_timeout().min(LISTING_TIMEOUT);
        match supervise(&Order::List, timeout, &AtomicBool::new(false), |_| ()) {
            Some(Ending::Died(death)) => Err(BackendError(format!(
                "{death} while listing the OpenCL devices"
            ))),
            _ => Ok(()),
        }
    };
    ANSWER.get_or_init(ask).clone()
}

/// Opens a backend with kernels that have run in a child, now or at an earlier start,
/// and that agree with `probe`.
pub fn open(
    device: &Device,
    network: Arc<Network>,
    precision: Precision,
    probe: &Probe,
    stop: &AtomicBool,
    warnings: &mut Vec<String>,
) -> Result<OpenClBackend, BackendError> {
    let mut ledger = Ledger::open(device, &network);
    let _mark = ledger.begin_opening();
    let mut vetting = Vetting {
        device,
        network: &network,
        stop,
        suspect_binaries: Binaries::of(device),
        ledger,
    };
    let precautions = Precautions {
        probe,
        broken: vetting.ledger.broken(),
        vet: &mut |variants| vetting.vet(variants),
    };
    let opened = select::open(device, network.clone(), precision, precautions, warnings);
    warnings.extend(vetting.ledger.unsaved.map(|error| error.to_string()));
    opened
}

struct Vetting<'a> {
    device: &'a Device,
    network: &'a Arc<Network>,
    stop: &'a AtomicBool,
    /// They take the blame for the first crash.
    suspect_binaries: Option<Binaries>,
    ledger: Ledger,
}

impl Vetting<'_> {
    fn vet(&mut self, variants: &[Variant]) -> Result<Option<Rejection>, BackendError> {
        loop {
            let mut unknown = variants.to_vec();
            unknown.retain(|&kernels| !self.ledger.is_harmless(kernels));
            if unknown.is_empty() {
                return Ok(None);
            }
            let order = Order::trials(self.device, self.network, &unknown, Task::Run);
            let mut suspect = None;
            let ending = supervise(&order, driver_timeout(), self.stop, |report| match report {
                Report::Trying(index) => suspect = Some(unknown[index]),
                Report::Tried(index, _) => self.ledger.note_harmless(unknown[index]),
                _ => {}
            });
            let death = match ending {
                // A child that cannot reach the device is no reason to do without it.
                None | Some(Ending::Finished | Ending::Failed(_)) => return Ok(None),
                Some(Ending::Stopped) => return Err(BackendError("it was stopped".into())),
                Some(Ending::Killed(cause)) => return Err(cause),
                Some(Ending::Died(death)) => death,
            };
            let kernels = suspect.ok_or_else(|| death.while_opening(self.device))?;
            if death.hung
                || !self
                    .suspect_binaries
                    .take()
                    .is_some_and(|all| all.discard())
            {
                self.ledger.note_broken(kernels, death.to_string());
                return Ok(Some((kernels, BackendError(death.to_string()))));
            }
        }
    }
}
