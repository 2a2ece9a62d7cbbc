//! `ouzel bench net`: the whole network with its transfers, and no cache.

use std::io::{self, Write};

use anyhow::Result;
use serde::Serialize;

use super::{Common, SEED};
use crate::bench::POSITIONS;
use crate::bench::throughput::{Throughput, batches, measure};
use crate::chess::sample_games;
use crate::cli::print_json;

#[derive(clap::Args)]
pub struct Args {
    /// Batch sizes, as in 1,256 [default: 1, the device's usual, and 4 times it]
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = clap::value_parser!(u16).range(1..))]
    batch: Vec<u16>,
    #[command(flatten)]
    common: Common,
}

#[derive(Serialize)]
struct NetReport<'a> {
    network: &'a str,
    shape: String,
    backend: String,
    threads: usize,
    #[serde(rename = "lanes_per_thread")]
    streams_per_thread: usize,
    results: Vec<Throughput>,
}

pub fn run(args: Args) -> Result<()> {
    let opened = args.common.open()?;
    let hints = opened.backend.hints();
    let mut sizes: Vec<usize> = args.batch.into_iter().map(usize::from).collect();
    if sizes.is_empty() {
        sizes = vec![1, hints.batch, 4 * hints.batch];
        sizes.dedup();
    }
    let mut report = NetReport {
        network: &opened.name,
        shape: opened.network.shape().to_string(),
        backend: opened.backend.describe(),
        threads: opened.threads,
        streams_per_thread: hints.streams,
        results: Vec::new(),
    };
    let out = &mut io::stdout();
    if !args.common.json {
        writeln!(
            out,
            "{}; threads: {}; streams a thread: {}",
            report.shape, report.threads, report.streams_per_thread
        )?;
        writeln!(
            out,
            "{:>6}  {:>14}  {:>12}",
            "batch", "evaluations/s", "latency (µs)"
        )?;
    }
    let games = sample_games(SEED, POSITIONS);
    for size in sizes {
        let row = measure(
            &opened,
            &batches(&opened, &games, size),
            args.common.seconds,
        )?;
        if !args.common.json {
            writeln!(
                out,
                "{:>6}  {:>14.0}  {:>12.0}",
                row.batch, row.evaluations_per_second, row.latency_microseconds
            )?;
        }
        report.results.push(row);
    }
    if args.common.json {
        print_json(&report)?;
    }
    Ok(())
}
