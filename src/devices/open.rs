//! Opens a network on the devices that were asked for, or on the fastest.

use std::cmp::Reverse;
use std::fmt::Debug;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, anyhow};

use super::bundled;
use super::config::{BackendKind, Choice, Gpus, Weights, cores};
use super::guard::{Alarm, Fleet, Guard};
use super::pinning::{Cores, pinned};
use super::speed::{self, Memo};
use crate::backend::Backend;
use crate::backend::cpu::CpuBackend;
use crate::devices::tuning;
use crate::gpu::Device;
use crate::gpu::cache::cache_folder;
use crate::net::{Bundled, Network};

/// A network that is ready to run.
#[derive(Clone)]
pub struct Opened {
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
    pub alarm: Alarm,
}

impl Opened {
    /// The same network after a fault, with a note that names what runs it now.
    pub fn recovered(&self) -> Opened {
        Opened {
            note: note(&self.name, &*self.backend),
            warning: None,
            ..self.clone()
        }
    }

    fn pinned(self, cores: Option<&Arc<Cores>>) -> Opened {
        let backend = pinned(self.backend, cores);
        Opened { backend, ..self }
    }
}

/// Devices that work together, kept for the next network.
struct Site {
    fleet: Arc<Fleet>,
    gpus: usize,
    devices: Vec<Device>,
}

/// A device that `auto` may take.
struct Entrant {
    device: Device,
    /// Positions a second.
    rate: f64,
    /// If it was opened for the measurement.
    opened: Option<(Site, Opened)>,
}

/// A network, and how each of some devices fared with it if they were asked.
struct Selection {
    weights: Weights,
    entrants: Option<Vec<Result<Entrant>>>,
}

impl Choice {
    /// Opens exactly what was asked for. Only `auto` may pass over a device.
    pub fn open(&self) -> Result<Opened> {
        self.open_alone(self.read_weights()?.as_ref(), false)
    }

    /// As [`Choice::open`], for several files that share the devices' contexts. `None` stands for
    /// a bundled network.
    pub fn open_together(&self, paths: &[Option<&Path>]) -> Result<Vec<Opened>> {
        let (mut site, pinning) = (None, self.pinning());
        let open = |path: &Option<&Path>| {
            let weights = path
                .map(|path| Weights::read(path, self.heads))
                .transpose()?;
            let opened = self.open_weights(weights.as_ref(), false, &mut site)?;
            Ok(opened.pinned(pinning.as_ref()))
        };
        paths.iter().map(open).collect()
    }

    /// As [`Choice::open`], with a network that comes from no file.
    pub fn open_on(&self, network: Network, name: String) -> Result<Opened> {
        let weights = Weights {
            network: Arc::new(network),
            name,
            sha256: [0; 32],
        };
        self.open_alone(Some(&weights), false)
    }

    /// Opens `weights`, or a bundled network. Takes the CPU when the device fails, because a game
    /// must go on.
    pub fn open_for_play(&self, weights: Option<&Weights>) -> Result<Opened> {
        self.open_alone(weights, true)
    }

    fn open_alone(&self, given: Option<&Weights>, must_play: bool) -> Result<Opened> {
        let opened = self.open_weights(given, must_play, &mut None)?;
        Ok(opened.pinned(self.pinning().as_ref()))
    }

    fn open_weights(
        &self,
        given: Option<&Weights>,
        must_play: bool,
        site: &mut Option<Site>,
    ) -> Result<Opened> {
        if self.backend == BackendKind::Cpu {
            return self.open_cpu(given);
        }
        let named = self.backend == BackendKind::OpenCl || self.gpu != Gpus::Auto;
        self.open_opencl(given, must_play, site).or_else(|error| {
            if named && !must_play {
                return Err(error);
            }
            let mut opened = self.open_cpu(given)?;
            if named {
                opened.warning = Some(format!("{error:#}; using the CPU"));
            } else {
                opened.note += &format!("; {error:#}");
            }
            Ok(opened)
        })
    }

    fn open_cpu(&self, given: Option<&Weights>) -> Result<Opened> {
        let weights = match given {
            Some(weights) => weights.clone(),
            None => Weights::bundled(self.bundled_on_cpu()?)?,
        };
        let backend = CpuBackend::with_precision(&weights.network, self.precision);
        Ok(self.opened(weights, Arc::new(backend), 0))
    }

