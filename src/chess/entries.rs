//! Reads a file of games or positions, whichever it holds.

use std::io::{self, Read};

use encoding_rs::Encoding;

use super::parse::{self, Castling};
use super::pgn::{self, Fault, Notes, PgnGame};
use crate::util::text::{self, TextLine};
use crate::util::unpack;

/// The most lines of prose that may stand above the first game.
const MAX_TITLE_LINES: usize = 20;

pub enum Entry {
    Pgn(Box<pgn::PgnEntry>),
    /// As [`parse::game`] takes it, if it is sound.
    Position(TextLine),
}

impl Entry {
    /// The line where it begins, and its game; `None` for mere comments. `castling` applies to
    /// positions, since a game has a tag for that.
    pub fn game(self, castling: Castling) -> Option<Result<(usize, PgnGame), Fault>> {
        Some(match self {
            Entry::Pgn(entry) => {
                let line = entry.first_line;
                entry.legal_game()?.map(|pgn| (line, pgn))
            }
            Entry::Position(TextLine { number: line, text }) => {
                match parse::game(&text, castling) {
                    Ok(game) => {
                        let tags = Vec::new();
                        let result = None;
                        Ok((line, PgnGame { tags, game, result }))
                    }
                    Err(error) => Err(Fault {
                        line,
                        cause: error.to_string(),
                    }),
                }
            }
        })
    }

    /// Takes out a game's comments and variations: those of the start, and then of each move.
    pub fn take_notes(&mut self) -> Vec<Notes> {
        match self {
            Entry::Pgn(entry) => match &mut entry.game {
                Some(Ok((_, annotations))) => std::mem::take(&mut annotations.notes),
                _ => Vec::new(),
            },
            Entry::Position(_) => Vec::new(),
        }
    }

    /// As [`Entry::game`], for a use that relies on the result.
    pub fn game_with_result(self, castling: Castling) -> Option<Result<(usize, PgnGame), Fault>> {
        let flaw = match &self {
            Entry::Pgn(entry) => entry.flaws.result.clone(),
            Entry::Position(_) => None,
        };
        let game = self.game(castling)?;
        Some(game.and_then(|game| flaw.map_or(Ok(game), Err)))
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

/// Whether the name is that of games or positions, compressed or not.
pub fn has_text_name(name: &str) -> bool {
    ["pgn", "epd", "fen"].contains(&&*unpack::extension(name))
}

/// Whether the line is meant as a position, sound or not.
fn is_like_position(line: &str) -> bool {
    let mut words = line.split_whitespace();
    words.any(|word| word == "startpos" || word.matches('/').count() > 2)
}

/// The first line after any title tells PGN from a list of positions, or else the file's name
/// does. Nothing is read before it is needed, so a program can ask through a pipe and wait.
pub fn entries<'a>(
    input: impl Read + 'a,
    name: &str,
    encoding: Option<&'static Encoding>,
) -> io::Result<Entries<'a>> {
    let mut lines = text::lines(input, encoding);
    let mut head = Vec::<TextLine>::new();
    let mut is_pgn = unpack::extension(name) == "pgn";
    while head.len() <= MAX_TITLE_LINES
        && let Some(line) = lines.next().transpose()?
    {
        if line.text.contains('\0') {
            return Err(not_text(name));
        } else if line.is_blank_or_comment() {
            continue;
        } else if pgn::is_pgn(&line.text) {
            head.iter_mut().for_each(|title| title.text.insert(0, ';'));
            head.push(line);
            is_pgn = true;
            break;
        } else if is_like_position(&head.push_mut(line).text) {
            let is_sound = |line: &TextLine| parse::game(&line.text, Castling::Detect).is_ok();
            is_pgn &= !head.last().is_some_and(is_sound);
            if !is_pgn {
                break;
            }
        }
    }
    let lines = head.into_iter().map(Ok).chain(lines);
    let entries: Box<dyn Iterator<Item = _>> = if is_pgn {
        Box::new(pgn::entries(lines).map(|entry| Ok(Entry::Pgn(entry?.into()))))
    } else {
        let lines = lines.filter(|line| !line.as_ref().is_ok_and(TextLine::is_blank_or_comment));
        Box::new(lines.map(|line| line.map(Entry::Position)))
    };
    Ok(Entries { is_pgn, entries })
}

fn not_text(name: &str) -> io::Error {
    let cause = match unpack::extension(name).as_str() {
        "bin" => "it seems to be a Polyglot book; give the openings as PGN or EPD",
        _ => {
            "it is not text, nor packed with gzip, zstd, bzip2, zip or tar \
             (UTF-16 needs a byte-order mark, or --encoding utf-16)"
        }
    };
    io::Error::new(io::ErrorKind::InvalidData, cause)
}
