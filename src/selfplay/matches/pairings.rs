//! Gives each pair an opening of its own.
//!
//! The players are deterministic, so an opening that came twice would count the same two games
//! twice and make the error bars too narrow.

use std::collections::HashSet;

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use shakmaty::{CastlingMode, Color, Setup, Square};

use super::{MatchConfig, white_player};
use crate::chess::{Game, Opening, mix};
use crate::selfplay::{Openings, play_at_random};

/// The openings of a match's games. At odds the two games of a pair cannot share one.
pub struct MatchOpenings(Vec<Pairings>);

impl MatchOpenings {
    pub fn new(config: &MatchConfig) -> MatchOpenings {
        let Some(square) = config.odds else {
            return MatchOpenings(vec![Pairings::new(config.openings.clone(), config.seed)]);
        };
        let at_odds = |game: u64| {
            let giver = Color::from_white(white_player(game) == 0);
            let start = start_without(giver.fold_wb(square, square.flip_vertical()));
            let openings = Openings {
                book: [Opening::new(&start)].into(),
                ..config.openings
            };
            Pairings::new(openings, mix(config.seed, game))
        };
        MatchOpenings(vec![at_odds(0), at_odds(1)])
    }

    pub fn of_game(&mut self, game: u64) -> Game {
        let index = game as usize % self.0.len();
        self.0[index].opening((game / 2) as usize)
    }
}

fn start_without(square: Square) -> Game {
    let mut setup = Setup::initial();
    setup.board.discard_piece_at(square);
    setup.castling_rights.discard(square);
    let position = setup.position(CastlingMode::Standard);
    Game::new(position.expect("the piece is no king"))
}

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
