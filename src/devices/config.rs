//! Which network runs on which device.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::num::NonZero;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::thread;

use anyhow::Result;

use super::Weights;
use super::pinning::CoreSet;
use crate::backend::Precision;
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

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Gpus {
    /// The fastest.
    Auto,
    /// Every GPU, or where there is none, every other device.
    All,
    /// Indices into the list of devices: at least one, and none twice.
    Listed(Vec<usize>),
}

impl FromStr for Gpus {
    type Err = String;

    fn from_str(text: &str) -> Result<Gpus, String> {
        let mut gpus = Gpus::Auto;
        let words = text.split([',', ' ']).filter(|word| !word.is_empty());
        for word in words.map(str::to_ascii_lowercase) {
            match (&*word, word.parse(), &mut gpus) {
                ("auto", ..) => gpus = Gpus::Auto,
                ("all", ..) | (_, Ok(_), Gpus::All) => gpus = Gpus::All,
                (_, Ok(index), Gpus::Auto) => gpus = Gpus::Listed(vec![index]),
                (_, Ok(index), Gpus::Listed(all)) => {
                    all.extend((!all.contains(&index)).then_some(index));
                }
                (_, Err(_), _) => return Err("auto, all or devices' numbers".into()),
            }
        }
        Ok(gpus)
    }
}

impl Display for Gpus {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Gpus::Auto => write!(formatter, "auto"),
            Gpus::All => write!(formatter, "all"),
            Gpus::Listed(indices) => {
                let words: Vec<_> = indices.iter().map(usize::to_string).collect();
                write!(formatter, "{}", words.join(","))
            }
        }
    }
}

/// The user's wishes for the network and the device.
#[derive(Clone, Debug, PartialEq)]
pub struct BackendConfig {
    /// `None` stands for a built-in network.
    pub weights: Option<PathBuf>,
    /// `None` stands for the one that suits the backend's measured rate.
    pub bundled: Option<Bundled>,
    /// Applies to files, not to the built-in networks.
    pub heads: Heads,
    pub backend: BackendKind,
    pub precision: Precision,
    pub tensor_cores: bool,
    pub gpu: Gpus,
    /// The most of its time that a device may work.
    pub duty_percent: u32,
    /// 0 leaves the number to the device.
    pub threads: usize,
    pub pin_threads: bool,
}

impl Default for BackendConfig {
    fn default() -> BackendConfig {
        BackendConfig {
            weights: None,
            bundled: None,
            heads: Heads::default(),
            backend: BackendKind::Auto,
            precision: Precision::Auto,
            tensor_cores: true,
            gpu: Gpus::Auto,
            duty_percent: 100,
            threads: 0,
            pin_threads: false,
        }
    }
}

impl Settings for BackendConfig {
    #[rustfmt::skip]
    fn settings() -> Vec<Setting<BackendConfig>> {
        type S = Setting<BackendConfig>;
        const BACKENDS: &[(&str, BackendKind)] = &[
            ("auto", BackendKind::Auto),
            ("cpu", BackendKind::Cpu),
            ("opencl", BackendKind::OpenCl),
        ];
        const PRECISIONS: &[(&str, Precision)] = &[
            ("auto", Precision::Auto),
            ("fp32", Precision::Fp32),
            ("fp16", Precision::Fp16),
            ("int8", Precision::Int8),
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
                .help("Arithmetic; auto takes the fastest that is accurate, and on a CPU fp16 stands for 16-bit integers"),
            S::switch("MatrixUnits", "matrix-units", |c| &mut c.tensor_cores)
                .help("Use the GPU's matrix units (tensor cores); off leaves the kernels that any device runs"),
            S::new("GPU", "gpu", Kind::Text("N"), get_gpu, set_gpu).repeatable()
                .help("Device numbers from `ouzel devices`, such as 0,1, or all"),
            S::number("GPUDuty", "gpu-duty", 10..=100, |c| &mut c.duty_percent)
                .help("Cap on the GPU's load, as the percentage of the time that it works"),
            S::number("Threads", "threads", 0..=512, |c| &mut c.threads).short('t')
                .help("Threads to work on; 0 takes as many as the device can use"),
            S::switch("PinThreads", "pin-threads", |c| &mut c.pin_threads)
                .help("Keep each worker thread on a core of its own"),
        ]
    }
}

impl BackendConfig {
    /// The flags that choose among a file's heads. With its digest, they identify the network.
    pub fn head_flags(&self) -> BTreeMap<String, String> {
        let mut flags = self.describe();
        flags.retain(|flag, _| flag.ends_with("-head"));
        flags
    }

    pub fn read_weights(&self) -> Result<Option<Weights>> {
        let read = |path| Weights::read(path, self.heads);
        self.weights.as_deref().map(read).transpose()
    }

    /// Whether the user has asked for an OpenCL device, and not left the choice to `auto`.
    pub fn names_device(&self) -> bool {
        self.backend == BackendKind::OpenCl || self.gpu != Gpus::Auto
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
    pub fn pinning(&self) -> Option<Arc<CoreSet>> {
        self.pin_threads.then(CoreSet::new)
    }

    /// Whether [`BackendConfig::tune_for_play`] is of use. The tuner ignores duty cycles.
    pub fn can_tune(&self) -> bool {
        self.backend != BackendKind::Cpu && self.duty_percent == 100
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_read_as_people_write_them() {
        for (text, meaning) in [
            ("", "auto"),
            ("AUTO", "auto"),
            ("1", "1"),
            ("1, 0 1", "1,0"),
            ("0,All,2", "all"),
            ("auto,3", "3"),
            ("3,auto", "auto"),
        ] {
            assert_eq!(text.parse::<Gpus>().unwrap().to_string(), meaning);
        }
        for text in ["-1", "0;1", "all,most"] {
            assert!(text.parse::<Gpus>().is_err());
        }
    }
}
