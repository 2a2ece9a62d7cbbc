//! `ouzel doctor`: runs every device against the CPU, and prints what a bug report needs.

use std::io::{self, Write};
use std::sync::Arc;
use std::{env, fs, slice};

use anyhow::{Result, anyhow, ensure};

use super::{devices, hex};
use crate::backend::cpu::CpuBackend;
use crate::backend::{Backend, KnownAnswers, Outputs, Precision};
use crate::devices::benchmark;
use crate::devices::checked::Accelerator;
use crate::devices::{BackendConfig, Gpus, Weights, cores};
use crate::eval::sample_batch;
use crate::gpu::Device;
use crate::net::Network;
use crate::util::cache::cache_folder;
use crate::util::setting::Flags;

/// A prime, so that the repeated positions fall differently in every tile.
const POSITIONS: usize = 37;
/// Fewer are taken where the CPU would need longer than this for them.
const CPU_SECONDS: f64 = 2.0;
/// No batch is so large that the device would need longer than this.
const BATCH_SECONDS: f64 = 0.5;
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
    choice: Flags<BackendConfig>,
}

/// A network with the CPU's answers.
struct Patient {
    network: Arc<Network>,
    known: KnownAnswers,
}

pub fn run(Args { choice }: Args) -> Result<()> {
    let out = &mut io::stdout();
    let given = choice.read_weights()?;
    describe_machine(out)?;
    writeln!(out)?;
    let (mut devices, mut failures) = devices::list(out)?;
    if let Gpus::Listed(_) = choice.gpu {
        (devices, failures) = (choice.devices()?, 0);
    }
    devices.iter_mut().for_each(|device| choice.limit(device));

    // The CPU and each device get the network that they would play with.
    let on_cpu = choice.weights_on_cpu(given.as_ref())?;
    let mut groups = vec![(on_cpu, Vec::new())];
    for device in &devices {
        let weights = choice.weights_on(slice::from_ref(device), given.as_ref())?;
        match groups
            .iter_mut()
            .find(|(other, _)| other.sha256 == weights.sha256)
        {
            Some((_, group)) => group.push(device),
            None => groups.push((weights, vec![device])),
        }
    }
    for (weights, devices) in groups {
        let patient = examine_cpu(out, weights)?;
        for device in devices {
            failures += usize::from(!examine_device(out, device, &patient)?);
        }
    }
    ensure!(
        failures == 0,
        "{failures} of the drivers and devices had trouble"
    );
    Ok(writeln!(out, "\nAll is well.")?)
}

fn describe_machine(out: &mut impl Write) -> io::Result<()> {
    let (version, system, kind) = (
        env!("CARGO_PKG_VERSION"),
        env::consts::OS,
        env::consts::ARCH,
    );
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

fn examine_cpu(out: &mut impl Write, weights: Weights) -> Result<Patient> {
    let (network, format) = (weights.network.clone(), weights.network.format);
    let (shape, digest) = (network.shape(), hex(weights.sha256));
    writeln!(
        out,
        "\nNetwork: {} ({shape}, SHA-256 {digest})",
        weights.name
    )?;
    let cpu = CpuBackend::new(network.clone());
    let rate = benchmark::measure(&cpu, format)?;
    let name = cpu.describe();
    writeln!(out, "  {name}: {rate:.0} evaluations/s on one thread")?;
    let positions = ((rate * CPU_SECONDS) as usize).clamp(1, POSITIONS);
    let known = KnownAnswers::new(sample_batch(format, positions), &cpu)?;
    Ok(Patient { network, known })
}

/// Tries fp32, and then the fastest kernels if they are others. Returns whether all
/// went without a hitch.
fn examine_device(out: &mut impl Write, device: &Device, patient: &Patient) -> Result<bool> {
    let mut is_sound = true;
    for precision in [Precision::Fp32, Precision::Auto] {
        let mut warnings = Vec::new();
        let loaded = device.load(&patient.network, precision, &patient.known, &mut warnings);
        let has_loaded = loaded.is_ok();
        let findings = match loaded {
            Ok(backend)
                if precision == Precision::Auto && backend.precision() == Precision::Fp32 =>
            {
                None
            }
            Ok(backend) => Some(compare(&*backend, patient)),
            Err(error) => Some(Err(error.into())),
        };
        is_sound &= warnings.is_empty() && !matches!(findings, Some(Err(_)));
        let warnings = warnings.iter().map(|text| format!("warning: {text}"));
        let findings = findings.map(|text| text.unwrap_or_else(|e| format!("FAILED: {e:#}")));
        for text in warnings.chain(findings) {
            writeln!(
                out,
                "  Device {}: {}",
                device.index,
                text.replace('\n', "\n    ")
            )?;
        }
        if !has_loaded {
            break;
        }
    }
    Ok(is_sound)
}

fn compare(backend: &dyn Backend, Patient { network, known }: &Patient) -> Result<String> {
    let rate = benchmark::measure(backend, network.format)?;
    let (mut stream, mut outputs) = (backend.stream()?, Outputs::default());
    let (mut value, mut logit, full) = (0.0f32, 0.0f32, backend.hints().batch);
    for size in [1, POSITIONS, full, 2 * full + 1] {
        let size = size.min(1 + (rate * BATCH_SECONDS) as usize);
        stream.run(&known.batch(size), &mut outputs)?;
        let errors = known.largest_errors(&outputs);
        (value, logit) = (value.max(errors[0]), logit.max(errors[1]));
        (known.check(&outputs, backend.precision()))
            .map_err(|cause| anyhow!("{}\nin a batch of {size} {cause}", backend.describe()))?;
    }
    Ok(format!(
        "ok: {}\n{rate:.0} evaluations/s on one stream; off by at most {value:.1e} in values and \
         {logit:.1e} in logits",
        backend.describe()
    ))
}
