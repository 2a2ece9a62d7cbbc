//! `ouzel doctor`: runs every device against the CPU, and prints what a bug report needs.

use std::io::{self, Write};
use std::{env, fs};

use anyhow::{Result, ensure};

use super::devices;
use crate::devices::doctor::{self, ReferenceCase};
use crate::devices::{BackendConfig, Gpus, cores};
use crate::util::cache::cache_folder;
use crate::util::setting::Flags;
use crate::util::text::hex;

/// The beginnings of the variables that steer Ouzel or a driver.
const VARIABLES: [&str; 7] = [
    "OUZEL_",
    "OPENCL_",
    "OCL_ICD_",
    "POCL_",
    "RUSTICL_",
    "CUDA_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
];

#[derive(clap::Args)]
#[command(mut_args(|flag| match flag.get_id().as_str() {
    "gpu" => flag.help("Devices to examine, by their numbers; auto takes every one"),
    "backend" | "precision" | "gpu-duty" | "threads" | "pin-threads" => flag.hide(true),
    _ => flag,
}))]
pub struct Args {
    #[command(flatten)]
    config: Flags<BackendConfig>,
}

pub fn run(Args { config }: Args) -> Result<()> {
    let out = &mut io::stdout();
    let given = config.read_weights()?;
    describe_machine(out)?;
    writeln!(out)?;
    let (mut devices, mut failures) = devices::list(out)?;
    if let Gpus::Listed(_) = config.gpu {
        (devices, failures) = (config.devices()?, 0);
    }
    devices.iter_mut().for_each(|device| config.limit(device));

    for (weights, devices) in doctor::networks(&config, &devices, given.as_ref())? {
        let (name, shape) = (&weights.name, weights.network.shape());
        let digest = hex(&weights.sha256);
        writeln!(out, "\nNetwork: {name} ({shape}, SHA-256 {digest})")?;
        let case = ReferenceCase::new(weights.network)?;
        writeln!(out, "  {}", case.cpu)?;
        for device in devices {
            let mut print = |text: String| {
                let text = text.replace('\n', "\n    ");
                writeln!(out, "  Device {}: {text}", device.index)
            };
            failures += usize::from(!case.examine(device, &mut print)?);
        }
    }
    ensure!(
        failures == 0,
        "{failures} of the drivers and devices had trouble"
    );
    Ok(writeln!(out, "\nAll is well.")?)
}

fn describe_machine(out: &mut impl Write) -> io::Result<()> {
    let version = env!("CARGO_PKG_VERSION");
    let system = env::consts::OS;
    let kind = env::consts::ARCH;
    writeln!(
        out,
        "Ouzel {version} on {system}, {kind}; cores: {}",
        cores()
    )?;
    match cache_folder() {
        None => writeln!(out, "Cache folder: none; OUZEL_CACHE names one")?,
        Some(folder) => {
            let trial = fs::create_dir_all(&folder).and_then(|()| tempfile::tempfile_in(&folder));
            let state = trial.map_or_else(|error| error.to_string(), |_| "writable".into());
            writeln!(out, "Cache folder: {} ({state})", folder.display())?;
        }
    }
    for (name, value) in env::vars_os() {
        let name = name.to_string_lossy();
        if VARIABLES.iter().any(|start| name.starts_with(start)) {
            writeln!(out, "{name}={}", value.display())?;
        }
    }
    Ok(())
}