    fn open_opencl(
        &self,
        given: Option<&Weights>,
        must_play: bool,
        kept: &mut Option<Site>,
    ) -> Result<Opened> {
        if let Some(site) = kept {
            return self.open_at(site, &self.weights_on(&site.devices, given)?);
        }
        let mut warnings = Vec::new();
        let devices = self.candidates(must_play.then_some(&mut warnings))?;
        let Selection {
            weights,
            mut entrants,
        } = self.select(&devices, given)?;
        let has_rivals = devices.len() > 1 || self.backend == BackendKind::Auto;
        let (site, mut opened) = if self.gpu == Gpus::Auto && has_rivals {
            let entrants = entrants.unwrap_or_else(|| self.enter_all(&devices, &weights));
            self.open_fastest(devices.iter().zip(entrants), &weights, &mut warnings)?
        } else if let Some([Ok(Entrant { opened, .. })]) = entrants.as_deref_mut()
            && let Some(opened) = opened.take()
        {
            opened
        } else {
            drop(entrants);
            self.open_devices(devices, &weights)?
        };
        *kept = Some(site);
        warnings.extend(opened.warning.take());
        opened.warning = lines(warnings);
        Ok(opened)
    }

    /// The network that the user gave, else the bundled one that suits `devices`.
    pub fn weights_on(&self, devices: &[Device], given: Option<&Weights>) -> Result<Weights> {
        Ok(self.select(devices, given)?.weights)
    }

    /// As [`Choice::weights_on`], but keeps what was opened to time that network.
    fn select(&self, devices: &[Device], given: Option<&Weights>) -> Result<Selection> {
        let untried = |weights| Selection {
            weights,
            entrants: None,
        };
        if let Some(weights) = given {
            return Ok(untried(weights.clone()));
        }
        if let Some(network) = self.bundled {
            return Weights::bundled(network).map(untried);
        }
        let mut last = None;
        let chosen = bundled::choose(devices.iter().any(|device| device.is_gpu), |network| {
            // Frees the devices' memory first.
            last = None;
            let weights = Weights::bundled(network)?;
            let entrants = self.enter_all(devices, &weights);
            let rates = entrants.iter().flatten().map(|entrant| entrant.rate);
            let rate = match self.gpu {
                Gpus::Auto => rates.fold(0.0, f64::max),
                _ => rates.sum(),
            };
            last = Some((
                network,
                Selection {
                    weights,
                    entrants: Some(entrants),
                },
            ));
            Ok(rate)
        })?;
        match last {
            Some((network, selection)) if network == chosen => Ok(selection),
            _ => Weights::bundled(chosen).map(untried),
        }
    }

    /// The bundled network that was asked for, else the one that suits all the threads that the CPU would get.
    pub fn bundled_on_cpu(&self) -> Result<Bundled> {
        if let Some(network) = self.bundled {
            return Ok(network);
        }
        bundled::choose(false, |network| {
            let file = network.file();
            self.cpu_rate(&file.sha256(), || Ok(Arc::new(file.parse()?)))
        })
    }

    /// Fails if no device works, or if under `auto` the CPU is faster.
    fn open_fastest<'a>(
        &self,
        devices: impl Iterator<Item = (&'a Device, Result<Entrant>)>,
        weights: &Weights,
        warnings: &mut Vec<String>,
    ) -> Result<(Site, Opened)> {
        let failure = |device: &Device, error| format!("{} cannot be used: {error:#}", device.name);
        let (mut entrants, mut reasons) = (Vec::new(), Vec::new());
        for (device, entrant) in devices {
            match entrant {
                Ok(entrant) => entrants.push(entrant),
                Err(error) => reasons.push(failure(device, error)),
            }
        }
        entrants.sort_by(|a, b| b.rate.total_cmp(&a.rate));
        let mut cpu_rate = 0.0;
        if self.backend == BackendKind::Auto && !entrants.is_empty() {
            let network = &weights.network;
            cpu_rate = self.cpu_rate(&network.shape(), || Ok(network.clone()))?;
        }
        for Entrant {
            device,
            rate,
            opened,
        } in entrants
        {
            if rate < cpu_rate {
                reasons.push(format!(
                    "{} is slower, at {rate:.0} evaluations a second to {cpu_rate:.0}",
                    device.name
                ));
                break;
            }
            match opened.map_or_else(|| self.open_devices(vec![device.clone()], weights), Ok) {
                Ok(opened) => {
                    warnings.append(&mut reasons);
                    return Ok(opened);
                }
                Err(error) => reasons.push(failure(&device, error)),
            }
        }
        Err(anyhow!(reasons.join("; ")))
    }

    /// Where a device's rate is remembered.
    fn memo(&self, device: &Device, network: &Network) -> Memo {
        let shape = network.shape();
        let is_tuned = cache_folder().is_some_and(|f| tuning::is_tuned(&f, device, &shape));
        // Two cards of one kind may sit in slots of different speeds, so the number counts too.
        Memo::new(&format!(
            "{} {} {} {:?} {shape:?} {:?} {is_tuned}",
            device.index, device.name, device.driver, device.limits, self.precision
        ))
    }

