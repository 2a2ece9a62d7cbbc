//! The devices in use, and what becomes of each after a fault.

use std::mem;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use super::duty::DutyCycle;
use crate::backend::{Backend, BackendError, Health, KnownAnswers, Precision};
use crate::net::Network;
use crate::util::memory::drop_in_background;
use crate::util::sync::lock;

/// A device is given up at `MAX_FAULTS` faults, each within `FAULT_WINDOW` of the one before.
/// Faults further apart have separate causes, such as two nights' sleep.
const MAX_FAULTS: u32 = 3;
const FAULT_WINDOW: Duration = Duration::from_secs(600);

/// A device that can run networks, and can fail.
pub trait Accelerator: Send + Sync {
    fn name(&self) -> String;

    /// With kernels that reproduce the `known` answers.
    fn load(
        &self,
        network: &Arc<Network>,
        precision: Precision,
        known: &KnownAnswers,
        warnings: &mut Vec<String>,
    ) -> Result<Arc<dyn Backend>, BackendError>;

    /// The same device, with a new context.
    fn reopened(&self) -> Arc<dyn Accelerator>;
}

/// Hears of each fault, in one line for the user, once it is known how the work goes on.
#[derive(Clone, Default)]
pub struct FaultListener(Arc<OnceLock<Callback>>);

type Callback = Box<dyn Fn(&str) + Send + Sync>;

impl FaultListener {
    /// Only the first callback is kept.
    pub fn listen(&self, callback: impl Fn(&str) + Send + Sync + 'static) {
        self.0.get_or_init(|| Box::new(callback));
    }
}

pub(super) struct DeviceFault {
    pub cause: String,
    pub suspects_fp16: bool,
}

impl DeviceFault {
    pub fn of_driver(BackendError(cause): BackendError) -> DeviceFault {
        DeviceFault {
            cause,
            suspects_fp16: false,
        }
    }
}

/// Devices with one epoch: a fault in one withdraws the recent answers of all, for every network,
/// since those answers have met in the same trees and games.
pub struct DevicePool {
    pub fault_listener: FaultListener,
    pub(super) members: Vec<PoolMember>,
    /// Counts the faults. It changes only while `state` is locked.
    epoch: AtomicU64,
    state: Mutex<PoolState>,
}

pub(super) struct PoolMember {
    pub name: String,
    pub duty: Option<Arc<DutyCycle>>,
}

struct PoolState {
    devices: Vec<DeviceState>,
    /// With its device's name.
    last_fault: String,
    is_announced: bool,
    has_loaded_any: bool,
}

#[derive(Clone)]
pub(super) struct DeviceState {
    /// Or why it was given up.
    pub device: Result<Arc<dyn Accelerator>, BackendError>,
    pub precision: Precision,
    /// Whether a network has been loaded on its present context.
    pub is_in_use: bool,
    /// When the last batch that passed a self-check was submitted.
    checked: Instant,
    recent_faults: u32,
    last_fault: Instant,
}

impl DevicePool {
    /// Each device works for `duty_percent` of the time at most.
    pub fn new(
        devices: Vec<Arc<dyn Accelerator>>,
        precision: Precision,
        duty_percent: u32,
    ) -> Arc<DevicePool> {
        let member = |device: &Arc<dyn Accelerator>| PoolMember {
            name: device.name(),
            duty: DutyCycle::new(duty_percent).map(Arc::new),
        };
        let state = |device| DeviceState {
            device: Ok(device),
            precision,
            is_in_use: false,
            checked: Instant::now(),
            recent_faults: 0,
            last_fault: Instant::now(),
        };
        Arc::new(DevicePool {
            fault_listener: FaultListener::default(),
            members: devices.iter().map(member).collect(),
            epoch: AtomicU64::new(0),
            state: Mutex::new(PoolState {
                devices: devices.into_iter().map(state).collect(),
                last_fault: String::new(),
                is_announced: true,
                has_loaded_any: false,
            }),
        })
    }

