//! The samples that `fit` trains on, as dense arrays for other frameworks.

use std::collections::VecDeque;
use std::mem;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::thread::{self, JoinHandle};

use anyhow::{anyhow, ensure};

use super::inputs::padded;
use super::{Error, Inputs, Network};
use crate::devices::cores;
use crate::encode::InputFormat;
use crate::train::dataset::DataEvent;
use crate::train::{
    BatchPart, DataLoader, Dataset, DatasetConfig, LoaderConfig, Samples, TrainingConfig,
};

/// Each thread holds a batch, which can take tens of megabytes.
const MOST_DEFAULT_THREADS: usize = 8;
const MAX_THREADS: usize = 512;
const MAX_BATCH: usize = 65_536;
/// Skipped files and games beyond this many get no warning of their own.
const DAMAGE_TOLD: usize = 10;

/// How [`Network::training_batches`] draws its samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BatchOptions {
    /// The samples in a batch.
    pub size: usize,
    /// Decides the batches, if the data fits the window.
    pub seed: u64,
    /// The threads that read files and make batches; 0 for one a core, up to eight.
    pub threads: usize,
    /// The most positions to hold in memory, at about 70 bytes each. Larger data streams through.
    pub window: u64,
}

impl Default for BatchOptions {
    fn default() -> BatchOptions {
        BatchOptions {
            size: 1024,
            seed: 0,
            threads: 0,
            window: TrainingConfig::default().window,
        }
    }
}

/// Positions, with what a network should say about them. All is for the side to move.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TrainingBatch {
    /// The positions and their legal moves.
    pub inputs: Inputs,
    /// `[position][width]`: the probability of each of [`Inputs::indices`].
    pub policy: Vec<f32>,
    /// The chances of a win, a draw and a loss.
    pub wdl: Vec<[f32; 3]>,
    /// The plies to the end of the game; negative if it was not played out.
    pub moves_left: Vec<f32>,
}

impl TrainingBatch {
    fn new(samples: &Samples, format: InputFormat) -> TrainingBatch {
        TrainingBatch {
            inputs: Inputs::new(&samples.positions, format),
            policy: padded(&samples.positions, |at| samples.policy[at]),
            wdl: samples.targets.iter().map(|it| it.wdl).collect(),
            moves_left: samples.targets.iter().map(|it| it.plies_left).collect(),
        }
    }
}

/// An endless iterator of batches, which background threads keep ready.
pub struct TrainingBatches {
    dataset: Dataset,
    loader: DataLoader,
    format: InputFormat,
    threads: usize,
    /// The threads that unpack the next batches, in their order.
    unpacking: VecDeque<JoinHandle<TrainingBatch>>,
    damage: DamageLog,
}

#[derive(Default)]
struct DamageLog {
    count: usize,
    unread: Vec<String>,
}

impl DamageLog {
    fn note(&mut self, event: DataEvent) -> anyhow::Result<()> {
        let DataEvent::Damage(cause) = event else {
            return Ok(());
        };
        self.count += 1;
        if self.count <= DAMAGE_TOLD {
            self.unread.push(format!("skipping {cause}"));
        } else if self.count == DAMAGE_TOLD + 1 {
            let more = "skipping more files or games; `ouzel data check` lists them";
            self.unread.push(more.into());
        }
        Ok(())
    }
}

impl Network {
    /// Reads whatever `ouzel fit --data` reads, and draws samples from it as `fit` does, in this
    /// network's input format: at random with replacement, some mirrored, and some without their
    /// history. No game is held out. It returns once the window is full or the data is at its end.
    ///
    /// # Errors
    ///
    /// If an option is out of range, a path cannot be read, the data has no position to train on,
    /// or another thread sets `stop`.
    pub fn training_batches(
        &self,
        paths: &[PathBuf],
        options: BatchOptions,
        stop: &AtomicBool,
    ) -> Result<TrainingBatches, Error> {
        TrainingBatches::open(paths, self.opened.network.format, options, stop).map_err(Error::of)
    }
}

impl TrainingBatches {
    fn open(
        paths: &[PathBuf],
        format: InputFormat,
        options: BatchOptions,
        stop: &AtomicBool,
    ) -> anyhow::Result<TrainingBatches> {
        ensure!(
            (1..=MAX_BATCH).contains(&options.size),
            "a batch's size must be from 1 to {MAX_BATCH}"
        );
        ensure!(options.window > 0, "the window must be at least 1");
        ensure!(
            options.threads <= MAX_THREADS,
            "threads must be at most {MAX_THREADS}"
        );
        let threads = match options.threads {
            0 => cores().min(MOST_DEFAULT_THREADS),
            threads => threads,
        };
        let training = TrainingConfig::default();
        let config = DatasetConfig {
            capacity: options.window,
            value_mix: training.value_mix,
            holds_out: false,
            validation: Vec::new(),
            player: None,
            follows: false,
            threads,
            seed: options.seed,
        };
        let mut damage = DamageLog::default();
        let opened = Dataset::open(paths, config, stop, |event| damage.note(event));
        let dataset = opened.map_err(|error| match damage.unread.first() {
            Some(skipped) => anyhow!("{error:#}, after {skipped}"),
            None => error,
        })?;
        let loader_config = LoaderConfig {
            parts: vec![BatchPart::new(dataset.training.clone(), options.size)],
            priority: training.priority,
            format,
            teacher: None,
            seed: options.seed,
        };
        Ok(TrainingBatches {
            loader: DataLoader::new(&loader_config, threads, 0)?,
            dataset,
            format,
            threads,
            unpacking: VecDeque::new(),
            damage,
        })
    }

    /// The positions that samples are now drawn from. Unless the data is larger than the window,
    /// that many samples make an epoch.
    pub fn positions(&self) -> u64 {
        self.dataset.training.positions()
    }

    /// The damaged files and games that were skipped since the last call.
    pub fn take_warnings(&mut self) -> Vec<String> {
        mem::take(&mut self.damage.unread)
    }

    fn take_batch(&mut self) -> anyhow::Result<TrainingBatch> {
        while self.unpacking.len() <= self.threads {
            let samples = self.loader.take()?.clone();
            self.dataset
                .advance(samples.len(), |event| self.damage.note(event))?;
            let format = self.format;
            let unpack = move || TrainingBatch::new(&samples, format);
            self.unpacking
                .push_back(thread::Builder::new().spawn(unpack)?);
        }
        let oldest = self.unpacking.pop_front().expect("some have been started");
        Ok(oldest.join().expect("unpacking does not panic"))
    }
}

impl Iterator for TrainingBatches {
    type Item = Result<TrainingBatch, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.take_batch().map_err(Error::of))
    }
}
