//! Reads and writes PGN.

mod moves;
mod read;
pub mod tags;
mod tokens;
mod write;

#[cfg(test)]
pub mod tests;

use shakmaty::{Chess, KnownOutcome};

use super::Game;

pub use moves::{bare_move, first_move, read_move};
pub use read::{Fault, PgnEntry, entries, read_variation};
pub use write::{Annotated, numbered, sans, variation_words};

/// A game's tags and main line.
#[derive(Clone, Debug)]
pub struct PgnGame {
    /// Names and values, in the order written.
    pub tags: Vec<(String, String)>,
    pub game: Game,
    pub result: Option<KnownOutcome>,
}

impl PgnGame {
    pub fn tag(&self, name: &str) -> Option<&str> {
        tags::find(&self.tags, name)
    }
}

/// All that a game's text holds beside its tags and its main line.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Annotations {
    /// Escaped lines, as written.
    pub preamble: Vec<String>,
    /// For the start, and then for each move.
    pub notes: Vec<Notes>,
    /// The text from a move that cannot be played to the end, without the result.
    pub unread: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Notes {
    /// As written: `$1`, `!?`, `+-`.
    pub glyphs: Vec<String>,
    /// Without their braces.
    pub comments: Vec<String>,
    /// The words of each. A comment is one word, with its braces.
    pub variations: Vec<Vec<String>>,
}

impl Notes {
    /// Whether a glyph says how good the move is.
    pub fn has_judgement(&self) -> bool {
        let is_judgement = |glyph: &String| match glyph.strip_prefix('$') {
            Some(number) => matches!(number.parse(), Ok(1..=6)),
            None => glyph.starts_with(['!', '?']),
        };
        self.glyphs.iter().any(is_judgement)
    }
}

/// Whether text that begins so is PGN, and not a list of positions.
pub fn is_pgn(first_line: &str) -> bool {
    let line = first_line.trim_start();
    let first = line.split_whitespace().next().and_then(bare_move);
    line.starts_with(['[', '{', '%', ';'])
        || line.starts_with("1.")
        || first.is_some_and(|word| read_move(&Chess::default(), word).is_ok())
}
