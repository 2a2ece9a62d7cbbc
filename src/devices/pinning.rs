//! Keeps each thread that evaluates on a core of its own.

use std::cell::OnceCell;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use core_affinity::CoreId;

use crate::backend::{
    Backend, BackendError, Batch, BatchHints, Health, Outputs, Precision, Stream,
};
use crate::util::sync::lock;

/// The cores that the process may use, each with the number of threads that are pinned to it.
pub struct CoreSet {
    cores: Vec<(CoreId, Arc<AtomicUsize>)>,
    /// Held while a thread chooses.
    choosing: Mutex<()>,
}

/// A thread's claim on a core, which ends with the thread.
struct Lease(Arc<AtomicUsize>);

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

thread_local! {
    static LEASE: OnceCell<Option<Lease>> = const { OnceCell::new() };
}

impl CoreSet {
    pub fn new() -> Arc<CoreSet> {
        let mut ids = core_affinity::get_core_ids().unwrap_or_default();
        if cfg!(windows) {
            // Windows numbers the two threads of a physical core next to each other.
            ids.sort_by_key(|core| core.id % 2);
        }
        Arc::new(CoreSet {
            cores: ids.into_iter().map(|id| (id, Arc::default())).collect(),
            choosing: Mutex::new(()),
        })
    }

    fn claim(&self) -> Option<Lease> {
        let _alone = lock(&self.choosing);
        let cores = self.cores.iter();
        let (core, threads) = cores.min_by_key(|(_, threads)| threads.load(Ordering::Relaxed))?;
        threads.fetch_add(1, Ordering::Relaxed);
        // A system that refuses, as macOS does, leaves the thread free.
        core_affinity::set_for_current(*core);
        Some(Lease(threads.clone()))
    }
}

/// With `cores`, a backend that pins every thread at its first batch.
pub fn pinned(backend: Arc<dyn Backend>, cores: Option<&Arc<CoreSet>>) -> Arc<dyn Backend> {
    match cores.cloned() {
        Some(cores) => Arc::new(Pinned { backend, cores }),
        None => backend,
    }
}

struct Pinned {
    backend: Arc<dyn Backend>,
    cores: Arc<CoreSet>,
}

impl Backend for Pinned {
    fn describe(&self) -> String {
        self.backend.describe()
    }

    fn hints(&self) -> BatchHints {
        self.backend.hints()
    }

    fn tuned_rate(&self) -> f64 {
        self.backend.tuned_rate()
    }

    fn stream(&self) -> Result<Box<dyn Stream>, BackendError> {
        Ok(Box::new(PinnedStream {
            stream: self.backend.stream()?,
            cores: self.cores.clone(),
        }))
    }

    fn precision(&self) -> Precision {
        self.backend.precision()
    }

    fn health(&self) -> Health {
        self.backend.health()
    }

    fn verify(&self) {
        self.backend.verify();
    }
}

struct PinnedStream {
    stream: Box<dyn Stream>,
    cores: Arc<CoreSet>,
}

impl Stream for PinnedStream {
    fn submit(&mut self, batch: &Batch) -> Result<(), BackendError> {
        LEASE.with(|lease| _ = lease.get_or_init(|| self.cores.claim()));
        self.stream.submit(batch)
    }

    fn collect(&mut self, batch: &Batch, outputs: &mut Outputs) -> Result<(), BackendError> {
        self.stream.collect(batch, outputs)
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::sync::Barrier;
    use std::thread;

    use super::*;
    use crate::eval::FreeBackend;

    #[test]
    fn threads_get_a_core_each_and_give_it_back() {
        let allowed = core_affinity::get_core_ids().unwrap();
        let backend = pinned(Arc::new(FreeBackend), Some(&CoreSet::new()));
        let cores_of = |threads: usize| {
            let all_pinned = Barrier::new(threads);
            let work = || {
                backend.stream().unwrap().submit(&Batch::default()).unwrap();
                all_pinned.wait();
                core_affinity::get_core_ids().unwrap()
            };
            let mut cores = thread::scope(|scope| {
                let threads: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
                let cores = threads.into_iter().flat_map(|t| t.join().unwrap());
                cores.collect::<Vec<_>>()
            });
            cores.sort();
            cores
        };
        assert_eq!(cores_of(1), allowed[..1]);
        assert_eq!(cores_of(1), allowed[..1]);
        assert_eq!(cores_of(allowed.len()), allowed);
    }
}
