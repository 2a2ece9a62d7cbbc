//! A run of self-play, from its settings to its events.

use std::ops::ControlFlow;
use std::sync::atomic::AtomicBool;

use shakmaty::Move;

use super::hall::{Hall, Judge, Report};
use super::table::{News, SelfPlayTable};
use super::{Settings, Statistics};
use crate::data::GameRecord;
use crate::eval::Evaluator;
use crate::search::Summary;

pub enum Event {
    /// Sent only if [`Settings::report_moves`] is set.
    Move {
        summary: Summary,
        played: Move,
    },
    Game(GameRecord),
    /// Comes up to ten times a second, as long as batches finish.
    Progress(Statistics),
}

/// Plays games until all are finished or `stop` is set, and passes events to `on_event` on the
/// calling thread. Every finished game is passed on, even if the evaluator fails.
pub fn play(
    evaluator: &Evaluator,
    settings: &Settings,
    stop: &AtomicBool,
    mut on_event: impl FnMut(Event) -> anyhow::Result<()>,
) -> anyhow::Result<Statistics> {
    let plan = settings.plan(evaluator.backend().appetite());
    let hall = Hall::<SelfPlayTable> {
        settings,
        judges: &[Judge {
            evaluator,
            params: settings.search.eval,
            batch: plan.batch,
        }],
        games: settings.games,
        tables: plan.games,
        threads: plan.threads,
        stop,
    };
    let mut statistics = Statistics::default();
    let work = hall.run(|report| {
        on_event(match report {
            Report::News(News::Move(summary, played)) => Event::Move { summary, played },
            Report::News(News::Game(finished)) => {
                statistics.count(&finished);
                Event::Game(finished.record)
            }
            Report::Progress(work) => Event::Progress(Statistics { work, ..statistics }),
        })?;
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(Statistics { work, ..statistics })
}
