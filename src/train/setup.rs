//! The devices and threads of a training run, and how it gets a trainer ready on them.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result};

use super::{DataLoader, LoaderConfig, Samples, State, Trainer, TrainingConfig, trial};
use crate::backend::cpu::CpuBackend;
use crate::backend::{Backend, Precision};
use crate::devices::checked::{CheckedBackend, DevicePool};
use crate::devices::pinning::{CoreSet, pinned};
use crate::devices::{BackendConfig, BackendKind, Gpus};
use crate::gpu::Device;
use crate::net::Network;

const GPU_BATCH: usize = 2048;
const CPU_BATCH: usize = 256;
/// Enough to find batch norm's statistics, and the units that never fire.
const CALIBRATION_BATCHES: usize = 8;

/// The settings, and the machine that they run on.
#[derive(Clone)]
pub struct TrainingSetup {
    pub training: TrainingConfig,
    pub device: Device,
    pub precision: Precision,
    /// Where players and teachers run: on that device and any others, or else on the CPU.
    pub pool: Option<Arc<DevicePool>>,
    /// The cores that the whole run may use.
    pub threads: usize,
    pub pinning: Option<Arc<CoreSet>>,
}

impl TrainingSetup {
    /// Training takes the first of these. It may be an OpenCL device that is no GPU.
    pub fn find_devices(config: &BackendConfig) -> Result<Vec<Device>> {
        let any_device = BackendConfig {
            backend: BackendKind::OpenCl,
            ..config.clone()
        };
        any_device
            .devices()
            .context("training needs an OpenCL device")
    }

    pub fn new(config: &BackendConfig, training: TrainingConfig) -> Result<TrainingSetup> {
        let devices = TrainingSetup::find_devices(config)?;
        let device = devices[0].clone();
        let evaluates_on_device = match config.backend {
            BackendKind::Auto => device.is_gpu || config.gpu != Gpus::Auto,
            kind => kind == BackendKind::OpenCl,
        };
        Ok(TrainingSetup {
            training,
            pool: evaluates_on_device.then(|| config.pool(devices)),
            pinning: config.pinning(),
            device,
            precision: config.precision,
            threads: config.threads_on(false),
        })
    }

    pub fn batch(&self) -> usize {
        self.training.batch.unwrap_or(if self.device.is_gpu {
            GPU_BATCH
        } else {
            CPU_BATCH
        })
    }

    /// The threads that keep this device supplied with samples. With a teacher, each also waits for
    /// that network's outputs.
    pub fn sampling_threads(&self, config: &LoaderConfig) -> usize {
        match (self.device.is_gpu, &config.teacher) {
            (false, _) => 1,
            (true, None) => (self.threads / 3).clamp(1, 6),
            (true, Some(_)) => (2 * self.threads / 3).clamp(1, 12),
        }
    }

    /// A backend that shares the trainer's context, where it shares its device.
    pub fn open(&self, network: Network) -> Result<Arc<dyn Backend>> {
        let network = Arc::new(network);
        let backend: Arc<dyn Backend> = match &self.pool {
            Some(pool) => Arc::new(CheckedBackend::next(pool, network)?),
            None => Arc::new(CpuBackend::with_precision(&network, self.precision)),
        };
        Ok(pinned(backend, self.pinning.as_ref()))
    }

    /// Fails if the training device has failed a self-check. Training steps have no check of their
    /// own, so they are trusted only while the evaluations on the same device are.
    pub fn ensure_trusted(&self) -> Result<()> {
        Ok(self.pool.iter().try_for_each(|it| it.ensure_trusted(0))?)
    }

    /// A trainer whose kernels have run in a child process, now or at an earlier start.
    pub fn trainer(&self, state: State, stop: &AtomicBool) -> Result<Trainer> {
        let device = &self.device;
        let batch = self.batch();
        let precision = trial::safe_precision(device, &state, batch, self.precision, stop)?;
        Ok(Trainer::new(
            device,
            state,
            batch,
            precision,
            self.training.hyperparameters,
        )?)
    }
}

/// Unfolds the batch norm of a network that came from a file.
pub fn calibrate(trainer: &mut Trainer, loader_config: &LoaderConfig) -> Result<()> {
    if !trainer.is_calibrated() {
        trainer.calibrate(&calibration_batches(loader_config)?)?;
    }
    Ok(())
}

/// They come from a data loader of their own. The run's must give batch `n` to step `n`, or a
/// resumed run would get other batches.
pub(super) fn calibration_batches(loader_config: &LoaderConfig) -> Result<Vec<Samples>> {
    let mut loader = DataLoader::new(loader_config, 1, 0)?;
    (0..CALIBRATION_BATCHES)
        .map(|_| loader.take().cloned())
        .collect()
}
