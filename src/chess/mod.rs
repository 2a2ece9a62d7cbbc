//! The rules: a game with its history, and how it ends.

mod game;

pub use game::{Frame, Game};
