//! Keeps a rig that fits the options, building and freeing rigs off the clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use anyhow::Error;

use super::job::{Job, Loaded, Setup, Source};
use super::mail::{Message, Post};
use super::opener::Open;
use super::rig::Rig;
use super::{Event, Options};
use crate::devices::BackendKind;
use crate::util::memory::drop_in_background;

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Unasked,
    Loading,
    Done,
    Failed,
}

pub struct Loader {
    opener: Arc<dyn Open>,
    post: Post,
    setup: Setup,
    /// Whether the devices have been given up under this setup.
    retreated: bool,
    /// Goes up whenever the rigs built so far become useless.
    generation: u64,
    stage: Stage,
    rig: Option<Box<Rig>>,
    /// What that rig runs on.
    source: Option<Source>,
    /// The CPU, for as long as the device is not to be had.
    stand_in: Option<Box<Rig>>,
    wants_stand_in: bool,
    /// The number of rigs that search threads hold.
    lent: usize,
    /// Why the user's network cannot be loaded.
    refusal: Option<String>,
    /// What is left to do in idle time.
    chore: Option<Job>,
    /// Stops the chore that is under way.
    interruption: Option<Arc<AtomicBool>>,
}

impl Loader {
    pub fn new(options: &Options, opener: Arc<dyn Open>, post: Post) -> Loader {
        Loader {
            opener,
            post,
            setup: Setup::of(options),
            retreated: false,
            generation: 0,
            stage: Stage::Unasked,
            rig: None,
            source: None,
            stand_in: None,
            wants_stand_in: false,
            lent: 0,
            refusal: None,
            chore: None,
            interruption: None,
        }
    }

    /// After a failure even the same options are worth another try: the file may be there now.
    pub fn configure(&mut self, options: &Options) {
        let setup = Setup::of(options);
        if setup != self.setup || self.has_failed() {
            self.setup = setup;
            self.retreated = false;
            self.refusal = None;
            self.start_over();
            self.dismiss_stand_in();
        }
    }

    fn start_over(&mut self) {
        self.generation += 1;
        self.stage = Stage::Unasked;
        self.chore = None;
        self.interrupt_chore();
        if let Some(source) = self.source.take() {
            drop_in_background((source, self.rig.take()));
        }
    }

    fn dismiss_stand_in(&mut self) {
        self.wants_stand_in = false;
        if let Some(rig) = self.stand_in.take() {
            drop_in_background(rig);
        }
    }

    pub fn is_loading(&self) -> bool {
        self.stage == Stage::Loading
    }

    pub fn has_failed(&self) -> bool {
        self.stage == Stage::Failed
    }

    /// Whether some thread may be using a device.
    pub fn is_busy(&self) -> bool {
        self.lent > 0 || self.interruption.is_some()
    }

    /// Whether the rig that was asked for is there to be lent.
    pub fn is_ready(&self) -> bool {
        self.rig.is_some()
    }

    /// Whether the rig that was asked for may be slow to come, as one on the CPU never is.
    pub fn uses_device(&self) -> bool {
        match &self.source {
            Some(source) => source.is_device,
            None => self.wanted().choice.backend != BackendKind::Cpu,
        }
    }

    fn wanted(&self) -> Setup {
        if self.retreated {
            self.setup.on_cpu()
        } else {
            self.setup.clone()
        }
    }

    /// Starts loading, unless that has been done.
    pub fn load(&mut self) {
        if self.stage == Stage::Unasked {
            self.stage = Stage::Loading;
            self.spawn(Job::Load, self.wanted(), Arc::default());
        }
    }

    /// Readies the CPU as well, for a device that is slow to start or to answer.
    pub fn load_stand_in(&mut self) {
        if !self.wants_stand_in && !self.is_ready() && !self.has_failed() && self.uses_device() {
            self.wants_stand_in = true;
            self.spawn(Job::StandIn, self.setup.on_cpu(), Arc::default());
        }
    }

    pub fn has_chore(&self) -> bool {
        self.chore.is_some() && self.interruption.is_none() && self.is_ready()
    }

