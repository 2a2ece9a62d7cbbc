//! A match between two players, in pairs of games that share an opening and swap colours.

mod pairings;
mod run;
mod score;
mod settings;
mod sprt;
mod table;
#[cfg(test)]
mod tests;
mod varied;

pub use run::{Event, Statistics, play};
pub use score::Score;
pub use settings::{Player, Settings};
pub use sprt::{Hypothesis, Sprt};
pub use table::{half_points, white_player};
pub use varied::Varied;
