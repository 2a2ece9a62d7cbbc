//! `ouzel bench selfplay`: self-play in full flow, without the files.

use anyhow::Result;
use serde::Serialize;

use super::subject::{Speed, SubjectArgs};
use crate::bench::selfplay::{measure, vary};
use crate::cli::selfplay::Play;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    subject: SubjectArgs,
    #[command(flatten)]
    play: Play,
}

#[derive(Serialize)]
struct SelfPlaySpeed {
    #[serde(flatten)]
    speed: Speed,
    visits_per_move: u32,
    positions_per_second: f64,
    games_in_flight: usize,
    batch: usize,
}

pub fn run(args: Args) -> Result<()> {
    let common = &args.subject.common;
    let mut config = args.play.config(&common.backend_config)?;
    vary(&mut config);
    let subject = args.subject.open()?;
    let (work, time) = measure(&subject, &config, common.seconds)?;
    let plan = config.plan(subject.backend.hints());
    let report = SelfPlaySpeed {
        speed: Speed::new(&subject, plan.threads, time, work.visits, work.usage),
        visits_per_move: config.visits,
        positions_per_second: work.positions as f64 / time.as_secs_f64(),
        games_in_flight: plan.slots,
        batch: plan.batch,
    };
    let rows = [
        ("batch aimed at", report.batch.to_string()),
        ("games in flight", report.games_in_flight.to_string()),
        ("visits a move", report.visits_per_move.to_string()),
        ("positions/s", format!("{:.1}", report.positions_per_second)),
    ];
    report.speed.print(common.json.then_some(&report), &rows)
}
