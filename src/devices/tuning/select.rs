//! Finds the best kernels that work on a device.

use std::sync::Arc;

use super::Sources;
use crate::backend::opencl::variant::Variant;
use crate::backend::opencl::{Loaded, OpenClBackend, Rejection};
use crate::backend::{BackendError, Precision, Probe};
use crate::gpu::Device;
use crate::net::Network;

/// Is asked about kernels before this process touches them, and names one that it must not.
type Vet<'a> = dyn FnMut(&[Variant]) -> Result<Option<Rejection>, BackendError> + 'a;

/// What must hold of kernels before they play.
pub struct Precautions<'a> {
    /// Their answers must agree with this.
    pub probe: &'a Probe,
    /// Those that are known to break the driver.
    pub broken: Vec<Rejection>,
    pub vet: &'a mut Vet<'a>,
}

/// Uses the user's tuning, else a built-in profile, else safe defaults. What went wrong with
/// the kernels that it passed over is added to `warnings`.
pub fn open(
    device: &Device,
    network: Arc<Network>,
    precision: Precision,
    precautions: Precautions,
    warnings: &mut Vec<String>,
) -> Result<OpenClBackend, BackendError> {
    let Precautions { probe, broken, vet } = precautions;
    let sources = Sources::read(device, &network.shape(), warnings);
    let (known, mut rejected, mut loaded) = (broken.len(), broken, None);
    loop {
        let avoided: Vec<_> = rejected.iter().map(|(kernels, _)| *kernels).collect();
        let Some(schedule) = sources.schedules(precision, &avoided).into_iter().next() else {
            return Err(BackendError(match rejected.last() {
                Some((_, cause)) => format!("no kernels work on {}: {cause}", device.name),
                None => format!("no kernels fit {}", device.name),
            }));
        };
        if let Some(rejection) = vet(&schedule.variants())? {
            rejected.push(rejection);
            continue;
        }
        let loaded = match &loaded {
            Some(loaded) => loaded,
            None => &*loaded.insert(Arc::new(Loaded::new(device, network.clone())?)),
        };
        match OpenClBackend::proven(loaded, &schedule, Some(probe)) {
            Ok(backend) => {
                warnings.extend(rejected[known..].iter().map(|(kernels, cause)| {
                    format!("passing over `{kernels}` on {}: {cause}", device.name)
                }));
                return Ok(backend);
            }
            Err((_, cause)) if loaded.session.has_stalled() => return Err(cause),
            // A binary may outlive its driver's update, load, and compute rubbish.
            Err(_) if loaded.session.distrust_binaries() => {}
            Err(rejection) => rejected.push(rejection),
        }
    }
}
