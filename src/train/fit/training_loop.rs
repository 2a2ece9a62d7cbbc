//! The steps of a run, with its log, its checkpoints and the network that it writes.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use anyhow::Result;

use super::early_stopping::{self, EarlyStopping};
use super::outputs::{self, companion};
use super::resume::FitRecord;
use super::validation::{ValidationScore, ValidationSet};
use super::{Comparison, FitConfig, FitEvent, FitOutcome, LogRow};
use crate::net::Bits;
use crate::train::metrics::{self, MeanLosses};
use crate::train::schedule::{self, Schedule};
use crate::train::{DataLoader, Dataset, State, Trainer, chart, checkpoint};
use crate::util::file;

/// A row of metrics follows each such share of the run, and each checkpoint.
const ROW_SHARE: f64 = 0.01;
const MIN_ROW_STEPS: u64 = 10;
/// The most batches of held-out samples in a row. A short run measures fewer, to stay short.
const HELD_OUT_BATCHES: u64 = 8;
const STEPS_PER_HELD_OUT_BATCH: u64 = 500;

pub struct Fit<'a> {
    pub config: &'a FitConfig,
    pub schedule: Schedule,
    pub validation: Option<ValidationSet>,
    pub early_stopping: Option<EarlyStopping>,
    pub trainer: Trainer,
    pub step: u64,
    pub record: FitRecord,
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

    pub fn train(
        &mut self,
        dataset: &Dataset,
        loader: &mut DataLoader,
        stop: &AtomicBool,
        report: &mut impl FnMut(FitEvent) -> Result<()>,
    ) -> Result<()> {
        let batch = self.config.setup.batch();
        let earlier = self.record.seconds;
        let clock = Instant::now();
        let mut saved = clock;
        while !self.is_finished() && !stop.load(Relaxed) {
            let first_step = self.step;
            let first_second = self.record.seconds;
            let next_row = self.progress() + ROW_SHARE;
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
    pub fn finish(self, start: &State, last: &State) -> Result<FitOutcome> {
        let config = self.config;
        let is_finished = self.is_finished();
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
    pub fn save(&mut self, loader: &DataLoader) -> Result<State> {
        if !loader.latest().is_empty() {
            self.trainer.evaluate(loader.latest())?;
        }
        let state = self.trainer.state()?;
        let rows = &self.record.rows;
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
