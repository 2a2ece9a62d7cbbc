//! Selects OpenCL devices, and the built-in network that suits them, by their measured rates.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Result, anyhow, bail, ensure};

use super::benchmark::{self, CachedBenchmark};
use super::checked::{Accelerator, CheckedBackend, DevicePool};
use super::open::DeviceGroup;
use super::tuning::{self, TuningJob};
use super::{BackendConfig, BackendKind, Gpus, OpenNetwork, Weights, bundled, trials};
use crate::gpu::{self, Device};
use crate::net::Network;

/// A device's speed with one network.
struct DeviceRate {
    /// Positions a second.
    rate: f64,
    /// What was opened for the measurement, so that it need not be opened again.
    opened: Option<(DeviceGroup, OpenNetwork)>,
}

/// A network, and each device's rate with it if that was needed to choose it.
type RatedWeights = (Weights, Option<Vec<Result<DeviceRate>>>);

impl BackendConfig {
    /// The devices that were named, else the best GPU by its figures, else under `opencl` any
    /// device. The likely fastest comes first.
    pub fn devices(&self) -> Result<Vec<Device>> {
        let mut devices = self.allowed_devices(None)?;
        if self.gpu == Gpus::Auto {
            devices.truncate(1);
        }
        Ok(devices)
    }

    /// The first of [`BackendConfig::devices`].
    pub fn device(&self) -> Result<Device> {
        Ok(self.devices()?.swap_remove(0))
    }

    /// Takes from a device what the user has switched off.
    pub fn limit(&self, device: &mut Device) {
        if !self.tensor_cores {
            device.limits.tensor_cores = false;
            device.limits.matrix_units = None;
        }
    }

    pub fn pool(&self, devices: Vec<Device>) -> Arc<DevicePool> {
        let share = |device| Arc::new(device) as Arc<dyn Accelerator>;
        let devices = devices.into_iter().map(share).collect();
        DevicePool::new(devices, self.precision, self.duty_percent)
    }

    /// All that `gpu` allows, by likely speed; never none. With `warnings`, a number that names no
    /// device is passed over, as long as another does.
    fn allowed_devices(&self, warnings: Option<&mut Vec<String>>) -> Result<Vec<Device>> {
        trials::list_devices_safely()?;
        let mut devices = gpu::devices()?;
        if let Gpus::Listed(indices) = &self.gpu {
            let exists = |index: &usize| devices.iter().any(|device| device.index == *index);
            if let Some(index) = indices.iter().find(|index| !exists(index)) {
                let names = devices.iter().map(|d| format!("{} ({})", d.index, d.name));
                let names = names.collect::<Vec<_>>().join(", ");
                let complaint = format!("there is no OpenCL device {index}, only {names}");
                match warnings.filter(|_| indices.iter().any(exists)) {
                    Some(warnings) => warnings.push(complaint),
                    None => bail!(complaint),
                }
            }
            devices.retain(|device| indices.contains(&device.index));
        } else if devices.iter().any(|device| device.is_gpu) {
            devices.retain(|device| device.is_gpu);
            if self.gpu == Gpus::All {
                devices = gpu::hardware::distinct_cards(devices);
            }
        } else {
            let any_will_do = self.backend == BackendKind::OpenCl || self.gpu == Gpus::All;
            ensure!(any_will_do, "no OpenCL GPU was found");
        }
        devices.iter_mut().for_each(|device| self.limit(device));
        devices.sort_by_key(|device| Reverse(device.rank()));
        Ok(devices)
    }

    /// Opens the network on the `kept` devices, or else selects some and keeps those.
    pub(super) fn open_opencl(
        &self,
        given: Option<&Weights>,
        must_play: bool,
        kept: &mut Option<DeviceGroup>,
    ) -> Result<OpenNetwork> {
        if let Some(group) = kept {
            return self.open_in(group, &self.weights_on(&group.devices, given)?);
        }
        let mut warnings = Vec::new();
        let devices = self.allowed_devices(must_play.then_some(&mut warnings))?;
        let (weights, mut rates) = self.select_weights(&devices, given)?;
        let must_compare = devices.len() > 1 || self.backend == BackendKind::Auto;
        let (group, mut opened) = if self.gpu == Gpus::Auto && must_compare {
            let rates = rates.unwrap_or_else(|| self.rates(&devices, &weights));
            self.open_fastest(devices.iter().zip(rates), &weights, &mut warnings)?
        } else if let Some([Ok(DeviceRate { opened, .. })]) = rates.as_deref_mut()
            && let Some(opened) = opened.take()
        {
            opened
        } else {
            drop(rates);
            self.open_devices(devices, &weights)?
        };
        *kept = Some(group);
        warnings.extend(opened.warning.take());
        opened.warning = lines(warnings);
        Ok(opened)
    }

    /// The network that the user gave or named, else the built-in one that suits `devices`.
    pub fn weights_on(&self, devices: &[Device], given: Option<&Weights>) -> Result<Weights> {
        Ok(self.select_weights(devices, given)?.0)
    }

