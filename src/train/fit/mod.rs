//! One run of training on stored games, from a start or a checkpoint to a network file.

mod early_stopping;
mod outputs;
mod resume;
mod validation;

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::dataset::DataEvent;
use super::metrics::{self, MeanLosses};
use super::player::{PlayerConfig, PlayerFilter};
use super::schedule::{self, FINE_TUNING_RATE, Schedule};
use super::{
    DataLoader, Dataset, DatasetConfig, LoaderConfig, State, Teacher, TrainError, Trainer,
    TrainingSetup, calibrate, chart, checkpoint, setup,
};
use crate::net::{Bits, Network};
use crate::util::file;
use early_stopping::{EarlyStopping, VALIDATIONS};
use outputs::{OutputLock, companion};
use resume::{FitRecord, Resumption};
pub use validation::ValidationScore;
use validation::ValidationSet;

const NEW_NETWORK_RATE: f32 = 0.01;
/// One player's games are few, and a higher rate makes the network forget what they lack.
const IMITATION_RATE: f32 = 0.0005;
/// A GPU's usual batch would be all the moves of a small collection.
const IMITATION_BATCH: usize = 256;
/// The default length of a run: passes over the data, and the fewest steps.
const DEFAULT_EPOCHS: u64 = 3;
const MIN_DEFAULT_STEPS: u64 = 40;
/// A row of metrics follows each such share of the run, and each checkpoint.
const ROW_SHARE: f64 = 0.01;
const MIN_ROW_STEPS: u64 = 10;
/// The most batches of held-out samples in a row. A short run measures fewer, to stay short.
const HELD_OUT_BATCHES: u64 = 8;
const STEPS_PER_HELD_OUT_BATCH: u64 = 500;

pub struct FitConfig {
    pub setup: TrainingSetup,
    pub data: Vec<PathBuf>,
    /// Whether to take up the files that appear in `data` during the run.
    pub follows: bool,
    /// The games to hold out, in place of a part of `data`.
    pub validation: Vec<PathBuf>,
    pub out: PathBuf,
    /// The run ends at whichever limit comes first. With neither, the data decides.
    pub steps: Option<u64>,
    pub time: Option<Duration>,
    pub teacher: Option<Teacher>,
    /// See [`FitConfig::imitate`].
    pub imitation: Option<Imitation>,
    pub seed: u64,
    pub checkpoint_interval: Duration,
}

pub struct Imitation {
    player: PlayerConfig,
    /// Whether the starting network has that head. If not, nothing would teach the one that
    /// training adds.
    has_moves_left: bool,
}

impl FitConfig {
    /// Makes the run teach `start`, the network that it begins with, one player's moves. Its values
    /// are held in place by self-distillation: the results of a few games would ruin them, and
    /// without a target they would drift as the layers below them change.
    pub fn imitate(&mut self, player: PlayerConfig, start: &Network) -> Result<()> {
        let training = &mut self.setup.training;
        training.batch.get_or_insert(IMITATION_BATCH);
        training.learning_rate.get_or_insert(IMITATION_RATE);
        self.teacher = Some(Teacher {
            backend: self.setup.open(start.clone())?,
            shape: start.shape(),
            policy_share: 0.0,
            value_share: 1.0,
        });
        self.imitation = Some(Imitation {
            player,
            has_moves_left: start.moves_left.is_some(),
        });
        Ok(())
    }

    fn has_length(&self) -> bool {
        self.steps.is_some() || self.time.is_some()
    }

    fn stops_early(&self) -> bool {
        self.imitation.is_some() || !self.has_length()
    }

    /// The share of the run that is done.
    fn progress(&self, steps: u64, record: &FitRecord) -> f64 {
        let most_steps = if self.has_length() {
            self.steps
        } else {
            record.default_steps
        };
        let by_steps = most_steps.map(|most| steps as f64 / most as f64);
        let by_time = self.time.map(|time| record.seconds / time.as_secs_f64());
        by_steps.into_iter().chain(by_time).fold(0.0, f64::max)
    }

    /// The network that is scored and written for a state.
    fn network_of(&self, state: &State) -> Network {
        let mut network = state.ema_network();
        if self.imitation.as_ref().is_some_and(|it| !it.has_moves_left) {
            network.moves_left = None;
        }
        network
    }

    fn best_path(&self) -> PathBuf {
        companion(&self.out, "best-checkpoint")
    }
}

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
    let (format, step) = (state.format(), state.steps());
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
        buffers: vec![(dataset.training.clone(), config.setup.batch())],
        priority: config.setup.training.priority,
        format,
        teacher: config.teacher.clone(),
        seed: config.seed,
    };
    let mut loader = DataLoader::new(&loader_config, config.setup.sampling_threads(), step)?;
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

struct Fit<'a> {
    config: &'a FitConfig,
    schedule: Schedule,
    validation: Option<ValidationSet>,
    early_stopping: Option<EarlyStopping>,
    trainer: Trainer,
    step: u64,
    record: FitRecord,
}

