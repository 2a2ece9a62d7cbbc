//! Runs networks on an OpenCL device, with the kernels that the tuner found fastest.

mod attention;
mod device_network;
pub mod dispatch;
mod fused;
#[cfg(test)]
mod hybrid_tests;
mod hybrid_weights;
mod launch;
pub mod layout;
mod matrix;
#[cfg(test)]
mod other_drivers;
mod parameters;
mod plan;
mod portable;
mod runner;
mod smoke_test;
pub mod source;
mod stream;
#[cfg(test)]
pub mod tests;
pub mod variant;
mod weights;

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};

pub use device_network::DeviceNetwork;
use device_network::Pipeline;
use dispatch::DispatchTable;
pub use smoke_test::Rejection;
use stream::OpenClStream;

use crate::gpu::pace;
use crate::gpu::{Device, DeviceLimits, DeviceSession, api};

use super::{Backend, BackendError, BatchHints, Precision, Stream};

/// What a backend's streams have in common.
struct BackendState {
    loaded: Arc<DeviceNetwork>,
    pipelines: Vec<Arc<Pipeline>>,
    /// Batch sizes in rising order, each with the pipeline to use up to it.
    by_batch: Vec<(usize, usize)>,
    hints: BatchHints,
    /// The boards that all streams have on the device.
    in_flight: AtomicUsize,
    /// Held by the one thread that waits by polling.
    poller: Arc<Mutex<()>>,
}

impl BackendState {
    fn pipeline_for(&self, boards: usize) -> usize {
        dispatch::covering(&self.by_batch, boards)
    }
}

pub struct OpenClBackend {
    shared: Arc<BackendState>,
    origin: &'static str,
    tuned_rate: f64,
}

impl OpenClBackend {
    /// Builds the table's kernels, without running them.
    pub fn with_table(
        loaded: &Arc<DeviceNetwork>,
        table: &DispatchTable,
    ) -> Result<OpenClBackend, Rejection> {
        let pipeline = |variant| match loaded.pipeline(variant) {
            Ok(pipeline) => Ok(Arc::new(pipeline)),
            Err(cause) => Err((variant, cause)),
        };
        let pipelines = table.variants().into_iter().map(pipeline);
        let pipelines: Vec<_> = pipelines.collect::<Result<_, _>>()?;
        loaded.prepare(pipelines.iter().map(Arc::as_ref));
        Ok(OpenClBackend::assemble(loaded, table, pipelines))
    }

    /// `pipelines` must hold each of the table's variants.
    fn assemble(
        loaded: &Arc<DeviceNetwork>,
        table: &DispatchTable,
        pipelines: Vec<Arc<Pipeline>>,
    ) -> OpenClBackend {
        let by_batch = table.entries.iter().map(|entry| {
            let index = pipelines
                .iter()
                .position(|pipeline| pipeline.variant == entry.kernels);
            (entry.batch, index.expect("each variant has a pipeline"))
        });
        let shared = BackendState {
            loaded: loaded.clone(),
            by_batch: by_batch.collect(),
            pipelines,
            hints: BatchHints::on_device(table.full_batch()),
            in_flight: AtomicUsize::new(0),
            poller: Arc::default(),
        };
        OpenClBackend {
            shared: Arc::new(shared),
            origin: table.origin,
            tuned_rate: 1e6 * table.best_rate(),
        }
    }
}

impl Backend for OpenClBackend {
    fn describe(&self) -> String {
        let mut kinds: Vec<_> = self
            .shared
            .pipelines
            .iter()
            .map(|p| p.variant.kind())
            .collect();
        kinds.sort_unstable();
        kinds.dedup();
        let kernels = kinds.join(" and ");
        format!(
            "OpenCL on {} ({kernels} kernels, {})",
            self.shared.loaded.device.name, self.origin
        )
    }

    fn hints(&self) -> BatchHints {
        self.shared.hints
    }

    fn tuned_rate(&self) -> f64 {
        self.tuned_rate
    }

    fn precision(&self) -> Precision {
        let pipelines = &self.shared.pipelines;
        let is_used =
            |&precision: &Precision| pipelines.iter().any(|p| p.variant.precision() == precision);
        let narrowest = [Precision::Int8, Precision::Fp16].into_iter().find(is_used);
        narrowest.unwrap_or(Precision::Fp32)
    }

    fn stream(&self) -> Result<Box<dyn Stream>, BackendError> {
        Ok(Box::new(OpenClStream::new(self.shared.clone())?))
    }
}
