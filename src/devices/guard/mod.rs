//! A network on one or several devices, none of which is trusted.
//!
//! A [`Guard`] is a [`Backend`] that wraps the devices' own. It shares the batches among them and
//! checks their answers. A fault makes all its lanes fail, so that nobody goes on unawares; lanes
//! opened afterwards run on a new context, on the remaining devices or on the CPU.

mod balance;
mod checks;
#[cfg(test)]
mod cost;
mod duty;
mod fleet;
mod lane;
#[cfg(test)]
pub mod tests;

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread;

use balance::Balance;
use checks::Schedule;
pub use fleet::{Accelerator, Alarm, Fleet};
use fleet::{Fault, Standing};
use lane::GuardedLane;

use super::speed;
use crate::backend::cpu::CpuBackend;
use crate::backend::{Appetite, Backend, BackendError, Health, Lane, Precision, Probe};
use crate::net::Network;

pub struct Guard {
    fleet: Arc<Fleet>,
    subject: Arc<Subject>,
    /// Locked for as long as a recovery takes.
    team: Mutex<Arc<Team>>,
    /// Kept, since a new lane's first batch allocates.
    inspector: Mutex<Option<GuardedLane>>,
}

/// The network, and the CPU's word on it.
struct Subject {
    network: Arc<Network>,
    probe: Probe,
    /// Packed only when it is needed, since that takes as much memory as the network.
    cpu: OnceLock<CpuBackend>,
}

/// The devices that run the network from one fault to the next. Without any, the CPU does.
struct Team {
    fleet: Arc<Fleet>,
    subject: Arc<Subject>,
    /// The fleet's faults before this team.
    faults: u64,
    /// The fastest first.
    posts: Vec<Post>,
    /// If there are several.
    balance: Option<Mutex<Balance>>,
}

/// The network on one device.
struct Post {
    member: usize,
    backend: Arc<dyn Backend>,
    precision: Precision,
    schedule: Mutex<Schedule>,
    batches: AtomicU64,
    overflows: AtomicU64,
}

impl Subject {
    fn new(network: Arc<Network>) -> Result<Arc<Subject>, BackendError> {
        Ok(Arc::new(Subject {
            probe: checks::known_answers(network.format, &CpuBackend::new(network.clone()))?,
            network,
            cpu: OnceLock::new(),
        }))
    }

    fn cpu(&self) -> &CpuBackend {
        self.cpu
            .get_or_init(|| CpuBackend::new(self.network.clone()))
    }
}

impl Team {
    /// Loads the network on all devices side by side. Returns those that failed beside the team.
    fn muster(
        fleet: &Arc<Fleet>,
        subject: &Arc<Subject>,
        warnings: &mut Vec<String>,
    ) -> (Team, Vec<(usize, Standing, BackendError)>) {
        let (faults, standings) = fleet.standings();
        let several = standings.iter().filter(|s| s.device.is_ok()).count() > 1;
        let Subject { network, probe, .. } = &**subject;
        let load = |standing: &Standing, warnings: &mut Vec<String>| {
            let device = standing.device.clone()?;
            let backend = device.load(network, standing.precision, probe, warnings)?;
            let rate = several.then(|| speed::measure(&*backend, network.format));
            Ok((backend, rate.unwrap_or(Ok(1.0))?))
        };
        let mut said = vec![Vec::new(); standings.len()];
        let loaded: Vec<Result<_, BackendError>> = thread::scope(|scope| {
            let work = standings.iter().zip(&mut said);
            let threads: Vec<_> = work
                .map(|(standing, said)| scope.spawn(|| load(standing, said)))
                .collect();
            let crashed = |_| Err(BackendError("internal error".into()));
            (threads.into_iter())
                .map(|thread| thread.join().unwrap_or_else(crashed))
                .collect()
        });
        warnings.extend(said.concat());

        let (mut working, mut failed) = (Vec::new(), Vec::new());
        for (member, (loaded, standing)) in loaded.into_iter().zip(standings).enumerate() {
            match loaded {
                Ok((backend, rate)) => {
                    fleet.note_load(member);
                    working.push((Post::new(member, backend), rate));
                }
                Err(error) => failed.push((member, standing, error)),
            }
        }
        working.sort_by(|(_, a), (_, b)| b.total_cmp(a));
        let (posts, rates): (Vec<_>, Vec<_>) = working.into_iter().unzip();
        let team = Team {
            fleet: fleet.clone(),
            subject: subject.clone(),
            faults,
            balance: (posts.len() > 1).then(|| Mutex::new(Balance::new(&rates))),
            posts,
        };
        (team, failed)
    }

    fn describe(&self) -> String {
        let names: Vec<_> = self.posts.iter().map(|p| p.backend.describe()).collect();
        match &names[..] {
            [] => self.subject.cpu().describe(),
            names => names.join(" and "),
        }
    }
}

