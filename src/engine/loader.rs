//! Keeps a rig that fits the options, building and freeing rigs off the clock.

use std::sync::Arc;
use std::thread;

use anyhow::{Error, Result};

use super::mail::{Message, Post, survive};
use super::opener::Open;
use super::rig::Rig;
use super::{Event, Options};
use crate::eval::choice::{BackendKind, Choice, Opened};

/// What is left to try when the wanted `Hash` cannot be had.
const SMALL_HASH: usize = 64 << 20;

/// The options that a rig is built from.
#[derive(Clone, PartialEq)]
struct Setup {
    choice: Choice,
    hash_bytes: usize,
}

impl Setup {
    fn of(options: &Options) -> Setup {
        Setup {
            choice: options.choice.clone(),
            hash_bytes: options.hash_megabytes.saturating_mul(1 << 20),
        }
    }

    fn on_cpu(&self) -> Setup {
        let mut setup = self.clone();
        setup.choice.backend = BackendKind::Cpu;
        setup
    }
}

/// What came of one attempt to build a rig.
pub struct Loaded {
    generation: u64,
    stand_in: bool,
    rig: Option<Box<Rig>>,
    events: Vec<Event>,
    /// Why the rig holds another network than the user's.
    substitution: Option<String>,
}

impl Loaded {
    fn build(&mut self, opener: &dyn Open, mut setup: Setup) -> Result<()> {
        let opened = match opener.open(&setup.choice) {
            Err(error) if setup.choice.weights.take().is_some() => {
                let warning = format!("{error:#}; playing with a built-in network instead");
                self.events.push(Event::Warning(warning.clone()));
                self.substitution = Some(warning);
                opener.open(&setup.choice)?
            }
            opened => opened?,
        };
        let (generation, stand_in) = (self.generation, self.stand_in);
        let build = |opened: &Opened, hash| Rig::new(opened, hash, generation, stand_in);
        let hash = setup.hash_bytes.min(SMALL_HASH);
        let (rig, opened) = match build(&opened, setup.hash_bytes) {
            Ok(rig) => (rig, opened),
            Err(error) => {
                let (built, device) = match build(&opened, hash) {
                    Ok(rig) => ((rig, opened), ""),
                    Err(_) => {
                        let opened = opener.open(&setup.on_cpu().choice)?;
                        ((build(&opened, hash)?, opened), "the CPU and ")
                    }
                };
                let warning = format!("{error:#}; using {device}a Hash of {} MB", hash >> 20);
                self.events.push(Event::Warning(warning));
                built
            }
        };
        self.rig = Some(Box::new(rig));
        self.events.extend(opened.warning.map(Event::Warning));
        let threads = match opened.threads {
            1 => "1 thread".into(),
            threads => format!("{threads} threads"),
        };
        let until = if self.stand_in {
            " until the device is ready"
        } else {
            ""
        };
        let status = format!("{}; {threads}{until}", opened.note);
        self.events.push(Event::Status(status));
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Unasked,
    Loading { with_stand_in: bool },
    Done,
    Failed,
}

pub struct Loader {
    opener: Arc<dyn Open>,
    post: Post,
    setup: Setup,
    /// Whether the device has failed under this setup.
    retreated: bool,
    /// Goes up whenever the rigs built so far become useless.
    generation: u64,
    stage: Stage,
    rig: Option<Box<Rig>>,
    /// The number of rigs that search threads hold.
    lent: usize,
    substitution: Option<String>,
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
            lent: 0,
            substitution: None,
        }
    }

    /// After a failure even the same options are worth another try: the file may be there now.
    pub fn configure(&mut self, options: &Options) {
        let setup = Setup::of(options);
        if setup != self.setup || self.substitution.is_some() || self.has_failed() {
            self.setup = setup;
            self.retreated = false;
            self.start_over();
        }
    }

    fn start_over(&mut self) {
        self.generation += 1;
        self.stage = Stage::Unasked;
        self.substitution = None;
        discard(self.rig.take());
    }

    pub fn is_loading(&self) -> bool {
        matches!(self.stage, Stage::Loading { .. })
    }

    pub fn has_failed(&self) -> bool {
        self.stage == Stage::Failed
    }

    pub fn is_lent(&self) -> bool {
        self.lent > 0
    }

    /// Starts loading, unless that has been done.
    pub fn load(&mut self) {
        if self.stage != Stage::Unasked {
            return;
        }
        let setup = if self.retreated {
            self.setup.on_cpu()
        } else {
            self.setup.clone()
        };
        // Nothing loads faster than the CPU, so it needs no stand-in.
        let with_stand_in = setup.choice.backend == BackendKind::Cpu;
        self.stage = Stage::Loading { with_stand_in };
        self.spawn(setup, false);
    }

    /// Readies the CPU as well, for a device that is slow to start.
    pub fn load_stand_in(&mut self) {
        if let Stage::Loading {
            with_stand_in: asked @ false,
        } = &mut self.stage
        {
            *asked = true;
            self.spawn(self.setup.on_cpu(), true);
        }
    }

    fn spawn(&self, setup: Setup, stand_in: bool) {
        let (opener, post) = (self.opener.clone(), self.post.clone());
        let mut loaded = Loaded {
            generation: self.generation,
            stand_in,
            rig: None,
            events: Vec::new(),
            substitution: None,
        };
        thread::spawn(move || {
            if let Err(error) = survive(|| loaded.build(&*opener, setup)) {
                let warning = format!("cannot search: {error:#}");
                loaded.events.push(Event::Warning(warning));
            }
            post.send(Message::Loaded(Box::new(loaded)));
        });
    }

    pub fn accept(&mut self, loaded: Loaded, events: &mut Vec<Event>) {
        if loaded.generation != self.generation || !self.is_loading() {
            return discard(loaded.rig);
        }
        events.extend(loaded.events);
        self.substitution = loaded.substitution;
        if !loaded.stand_in {
            self.stage = if loaded.rig.is_some() {
                Stage::Done
            } else {
                Stage::Failed
            };
        }
        discard(std::mem::replace(&mut self.rig, loaded.rig));
    }

    /// Says again that the network is not the user's, since a GUI may have hidden the first word.
    pub fn remind(&self, events: &mut Vec<Event>) {
        events.extend(self.substitution.clone().map(Event::Warning));
    }

    /// The rig, if it is loaded and the last search has let go of it.
    pub fn lend(&mut self, stand_in_will_do: bool) -> Option<Box<Rig>> {
        let rig = self.rig.take_if(|rig| stand_in_will_do || !rig.stand_in)?;
        self.lent += 1;
        Some(rig)
    }

    fn is_current(&self, rig: &Rig) -> bool {
        rig.generation == self.generation && (self.is_loading() || !rig.stand_in)
    }

    pub fn take_back(&mut self, rig: Box<Rig>) {
        self.lent -= 1;
        if self.is_current(&rig) {
            self.rig = Some(rig);
        } else {
            discard(Some(rig));
        }
    }

    /// Gives up a rig that failed in a search. The CPU takes over, once.
    pub fn retreat(&mut self, rig: Box<Rig>, error: &Error, events: &mut Vec<Event>) {
        self.lent -= 1;
        if self.is_current(&rig) {
            self.start_over();
            events.push(Event::Warning(if self.retreated {
                self.stage = Stage::Failed;
                format!("cannot search: {error:#}")
            } else {
                format!("{error:#}; going on with the CPU")
            }));
            self.retreated = true;
        }
        discard(Some(rig));
    }
}

/// Freeing a large tree or a failed device takes time that belongs to the game.
fn discard(rig: Option<Box<Rig>>) {
    if let Some(rig) = rig {
        thread::spawn(move || drop(rig));
    }
}
