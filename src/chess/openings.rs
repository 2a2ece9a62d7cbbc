//! Reads a book of openings.

use std::io::{self, Read};
use std::path::Path;

use shakmaty::{Chess, Move};

use super::parse::Castling;
use super::pgn::Fault;
use super::{Game, entries};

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

/// Reads games or positions. An entry that is broken goes to `on_fault`, and is left out.
pub fn read_openings(
    input: impl Read,
    name: &Path,
    mut on_fault: impl FnMut(Fault),
) -> io::Result<Vec<Opening>> {
    let mut openings = Vec::new();
    for entry in entries(input, name)? {
        match entry?.game(Castling::Detect) {
            Some(Ok((_, pgn))) => openings.push(Opening::new(&pgn.game)),
            Some(Err(fault)) => on_fault(fault),
            None => {}
        }
    }
    Ok(openings)
}
