//! The lines of an opening book.

use shakmaty::{Chess, Move};

use super::Game;

/// A book line. It is far smaller than a [`Game`], as books have millions.
#[derive(Clone, Debug)]
pub struct Opening {
    start: Chess,
    moves: Box<[Move]>,
}

impl Opening {
    pub fn new(game: &Game) -> Opening {
        Opening {
            start: game.start().clone(),
            moves: game.moves().collect(),
        }
    }

    pub fn game(&self) -> Game {
        Game::from_moves(self.start.clone(), self.moves.iter().copied())
    }
}

/// The games or positions of a sound text.
#[cfg(test)]
pub fn read_openings(text: &[u8]) -> Vec<Opening> {
    let entries = super::entries(text, "", None).unwrap();
    let games = entries.filter_map(|entry| entry.unwrap().game(super::parse::Castling::Detect));
    games
        .map(|game| Opening::new(&game.unwrap().1.game))
        .collect()
}
