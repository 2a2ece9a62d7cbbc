//! `ouzel bench fit`: whole training steps, from drawing the samples to updating the weights.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::value_parser;
use serde::Serialize;
use shakmaty::KnownOutcome;

use super::{Common, SEED};
use crate::chess::pgn::PgnGame;
use crate::chess::sample_games;
use crate::cli::fit::listen_to;
use crate::data::GameRecord;
use crate::train::{
    DataLoader, Episode, LoaderConfig, ReplayBuffer, State, TrainingConfig, TrainingSetup,
    calibrate,
};

/// With their histories, these are more positions than a core's cache holds.
const GAMES: usize = 4096;
const WARM_UP_STEPS: usize = 2;
const RATE: f32 = 1e-3;
const EMA_WEIGHT: f32 = 0.01;

#[derive(clap::Args)]
#[command(mut_arg("weights", |flag| flag.help("Network to train; without it or --shape, a new 64x6 one")))]
pub struct Args {
    #[command(flatten)]
    common: Common,
    /// Samples in a step [default: 2048 on a GPU, else 256]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(2..))]
    batch: Option<u16>,
}

#[derive(Serialize)]
struct FitSpeed {
    shape: String,
    trainer: String,
    batch: usize,
    sampling_threads: usize,
    samples_per_second: f64,
    /// What the sampling threads supply when nothing waits for the device.
    sampled_per_second: f64,
}

pub fn run(Args { common, batch }: Args) -> Result<()> {
    let training = TrainingConfig {
        batch: batch.map(usize::from),
        ..TrainingConfig::default()
    };
    let state = State::from_weights_or_new(&common.backend_config, common.shape, SEED)?;
    let setup = TrainingSetup::new(&common.backend_config, training)?;
    listen_to(&setup);
    let buffer = Arc::new(ReplayBuffer::default());
    for game in sample_games(SEED, GAMES) {
        let pgn = PgnGame {
            tags: Default::default(),
            game,
            result: Some(KnownOutcome::Draw),
        };
        let episode = Episode::new(&GameRecord::from_pgn(0, &pgn), training.value_mix);
        episode
            .into_iter()
            .for_each(|episode| buffer.push(episode, u64::MAX));
    }
    let (batch, shape) = (setup.batch(), state.shape().to_string());
    let loader_config = LoaderConfig {
        buffers: vec![(buffer, batch)],
        priority: training.priority,
        format: state.format(),
        teacher: None,
        seed: SEED,
    };
    let mut loader = DataLoader::new(&loader_config, setup.sampling_threads(), 0)?;
    let sampled = rate(common.seconds / 4, || loader.take().map(drop))?;
    let mut trainer = setup.trainer(state, &false.into())?;
    calibrate(&mut trainer, &loader_config)?;
    let steps = rate(common.seconds, || {
        Ok(trainer.step(loader.take()?, RATE, EMA_WEIGHT).map(drop)?)
    })?;

    let report = FitSpeed {
        shape,
        trainer: trainer.describe(),
        batch,
        sampling_threads: setup.sampling_threads(),
        samples_per_second: steps * batch as f64,
        sampled_per_second: sampled * batch as f64,
    };
    let out = &mut io::stdout();
    if common.json {
        return Ok(writeln!(out, "{}", serde_json::to_string(&report)?)?);
    }
    writeln!(
        out,
        "{} with {}, batch {batch}",
        report.shape, report.trainer
    )?;
    writeln!(out, "samples/s: {:.0}", report.samples_per_second)?;
    Ok(writeln!(
        out,
        "sampling alone, samples/s: {:.0} (threads: {})",
        report.sampled_per_second, report.sampling_threads
    )?)
}

/// Calls a second. As much work is under way when the clock starts as when it stops.
fn rate(time: Duration, mut call: impl FnMut() -> Result<()>) -> Result<f64> {
    (0..WARM_UP_STEPS).try_for_each(|_| call())?;
    let (start, mut calls) = (Instant::now(), 0.0);
    while calls == 0.0 || start.elapsed() < time {
        call()?;
        calls += 1.0;
    }
    Ok(calls / start.elapsed().as_secs_f64())
}
