//! A network on one or several devices, none of which is trusted.
//!
//! A [`CheckedBackend`] wraps the devices' own backends. It shares batches among them, and slips
//! positions with known answers into some of those batches.
//!
//! A wrong answer, a driver's error and a batch that never returns are all *faults*, and all are
//! handled in one way:
//!
//! 1. The epoch of the [`DevicePool`] goes up, which voids the answers since the last good check.
//! 2. Every stream fails at once, so that no thread waits for a broken driver.
//! 3. [`Backend::verify`] loads the network again: on a new context, on the remaining devices or,
//!    when none is left, on the CPU.
//! 4. Each stream then reopens itself at its next batch.

mod balance;
mod duty;
#[cfg(test)]
mod overhead;
mod pool;
mod replicas;
mod self_check;
mod stream;
#[cfg(test)]
pub mod tests;

use std::sync::{Arc, Mutex};

use pool::DeviceFault;
pub use pool::{Accelerator, DevicePool, FaultListener};
use replicas::{Reference, Replicas};
use stream::{CheckedStream, ReplicaStreams};

use crate::backend::{Backend, BackendError, BatchHints, Health, Precision, Stream};
use crate::net::Network;
use crate::util::memory::drop_in_background;
use crate::util::sync::lock;

pub struct CheckedBackend {
    /// Those of the latest epoch that has been loaded. The streams look here after a fault.
    replicas: Arc<Mutex<Arc<Replicas>>>,
    pool: Arc<DevicePool>,
    /// Held for as long as loading new replicas takes.
    recovery: Mutex<()>,
    /// Kept from one [`Backend::verify`] to the next, since a new stream's first batch allocates.
    check_streams: Mutex<Option<ReplicaStreams>>,
}

impl CheckedBackend {
    /// Fails if no device can run the network, or if one that runs another network cannot. Other
    /// devices that fail are given up with a warning.
    pub fn new(
        pool: &Arc<DevicePool>,
        network: Arc<Network>,
        warnings: &mut Vec<String>,
    ) -> Result<CheckedBackend, BackendError> {
        let (replicas, failed) = Replicas::load(pool, &Reference::new(network)?, warnings);
        for (device, state, error) in failed {
            if replicas.all.is_empty() || state.is_in_use {
                return Err(error);
            }
            let name = &pool.members[device].name;
            warnings.push(format!("going on without {name}: {error}"));
            pool.give_up(device, error);
        }
        Ok(CheckedBackend::of(replicas))
    }

    /// For a run that loads network after network. Once the pool has run one, a failure to load
    /// is a fault like any other.
    pub fn next(
        pool: &Arc<DevicePool>,
        network: Arc<Network>,
    ) -> Result<CheckedBackend, BackendError> {
        if !pool.has_loaded_any() {
            return CheckedBackend::new(pool, network, &mut Vec::new());
        }
        let (replicas, failed) = Replicas::load(pool, &Reference::new(network)?, &mut Vec::new());
        for (device, state, error) in failed {
            if state.device.is_ok() {
                pool.report(device, replicas.epoch, DeviceFault::of_driver(error));
            }
        }
        Ok(CheckedBackend::of(replicas))
    }

    fn of(replicas: Replicas) -> CheckedBackend {
        CheckedBackend {
            pool: replicas.pool.clone(),
            replicas: Arc::new(Mutex::new(Arc::new(replicas))),
            recovery: Mutex::default(),
            check_streams: Mutex::default(),
        }
    }

    /// The replicas of the current epoch. After a fault, this loads them.
    fn replicas(&self) -> Arc<Replicas> {
        let _alone = lock(&self.recovery);
        loop {
            let last = lock(&self.replicas).clone();
            if last.ensure_current().is_ok() {
                return last;
            }
            let (new, failed) = Replicas::load(&self.pool, &last.reference, &mut Vec::new());
            for (device, _, error) in failed {
                self.pool.give_up(device, error);
            }
            if new.ensure_current().is_ok() {
                self.pool.announce_recovery(&new.describe());
            }
            *lock(&self.replicas) = Arc::new(new);
            drop_in_background(last);
        }
    }

    /// Each failure is a fault, and a device is given up after a few, so this ends.
    fn replica_streams(&self) -> ReplicaStreams {
        loop {
            if let Ok(streams) = ReplicaStreams::new(self.replicas()) {
                return streams;
            }
        }
    }
}

impl Backend for CheckedBackend {
    fn describe(&self) -> String {
        self.replicas().describe()
    }

    fn hints(&self) -> BatchHints {
        let replicas = self.replicas();
        let Some(fastest) = replicas.all.first() else {
            return replicas.reference.cpu().hints();
        };
        let mut hints = fastest.backend.hints();
        // One thread then has a batch on every device, and another that waits its turn.
        hints.streams += replicas.all.len() - 1;
        hints
    }

    fn tuned_rate(&self) -> f64 {
        let replicas = self.replicas();
        replicas.all.iter().map(|it| it.backend.tuned_rate()).sum()
    }

    fn stream(&self) -> Result<Box<dyn Stream>, BackendError> {
        Ok(Box::new(CheckedStream {
            streams: self.replica_streams(),
            latest: self.replicas.clone(),
        }))
    }

    fn precision(&self) -> Precision {
        let replicas = self.replicas();
        let mut all = replicas.all.iter().map(|replica| replica.precision);
        let narrow = all.find(|&precision| precision != Precision::Fp32);
        narrow.unwrap_or(Precision::Fp32)
    }

    fn health(&self) -> Health {
        self.pool.health()
    }

    fn verify(&self) {
        let mut kept = lock(&self.check_streams);
        loop {
            let mut streams = kept.take().unwrap_or_else(|| self.replica_streams());
            if streams.verify().is_ok() {
                *kept = Some(streams);
                return;
            }
        }
    }
}
