//! Which network runs on which device.

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;

use anyhow::Result;

pub use super::gpus::Gpus;
use super::guard::{Accelerator, Fleet};
pub use super::open::Opened;
use super::pinning::Cores;
use crate::backend::Precision;
use crate::backend::opencl::Device;
use crate::net::{Bundled, Heads, NetFile, Network};
use crate::setting::{Kind, Setting, Settings};

/// More threads than this only queue up in a GPU's driver.
const GPU_THREADS: usize = 8;

/// The cores that this process may use.
pub fn cores() -> usize {
    thread::available_parallelism().map_or(1, NonZero::get)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BackendKind {
    /// The GPU or the CPU, whichever is faster.
    Auto,
    Cpu,
    /// Any OpenCL device.
    OpenCl,
}

/// The user's wishes for the network and the device.
#[derive(Clone, Debug, PartialEq)]
pub struct Choice {
    /// `None` stands for the bundled network that suits the device.
    pub weights: Option<PathBuf>,
    /// Applies to files, not to the bundled networks.
    pub heads: Heads,
    pub backend: BackendKind,
    pub precision: Precision,
    pub matrix_units: bool,
    pub gpu: Gpus,
    /// The most of its time that a device may work.
    pub duty_percent: u32,
    /// 0 leaves the number to the device.
    pub threads: usize,
    pub pin_threads: bool,
}

impl Default for Choice {
    fn default() -> Choice {
        Choice {
            weights: None,
            heads: Heads::default(),
            backend: BackendKind::Auto,
            precision: Precision::Auto,
            matrix_units: true,
            gpu: Gpus::Auto,
            duty_percent: 100,
            threads: 0,
            pin_threads: false,
        }
    }
}

impl Settings for Choice {
    fn settings() -> Vec<Setting<Choice>> {
        const BACKENDS: &[(&str, BackendKind)] = &[
            ("auto", BackendKind::Auto),
            ("cpu", BackendKind::Cpu),
            ("opencl", BackendKind::OpenCl),
        ];
        const PRECISIONS: &[(&str, Precision)] = &[
            ("auto", Precision::Auto),
            ("fp32", Precision::Fp32),
            ("fp16", Precision::Fp16),
        ];
        let get_gpu = |c: &mut Self| c.gpu.to_string();
        let set_gpu = |c: &mut Self, text: &str| text.parse().map(|gpu| c.gpu = gpu);
        vec![
            Setting::path("WeightsFile", "weights", |c: &mut Self| &mut c.weights)
                .short('w')
                .help("Network file; without one, the built-in network that suits the device"),
            Setting::choice(
                "PolicyHead",
                "policy-head",
                Heads::POLICIES,
                |c: &mut Self| &mut c.heads.policy,
            )
            .help("Policy head to use, of a network file that has several"),
            Setting::choice("ValueHead", "value-head", Heads::VALUES, |c: &mut Self| {
                &mut c.heads.value
            })
            .help("Value head to use, of a network file that has several"),
            Setting::choice("Backend", "backend", BACKENDS, |c: &mut Self| {
                &mut c.backend
            })
            .help("Where the network runs; auto takes the fastest of the GPUs and the CPU"),
            Setting::choice("Precision", "precision", PRECISIONS, |c: &mut Self| {
                &mut c.precision
            })
            .help("Arithmetic; auto takes the fastest, and on a CPU fp16 stands for 16-bit integers"),
            Setting::switch("MatrixUnits", "matrix-units", |c: &mut Self| &mut c.matrix_units)
 .help("Use NVIDIA's matrix units; off leaves the kernels that any device runs"),
 Setting::new("GPU", "gpu", Kind::Text("N"), get_gpu, set_gpu)
                .repeatable()
                .help("OpenCL devices, by their numbers in `ouzel devices` with commas between, or all"),
            Setting::number("GPUDuty", "gpu-duty", 10..=100, |c: &mut Self| &mut c.duty_percent)
                .help("Most of its time that a GPU spends evaluating, in percent"),
            Setting::number("Threads", "threads", 0..=512, |c: &mut Self| &mut c.threads)
                .short('t')
                .help("Threads to work on; 0 takes as many as the device can use"),
            Setting::switch("PinThreads", "pin-threads", |c: &mut Self| &mut c.pin_threads)
                .help("Keep each worker thread on a core of its own"),
        ]
    }
}

/// A network and where it came from.
#[derive(Clone)]
pub struct Weights {
    pub network: Arc<Network>,
    pub name: String,
    pub sha256: [u8; 32],
}

impl Weights {
    pub fn read(path: &Path, heads: Heads) -> Result<Weights> {
        Weights::parse(&NetFile::read(path)?, heads)
    }

    fn parse(file: &NetFile, heads: Heads) -> Result<Weights> {
        Ok(Weights {
            network: Arc::new(file.parse_heads(heads)?.0),
            name: file.name().into(),
            sha256: file.sha256(),
        })
    }

    /// The network that the user gave, else the bundled one that suits the device.
    pub fn or_bundled(given: Option<&Weights>, on_gpu: bool) -> Result<Weights> {
        match given {
            Some(weights) => Ok(weights.clone()),
            None if on_gpu => Weights::parse(&Bundled::Large.file(), Heads::default()),
            None => Weights::parse(&Bundled::Small.file(), Heads::default()),
        }
    }
}

impl Choice {
    pub fn read_weights(&self) -> Result<Option<Weights>> {
        let read = |path| Weights::read(path, self.heads);
        self.weights.as_deref().map(read).transpose()
    }

    /// The threads to use on a device of this kind.
    pub fn threads_on(&self, on_gpu: bool) -> usize {
        match self.threads {
            // A capped device takes one batch at a time.
            0 if on_gpu && self.duty_percent < 100 => 1,
            0 if on_gpu => cores().min(GPU_THREADS),
            0 => cores(),
            threads => threads,
        }
    }

    /// The cores to pin threads to, if that is wanted.
    pub fn pinning(&self) -> Option<Arc<Cores>> {
        self.pin_threads.then(Cores::new)
    }

    pub fn fleet(&self, devices: Vec<Device>) -> Arc<Fleet> {
        let share = |device| Arc::new(device) as Arc<dyn Accelerator>;
        let devices = devices.into_iter().map(share).collect();
        Fleet::new(devices, self.precision, self.duty_percent)
    }
}
