//! What `selfplay` and `learn` share on a cluster.

use std::ffi::{OsStr, OsString};

use crate::cluster::{Allotment, Headcount};
use crate::eval::choice::Choice;
use crate::setting::Settings;

/// More would swamp a scheduler.
pub const MAX_SHARDS: u64 = 100_000;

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

/// The arguments of a job.
pub struct Words(pub Vec<OsString>);

impl Words {
    pub fn new(command: &str) -> Words {
        Words(vec![command.into()])
    }

    /// Joined to its value, which may then begin with a dash.
    pub fn flag(&mut self, flag: &str, value: impl AsRef<OsStr>) {
        self.0.push_mut(format!("--{flag}=").into()).push(value);
    }

    pub fn optional(&mut self, flag: &str, value: Option<impl ToString>) {
        if let Some(value) = value {
            self.flag(flag, value.to_string());
        }
    }

    pub fn settings(&mut self, settings: &(impl Settings + Clone)) {
        let described = settings.describe().into_iter();
        let flags = described.filter(|(flag, _)| !flag.is_empty());
        flags.for_each(|(flag, value)| self.flag(&flag, value));
    }
}

/// Inside a Slurm job, keeps to its cores and GPUs.
pub fn confined(choice: &Choice) -> Choice {
    let mut choice = choice.clone();
    if let Some(allotment) = Allotment::of_this_job() {
        allotment.confine(&mut choice);
    }
    choice
}

pub fn describe(Headcount { running, waiting }: Headcount) -> String {
    format!("{running} running, {waiting} waiting")
}
