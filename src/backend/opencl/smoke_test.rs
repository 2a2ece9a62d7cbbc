//! Runs kernels once, and checks their answers, before they are put to work.

use std::sync::Arc;

use super::OpenClBackend;
use super::device_network::{DeviceNetwork, Pipeline};
use super::dispatch::DispatchTable;
use super::variant::Variant;
use crate::backend::{Backend, BackendError, Batch, KnownAnswers, Outputs};

/// Enough to fill no tile evenly.
const CHECKED_POSITIONS: usize = 5;
/// Enough to reach every wave of the largest tile on matrix units, at four rows a board.
const CHECKED_ON_MATRIX_UNITS: usize = 67;

/// Kernels that cannot be used, and why.
pub type Rejection = (Variant, BackendError);

impl OpenClBackend {
    /// Runs each pipeline: drivers finish compiling, and refuse a kernel, only at its launch.
    pub fn smoke_tested(
        loaded: &Arc<DeviceNetwork>,
        table: &DispatchTable,
        known: Option<&KnownAnswers>,
    ) -> Result<OpenClBackend, Rejection> {
        let backend = OpenClBackend::with_table(loaded, table)?;
        for pipeline in &backend.shared.pipelines {
            backend
                .smoke_test(pipeline, known)
                .map_err(|cause| (pipeline.variant, cause))?;
        }
        Ok(backend)
    }

    /// Also finds the pipeline's pace, before a large batch could wake a watchdog.
    fn smoke_test(
        &self,
        pipeline: &Arc<Pipeline>,
        known: Option<&KnownAnswers>,
    ) -> Result<(), BackendError> {
        let mut table = DispatchTable::only(pipeline.variant);
        if known.is_some() {
            // A lack of memory may show only at a launch, so the buffers get their full size.
            table.entries[0].batch = self.hints().batch;
        }
        let alone = OpenClBackend::assemble(&self.shared.loaded, &table, vec![pipeline.clone()]);
        let mut stream = alone.stream()?;
        let mut outputs = Outputs::default();
        let mut batch = Batch::default();
        batch.push_with(|_, moves| moves.push(0));
        stream.run(&batch, &mut outputs)?;
        let Some(known) = known else {
            return stream.run(&batch, &mut outputs);
        };
        let positions = match pipeline.variant {
            Variant::Matrix(_) => CHECKED_ON_MATRIX_UNITS,
            _ => CHECKED_POSITIONS,
        };
        stream.run(&known.batch(positions), &mut outputs)?;
        known
            .check(&outputs, pipeline.variant.precision())
            .map_err(BackendError)
    }
}
