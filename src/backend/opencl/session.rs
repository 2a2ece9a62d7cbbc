//! An open device: its one context, and the programs built in it.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;

use super::api::{Context, DeviceId, Program};
use super::source::Source;
use crate::backend::BackendError;

type Built = Result<Arc<Program>, BackendError>;

pub struct Session {
    pub context: Context,
    programs: Mutex<HashMap<Source, Arc<OnceLock<Built>>>>,
}

impl Session {
    pub(super) fn new(device: DeviceId) -> Result<Session, BackendError> {
        Ok(Session {
            context: Context::new(device)?,
            programs: Mutex::default(),
        })
    }

    /// Builds each program once.
    pub fn program(&self, source: &Source) -> Built {
        let mut all = self.programs.lock().expect("no holder panics");
        let slot = all.entry(source.clone()).or_default().clone();
        drop(all);
        slot.get_or_init(|| {
            self.context
                .build(&source.text(), &source.options)
                .map(Arc::new)
        })
        .clone()
    }

    /// Builds on all cores. Failures are kept for [`Session::program`] to report.
    pub fn prepare<'a>(&self, sources: impl Iterator<Item = &'a Source>) {
        let sources: HashSet<_> = sources.collect();
        let threads = thread::available_parallelism()
            .map_or(1, usize::from)
            .min(sources.len());
        let waiting = Mutex::new(sources.into_iter());
        let next = || waiting.lock().expect("no holder panics").next();
        thread::scope(|scope| {
            for _ in 0..threads {
                scope.spawn(|| {
                    while let Some(source) = next() {
                        let _ = self.program(source);
                    }
                });
            }
        });
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Session").finish_non_exhaustive()
    }
}
