//! The slow work that the loader gives to other threads.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;

use super::opener::{Open, Stamp};
use super::rig::Rig;
use super::{Event, Options};
use crate::devices::{BackendConfig, BackendKind, OpenNetwork};
use crate::schedule::catch_panic;

/// What is left to try when the wanted `Hash` cannot be had.
const SMALL_HASH: usize = 64 << 20;

/// The options that a rig is built from.
#[derive(Clone, PartialEq)]
pub struct Setup {
    pub choice: BackendConfig,
    weights_stamp: Option<Stamp>,
    pub hash_bytes: usize,
}

impl Setup {
    pub fn of(options: &Options) -> Setup {
        Setup {
            choice: options.choice_for_play(),
            weights_stamp: options.weights_stamp,
            hash_bytes: options.hash_bytes(),
        }
    }

    pub fn on_cpu(&self) -> Setup {
        let mut setup = self.clone();
        setup.choice.backend = BackendKind::Cpu;
        setup
    }
}

pub enum Job {
    Load,
    StandIn,
    /// Gets devices that have had a fault working again, or else takes the CPU.
    Recover(Box<OpenNetwork>),
    /// Builds no rig.
    Tune,
    /// Loads again, after a tuning.
    Upgrade,
}

/// What a rig runs on.
pub struct Source {
    opened: OpenNetwork,
    /// Its faults before the rig was built.
    faults: u64,
    /// Whether it computes elsewhere than on the search's threads.
    pub is_device: bool,
}

impl Source {
    /// The network, if a device has had a fault under the rig.
    pub fn if_faulty(&self) -> Option<OpenNetwork> {
        (self.opened.backend.health().faults > self.faults).then(|| self.opened.clone())
    }
}

pub struct Built {
    pub rig: Box<Rig>,
    pub source: Source,
}

/// What came of a job.
pub struct Loaded {
    pub job: Job,
    pub generation: u64,
    pub built: Option<Built>,
    pub events: Vec<Event>,
    /// Why the user's network cannot be loaded.
    pub refusal: Option<String>,
    /// Whether the devices have been given up.
    pub retreated: bool,
    /// What remains to be done in idle time.
    pub sequel: Option<Job>,
}

impl Loaded {
    pub fn by(
        job: Job,
        generation: u64,
        opener: &dyn Open,
        setup: Setup,
        stop: &AtomicBool,
    ) -> Loaded {
        let mut loaded = Loaded {
            job,
            generation,
            built: None,
            events: Vec::new(),
            refusal: None,
            retreated: false,
            sequel: None,
        };
        let outcome = catch_panic(|| match loaded.job {
            Job::Tune => loaded.tune(opener, &setup, stop),
            _ => loaded.build(opener, setup),
        });
        if let Err(error) = outcome {
            loaded.events.push(match loaded.job {
                Job::Tune | Job::Upgrade => Event::Warning(format!("not tuned: {error:#}")),
                _ => Event::Error(format!("cannot search: {error:#}")),
            });
        }
        loaded
    }

    fn tune(&mut self, opener: &dyn Open, setup: &Setup, stop: &AtomicBool) -> Result<()> {
        self.sequel = match opener.tune(&setup.choice, stop)? {
            true => Some(Job::Upgrade),
            false => stop.load(Ordering::Relaxed).then_some(Job::Tune),
        };
        Ok(())
    }

    fn open(&mut self, opener: &dyn Open, setup: &mut Setup) -> Result<OpenNetwork> {
        if let Job::Recover(opened) = &self.job {
            opened.backend.verify();
            if opened.backend.health().unchecked_since.is_some() {
                return Ok(opened.recovered());
            }
            // The CPU has other threads, and perhaps another network, than those of a device.
            (*setup, self.retreated) = (setup.on_cpu(), true);
        }
        opener.open(&setup.choice).inspect_err(|error| {
            let is_users = setup.choice.weights.is_some();
            self.refusal =
                is_users.then(|| format!("no move until WeightsFile is usable: {error:#}"));
        })
    }

    fn build(&mut self, opener: &dyn Open, mut setup: Setup) -> Result<()> {
        let opened = self.open(opener, &mut setup)?;
        let (generation, stand_in) = (self.generation, matches!(self.job, Job::StandIn));
        let build = |opened: &OpenNetwork, hash| {
            let source = Source {
                faults: opened.backend.health().faults,
                is_device: opened.backend.hints().on_device,
                opened: opened.clone(),
            };
            let rig = Box::new(Rig::new(opened, hash, generation, stand_in)?);
            anyhow::Ok(Built { rig, source })
        };
        let hash = setup.hash_bytes.min(SMALL_HASH);
        let built = match build(&opened, setup.hash_bytes) {
            Ok(built) => built,
            Err(error) => {
                let (built, device) = match build(&opened, hash) {
                    Ok(built) => (built, ""),
                    Err(_) => {
                        let opened = opener.open(&setup.on_cpu().choice)?;
                        (build(&opened, hash)?, "the CPU and ")
                    }
                };
                let warning = format!("{error:#}; using {device}a Hash of {} MB", hash >> 20);
                self.events.push(Event::Warning(warning));
                built
            }
        };
        let opened = &self.built.insert(built).source.opened;
        self.events
            .extend(opened.warning.clone().map(Event::Warning));
        let threads = match opened.threads {
            1 => "1 thread".into(),
            threads => format!("{threads} threads"),
        };
        let until = if stand_in {
            " until the device is ready"
        } else {
            ""
        };
        let status = format!("{}; {threads}{until}", opened.note);
        self.events.push(Event::Status(status));
        Ok(())
    }
}
