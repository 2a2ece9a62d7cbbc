//! The figures of one run of `ouzel bench`, and what counts as a slowdown.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::devices::OpenNetwork;
use crate::util::small_file::read_text;

const VERSION: u32 = 1;
/// Two runs differ by more than their own samples suggest, so a smaller loss is never flagged.
const LEAST_LOSS: f64 = 0.05;
/// A loss must also be this many standard errors.
const STANDARD_ERRORS: f64 = 3.0;

#[derive(Deserialize, Serialize)]
pub struct Record {
    version: u32,
    pub shape: String,
    pub backend: String,
    pub threads: usize,
    pub figures: Vec<Figure>,
}

#[derive(Deserialize, Serialize)]
pub struct Figure {
    pub name: String,
    /// Rates, of which there are at least two.
    pub samples: Vec<f64>,
}

/// A figure against an earlier one. Both numbers are shares of that one.
pub struct Change {
    pub gain: f64,
    pub noise: f64,
}

impl Record {
    /// Without figures yet.
    pub fn new(opened: &OpenNetwork) -> Record {
        Record {
            version: VERSION,
            shape: opened.network.shape().to_string(),
            backend: opened.backend.describe(),
            threads: opened.threads,
            figures: Vec::new(),
        }
    }

    /// Fails if the figures are of another shape. Returns a warning if they are from another machine.
    pub fn check_comparable(&self, earlier: &Record) -> Result<Option<String>> {
        ensure!(
            earlier.shape == self.shape,
            "the saved figures are of a {} network, and this one is {}",
            earlier.shape,
            self.shape
        );
        let Record {
            backend, threads, ..
        } = earlier;
        let differs = *backend != self.backend || *threads != self.threads;
        Ok(differs.then(|| format!("the saved figures are from {backend}; threads: {threads}")))
    }

    /// Fails if saving at `path` would replace anything but saved figures.
    pub fn check_replaceable(path: &Path) -> Result<()> {
        let is_taken = path.metadata().is_ok_and(|file| file.len() > 0);
        ensure!(
            !is_taken || Record::read(path).is_ok(),
            "{} already exists, and holds no saved figures",
            path.display()
        );
        Ok(())
    }

    pub fn read(path: &Path) -> Result<Record> {
        let read = || {
            let record: Record = serde_json::from_str(&read_text(path)?)
                .context("it is no file of `ouzel bench --save`")?;
            ensure!(record.version == VERSION, "its version is not {VERSION}");
            for Figure { name, samples } in &record.figures {
                let are_rates = samples.iter().all(|&rate| (0.0..1e100).contains(&rate));
                ensure!(
                    samples.len() > 1 && are_rates && samples.iter().any(|&rate| rate > 0.0),
                    "{name} needs two or more positive rates"
                );
            }
            Ok(record)
        };
        read().with_context(|| format!("cannot compare with {}", path.display()))
    }
}

impl Figure {
    pub fn mean(&self) -> f64 {
        self.samples.iter().sum::<f64>() / self.samples.len() as f64
    }

    pub fn standard_error(&self) -> f64 {
        let mean = self.mean();
        let count = self.samples.len() as f64;
        let squares: f64 = self.samples.iter().map(|rate| (rate - mean).powi(2)).sum();
        (squares / (count - 1.0) / count).sqrt()
    }

    pub fn since(&self, earlier: &Figure) -> Change {
        let error = self.standard_error().hypot(earlier.standard_error());
        Change {
            gain: self.mean() / earlier.mean() - 1.0,
            noise: LEAST_LOSS.max(STANDARD_ERRORS * error / earlier.mean()),
        }
    }
}

impl Change {
    pub fn is_slowdown(&self) -> bool {
        self.gain < -self.noise
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_loss_beyond_the_noise_is_a_slowdown() {
        let figure = |samples: [f64; 3]| Figure {
            name: String::new(),
            samples: samples.into(),
        };
        let (steady, noisy) = ([99.0, 100.0, 101.0], [80.0, 100.0, 120.0]);
        for (earlier, now, is_slowdown) in [
            (steady, [89.0, 90.0, 91.0], true),
            (steady, [97.0; 3], false),
            (steady, [70.0, 90.0, 110.0], false),
            (steady, [200.0; 3], false),
            (noisy, [80.0; 3], false),
            (noisy, [50.0; 3], true),
        ] {
            let change = figure(now).since(&figure(earlier));
            assert_eq!(change.is_slowdown(), is_slowdown, "{earlier:?} {now:?}");
        }
    }
}
