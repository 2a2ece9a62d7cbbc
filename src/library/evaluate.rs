//! Evaluates any number of positions. The calling thread takes them from the iterator, while worker
//! threads parse, encode and evaluate them in batches.

use shakmaty::Position;

use super::results::uci;
use super::{Error, Evaluation, Network, Score};
use crate::backend::{Stream, Values};
use crate::chess::Game;
use crate::eval::EvalError;
use crate::eval::direct::{self, RawOutput};

/// The positions of one batch.
struct Job {
    /// The index of the first among all positions.
    first: usize,
    positions: Vec<String>,
}

impl Network {
    /// Runs the network once on each position, on all threads. Checkmate and stalemate get the
    /// game's result, and an empty policy.
    ///
    /// # Errors
    ///
    /// If a position cannot be read, which is named by its index, or the device fails.
    pub fn evaluate_many(
        &self,
        positions: impl IntoIterator<Item: Into<String>>,
    ) -> Result<Vec<Evaluation>, Error> {
        let size = self.opened.backend.hints().batch;
        let mut positions = positions.into_iter().map(Into::into).fuse();
        let jobs = (0..).step_by(size).map_while(|first| {
            let positions: Vec<String> = positions.by_ref().take(size).collect();
            (!positions.is_empty()).then_some(Job { first, positions })
        });
        let evaluations = self
            .workers
            .map(jobs, |job, stream| self.run_job(job, stream));
        evaluations.map_err(Error::of)
    }

    fn run_job(&self, job: &Job, stream: &mut dyn Stream) -> anyhow::Result<Vec<Evaluation>> {
        let games = self.read_all(&job.positions, job.first)?;
        let outputs = direct::run(&Vec::from_iter(&games), self.opened.network.format, stream)?;
        let evaluations = games
            .iter()
            .zip(outputs)
            .map(|(game, output)| Ok(self.evaluation(game, output.ok_or(EvalError::NotFinite)?)));
        evaluations.collect()
    }

    fn evaluation(&self, game: &Game, RawOutput { mut values, policy }: RawOutput) -> Evaluation {
        if policy.is_empty() {
            // No network is trained on a game that is over.
            values = Values::at_end(game.position().is_check());
        }
        let has_moves_left = self.opened.network.moves_left.is_some();
        Evaluation {
            score: Score::new(values, self.options.scale),
            moves_left: has_moves_left.then_some(values.m),
            policy: policy.into_iter().map(|(m, p)| (uci(m, game), p)).collect(),
        }
    }
}
