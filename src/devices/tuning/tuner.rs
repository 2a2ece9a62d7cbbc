//! Tries the candidates, checks their answers and keeps the fastest.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{DispatchEntry, DispatchTable, TuningSources, lczero, space};
use crate::backend::opencl::DeviceNetwork;
use crate::backend::opencl::OpenClBackend;
use crate::backend::opencl::variant::{Family, Variant};
use crate::backend::{Backend, BackendError, KnownAnswers, Outputs, Precision};
use crate::gpu::Device;
use crate::gpu::replay::TimedQueue;
use crate::gpu::wait::LeakIfStalled;
use crate::net::{Network, Shape};

const BATCHES: [usize; 8] = [1, 16, 64, 128, 256, 512, 1024, 2048];

/// No batch is tried after one that takes this long: it would be of no use to a search.
const LONG_BATCH: Duration = Duration::from_millis(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize, serde::Serialize)]
pub enum TuningEffort {
    Quick,
    Full,
}

/// What became of one candidate.
pub struct CandidateResult {
    pub kernels: Variant,
    /// Its time at each batch size, or why it was rejected.
    pub outcome: Result<Vec<DispatchEntry>, BackendError>,
}

/// What a tuning tries. `lczero_tuning` is the text of that engine's tuning file, or empty.
pub fn candidates(
    device: &Device,
    shape: &Shape,
    precision: Precision,
    effort: TuningEffort,
    lczero_tuning: &str,
) -> Vec<Variant> {
    // With what runs today and the defaults among them, a tuning never makes things slower.
    let current = TuningSources::read(device, shape, &mut Vec::new()).tables(precision, &[]);
    let mut candidates: Vec<_> = current.iter().flat_map(DispatchTable::variants).collect();
    let inherited = lczero::candidates(lczero_tuning, &device.name, shape.channels);
    candidates.extend(inherited.into_iter().map(Variant::Portable));
    candidates.extend(space::candidates(device, effort));

    let mut seen = HashSet::new();
    candidates.retain(|&variant| variant.fits(&device.limits, shape) && seen.insert(variant));
    // Where the fused kernels fit, the layer-by-layer ones on the same units are several times slower.
    let is_fused = |variant: &Variant| matches!(variant, Variant::Fused(_) | Variant::Attention(_));
    if effort == TuningEffort::Quick && candidates.iter().any(is_fused) {
        let is_current = |variant: &Variant| {
            current
                .iter()
                .any(|table| table.variants().contains(variant))
        };
        candidates.retain(|variant| !matches!(variant, Variant::Matrix(_)) || is_current(variant));
    }
    let is_wished = |variant: &Variant| variant.precision() == precision;
    candidates.retain(|variant| variant.is_allowed(precision));
    if candidates.iter().any(is_wished) {
        candidates.retain(is_wished);
    }
    candidates
}

/// The fastest entry of each family at each batch size.
pub fn winners(
    device: &Device,
    trials: &[CandidateResult],
) -> Result<Vec<DispatchEntry>, BackendError> {
    let fastest = Family::ALL.into_iter().filter_map(|family| {
        let members = trials
            .iter()
            .filter(|trial| trial.kernels.family() == family);
        let entries = members.flat_map(|trial| &trial.outcome).flatten();
        super::fastest(entries.copied().collect(), Precision::Auto, "tuning")
    });
    let entries: Vec<_> = fastest.flat_map(|table| table.entries).collect();
    if entries.is_empty() {
        let failure = trials
            .iter()
            .rev()
            .find_map(|trial| trial.outcome.as_ref().err());
        let cause = failure.map(|error| format!("; the last failed so: {error}"));
        return Err(BackendError(format!(
            "no candidate works on {}{}",
            device.name,
            cause.unwrap_or_default()
        )));
    }
    Ok(entries)
}

/// Runs candidates in this process.
pub struct Tuner(Arc<DeviceNetwork>);

impl Tuner {
    pub fn new(device: &Device, network: Arc<Network>) -> Result<Tuner, BackendError> {
        Ok(Tuner(Arc::new(DeviceNetwork::new(device, network)?)))
    }

    pub fn has_stalled(&self) -> bool {
        self.0.session.has_stalled()
    }

    /// Whether the context still takes commands.
    pub fn is_alive(&self) -> bool {
        let session = &self.0.session;
        let round_trip = || {
            let mut queue = LeakIfStalled::new(session.clone(), TimedQueue::new(&self.0.device)?);
            queue.finish_untimed()
        };
        round_trip().is_ok()
    }

    /// Does what opening a backend would.
    pub fn run(&self, kernels: Variant) -> Result<(), BackendError> {
        let opened = OpenClBackend::smoke_tested(&self.0, &DispatchTable::only(kernels), None);
        opened.map(drop).map_err(|(_, cause)| cause)
    }

    /// The microseconds of each batch size, with every answer checked. Calls `alive` after each.
    pub fn measure(
        &self,
        kernels: Variant,
        known: &KnownAnswers,
        effort: TuningEffort,
        mut alive: impl FnMut(),
    ) -> Result<Vec<(usize, u64)>, BackendError> {
        let backend = OpenClBackend::with_table(&self.0, &DispatchTable::only(kernels));
        let mut stream = backend.map_err(|(_, cause)| cause)?.stream()?;
        let budget = Duration::from_millis(if effort == TuningEffort::Quick { 3 } else { 10 });
        let mut times = Vec::new();
        let mut outputs = Outputs::default();
        for size in BATCHES {
            let batch = known.batch(size);
            let mut checked_run = || {
                let started = Instant::now();
                stream.run(&batch, &mut outputs)?;
                let time = started.elapsed();
                known
                    .check(&outputs, kernels.precision())
                    .map_err(BackendError)?;
                Ok::<_, BackendError>(time)
            };
            // The first run also allocates, so it is only checked.
            checked_run()?;
            let mut fastest = Duration::MAX;
            let started = Instant::now();
            while fastest == Duration::MAX || started.elapsed() < budget {
                fastest = fastest.min(checked_run()?);
            }
            times.push((size, fastest.as_micros() as u64));
            alive();
            if fastest > LONG_BATCH && size > 1 {
                break;
            }
        }
        Ok(times)
    }
}
