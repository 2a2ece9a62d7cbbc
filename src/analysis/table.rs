//! One search at a time, advanced round by round.

use std::marker::PhantomData;
use std::time::{Duration, Instant};

use shakmaty::Position;

use super::{Effort, Finding};
use crate::chess::Game;
use crate::eval::{EvalParams, Queue};
use crate::memory::OutOfMemory;
use crate::search::{Round, SearchParams, Tree};
use crate::selfplay::{MAX_ROUND, Room, Table};

/// A position to search: the one after so many plies of a game.
pub struct Job<'a> {
    pub game: &'a Game,
    pub ply: usize,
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
    /// The game so far, without the part on which neither the network nor the draw rules depend.
    pub fn history(&self) -> Game {
        let oldest_seen = self.ply.saturating_sub(EvalParams::FULL_HISTORY.into());
        let reversible = self.game.frames()[oldest_seen].position.halfmoves() as usize;
        let first = oldest_seen.saturating_sub(reversible);
        self.game.part(first..=self.ply)
    }
}

pub struct SearchTable<'a> {
    tree: Tree,
    round: Round,
    number: usize,
    deadline: Option<Instant>,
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
            agenda: PhantomData,
        })
    }

    fn start_game(&mut self, number: u64, room: &mut Room<Self>) {
        let agenda = room.settings;
        self.number = number as usize;
        self.deadline = match agenda.effort {
            Effort::Time(time) => Some(Instant::now() + agenda.time_for(self.number, time)),
            Effort::Visits(_) => None,
        };
        // Nothing may be left of the last search, or results would depend on who did which.
        self.tree.set_position(&agenda.jobs[self.number].history());
        self.tree.clear();
        self.gather(room);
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
        let Job { game, ply } = room.settings.jobs[self.number];
        let played = game.frames().get(ply + 1).and_then(|next| next.last_move);
        let finding = Finding::new(&self.tree.summary(1), played);
        room.work.positions += 1;
        room.news.push((self.number, finding));
        false
    }
}

impl SearchTable<'_> {
    fn gather(&mut self, room: &mut Room<Self>) {
        let Agenda { search, effort, .. } = room.settings;
        let (round, selector) = (&mut self.round, &mut room.selector);
        (self.tree).gather(round, selector, search, MAX_ROUND, effort.visits());
    }
}