impl Post {
    fn new(member: usize, backend: Arc<dyn Backend>) -> Post {
        Post {
            member,
            precision: backend.precision(),
            backend,
            schedule: Mutex::default(),
            batches: AtomicU64::new(0),
            overflows: AtomicU64::new(0),
        }
    }
}

impl Guard {
    /// Fails if no device can run the network, or if one that runs another network cannot. Other
    /// devices that fail are given up with a warning.
    pub fn new(
        fleet: &Arc<Fleet>,
        network: Arc<Network>,
        warnings: &mut Vec<String>,
    ) -> Result<Guard, BackendError> {
        let (team, failed) = Team::muster(fleet, &Subject::new(network)?, warnings);
        for (member, standing, error) in failed {
            if team.posts.is_empty() || standing.is_in_use {
                return Err(error);
            }
            let name = &fleet.members[member].name;
            warnings.push(format!("going on without {name}: {error}"));
            fleet.give_up(member, error);
        }
        Ok(Guard::of(team))
    }

    /// For a run that loads network after network. Once the fleet has run one, a failure to load
    /// is a fault like any other, and the CPU is the last resort.
    pub fn next(fleet: &Arc<Fleet>, network: Arc<Network>) -> Result<Guard, BackendError> {
        if !fleet.has_served() {
            return Guard::new(fleet, network, &mut Vec::new());
        }
        let (team, failed) = Team::muster(fleet, &Subject::new(network)?, &mut Vec::new());
        for (member, standing, error) in failed {
            if standing.device.is_ok() {
                fleet.report(member, team.faults, Fault::lost(error));
            }
        }
        Ok(Guard::of(team))
    }

    fn of(team: Team) -> Guard {
        Guard {
            fleet: team.fleet.clone(),
            subject: team.subject.clone(),
            team: Mutex::new(Arc::new(team)),
            inspector: Mutex::new(None),
        }
    }

    /// The team of the moment. After a fault, this waits for a new one.
    fn team(&self) -> Arc<Team> {
        let mut team = lock(&self.team);
        while team.faults != self.fleet.faults() {
            let (new, failed) = Team::muster(&self.fleet, &self.subject, &mut Vec::new());
            for (member, _, error) in failed {
                self.fleet.give_up(member, error);
            }
            if new.faults == self.fleet.faults() {
                self.fleet.tell(&new.describe());
            }
            discard(std::mem::replace(&mut *team, Arc::new(new)));
        }
        team.clone()
    }

    /// `None` if no device is left. Each failure is a fault, of which a device has only a few.
    fn guarded_lane(&self) -> Option<GuardedLane> {
        loop {
            let team = self.team();
            if team.posts.is_empty() {
                return None;
            }
            if let Ok(lane) = GuardedLane::new(&team) {
                return Some(lane);
            }
        }
    }
}

impl Backend for Guard {
    fn describe(&self) -> String {
        self.team().describe()
    }

    fn appetite(&self) -> Appetite {
        let team = self.team();
        let Some(fastest) = team.posts.first() else {
            return self.subject.cpu().appetite();
        };
        // One thread then has a batch on every device, and another that waits its turn.
        let Appetite { batch, lanes } = fastest.backend.appetite();
        Appetite {
            batch,
            lanes: lanes + team.posts.len() - 1,
        }
    }

    fn tuned_rate(&self) -> f64 {
        let team = self.team();
        (team.posts.iter().map(|post| post.backend.tuned_rate())).sum()
    }

    fn lane(&self) -> Result<Box<dyn Lane>, BackendError> {
        match self.guarded_lane() {
            Some(lane) => Ok(Box::new(lane)),
            None => self.subject.cpu().lane(),
        }
    }

    fn precision(&self) -> Precision {
        let team = self.team();
        let mut all = team.posts.iter().map(|post| post.precision);
        (all.find(|&precision| precision != Precision::Fp32)).unwrap_or(Precision::Fp32)
    }

    fn health(&self) -> Health {
        self.fleet.health()
    }

    fn verify(&self) {
        let mut inspector = lock(&self.inspector);
        while let Some(mut lane) = inspector.take().or_else(|| self.guarded_lane()) {
            if lane.verify().is_ok() {
                *inspector = Some(lane);
                return;
            }
        }
    }
}

/// Repeats `work` until a good check follows it with no fault in between. It is told whether it is
/// being repeated, and must then open new lanes.
pub fn checked<T>(backend: &dyn Backend, mut work: impl FnMut(bool) -> T) -> T {
    let mut is_retry = false;
    loop {
        let faults = backend.health().faults;
        let result = work(is_retry);
        backend.verify();
        if backend.health().faults == faults {
            return result;
        }
        is_retry = true;
    }
}

/// What these locks guard is whole at every moment, so a panic elsewhere does it no harm.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Frees something elsewhere: a large tree takes time that belongs to the game, and a failed
/// driver may never return.
pub fn discard(rubbish: impl Send + 'static) {
    thread::spawn(move || drop(rubbish));
}
