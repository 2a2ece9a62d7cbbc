//! What every training run is told, and how it gets a trainer ready.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::Result;

use super::{Feed, Menu, Recipe, State, Trainer, ValueMix, trial};
use crate::backend::cpu::CpuBackend;
use crate::backend::{Backend, Precision};
use crate::eval::guard::{Fleet, Guard};
use crate::eval::pinning::{Cores, pinned};
use crate::gpu::Device;
use crate::net::Network;
use crate::setting::{Setting, Settings};

const GPU_BATCH: usize = 2048;
const CPU_BATCH: usize = 256;
/// Enough to find batch norm's statistics, and the units that never fire.
const CALIBRATION_BATCHES: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Training {
    pub batch: Option<usize>,
    pub rate: Option<f32>,
    /// The most positions in a window.
    pub window: u64,
    pub value_mix: ValueMix,
    pub recipe: Recipe,
}

impl Default for Training {
    fn default() -> Training {
        Training {
            batch: None,
            rate: None,
            window: 30_000_000,
            value_mix: ValueMix::default(),
            recipe: Recipe::default(),
        }
    }
}

impl Settings for Training {
    fn settings() -> Vec<Setting<Training>> {
        let mut settings = vec![
            Setting::optional("", "batch", 2..=65_536, |t: &mut Self| &mut t.batch)
                .help("Samples in a training step [default: 2048 on a GPU, else 256]"),
            Setting::optional("", "rate", 0.0..=1e6, |t: &mut Self| &mut t.rate).help(
                "Peak learning rate [default: high for a new network, lower for a trained one]",
            ),
            Setting::number("", "window", 1..=10_000_000_000, |t: &mut Self| {
                &mut t.window
            })
            .help("Most positions to hold in memory, at about 70 bytes each"),
        ];
        settings.extend(
            ValueMix::settings()
                .into_iter()
                .map(|setting| setting.within(|t: &mut Self| &mut t.value_mix)),
        );
        settings.extend(
            Recipe::settings()
                .into_iter()
                .map(|setting| setting.within(|t: &mut Self| &mut t.recipe)),
        );
        settings
    }
}

/// The settings, and the machine that they run on.
#[derive(Clone)]
pub struct Setup {
    pub training: Training,
    pub device: Device,
    pub precision: Precision,
    /// Where players and teachers run: on that device and any others, or else on the CPU.
    pub fleet: Option<Arc<Fleet>>,
    /// The cores that the whole run may use.
    pub threads: usize,
    pub pinning: Option<Arc<Cores>>,
}

impl Setup {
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
        let backend: Arc<dyn Backend> = match &self.fleet {
            Some(fleet) => Arc::new(Guard::next(fleet, network)?),
            None => Arc::new(CpuBackend::with_precision(&network, self.precision)),
        };
        Ok(pinned(backend, self.pinning.as_ref()))
    }

    /// Training steps are not checked, so they stand or fall with the games on the same device.
    pub fn ensure_trusted(&self) -> Result<()> {
        Ok(self.fleet.iter().try_for_each(|it| it.ensure_trusted(0))?)
    }

    /// A trainer whose kernels have run in a child process, now or at an earlier start.
    pub fn trainer(&self, state: State, stop: &AtomicBool) -> Result<Trainer> {
        let (device, batch) = (&self.device, self.batch());
        let precision = trial::safe_precision(device, &state, batch, self.precision, stop)?;
        Ok(Trainer::new(
            device,
            state,
            batch,
            precision,
            self.training.recipe,
        )?)
    }
}

/// Unfolds the batch norm of a network that came from a file. It takes no batch from the run's own
/// feed, whose numbers must stay those of the steps for a resumed run to get the same ones.
pub fn calibrate(trainer: &mut Trainer, menu: &Menu) -> Result<()> {
    if !trainer.state()?.is_calibrated() {
        let mut feed = Feed::new(menu, 1, 0)?;
        let batches = (0..CALIBRATION_BATCHES).map(|_| feed.take().cloned());
        trainer.calibrate(&batches.collect::<Result<Vec<_>>>()?)?;
    }
    Ok(())
}
