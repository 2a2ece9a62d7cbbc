//! One run of training on stored games, from a start or a checkpoint to a network file.

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::metrics::{self, MeanLosses};
use super::outputs::{self, Identity, OutputLock, companion};
use super::schedule::{self, REFINING_RATE, Schedule};
use super::state::version1;
use super::{
    Corpus, CorpusPlan, Feed, Menu, Samples, Setup, State, Teacher, Trainer, calibrate, chart,
    checkpoint,
};
use crate::net::Bits;

const NEW_NETWORK_RATE: f32 = 0.01;
/// A row of metrics follows each such share of the run, and each checkpoint.
const ROW_SHARE: f64 = 0.01;
const MIN_ROW_STEPS: u64 = 10;
/// The most batches of held-out samples. A short run measures fewer, to stay short.
const HELD_OUT_BATCHES: u64 = 8;
const STEPS_PER_HELD_OUT_BATCH: u64 = 500;

pub struct Plan {
    pub setup: Setup,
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

impl Plan {
    /// The share of the run that is done.
    fn progress(&self, steps: u64, seconds: f64) -> f64 {
        let by_steps = self.steps.map(|most| steps as f64 / most as f64);
        let by_time = self.time.map(|time| seconds / time.as_secs_f64());
        by_steps.into_iter().chain(by_time).fold(0.0, f64::max)
    }
}

/// The means since the row before.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Row {
    pub step: u64,
    pub seconds: f64,
    pub rate: f32,
    pub samples_per_second: f64,
    pub training: MeanLosses,
    pub held_out: Option<MeanLosses>,
    pub dead_units: f32,
}

/// What a checkpoint holds beside the state.
#[derive(Serialize, Deserialize)]
struct Notes {
    /// A checksum of the state that the run began with.
    origin: u32,
    /// Checkpoints of version 1 have none.
    identity: Option<Identity>,
    /// A checksum of the network that the run wrote when it was last stopped.
    output: Option<u32>,
    seconds: f64,
    rows: Vec<Row>,
}

