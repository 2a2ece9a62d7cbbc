//! The rules: a game with its history, how it ends, and its text forms.

pub mod basic_mates;
mod entries;
pub mod epd;
mod files;
mod game;
mod games_file;
pub mod material;
mod openings;
pub mod parse;
pub mod pgn;
mod queen_against_rook;
mod sample;
pub mod solved;
mod table_files;
mod tablebases;

#[cfg(test)]
mod tests;

use shakmaty::fen::Fen;
use shakmaty::{Chess, EnPassantMode};

pub use entries::{Entry, entries, has_text_name};
pub use files::{Found, read_file};
pub use game::{Ending, Frame, Game, mix};
pub use games_file::GamesFile;
pub use openings::Opening;
#[cfg(test)]
pub use openings::read_openings;
pub use sample::sample_games;
pub use tablebases::{Ranking, Tablebases};

/// A position's FEN, with an en-passant square only if the capture is legal.
pub fn to_fen(position: &Chess) -> String {
    Fen::from_position(position, EnPassantMode::Legal).to_string()
}
