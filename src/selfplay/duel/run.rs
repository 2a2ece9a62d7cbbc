//! Plays a match and keeps its score.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;

use shakmaty::KnownOutcome;

use super::pairings::Pairings;
use super::table::{Duel, DuelTable};
use super::{Hypothesis, Score, Settings, Sprt, half_points};
use crate::data::GameRecord;
use crate::eval::Evaluator;
use crate::selfplay::Work;
use crate::selfplay::hall::{Hall, Judge, Report};

pub enum Event {
    /// Its moves have no labels, and [`white_player`](super::white_player) of its index had White.
    Game(GameRecord),
    /// Comes up to ten times a second, as long as batches finish.
    Progress(Statistics),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Statistics {
    /// Of all the whole pairs; or once the test has decided, of those that it saw.
    pub score: Score,
    /// The test's log-likelihood ratio.
    pub llr: f64,
    pub accepted: Option<Hypothesis>,
    /// The games finished, whether or not their pairs are.
    pub games: u64,
    pub work: Work,
}

/// Plays until all pairs are finished, the test decides or `stop` is set, and passes events to
/// `on_event` on the calling thread. The players may have one and the same evaluator.
pub fn play(
    evaluators: [&Evaluator; 2],
    settings: &Settings,
    stop: &AtomicBool,
    mut on_event: impl FnMut(Event) -> anyhow::Result<()>,
) -> anyhow::Result<Statistics> {
    let judge = |(evaluator, player): (_, super::Player)| Judge {
        evaluator,
        params: player.search.eval,
        batch: evaluator.backend().appetite().batch,
    };
    let mut judges: Vec<_> = evaluators
        .into_iter()
        .zip(settings.players)
        .map(judge)
        .collect();
    judges.dedup_by(|a, b| std::ptr::eq(a.evaluator, b.evaluator));
    let mut appetite = evaluators[0].backend().appetite();
    // Where a thread has one lane, each judge adds another that games must fill.
    appetite.batch *= judges.len().div_ceil(appetite.lanes);
    let load = settings.like_self_play();
    let plan = load.plan(appetite);
    let hall = Hall::<DuelTable> {
        settings: &Duel {
            settings: settings.clone(),
            pairings: Mutex::new(Pairings::new(settings.openings.clone(), settings.seed)),
        },
        judges: &judges,
        games: load.games,
        tables: plan.games,
        threads: plan.threads,
        stop,
    };

    let mut scorer = Scorer::default();
    let work = hall.run(|report| {
        on_event(match report {
            Report::News(record) => {
                scorer.count(record.index, record.result, settings.sprt);
                Event::Game(record)
            }
            Report::Progress(work) => Event::Progress(Statistics {
                work,
                ..scorer.statistics
            }),
        })?;
        Ok(match scorer.statistics.accepted {
            Some(_) => ControlFlow::Break(()),
            None => ControlFlow::Continue(()),
        })
    })?;
    Ok(Statistics {
        work,
        ..scorer.statistics
    })
}

#[derive(Default)]
pub(super) struct Scorer {
    pub statistics: Statistics,
    /// The first player's half points from each game that is not yet in `in_order`.
    waiting: HashMap<u64, usize>,
    /// The pairs up to the first unfinished one. The test sees only these, because short games
    /// finish first and are no fair sample.
    in_order: Score,
}

impl Scorer {
    pub fn count(&mut self, game: u64, result: Option<KnownOutcome>, sprt: Option<Sprt>) {
        let statistics = &mut self.statistics;
        statistics.games += 1;
        if statistics.accepted.is_some() {
            return;
        }
        let half_points = half_points(game, result);
        self.waiting.insert(game, half_points);
        if let Some(&other) = self.waiting.get(&(game ^ 1)) {
            statistics.score.add([half_points, other]);
        }
        while let next = self.in_order.games()
            && let (Some(&a), Some(&b)) = (self.waiting.get(&next), self.waiting.get(&(next + 1)))
        {
            self.waiting.remove(&next);
            self.waiting.remove(&(next + 1));
            self.in_order.add([a, b]);
            let Some(sprt) = sprt else { continue };
            statistics.llr = sprt.llr(&self.in_order);
            statistics.accepted = sprt.accepted(statistics.llr);
            if statistics.accepted.is_some() {
                statistics.score = self.in_order;
                return;
            }
        }
    }
}
