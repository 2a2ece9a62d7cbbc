//! The slow work that the loader gives to other threads.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;

use super::context::SearchContext;
use super::opener::{NetworkOpener, Stamp};
use super::{EngineEvent, Options};
use crate::devices::{BackendConfig, OpenNetwork};
use crate::util::sync::catch_panic;
use crate::util::text::counted;

/// What is left to try when the wanted `Hash` cannot be had.
const SMALL_HASH: usize = 64 << 20;

/// The options that a search context is built from.
#[derive(Clone, PartialEq)]
pub struct ContextConfig {
    pub backend: BackendConfig,
    weights_stamp: Option<Stamp>,
    hash_bytes: usize,
}

impl ContextConfig {
    pub fn of(options: &Options) -> ContextConfig {
        ContextConfig {
            backend: options.backend_for_play(),
            weights_stamp: options.weights_stamp,
            hash_bytes: options.hash_bytes(),
        }
    }

    pub fn on_cpu(&self) -> ContextConfig {
        ContextConfig {
            backend: self.backend.on_cpu(),
            ..*self
        }
    }
}

pub enum LoadJob {
    Load,
    /// Loads the CPU fallback.
    Fallback,
    /// Gets devices that have had a fault working again, or else takes the CPU.
    Recover(Box<OpenNetwork>),
    /// Builds no context.
    Tune,
    /// Loads again, after a tuning.
    Upgrade,
}

pub struct LoadResult {
    pub job: LoadJob,
    pub generation: u64,
    pub context: Option<Box<SearchContext>>,
    pub events: Vec<EngineEvent>,
    /// Why the user's network cannot be loaded.
    pub refusal: Option<String>,
    pub has_given_up_devices: bool,
    /// What remains to be done in idle time.
    pub next_job: Option<LoadJob>,
}

impl LoadJob {
    pub fn run(
        self,
        generation: u64,
        opener: &dyn NetworkOpener,
        config: &ContextConfig,
        stop: &AtomicBool,
    ) -> LoadResult {
        let mut result = LoadResult {
            job: self,
            generation,
            context: None,
            events: Vec::new(),
            refusal: None,
            has_given_up_devices: false,
            next_job: None,
        };
        let outcome = catch_panic(|| match result.job {
            LoadJob::Tune => result.tune(opener, &config.backend, stop),
            _ => result.build(opener, config),
        });
        if let Err(error) = outcome {
            result.events.push(match result.job {
                LoadJob::Tune | LoadJob::Upgrade => {
                    EngineEvent::Warning(format!("not tuned: {error:#}"))
                }
                _ => EngineEvent::Error(format!("cannot search: {error:#}")),
            });
        }
        result
    }
}

impl LoadResult {
    fn tune(
        &mut self,
        opener: &dyn NetworkOpener,
        backend: &BackendConfig,
        stop: &AtomicBool,
    ) -> Result<()> {
        self.next_job = match opener.tune(backend, stop)? {
            true => Some(LoadJob::Upgrade),
            false => stop.load(Ordering::Relaxed).then_some(LoadJob::Tune),
        };
        Ok(())
    }

    fn open(
        &mut self,
        opener: &dyn NetworkOpener,
        mut backend: BackendConfig,
    ) -> Result<OpenNetwork> {
        if let LoadJob::Recover(faulty) = &self.job {
            if let Some(recovered) = faulty.recover() {
                return Ok(recovered);
            }
            self.has_given_up_devices = true;
            backend = backend.on_cpu();
        }
        opener.open(&backend).inspect_err(|error| {
            let refusal = |_| format!("no move until WeightsFile is usable: {error:#}");
            self.refusal = backend.weights.as_ref().map(refusal);
        })
    }

    fn build(&mut self, opener: &dyn NetworkOpener, config: &ContextConfig) -> Result<()> {
        let opened = self.open(opener, config.backend.clone())?;
        let mut context = SearchContext::new(&opened, config.hash_bytes).or_else(|error| {
            let hash = config.hash_bytes.min(SMALL_HASH);
            let warning = format!("{error:#}; using a Hash of {} MB", hash >> 20);
            SearchContext::new(&opened, hash)
                .inspect(|_| self.events.push(EngineEvent::Warning(warning)))
        })?;
        context.generation = self.generation;
        context.is_fallback = matches!(self.job, LoadJob::Fallback);
        let threads = counted(opened.threads as u64, "thread");
        let until = if context.is_fallback {
            " until the device is ready"
        } else {
            ""
        };
        self.events.extend(opened.warning.map(EngineEvent::Warning));
        self.events.push(EngineEvent::Status(format!(
            "{}; {threads}{until}",
            opened.note
        )));
        self.context = Some(Box::new(context));
        Ok(())
    }
}
