//! Gives each pair an opening of its own.
//!
//! The players are deterministic, so an opening that came twice would count the same two games
//! twice and make the error bars too narrow.

use std::collections::HashSet;

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;

use crate::chess::{Game, Opening};
use crate::selfplay::{Openings, play_at_random};

pub struct Pairings {
    openings: Openings,
    rng: Xoshiro256PlusPlus,
    /// The book's lines in the order of their use.
    order: Vec<usize>,
    drawn: Vec<Opening>,
    /// The keys of the positions that they lead to.
    used: HashSet<u64>,
}

impl Pairings {
    pub fn new(openings: Openings, seed: u64) -> Pairings {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let mut order: Vec<_> = (0..openings.book.len()).collect();
        order.shuffle(&mut rng);
        Pairings {
            openings,
            rng,
            order,
            drawn: Vec::new(),
            used: HashSet::new(),
        }
    }

    /// The same whichever pairs were asked for before.
    pub fn opening(&mut self, pair: usize) -> Game {
        while self.drawn.len() <= pair {
            let game = self.draw();
            self.drawn.push(Opening::new(&game));
        }
        self.drawn[pair].game()
    }

    fn draw(&mut self) -> Game {
        let mut game = match self.drawn.len().checked_rem(self.order.len()) {
            Some(place) => {
                let mut game = self.openings.book[self.order[place]].game();
                play_at_random(&mut game, self.openings.random_plies, &mut self.rng);
                game
            }
            None => self.openings.draw(&mut self.rng),
        };
        while !self.used.insert(game.current().key) && play_at_random(&mut game, 1, &mut self.rng) {
        }
        game
    }
}
