//! Runs networks on an OpenCL device, with the kernels that the tuner found fastest.

mod attention;
pub mod dispatch;
mod fused;
#[cfg(test)]
mod hybrid_tests;
mod hybrid_weights;
mod lane;
mod launch;
pub mod layout;
mod loaded;
mod opening;
#[cfg(test)]
mod other_drivers;
mod plan;
mod portable;
mod runner;
pub mod source;
#[cfg(test)]
pub mod tests;
pub mod variant;
mod weights;

/// TRANSITION
pub mod tuning {
    pub use super::dispatch::covering;
    pub use crate::devices::tuning::gemms;
}

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};

use dispatch::Schedule;
use lane::OpenClLane;
pub use loaded::Loaded;
use loaded::Pipeline;
pub use opening::Rejection;

use crate::gpu::pace;
use crate::gpu::{Device, Limits, Session, api};

use super::{Appetite, Backend, BackendError, Lane, Precision};

/// What a backend's lanes have in common.
struct Shared {
    loaded: Arc<Loaded>,
    pipelines: Vec<Arc<Pipeline>>,
    /// Batch sizes in rising order, each with the pipeline to use up to it.
    by_batch: Vec<(usize, usize)>,
    appetite: Appetite,
    /// The boards that all lanes have on the device.
    in_flight: AtomicUsize,
    /// Held by the one thread that waits by polling.
    poller: Mutex<()>,
}

impl Shared {
    fn pipeline_for(&self, boards: usize) -> usize {
        dispatch::covering(&self.by_batch, boards)
    }
}

pub struct OpenClBackend {
    shared: Arc<Shared>,
    origin: &'static str,
    tuned_rate: f64,
}

impl OpenClBackend {
    /// Builds the schedule's kernels, without running them.
    pub fn with_schedule(
        loaded: &Arc<Loaded>,
        schedule: &Schedule,
    ) -> Result<OpenClBackend, Rejection> {
        let pipeline = |variant| match loaded.pipeline(variant) {
            Ok(pipeline) => Ok(Arc::new(pipeline)),
            Err(cause) => Err((variant, cause)),
        };
        let pipelines = schedule.variants().into_iter().map(pipeline);
        let pipelines: Vec<_> = pipelines.collect::<Result<_, _>>()?;
        loaded.prepare(pipelines.iter().map(Arc::as_ref));
        Ok(OpenClBackend::assemble(loaded, schedule, pipelines))
    }

    /// `pipelines` must hold each of the schedule's variants.
    fn assemble(
        loaded: &Arc<Loaded>,
        schedule: &Schedule,
        pipelines: Vec<Arc<Pipeline>>,
    ) -> OpenClBackend {
        let by_batch = schedule.entries.iter().map(|entry| {
            let index = pipelines
                .iter()
                .position(|pipeline| pipeline.variant == entry.kernels);
            (entry.batch, index.expect("each variant has a pipeline"))
        });
        let shared = Shared {
            loaded: loaded.clone(),
            by_batch: by_batch.collect(),
            pipelines,
            appetite: Appetite {
                batch: schedule.full_batch(),
                lanes: 2,
            },
            in_flight: AtomicUsize::new(0),
            poller: Mutex::new(()),
        };
        OpenClBackend {
            shared: Arc::new(shared),
            origin: schedule.origin,
            tuned_rate: 1e6 * schedule.best_rate(),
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

    fn appetite(&self) -> Appetite {
        self.shared.appetite
    }

    fn tuned_rate(&self) -> f64 {
        self.tuned_rate
    }

    fn precision(&self) -> Precision {
        let mut all = self.shared.pipelines.iter().map(|p| p.variant.precision());
        (all.find(|&precision| precision == Precision::Fp16)).unwrap_or(Precision::Fp32)
    }

    fn lane(&self) -> Result<Box<dyn Lane>, BackendError> {
        Ok(Box::new(OpenClLane::new(self.shared.clone())?))
    }
}
