//! Times whole training steps, from drawing the samples to updating the weights.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Serialize;
use shakmaty::KnownOutcome;

use super::SEED;
use crate::chess::pgn::PgnGame;
use crate::chess::sample_games;
use crate::data::GameRecord;
use crate::train::{
    BatchPart, DataLoader, Episode, LoaderConfig, ReplayBuffer, State, TrainingSetup, ValueMix,
    calibrate,
};

/// With their histories, these are more positions than a core's cache holds.
const GAMES: usize = 4096;
const WARM_UP_STEPS: usize = 2;
const LEARNING_RATE: f32 = 1e-3;
const EMA_WEIGHT: f32 = 0.01;

#[derive(Serialize)]
pub struct FitReport {
    pub shape: String,
    pub trainer: String,
    pub batch: usize,
    pub sampling_threads: usize,
    pub samples_per_second: f64,
    /// What the sampling threads supply when nothing waits for the device.
    pub sampled_per_second: f64,
}

pub fn measure(setup: &TrainingSetup, state: State, time: Duration) -> Result<FitReport> {
    let batch = setup.batch();
    let shape = state.shape().to_string();
    let loader_config = LoaderConfig {
        parts: vec![BatchPart::new(
            Arc::new(sample_buffer(setup.training.value_mix)),
            batch,
        )],
        priority: setup.training.priority,
        format: state.format(),
        teacher: None,
        seed: SEED,
    };
    let sampling_threads = setup.sampling_threads(&loader_config);
    let mut loader = DataLoader::new(&loader_config, sampling_threads, 0)?;
    let sampled = calls_per_second(time / 4, || loader.take().map(drop))?;

    let mut trainer = setup.trainer(state, &false.into())?;
    calibrate(&mut trainer, &loader_config)?;
    let steps = calls_per_second(time, || {
        trainer.step(loader.take()?, LEARNING_RATE, EMA_WEIGHT)?;
        Ok(())
    })?;
    Ok(FitReport {
        shape,
        trainer: trainer.describe(),
        batch,
        sampling_threads,
        samples_per_second: steps * batch as f64,
        sampled_per_second: sampled * batch as f64,
    })
}

fn sample_buffer(value_mix: ValueMix) -> ReplayBuffer {
    let buffer = ReplayBuffer::default();
    for game in sample_games(SEED, GAMES) {
        let pgn = PgnGame {
            tags: Vec::new(),
            game,
            result: Some(KnownOutcome::Draw),
        };
        if let Some(episode) = Episode::new(&GameRecord::from_pgn(0, &pgn), value_mix) {
            buffer.push(episode, u64::MAX);
        }
    }
    buffer
}

/// As much work is under way when the clock starts as when it stops.
fn calls_per_second(time: Duration, mut call: impl FnMut() -> Result<()>) -> Result<f64> {
    (0..WARM_UP_STEPS).try_for_each(|_| call())?;
    let start = Instant::now();
    let mut calls = 0.0;
    while calls == 0.0 || start.elapsed() < time {
        call()?;
        calls += 1.0;
    }
    Ok(calls / start.elapsed().as_secs_f64())
}
