//! `ouzel devices --bench`: each device's raw speed, alone and beside the others.

use std::io::Write;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::backend::BackendError;
use crate::devices::microbench::{Microbenchmark, Quantity};
use crate::gpu::Device;

const TIME: Duration = Duration::from_millis(200);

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
    let (mut benchmarks, mut failures) = (Vec::new(), 0);
    let mut print = |index: usize, company: &str, row: Row| {
        let cell = |(figure, (_, _, unit)): (&f64, _)| format!("{:>17.2}", figure / unit);
        let text = row.map(|row| row.iter().zip(COLUMNS).map(cell).collect::<String>());
        failures += usize::from(text.is_err());
        let text = text.unwrap_or_else(|error| format!("  {error}"));
        writeln!(out, "{:<20}{text}", format!("Device {index}, {company}"))
    };
    for device in devices {
        let row = Microbenchmark::new(device).and_then(|benchmark| {
            let mut alone = [(device.index, benchmark)];
            let row = measure(&mut alone).remove(0)?;
            benchmarks.extend(alone);
            Ok(row)
        });
        print(device.index, "alone", row)?;
    }
    if benchmarks.len() > 1 {
        for (row, (index, _)) in measure(&mut benchmarks).into_iter().zip(&benchmarks) {
            print(*index, "together", row)?;
        }
    }
    ensure!(failures == 0, "not every device could be measured");
    Ok(())
}

/// Measures one quantity at a time, on all the gauges at once.
fn measure(benchmarks: &mut [(usize, Microbenchmark)]) -> Vec<Row> {
    let mut rows: Vec<Row> = vec![Ok(Vec::new()); benchmarks.len()];
    for (quantity, ..) in COLUMNS {
        thread::scope(|scope| {
            for ((_, benchmark), row) in benchmarks.iter_mut().zip(&mut rows) {
                scope.spawn(move || {
                    *row = row.clone().and_then(|mut figures| {
                        figures.push(benchmark.measure(quantity, TIME)?);
                        Ok(figures)
                    });
                });
            }
        });
    }
    rows
}
