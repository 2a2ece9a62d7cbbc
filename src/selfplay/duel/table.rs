//! One game of a match at a time.

use std::sync::Mutex;

use shakmaty::{ByColor, Color, KnownOutcome, Position};

use super::pairings::Pairings;
use super::{Player, Settings};
use crate::data::{GameRecord, Ply, Termination};
use crate::eval::Queue;
use crate::memory::OutOfMemory;
use crate::search::{MoveSummary, Round, Summary, Tree};
use crate::selfplay::hall::{MAX_ROUND, Room, Table};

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

pub struct Duel {
    pub settings: Settings,
    pub pairings: Mutex<Pairings>,
}

pub struct DuelTable {
    /// Empty at the start of each move, so that neither player gains from the other's search.
    tree: Tree,
    round: Round,
    number: u64,
    players: [Player; 2],
    opening_plies: usize,
    /// Each side's expected score by its own last search.
    hopes: ByColor<f32>,
}

impl Table for DuelTable {
    type Settings = Duel;
    type News = GameRecord;

    fn new(duel: &Duel) -> Result<DuelTable, OutOfMemory> {
        Ok(DuelTable {
            tree: Tree::new(duel.settings.like_self_play().tree_bytes())?,
            round: Round::default(),
            number: 0,
            players: duel.settings.players,
            opening_plies: 0,
            hopes: ByColor::default(),
        })
    }

    fn start_game(&mut self, number: u64, room: &mut Room<Self>) {
        let game = (room.settings.pairings.lock())
            .expect("drawing an opening does not panic")
            .opening((number / 2) as usize);
        self.number = number;
        self.players = room.settings.settings.players_of(number / 2);
        self.opening_plies = game.plies();
        self.hopes = ByColor::new_with(|_| 0.5);
        self.tree.clear();
        self.tree.set_position(&game);
        self.gather(room);
    }

    /// The player to move.
    fn judge(&self) -> usize {
        white_player(self.number) ^ usize::from(self.mover().is_black())
    }

    fn enqueue(&mut self, queue: &mut Queue) {
        self.tree.enqueue(&mut self.round, queue);
    }

    fn advance(&mut self, queue: &Queue, room: &mut Room<Self>) -> bool {
        let settings = &room.settings.settings;
        let before = self.tree.visits();
        self.tree.apply(&mut self.round, queue);
        room.work.visits += self.tree.visits() - before;
        if let Some(summary) = self.settled(&self.players[self.judge()]) {
            let (best, mover) = (&summary.moves[0], self.mover());
            self.hopes[mover] = (1.0 + best.values.q) / 2.0;
            self.tree.play(best.mv);
            room.work.positions += 1;
            if let Some((result, termination)) = self.adjudicate(settings) {
                room.news.push(self.record(result, termination));
                return false;
            }
        }
        self.gather(room);
        true
    }
}

impl DuelTable {
    fn mover(&self) -> Color {
        self.tree.game().position().turn()
    }

    fn gather(&mut self, room: &mut Room<Self>) {
        let Player { visits, search } = &self.players[self.judge()];
        let (round, selector) = (&mut self.round, &mut room.selector);
        self.tree
            .gather(round, selector, search, MAX_ROUND, (*visits).into());
    }

    /// The search's result, once the visits left could not give a rival enough to be chosen.
    fn settled(&self, player: &Player) -> Option<Summary> {
        let visits = self.tree.visits();
        let left = u64::from(player.visits).saturating_sub(visits);
        let share = f64::from(player.search.choice_share);
        if left > 0 && left as f64 >= share * visits as f64 {
            return None;
        }
        let summary = self.tree.bare_summary();
        let (best, rivals) = summary.playable().split_first()?;
        let is_out =
            |rival: &MoveSummary| ((rival.visits + left) as f64) < share * best.visits as f64;
        (left == 0 || rivals.iter().all(is_out)).then_some(summary)
    }

    fn adjudicate(&self, settings: &Settings) -> Option<(KnownOutcome, Termination)> {
        let game = self.tree.game();
        let has_lost = |side: &Color| {
            let hope = self.hopes[*side].max(1.0 - self.hopes[!*side]);
            hope.max(0.0) < settings.resign_below
        };
        if let Some(ending) = self.tree.ending() {
            Some((ending.outcome(game.position()), Termination::Rule))
        } else if let Some(loser) = Color::ALL.into_iter().find(has_lost) {
            Some((
                KnownOutcome::Decisive { winner: !loser },
                Termination::Resignation,
            ))
        } else if game.plies() - self.opening_plies >= settings.max_plies as usize {
            Some((KnownOutcome::Draw, Termination::PlyLimit))
        } else {
            None
        }
    }

    fn record(&self, result: KnownOutcome, termination: Termination) -> GameRecord {
        let game = self.tree.game();
        GameRecord {
            index: self.number,
            start: game.start().clone(),
            plies: game
                .moves()
                .map(|played| Ply {
                    played,
                    label: None,
                })
                .collect(),
            result: Some(result),
            termination,
        }
    }
}
