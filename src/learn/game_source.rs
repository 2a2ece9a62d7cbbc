//! Where the learning loop gets its games: from this machine, or from a cluster.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::history::History;
use crate::net::Network;
use crate::train::Episode;

/// The longest that a source keeps the loop waiting.
pub const RECEIVE_TIMEOUT: Duration = Duration::from_millis(100);

/// Games that count as played once they have had their share of training.
#[derive(Default)]
pub struct GameBatch {
    pub episodes: Vec<Episode>,
    pub games: u64,
    pub draws: u64,
    /// Identifies it to its source.
    pub number: u64,
}

pub enum SourceEvent {
    Games(GameBatch),
    /// Where games were found damaged, and how.
    Damage(Vec<String>),
    /// Nothing came within [`RECEIVE_TIMEOUT`].
    Nothing,
    /// Nothing came, and the source needs a checkpoint.
    Idle,
    /// No more will come.
    End,
}

/// Where the games come from, and where the weights for more of them go.
pub trait GameSource {
    fn receive(&mut self) -> Result<SourceEvent>;

    /// Records that the batch of games of this `number` has been trained on.
    fn close_batch(&mut self, number: u64, history: &mut History);

    /// The games of the present generation, if it is complete. It has had `totals` so far.
    fn complete_generation(&self, history: &History, totals: &PlayTotals) -> Option<u64>;

    /// Called after each generation that has entered `history`.
    fn plan_ahead(&mut self, _history: &mut History, _has_ended_generation: bool) {}

    /// Whether it would like new weights, even without a checkpoint.
    fn wants_weights(&self) -> bool {
        false
    }

    /// Gives it the network to play with, after each checkpoint and whenever it wants one.
    fn publish(&mut self, network: Network, history: &History, steps: u64) -> Result<()>;

    /// Called before the last checkpoint of a command whose time is up. `deadline` is the run's
    /// age in seconds at which the command was to be over.
    fn note_time_up(&mut self, _deadline: f64) {}

    /// Stops taking games in. The error is that of a source that has ended by itself.
    fn stop(&mut self) -> Result<()>;
}

/// What has been done since some moment.
#[derive(Clone, Copy)]
pub struct PlayTotals {
    pub since: Instant,
    pub games: u64,
    pub draws: u64,
    pub positions: u64,
    pub steps: u64,
}

impl PlayTotals {
    pub fn since(since: Instant) -> PlayTotals {
        PlayTotals {
            since,
            games: 0,
            draws: 0,
            positions: 0,
            steps: 0,
        }
    }
}
