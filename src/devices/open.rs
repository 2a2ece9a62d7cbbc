//! Opens a network on the devices that were asked for, on the fastest, or on the CPU.

use std::fmt::Debug;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use super::benchmark::{self, CachedBenchmark};
use super::checked::{DevicePool, FaultListener};
use super::pinning::{CoreSet, pinned};
use super::{BackendConfig, BackendKind, Weights, bundled, cores};
use crate::backend::Backend;
use crate::backend::cpu::CpuBackend;
use crate::eval::{EvalError, Evaluator};
use crate::net::{Bundled, Network};

/// A network that is ready to run.
#[derive(Clone)]
pub struct OpenNetwork {
    pub network: Arc<Network>,
    /// The network's path, or what else it is.
    pub name: String,
    /// Of the network's file; zeros if it has none.
    pub sha256: [u8; 32],
    pub backend: Arc<dyn Backend>,
    /// The threads to use, at least 1.
    pub threads: usize,
    /// Why a device that was asked for by name, or its tuning, is not in use.
    pub warning: Option<String>,
    /// Says what runs where, and why `auto` took the CPU.
    pub note: String,
    pub fault_listener: FaultListener,
}

impl OpenNetwork {
    /// After a fault, waits until the devices have been reopened and checked, and returns the
    /// network with a note that names them. `None` if all have been given up. The backend still
    /// works then, but a game is better served by [`BackendConfig::on_cpu`].
    pub fn recover(&self) -> Option<OpenNetwork> {
        self.backend.verify();
        self.backend.hints().on_device.then(|| OpenNetwork {
            note: note(&self.name, &*self.backend),
            warning: None,
            ..self.clone()
        })
    }

    /// An evaluator on this network, with a cache of its own.
    pub fn evaluator(&self, cache_bytes: usize) -> Result<Evaluator, EvalError> {
        Evaluator::new(self.backend.clone(), self.network.format, cache_bytes)
    }

    fn pinned(self, cores: Option<&Arc<CoreSet>>) -> OpenNetwork {
        let backend = pinned(self.backend, cores);
        OpenNetwork { backend, ..self }
    }
}

/// Devices that work together, kept for the next network.
pub(super) struct DeviceGroup {
    pub pool: Arc<DevicePool>,
    #[cfg(feature = "opencl")]
    pub devices: Vec<crate::gpu::Device>,
}

impl BackendConfig {
    /// Opens exactly what was asked for. Only `auto` may pass over a device.
    pub fn open(&self) -> Result<OpenNetwork> {
        self.open_alone(self.read_weights()?.as_ref(), false)
    }

    /// As [`BackendConfig::open`], for several files that share the devices' contexts. `None`
    /// stands for a built-in network.
    pub fn open_together(&self, paths: &[Option<&Path>]) -> Result<Vec<OpenNetwork>> {
        let mut group = None;
        let pinning = self.pinning();
        let open = |path: &Option<&Path>| {
            let read = |path| Weights::read(path, self.heads);
            let weights = path.map(read).transpose()?;
            let opened = self.open_weights(weights.as_ref(), false, &mut group)?;
            Ok(opened.pinned(pinning.as_ref()))
        };
        paths.iter().map(open).collect()
    }

    /// As [`BackendConfig::open`], with a network that comes from no file.
    pub fn open_on(&self, network: Network, name: String) -> Result<OpenNetwork> {
        let weights = Weights {
            network: Arc::new(network),
            name,
            sha256: [0; 32],
        };
        self.open_alone(Some(&weights), false)
    }

    /// Opens `weights`, or a built-in network. Takes the CPU when the device fails, because a game
    /// must go on.
    pub fn open_for_play(&self, weights: Option<&Weights>) -> Result<OpenNetwork> {
        self.open_alone(weights, true)
    }

    /// The CPU fallback for play. Opening it gives the CPU's own number of threads and, unless the
    /// user named a network, the built-in one that suits the CPU.
    pub fn on_cpu(&self) -> BackendConfig {
        BackendConfig {
            backend: BackendKind::Cpu,
            ..self.clone()
        }
    }

    fn open_alone(&self, given: Option<&Weights>, must_play: bool) -> Result<OpenNetwork> {
        let opened = self.open_weights(given, must_play, &mut None)?;
        Ok(opened.pinned(self.pinning().as_ref()))
    }

    fn open_weights(
        &self,
        given: Option<&Weights>,
        must_play: bool,
        group: &mut Option<DeviceGroup>,
    ) -> Result<OpenNetwork> {
        if self.backend == BackendKind::Cpu {
            return self.open_cpu(given);
        }
        let is_named = self.names_device();
        self.open_opencl(given, must_play, group).or_else(|error| {
            if is_named && !must_play {
                return Err(error);
            }
            let mut opened = self.open_cpu(given)?;
            if is_named {
                opened.warning = Some(format!("{error:#}; using the CPU"));
            } else {
                opened.note += &format!("; {error:#}");
            }
            Ok(opened)
        })
    }

    fn open_cpu(&self, given: Option<&Weights>) -> Result<OpenNetwork> {
        let weights = self.weights_on_cpu(given)?;
        let backend = self.cpu_backend(&weights)?;
        Ok(self.opened(weights, Arc::new(backend), 0))
    }

