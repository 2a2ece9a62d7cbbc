//! One game or position of a file, ready for analysis.

use std::iter;
use std::ops::Range;
use std::sync::Arc;

use shakmaty::fen::Fen;
use shakmaty::{EnPassantMode, Position};

use super::Finding;
use super::variations::{self, Variation};
use crate::chess::epd::Test;
use crate::chess::parse::{self, Castling};
use crate::chess::pgn::{Annotations, Fault, PgnGame};
use crate::chess::{Entry, Game};

pub struct Subject {
    /// The file, or the member of an archive.
    pub file: Arc<str>,
    /// In the file.
    pub first_line: usize,
    pub last_line: usize,
    /// As the file has it.
    pub text: String,
    pub is_pgn: bool,
    pub content: Content,
}

pub enum Content {
    Game(Box<Study>),
    Broken(Fault),
    /// Comments after the last game.
    Remarks,
}

pub struct Study {
    pub pgn: PgnGame,
    pub annotations: Annotations,
    pub variations: Vec<Variation>,
    /// Why the moves end early, or the result is in doubt.
    pub warning: Option<Fault>,
    /// For a line of a list of positions.
    pub test: Option<Test>,
}

impl Subject {
    pub fn new(file: Arc<str>, entry: Entry) -> Subject {
        match entry {
            Entry::Pgn(entry) => Subject {
                file,
                first_line: entry.first_line,
                last_line: entry.last_line,
                text: entry.text,
                is_pgn: true,
                content: match entry.game {
                    Some(Ok((pgn, annotations))) => Content::Game(Box::new(Study {
                        variations: variations::read(&pgn.game, &annotations),
                        warning: entry.flaws.bad_move.or(entry.flaws.result),
                        pgn,
                        annotations,
                        test: None,
                    })),
                    Some(Err(fault)) => Content::Broken(fault),
                    None => Content::Remarks,
                },
            },
            Entry::Position(line) => Subject {
                file,
                first_line: line.number,
                last_line: line.number,
                content: match Study::of_position(&line.text) {
                    Ok(study) => Content::Game(Box::new(study)),
                    Err(cause) => Content::Broken(Fault {
                        line: line.number,
                        cause,
                    }),
                },
                text: line.text,
                is_pgn: false,
            },
        }
    }

    pub fn study(&self) -> Option<&Study> {
        match &self.content {
            Content::Game(study) => Some(study),
            Content::Broken(_) | Content::Remarks => None,
        }
    }
}

impl Study {
    fn of_position(text: &str) -> Result<Study, String> {
        let game = parse::game(text, Castling::Detect).map_err(|error| error.to_string())?;
        let test = Test::read(text, game.position())?;
        let fen = Fen::from_position(game.start(), EnPassantMode::Legal);
        let tags = [
            ("Event", test.id.clone().unwrap_or("?".into())),
            ("Result", "*".into()),
            ("SetUp", "1".into()),
            ("FEN", fen.to_string()),
        ];
        Ok(Study {
            annotations: Annotations::default(),
            pgn: PgnGame {
                tags: tags.map(|(name, value)| (name.into(), value)).into(),
                game,
                result: None,
            },
            variations: Vec::new(),
            warning: None,
            test: Some(test),
        })
    }

    pub fn game(&self) -> &Game {
        &self.pgn.game
    }

    /// The main line, and then the variations.
    pub fn lines(&self) -> impl Iterator<Item = Line<'_>> {
        let main = Line {
            game: self.game(),
            start: 0,
            annotations: &self.annotations,
        };
        iter::once(main).chain(self.variations.iter().map(|it| Line {
            game: &it.game,
            start: it.start,
            annotations: &it.annotations,
        }))
    }
}

/// The moves of `game` after the first `start`.
#[derive(Clone, Copy)]
pub struct Line<'a> {
    pub game: &'a Game,
    pub start: usize,
    pub annotations: &'a Annotations,
}

impl Line<'_> {
    /// The last position's finding, if the rules give it. A position on its own is searched even
    /// if a draw could be claimed in it.
    pub(super) fn ending(self) -> Option<Finding> {
        let legal = self.game.position().legal_moves();
        let ending = self.game.ending(&legal)?;
        (legal.is_empty() || self.game.plies() > 0).then(|| Finding::at_end(ending))
    }

    /// The plies after which the position needs a search.
    pub(super) fn searched_plies(self) -> Range<usize> {
        self.start..self.game.plies() + usize::from(self.ending().is_none())
    }
}
