//! Games played and labelled by another engine, over UCI.

mod game;
mod process;
mod relabel;
mod reply;
mod run;
mod session;
mod supervisor;
#[cfg(test)]
mod tests;

pub use game::LabelConfig;
pub use relabel::{RelabelConfig, relabel_some};
pub use run::{LabelEvent, LabelRun, LabelStatistics, label};
pub use session::TeacherProgram;