    /// The network that the user gave or named, else the built-in one that suits the CPU's threads.
    pub fn weights_on_cpu(&self, given: Option<&Weights>) -> Result<Weights> {
        let rate = |network: Bundled| {
            self.cached_cpu_rate(&network.file().sha256(), || {
                let weights = Weights::bundled(network)?;
                let backend = self.cpu_backend(&weights)?;
                Ok(benchmark::measure(&backend, weights.network.format)?)
            })
        };
        match (given, self.bundled) {
            (Some(weights), _) => Ok(weights.clone()),
            (None, Some(network)) => Weights::bundled(network),
            (None, None) => Weights::bundled(bundled::choose(false, rate)?),
        }
    }

    /// The CPU's rate for a network of this shape, to compare a device with. `auto` counts as 16
    /// bits here, so that a start on a GPU never waits for the check of 8.
    pub(super) fn cpu_rate(&self, network: &Network) -> Result<f64> {
        self.cached_cpu_rate(&network.shape(), || {
            let backend = CpuBackend::with_precision(network, self.precision);
            Ok(benchmark::measure(&backend, network.format)?)
        })
    }

    /// Positions a second on all the threads that the CPU would get. `key` tells the network from
    /// others, and one thread's rate is measured only if it is not cached.
    fn cached_cpu_rate(
        &self,
        key: &dyn Debug,
        measure: impl FnOnce() -> Result<f64>,
    ) -> Result<f64> {
        let subject = format!("CPU of {} cores {key:?} {:?}", cores(), self.precision);
        let cached = CachedBenchmark::new(&subject);
        let measure = || measure().map(|rate| cached.update(rate));
        Ok(cached.rate().map_or_else(measure, Ok)? * self.threads_for(0, 0.0) as f64)
    }

    /// The threads of one search on `gpus` GPUs, which together evaluate `rate` positions a second.
    fn threads_for(&self, gpus: usize, rate: f64) -> usize {
        match (gpus, self.threads) {
            // More threads would take turns, so that every batch came back later.
            (0, _) => self.threads_on(false).min(cores()),
            (_, 0) => {
                let usual = (gpus * self.threads_on(true)).min(cores());
                match self.duty_percent {
                    100 => threads_to_feed(rate, usual, cores()),
                    _ => usual,
                }
            }
            (_, threads) => threads,
        }
    }

    pub(super) fn opened(
        &self,
        weights: Weights,
        backend: Arc<dyn Backend>,
        gpus: usize,
    ) -> OpenNetwork {
        OpenNetwork {
            threads: self.threads_for(gpus, backend.tuned_rate()),
            note: note(&weights.name, &*backend),
            warning: None,
            network: weights.network,
            name: weights.name,
            sha256: weights.sha256,
            backend,
            fault_listener: FaultListener::default(),
        }
    }
}

/// What `select.rs` provides in a build with OpenCL.
#[cfg(not(feature = "opencl"))]
impl BackendConfig {
    fn open_opencl(
        &self,
        _: Option<&Weights>,
        _: bool,
        _: &mut Option<DeviceGroup>,
    ) -> Result<OpenNetwork> {
        anyhow::bail!("this build lacks the Cargo feature `opencl`")
    }

    pub fn tune_for_play(
        &self,
        _: Option<&Weights>,
        _: &std::sync::atomic::AtomicBool,
    ) -> Result<bool> {
        Ok(false)
    }
}

/// GPUs that evaluate `rate` positions a second may outrun their `usual` threads. They then get up
/// to twice as many, short of the last core. On slow ones, more would only lengthen the queue.
fn threads_to_feed(rate: f64, usual: usize, cores: usize) -> usize {
    /// The positions a second that a search thread on a slow core asks for.
    const THREAD_RATE: f64 = 60_000.0;
    let most = (2 * usual).min(cores - 1).max(usual);
    ((rate / THREAD_RATE) as usize).clamp(usual, most)
}

fn note(network: &str, backend: &dyn Backend) -> String {
    format!("using {network} on {}", backend.describe())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::net::Shape;

    #[test]
    fn only_a_fast_gpu_gets_more_threads() {
        for (rate, cores, threads) in [
            (5e3, 16, 8),
            (7e5, 16, 11),
            (3e6, 16, 15),
            (3e6, 64, 16),
            (3e6, 9, 8),
        ] {
            assert_eq!(threads_to_feed(rate, 8, cores), threads);
        }
    }

    #[test]
    fn a_built_in_network_that_is_asked_for_is_taken_whatever_its_rate() {
        for network in [Bundled::Small, Bundled::Large] {
            let config = BackendConfig {
                bundled: Some(network),
                backend: BackendKind::Cpu,
                threads: 1,
                ..BackendConfig::default()
            };
            assert_eq!(config.open().unwrap().sha256, network.file().sha256());
        }
    }

    #[test]
    fn the_cpu_gets_at_most_a_thread_a_core() {
        for (threads, expected) in [(0, cores()), (1, 1), (cores() + 1, cores())] {
            let config = BackendConfig {
                backend: BackendKind::Cpu,
                threads,
                ..BackendConfig::default()
            };
            let network = Network::random(Shape::new(8, 1), 0);
            let opened = config.open_on(network, String::new()).unwrap();
            assert_eq!(opened.threads, expected);
        }
    }
}
