//! One run of training on stored games, from a start or a checkpoint to a network file.

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::dataset::DataEvent;
use super::metrics::{self, MeanLosses};
use super::outputs::{self, Identity, OutputLock, companion};
use super::schedule::{self, FINE_TUNING_RATE, Schedule};
use super::state::version1;
use super::{
    DataLoader, Dataset, DatasetConfig, LoaderConfig, Samples, State, Teacher, Trainer,
    TrainingSetup, calibrate, chart, checkpoint,
};
use crate::net::Bits;

const NEW_NETWORK_RATE: f32 = 0.01;
/// A row of metrics follows each such share of the run, and each checkpoint.
const ROW_SHARE: f64 = 0.01;
const MIN_ROW_STEPS: u64 = 10;
/// The most batches of held-out samples. A short run measures fewer, to stay short.
const HELD_OUT_BATCHES: u64 = 8;
const STEPS_PER_HELD_OUT_BATCH: u64 = 500;

pub struct FitConfig {
    pub setup: TrainingSetup,
    pub data: Vec<PathBuf>,
    /// Whether to take up the files that appear in `data` during the run.
    pub follows: bool,
    pub out: PathBuf,
    /// The run ends at whichever limit comes first.
    pub steps: Option<u64>,
    pub time: Option<Duration>,
    pub teacher: Option<Teacher>,
    pub seed: u64,
    pub checkpoint_interval: Duration,
}

