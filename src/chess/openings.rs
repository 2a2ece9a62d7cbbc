//! Reads a book of openings.

use std::io::{self, Read};

use shakmaty::{Chess, Move};

use super::parse::{self, Castling};
use super::pgn::{self, PgnError};
use super::{Game, text};

/// A book line. It is far smaller than a [`Game`], as books have millions.
#[derive(Clone, Debug)]
pub struct Opening {
    start: Chess,
    moves: Box<[Move]>,
}

impl Opening {
    pub fn new(game: &Game) -> Opening {
        Opening {
            start: game.frames()[0].position.clone(),
            moves: game.moves().collect(),
        }
    }

    pub fn game(&self) -> Game {
        Game::from_moves(self.start.clone(), self.moves.iter().copied())
    }
}

/// Reads PGN, or positions one a line as [`parse::game`] takes them; the content tells which.
/// An entry that cannot be read is an error that names its line, and so is an empty book.
pub fn read_openings(input: impl Read) -> io::Result<Vec<Opening>> {
    let invalid = |message: String| io::Error::new(io::ErrorKind::InvalidData, message);
    let is_filler =
        |line: &io::Result<text::Line>| line.as_ref().is_ok_and(text::Line::is_blank_or_comment);
    let mut lines = text::lines(input).skip_while(is_filler).peekable();
    let openings: io::Result<Vec<_>> = match lines.peek() {
        Some(Ok(line)) if pgn::is_pgn(&line.text) => pgn::read(lines)
            .map(|entry| match entry {
                Ok((_, pgn)) => Ok(Opening::new(&pgn.game)),
                Err(PgnError::Io(error)) => Err(error),
                Err(error) => Err(invalid(error.to_string())),
            })
            .collect(),
        _ => lines
            .filter(|line| !is_filler(line))
            .map(|line| {
                let line = line?;
                let game = parse::game(&line.text, Castling::Detect);
                game.map(|game| Opening::new(&game))
                    .map_err(|error| invalid(format!("line {}: {error}", line.number)))
            })
            .collect(),
    };
    match openings {
        Ok(openings) if openings.is_empty() => Err(invalid("the book is empty".into())),
        openings => openings,
    }
}