    fn select_weights(&self, devices: &[Device], given: Option<&Weights>) -> Result<RatedWeights> {
        if let Some(weights) = given {
            return Ok((weights.clone(), None));
        }
        if let Some(network) = self.bundled {
            return Ok((Weights::bundled(network)?, None));
        }
        let mut last_timed = None;
        let chosen = bundled::choose(devices.iter().any(|device| device.is_gpu), |network| {
            // Frees the devices' memory first.
            last_timed = None;
            let weights = Weights::bundled(network)?;
            let rates = self.rates(devices, &weights);
            let working = rates.iter().flatten().map(|device| device.rate);
            let rate = match self.gpu {
                Gpus::Auto => working.fold(0.0, f64::max),
                _ => working.sum(),
            };
            last_timed = Some((network, weights, rates));
            Ok(rate)
        })?;
        match last_timed {
            Some((network, weights, rates)) if network == chosen => Ok((weights, Some(rates))),
            _ => Ok((Weights::bundled(chosen)?, None)),
        }
    }

    /// Fails if no device works, or if under `auto` the CPU is faster.
    fn open_fastest<'a>(
        &self,
        rates: impl Iterator<Item = (&'a Device, Result<DeviceRate>)>,
        weights: &Weights,
        warnings: &mut Vec<String>,
    ) -> Result<(DeviceGroup, OpenNetwork)> {
        let failure = |device: &Device, error| format!("{} cannot be used: {error:#}", device.name);
        let mut working = Vec::new();
        let mut reasons = Vec::new();
        for (device, rate) in rates {
            match rate {
                Ok(rate) => working.push((device, rate)),
                Err(error) => reasons.push(failure(device, error)),
            }
        }
        working.sort_by(|(_, a), (_, b)| b.rate.total_cmp(&a.rate));
        let mut cpu_rate = 0.0;
        if self.backend == BackendKind::Auto && !working.is_empty() {
            cpu_rate = self.cpu_rate(&weights.network)?;
        }
        for (device, DeviceRate { rate, opened }) in working {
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
                Err(error) => reasons.push(failure(device, error)),
            }
        }
        Err(anyhow!(reasons.join("; ")))
    }

    fn cached_benchmark(&self, device: &Device, network: &Network) -> CachedBenchmark {
        let shape = network.shape();
        let is_tuned = tuning::is_tuned(device, &shape, self.precision);
        // Two cards of one kind may sit in slots of different speeds, so the number counts too.
        CachedBenchmark::new(&format!(
            "{} {} {} {:?} {shape:?} {:?} {is_tuned}",
            device.index, device.name, device.driver, device.limits, self.precision
        ))
    }

    /// Each device's cached rate, or else a new measurement.
    fn rates(&self, devices: &[Device], weights: &Weights) -> Vec<Result<DeviceRate>> {
        let rate = |device: &Device| {
            let cached = self.cached_benchmark(device, &weights.network);
            if let Some(rate) = cached.rate() {
                let rate = rate * f64::from(self.duty_percent) / 100.0;
                return Ok(DeviceRate { rate, opened: None });
            }
            let (group, opened) = self.open_devices(vec![device.clone()], weights)?;
            let mut rate = benchmark::measure(&*opened.backend, weights.network.format)?;
            if self.duty_percent == 100 {
                rate = cached.update(rate);
            }
            let opened = Some((group, opened));
            Ok(DeviceRate { rate, opened })
        };
        devices.iter().map(rate).collect()
    }

    fn open_devices(
        &self,
        devices: Vec<Device>,
        weights: &Weights,
    ) -> Result<(DeviceGroup, OpenNetwork)> {
        let pool = self.pool(devices.clone());
        let group = DeviceGroup { pool, devices };
        let opened = self.open_in(&group, weights)?;
        Ok((group, opened))
    }

    fn open_in(&self, group: &DeviceGroup, weights: &Weights) -> Result<OpenNetwork> {
        let mut warnings = Vec::new();
        let backend = CheckedBackend::new(&group.pool, weights.network.clone(), &mut warnings)?;
        let gpus = group.devices.iter().filter(|device| device.is_gpu).count();
        Ok(OpenNetwork {
            warning: lines(warnings),
            fault_listener: group.pool.fault_listener.clone(),
            ..self.opened(weights.clone(), Arc::new(backend), gpus)
        })
    }

    /// The devices that [`BackendConfig::open_for_play`] has taken, or would take if the CPU were
    /// slower, and the network that they run.
    pub fn devices_for_play(&self, given: Option<&Weights>) -> Result<(Vec<Device>, Weights)> {
        let mut devices = self.allowed_devices(Some(&mut Vec::new()))?;
        let weights = self.weights_on(&devices, given)?;
        if self.gpu == Gpus::Auto {
            let rate = |device: &_| self.cached_benchmark(device, &weights.network).rate();
            devices.sort_by_cached_key(|device| Reverse(rate(device).map(|rate| rate as u64)));
            devices.truncate(1);
        }
        Ok((devices, weights))
    }

    /// Tunes the devices for play that lack a tuning, and returns whether any has gained one. It
    /// returns promptly when `stop` is set, and a later call goes on from there.
    pub fn tune_for_play(&self, given: Option<&Weights>, stop: &AtomicBool) -> Result<bool> {
        // That there is no device has been said before.
        let Ok((devices, weights)) = self.devices_for_play(given) else {
            return Ok(false);
        };
        let mut has_tuned = false;
        for device in devices {
            if tuning::wants_tuning(&device, &weights.network, self.precision) {
                let job = TuningJob::quick(&device, weights.network.clone(), self.precision);
                has_tuned |= tuning::tune(&job, stop, |_| ())?.is_some();
            }
        }
        Ok(has_tuned)
    }
}

fn lines(warnings: Vec<String>) -> Option<String> {
    (!warnings.is_empty()).then(|| warnings.join("\n"))
}
