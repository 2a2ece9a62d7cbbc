//! One search at a time, advanced round by round.

use std::marker::PhantomData;
use std::time::{Duration, Instant};

use shakmaty::{Move, Position};

use super::{Effort, Finding};
use crate::chess::{Game, solved};
use crate::eval::{EvalParams, Queue};
use crate::memory::OutOfMemory;
use crate::search::{Round, SearchParams, Tree};
use crate::selfplay::{MAX_ROUND, Room, Table};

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
    tree: Tree,
    round: Round,
    number: usize,
    deadline: Option<Instant>,
    /// What the first search of an alternative has found, while the second runs.
    alternative: Option<Finding>,
    agenda: PhantomData<Agenda<'a>>,
}

impl<'a> Table for SearchTable<'a> {
    type Settings = Agenda<'a>;
    /// With the job's number.
    type News = (usize, Finding);

    fn new(agenda: &Agenda) -> Result<Self, OutOfMemory> {
        Ok(SearchTable {
            tree: Tree::new(agenda.tree_bytes)?,
            round: Round::default(),
            number: 0,
            deadline: None,
            alternative: None,
            agenda: PhantomData,
        })
    }

    fn start_game(&mut self, number: u64, room: &mut Room<Self>) {
        self.number = number as usize;
        let job = &room.settings.jobs[self.number];
        // Nothing may be left of the last search, or results would depend on who did which.
        self.tree.set_position(&history(job.game, job.ply));
        self.tree.clear();
        self.alternative = None;
        if job.seeks_alternative {
            self.tree.restrict(&self.moves_but(job.played()));
        }
        self.start_search(room);
    }

    fn enqueue(&mut self, queue: &mut Queue) {
        self.tree.enqueue(&mut self.round, queue);
    }

    fn advance(&mut self, queue: &Queue, room: &mut Room<Self>) -> bool {
        let before = self.tree.visits();
        self.tree.apply(&mut self.round, queue);
        room.work.visits += self.tree.visits() - before;
        let is_late = self.deadline.is_some_and(|end| Instant::now() >= end);
        if !is_late && self.tree.visits() < room.settings.effort.visits() {
            self.gather(room);
            return true;
        }
        room.work.positions += 1;
        let job = &room.settings.jobs[self.number];
        let played = job.played().filter(|_| self.alternative.is_none());
        let mut summary = self.tree.summary(1);
        if solved::attacker(self.tree.game().position()).is_some() {
            summary = self.tree.summary(usize::MAX);
            let moves = self.moves_but(played.filter(|_| job.seeks_alternative));
            summary.apply_solved(&solved::judge(self.tree.game(), &moves));
        }
        let mut finding = Finding::new(&summary, played);
        if let Some(first) = self.alternative.take() {
            finding = first.deepen(finding);
        } else if job.seeks_alternative {
            self.tree.play(summary.moves[0].mv);
            let Some(ending) = self.tree.ending() else {
                self.alternative = Some(finding);
                self.start_search(room);
                return true;
            };
            finding = finding.deepen(Finding::at_end(ending));
        }
        room.news.push((self.number, finding));
        false
    }
}

impl SearchTable<'_> {
    fn moves_but(&self, excluded: Option<Move>) -> Vec<Move> {
        let moves = self.tree.game().position().legal_moves().into_iter();
        moves.filter(|&m| Some(m) != excluded).collect()
    }

    fn start_search(&mut self, room: &mut Room<Self>) {
        let agenda = room.settings;
        self.deadline = match agenda.effort {
            Effort::Time(time) => Some(Instant::now() + agenda.time_for(self.number, time)),
            Effort::Visits(_) => None,
        };
        self.gather(room);
    }

    fn gather(&mut self, room: &mut Room<Self>) {
        let Agenda { search, effort, .. } = room.settings;
        let (round, selector) = (&mut self.round, &mut room.selector);
        (self.tree).gather(round, selector, search, MAX_ROUND, effort.visits());
    }
}
