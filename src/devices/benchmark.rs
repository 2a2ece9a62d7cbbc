//! How fast a backend runs a network: measured in a moment, and remembered.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::backend::{Backend, BackendError, Outputs};
use crate::encode::InputFormat;
use crate::eval::sample_batch;
use crate::util::cache::{cache_folder, write_cached};
use crate::util::small_file::read_text;

const POSITIONS: usize = 16;
/// The time for each size of batch. No larger batch follows one that takes longer.
const BUDGET: Duration = Duration::from_millis(20);
/// Beside a batch this long, a stream's allocations do not matter.
const LONG_BATCH: Duration = Duration::from_millis(250);
/// A rate is measured again after this time, in case the machine was busy or has changed.
const MAX_AGE: Duration = Duration::from_secs(7 * 24 * 3600);
/// A new measurement that is within this share of the old one leaves it standing, so that noise
/// does not change the choice of a device or a network.
const NOISE: f64 = 0.2;

/// Positions a second on one stream. It takes the best batch, which other programs disturb least.
pub fn measure(backend: &dyn Backend, format: InputFormat) -> Result<f64, BackendError> {
    let positions = sample_batch(format, POSITIONS);
    let largest = backend.hints().batch;
    let mut stream = backend.stream()?;
    let mut outputs = Outputs::default();
    let mut size = 1;
    let mut rate = 0.0;
    loop {
        let batch = positions.repeated(size);
        let start = Instant::now();
        let mut fastest = Duration::MAX;
        let mut runs = 0;
        // A driver may finish compiling at a stream's first batch, however long that takes.
        let fewest = if size == 1 { 2 } else { 1 };
        while runs < fewest || start.elapsed() < if runs < 3 { LONG_BATCH } else { BUDGET } {
            let run = Instant::now();
            stream.run(&batch, &mut outputs)?;
            (fastest, runs) = (fastest.min(run.elapsed()), runs + 1);
        }
        rate = f64::max(rate, size as f64 / fastest.as_secs_f64().max(1e-9));
        if size >= largest || fastest > BUDGET {
            return Ok(rate);
        }
        size = largest.min(8 * size);
    }
}

/// A rate's place in the cache folder. Without a usable one, each start measures again.
pub struct CachedBenchmark(Option<PathBuf>);

impl CachedBenchmark {
    /// `subject` holds all that the rate depends on.
    pub fn new(subject: &str) -> CachedBenchmark {
        let name = format!("{:08x}", crc32fast::hash(subject.as_bytes()));
        CachedBenchmark(cache_folder().map(|folder| folder.join("speeds").join(name)))
    }

    pub fn rate(&self) -> Option<f64> {
        let age = self.0.as_ref()?.metadata().ok()?.modified().ok()?.elapsed();
        self.stored().filter(|_| age.unwrap_or_default() < MAX_AGE)
    }

    /// Takes a new measurement, and returns the rate that counts from now on.
    pub fn update(&self, measured: f64) -> f64 {
        let stands = |old: &f64| (measured / old - 1.0).abs() < NOISE;
        let rate = self.stored().filter(stands).unwrap_or(measured);
        if let Some(path) = &self.0 {
            let _ = write_cached(path, format!("{rate:e}\n").as_bytes());
        }
        rate
    }

    /// The rate, however old.
    fn stored(&self) -> Option<f64> {
        let rate: f64 = read_text(self.0.as_ref()?).ok()?.trim_end().parse().ok()?;
        (rate.is_normal() && rate > 0.0).then_some(rate)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use super::*;
    use crate::backend::{Batch, BatchHints, Stream};
    use crate::eval::FreeBackend;

    /// Counts its batches, and stalls on the first.
    #[derive(Clone, Default)]
    struct SlowStarter(Arc<AtomicUsize>);

    impl Backend for SlowStarter {
        fn describe(&self) -> String {
            "a slow starter".into()
        }

        fn hints(&self) -> BatchHints {
            BatchHints::on_cpu(1)
        }

        fn stream(&self) -> Result<Box<dyn Stream>, BackendError> {
            Ok(Box::new(self.clone()))
        }
    }

    impl Stream for SlowStarter {
        fn submit(&mut self, _: &Batch) -> Result<(), BackendError> {
            if self.0.fetch_add(1, Relaxed) == 0 {
                std::thread::sleep(LONG_BATCH);
            }
            Ok(())
        }

        fn collect(&mut self, _: &Batch, _: &mut Outputs) -> Result<(), BackendError> {
            Ok(())
        }
    }

    #[test]
    fn a_rate_stands_until_a_measurement_differs_by_more_than_noise() {
        let folder = tempfile::tempdir().unwrap();
        let cached = CachedBenchmark(Some(folder.path().join("rate")));
        assert_eq!(cached.rate(), None);
        for (measured, kept) in [(2100.0, 2100.0), (1900.0, 2100.0), (1500.0, 1500.0)] {
            assert_eq!(cached.update(measured), kept);
            assert_eq!(cached.rate(), Some(kept));
        }
    }

    #[test]
    fn a_slow_first_batch_is_not_the_only_one_timed() {
        let backend = SlowStarter::default();
        measure(&backend, FreeBackend::FORMAT).unwrap();
        assert_eq!(backend.0.load(Relaxed), 2);
    }
}