    /// The devices that [`Choice::open_for_play`] has taken, or would take if the CPU were slower,
    /// and the network that they run.
    pub fn devices_for_play(&self, given: Option<&Weights>) -> Result<(Vec<Device>, Weights)> {
        let mut devices = self.candidates(Some(&mut Vec::new()))?;
        let weights = self.weights_on(&devices, given)?;
        if self.gpu == Gpus::Auto {
            let rate = |device: &_| self.memo(device, &weights.network).recall();
            devices.sort_by_cached_key(|device| Reverse(rate(device).map(|rate| rate as u64)));
            devices.truncate(1);
        }
        Ok((devices, weights))
    }

    fn enter_all(&self, devices: &[Device], weights: &Weights) -> Vec<Result<Entrant>> {
        devices
            .iter()
            .map(|device| self.enter(device, weights))
            .collect()
    }

    /// Recalls a device's rate, or else opens the device and measures it.
    fn enter(&self, device: &Device, weights: &Weights) -> Result<Entrant> {
        let memo = self.memo(device, &weights.network);
        let mut entrant = Entrant {
            device: device.clone(),
            rate: 0.0,
            opened: None,
        };
        let share = f64::from(self.duty_percent) / 100.0;
        if let Some(rate) = memo.recall() {
            entrant.rate = share * rate;
            return Ok(entrant);
        }
        let (site, opened) = self.open_devices(vec![device.clone()], weights)?;
        entrant.rate = speed::measure(&*opened.backend, weights.network.format)?;
        entrant.opened = Some((site, opened));
        if self.duty_percent == 100 {
            entrant.rate = memo.keep(entrant.rate);
        }
        Ok(entrant)
    }

    /// Of all the threads that the CPU would get. `key` tells the network from others, and `load`
    /// is called only if its rate is not cached.
    fn cpu_rate(
        &self,
        key: &dyn Debug,
        load: impl FnOnce() -> Result<Arc<Network>>,
    ) -> Result<f64> {
        let memo = Memo::new(&format!(
            "CPU of {} cores {key:?} {:?}",
            cores(),
            self.precision
        ));
        let measure = || -> Result<f64> {
            let network = load()?;
            let backend = CpuBackend::with_precision(&network, self.precision);
            Ok(memo.keep(speed::measure(&backend, network.format)?))
        };
        Ok(memo.recall().map_or_else(measure, Ok)? * self.threads_for(0, 0.0) as f64)
    }

    fn open_devices(&self, devices: Vec<Device>, weights: &Weights) -> Result<(Site, Opened)> {
        let site = Site {
            gpus: devices.iter().filter(|device| device.is_gpu).count(),
            fleet: self.fleet(devices.clone()),
            devices,
        };
        let opened = self.open_at(&site, weights)?;
        Ok((site, opened))
    }

    fn open_at(&self, site: &Site, weights: &Weights) -> Result<Opened> {
        let mut warnings = Vec::new();
        let guard = Guard::new(&site.fleet, weights.network.clone(), &mut warnings)?;
        Ok(Opened {
            warning: lines(warnings),
            alarm: site.fleet.alarm.clone(),
            ..self.opened(weights.clone(), Arc::new(guard), site.gpus)
        })
    }

    /// The threads of one search on so many GPUs, which together evaluate `rate` positions a second.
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

    fn opened(&self, weights: Weights, backend: Arc<dyn Backend>, gpus: usize) -> Opened {
        let threads = self.threads_for(gpus, backend.tuned_rate());
        Opened {
            note: note(&weights.name, &*backend),
            warning: None,
            network: weights.network,
            name: weights.name,
            sha256: weights.sha256,
            backend,
            threads,
            alarm: Alarm::default(),
        }
    }
}

/// GPUs that evaluate `rate` positions a second may outrun their `usual` threads. They then get up
/// to twice as many, short of the last core. On slow ones, more threads would only lengthen the queue.
fn threads_to_feed(rate: f64, usual: usize, cores: usize) -> usize {
    /// The positions a second that a search thread on a slow core asks for.
    const THREAD_RATE: f64 = 60_000.0;
    let most = (2 * usual).min(cores - 1).max(usual);
    ((rate / THREAD_RATE) as usize).clamp(usual, most)
}

fn note(network: &str, backend: &dyn Backend) -> String {
    format!("using {network} on {}", backend.describe())
}

fn lines(warnings: Vec<String>) -> Option<String> {
    (!warnings.is_empty()).then(|| warnings.join("\n"))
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
            let choice = Choice {
                bundled: Some(network),
                backend: BackendKind::Cpu,
                threads: 1,
                ..Choice::default()
            };
            assert_eq!(choice.open().unwrap().sha256, network.file().sha256());
        }
    }

    #[test]
    fn the_cpu_gets_at_most_a_thread_a_core() {
        for (threads, expected) in [(0, cores()), (1, 1), (cores() + 1, cores())] {
            let choice = Choice {
                backend: BackendKind::Cpu,
                threads,
                ..Choice::default()
            };
            let network = Network::random(Shape::new(8, 1), 0);
            let opened = choice.open_on(network, String::new()).unwrap();
            assert_eq!(opened.threads, expected);
        }
    }
}
