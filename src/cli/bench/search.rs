//! `ouzel bench search` and `ouzel bench selfplay`, which share most of their table.

use std::io::{self, Write};

use anyhow::Result;
use clap::value_parser;

use super::{Common, percent};
use crate::bench::rates::SearchRates;
use crate::bench::search::SearchBenchmark;
use crate::bench::selfplay;
use crate::bench::subject::Subject;
use crate::cli::print_json;
use crate::cli::selfplay::Play;
use crate::search::SearchParams;
use crate::util::setting::Flags;

#[derive(clap::Args)]
pub struct SearchArgs {
    /// Positions to share the time among
    #[arg(long, value_name = "N", default_value = "4", value_parser = value_parser!(u32).range(1..))]
    positions: u32,
    /// Go on to the next position after this many visits, until the time is up
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    nodes: Option<u64>,
    /// Megabytes for the tree; the cache gets up to 64 more
    #[arg(long, value_name = "MB", default_value = "1024", value_parser = value_parser!(u16).range(1..))]
    hash: u16,
    /// Largest batch, in visits [default: what suits the device]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    batch: Option<u16>,
    #[command(flatten)]
    subject: SubjectArgs,
    #[command(flatten)]
    params: Flags<SearchParams>,
}

#[derive(clap::Args)]
pub struct SelfPlayArgs {
    #[command(flatten)]
    subject: SubjectArgs,
    #[command(flatten)]
    play: Play,
}

#[derive(clap::Args)]
struct SubjectArgs {
    /// Time the search alone, on a stand-in for the network that costs almost nothing
    #[arg(long, conflicts_with_all = ["weights", "shape", "backend"])]
    free: bool,
    #[command(flatten)]
    common: Common,
}

impl SubjectArgs {
    fn open(&self) -> Result<Subject> {
        if self.free {
            return Ok(Subject::free(&self.common.backend_config));
        }
        self.common.open().map(Subject::of)
    }
}

pub fn run_search(args: SearchArgs) -> Result<()> {
    let common = &args.subject.common;
    let benchmark = SearchBenchmark {
        params: *args.params,
        tree_bytes: usize::from(args.hash) << 20,
        batch: args.batch.map(usize::from),
        time: common.seconds,
        positions: args.positions,
        visits: args.nodes.unwrap_or(u64::MAX),
    };
    let report = benchmark.measure(&args.subject.open()?)?;
    if common.json {
        return print_json(&report);
    }
    let rows = [
        ("time in the tree", percent(report.locked_share)),
        ("bytes a visit", format!("{:.0}", report.bytes_per_visit)),
        ("positions", report.positions.to_string()),
    ];
    print_table(&report.rates, &rows)
}

pub fn run_self_play(args: SelfPlayArgs) -> Result<()> {
    let common = &args.subject.common;
    let mut config = args.play.config(&common.backend_config)?;
    selfplay::vary(&mut config);
    let report = selfplay::measure(&args.subject.open()?, &config, common.seconds)?;
    if common.json {
        return print_json(&report);
    }
    let rows = [
        ("batch aimed at", report.batch.to_string()),
        ("games in flight", report.games_in_flight.to_string()),
        ("visits a move", report.visits_per_move.to_string()),
        ("positions/s", format!("{:.1}", report.positions_per_second)),
    ];
    print_table(&report.rates, &rows)
}

fn print_table(rates: &SearchRates, more: &[(&str, String)]) -> Result<()> {
    let megabytes = rates
        .peak_memory_bytes
        .map(|bytes| (bytes >> 20).to_string());
    let rows = [
        ("visits/s", format!("{:.0}", rates.visits_per_second)),
        (
            "evaluations/s",
            format!("{:.0}", rates.evaluations_per_second),
        ),
        ("cache hits", percent(rates.cache_hit_share)),
        ("mean batch", format!("{:.1}", rates.mean_batch)),
        ("threads", rates.threads.to_string()),
        ("streams a thread", rates.streams_per_thread.to_string()),
        ("time starting batches", percent(rates.submitting_share)),
        ("time awaiting the network", percent(rates.collecting_share)),
        ("peak memory (MB)", megabytes.unwrap_or("unknown".into())),
    ];
    for (name, value) in rows.iter().chain(more) {
        writeln!(io::stdout(), "{name:<26}{value:>10}")?;
    }
    Ok(())
}
