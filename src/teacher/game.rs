//! One game: how it opens, which moves it takes and when it ends.

use std::ops::{Range, RangeInclusive};

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use shakmaty::{Move, Position};

use super::config::{LabelConfig, TeacherSearch, boltzmann};
use super::session::Scored;
use crate::chess::{Game, Opening, mix};
use crate::data::{GameRecord, Label, Ply, Termination};
use crate::selfplay::play_at_random;

const RANDOM_PLIES_AFTER_BOOK: RangeInclusive<u32> = 0..=2;
const RANDOM_PLIES_WITHOUT_BOOK: RangeInclusive<u32> = 2..=6;
/// Each game draws the temperature at which it samples its moves. Scores are in centipawns.
const MOVE_TEMPERATURES: Range<f32> = 5.0..30.0;

// A short game stays where the result is open: the side that leads errs more often, and the game
// stops when it is lopsided or stuck.
const SHORT_RANDOM_SHARE: f64 = 0.02;
const LEADING_RANDOM_SHARE: f64 = 0.12;
const LEADING: i32 = 150;
const LOPSIDED: i32 = 500;
const LOPSIDED_PLIES: u32 = 6;
const STUCK_PLIES: u32 = 24;
const SHORT_MAX_PLIES: usize = 200;

// A game that is played out shows how to win, and how long that takes.
const PLAYED_OUT_RANDOM_SHARE: f64 = 0.01;
const DECIDED: i32 = 300;
const PLAYED_OUT_MAX_PLIES: usize = 450;

/// A game in progress. Its seed and index decide it, if the teacher is deterministic.
pub struct TeacherGame<'a> {
    config: &'a LabelConfig,
    rng: Xoshiro256PlusPlus,
    index: u64,
    pub search: TeacherSearch,
    pub board: Game,
    /// One for each move of the game.
    labels: Vec<Option<Label>>,
    temperature: f32,
    played_out: bool,
    /// How many of the last plies in a row were lopsided.
    lopsided: u32,
}

impl<'a> TeacherGame<'a> {
    pub fn new(
        config: &'a LabelConfig,
        book: &[Opening],
        seed: u64,
        index: u64,
    ) -> TeacherGame<'a> {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(mix(seed, 0).wrapping_add(index));
        let line = book
            .choose(&mut rng)
            .filter(|_| rng.random_bool(config.book_share));
        let (mut game, plies) = match line {
            Some(line) => (line.game(), RANDOM_PLIES_AFTER_BOOK),
            None => (Game::default(), RANDOM_PLIES_WITHOUT_BOOK),
        };
        play_at_random(&mut game, rng.random_range(plies), &mut rng);
        let search = config
            .searches
            .choose_weighted(&mut rng, |search| u32::from(search.weight));
        TeacherGame {
            config,
            index,
            search: *search.expect("a search has weight"),
            labels: vec![None; game.plies()],
            board: game,
            temperature: rng.random_range(MOVE_TEMPERATURES),
            played_out: rng.random_bool(config.played_out_share),
            lopsided: 0,
            rng,
        }
    }

    /// Plays a move, given the teacher's scores, best first. Returns whether the game goes on.
    pub fn advance(&mut self, scored: &[Scored]) -> bool {
        let (played, label) = match scored.first() {
            Some(&(_, top)) => {
                self.lopsided = if top.abs() > LOPSIDED {
                    self.lopsided + 1
                } else {
                    0
                };
                let played = self.choose(scored);
                (played, Some(self.config.label(scored, played)))
            }
            None => (self.random_move(), None),
        };
        self.board.push(played);
        self.labels.push(label);
        self.board.outcome().is_none() && !self.is_cut_off()
    }

    fn choose(&mut self, scored: &[Scored]) -> Move {
        let (best, top) = scored[0];
        let random_share = match self.played_out {
            true if top.abs() > DECIDED => return best,
            true => PLAYED_OUT_RANDOM_SHARE,
            false if top > LEADING => LEADING_RANDOM_SHARE,
            false => SHORT_RANDOM_SHARE,
        };
        if self.rng.random_bool(random_share) {
            return self.random_move();
        }
        let weight = |&(_, score): &Scored| boltzmann(score - top, self.temperature);
        scored
            .choose_weighted(&mut self.rng, weight)
            .map_or(best, |&(m, _)| m)
    }

    fn random_move(&mut self) -> Move {
        let legal = self.board.position().legal_moves();
        *legal.choose(&mut self.rng).expect("the game goes on")
    }

    fn is_cut_off(&self) -> bool {
        if self.played_out {
            return self.board.plies() >= PLAYED_OUT_MAX_PLIES;
        }
        self.lopsided >= LOPSIDED_PLIES
            || self.board.position().halfmoves() >= STUCK_PLIES
            || self.board.plies() >= SHORT_MAX_PLIES
    }

    /// The game so far. Only one that was played out ends by [`Termination::Rule`], which lets its
    /// length be a target.
    pub fn finish(self) -> GameRecord {
        let result = self.board.outcome();
        let plies = self.board.moves().zip(self.labels);
        GameRecord {
            index: self.index,
            start: self.board.start().clone(),
            plies: plies.map(|(played, label)| Ply { played, label }).collect(),
            result,
            termination: match result {
                Some(_) if self.played_out => Termination::Rule,
                _ => Termination::Other,
            },
        }
    }
}
