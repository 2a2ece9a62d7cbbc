//! Which network runs on which device.

use std::num::NonZero;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;

use anyhow::Result;

pub use super::gpus::Gpus;
use super::guard::{Accelerator, Fleet};
pub use super::open::Opened;
use super::pinning::Cores;
pub use super::weights::Weights;
use crate::backend::Precision;
use crate::gpu::Device;
use crate::net::{Bundled, Heads};
use crate::util::setting::{Kind, Setting, Settings};

/// Enough for a GPU, unless it is fast and its network small.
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
    /// `None` stands for a bundled network.
    pub weights: Option<PathBuf>,
    /// `None` stands for the one that suits the backend's measured rate.
    pub bundled: Option<Bundled>,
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
            bundled: None,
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
    #[rustfmt::skip]
    fn settings() -> Vec<Setting<Choice>> {
        type S = Setting<Choice>;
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
        const BUNDLED: &[(&str, Option<Bundled>)] = &[
            ("auto", None),
            ("small", Some(Bundled::Small)),
            ("large", Some(Bundled::Large)),
        ];
        let get_gpu = |c: &mut Self| c.gpu.to_string();
        let set_gpu = |c: &mut Self, text: &str| text.parse().map(|gpu| c.gpu = gpu);
        vec![
            S::path("WeightsFile", "weights", |c| &mut c.weights).short('w')
                .help("Network file; without one, the built-in network that suits the device"),
            S::choice("BuiltIn", "built-in", BUNDLED, |c| &mut c.bundled)
                .help("Built-in network to use without a file; auto takes the large one where it runs fast enough"),
            S::choice("PolicyHead", "policy-head", Heads::POLICIES, |c| &mut c.heads.policy)
                .help("Policy head to use, of a network file that has several"),
            S::choice("ValueHead", "value-head", Heads::VALUES, |c| &mut c.heads.value)
                .help("Value head to use, of a network file that has several"),
            S::choice("Backend", "backend", BACKENDS, |c| &mut c.backend)
                .help("Where the network runs; auto takes the fastest of the GPUs and the CPU"),
            S::choice("Precision", "precision", PRECISIONS, |c| &mut c.precision)
                .help("Arithmetic; auto takes the fastest, and on a CPU fp16 stands for 16-bit integers"),
            S::switch("MatrixUnits", "matrix-units", |c| &mut c.matrix_units)
                .help("Use NVIDIA's matrix units; off leaves the kernels that any device runs"),
            S::new("GPU", "gpu", Kind::Text("N"), get_gpu, set_gpu).repeatable()
                .help("OpenCL devices, by their numbers in `ouzel devices` with commas between, or all"),
            S::number("GPUDuty", "gpu-duty", 10..=100, |c| &mut c.duty_percent)
                .help("Most of its time that a GPU spends evaluating, in percent"),
            S::number("Threads", "threads", 0..=512, |c| &mut c.threads).short('t')
                .help("Threads to work on; 0 takes as many as the device can use"),
            S::switch("PinThreads", "pin-threads", |c| &mut c.pin_threads)
                .help("Keep each worker thread on a core of its own"),
        ]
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
