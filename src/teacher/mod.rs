//! Games played and labelled by another engine, over UCI.

mod lesson;
mod process;
mod reply;
mod run;
mod session;
#[cfg(test)]
mod tests;

pub use lesson::Recipe;
pub use run::{Event, Settings, Statistics, label};
pub use session::{Program, Session};
