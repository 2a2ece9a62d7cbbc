//! Finds the best kernels that work on a device.

use std::sync::Arc;

use super::OpenClBackend;
use super::dispatch::Schedule;
use super::loaded::{Loaded, Pipeline};
use super::variant::Variant;
use crate::backend::{Backend, BackendError, Batch, Outputs, Probe};

/// Enough to fill no tile evenly.
const CHECKED_POSITIONS: usize = 5;

/// Kernels that cannot be used, and why.
pub type Rejection = (Variant, BackendError);

impl OpenClBackend {
    /// Runs each pipeline: drivers finish compiling, and refuse a kernel, only at its launch.
    pub fn proven(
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
