//! `ouzel bench search`: one search at a time, on all its threads.

use std::time::{Duration, Instant};

use anyhow::Result;
use clap::value_parser;
use serde::Serialize;

use super::subject::{Speed, SubjectArgs, level_games, percent, ratio};
use crate::engine::workers::{Profile, Workers};
use crate::search::{SearchParams, Tree};
use crate::setting::Flags;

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
struct Report {
    #[serde(flatten)]
    speed: Speed,
    positions: usize,
    bytes_per_visit: f64,
    /// Of the threads' time, spent holding or awaiting a lock of the tree.
    locked_share: f64,
}

pub fn run(args: Args) -> Result<()> {
    let (subject, common) = (args.subject.open()?, &args.subject.common);
    let tree_bytes = usize::from(args.hash) << 20;
    let evaluator = subject.evaluator(tree_bytes.min(64 << 20))?;
    let mut workers = Workers::new(&evaluator, subject.threads)?;
    if let Some(batch) = args.batch {
        workers.set_batch(batch.into());
    }
    let mut tree = Tree::new(tree_bytes)?;
    // A lane's first batch may allocate buffers.
    workers.run_to_halt(&mut tree, &args.params, u64::MAX, Some(common.seconds / 20))?;

    let (mut time, mut profile) = (Duration::ZERO, Profile::default());
    let (mut positions, mut visits, mut bytes) = (0, 0, 0);
    for game in level_games().iter().cycle() {
        let Some(left) = common.seconds.checked_sub(time) else {
            break;
        };
        tree.clear();
        tree.set_position(game);
        evaluator.clear_cache();
        let start = Instant::now();
        let limit = left.min(common.seconds / args.positions);
        workers.run_to_halt(
            &mut tree,
            &args.params,
            args.nodes.unwrap_or(u64::MAX),
            Some(limit),
        )?;
        time += start.elapsed();
        profile += workers.profile();
        positions += 1;
        visits += tree.visits();
        bytes += tree.bytes() as u64;
    }

    let report = Report {
        speed: Speed::new(&subject, subject.threads, time, visits, profile.usage),
        positions,
        bytes_per_visit: ratio(bytes, visits),
        locked_share: profile.in_tree.div_duration_f64(time) / subject.threads as f64,
    };
    let rows = [
        ("time in the tree", percent(report.locked_share)),
        ("bytes a visit", format!("{:.0}", report.bytes_per_visit)),
        ("positions", positions.to_string()),
    ];
    report.speed.print(common.json.then_some(&report), &rows)
}
