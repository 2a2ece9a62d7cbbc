//! `ouzel bench fit`.

use std::io::{self, Write};

use anyhow::Result;
use clap::value_parser;

use super::Common;
use crate::bench::{SEED, fit};
use crate::cli::print_json;
use crate::cli::training_notes::listen_to;
use crate::train::{State, TrainingConfig, TrainingSetup};

#[derive(clap::Args)]
#[command(mut_arg("weights", |flag| flag.help("Network to train; without it or --shape, a new 64x6 one")))]
pub struct Args {
    #[command(flatten)]
    common: Common,
    /// Samples in a step [default: 2048 on a GPU, else 256]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(2..))]
    batch: Option<u16>,
}

pub fn run(Args { common, batch }: Args) -> Result<()> {
    let training = TrainingConfig {
        batch: batch.map(usize::from),
        ..TrainingConfig::default()
    };
    let state = State::from_weights_or_new(&common.backend_config, common.shape, SEED)?;
    let setup = TrainingSetup::new(&common.backend_config, training)?;
    listen_to(&setup);
    let report = fit::measure(&setup, state, common.seconds)?;
    if common.json {
        return print_json(&report);
    }
    let out = &mut io::stdout();
    writeln!(
        out,
        "{} with {}, batch {}",
        report.shape, report.trainer, report.batch
    )?;
    writeln!(out, "samples/s: {:.0}", report.samples_per_second)?;
    Ok(writeln!(
        out,
        "sampling alone, samples/s: {:.0} (threads: {})",
        report.sampled_per_second, report.sampling_threads
    )?)
}
