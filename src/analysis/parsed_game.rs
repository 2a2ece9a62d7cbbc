//! A game with its annotations and variations, or a test position.

use std::iter;

use shakmaty::Position;

use super::variations::{self, Variation};
use crate::chess::epd::Test;
use crate::chess::parse::{self, Castling};
use crate::chess::pgn::{Annotations, Fault, Notes, PgnGame};
use crate::chess::{Ending, Game, to_fen};

pub struct ParsedGame {
    pub pgn: PgnGame,
    pub annotations: Annotations,
    pub variations: Vec<Variation>,
    /// Why the moves end early, or the result is in doubt.
    pub warning: Option<Fault>,
    /// For a line of a list of positions.
    pub test: Option<Test>,
}

impl ParsedGame {
    pub fn new(pgn: PgnGame, annotations: Annotations, warning: Option<Fault>) -> ParsedGame {
        ParsedGame {
            variations: variations::read(&pgn.game, &annotations),
            pgn,
            annotations,
            warning,
            test: None,
        }
    }

    /// Reads a line of EPD or FEN.
    pub fn of_position(text: &str) -> Result<ParsedGame, String> {
        let game = parse::game(text, Castling::Detect).map_err(|error| error.to_string())?;
        let test = Test::read(text, game.position())?;
        let tags = [
            ("Event", test.id.clone().unwrap_or("?".into())),
            ("Result", "*".into()),
            ("SetUp", "1".into()),
            ("FEN", to_fen(game.start())),
        ];
        let pgn = PgnGame {
            tags: tags.map(|(name, value)| (name.into(), value)).into(),
            game,
            result: None,
        };
        Ok(ParsedGame {
            test: Some(test),
            ..ParsedGame::new(pgn, Annotations::default(), None)
        })
    }

    pub fn game(&self) -> &Game {
        &self.pgn.game
    }

    /// The main line, and then the variations.
    pub fn lines(&self) -> impl Iterator<Item = GameLine<'_>> {
        let main = GameLine {
            game: self.game(),
            start: 0,
            annotations: &self.annotations,
        };
        iter::once(main).chain(self.variations.iter().map(|it| GameLine {
            game: &it.game,
            start: it.start,
            annotations: &it.annotations,
        }))
    }
}

/// The main line or a variation: the moves of `game` after the first `start`.
#[derive(Clone, Copy)]
pub struct GameLine<'a> {
    pub game: &'a Game,
    pub start: usize,
    pub annotations: &'a Annotations,
}

impl<'a> GameLine<'a> {
    /// How the rules end the line, if they do. A position on its own is searched even if a draw
    /// could be claimed in it.
    pub fn ending(self) -> Option<Ending> {
        let legal = self.game.position().legal_moves();
        let ending = self.game.ending(&legal)?;
        (legal.is_empty() || self.game.plies() > 0).then_some(ending)
    }

    /// What the author has written after `ply` moves.
    pub fn notes(self, ply: usize) -> &'a Notes {
        static NONE: Notes = Notes {
            glyphs: Vec::new(),
            comments: Vec::new(),
            variations: Vec::new(),
        };
        self.annotations.notes.get(ply).unwrap_or(&NONE)
    }
}
