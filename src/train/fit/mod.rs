//! One run of training on stored games, from a start or a checkpoint to a network file.

mod config;
mod early_stopping;
mod outputs;
mod resume;
mod training_loop;
mod validation;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::dataset::DataEvent;
use super::metrics::MeanLosses;
use super::player::PlayerFilter;
use super::schedule::{self, FINE_TUNING_RATE, Schedule};
use super::{
    BatchPart, DataLoader, Dataset, DatasetConfig, LoaderConfig, State, TrainError, calibrate,
    setup,
};
pub use config::FitConfig;
use early_stopping::{EarlyStopping, VALIDATIONS};
use outputs::{OutputLock, companion};
use resume::Resumption;
use training_loop::Fit;
pub use validation::ValidationScore;
use validation::ValidationSet;

const NEW_NETWORK_RATE: f32 = 0.01;
/// The default length of a run: passes over the data, and the fewest steps.
const DEFAULT_EPOCHS: u64 = 3;
const MIN_DEFAULT_STEPS: u64 = 40;

/// The means since the row before.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogRow {
    pub step: u64,
    pub seconds: f64,
    #[serde(rename = "rate")]
    pub learning_rate: f32,
    pub samples_per_second: f64,
    pub training: MeanLosses,
    pub held_out: Option<MeanLosses>,
    /// See [`ValidationScore::matched`]. Only a run with early stopping measures it as it goes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub matched: Option<f32>,
    pub dead_units: f32,
}

pub enum FitEvent<'a> {
    Resumed {
        step: u64,
    },
    Started {
        trainer: String,
        /// The length, if the data decided it.
        default_steps: Option<u64>,
    },
    Data(DataEvent<'a>),
    /// The share of the run that is done.
    Progress(f64),
    Row(&'a LogRow),
}

pub struct FitOutcome {
    /// False if the run was stopped, and can be resumed.
    pub is_finished: bool,
    /// `None` if no game was held out, or the run was stopped and has no early stopping.
    pub comparison: Option<Comparison>,
}

/// The starting network and the written one, on the same held-out positions.
pub struct Comparison {
    pub positions: usize,
    pub before: ValidationScore,
    pub after: ValidationScore,
    /// The steps that the written network has had: 0 if none made it better.
    pub steps: u64,
}

/// Trains `start`, or resumes the run that began with it.
pub fn run(
    start: State,
    config: &FitConfig,
    stop: &AtomicBool,
    mut report: impl FnMut(FitEvent) -> Result<()>,
) -> Result<FitOutcome> {
    let is_trained = schedule::is_trained(&start.network());
    let default_rate = if is_trained {
        FINE_TUNING_RATE
    } else {
        NEW_NETWORK_RATE
    };
    start.shape().check_file_name(&config.out)?;
    let _lock = OutputLock::take(&config.out)?;
    let Resumption {
        state,
        best_state,
        mut record,
    } = resume::begin(&start, config)?;
    let format = state.format();
    let step = state.steps();
    if step > 0 {
        report(FitEvent::Resumed { step })?;
    }
    let seed = config.seed.wrapping_add(step);
    let dataset = open_dataset(config, seed, stop, |event| report(FitEvent::Data(event)))?;
    let samples = DEFAULT_EPOCHS * dataset.training.positions();
    let suited_steps = samples
        .div_ceil(config.setup.batch() as u64)
        .max(MIN_DEFAULT_STEPS);
    let default_steps = *record.default_steps.get_or_insert(suited_steps);
    let mut trainer = config.setup.trainer(state, stop)?;
    report(FitEvent::Started {
        trainer: trainer.describe(),
        default_steps: (!config.has_length()).then_some(default_steps),
    })?;

    let loader_config = LoaderConfig {
        parts: vec![BatchPart::new(
            dataset.training.clone(),
            config.setup.batch(),
        )],
        priority: config.setup.training.priority,
        format,
        teacher: config.teacher.clone(),
        seed: config.seed,
    };
    let threads = config.setup.sampling_threads(&loader_config);
    let mut loader = DataLoader::new(&loader_config, threads, step)?;
    if config.imitation.is_none() {
        calibrate(&mut trainer, &loader_config)?;
    } else if !trainer.is_calibrated() {
        // A unit that a few games never fire is not dead, so none is revived.
        trainer.fit_batch_norm(&setup::calibration_batches(&loader_config)?)?;
    }
    let validation = ValidationSet::new(&dataset.held_out, format, config)?;
    let interval = default_steps
        .min(config.steps.unwrap_or(u64::MAX))
        .div_ceil(VALIDATIONS);
    let early_stopping = validation.as_ref().filter(|_| config.stops_early());
    let early_stopping = early_stopping
        .map(|validation| EarlyStopping::new(&start, best_state, interval, validation, config))
        .transpose()?;

    let mut run = Fit {
        config,
        schedule: Schedule {
            peak: config.setup.training.learning_rate.unwrap_or(default_rate),
            hold: 0.0,
        },
        validation,
        early_stopping,
        trainer,
        step,
        record,
    };
    run.save(&loader)?;
    let trained = run.train(&dataset, &mut loader, stop, &mut report);
    let saved = run.save(&loader);
    let last = trained.and(saved).with_context(|| {
        let path = companion(&config.out, "checkpoint");
        format!(
            "stopped after step {}; the last good state is in {}",
            run.step,
            path.display()
        )
    })?;
    run.finish(&start, &last)
}

/// Reads the data twice if the first pass shows a player's name to be a part of the whole.
fn open_dataset(
    config: &FitConfig,
    seed: u64,
    stop: &AtomicBool,
    mut report: impl FnMut(DataEvent) -> Result<()>,
) -> Result<Dataset> {
    let dataset_config = |player| DatasetConfig {
        follows: config.follows,
        validation: config.validation.clone(),
        player,
        ..DatasetConfig::new(&config.setup, true, seed)
    };
    let Some(imitation) = &config.imitation else {
        return Dataset::open(&config.data, dataset_config(None), stop, report);
    };
    let mut filter = PlayerFilter::new(imitation.player.clone());
    let mut is_first_pass = true;
    loop {
        let shared = Arc::new(filter);
        let on_data = |event: DataEvent| match event {
            DataEvent::Reading(_) => report(event),
            DataEvent::Damage(_) if is_first_pass => report(event),
            _ => Ok(()),
        };
        let opened = Dataset::open(
            &config.data,
            dataset_config(Some(shared.clone())),
            stop,
            on_data,
        );
        let was_read = opened
            .as_ref()
            .err()
            .is_none_or(|error| matches!(error.downcast_ref(), Some(TrainError::NoPositions)));
        if was_read && let Some(completed) = shared.complete_names()? {
            filter = completed;
            is_first_pass = false;
            continue;
        }
        let dataset = opened?;
        ensure!(
            dataset.held_out.positions() > 0,
            "one game is too few, since another must test what is learnt; add games, or give --validation"
        );
        report(DataEvent::Read(&dataset))?;
        return Ok(dataset);
    }
}
