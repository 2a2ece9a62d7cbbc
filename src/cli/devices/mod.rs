//! `ouzel devices`: lists the OpenCL platforms and devices, with their limits.

mod bench;

use std::io::{self, Write};

use anyhow::Result;
use indicatif::BinaryBytes;

use crate::devices::trials;
use crate::gpu::{self, Device};

#[derive(clap::Args)]
pub struct Args {
    /// Also time each device's SGEMM, transfers and launches, alone and all together
    #[arg(long)]
    bench: bool,
}

pub fn run(args: Args) -> Result<()> {
    let mut out = io::stdout();
    let (devices, _) = list(&mut out)?;
    if args.bench && !devices.is_empty() {
        bench::run(&mut out, &devices)?;
    }
    Ok(())
}

/// Describes every platform. Returns the devices, and the number of drivers that failed.
pub fn list(out: &mut impl Write) -> io::Result<(Vec<Device>, usize)> {
    let mut all = Vec::new();
    let listed = trials::list_devices_safely();
    let mut failures = usize::from(listed.is_err());
    let platforms = match listed.and_then(|()| gpu::platforms()) {
        Ok(platforms) => platforms,
        Err(error) => {
            writeln!(out, "Ouzel runs on the CPU: {error}")?;
            Vec::new()
        }
    };
    for platform in platforms {
        writeln!(out, "Platform: {} ({})", platform.name, platform.version)?;
        match platform.devices {
            Ok(devices) if devices.is_empty() => writeln!(out, "  no devices")?,
            Ok(devices) => {
                for device in devices {
                    describe(out, all.push_mut(device))?;
                }
            }
            Err(error) => {
                failures += 1;
                writeln!(out, "  {error}")?;
            }
        }
    }
    Ok((all, failures))
}

fn describe(out: &mut impl Write, device: &Device) -> io::Result<()> {
    let limits = &device.limits;
    let kind = match device {
        Device {
            is_gpu: true,
            integrated: true,
            ..
        } => "integrated GPU",
        Device { is_gpu: true, .. } => "GPU",
        Device { is_cpu: true, .. } => "CPU",
        _ => "accelerator",
    };
    let dimensions: Vec<_> = limits
        .group_dimensions
        .iter()
        .map(usize::to_string)
        .collect();
    let emulated = if limits.dedicated_local_memory {
        ""
    } else {
        " (emulated)"
    };
    let tensor_cores = match (limits.matrix_units, limits.capability) {
        (Some(_), Some((major, minor))) => format!("yes (compute capability {major}.{minor})"),
        (Some(units), None) => format!("yes ({units})"),
        _ => "none that Ouzel can use".into(),
    };
    let rows = [
        ("Type", kind.into()),
        ("Vendor", device.vendor.clone()),
        ("Version", device.version.clone()),
        ("Driver", device.driver.clone()),
        (
            "Compute units",
            format!("{} at {} MHz", device.compute_units, device.megahertz),
        ),
        (
            "Work-group",
            format!("{} items ({})", limits.group_items, dimensions.join(", ")),
        ),
        (
            "Local memory",
            format!("{}{emulated}", BinaryBytes(limits.local_memory as u64)),
        ),
        (
            "Global memory",
            BinaryBytes(limits.global_memory).to_string(),
        ),
        ("Largest buffer", BinaryBytes(limits.buffer).to_string()),
        ("Tensor cores", tensor_cores),
    ];
    writeln!(out, "  Device {}: {}", device.index, device.name)?;
    rows.iter()
        .try_for_each(|(label, value)| writeln!(out, "    {label:<16}{value}"))
}
