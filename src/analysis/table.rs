//! One search at a time, for the batch scheduler.

use std::time::{Duration, Instant};

use shakmaty::{Move, Position};

use super::{Effort, Finding};
use crate::chess::Game;
use crate::eval::EvalParams;
use crate::memory::OutOfMemory;
use crate::schedule::Slot;
use crate::search::{Query, SearchParams, Searcher};

/// A position to search: the one after so many plies of a game.
pub struct Job<'a> {
    pub game: &'a Game,
    pub ply: usize,
    /// Whether to find the best move other than the one played, and to search the position after
    /// it too, so that both moves are judged alike.
    pub seeks_alternative: bool,
}

pub struct Agenda<'a> {
    pub jobs: Vec<Job<'a>>,
    pub effort: Effort,
    pub search: SearchParams,
    pub tables: usize,
    pub tree_bytes: usize,
}

impl Agenda<'_> {
    /// Searches that run side by side last as much longer, so each gets the machine's whole `time`.
    fn time_for(&self, number: usize, time: Duration) -> Duration {
        let wave_start = number - number % self.tables;
        time * self.tables.min(self.jobs.len() - wave_start) as u32
    }
}

impl Job<'_> {
    fn played(&self) -> Option<Move> {
        self.game.frames().get(self.ply + 1)?.last_move
    }
}

/// The game up to `ply`, without the part on which neither the network nor the draw rules depend.
pub fn history(game: &Game, ply: usize) -> Game {
    let oldest_seen = ply.saturating_sub(EvalParams::FULL_HISTORY.into());
    let reversible = game.frames()[oldest_seen].position.halfmoves() as usize;
    game.part(oldest_seen.saturating_sub(reversible)..=ply)
}

pub struct SearchTable<'a> {
    agenda: &'a Agenda<'a>,
    searcher: Searcher,
    number: usize,
    /// What the first search of an alternative has found, while the second runs.
    alternative: Option<Finding>,
}

impl<'a> SearchTable<'a> {
    pub fn new(agenda: &'a Agenda) -> Result<Self, OutOfMemory> {
        Ok(SearchTable {
            agenda,
            searcher: Searcher::new(agenda.tree_bytes)?,
            number: 0,
            alternative: None,
        })
    }

    fn start_search(&mut self, game: &Game, excluded: Option<Move>) {
        let agenda = self.agenda;
        let moves = game.position().legal_moves().into_iter();
        let query = Query {
            root_moves: moves.filter(|&m| Some(m) != excluded).collect(),
            deadline: match agenda.effort {
                Effort::Time(time) => Some(Instant::now() + agenda.time_for(self.number, time)),
                Effort::Visits(_) => None,
            },
            ..Query::new(agenda.search, agenda.effort.visits())
        };
        self.searcher.start(game, query);
    }
}

impl Slot for SearchTable<'_> {
    /// With the job's number.
    type Output = (usize, Finding);

    fn begin(&mut self, number: u64) {
        self.number = number as usize;
        self.alternative = None;
        let job = &self.agenda.jobs[self.number];
        self.start_search(
            &history(job.game, job.ply),
            job.played().filter(|_| job.seeks_alternative),
        );
    }

    fn searcher(&mut self) -> &mut Searcher {
        &mut self.searcher
    }

    fn advance(&mut self, outputs: &mut Vec<Self::Output>) -> bool {
        let job = &self.agenda.jobs[self.number];
        let summary = self.searcher.result(1);
        let mut finding = Finding::new(
            &summary,
            job.played().filter(|_| self.alternative.is_none()),
        );
        if let Some(first) = self.alternative.take() {
            finding = first.deepen(finding);
        } else if job.seeks_alternative {
            let mut game = self.searcher.game().clone();
            game.push(summary.moves[0].mv);
            let Some(ending) = game.ending(&game.position().legal_moves()) else {
                self.alternative = Some(finding);
                self.start_search(&game, None);
                return true;
            };
            finding = finding.deepen(Finding::at_end(ending));
        }
        outputs.push((self.number, finding));
        false
    }
}
