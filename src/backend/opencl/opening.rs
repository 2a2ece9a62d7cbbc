//! Finds the best kernels that work on a device.

use std::sync::Arc;

use super::loaded::{Loaded, Pipeline};
use super::tuning::{self, Schedule};
use super::variant::Variant;
use super::{Device, OpenClBackend};
use crate::backend::{Backend, BackendError, Batch, Outputs, Precision, Probe};
use crate::net::Network;

/// Enough to fill no tile evenly.
const CHECKED_POSITIONS: usize = 5;

/// Kernels that cannot be used, and why.
pub type Rejection = (Variant, BackendError);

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

impl OpenClBackend {
    /// Uses the user's tuning, else a built-in profile, else safe defaults. What went wrong with
    /// the kernels that it passed over is added to `warnings`.
    pub fn new(
        device: &Device,
        network: Arc<Network>,
        precision: Precision,
        precautions: Precautions,
        warnings: &mut Vec<String>,
    ) -> Result<OpenClBackend, BackendError> {
        let Precautions { probe, broken, vet } = precautions;
        let sources = tuning::Sources::read(device, &network.shape(), warnings);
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

    /// Runs each pipeline: drivers finish compiling, and refuse a kernel, only at its launch.
    pub(super) fn proven(
        loaded: &Arc<Loaded>,
        schedule: &Schedule,
        probe: Option<&Probe>,
    ) -> Result<OpenClBackend, Rejection> {
        let backend = OpenClBackend::with_schedule(loaded, schedule)?;
        for pipeline in &backend.shared.pipelines {
            backend
                .try_out(pipeline, probe)
                .map_err(|cause| (pipeline.variant, cause))?;
        }
        Ok(backend)
    }

    /// Also finds the pipeline's pace, before a large batch could wake a watchdog.
    fn try_out(&self, pipeline: &Arc<Pipeline>, probe: Option<&Probe>) -> Result<(), BackendError> {
        let mut schedule = Schedule::only(pipeline.variant);
        if probe.is_some() {
            // A lack of memory may show only at a launch, so the buffers get their full size.
            schedule.entries[0].batch = self.appetite().batch;
        }
        let alone = OpenClBackend::assemble(&self.shared.loaded, &schedule, vec![pipeline.clone()]);
        let (mut lane, mut batch, mut outputs) =
            (alone.lane()?, Batch::default(), Outputs::default());
        batch.push_with(|_, moves| moves.push(0));
        lane.run(&batch, &mut outputs)?;
        let Some(probe) = probe else {
            return lane.run(&batch, &mut outputs);
        };
        lane.run(&probe.batch(CHECKED_POSITIONS), &mut outputs)?;
        probe
            .check(&outputs, pipeline.variant.precision())
            .map_err(BackendError)
    }
}
