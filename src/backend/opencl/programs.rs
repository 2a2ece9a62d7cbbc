//! Builds each program of a context once.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;

use super::api::{Context, Program};
use super::source::Source;
use crate::backend::BackendError;

type Built = Result<Arc<Program>, BackendError>;

#[derive(Default)]
pub struct Programs(Mutex<HashMap<Source, Arc<OnceLock<Built>>>>);

impl Programs {
    pub fn get(&self, context: &Context, source: &Source) -> Built {
        let mut all = self.0.lock().expect("no holder panics");
        let slot = all.entry(source.clone()).or_default().clone();
        drop(all);
        slot.get_or_init(|| context.build(&source.text(), &source.options).map(Arc::new))
            .clone()
    }

    /// Builds on all cores. Failures are kept for [`Programs::get`] to report.
    pub fn prepare<'a>(&self, context: &Context, sources: impl Iterator<Item = &'a Source>) {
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
                        let _ = self.get(context, source);
                    }
                });
            }
        });
    }
}
