//! Plays a match and keeps its score.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use shakmaty::{Color, KnownOutcome};

use super::pairings::MatchOpenings;
use super::{Hypothesis, MatchConfig, MatchScore, Sprt};
use crate::data::GameRecord;
use crate::eval::Evaluator;
use crate::schedule::{BatchEvent, BatchScheduler, Work};
use crate::selfplay::game::{GameDriver, GameOutput, GameSetup};
use crate::util::sync::lock;

/// The player that has White in a game. Games `2n` and `2n + 1` are a pair.
pub fn white_player(game: u64) -> usize {
    (game % 2) as usize
}

/// What the first player gets from a game: 0, 1 or 2.
pub fn half_points(game: u64, result: Option<KnownOutcome>) -> usize {
    let first = Color::from_white(white_player(game) == 0);
    let winner = result.and_then(KnownOutcome::winner);
    winner.map_or(1, |winner| 2 * usize::from(winner == first))
}

pub enum MatchEvent {
    /// Its moves have no labels, and [`white_player`] of its index had White.
    Game(GameRecord),
    /// Comes up to ten times a second, as long as batches finish.
    Progress(MatchStats),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct MatchStats {
    /// Of all the whole pairs; or once the test has decided, of those that it saw.
    pub score: MatchScore,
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
    config: &MatchConfig,
    stop: &AtomicBool,
    mut on_event: impl FnMut(MatchEvent) -> anyhow::Result<()>,
) -> anyhow::Result<MatchStats> {
    let openings = Mutex::new(MatchOpenings::new(config));
    let setup = |game: u64| GameSetup {
        index: game,
        opening: lock(&openings).of_game(game),
        players: config.players_of(game / 2),
        white: white_player(game),
        rng: Xoshiro256PlusPlus::seed_from_u64(game),
    };
    let driver = GameDriver {
        config: &config.games(),
        is_match: true,
        setup: &setup,
    };
    let is_shared = std::ptr::eq(evaluators[0], evaluators[1]);
    let scheduler = BatchScheduler {
        evaluators: &evaluators[usize::from(is_shared)..],
        workload: driver.config.workload(),
        stop,
    };

    let mut scorer = Scorer::default();
    let pass_on = |event| {
        match event {
            BatchEvent::Output(GameOutput::Game(game)) => {
                scorer.count(game.record.index, game.record.result, config.sprt);
                on_event(MatchEvent::Game(game.record))?;
            }
            BatchEvent::Output(GameOutput::Move(..)) => {}
            BatchEvent::Progress(work) => on_event(MatchEvent::Progress(MatchStats {
                work,
                ..scorer.statistics
            }))?,
        }
        Ok(match scorer.statistics.accepted {
            Some(_) => ControlFlow::Break(()),
            None => ControlFlow::Continue(()),
        })
    };
    let work = scheduler.run(|| driver.slot(), pass_on)?;
    Ok(MatchStats {
        work,
        ..scorer.statistics
    })
}

#[derive(Default)]
pub(super) struct Scorer {
    pub statistics: MatchStats,
    /// The first player's half points from each game that is not yet in `in_order`.
    waiting: HashMap<u64, usize>,
    /// The pairs up to the first unfinished one. The test sees only these, because short games
    /// finish first and are no fair sample.
    in_order: MatchScore,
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
