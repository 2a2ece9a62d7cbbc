//! Keeps a search context that fits the options, building and freeing contexts off the clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use anyhow::Result;

use super::channel::{EngineMessage, MessageSender};
use super::context::SearchContext;
use super::job::{ContextConfig, LoadJob, LoadResult};
use super::opener::NetworkOpener;
use super::{EngineEvent, Options};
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
    opener: Arc<dyn NetworkOpener>,
    sender: MessageSender,
    config: ContextConfig,
    /// Under this configuration.
    has_given_up_devices: bool,
    /// Goes up whenever the contexts built so far become useless.
    generation: u64,
    stage: Stage,
    context: Option<Box<SearchContext>>,
    /// Whether that context, lent or not, computes on a device.
    on_device: Option<bool>,
    /// The CPU, for as long as the device is not to be had.
    fallback: Option<Box<SearchContext>>,
    wants_fallback: bool,
    /// The number of contexts that search threads hold.
    lent: usize,
    /// Why the user's network cannot be loaded.
    refusal: Option<String>,
    /// What is left to do in idle time.
    idle_job: Option<LoadJob>,
    /// Stops the idle job that is under way.
    idle_job_stop: Option<Arc<AtomicBool>>,
}

impl Loader {
    pub fn new(options: &Options, opener: Arc<dyn NetworkOpener>, sender: MessageSender) -> Loader {
        Loader {
            opener,
            sender,
            config: ContextConfig::of(options),
            has_given_up_devices: false,
            generation: 0,
            stage: Stage::Unasked,
            context: None,
            on_device: None,
            fallback: None,
            wants_fallback: false,
            lent: 0,
            refusal: None,
            idle_job: None,
            idle_job_stop: None,
        }
    }

    /// After a failure even the same options are worth another try: the file may be there now.
    pub fn configure(&mut self, options: &Options) {
        let config = ContextConfig::of(options);
        if config != self.config || self.has_failed() {
            self.config = config;
            self.has_given_up_devices = false;
            self.refusal = None;
            self.start_over();
            self.drop_fallback();
        }
    }

    fn start_over(&mut self) {
        self.generation += 1;
        self.stage = Stage::Unasked;
        self.idle_job = None;
        self.interrupt_idle_job();
        self.on_device = None;
        self.context.take().into_iter().for_each(drop_in_background);
    }

    fn drop_fallback(&mut self) {
        self.wants_fallback = false;
        self.fallback
            .take()
            .into_iter()
            .for_each(drop_in_background);
    }

    pub fn generation(&self) -> u64 {
        self.generation
    }

    pub fn is_loading(&self) -> bool {
        self.stage == Stage::Loading
    }

    pub fn has_failed(&self) -> bool {
        self.stage == Stage::Failed
    }

    /// Whether some thread may be using a device.
    pub fn is_busy(&self) -> bool {
        self.lent > 0 || self.idle_job_stop.is_some()
    }

    /// Whether the context that was asked for is there to be lent.
    pub fn is_ready(&self) -> bool {
        self.context.is_some()
    }

    /// Whether the context that was asked for may be slow to come, as one on the CPU never is.
    pub fn uses_device(&self) -> bool {
        self.on_device
            .unwrap_or_else(|| self.wanted().backend.backend != BackendKind::Cpu)
    }

    fn wanted(&self) -> ContextConfig {
        if self.has_given_up_devices {
            self.config.on_cpu()
        } else {
            self.config.clone()
        }
    }

    /// Starts loading, unless that has been done.
    pub fn load(&mut self) {
        if self.stage == Stage::Unasked {
            self.stage = Stage::Loading;
            self.spawn(LoadJob::Load, self.wanted(), Arc::default());
        }
    }

    /// Readies the CPU as well, for a device that is slow to start or to answer, or for a context
    /// that is busy with `TreeFile`.
    pub fn load_fallback(&mut self, is_busy_with_file: bool) {
        if !self.wants_fallback
            && !self.is_ready()
            && !self.has_failed()
            && (is_busy_with_file || self.uses_device())
        {
            self.wants_fallback = true;
            self.spawn(LoadJob::Fallback, self.config.on_cpu(), Arc::default());
        }
    }

    pub fn has_idle_job(&self) -> bool {
        self.idle_job.is_some() && self.idle_job_stop.is_none() && self.is_ready()
    }

