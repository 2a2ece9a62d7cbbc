//! The rules: a game with its history, and how it ends.

mod game;
pub mod parse;
mod perft;
mod sample;

pub use game::{Ending, Frame, Game};
pub use perft::perft;
pub use sample::sample_games;
