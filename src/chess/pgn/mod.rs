//! Reads and writes PGN.

mod read;
mod tokens;
mod write;

#[cfg(test)]
mod tests;

use shakmaty::KnownOutcome;

use super::Game;

pub use read::{PgnError, read};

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
        let tag = self
            .tags
            .iter()
            .find(|(other, _)| other.eq_ignore_ascii_case(name));
        tag.map(|(_, value)| value.as_str())
    }
}

/// Whether text that begins so is PGN, and not a list of positions.
pub fn is_pgn(first_line: &str) -> bool {
    let line = first_line.trim_start();
    line.starts_with(['[', '{', '%', ';']) || line.starts_with("1.")
}
