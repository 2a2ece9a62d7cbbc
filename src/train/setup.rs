//! What every training run is told, and how it gets a trainer ready.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result};

use super::{DataLoader, Hyperparameters, LoaderConfig, Samples, State, Trainer, ValueMix, trial};
use crate::backend::cpu::CpuBackend;
use crate::backend::{Backend, Precision};
use crate::devices::checked::{CheckedBackend, DevicePool};
use crate::devices::pinning::{CoreSet, pinned};
use crate::devices::{BackendConfig, BackendKind, Gpus, Weights};
use crate::gpu::Device;
use crate::net::{Network, Shape};
use crate::util::setting::{Setting, Settings};

const GPU_BATCH: usize = 2048;
const CPU_BATCH: usize = 256;
/// Enough to find batch norm's statistics, and the units that never fire.
const CALIBRATION_BATCHES: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TrainingConfig {
    pub batch: Option<usize>,
    pub learning_rate: Option<f32>,
    /// See [`super::ReplayBuffer::draw`].
    pub priority: f32,
    /// The most positions in a replay buffer.
    pub window: u64,
    pub value_mix: ValueMix,
    pub hyperparameters: Hyperparameters,
}

impl Default for TrainingConfig {
    fn default() -> TrainingConfig {
        TrainingConfig {
            batch: None,
            learning_rate: None,
            priority: 0.0,
            window: 30_000_000,
            value_mix: ValueMix::default(),
            hyperparameters: Hyperparameters::default(),
        }
    }
}

impl Settings for TrainingConfig {
    fn settings() -> Vec<Setting<TrainingConfig>> {
        let mut settings = vec![
            Setting::optional("", "batch", 2..=65_536, |t: &mut Self| &mut t.batch)
                .help("Samples in a training step [default: 2048 on a GPU, else 256]"),
            Setting::optional("", "rate", 0.0..=1e6, |t: &mut Self| &mut t.learning_rate).help(
                "Peak learning rate [default: high for a new network, lower for a trained one]",
            ),
            Setting::number("", "priority", 0.0..=1.0, |t: &mut Self| &mut t.priority)
                .help("Exponent of prioritised replay, which favours positions where the search disagreed with the network; 0 is uniform"),
            Setting::number("", "window", 1..=10_000_000_000, |t: &mut Self| {
                &mut t.window
            })
            .help("Size of the replay buffer in positions, at about 70 bytes each"),
        ];
        settings.extend(Self::nested(|t| &mut t.value_mix));
        settings.extend(Self::nested(|t| &mut t.hyperparameters));
        settings
    }
}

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

    /// The threads that keep this device supplied with samples.
    pub fn sampling_threads(&self) -> usize {
        if self.device.is_gpu {
            (self.threads / 3).clamp(1, 6)
        } else {
            1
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

    /// Training steps are not checked, so they stand or fall with the games on the same device.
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

/// The network of `--weights` or `--built-in`, if either is given.
pub fn starting_weights(config: &BackendConfig) -> Result<Option<Weights>> {
    match (config.read_weights()?, config.bundled) {
        (None, Some(bundled)) => Ok(Some(Weights::bundled(bundled)?)),
        (weights, _) => Ok(weights),
    }
}

impl State {
    pub fn import(weights: &Weights, seed: u64) -> Result<State> {
        State::from_network(&weights.network, seed)
            .with_context(|| format!("cannot train {}", weights.name))
    }

    /// The state of the [`starting_weights`], if there are any.
    pub fn from_weights(config: &BackendConfig, seed: u64) -> Result<Option<State>> {
        let weights = starting_weights(config)?;
        weights.map(|it| State::import(&it, seed)).transpose()
    }

    /// The same, or else a new network of that `shape`, or of 64x6.
    pub fn from_weights_or_new(
        config: &BackendConfig,
        shape: Option<Shape>,
        seed: u64,
    ) -> Result<State> {
        let imported = match shape {
            Some(_) => None,
            None => State::from_weights(config, seed)?,
        };
        imported.map_or_else(
            || Ok(State::new(shape.unwrap_or(Shape::new(64, 6)), seed)?),
            Ok,
        )
    }
}

/// Unfolds the batch norm of a network that came from a file.
pub fn calibrate(trainer: &mut Trainer, loader_config: &LoaderConfig) -> Result<()> {
    if !trainer.is_calibrated() {
        trainer.calibrate(&calibration_batches(loader_config)?)?;
    }
    Ok(())
}

/// They do not come from the run's own data loader, whose numbers must stay those of the steps for
/// a resumed run to get the same ones.
pub(super) fn calibration_batches(loader_config: &LoaderConfig) -> Result<Vec<Samples>> {
    let mut loader = DataLoader::new(loader_config, 1, 0)?;
    (0..CALIBRATION_BATCHES)
        .map(|_| loader.take().cloned())
        .collect()
}
