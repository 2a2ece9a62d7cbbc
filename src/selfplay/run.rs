//! A run of self-play, from its configuration to its events.

use std::ops::ControlFlow;
use std::sync::atomic::AtomicBool;

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use shakmaty::{ByColor, KnownOutcome, Move};

use super::SelfPlayConfig;
use super::game::{FinishedGame, GameDriver, GameOutput, GameSetup};
use super::matches::Player;
use crate::chess::mix;
use crate::data::{GameRecord, Termination};
use crate::eval::Evaluator;
use crate::schedule::{BatchEvent, BatchScheduler, Work};
use crate::search::Summary;

pub enum SelfPlayEvent {
    /// Sent only if [`SelfPlayConfig::report_moves`] is set.
    Move {
        summary: Summary,
        played: Move,
    },
    Game(GameRecord),
    /// Comes up to ten times a second, as long as batches finish.
    Progress(SelfPlayStats),
}

/// All but `work` counts finished games only.
#[derive(Clone, Copy, Debug, Default)]
pub struct SelfPlayStats {
    pub work: Work,
    pub games: u64,
    /// Positions that had a full search, and so a training target.
    pub targets: u64,
    pub wins: ByColor<u64>,
    pub draws: u64,
    pub resignations: u64,
    /// Games played out although a side wanted to resign.
    pub played_out: u64,
    /// Those of them that the side did not lose.
    pub false_resignations: u64,
    /// Those of the false ones that the limit on plies drew, perhaps short of a mate.
    pub cut_off: u64,
}

impl SelfPlayStats {
    fn count(
        &mut self,
        FinishedGame {
            record,
            would_resign,
        }: &FinishedGame,
    ) {
        let winner = record.result.and_then(KnownOutcome::winner);
        self.games += 1;
        self.targets += record.targets().count() as u64;
        match winner {
            Some(winner) => self.wins[winner] += 1,
            None => self.draws += 1,
        }
        self.resignations += u64::from(record.termination == Termination::Resignation);
        if let Some(side) = *would_resign {
            self.played_out += 1;
            self.false_resignations += u64::from(winner != Some(!side));
            self.cut_off += u64::from(record.termination == Termination::PlyLimit);
        }
    }
}

/// Plays games until all are finished or `stop` is set, and passes events to `on_event` on the
/// calling thread. Every finished game is passed on, even if the evaluator fails.
pub fn play(
    evaluator: &Evaluator,
    config: &SelfPlayConfig,
    stop: &AtomicBool,
    mut on_event: impl FnMut(SelfPlayEvent) -> anyhow::Result<()>,
) -> anyhow::Result<SelfPlayStats> {
    let player = Player {
        visits: config.visits,
        search: config.search,
        reuse_tree: false,
    };
    let setup = |number| {
        let index = config.index(number);
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(mix(config.seed, 0).wrapping_add(index));
        GameSetup {
            index,
            opening: config.openings.draw(&mut rng),
            players: [player; 2],
            white: 0,
            rng,
        }
    };
    let driver = GameDriver {
        config,
        is_match: false,
        setup: &setup,
    };
    let scheduler = BatchScheduler {
        evaluators: &[evaluator],
        workload: config.workload(),
        stop,
    };
    let mut stats = SelfPlayStats::default();
    let pass_on = |event| {
        on_event(match event {
            BatchEvent::Output(GameOutput::Move(summary, played)) => {
                SelfPlayEvent::Move { summary, played }
            }
            BatchEvent::Output(GameOutput::Game(finished)) => {
                stats.count(&finished);
                SelfPlayEvent::Game(finished.record)
            }
            BatchEvent::Progress(work) => SelfPlayEvent::Progress(SelfPlayStats { work, ..stats }),
        })?;
        Ok(ControlFlow::Continue(()))
    };
    let work = scheduler.run(|| driver.slot(), pass_on)?;
    Ok(SelfPlayStats { work, ..stats })
}
