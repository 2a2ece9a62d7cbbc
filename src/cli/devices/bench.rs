//! `ouzel devices --bench`: each device's raw speed, alone and beside the others.

use std::io::Write;

use anyhow::{Result, ensure};

use crate::backend::BackendError;
use crate::devices::microbench::{Microbenchmark, Quantity, measure_together};
use crate::gpu::Device;

/// Each with its heading, and the unit that the heading names.
const COLUMNS: [(Quantity, &str, f64); 4] = [
    (Quantity::Sgemm, "SGEMM (GFLOP/s)", 1e9),
    (Quantity::Upload, "upload (GB/s)", 1e9),
    (Quantity::Download, "download (GB/s)", 1e9),
    (Quantity::Latency, "launch (µs)", 1e-6),
];

type Row = Result<Vec<f64>, BackendError>;

/// Fails at the end if any device has.
pub fn run(out: &mut impl Write, devices: &[Device]) -> Result<()> {
    let headings = COLUMNS.map(|(_, heading, _)| format!("{heading:>17}"));
    writeln!(out, "\n{:<20}{}", "", headings.concat())?;
    let quantities = COLUMNS.map(|(quantity, ..)| quantity);
    let mut benchmarks = Vec::new();
    let mut failures = 0;
    let mut print = |index: usize, mode: &str, row: Row| {
        let cell = |(figure, (_, _, unit)): (&f64, _)| format!("{:>17.2}", figure / unit);
        let text = row.map(|row| row.iter().zip(COLUMNS).map(cell).collect::<String>());
        failures += usize::from(text.is_err());
        let text = text.unwrap_or_else(|error| format!("  {error}"));
        writeln!(out, "{:<20}{text}", format!("Device {index}, {mode}"))
    };
    for device in devices {
        let row = Microbenchmark::new(device).and_then(|benchmark| {
            let mut alone = [benchmark];
            let row = measure_together(&mut alone, &quantities).remove(0)?;
            benchmarks.extend(alone);
            Ok(row)
        });
        print(device.index, "alone", row)?;
    }
    if benchmarks.len() > 1 {
        let rows = measure_together(&mut benchmarks, &quantities);
        for (row, benchmark) in rows.into_iter().zip(&benchmarks) {
            print(benchmark.device, "together", row)?;
        }
    }
    ensure!(failures == 0, "not every device could be measured");
    Ok(())
}