    pub(super) fn epoch(&self) -> u64 {
        self.epoch.load(Ordering::Acquire)
    }

    /// The epoch, and the devices as the faults so far have left them.
    pub(super) fn states(&self) -> (u64, Vec<DeviceState>) {
        let state = lock(&self.state);
        (self.epoch(), state.devices.clone())
    }

    pub(super) fn health(&self) -> Health {
        let state = lock(&self.state);
        let working = state.devices.iter().filter(|it| it.device.is_ok());
        Health {
            faults: self.epoch(),
            unchecked_since: working.map(|it| it.checked).min(),
        }
    }

    /// Fails with the cause if the pool's device of that index has been given up.
    pub fn ensure_trusted(&self, device: usize) -> Result<(), BackendError> {
        let name = &self.members[device].name;
        match &lock(&self.state).devices[device].device {
            Ok(_) => Ok(()),
            Err(cause) => Err(BackendError(format!("{name} has been given up: {cause}"))),
        }
    }

    pub(super) fn note_load(&self, device: usize) {
        let mut state = lock(&self.state);
        state.devices[device].is_in_use = true;
        state.has_loaded_any = true;
    }

    pub(super) fn has_loaded_any(&self) -> bool {
        lock(&self.state).has_loaded_any
    }

    pub(super) fn note_pass(&self, device: usize, submitted: Instant) {
        let checked = &mut lock(&self.state).devices[device].checked;
        *checked = submitted.max(*checked);
    }

    /// It is a fault if another network is running there.
    pub(super) fn give_up(&self, device: usize, error: BackendError) {
        let mut state = lock(&self.state);
        if mem::take(&mut state.devices[device].is_in_use) {
            self.begin_epoch(&mut state, device, &error.0);
        }
        drop_in_background(mem::replace(&mut state.devices[device].device, Err(error)));
    }

    fn begin_epoch(&self, state: &mut PoolState, device: usize, cause: &str) {
        self.epoch.fetch_add(1, Ordering::Release);
        let cause = cause.lines().next().unwrap_or_default();
        state.last_fault = format!("{} failed: {cause}", self.members[device].name);
        state.is_announced = false;
    }

    /// Takes a fault from a stream of that `epoch`, and returns the stream's error. The device's
    /// other streams will report the same fault, so only an epoch's first report counts.
    pub(super) fn report(&self, device: usize, epoch: u64, fault: DeviceFault) -> BackendError {
        let state = &mut *lock(&self.state);
        if self.epoch() == epoch {
            self.begin_epoch(state, device, &fault.cause);
            state.devices[device].reopen_or_give_up(&fault, &state.last_fault);
        }
        BackendError(state.last_fault.clone())
    }

    pub(super) fn last_fault(&self) -> BackendError {
        BackendError(lock(&self.state).last_fault.clone())
    }

    /// Tells the user of the last fault, unless that has been done.
    pub(super) fn announce_recovery(&self, successor: &str) {
        let mut state = lock(&self.state);
        if mem::replace(&mut state.is_announced, true) {
            return;
        }
        let line = format!(
            "{}; dropped the work since the last good check; going on with {successor}",
            state.last_fault
        );
        drop(state);
        self.fault_listener
            .0
            .get()
            .inspect(|callback| callback(&line));
    }
}

impl DeviceState {
    fn reopen_or_give_up(&mut self, fault: &DeviceFault, cause: &str) {
        if self.last_fault.elapsed() >= FAULT_WINDOW {
            self.recent_faults = 0;
        }
        self.recent_faults += 1;
        self.last_fault = Instant::now();
        self.is_in_use = false;
        if fault.suspects_fp16 {
            self.precision = Precision::Fp32;
        }
        let next = match &self.device {
            Ok(device) if self.recent_faults < MAX_FAULTS => Ok(device.reopened()),
            _ => Err(BackendError(cause.into())),
        };
        drop_in_background(mem::replace(&mut self.device, next));
    }
}
