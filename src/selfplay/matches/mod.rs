//! A match between two players, in pairs of games that share an opening and swap colours.

mod config;
mod pairings;
mod results;
mod run;
mod score;
mod sprt;
#[cfg(test)]
mod tests;
mod varied;

pub use config::{MatchConfig, Player};
pub use results::{ResultsFile, to_pgn};
pub use run::{MatchEvent, MatchStats, half_points, play, white_player};
pub use score::MatchScore;
pub use sprt::{Hypothesis, Sprt};
pub use varied::Varied;
