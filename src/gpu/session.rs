//! An open device: its one context, and the programs built in it.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;

use super::BackendError;
use super::Device;
use super::api::{CommandQueue, Context, Program};
use super::cache::ProgramCache;
use super::source::{Source, retarget};
use crate::util::sync::lock;

type Built = Result<Arc<Program>, BackendError>;

pub struct DeviceSession {
    pub context: Context,
    /// For a driver that cannot run kernels on several queues at once.
    only_queue: Option<Arc<CommandQueue>>,
    programs: Mutex<HashMap<Source, Arc<OnceLock<Built>>>>,
    /// Held during a build, where builds must take turns.
    compiler: Option<Mutex<()>>,
    binaries: Option<ProgramCache>,
    /// NVIDIA's binaries are PTX text, which may need [`retarget`].
    compiles_to_ptx: bool,
    has_loaded_binaries: AtomicBool,
    distrusts_binaries: AtomicBool,
    stalled: AtomicBool,
}

impl DeviceSession {
    pub fn new(device: &Device) -> Result<DeviceSession, BackendError> {
        let context = Context::new(device.id)?;
        let only_queue = device
            .needs_one_queue()
            .then(|| context.queue().map(Arc::new));
        Ok(DeviceSession {
            only_queue: only_queue.transpose()?,
            context,
            programs: Mutex::default(),
            compiler: (!device.builds_in_parallel()).then(Mutex::default),
            binaries: ProgramCache::of(device),
            compiles_to_ptx: device.limits.capability.is_some(),
            has_loaded_binaries: AtomicBool::new(false),
            distrusts_binaries: AtomicBool::new(false),
            stalled: AtomicBool::new(false),
        })
    }

    /// A queue for a stream: a new one, where the driver allows that.
    pub fn queue(&self) -> Result<Arc<CommandQueue>, BackendError> {
        self.only_queue
            .clone()
            .map_or_else(|| self.context.queue().map(Arc::new), Ok)
    }

    /// Builds each program once.
    pub fn program(&self, source: &Source) -> Built {
        let mut all = lock(&self.programs);
        let slot = all.entry(source.clone()).or_default().clone();
        drop(all);
        slot.get_or_init(|| self.build(source).map(Arc::new))
            .clone()
    }

    fn build(&self, source: &Source) -> Result<Program, BackendError> {
        let _turn = self.compiler.as_ref().map(Mutex::lock);
        let text = source.text();
        let options = &source.options;
        if let Some(program) = self.cached(&text, options) {
            return Ok(program);
        }
        let mut program = self.context.build(&text, options)?;
        let needs_binary = self.compiles_to_ptx || self.binaries.is_some();
        let Some(mut binary) = needs_binary.then(|| program.binary()).flatten() else {
            return Ok(program);
        };
        if let Some(edited) = retarget(&binary) {
            program = self.context.load(&edited, options)?;
            binary = edited;
        }
        if let Some(binaries) = &self.binaries {
            binaries.store(&text, options, &binary);
        }
        Ok(program)
    }

    fn cached(&self, text: &str, options: &str) -> Option<Program> {
        if self.distrusts_binaries.load(Ordering::Relaxed) {
            return None;
        }
        let binary = self.binaries.as_ref()?.load(text, options)?;
        let program = self.context.load(&binary, options).ok()?;
        self.has_loaded_binaries.store(true, Ordering::Relaxed);
        Some(program)
    }

    /// If any program came from the cache, has all built anew from their sources, and says so.
    pub fn distrust_binaries(&self) -> bool {
        let had_any = self.has_loaded_binaries.swap(false, Ordering::Relaxed);
        if had_any {
            self.distrusts_binaries.store(true, Ordering::Relaxed);
            lock(&self.programs).clear();
        }
        had_any
    }

    /// Whether work was given up for lost. Any call may then block, a release too.
    pub fn has_stalled(&self) -> bool {
        self.stalled.load(Ordering::Relaxed)
    }

    pub fn check_alive(&self) -> Result<(), BackendError> {
        if self.has_stalled() {
            return Err(BackendError("the device stopped answering".into()));
        }
        Ok(())
    }

    pub fn give_up(&self) {
        self.stalled.store(true, Ordering::Relaxed);
    }

    /// Builds on all cores. Failures are kept for [`DeviceSession::program`] to report.
    pub fn prepare<'a>(&self, sources: impl Iterator<Item = &'a Source>) {
        let sources: HashSet<_> = sources.collect();
        let threads = thread::available_parallelism()
            .map_or(1, usize::from)
            .min(sources.len());
        let waiting = Mutex::new(sources.into_iter());
        let next = || lock(&waiting).next();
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

impl fmt::Debug for DeviceSession {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter
            .debug_struct("DeviceSession")
            .finish_non_exhaustive()
    }
}