    /// Tunes the device, and then builds a rig on the better kernels.
    pub fn start_chore(&mut self) {
        if self.has_chore()
            && let Some(job) = self.chore.take()
        {
            let stop = self.interruption.insert(Arc::default()).clone();
            self.spawn(job, self.wanted(), stop);
        }
    }

    pub fn interrupt_chore(&mut self) {
        if let Some(stop) = &self.interruption {
            stop.store(true, Ordering::Relaxed);
        }
    }

    fn spawn(&self, job: Job, setup: Setup, stop: Arc<AtomicBool>) {
        let (opener, post, generation) = (self.opener.clone(), self.post.clone(), self.generation);
        thread::spawn(move || {
            let loaded = Loaded::by(job, generation, &*opener, setup, &stop);
            post.send(Message::Loaded(Box::new(loaded)));
        });
    }

    pub fn accept(&mut self, mut loaded: Loaded, events: &mut Vec<Event>) {
        if matches!(loaded.job, Job::Tune | Job::Upgrade) {
            self.interruption = None;
        }
        let is_surplus = !self.wants_stand_in || self.stand_in.is_some();
        if loaded.generation != self.generation || matches!(loaded.job, Job::StandIn) && is_surplus
        {
            return drop_in_background(loaded);
        }
        events.append(&mut loaded.events);
        match (&loaded.job, loaded.built.take()) {
            (Job::StandIn, built) => self.stand_in = built.map(|built| built.rig),
            (Job::Tune | Job::Upgrade, None) => self.chore = loaded.sequel,
            (_, None) => {
                (self.stage, self.refusal) = (Stage::Failed, loaded.refusal);
                self.dismiss_stand_in();
            }
            (job, Some(mut built)) => {
                // A search may hold the rig that this one replaces.
                self.start_over();
                self.dismiss_stand_in();
                built.rig.generation = self.generation;
                (self.stage, self.rig) = (Stage::Done, Some(built.rig));
                self.source = Some(built.source);
                self.retreated |= loaded.retreated;
                let may_tune = matches!(job, Job::Load);
                self.chore =
                    (may_tune && self.opener.can_tune(&self.wanted().choice)).then_some(Job::Tune);
            }
        }
        drop_in_background(loaded.job);
    }

    /// Why no move may be given: another network's, or a guess, would pass for the user's network's.
    pub fn refusal(&self) -> Option<&str> {
        self.refusal.as_deref()
    }

    /// The best rig that is loaded, and that the last search has let go of.
    pub fn lend(&mut self) -> Option<Box<Rig>> {
        let rig = self.rig.take().or_else(|| self.stand_in.take())?;
        self.lent += 1;
        Some(rig)
    }

    pub fn take_back(&mut self, rig: Box<Rig>) {
        self.lent -= 1;
        match (rig.generation == self.generation, rig.stand_in) {
            (true, false) => {
                self.rig = Some(rig);
                self.dismiss_stand_in();
            }
            (true, true) if self.wants_stand_in && self.stand_in.is_none() => {
                self.stand_in = Some(rig);
            }
            _ => drop_in_background(rig),
        }
    }

    /// Gives up a rig that failed in a search, with its tree and its cache. A device that knows of
    /// its fault may recover. Otherwise the CPU takes over, once.
    pub fn retreat(&mut self, rig: Box<Rig>, error: &Error, events: &mut Vec<Event>) {
        self.lent -= 1;
        let is_wanted = rig.generation == self.generation && !rig.stand_in;
        drop_in_background(rig);
        if !is_wanted {
            return;
        }
        let faulty = self.source.as_ref().and_then(Source::if_faulty);
        self.start_over();
        self.dismiss_stand_in();
        let warning = if let Some(opened) = faulty {
            self.stage = Stage::Loading;
            let job = Job::Recover(Box::new(opened));
            self.spawn(job, self.wanted(), Arc::default());
            self.load_stand_in();
            format!("{error:#}; dropping the tree and the cache, and starting afresh")
        } else if std::mem::replace(&mut self.retreated, true) {
            self.stage = Stage::Failed;
            format!("cannot search: {error:#}")
        } else {
            format!("{error:#}; going on with the CPU")
        };
        events.push(Event::Warning(warning));
    }
}
