//! The rules: a game with its history, how it ends, and its text forms.

pub mod basic_mates;
mod entries;
pub mod epd;
mod files;
mod game;
mod games_file;
pub mod material;
mod movegen;
mod openings;
mod packed;
pub mod parse;
pub mod pgn;
mod queen_against_rook;
mod sample;
pub mod sliders;
pub mod solved;
mod table_files;
mod tablebases;
mod write;

#[cfg(test)]
pub mod tests;

pub use entries::{Entry, entries, has_text_name};
pub use files::{Found, read_file};
pub use game::{Ending, Frame, Game, mix};
pub use games_file::GamesFile;
pub use movegen::CompactPosition;
pub use openings::Opening;
#[cfg(test)]
pub use openings::read_openings;
pub use packed::{PackedMove, PackedMoves};
pub use sample::sample_games;
pub use tablebases::{Ranking, Tablebases};
pub use write::{position_command, start_fen, to_fen, uci_moves};
