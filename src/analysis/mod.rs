//! Reviews games and scores test positions, thousands of searches at a time.
//!
//! | Step | Modules |
//! |---|---|
//! | Read games or positions | `input`, `parsed_game`, `variations`, `clocks` |
//! | Search every position, and suspected errors again | `config`, `run`, `game_tree`, `searches`, `human` |
//! | Judge the moves | `review`, `verdict`, `accuracy`, `player`, `suite` |
//! | Write | `document`, `pgn`, `puzzles`, `json`, `page`, `output`, `journal` |
//!
//! [`Analysis`] takes a file through all four.

mod accuracy;
mod clocks;
mod config;
mod document;
mod game_tree;
mod human;
mod input;
mod journal;
mod json;
mod output;
mod page;
mod parsed_game;
mod pgn;
mod player;
mod puzzles;
mod result;
mod review;
mod run;
mod searches;
mod session;
mod suite;
#[cfg(test)]
mod tests;
mod variations;
mod verdict;

pub use config::{Budget, ReviewConfig};
pub use document::OutputFormat;
pub use input::AnalysisInput;
use input::InputEntry;
pub use session::{Analysis, AnalysisObserver};
