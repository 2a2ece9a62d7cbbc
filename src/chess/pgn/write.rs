//! Writes PGN in the export format.

use std::fmt::{self, Display, Formatter};

use shakmaty::fen::Fen;
use shakmaty::san::SanPlus;
use shakmaty::{Chess, EnPassantMode, Outcome, Position};

use super::PgnGame;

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
        let chess960 = self.game.castling_mode().is_chess960();
        if chess960 {
            write_tag(out, "Variant", "Chess960")?;
        }
        let fen = |position| Fen::from_position::<Chess>(position, EnPassantMode::Always);
        let (start, standard) = (&self.game.frames()[0].position, Chess::default());
        if chess960 || fen(start) != fen(&standard) {
            write_tag(out, "SetUp", "1")?;
            write_tag(out, "FEN", &fen(start).to_string())?;
        }
        for (name, value) in &self.tags {
            let mut written = ROSTER.iter().map(|(name, _)| name).chain(&DERIVED);
            if !written.any(|other| other.eq_ignore_ascii_case(name)) {
                write_tag(out, name, value)?;
            }
        }
        writeln!(out)?;

        let moves = self
            .game
            .frames()
            .iter()
            .zip(self.game.moves())
            .map(|(frame, m)| {
                let san = SanPlus::from_move(frame.position.clone(), m);
                let number = frame.position.fullmoves();
                if frame.position.turn().is_white() {
                    format!("{number}. {san}")
                } else if frame.last_move.is_none() {
                    format!("{number}... {san}")
                } else {
                    san.to_string()
                }
            });
        let mut column = 0;
        for word in moves.chain([result.to_owned()]) {
            if column + 1 + word.len() > COLUMNS {
                writeln!(out)?;
                column = 0;
            }
            let space = if column == 0 { "" } else { " " };
            write!(out, "{space}{word}")?;
            column += space.len() + word.len();
        }
        writeln!(out, "\n")
    }
}

fn write_tag(out: &mut Formatter, name: &str, value: &str) -> fmt::Result {
    let value = value
        .replace('\\', "\\\\")
        .replace('"', "\\\"")
        .replace(char::is_control, " ");
    writeln!(out, "[{name} \"{value}\"]")
}
