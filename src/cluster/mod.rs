//! Jobs on a Slurm cluster. It knows nothing of their work, which they share through a folder.

mod allotment;
mod dispatcher;
mod script;
mod slurm;

pub use allotment::Allotment;
pub use dispatcher::{Crew, Dispatcher, Ending, Need};
pub use script::Script;
pub use slurm::{Headcount, Queue};
