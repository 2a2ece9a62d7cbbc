//! Finds the best kernels that work on a device.

use std::sync::Arc;

use super::TuningSources;
use crate::backend::opencl::variant::Variant;
use crate::backend::opencl::{DeviceNetwork, OpenClBackend, Rejection};
use crate::backend::{BackendError, KnownAnswers, Precision};
use crate::gpu::Device;
use crate::net::Network;

/// Is asked about kernels before this process touches them, and names one that it must not.
type Screen<'a> = dyn FnMut(&[Variant]) -> Result<Option<Rejection>, BackendError> + 'a;

/// What must hold of kernels before they play.
pub struct KernelChecks<'a> {
    /// Their answers must agree with this.
    pub known: &'a KnownAnswers,
    /// Those that are known to break the driver, or to fail.
    pub broken: Vec<Rejection>,
    pub screen: &'a mut Screen<'a>,
}

/// Uses the user's tuning, else a built-in profile, else safe defaults. What went wrong with
/// the kernels that it passed over is added to `warnings`.
pub fn open(
    device: &Device,
    network: Arc<Network>,
    precision: Precision,
    checks: KernelChecks,
    warnings: &mut Vec<String>,
) -> Result<OpenClBackend, BackendError> {
    let KernelChecks {
        known,
        broken,
        screen,
    } = checks;
    let sources = TuningSources::read(device, &network.shape(), warnings);
    let old_rejections = broken.len();
    let mut rejected = broken;
    let mut loaded = None;
    loop {
        let avoided: Vec<_> = rejected.iter().map(|(kernels, _)| *kernels).collect();
        let Some(table) = sources.tables(precision, &avoided).into_iter().next() else {
            return Err(BackendError(match rejected.last() {
                Some((_, cause)) => format!("no kernels work on {}: {cause}", device.name),
                None => format!("no kernels fit {}", device.name),
            }));
        };
        if let Some(rejection) = screen(&table.variants())? {
            rejected.push(rejection);
            continue;
        }
        let loaded = match &loaded {
            Some(loaded) => loaded,
            None => &*loaded.insert(Arc::new(DeviceNetwork::new(device, network.clone())?)),
        };
        match OpenClBackend::smoke_tested(loaded, &table, Some(known)) {
            Ok(backend) => {
                warnings.extend(rejected[old_rejections..].iter().map(|(kernels, cause)| {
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
