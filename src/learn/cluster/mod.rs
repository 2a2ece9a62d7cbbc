//! The learning loop on a Slurm cluster. Its processes share nothing but the run's folder.
//!
//! | Process | Does |
//! |---|---|
//! | `trainer`, one job | plans the shards, trains on the finished ones, gates, and keeps the folder |
//! | `player`, a task for each shard | plays it with the newest network |
//! | `submitter`, the user's command | keeps those in Slurm's queue, and reports |

mod bulletin;
mod intake;
mod ledger;
mod player;
mod submitter;
mod trainer;

pub use bulletin::logs;
pub use ledger::{Ledger, Sizes};
pub use player::Order;
pub use submitter::{News, Submitter};
pub use trainer::train;
