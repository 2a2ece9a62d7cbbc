//! What a run tells its caller as it goes.

use anyhow::Result;

use super::Generation;
use crate::train::{DataEvent, TrainingSetup};

pub enum LearnEvent<'a> {
    /// A line for the user.
    Note(&'a str),
    /// The devices have been found, and nothing has run on them yet.
    Setup(&'a TrainingSetup),
    Data(DataEvent<'a>),
    /// Generations follow.
    Started,
    Progress(Progress),
    Generation(&'a Generation),
}

pub type LearnReporter<'a> = &'a mut dyn FnMut(LearnEvent) -> Result<()>;

/// The run's totals.
pub struct Progress {
    pub games: u64,
    pub steps: u64,
    /// What it is doing, or how well.
    pub status: String,
}
