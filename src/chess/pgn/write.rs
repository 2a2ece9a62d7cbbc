//! Writes PGN in the export format.

use std::fmt::{self, Display, Formatter};

use shakmaty::san::SanPlus;
use shakmaty::{Chess, Move, Outcome, Position};

use super::{Annotations, Notes, PgnGame};
use crate::chess::{Game, start_fen};

const COLUMNS: usize = 79;

/// The tags that every game has, before `Result`, and their values when unknown.
const ROSTER: [(&str, &str); 6] = [
    ("Event", "?"),
    ("Site", "?"),
    ("Date", "????.??.??"),
    ("Round", "?"),
    ("White", "?"),
    ("Black", "?"),
];
/// The tags that are written from the game itself.
const DERIVED: [&str; 4] = ["Result", "Variant", "SetUp", "FEN"];

/// The whole game, and the blank line that follows it.
impl Display for PgnGame {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let result = Outcome::from_known(self.result).as_str();
        for (name, unknown) in ROSTER {
            write_tag(out, name, self.tag(name).unwrap_or(unknown))?;
        }
        write_tag(out, "Result", result)?;
        if self.game.castling_mode().is_chess960() {
            write_tag(out, "Variant", "Chess960")?;
        }
        if let Some(fen) = start_fen(self.game.start()) {
            write_tag(out, "SetUp", "1")?;
            write_tag(out, "FEN", &fen)?;
        }
        for (name, value) in &self.tags {
            let mut written = ROSTER.iter().map(|(name, _)| name).chain(&DERIVED);
            if !written.any(|other| other.eq_ignore_ascii_case(name)) {
                write_tag(out, name, value)?;
            }
        }
        writeln!(out)?;
        write_movetext(out, self, &Annotations::default())
    }
}

/// A game with its annotations and with the tags that it came with.
pub struct Annotated<'a>(pub &'a PgnGame, pub &'a Annotations);

impl Display for Annotated<'_> {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let Annotated(pgn, annotations) = self;
        annotations
            .preamble
            .iter()
            .try_for_each(|text| writeln!(out, "{text}"))?;
        pgn.tags
            .iter()
            .try_for_each(|(name, value)| write_tag(out, name, value))?;
        // Few other programs can tell by the castling rights.
        if pgn.game.castling_mode().is_chess960() && pgn.tag("Variant").is_none() {
            write_tag(out, "Variant", "Chess960")?;
        }
        if !pgn.tags.is_empty() {
            writeln!(out)?;
        }
        write_movetext(out, pgn, annotations)
    }
}

/// A line of legal moves in algebraic notation.
pub fn sans(start: &Chess, moves: &[Move]) -> Vec<String> {
    let mut position = start.clone();
    let play = |&m: &Move| SanPlus::from_move_and_play_unchecked(&mut position, m).to_string();
    moves.iter().map(play).collect()
}

/// As [`sans`], with the numbers of the moves.
pub fn numbered(start: &Chess, moves: &[Move]) -> Vec<String> {
    let sans = sans(start, moves).into_iter().enumerate();
    sans.map(|(ply, san)| with_number(start, ply, ply == 0, san))
        .collect()
}

/// Black's move has a number only where the line begins or resumes.
fn with_number(start: &Chess, ply: usize, resumes: bool, san: String) -> String {
    let ply = ply + usize::from(start.turn().is_black());
    let number = start.fullmoves().get() as usize + ply / 2;
    match (ply % 2, resumes) {
        (0, _) => format!("{number}. {san}"),
        (_, true) => format!("{number}... {san}"),
        (_, false) => san,
    }
}

/// The moves after the first `skipped`, with their annotations, as [`Notes::variations`] has them.
pub fn variation_words(game: &Game, skipped: usize, annotations: &Annotations) -> Vec<String> {
    let none = Notes::default();
    let notes = |ply: usize| annotations.notes.get(ply).unwrap_or(&none);
    let mut words = Vec::new();
    push_notes(&mut words, notes(skipped));
    let numbered = |ply: usize, text: String| {
        let before = notes(ply);
        let resumes =
            ply == skipped || !before.comments.is_empty() || !before.variations.is_empty();
        with_number(game.start(), ply, resumes, text)
    };
    for (ply, frames) in game.frames().windows(2).enumerate().skip(skipped) {
        let san = match frames[1].last_move {
            Some(m) => SanPlus::from_move(frames[0].position.clone(), m).to_string(),
            None => "--".into(),
        };
        words.push(numbered(ply, san));
        push_notes(&mut words, notes(ply + 1));
    }
    let unread = &annotations.unread;
    if !unread.is_empty() {
        let has_number = unread.trim_start_matches(char::is_numeric).starts_with('.');
        // It may end in a comment that lasts to the end of its line.
        let is_open = unread.lines().last().is_some_and(|line| line.contains(';'));
        let text = format!("{unread}{}", if is_open { "\n" } else { "" });
        words.push(if has_number {
            text
        } else {
            numbered(game.plies(), text)
        });
    }
    words
}

fn write_movetext(out: &mut Formatter, pgn: &PgnGame, annotations: &Annotations) -> fmt::Result {
    let mut words = variation_words(&pgn.game, 0, annotations);
    words.push(Outcome::from_known(pgn.result).as_str().into());

    // A comment keeps its own line breaks, and gets no others.
    let mut column = 0;
    for word in words {
        let width = word.find('\n').unwrap_or(word.len());
        // At the start of a line, this sign would hide the rest of it.
        if column > 0 && column + 1 + width > COLUMNS && !word.starts_with('%') {
            writeln!(out)?;
            column = 0;
        }
        let space = if column == 0 { "" } else { " " };
        write!(out, "{space}{word}")?;
        column = match word.rfind('\n') {
            Some(end) => word.len() - end - 1,
            None => column + space.len() + width,
        };
    }
    writeln!(out, "\n")
}

fn push_notes(words: &mut Vec<String>, notes: &Notes) {
    for (place, glyph) in notes.glyphs.iter().enumerate() {
        match words.last_mut() {
            Some(m) if place == 0 && glyph.starts_with(['!', '?']) => *m += glyph,
            _ => words.push(glyph.clone()),
        }
    }
    words.extend(notes.comments.iter().map(|text| format!("{{{text}}}")));
    for variation in &notes.variations {
        for word in ["("]
            .into_iter()
            .chain(variation.iter().map(|it| &**it))
            .chain([")"])
        {
            match words.last_mut() {
                Some(last) if word == ")" || last.ends_with('(') => *last += word,
                // A number stays with its move.
                Some(last) if last.ends_with('.') => *last += &format!(" {word}"),
                _ => words.push(word.into()),
            }
        }
    }
}

fn write_tag(out: &mut Formatter, name: &str, value: &str) -> fmt::Result {
    let value = value
        .replace('\\', "\\\\")
        .replace('"', "\\\"")
        .replace(char::is_control, " ");
    writeln!(out, "[{name} \"{value}\"]")
}
