//! `ouzel tune`: finds the fastest kernels for a device and a network, and stores them.

use std::io::{self, Write};
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result};
use indicatif::ProgressBar;

use super::{note, progress};
use crate::devices::BackendConfig;
use crate::devices::tuning::{self, CandidateResult, DispatchEntry, TrialLog, TuningEffort};
use crate::devices::tuning::{TuningJob, TuningProgress, TuningResult};
use crate::net::Shape;
use crate::util::setting::Flags;

#[derive(clap::Args)]
#[command(mut_arg("backend", |arg| arg.hide(true)), mut_arg("threads", |arg| arg.hide(true)))]
pub struct Args {
    #[command(flatten)]
    pub backend_config: Flags<BackendConfig>,
    /// Tune on a random network of this shape, such as 128x10 or 64-rrerere
    #[arg(long, conflicts_with = "weights")]
    pub shape: Option<Shape>,
    /// Try many more candidates
    #[arg(long)]
    pub full: bool,
    /// Forget an interrupted tuning, and which candidates crashed or hung
    #[arg(long)]
    pub afresh: bool,
    /// Show every candidate's times
    #[arg(long)]
    pub verbose: bool,
}

pub fn run(args: Args) -> Result<()> {
    run_with(args, false, io::stdout())
}

/// With `keep_stored`, does nothing for a device and shape that have been tuned.
pub fn run_with(args: Args, keep_stored: bool, mut out: impl Write) -> Result<()> {
    let effort = if args.full {
        TuningEffort::Full
    } else {
        TuningEffort::Quick
    };
    let job = TuningJob::on_request(&args.backend_config, args.shape, effort)?;
    let shape = job.network.shape();
    if keep_stored && tuning::is_tuned(&job.device, &shape, job.precision) {
        return Ok(writeln!(
            out,
            "{shape} is already tuned on {}",
            job.device.name
        )?);
    }
    if args.afresh {
        TrialLog::open(&job.device, &job.network).forget_all();
    }
    let TuningResult { entries, saved } = tune_with_progress(&job, args.verbose)?;
    // The table is shown even if saving failed.
    write_table(&mut out, &entries)?;
    Ok(writeln!(out, "saved to {}", saved?.display())?)
}

fn tune_with_progress(job: &TuningJob, verbose: bool) -> Result<TuningResult> {
    let device = &job.device.name;
    let shape = job.network.shape();
    let mut bar = ProgressBar::hidden();
    // Ctrl-C may simply end the process, since each candidate's result is stored as it comes.
    let tuned = tuning::tune(
        job,
        &AtomicBool::new(false),
        |progress_event| match progress_event {
            TuningProgress::Waiting => note(format_args!("waiting for another tuning of {device}")),
            TuningProgress::Began { candidates, known } => {
                note(format_args!(
                    "tuning {shape} on {device} with {candidates} candidates"
                ));
                if known > 0 {
                    note(format_args!("{known} of them were tried before"));
                }
                bar = progress::bar(candidates as u64, "candidates");
            }
            TuningProgress::Tried(CandidateResult { kernels, outcome }) => {
                match outcome {
                    Ok(entries) if verbose => {
                        bar.suspend(|| note(format_args!("{kernels}: {}", times(entries))))
                    }
                    Ok(_) => {}
                    Err(error) => bar.suspend(|| note(format_args!("rejected {kernels}: {error}"))),
                }
                bar.set_message(kernels.to_string());
                bar.inc(1);
            }
        },
    );
    bar.finish_and_clear();
    tuned?.context("the tuning was stopped")
}

fn write_table(out: &mut impl Write, entries: &[DispatchEntry]) -> io::Result<()> {
    writeln!(out, "batch microseconds evaluations/s  kernels")?;
    for entry in entries {
        let batch = entry.batch;
        let time = entry.microseconds.unwrap_or_default().max(1);
        let rate = batch as u64 * 1_000_000 / time;
        writeln!(out, "{batch:>5} {time:>12} {rate:>13}  {}", entry.kernels)?;
    }
    Ok(())
}

fn times(entries: &[DispatchEntry]) -> String {
    let time = |entry: &DispatchEntry| {
        format!("{}:{}", entry.batch, entry.microseconds.unwrap_or_default())
    };
    entries.iter().map(time).collect::<Vec<_>>().join(" ")
}
