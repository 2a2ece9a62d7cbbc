//! Compares devices with the CPU more thoroughly than a start does, for a bug report.

use std::sync::Arc;
use std::{io, slice};

use anyhow::{Result, anyhow};

use super::checked::Accelerator;
use super::{BackendConfig, Weights, benchmark};
use crate::backend::cpu::CpuBackend;
use crate::backend::{Backend, KnownAnswers, Outputs, Precision};
use crate::eval::sample_batch;
use crate::gpu::Device;
use crate::net::Network;

/// A prime, so that the repeated positions fall differently in every tile.
const POSITIONS: usize = 37;
/// Fewer are taken where the CPU would need longer than this for them.
const CPU_SECONDS: f64 = 2.0;
/// No batch is so large that the device would need longer than this.
const BATCH_SECONDS: f64 = 0.5;

/// The networks that the CPU and the devices would play with, each with its devices.
pub fn networks<'a>(
    config: &BackendConfig,
    devices: &'a [Device],
    given: Option<&Weights>,
) -> Result<Vec<(Weights, Vec<&'a Device>)>> {
    let mut groups = vec![(config.weights_on_cpu(given)?, Vec::new())];
    for device in devices {
        let weights = config.weights_on(slice::from_ref(device), given)?;
        match groups.iter_mut().find(|it| it.0.sha256 == weights.sha256) {
            Some((_, group)) => group.push(device),
            None => groups.push((weights, vec![device])),
        }
    }
    Ok(groups)
}

/// A network with the CPU's answers.
pub struct ReferenceCase {
    network: Arc<Network>,
    known: KnownAnswers,
    /// Names the CPU backend and its speed.
    pub cpu: String,
}

impl ReferenceCase {
    pub fn new(network: Arc<Network>) -> Result<ReferenceCase> {
        let cpu = CpuBackend::new(network.clone());
        let rate = benchmark::measure(&cpu, network.format)?;
        let positions = ((rate * CPU_SECONDS) as usize).clamp(1, POSITIONS);
        Ok(ReferenceCase {
            known: KnownAnswers::new(sample_batch(network.format, positions), &cpu)?,
            cpu: format!("{}: {rate:.0} evaluations/s on one thread", cpu.describe()),
            network,
        })
    }

    /// Tries fp32, and then the fastest kernels if they are others. Passes each finding to
    /// `report`, and returns whether there was neither a failure nor a warning.
    pub fn examine(
        &self,
        device: &Device,
        mut report: impl FnMut(String) -> io::Result<()>,
    ) -> io::Result<bool> {
        let mut is_sound = true;
        for precision in [Precision::Fp32, Precision::Auto] {
            let mut warnings = Vec::new();
            let loaded = device.load(&self.network, precision, &self.known, &mut warnings);
            for warning in warnings {
                is_sound = false;
                report(format!("warning: {warning}"))?;
            }
            let backend = match loaded {
                Ok(backend) => backend,
                Err(error) => return report(format!("FAILED: {error}")).map(|()| false),
            };
            if precision == Precision::Fp32 || backend.precision() != Precision::Fp32 {
                let finding = self.compare(&*backend);
                is_sound &= finding.is_ok();
                report(finding.unwrap_or_else(|error| format!("FAILED: {error:#}")))?;
            }
        }
        Ok(is_sound)
    }

    fn compare(&self, backend: &dyn Backend) -> Result<String> {
        let name = backend.describe();
        let rate = benchmark::measure(backend, self.network.format)?;
        let full = backend.hints().batch;
        let mut stream = backend.stream()?;
        let mut outputs = Outputs::default();
        let [mut value, mut logit] = [0.0f32; 2];
        for size in [1, POSITIONS, full, 2 * full + 1] {
            let size = size.min(1 + (rate * BATCH_SECONDS) as usize);
            stream.run(&self.known.batch(size), &mut outputs)?;
            let errors = self.known.largest_errors(&outputs);
            [value, logit] = [value.max(errors[0]), logit.max(errors[1])];
            let checked = self.known.check(&outputs, backend.precision());
            checked.map_err(|cause| anyhow!("{name}\nin a batch of {size} {cause}"))?;
        }
        Ok(format!(
            "ok: {name}\n{rate:.0} evaluations/s on one stream; off by at most {value:.1e} in \
             values and {logit:.1e} in logits"
        ))
    }
}
