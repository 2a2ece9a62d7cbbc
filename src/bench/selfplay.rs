//! Times self-play in full flow, without the files.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Serialize;

use super::SEED;
use super::rates::SearchRates;
use super::subject::{Subject, level_games};
use crate::chess::Opening;
use crate::schedule::Work;
use crate::selfplay::{self, SelfPlayConfig, SelfPlayEvent};

/// The part of the time that is played first and not counted.
const WARM_UP_SHARE: f64 = 0.25;

#[derive(Serialize)]
pub struct SelfPlayReport {
    #[serde(flatten)]
    pub rates: SearchRates,
    pub visits_per_move: u32,
    pub positions_per_second: f64,
    pub games_in_flight: usize,
    pub batch: usize,
}

/// Makes the games differ from each other, and be the same in every run.
pub fn vary(config: &mut SelfPlayConfig) {
    config.seed = SEED;
    if config.openings.book.is_empty() && !config.openings.chess960 {
        // Games that all began at the start would share most of their first searches.
        config.openings.book = level_games().iter().map(Opening::new).collect();
    }
}

/// Counts the work of at least `time` in an endless run.
pub fn measure(
    subject: &Subject,
    config: &SelfPlayConfig,
    time: Duration,
) -> Result<SelfPlayReport> {
    let hints = subject.backend.hints();
    let evaluator = subject.evaluator(config.cache_bytes(hints))?;

    let stop = AtomicBool::new(false);
    let start = Instant::now();
    let mut first: Option<(Instant, Work)> = None;
    let mut last = None;
    selfplay::play(&evaluator, config, &stop, |event| {
        let SelfPlayEvent::Progress(statistics) = event else {
            return Ok(());
        };
        let now = (Instant::now(), statistics.work);
        match first {
            None if now.0 - start >= time.mul_f64(WARM_UP_SHARE) => first = Some(now),
            Some((begun, _)) if last.is_none() && now.0 - begun >= time => {
                last = Some(now);
                stop.store(true, Ordering::Relaxed);
            }
            _ => {}
        }
        Ok(())
    })?;

    let ((begun, before), (ended, after)) = first.zip(last).expect("only the clock stops the run");
    let time = ended - begun;
    let plan = config.plan(hints);
    let visits = after.visits - before.visits;
    let usage = after.usage.since(before.usage);
    Ok(SelfPlayReport {
        rates: SearchRates::new(subject, plan.threads, time, visits, usage),
        visits_per_move: config.visits,
        positions_per_second: (after.positions - before.positions) as f64 / time.as_secs_f64(),
        games_in_flight: plan.slots,
        batch: plan.batch,
    })
}
