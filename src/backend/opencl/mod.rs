//! Runs networks on an OpenCL device, with the kernels that the tuner found fastest.

pub mod api;
mod device;
mod fused;
mod lane;
pub mod layout;
mod loaded;
mod plan;
mod portable;
mod runner;
mod session;
pub mod source;
#[cfg(test)]
pub mod tests;
pub mod tuning;
pub mod variant;

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};

pub use device::{Device, Limits, devices, platforms};
use lane::OpenClLane;
use loaded::{Loaded, Pipeline};
pub use plan::padded;
pub use session::Session;
use tuning::Schedule;

use super::{Appetite, Backend, BackendError, Batch, Lane, Outputs, Precision};
use crate::net::Network;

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
        tuning::covering(&self.by_batch, boards)
    }
}

pub struct OpenClBackend {
    shared: Arc<Shared>,
    origin: &'static str,
}

impl OpenClBackend {
    /// Uses the user's tuning, else a built-in profile, else safe defaults. What went wrong with
    /// those that it passed over is added to `warnings`.
    pub fn new(
        device: &Device,
        network: Arc<Network>,
        precision: Precision,
        warnings: &mut Vec<String>,
    ) -> Result<OpenClBackend, BackendError> {
        let loaded = Arc::new(Loaded::new(device, network)?);
        let mut failure = BackendError(format!("no kernels fit {}", device.name));
        let mut schedules = tuning::schedules(device, &loaded.network.shape(), precision, warnings)
            .into_iter()
            .peekable();
        while let Some(schedule) = schedules.next() {
            match OpenClBackend::with_schedule(&loaded, &schedule)
                .and_then(OpenClBackend::warmed_up)
            {
                Ok(backend) => return Ok(backend),
                Err(error) if schedules.peek().is_some() => {
                    warnings.push(format!(
                        "passing over the {} for {}: {error}",
                        schedule.origin, device.name
                    ));
                }
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    fn with_schedule(
        loaded: &Arc<Loaded>,
        schedule: &Schedule,
    ) -> Result<OpenClBackend, BackendError> {
        let (mut variants, mut by_batch) = (Vec::new(), Vec::new());
        for entry in &schedule.entries {
            let known = variants
                .iter()
                .position(|&variant| variant == entry.kernels);
            by_batch.push((entry.batch, known.unwrap_or(variants.len())));
            variants.extend(known.is_none().then_some(entry.kernels));
        }
        let pipelines = variants
            .into_iter()
            .map(|variant| loaded.pipeline(variant).map(Arc::new));
        let pipelines: Vec<_> = pipelines.collect::<Result<_, _>>()?;
        loaded.prepare(pipelines.iter().map(Arc::as_ref));
        let shared = Shared {
            loaded: loaded.clone(),
            pipelines,
            by_batch,
            appetite: Appetite {
                batch: schedule.full_batch(),
                lanes: 2,
            },
            in_flight: AtomicUsize::new(0),
            poller: Mutex::new(()),
        };
        Ok(OpenClBackend {
            shared: Arc::new(shared),
            origin: schedule.origin,
        })
    }

    /// Runs each pipeline once: drivers finish compiling, and refuse a kernel, only at its launch.
    fn warmed_up(self) -> Result<OpenClBackend, BackendError> {
        let mut batch = Batch::default();
        batch.push_with(|_, moves| moves.push(0));
        for pipeline in &self.shared.pipelines {
            let alone = OpenClBackend::with_schedule(
                &self.shared.loaded,
                &Schedule::only(pipeline.variant),
            )?;
            alone.lane()?.run(&batch, &mut Outputs::default())?;
        }
        Ok(self)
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

    fn precision(&self) -> Precision {
        let mut all = self.shared.pipelines.iter().map(|p| p.variant.precision());
        (all.find(|&precision| precision == Precision::Fp16)).unwrap_or(Precision::Fp32)
    }

    fn lane(&self) -> Result<Box<dyn Lane>, BackendError> {
        Ok(Box::new(OpenClLane::new(self.shared.clone())?))
    }
}
