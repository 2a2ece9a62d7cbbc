//! `ouzel bench search`: one search at a time, on all its threads.

use std::time::{Duration, Instant};

use anyhow::Result;
use clap::value_parser;
use serde::Serialize;

use super::subject::{Speed, SubjectArgs, percent, ratio};
use crate::bench::subject::level_games;
use crate::chess::Game;
use crate::schedule::{SearchThreads, ThreadTimes};
use crate::search::{Query, SearchParams, Searcher};
use crate::util::setting::Flags;

#[derive(clap::Args)]
pub struct Args {
    /// Positions to share the time among
    #[arg(long, value_name = "N", default_value = "4", value_parser = value_parser!(u32).range(1..))]
    positions: u32,
    /// Leave a position after this many visits, and go on to others until the time is up
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    nodes: Option<u64>,
    /// Megabytes for the tree; the cache gets up to 64 more
    #[arg(long, value_name = "MB", default_value = "1024", value_parser = value_parser!(u16).range(1..))]
    hash: u16,
    /// Most visits in a batch [default: what suits the device]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    batch: Option<u16>,
    #[command(flatten)]
    subject: SubjectArgs,
    #[command(flatten)]
    params: Flags<SearchParams>,
}

#[derive(Serialize)]
struct SearchSpeed {
    #[serde(flatten)]
    speed: Speed,
    positions: usize,
    bytes_per_visit: f64,
    /// Of the threads' time, spent holding or awaiting a lock of the tree.
    locked_share: f64,
}

pub fn run(args: Args) -> Result<()> {
    let subject = args.subject.open()?;
    let common = &args.subject.common;
    let tree_bytes = usize::from(args.hash) << 20;
    let evaluator = subject.evaluator(tree_bytes.min(64 << 20))?;
    let mut threads = SearchThreads::new(&evaluator, subject.threads)?;
    if let Some(batch) = args.batch {
        threads.set_batch(batch.into());
    }
    let mut searcher = Searcher::new(tree_bytes)?;
    // A stream's first batch may allocate buffers.
    searcher.start(&Game::default(), Query::new(*args.params, u64::MAX));
    threads.run_for(&mut searcher, common.seconds / 20)?;

    let mut time = Duration::ZERO;
    let mut times = ThreadTimes::default();
    let (mut positions, mut visits, mut bytes) = (0, 0, 0);
    for game in level_games().iter().cycle() {
        let Some(left) = common.seconds.checked_sub(time) else {
            break;
        };
        searcher.start(
            game,
            Query::new(*args.params, args.nodes.unwrap_or(u64::MAX)),
        );
        evaluator.clear_cache();
        let start = Instant::now();
        threads.run_for(&mut searcher, left.min(common.seconds / args.positions))?;
        time += start.elapsed();
        times += threads.times();
        positions += 1;
        visits += searcher.visits();
        bytes += searcher.bytes() as u64;
    }

    let report = SearchSpeed {
        speed: Speed::new(&subject, subject.threads, time, visits, times.usage),
        positions,
        bytes_per_visit: ratio(bytes, visits),
        locked_share: times.in_tree.div_duration_f64(time) / subject.threads as f64,
    };
    let rows = [
        ("time in the tree", percent(report.locked_share)),
        ("bytes a visit", format!("{:.0}", report.bytes_per_visit)),
        ("positions", positions.to_string()),
    ];
    report.speed.print(common.json.then_some(&report), &rows)
}
