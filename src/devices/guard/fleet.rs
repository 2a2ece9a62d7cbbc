//! The devices in use, and what becomes of each after a fault.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use super::duty::Duty;
use super::lock;
use crate::backend::{Backend, BackendError, Health, Precision, Probe};
use crate::devices::trials;
use crate::gpu::Device;
use crate::net::Network;

/// A device is given up at this many faults, each soon after the one before.
const STRIKES: u32 = 3;
/// Faults further apart have separate causes, such as two nights' sleep.
const SOON: Duration = Duration::from_secs(600);

/// What can run networks, and can fail.
pub trait Accelerator: Send + Sync {
    fn name(&self) -> String;

    /// With kernels that agree with `probe`.
    fn load(
        &self,
        network: &Arc<Network>,
        precision: Precision,
        probe: &Probe,
        warnings: &mut Vec<String>,
    ) -> Result<Arc<dyn Backend>, BackendError>;

    /// The same device, with a new context.
    fn reopened(&self) -> Arc<dyn Accelerator>;
}

impl Accelerator for Device {
    fn name(&self) -> String {
        format!("device {} ({})", self.index, self.name)
    }

    fn load(
        &self,
        network: &Arc<Network>,
        precision: Precision,
        probe: &Probe,
        warnings: &mut Vec<String>,
    ) -> Result<Arc<dyn Backend>, BackendError> {
        let never = AtomicBool::new(false);
        let backend = trials::open(self, network.clone(), precision, probe, &never, warnings)?;
        Ok(Arc::new(backend))
    }

    fn reopened(&self) -> Arc<dyn Accelerator> {
        Arc::new(Device::reopened(self))
    }
}

/// Tells the user of a fault, in one line, once it is known how the work goes on.
#[derive(Clone, Default)]
pub struct Alarm(Arc<OnceLock<Listener>>);

type Listener = Box<dyn Fn(&str) + Send + Sync>;

impl Alarm {
    /// Only the first listener hears anything.
    pub fn listen(&self, listener: impl Fn(&str) + Send + Sync + 'static) {
        self.0.get_or_init(|| Box::new(listener));
    }
}

/// What a device did wrong.
pub(super) struct Fault {
    pub cause: String,
    /// Whether half precision may be to blame.
    pub in_half: bool,
}

impl Fault {
    /// An error from the driver, which no precision explains.
    pub fn lost(BackendError(cause): BackendError) -> Fault {
        let in_half = false;
        Fault { cause, in_half }
    }
}

/// Devices that share one fate: a fault in one withdraws the recent answers of all, for every
/// network, since they have met in the same trees and games.
pub struct Fleet {
    pub alarm: Alarm,
    pub(super) members: Vec<Member>,
    /// Changes only while `record` is locked.
    faults: AtomicU64,
    record: Mutex<Record>,
}

pub(super) struct Member {
    pub name: String,
    pub duty: Option<Arc<Duty>>,
}

struct Record {
    standings: Vec<Standing>,
    /// The last fault, with its device's name.
    cause: String,
    /// Whether the user has heard of it.
    told: bool,
    has_served: bool,
}

#[derive(Clone)]
pub(super) struct Standing {
    /// Or why it was given up.
    pub device: Result<Arc<dyn Accelerator>, BackendError>,
    pub precision: Precision,
    /// Whether a network has been loaded on its present context.
    pub is_in_use: bool,
    /// When the last batch that passed a check was sent.
    checked: Instant,
    strikes: u32,
    last_strike: Instant,
}

impl Fleet {
    /// Each device works for `duty_percent` of the time at most.
    pub fn new(
        devices: Vec<Arc<dyn Accelerator>>,
        precision: Precision,
        duty_percent: u32,
    ) -> Arc<Fleet> {
        let member = |device: &Arc<dyn Accelerator>| Member {
            name: device.name(),
            duty: Duty::new(duty_percent).map(Arc::new),
        };
        let standing = |device| Standing {
            device: Ok(device),
            precision,
            is_in_use: false,
            checked: Instant::now(),
            strikes: 0,
            last_strike: Instant::now(),
        };
        Arc::new(Fleet {
            alarm: Alarm::default(),
            members: devices.iter().map(member).collect(),
            faults: AtomicU64::new(0),
            record: Mutex::new(Record {
                standings: devices.into_iter().map(standing).collect(),
                cause: String::new(),
                told: true,
                has_served: false,
            }),
        })
    }

