//! Games played and labelled by another engine, over UCI.

mod config;
mod game;
mod process;
mod relabel;
mod reply;
mod run;
mod session;
mod supervisor;
#[cfg(test)]
mod tests;

pub use config::LabelConfig;
pub use relabel::{RelabelConfig, relabel_some};
pub use run::{LabelEvent, LabelRun, LabelStatistics, label};
pub use session::TeacherProgram;
