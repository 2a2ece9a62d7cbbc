//! Reads a file of games or positions, whichever it holds.

use std::io::{self, Read};
use std::path::Path;

use super::parse::{self, Castling};
use super::pgn::{self, Fault, PgnGame};
use super::text::{self, Line};

pub enum Entry {
    Pgn(Box<pgn::Entry>),
    /// As [`parse::game`] takes it, if it is sound.
    Position(Line),
}

impl Entry {
    /// The line where it begins, and its game; `None` for mere comments. `castling` applies to
    /// positions, since a game has a tag for that.
    pub fn game(self, castling: Castling) -> Option<Result<(usize, PgnGame), Fault>> {
        Some(match self {
            Entry::Pgn(entry) => entry.game?.map(|(pgn, _)| (entry.first_line, pgn)),
            Entry::Position(Line { number: line, text }) => match parse::game(&text, castling) {
                Ok(game) => {
                    let (tags, result) = (Vec::new(), None);
                    Ok((line, PgnGame { tags, game, result }))
                }
                Err(error) => Err(Fault {
                    line,
                    cause: error.to_string(),
                }),
            },
        })
    }
}

/// A failure to read is the last item.
pub struct Entries<'a> {
    pub is_pgn: bool,
    entries: Box<dyn Iterator<Item = io::Result<Entry>> + 'a>,
}

impl Iterator for Entries<'_> {
    type Item = io::Result<Entry>;

    fn next(&mut self) -> Option<io::Result<Entry>> {
        self.entries.next()
    }
}

/// The first line tells PGN from a list of positions, or else the file's name does. Nothing is read
/// before it is needed, so a program can ask through a pipe and wait.
pub fn entries<'a>(input: impl Read + 'a, name: &Path) -> io::Result<Entries<'a>> {
    let is_filler = |line: &io::Result<Line>| line.as_ref().is_ok_and(Line::is_blank_or_comment);
    let mut lines = text::lines(input).skip_while(is_filler);
    let first = lines.next().transpose()?;
    let is_named_pgn = (name.extension()).is_some_and(|end| end.eq_ignore_ascii_case("pgn"));
    let is_pgn = first.as_ref().is_some_and(|Line { text, .. }| {
        pgn::is_pgn(text) || is_named_pgn && parse::game(text, Castling::Detect).is_err()
    });
    let lines = first.map(Ok).into_iter().chain(lines);
    let entries: Box<dyn Iterator<Item = _>> = if is_pgn {
        Box::new(pgn::entries(lines).map(|entry| Ok(Entry::Pgn(entry?.into()))))
    } else {
        let lines = lines.filter(move |line| !is_filler(line));
        Box::new(lines.map(|line| line.map(Entry::Position)))
    };
    Ok(Entries { is_pgn, entries })
}
