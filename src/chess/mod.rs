//! The rules: a game with its history, how it ends, and its text forms.

pub mod basic_mates;
mod entries;
pub mod epd;
mod game;
pub mod material;
mod openings;
pub mod parse;
mod perft;
pub mod pgn;
mod sample;
mod tablebases;
pub mod text;

#[cfg(test)]
mod tests;

pub use entries::{Entry, entries};
pub use game::{Ending, Frame, Game, mix};
pub use openings::{Opening, read_openings};
pub use perft::perft;
pub use sample::sample_games;
pub use tablebases::{Ranking, Tablebases};
