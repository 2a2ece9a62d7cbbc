//! Runs a list of independent searches, as many at once as the device needs.

use std::ops::ControlFlow;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use anyhow::Result;
use shakmaty::{Move, Position};

use super::result::{CandidateMove, PositionResult};
use super::variations::history;
use super::{Budget, ReviewConfig};
use crate::chess::Game;
use crate::eval::Evaluator;
use crate::schedule::{BatchEvent, BatchScheduler, Slot, Work, Workload};
use crate::search::{Query, Searcher, Summary};

/// The position after `ply` moves of `game`.
pub struct SearchJob<'a> {
    pub game: &'a Game,
    pub ply: usize,
    /// The moves that the game and its variations make there.
    pub game_moves: Vec<Move>,
    /// A second search leaves the game's moves out, and its result has all the others.
    pub is_second: bool,
}

impl SearchJob<'_> {
    fn root_moves(&self) -> Vec<Move> {
        let legal = self.game.frames()[self.ply].position.legal_moves();
        let is_searched = |mv: &Move| !self.is_second || !self.game_moves.contains(mv);
        legal.into_iter().filter(is_searched).collect()
    }

    /// A first search keeps the game's moves, and as many others as `candidates`.
    fn result(&self, summary: &Summary, candidates: usize) -> PositionResult {
        let mut others = 0;
        let kept = summary.moves.iter().chain(&summary.excluded).filter(|it| {
            let is_in_game = self.game_moves.contains(&it.mv);
            others += usize::from(!is_in_game);
            self.is_second || is_in_game || others <= candidates
        });
        PositionResult::new(summary.visits, kept.map(CandidateMove::new).collect())
    }
}

/// Gives each job the `budget`, until all are done or `stop` is set. A result comes with its job's
/// index.
pub fn search_all(
    jobs: &[SearchJob],
    budget: Budget,
    config: &ReviewConfig,
    evaluator: &Evaluator,
    stop: &AtomicBool,
    mut on_event: impl FnMut(BatchEvent<(usize, PositionResult)>) -> Result<()>,
) -> Result<Work> {
    let workload = Workload::new(
        jobs.len() as u64,
        budget.visits(),
        &config.search,
        config.threads,
    );
    let hints = evaluator.backend().hints();
    let new_slot = || {
        Ok(SearchSlot {
            jobs,
            budget,
            config,
            slots: workload.plan(hints).slots,
            searcher: Searcher::new(workload.tree_bytes(hints))?,
            index: 0,
        })
    };
    let scheduler = BatchScheduler {
        evaluators: &[evaluator],
        workload,
        stop,
    };
    scheduler.run(new_slot, |event| on_event(event).map(ControlFlow::Continue))
}

/// Does one job after another, each from an empty tree, so that no result depends on which slot
/// has done what before.
struct SearchSlot<'a> {
    jobs: &'a [SearchJob<'a>],
    budget: Budget,
    config: &'a ReviewConfig,
    /// How many searches run at once.
    slots: usize,
    searcher: Searcher,
    /// Of the job in hand.
    index: usize,
}

impl SearchSlot<'_> {
    /// Searches that run side by side share the machine, so each lasts `time` for every one of them.
    fn deadline(&self, time: Duration) -> Instant {
        let wave_start = self.index - self.index % self.slots;
        Instant::now() + time * self.slots.min(self.jobs.len() - wave_start) as u32
    }
}

impl Slot for SearchSlot<'_> {
    type Output = (usize, PositionResult);

    fn begin(&mut self, index: u64) {
        self.index = index as usize;
        let job = &self.jobs[self.index];
        let query = Query {
            root_moves: job.root_moves(),
            multi_pv: self.config.multipv,
            tablebases: self.config.tablebases.clone(),
            deadline: match self.budget {
                Budget::Time(time) => Some(self.deadline(time)),
                Budget::Visits(_) => None,
            },
            ..Query::new(self.config.search, self.budget.visits())
        };
        self.searcher.start(&history(job.game, job.ply), query);
    }

    fn searcher(&mut self) -> &mut Searcher {
        &mut self.searcher
    }

    fn advance(&mut self, outputs: &mut Vec<Self::Output>) -> bool {
        let candidates = self.config.candidates();
        let summary = self.searcher.result(candidates + 1);
        outputs.push((
            self.index,
            self.jobs[self.index].result(&summary, candidates),
        ));
        false
    }
}
