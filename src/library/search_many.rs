//! Searches many positions side by side, so that they share the network's batches.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use shakmaty::{Color, Position};

use super::results::lines;
use super::{Error, Line, Network};
use crate::chess::Game;
use crate::engine::Options;
use crate::eval::{EvalParams, Evaluator};
use crate::schedule::{BatchEvent, BatchScheduler, Slot, Workload};
use crate::search::{Query, SearchParams, Searcher};

impl Network {
    /// Gives each position a search of `visits` from an empty tree, and returns its best line, or up
    /// to `MultiPV` lines, best first. A position without a legal move has none.
    ///
    /// # Errors
    ///
    /// If a position cannot be read, which is named by its index, the device fails, or another
    /// thread sets `stop`.
    pub fn search_many(
        &self,
        positions: impl IntoIterator<Item: AsRef<str>>,
        visits: u64,
        stop: &AtomicBool,
    ) -> Result<Vec<Vec<Line>>, Error> {
        let games = self.read_all(positions, 0)?;
        let mut found = vec![Vec::new(); games.len()];
        let mut jobs = Vec::from_iter(games.into_iter().enumerate());
        jobs.retain(|(_, game)| !game.position().legal_moves().is_empty());
        let visits = visits.max(1);
        let params = params_for(&self.options, Color::White);
        let query = Query {
            multi_pv: self.options.lines,
            tablebases: self.tablebases(),
            ..Query::new(params, visits)
        };

        let backend = &self.opened.backend;
        let workload = Workload::new(jobs.len() as u64, visits, &params, self.opened.threads);
        let cache_bytes = workload.cache_bytes(backend.hints());
        let evaluator = Evaluator::new(backend.clone(), self.opened.network.format, cache_bytes)
            .map_err(Error::of)?;
        let tree_bytes = workload.tree_bytes(backend.hints());
        let new_slot = || {
            Ok(PositionSlot {
                jobs: &jobs,
                query: &query,
                options: &self.options,
                searcher: Searcher::new(tree_bytes)?,
                index: 0,
            })
        };
        let scheduler = BatchScheduler {
            evaluators: &[&evaluator],
            workload,
            stop,
        };
        let outcome = scheduler.run(new_slot, |event| {
            if let BatchEvent::Output((index, lines)) = event {
                found[index] = lines;
            }
            Ok(ControlFlow::Continue(()))
        });
        outcome.map_err(Error::of)?;
        if stop.load(Relaxed) {
            return Err(Error("the searches were stopped".into()));
        }
        Ok(found)
    }
}

/// Those of a search with `turn` to move, whom contempt may favour.
fn params_for(options: &Options, turn: Color) -> SearchParams {
    let mut params = options.params_for(Some(turn));
    // No result may depend on what another search has left in the cache.
    params.eval.cache_history = EvalParams::FULL_HISTORY;
    params
}

struct PositionSlot<'a> {
    /// The positions to search, each with its index in the caller's list.
    jobs: &'a [(usize, Game)],
    query: &'a Query,
    options: &'a Options,
    searcher: Searcher,
    /// Of the position in hand.
    index: usize,
}

impl Slot for PositionSlot<'_> {
    type Output = (usize, Vec<Line>);

    fn begin(&mut self, job: u64) {
        let (index, game) = &self.jobs[job as usize];
        self.index = *index;
        let query = Query {
            params: params_for(self.options, game.position().turn()),
            ..self.query.clone()
        };
        self.searcher.start(&game.played_on(), query);
    }

    fn searcher(&mut self) -> &mut Searcher {
        &mut self.searcher
    }

    fn advance(&mut self, outputs: &mut Vec<Self::Output>) -> bool {
        let mut summary = self.searcher.result(self.options.lines);
        let position = self.searcher.game().position();
        let contempt = self.searcher.params().contempt;
        self.options
            .contempt
            .present(&mut summary, contempt, position);
        let lines = lines(&summary, self.searcher.game(), self.options);
        outputs.push((self.index, lines));
        false
    }
}
