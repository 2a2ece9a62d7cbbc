//! Tries the candidates, checks their answers and keeps the fastest.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Entry, Schedule, lczero, schedules, space};
use crate::backend::opencl::loaded::Loaded;
use crate::backend::opencl::variant::{Family, Variant};
use crate::backend::opencl::{Device, OpenClBackend};
use crate::backend::{Backend, BackendError, Outputs, Precision, Probe};
use crate::net::Network;

const BATCHES: [usize; 8] = [1, 16, 64, 128, 256, 512, 1024, 2048];

/// No batch is tried after one that takes this long: it would be of no use to a search, and
/// launches stay far below a display's watchdog.
const LONG_BATCH: Duration = Duration::from_millis(30);

/// Candidates are compiled this many at a time, and none is timed meanwhile.
const ROUND: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effort {
    Quick,
    Full,
}

/// What became of one candidate.
pub struct Trial {
    pub kernels: Variant,
    /// Its time at each batch size, or why it was rejected.
    pub outcome: Result<Vec<Entry>, BackendError>,
}

pub struct Tuner {
    loaded: Arc<Loaded>,
    candidates: Vec<Variant>,
    effort: Effort,
}

impl Tuner {
    /// `lczero_tuning` is the text of that engine's tuning file, or empty.
    pub fn new(
        device: &Device,
        network: Arc<Network>,
        precision: Precision,
        effort: Effort,
        lczero_tuning: &str,
    ) -> Result<Tuner, BackendError> {
        let shape = network.shape();
        let inherited = lczero::candidates(lczero_tuning, &device.name, shape.channels);
        let mut candidates: Vec<_> = inherited.into_iter().map(Variant::Portable).collect();
        candidates.extend(space::candidates(device, effort));
        // With what runs today among them, a tuning never makes things slower.
        let current = schedules(device, &shape, precision, &mut Vec::new());
        candidates.extend(
            current
                .iter()
                .take(1)
                .flat_map(|schedule| &schedule.entries)
                .map(|entry| entry.kernels),
        );

        let mut seen = HashSet::new();
        candidates.retain(|&variant| variant.fits(&device.limits, &shape) && seen.insert(variant));
        if candidates
            .iter()
            .any(|variant| variant.precision() == precision)
        {
            candidates.retain(|variant| variant.precision() == precision);
        }
        Ok(Tuner {
            loaded: Arc::new(Loaded::new(device, network)?),
            candidates,
            effort,
        })
    }

    pub fn candidates(&self) -> usize {
        self.candidates.len()
    }

    /// Returns the fastest entry of each family at each batch size.
    pub fn run(
        &self,
        probe: &Probe,
        mut report: impl FnMut(&Trial),
    ) -> Result<Vec<Entry>, BackendError> {
        let (mut best, mut failure) = (Vec::new(), None);
        for round in self.candidates.chunks(ROUND) {
            let pipelines: Vec<_> = round
                .iter()
                .flat_map(|&kernels| self.loaded.pipeline(kernels))
                .collect();
            self.loaded.prepare(&pipelines);
            for &kernels in round {
                let trial = Trial {
                    kernels,
                    outcome: self.measure(kernels, probe),
                };
                report(&trial);
                match trial.outcome {
                    Ok(entries) => best.extend(entries),
                    Err(error) => failure = Some(error),
                }
            }
        }
        let fastest = Family::ALL.into_iter().filter_map(|family| {
            let members = best.iter().filter(|entry| entry.kernels.family() == family);
            Schedule::fastest(members.copied().collect(), Precision::Auto, "tuning")
        });
        let entries: Vec<_> = fastest.flat_map(|schedule| schedule.entries).collect();
        if entries.is_empty() {
            let cause = failure
                .map(|error| format!("; the last failed so: {error}"))
                .unwrap_or_default();
            return Err(BackendError(format!(
                "no candidate works on {}{cause}",
                self.loaded.device.name
            )));
        }
        Ok(entries)
    }

    fn measure(&self, kernels: Variant, probe: &Probe) -> Result<Vec<Entry>, BackendError> {
        let mut lane =
            OpenClBackend::with_schedule(&self.loaded, &Schedule::only(kernels))?.lane()?;
        let budget = Duration::from_millis(if self.effort == Effort::Quick { 3 } else { 10 });
        let (mut entries, mut outputs) = (Vec::new(), Outputs::default());
        for size in BATCHES {
            let batch = probe.batch(size);
            // The first run also allocates, so it is only checked.
            lane.run(&batch, &mut outputs)?;
            probe
                .check(&outputs, kernels.precision())
                .map_err(BackendError)?;
            let (mut fastest, started) = (Duration::MAX, Instant::now());
            while fastest == Duration::MAX || started.elapsed() < budget {
                let run = Instant::now();
                lane.run(&batch, &mut outputs)?;
                fastest = fastest.min(run.elapsed());
                probe
                    .check(&outputs, kernels.precision())
                    .map_err(BackendError)?;
            }
            entries.push(Entry {
                batch: size,
                kernels,
                microseconds: Some(fastest.as_micros() as u64),
            });
            if fastest > LONG_BATCH && size > 1 {
                break;
            }
        }
        Ok(entries)
    }
}
