//! Which network runs on which device.

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;

use anyhow::{Result, bail};

use crate::backend::cpu::CpuBackend;
use crate::backend::opencl::{self, Device, OpenClBackend};
use crate::backend::{Backend, Precision};
use crate::net::{Bundled, Heads, NetFile, Network};
use crate::setting::{Kind, Setting, Settings};

/// More threads than this only queue up in a GPU's driver.
const GPU_THREADS: usize = 6;

/// The cores that this process may use.
pub fn cores() -> usize {
    thread::available_parallelism().map_or(1, NonZero::get)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BackendKind {
    /// A GPU if there is one that works, else the CPU.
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
    /// An index into the list of OpenCL devices.
    pub gpu: Option<usize>,
    /// 0 leaves the number to the device.
    pub threads: usize,
}

impl Default for Choice {
    fn default() -> Choice {
        Choice {
            weights: None,
            heads: Heads::default(),
            backend: BackendKind::Auto,
            precision: Precision::Auto,
            gpu: None,
            threads: 0,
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
        let get_gpu = |c: &mut Self| c.gpu.map_or("auto".into(), |index| index.to_string());
        let set_gpu = |c: &mut Self, text: &str| {
            c.gpu = match text.to_ascii_lowercase().as_str() {
                "" | "auto" => None,
                index => Some(index.parse().or(Err("auto or a device's number"))?),
            };
            Ok(())
        };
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
            .help("Where the network runs; auto takes a GPU if there is one, else the CPU"),
            Setting::choice("Precision", "precision", PRECISIONS, |c: &mut Self| {
                &mut c.precision
            })
            .help("Arithmetic on an OpenCL device; auto takes the fastest"),
            Setting::new("GPU", "gpu", Kind::Text("N"), get_gpu, set_gpu)
                .help("OpenCL device, by its number in `ouzel devices`"),
            Setting::number("Threads", "threads", 0..=512, |c: &mut Self| &mut c.threads)
                .short('t')
                .help("Threads to work on; 0 takes as many as the device can use"),
        ]
    }
}

/// A network and where it came from.
#[derive(Clone)]
pub struct Weights {
    pub network: Arc<Network>,
    name: String,
    sha256: [u8; 32],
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

/// A network that is ready to run.
#[derive(Clone)]
pub struct Opened {
    pub network: Arc<Network>,
    /// The network's path, or what else it is.
    pub name: String,
    /// Of the network's file; zeros if it has none.
    pub sha256: [u8; 32],
    pub backend: Arc<dyn Backend>,
    /// The threads to use, at least 1.
    pub threads: usize,
    /// Why a device that was asked for by name, or its tuning, is not in use.
    pub warning: Option<String>,
    /// Says what runs where, and why `auto` took the CPU.
    pub note: String,
}

impl Choice {
    /// Opens exactly what was asked for. Only `auto` may pass over a device.
    pub fn open(&self) -> Result<Opened> {
        self.open_weights(self.read_weights()?.as_ref(), false, &mut None)
    }

    /// As [`Choice::open`], for several files that share one device's context. `None` stands for
    /// a bundled network.
    pub fn open_together(&self, paths: &[Option<&Path>]) -> Result<Vec<Opened>> {
        let mut device = None;
        let open = |path: &Option<&Path>| {
            let weights = path
                .map(|path| Weights::read(path, self.heads))
                .transpose()?;
            self.open_weights(weights.as_ref(), false, &mut device)
        };
        paths.iter().map(open).collect()
    }

    /// As [`Choice::open`], with a network that comes from no file.
    pub fn open_on(&self, network: Network, name: String) -> Result<Opened> {
        let weights = Weights {
            network: Arc::new(network),
            name,
            sha256: [0; 32],
        };
        self.open_weights(Some(&weights), false, &mut None)
    }

    /// Opens `weights`, or a bundled network. Takes the CPU when the device fails, because a game
    /// must go on.
    pub fn open_for_play(&self, weights: Option<&Weights>) -> Result<Opened> {
        self.open_weights(weights, true, &mut None)
    }

    /// The threads to use on a device of this kind.
    pub fn threads_on(&self, on_gpu: bool) -> usize {
        match self.threads {
            0 if on_gpu => cores().min(GPU_THREADS),
            0 => cores(),
            threads => threads,
        }
    }

    /// `device` is found on first use, and kept for the next network.
    fn open_weights(
        &self,
        given: Option<&Weights>,
        must_play: bool,
        device: &mut Option<Device>,
    ) -> Result<Opened> {
        if self.backend == BackendKind::Cpu {
            return self.open_cpu(given);
        }
        let named = self.backend == BackendKind::OpenCl || self.gpu.is_some();
        self.open_opencl(given, device).or_else(|error| {
            if named && !must_play {
                return Err(error);
            }
            let mut opened = self.open_cpu(given)?;
            if named {
                opened.warning = Some(format!("{error:#}; using the CPU"));
            } else {
                opened.note += &format!("; {error:#}");
            }
            Ok(opened)
        })
    }

    fn open_cpu(&self, given: Option<&Weights>) -> Result<Opened> {
        let weights = Weights::or_bundled(given, false)?;
        let backend = CpuBackend::new(weights.network.clone());
        Ok(self.opened(weights, Arc::new(backend), false))
    }

    pub fn read_weights(&self) -> Result<Option<Weights>> {
        self.weights
            .as_deref()
            .map(|path| Weights::read(path, self.heads))
            .transpose()
    }

    /// Device `gpu` if that is given, else the best GPU, else under `opencl` any device.
    pub fn device(&self) -> Result<Device> {
        let devices = opencl::devices()?;
        let wanted = |device: &&Device| match self.gpu {
            Some(index) => device.index == index,
            None => device.is_gpu || self.backend == BackendKind::OpenCl,
        };
        match (
            devices
                .iter()
                .filter(wanted)
                .max_by_key(|device| device.rank()),
            self.gpu,
        ) {
            (Some(device), _) => Ok(device.clone()),
            (None, None) => bail!("no OpenCL GPU was found"),
            (None, Some(index)) => {
                let names: Vec<_> = devices
                    .iter()
                    .map(|d| format!("{} ({})", d.index, d.name))
                    .collect();
                bail!(
                    "there is no OpenCL device {index}, only {}",
                    names.join(", ")
                )
            }
        }
    }

    fn open_opencl(&self, given: Option<&Weights>, device: &mut Option<Device>) -> Result<Opened> {
        let device = match device {
            Some(device) => device,
            none => none.insert(self.device()?),
        };
        let weights = Weights::or_bundled(given, device.is_gpu)?;
        let mut warnings = Vec::new();
        let backend = OpenClBackend::new(
            device,
            weights.network.clone(),
            self.precision,
            &mut warnings,
        )?;
        Ok(Opened {
            warning: (!warnings.is_empty()).then(|| warnings.join("\n")),
            ..self.opened(weights, Arc::new(backend), device.is_gpu)
        })
    }

    fn opened(&self, weights: Weights, backend: Arc<dyn Backend>, on_gpu: bool) -> Opened {
        Opened {
            note: format!("using {} on {}", weights.name, backend.describe()),
            warning: None,
            network: weights.network,
            name: weights.name,
            sha256: weights.sha256,
            backend,
            threads: if on_gpu {
                self.threads_on(true)
            } else {
                // More threads would take turns, so that every batch came back later.
                self.threads_on(false).min(cores())
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::net::Shape;

    #[test]
    fn the_cpu_gets_at_most_a_thread_a_core() {
        for (threads, expected) in [(0, cores()), (1, 1), (cores() + 1, cores())] {
            let choice = Choice {
                backend: BackendKind::Cpu,
                threads,
                ..Choice::default()
            };
            let network = Network::random(Shape::new(8, 1), 0);
            let opened = choice.open_on(network, String::new()).unwrap();
            assert_eq!(opened.threads, expected);
        }
    }
}
