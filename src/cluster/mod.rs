//! Jobs on a Slurm cluster. It knows nothing of their work, which they share through a folder.

mod allocation;
mod script;
mod slurm;
mod supervisor;

pub use allocation::confined;
pub use script::{JobArgs, Script};
pub use slurm::{SlurmQueue, TaskCounts};
pub use supervisor::{Completion, JobArray, JobSupervisor, PendingTask};

/// Two GPUs of self-play are what one trainer keeps up with.
pub const DEFAULT_SHARDS: u64 = 2;
/// More would swamp a scheduler.
pub const MAX_SHARDS: u64 = 100_000;