    /// Tunes the device, and then builds a context on the better kernels.
    pub fn start_idle_job(&mut self) {
        if self.has_idle_job()
            && let Some(job) = self.idle_job.take()
        {
            let stop = self.idle_job_stop.insert(Arc::default()).clone();
            self.spawn(job, self.wanted(), stop);
        }
    }

    pub fn interrupt_idle_job(&mut self) {
        if let Some(stop) = &self.idle_job_stop {
            stop.store(true, Ordering::Relaxed);
        }
    }

    fn spawn(&self, job: LoadJob, config: ContextConfig, stop: Arc<AtomicBool>) {
        let opener = self.opener.clone();
        let sender = self.sender.clone();
        let generation = self.generation;
        thread::spawn(move || {
            let result = job.run(generation, &*opener, &config, &stop);
            sender.send(EngineMessage::Loaded(Box::new(result)));
        });
    }

    pub fn accept(&mut self, mut result: LoadResult, events: &mut Vec<EngineEvent>) {
        if matches!(result.job, LoadJob::Tune | LoadJob::Upgrade) {
            self.idle_job_stop = None;
        }
        let is_surplus = !self.wants_fallback || self.fallback.is_some();
        if result.generation != self.generation
            || matches!(result.job, LoadJob::Fallback) && is_surplus
        {
            return drop_in_background(result);
        }
        events.append(&mut result.events);
        match (&result.job, result.context.take()) {
            (LoadJob::Fallback, context) => self.fallback = context,
            (LoadJob::Tune | LoadJob::Upgrade, None) => self.idle_job = result.next_job,
            (_, None) => {
                self.stage = Stage::Failed;
                self.refusal = result.refusal;
                self.drop_fallback();
            }
            (job, Some(mut context)) => {
                // A search may hold the context that this one replaces.
                self.start_over();
                self.drop_fallback();
                context.generation = self.generation;
                self.stage = Stage::Done;
                self.on_device = Some(context.on_device);
                self.context = Some(context);
                self.has_given_up_devices |= result.has_given_up_devices;
                let may_tune = matches!(job, LoadJob::Load);
                self.idle_job = (may_tune && self.opener.can_tune(&self.wanted().backend))
                    .then_some(LoadJob::Tune);
            }
        }
        drop_in_background(result.job);
    }

    /// Why no move may be given: another network's, or a guess, would pass for the user's network's.
    pub fn refusal(&self) -> Option<&str> {
        self.refusal.as_deref()
    }

    /// The best context that is loaded, and that the last search has let go of.
    pub fn lend(&mut self) -> Option<Box<SearchContext>> {
        let context = self.context.take().or_else(|| self.fallback.take())?;
        self.lent += 1;
        Some(context)
    }

    /// Takes back a context from a search with this `result`. Returns whether that search is over,
    /// or else has to start again on another context.
    pub fn take_back(
        &mut self,
        context: Box<SearchContext>,
        result: Result<()>,
        events: &mut Vec<EngineEvent>,
    ) -> bool {
        self.lent -= 1;
        let is_current = context.generation == self.generation;
        let is_wanted = is_current && !context.is_fallback;
        match result {
            Ok(()) if is_wanted => {
                self.context = Some(context);
                self.drop_fallback();
            }
            Ok(()) if is_current && self.wants_fallback && self.fallback.is_none() => {
                self.fallback = Some(context);
            }
            Ok(()) => drop_in_background(context),
            Err(error) => {
                let faulty = context.has_faulted().then(|| context.network.clone());
                drop_in_background(context);
                if !is_wanted {
                    return false;
                }
                self.start_over();
                self.drop_fallback();
                let Some(network) = faulty else {
                    // No device is to blame, so another would do no better. The next search loads afresh.
                    events.push(EngineEvent::Error(format!("cannot search: {error:#}")));
                    return true;
                };
                self.stage = Stage::Loading;
                self.spawn(
                    LoadJob::Recover(Box::new(network)),
                    self.wanted(),
                    Arc::default(),
                );
                self.load_fallback(false);
                let warning =
                    format!("{error:#}; dropping the tree and the cache, and starting afresh");
                events.push(EngineEvent::Warning(warning));
                return false;
            }
        }
        true
    }
}