pub enum Event<'a> {
    Resumed {
        step: u64,
    },
    Started {
        trainer: String,
    },
    /// So many positions have been read.
    Reading(u64),
    Damage(&'a str),
    Read(&'a Corpus),
    /// The share of the run that is done.
    Progress(f64),
    Row(&'a Row),
}

/// Trains `start`, or resumes the run that began with it. Returns false if `stop` cut it short.
pub fn run(
    start: State,
    plan: &Plan,
    stop: &AtomicBool,
    mut report: impl FnMut(Event) -> Result<()>,
) -> Result<bool> {
    let is_trained = schedule::is_trained(&start.network());
    let default_rate = if is_trained {
        REFINING_RATE
    } else {
        NEW_NETWORK_RATE
    };
    start.shape().check_file_name(&plan.out)?;
    let _lock = OutputLock::take(&plan.out)?;
    let (state, notes) = begin(start, plan)?;
    let (format, step) = (state.format(), state.steps());
    if step > 0 {
        report(Event::Resumed { step })?;
    }
    let mut trainer = plan.setup.trainer(state, stop)?;
    report(Event::Started {
        trainer: trainer.describe(),
    })?;

    let corpus_plan = CorpusPlan {
        follows: plan.follows,
        ..CorpusPlan::new(&plan.setup, true, plan.seed.wrapping_add(step))
    };
    let corpus = Corpus::open(&plan.data, corpus_plan, |positions, damage| {
        ensure!(!stop.load(Relaxed), "stopped while reading the data");
        report(damage.map_or(Event::Reading(positions), Event::Damage))
    })?;
    report(Event::Read(&corpus))?;
    let menu = Menu {
        windows: vec![(corpus.training.clone(), plan.setup.batch())],
        format,
        teacher: plan.teacher.clone(),
        seed: plan.seed,
    };
    let mut feed = Feed::new(&menu, plan.setup.sampling_threads(), step)?;
    calibrate(&mut trainer, &menu)?;

    let mut run = Run {
        plan,
        schedule: Schedule {
            peak: plan.setup.training.rate.unwrap_or(default_rate),
            hold: 0.0,
        },
        held_out: held_out(&corpus, menu, plan)?,
        trainer,
        step,
        notes,
    };
    run.save(&feed)?;
    let trained = run.train(&corpus, &mut feed, stop, &mut report);
    let saved = run.save(&feed);
    let network = trained
        .and(saved)
        .with_context(|| {
            let path = companion(&plan.out, "checkpoint");
            format!(
                "stopped after step {}; the last good state is in {}",
                run.step,
                path.display()
            )
        })?
        .averaged_network();
    outputs::check_network(&plan.out, &[run.notes.output])?;
    checkpoint::replace(&plan.out, &network.to_file(Bits::Sixteen)?)?;
    let is_finished = run.progress() >= 1.0;
    if is_finished {
        fs::remove_file(companion(&plan.out, "checkpoint"))?;
    }
    Ok(is_finished)
}

/// Finds the state to go on from, and refuses an output that would destroy something.
fn begin(start: State, plan: &Plan) -> Result<(State, Notes)> {
    let (origin, identity) = (start.checksum(), Identity::of(plan));
    let path = companion(&plan.out, "checkpoint");
    let Some((state, mut notes)) = checkpoint::load::<Notes>(&path)? else {
        outputs::check_free(&plan.out)?;
        let notes = Notes {
            origin,
            identity: Some(identity),
            output: None,
            seconds: 0.0,
            rows: Vec::new(),
        };
        return Ok((start, notes));
    };
    let refusal = |run: &str| {
        let path = path.display();
        format!("{path} is from a run with {run}; resume that, remove it, or choose another --out")
    };
    ensure!(
        notes.origin == origin || Some(notes.origin) == version1::checksum(&start),
        refusal("another starting network or seed")
    );
    match &notes.identity {
        // It has no work to lose.
        _ if state.steps() == 0 => {}
        Some(earlier) => ensure!(identity.continues(earlier), refusal(&earlier.to_string())),
        None => ensure!(
            plan.progress(state.steps(), notes.seconds) < 1.0,
            refusal("more --steps or --minutes")
        ),
    }
    // A run that was stopped has written the network of its checkpoint.
    let last = crc32fast::hash(&state.averaged_network().to_file(Bits::Sixteen)?);
    notes.output = outputs::check_network(&plan.out, &[notes.output, Some(last)])?;
    notes.identity = Some(identity);
    Ok((state, notes))
}

/// The same samples serve for the whole run, so that its rows can be compared.
fn held_out(corpus: &Corpus, menu: Menu, plan: &Plan) -> Result<Vec<Samples>> {
    let (positions, batch) = (corpus.held_out.positions(), plan.setup.batch());
    if positions == 0 {
        return Ok(Vec::new());
    }
    let affordable = plan
        .steps
        .map_or(u64::MAX, |steps| steps.div_ceil(STEPS_PER_HELD_OUT_BATCH));
    let batches = HELD_OUT_BATCHES
        .min(affordable)
        .min(positions.div_ceil(batch as u64));
    let mut feed = Feed::new(
        &Menu {
            windows: vec![(corpus.held_out.clone(), batch)],
            ..menu
        },
        1,
        0,
    )?;
    (0..batches).map(|_| feed.take().cloned()).collect()
}

struct Run<'a> {
    plan: &'a Plan,
    schedule: Schedule,
    held_out: Vec<Samples>,
    trainer: Trainer,
    step: u64,
    notes: Notes,
}

impl Run<'_> {
    fn progress(&self) -> f64 {
        self.plan.progress(self.step, self.notes.seconds)
    }

    fn train(
        &mut self,
        corpus: &Corpus,
        feed: &mut Feed,
        stop: &AtomicBool,
        report: &mut impl FnMut(Event) -> Result<()>,
    ) -> Result<()> {
        let (clock, earlier) = (Instant::now(), self.notes.seconds);
        let (batch, mut saved) = (self.plan.setup.batch(), clock);
        while self.progress() < 1.0 && !stop.load(Relaxed) {
            let (first_step, first_second, next_row) =
                (self.step, self.notes.seconds, self.progress() + ROW_SHARE);
            let mut training = MeanLosses::default();
            let rate = loop {
                let rate = self.schedule.rate(self.step, self.progress());
                training.add(self.trainer.step(
                    feed.take()?,
                    rate,
                    schedule::averaging(self.step),
                )?);
                self.step += 1;
                self.notes.seconds = earlier + clock.elapsed().as_secs_f64();
                corpus
                    .advance(batch)
                    .try_for_each(|cause| report(Event::Damage(&cause)))?;
                report(Event::Progress(self.progress()))?;
                let row_is_due =
                    self.progress() >= next_row && self.step >= first_step + MIN_ROW_STEPS;
                if row_is_due
                    || self.progress() >= 1.0
                    || stop.load(Relaxed)
                    || saved.elapsed() >= self.plan.checkpoint_interval
                {
                    break rate;
                }
            };
            let row = Row {
                step: self.step,
                seconds: self.notes.seconds,
                rate,
                samples_per_second: (self.step - first_step) as f64 * batch as f64
                    / (self.notes.seconds - first_second),
                training,
                dead_units: self.trainer.dead_units()?,
                held_out: self.measure()?,
            };
            report(Event::Row(self.notes.rows.push_mut(row)))?;
            if saved.elapsed() >= self.plan.checkpoint_interval {
                self.save(feed)?;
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
    fn save(&mut self, feed: &Feed) -> Result<State> {
        if !feed.latest().is_empty() {
            self.trainer.evaluate(feed.latest())?;
        }
        let (state, rows) = (self.trainer.state()?, &self.notes.rows);
        let path = |extension| companion(&self.plan.out, extension);
        checkpoint::save(&path("checkpoint"), &state, &self.notes)?;
        metrics::write_log(&path("jsonl"), rows)?;
        let series = |losses: fn(&Row) -> Option<MeanLosses>| {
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
        let notes: Notes = serde_json::from_str(stored).unwrap();
        assert_eq!((notes.origin, notes.rows[0].training.policy), (7, 3.5));
    }
}