impl FitConfig {
    /// The share of the run that is done.
    fn progress(&self, steps: u64, seconds: f64) -> f64 {
        let by_steps = self.steps.map(|most| steps as f64 / most as f64);
        let by_time = self.time.map(|time| seconds / time.as_secs_f64());
        by_steps.into_iter().chain(by_time).fold(0.0, f64::max)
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
    pub dead_units: f32,
}

/// What a checkpoint holds beside the state.
#[derive(Serialize, Deserialize)]
struct FitRecord {
    /// A checksum of the state that the run began with.
    origin: u32,
    /// Checkpoints of version 1 have none.
    identity: Option<Identity>,
    /// A checksum of the network that the run wrote when it was last stopped.
    output: Option<u32>,
    seconds: f64,
    rows: Vec<LogRow>,
}

pub enum FitEvent<'a> {
    Resumed {
        step: u64,
    },
    Started {
        trainer: String,
    },
    Data(DataEvent<'a>),
    /// The share of the run that is done.
    Progress(f64),
    Row(&'a LogRow),
}

/// Trains `start`, or resumes the run that began with it. Returns false if `stop` cut it short.
pub fn run(
    start: State,
    config: &FitConfig,
    stop: &AtomicBool,
    mut report: impl FnMut(FitEvent) -> Result<()>,
) -> Result<bool> {
    let is_trained = schedule::is_trained(&start.network());
    let default_rate = if is_trained {
        FINE_TUNING_RATE
    } else {
        NEW_NETWORK_RATE
    };
    start.shape().check_file_name(&config.out)?;
    let _lock = OutputLock::take(&config.out)?;
    let (state, record) = begin(start, config)?;
    let (format, step) = (state.format(), state.steps());
    if step > 0 {
        report(FitEvent::Resumed { step })?;
    }
    let mut trainer = config.setup.trainer(state, stop)?;
    report(FitEvent::Started {
        trainer: trainer.describe(),
    })?;

    let dataset_config = DatasetConfig {
        follows: config.follows,
        ..DatasetConfig::new(&config.setup, true, config.seed.wrapping_add(step))
    };
    let on_data = |event: DataEvent| report(FitEvent::Data(event));
    let dataset = Dataset::open(&config.data, dataset_config, stop, on_data)?;
    let loader_config = LoaderConfig {
        buffers: vec![(dataset.training.clone(), config.setup.batch())],
        priority: config.setup.training.priority,
        format,
        teacher: config.teacher.clone(),
        seed: config.seed,
    };
    let mut loader = DataLoader::new(&loader_config, config.setup.sampling_threads(), step)?;
    calibrate(&mut trainer, &loader_config)?;

    let mut run = Fit {
        config,
        schedule: Schedule {
            peak: config.setup.training.learning_rate.unwrap_or(default_rate),
            hold: 0.0,
        },
        held_out: held_out(&dataset, loader_config, config)?,
        trainer,
        step,
        record,
    };
    run.save(&loader)?;
    let trained = run.train(&dataset, &mut loader, stop, &mut report);
    let saved = run.save(&loader);
    let network = trained
        .and(saved)
        .with_context(|| {
            let path = companion(&config.out, "checkpoint");
            format!(
                "stopped after step {}; the last good state is in {}",
                run.step,
                path.display()
            )
        })?
        .ema_network();
    outputs::check_network(&config.out, &[run.record.output])?;
    checkpoint::replace(&config.out, &network.to_file(Bits::Sixteen)?)?;
    let is_finished = run.progress() >= 1.0;
    if is_finished {
        fs::remove_file(companion(&config.out, "checkpoint"))?;
    }
    Ok(is_finished)
}

/// Finds the state to go on from, and refuses an output that would destroy something.
fn begin(start: State, config: &FitConfig) -> Result<(State, FitRecord)> {
    let (origin, identity) = (start.checksum(), Identity::of(config));
    let path = companion(&config.out, "checkpoint");
    let Some((state, mut record)) = checkpoint::load::<FitRecord>(&path)? else {
        outputs::check_free(&config.out)?;
        let record = FitRecord {
            origin,
            identity: Some(identity),
            output: None,
            seconds: 0.0,
            rows: Vec::new(),
        };
        return Ok((start, record));
    };
    let refusal = |run: &str| {
        let path = path.display();
        format!("{path} is from a run with {run}; resume that, remove it, or choose another --out")
    };
    ensure!(
        record.origin == origin || Some(record.origin) == version1::checksum(&start),
        refusal("another starting network or seed")
    );
    match &record.identity {
        // It has no work to lose.
        _ if state.steps() == 0 => {}
        Some(earlier) => ensure!(identity.continues(earlier), refusal(&earlier.to_string())),
        None => ensure!(
            config.progress(state.steps(), record.seconds) < 1.0,
            refusal("more --steps or --minutes")
        ),
    }
    // A run that was stopped has written the network of its checkpoint.
    let last = crc32fast::hash(&state.ema_network().to_file(Bits::Sixteen)?);
    record.output = outputs::check_network(&config.out, &[record.output, Some(last)])?;
    record.identity = Some(identity);
    Ok((state, record))
}

/// The same samples serve for the whole run, so that its rows can be compared.
fn held_out(
    dataset: &Dataset,
    loader_config: LoaderConfig,
    config: &FitConfig,
) -> Result<Vec<Samples>> {
    let (positions, batch) = (dataset.held_out.positions(), config.setup.batch());
    if positions == 0 {
        return Ok(Vec::new());
    }
    let affordable = config
        .steps
        .map_or(u64::MAX, |steps| steps.div_ceil(STEPS_PER_HELD_OUT_BATCH));
    let batches = HELD_OUT_BATCHES
        .min(affordable)
        .min(positions.div_ceil(batch as u64));
    let mut loader = DataLoader::new(
        &LoaderConfig {
            buffers: vec![(dataset.held_out.clone(), batch)],
            ..loader_config
        },
        1,
        0,
    )?;
    (0..batches).map(|_| loader.take().cloned()).collect()
}

struct Fit<'a> {
    config: &'a FitConfig,
    schedule: Schedule,
    held_out: Vec<Samples>,
    trainer: Trainer,
    step: u64,
    record: FitRecord,
}

impl Fit<'_> {
    fn progress(&self) -> f64 {
        self.config.progress(self.step, self.record.seconds)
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
        while self.progress() < 1.0 && !stop.load(Relaxed) {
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
                dataset
                    .advance(batch)
                    .try_for_each(|cause| report(FitEvent::Data(DataEvent::Damage(&cause))))?;
                report(FitEvent::Progress(self.progress()))?;
                let row_is_due =
                    self.progress() >= next_row && self.step >= first_step + MIN_ROW_STEPS;
                if row_is_due
                    || self.progress() >= 1.0
                    || stop.load(Relaxed)
                    || saved.elapsed() >= self.config.checkpoint_interval
                {
                    break rate;
                }
            };
            let row = LogRow {
                step: self.step,
                seconds: self.record.seconds,
                learning_rate: rate,
                samples_per_second: (self.step - first_step) as f64 * batch as f64
                    / (self.record.seconds - first_second),
                training,
                dead_units: self.trainer.dead_units()?,
                held_out: self.measure()?,
            };
            report(FitEvent::Row(self.record.rows.push_mut(row)))?;
            if saved.elapsed() >= self.config.checkpoint_interval {
                self.save(loader)?;
                saved = Instant::now();
            }
        }
        Ok(())
    }

    fn measure(&mut self) -> Result<Option<MeanLosses>> {
        let mut mean = MeanLosses::default();
        for samples in &self.held_out {
            mean.add(self.trainer.evaluate(samples)?);
        }
        Ok((!self.held_out.is_empty()).then_some(mean))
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
        checkpoint::replace(&path("svg"), chart::svg("steps", &panels).as_bytes())?;
        Ok(state)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_notes_of_version_1_checkpoints_stay_readable() {
        let stored = r#"{"origin":7,"seconds":4.5,"rows":[{"step":10,"seconds":1.25,"rate":0.005,
            "samples_per_second":130.0,"training":{"policy":3.5,"value":0.5,"moves_left":0.25},
            "held_out":null,"dead_units":0.04}]}"#;
        let record: FitRecord = serde_json::from_str(stored).unwrap();
        assert_eq!((record.origin, record.rows[0].training.policy), (7, 3.5));
    }
}