impl Fit<'_> {
    fn progress(&self) -> f64 {
        self.config.progress(self.step, &self.record)
    }

    fn is_finished(&self) -> bool {
        let value_weight = self.config.setup.training.hyperparameters.value_weight;
        self.progress() >= 1.0 || early_stopping::has_stalled(&self.record.rows, value_weight)
    }

    /// It goes by the step alone, so that an interruption does not change which state is best.
    fn is_validation_due(&self) -> bool {
        let stopping = self.early_stopping.as_ref();
        stopping.is_some_and(|it| self.step.is_multiple_of(it.interval) || self.progress() >= 1.0)
    }

    fn train(
        &mut self,
        dataset: &Dataset,
        loader: &mut DataLoader,
        stop: &AtomicBool,
        report: &mut impl FnMut(FitEvent) -> Result<()>,
    ) -> Result<()> {
        let (clock, earlier) = (Instant::now(), self.record.seconds);
        let (batch, mut saved) = (self.config.setup.batch(), clock);
        while !self.is_finished() && !stop.load(Relaxed) {
            let (first_step, first_second, next_row) =
                (self.step, self.record.seconds, self.progress() + ROW_SHARE);
            let mut training = MeanLosses::default();
            let rate = loop {
                let rate = self.schedule.learning_rate(self.step, self.progress());
                training.add(self.trainer.step(
                    loader.take()?,
                    rate,
                    schedule::ema_weight(self.step),
                )?);
                self.step += 1;
                self.record.seconds = earlier + clock.elapsed().as_secs_f64();
                dataset.advance(batch, |event| report(FitEvent::Data(event)))?;
                report(FitEvent::Progress(self.progress()))?;
                let row_is_due = match self.early_stopping {
                    Some(_) => self.is_validation_due(),
                    None => self.progress() >= next_row && self.step >= first_step + MIN_ROW_STEPS,
                };
                if row_is_due
                    || self.progress() >= 1.0
                    || stop.load(Relaxed)
                    || saved.elapsed() >= self.config.checkpoint_interval
                {
                    break rate;
                }
            };
            let dead_units = self.trainer.dead_units()?;
            let score = self.validate()?;
            let row = LogRow {
                step: self.step,
                seconds: self.record.seconds,
                learning_rate: rate,
                samples_per_second: (self.step - first_step) as f64 * batch as f64
                    / (self.record.seconds - first_second),
                training,
                dead_units,
                held_out: score.map(|it| it.losses).or(self.held_out_losses()?),
                matched: score.map(|it| it.matched),
            };
            report(FitEvent::Row(self.record.rows.push_mut(row)))?;
            if saved.elapsed() >= self.config.checkpoint_interval {
                self.save(loader)?;
                saved = Instant::now();
            }
        }
        Ok(())
    }

    /// Scores the network that would be written now, if early stopping is due to.
    fn validate(&mut self) -> Result<Option<ValidationScore>> {
        let validation = self
            .validation
            .as_ref()
            .filter(|_| self.is_validation_due());
        let (Some(validation), Some(stopping)) = (validation, &mut self.early_stopping) else {
            return Ok(None);
        };
        let state = self.trainer.state()?;
        let score = validation.score(self.config.network_of(&state), &self.config.setup)?;
        stopping.consider(state, score)?;
        Ok(Some(score))
    }

    /// A quick estimate by the trainer, for the rows of a run without early stopping.
    fn held_out_losses(&mut self) -> Result<Option<MeanLosses>> {
        let (Some(validation), None) = (&self.validation, &self.early_stopping) else {
            return Ok(None);
        };
        let affordable = self
            .config
            .steps
            .unwrap_or(u64::MAX)
            .div_ceil(STEPS_PER_HELD_OUT_BATCH);
        let mut mean = MeanLosses::default();
        for samples in validation
            .batches
            .iter()
            .take(HELD_OUT_BATCHES.min(affordable) as usize)
        {
            mean.add(self.trainer.evaluate(samples)?);
        }
        Ok(Some(mean))
    }

    /// Writes the best network, or without early stopping the `last`, and compares it with `start`.
    fn finish(self, start: &State, last: &State) -> Result<FitOutcome> {
        let (config, is_finished) = (self.config, self.is_finished());
        let written = self
            .early_stopping
            .as_ref()
            .map_or(last, |it| &it.best_state);
        outputs::check_network(&config.out, &[self.record.output])?;
        file::replace(
            &config.out,
            &config.network_of(written).to_file(Bits::Sixteen)?,
        )?;
        let comparison = match (&self.validation, &self.early_stopping) {
            (Some(validation), stopping) if is_finished || stopping.is_some() => {
                let score = |state| validation.score(config.network_of(state), &config.setup);
                let (before, after) = match stopping {
                    Some(stopping) => (stopping.start, stopping.best),
                    None => (score(start)?, score(last)?),
                };
                Some(Comparison {
                    positions: validation.positions(),
                    before,
                    after,
                    steps: written.steps(),
                })
            }
            _ => None,
        };
        if is_finished {
            fs::remove_file(companion(&config.out, "checkpoint"))?;
            outputs::remove_if_present(&config.best_path())?;
        }
        Ok(FitOutcome {
            is_finished,
            comparison,
        })
    }

    /// Writes the checkpoint, the log and the chart, unless the last step has ruined the network.
    fn save(&mut self, loader: &DataLoader) -> Result<State> {
        if !loader.latest().is_empty() {
            self.trainer.evaluate(loader.latest())?;
        }
        let (state, rows) = (self.trainer.state()?, &self.record.rows);
        let path = |extension| companion(&self.config.out, extension);
        checkpoint::save(&path("checkpoint"), &state, &self.record)?;
        metrics::write_log(&path("jsonl"), rows)?;
        let series = |losses: fn(&LogRow) -> Option<MeanLosses>| {
            rows.iter()
                .filter_map(|row| Some((row.step as f64, losses(row)?)))
                .collect()
        };
        let panels = metrics::loss_panels(&[
            ("training", series(|row| Some(row.training))),
            ("held out", series(|row| row.held_out)),
        ]);
        file::replace(&path("svg"), chart::svg("steps", &panels).as_bytes())?;
        Ok(state)
    }
}
