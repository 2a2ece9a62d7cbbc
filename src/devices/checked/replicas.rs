//! The copies of one network on a pool's devices, from one fault to the next.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, OnceLock};

use super::balance::LoadBalancer;
use super::pool::{DeviceFault, DevicePool, DeviceState};
use super::self_check::{CheckTimer, known_answers};
use crate::backend::cpu::CpuBackend;
use crate::backend::{Backend, BackendError, KnownAnswers, Precision};
use crate::devices::benchmark;
use crate::net::Network;
use crate::util::sync::{catch_panic, parallel_map};

/// The network, and the CPU's answers that the devices are held to.
pub struct Reference {
    network: Arc<Network>,
    pub known: KnownAnswers,
    cpu: OnceLock<CpuBackend>,
}

impl Reference {
    pub fn new(network: Arc<Network>) -> Result<Arc<Reference>, BackendError> {
        Ok(Arc::new(Reference {
            known: known_answers(network.format, &CpuBackend::new(network.clone()))?,
            network,
            cpu: OnceLock::new(),
        }))
    }

    /// In fp32. It is packed only when needed, since that takes as much memory as the network.
    pub fn cpu(&self) -> &CpuBackend {
        let pack = || CpuBackend::new(self.network.clone());
        self.cpu.get_or_init(pack)
    }
}

/// The network on one device.
pub struct Replica {
    /// The device's index in the pool.
    pub device: usize,
    pub backend: Arc<dyn Backend>,
    pub precision: Precision,
    pub timer: Mutex<CheckTimer>,
    pub batches: AtomicU64,
    /// Positions that overflowed fp16.
    pub overflows: AtomicU64,
}

pub struct Replicas {
    pub pool: Arc<DevicePool>,
    pub reference: Arc<Reference>,
    /// The pool's epoch when they were loaded.
    pub epoch: u64,
    /// The fastest first. Without any, the CPU runs the network.
    pub all: Vec<Replica>,
    /// If there are several.
    pub balancer: Option<Mutex<LoadBalancer>>,
}

impl Replicas {
    /// Loads the network on all devices in parallel. Also returns the devices that failed.
    pub fn load(
        pool: &Arc<DevicePool>,
        reference: &Arc<Reference>,
        warnings: &mut Vec<String>,
    ) -> (Replicas, Vec<(usize, DeviceState, BackendError)>) {
        let (epoch, states) = pool.states();
        let several = states.iter().filter(|state| state.device.is_ok()).count() > 1;
        let Reference { network, known, .. } = &**reference;
        let load = |state: &DeviceState, warnings: &mut Vec<String>| {
            let device = state.device.clone()?;
            let backend = device.load(network, state.precision, known, warnings)?;
            let rate = several.then(|| benchmark::measure(&*backend, network.format));
            Ok((backend, rate.unwrap_or(Ok(1.0))?))
        };
        let mut warnings_by_device = vec![Vec::new(); states.len()];
        let jobs = states.iter().zip(&mut warnings_by_device);
        let loaded = parallel_map(jobs, |(state, warnings)| {
            catch_panic(|| load(state, warnings)).map_err(|error| BackendError(error.to_string()))
        });
        warnings.extend(warnings_by_device.concat());

        let mut working = Vec::new();
        let mut failed = Vec::new();
        for (device, (loaded, state)) in loaded.into_iter().zip(states).enumerate() {
            match loaded {
                Ok((backend, rate)) => {
                    pool.note_load(device);
                    let replica = Replica {
                        device,
                        precision: backend.precision(),
                        backend,
                        timer: Mutex::default(),
                        batches: AtomicU64::new(0),
                        overflows: AtomicU64::new(0),
                    };
                    working.push((replica, rate));
                }
                Err(error) => failed.push((device, state, error)),
            }
        }
        working.sort_by(|(_, a), (_, b)| b.total_cmp(a));
        let (all, rates): (Vec<_>, Vec<_>) = working.into_iter().unzip();
        let replicas = Replicas {
            pool: pool.clone(),
            reference: reference.clone(),
            epoch,
            balancer: (all.len() > 1).then(|| Mutex::new(LoadBalancer::new(&rates))),
            all,
        };
        (replicas, failed)
    }

    pub fn describe(&self) -> String {
        let names: Vec<_> = self.all.iter().map(|it| it.backend.describe()).collect();
        match &names[..] {
            [] => self.reference.cpu().describe(),
            names => names.join(" and "),
        }
    }

    /// Fails with the last fault if there has been one since these were loaded.
    pub fn ensure_current(&self) -> Result<(), BackendError> {
        if self.pool.epoch() == self.epoch {
            Ok(())
        } else {
            Err(self.pool.last_fault())
        }
    }

    pub fn report_error(&self, replica: &Replica, error: BackendError) -> BackendError {
        let fault = DeviceFault::of_driver(error);
        self.pool.report(replica.device, self.epoch, fault)
    }

    pub fn report_wrong_answer(&self, replica: &Replica, cause: String) -> BackendError {
        let fault = DeviceFault {
            cause,
            suspects_fp16: replica.precision != Precision::Fp32,
        };
        self.pool.report(replica.device, self.epoch, fault)
    }
}
