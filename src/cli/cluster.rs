//! The flags of `selfplay --slurm`.

use std::ffi::OsString;

use crate::cluster::MAX_SHARDS;

#[derive(clap::Args)]
pub struct SlurmArgs {
    /// Run as jobs on a Slurm cluster, whose nodes must share the folder and this program
    #[arg(long)]
    pub slurm: bool,
    /// With --slurm, the tasks in a job array [default: 2]
    #[arg(long, value_name = "N", requires = "slurm")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=MAX_SHARDS))]
    shards: Option<u64>,
    /// An option for sbatch, such as --sbatch-arg=--gpus=1; may be repeated
    #[arg(
        long,
        value_name = "ARG",
        requires = "slurm",
        allow_hyphen_values = true
    )]
    pub sbatch_arg: Vec<OsString>,
}

impl SlurmArgs {
    /// Two GPUs of self-play are what one trainer keeps up with.
    pub fn shards(&self) -> u64 {
        self.shards.unwrap_or(2)
    }
}