    pub(super) fn faults(&self) -> u64 {
        self.faults.load(Ordering::Acquire)
    }

    /// The faults so far, and the devices as those have left them.
    pub(super) fn standings(&self) -> (u64, Vec<Standing>) {
        let record = lock(&self.record);
        (self.faults(), record.standings.clone())
    }

    pub(super) fn health(&self) -> Health {
        let record = lock(&self.record);
        let working = record.standings.iter().filter(|s| s.device.is_ok());
        Health {
            faults: self.faults(),
            unchecked_since: working.map(|standing| standing.checked).min(),
        }
    }

    /// Fails with the cause if the device at that place in the fleet has been given up.
    pub fn ensure_trusted(&self, member: usize) -> Result<(), BackendError> {
        let device = lock(&self.record).standings[member].device.clone();
        let name = &self.members[member].name;
        (device.map(drop))
            .map_err(|cause| BackendError(format!("{name} has been given up: {cause}")))
    }

    pub(super) fn note_load(&self, member: usize) {
        let mut record = lock(&self.record);
        record.standings[member].is_in_use = true;
        record.has_served = true;
    }

    /// Whether any network has been loaded.
    pub(super) fn has_served(&self) -> bool {
        lock(&self.record).has_served
    }

    /// Notes that a batch sent at that time has passed its check.
    pub(super) fn note_pass(&self, member: usize, sent: Instant) {
        let checked = &mut lock(&self.record).standings[member].checked;
        *checked = sent.max(*checked);
    }

    /// It is a fault if another network is running there.
    pub(super) fn give_up(&self, member: usize, error: BackendError) {
        let mut record = lock(&self.record);
        if std::mem::take(&mut record.standings[member].is_in_use) {
            self.count(&mut record, member, &error.0);
        }
        let device = &mut record.standings[member].device;
        super::discard(std::mem::replace(device, Err(error)));
    }

    fn count(&self, record: &mut Record, member: usize, cause: &str) {
        self.faults.fetch_add(1, Ordering::Release);
        let cause = cause.lines().next().unwrap_or_default();
        record.cause = format!("{} failed: {cause}", self.members[member].name);
        record.told = false;
    }

    /// Takes a fault from a lane that was opened after `known` faults, and returns that lane's
    /// error. The other lanes on the same device will report it too, and count for nothing.
    pub(super) fn report(&self, member: usize, known: u64, fault: Fault) -> BackendError {
        let record = &mut *lock(&self.record);
        if self.faults() == known {
            self.count(record, member, &fault.cause);
            record.standings[member].strike(&fault, &record.cause);
        }
        BackendError(record.cause.clone())
    }

    pub(super) fn last_fault(&self) -> BackendError {
        BackendError(lock(&self.record).cause.clone())
    }

    /// Tells the user of the last fault, unless that has been done.
    pub(super) fn tell(&self, successor: &str) {
        let mut record = lock(&self.record);
        if std::mem::replace(&mut record.told, true) {
            return;
        }
        let line = format!(
            "{}; dropped the work since the last good check; going on with {successor}",
            record.cause
        );
        drop(record);
        self.alarm.0.get().inspect(|listener| listener(&line));
    }
}

impl Standing {
    fn strike(&mut self, fault: &Fault, cause: &str) {
        let is_soon = self.last_strike.elapsed() < SOON;
        self.strikes = if is_soon { self.strikes + 1 } else { 1 };
        self.last_strike = Instant::now();
        self.is_in_use = false;
        if fault.in_half {
            self.precision = Precision::Fp32;
        }
        let next = match &self.device {
            Ok(device) if self.strikes < STRIKES => Ok(device.reopened()),
            _ => Err(BackendError(cause.into())),
        };
        super::discard(std::mem::replace(&mut self.device, next));
    }
}
