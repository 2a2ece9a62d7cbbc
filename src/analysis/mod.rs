//! Analyses people's games and test positions, thousands of searches at a time.
//!
//! What a file holds becomes [`Subject`]s. The [`Analyst`] adds a [`Finding`] for each position, a
//! [`Review`] judges the moves by them, and a [`Report`] writes it out.

mod finding;
mod journal;
mod json;
mod pending;
mod pgn;
mod report;
mod review;
mod run;
mod subject;
mod suite;
mod table;
#[cfg(test)]
mod tests;
mod variations;

pub use finding::Finding;
pub use journal::Journal;
pub use report::{Format, Item, Report};
pub use review::Review;
pub use run::{Analyst, Effort, Event};
pub use subject::{Content, Subject};
pub use suite::Score;
