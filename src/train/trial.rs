//! Takes a trainer's first step in a child process, where a driver's crash or hang does no harm.

use std::sync::atomic::AtomicBool;

use serde::{Deserialize, Serialize};

use super::{Architecture, Hyperparameters, Samples, State, Target, TrainError, Trainer};
use crate::backend::Precision;
use crate::devices::trials;
use crate::eval::sample_batch;
use crate::gpu::Device;

/// Enough different positions for batch norm to have statistics.
const POSITIONS: usize = 16;

/// All that decides a trainer's kernels.
#[derive(Clone, Serialize, Deserialize)]
pub struct Trial {
    architecture: Architecture,
    batch: usize,
    tensor_cores: bool,
}

impl Trial {
    /// The child's part, for a trial as JSON. It calls `alive` between the slow stages.
    pub fn run(json: &str, device: &Device, alive: &mut dyn FnMut()) -> Result<(), String> {
        let trial: Trial = serde_json::from_str(json).map_err(|error| error.to_string())?;
        trial
            .take_step(device, alive)
            .map_err(|error| error.to_string())
    }

    fn take_step(self, device: &Device, alive: &mut dyn FnMut()) -> Result<(), TrainError> {
        let positions = sample_batch(self.architecture.input, POSITIONS).repeated(self.batch);
        let target = Target {
            wdl: [0.0, 1.0, 0.0],
            plies_left: 0.0,
        };
        let samples = Samples {
            policy: vec![0.0; positions.moves().len()],
            targets: vec![target; self.batch],
            positions,
        };
        let precision = if self.tensor_cores {
            Precision::Auto
        } else {
            Precision::Fp32
        };
        let state = State::untrained(self.architecture, 0);
        let mut trainer = Trainer::new(
            device,
            state,
            self.batch,
            precision,
            Hyperparameters::default(),
        )?;
        alive();
        trainer.step(&samples, 0.0, 0.0)?;
        trainer.state().map(drop)
    }
}

/// The precision to train in: `precision` if its kernels survive a trial. If those for tensor cores
/// do not, `auto` falls back to fp32.
pub fn safe_precision(
    device: &Device,
    state: &State,
    batch: usize,
    precision: Precision,
    stop: &AtomicBool,
) -> Result<Precision, TrainError> {
    let attempt = |tensor_cores| {
        let trial = Trial {
            architecture: state.architecture.clone(),
            // On a CPU a healthy step of a full batch may outlast any deadline.
            batch: if device.is_cpu {
                batch.min(POSITIONS)
            } else {
                batch
            },
            tensor_cores,
        };
        trials::try_training(device, &trial, stop)
    };
    let tensor_cores = Trainer::would_use_tensor_cores(device, state, precision);
    let Some(fault) = attempt(tensor_cores)? else {
        return Ok(precision);
    };
    if tensor_cores && precision == Precision::Auto && attempt(false)?.is_none() {
        return Ok(Precision::Fp32);
    }
    Err(TrainError::Unusable(format!(
        "cannot train on {}: {fault}; update the driver, choose another device with --gpu, or give a \
        slow one a smaller --batch",
        device.name
    )))
}
