//! The network's own output for positions, in full precision and without the cache.

use shakmaty::{Move, Position};

use super::batch_of;
use crate::backend::{Backend, BackendError, Outputs, Stream, Values, repeat_until_verified};
use crate::chess::Game;
use crate::encode::InputFormat;
use crate::util::sync::parallel_map;

pub struct RawOutput {
    pub values: Values,
    /// Every legal move with its probability, likeliest first.
    pub policy: Vec<(Move, f32)>,
}

pub struct DirectEvaluator<'a> {
    backend: &'a dyn Backend,
    format: InputFormat,
    /// One for each thread that has been needed.
    streams: Vec<Box<dyn Stream>>,
}

impl<'a> DirectEvaluator<'a> {
    pub fn new(backend: &'a dyn Backend, format: InputFormat) -> Self {
        DirectEvaluator {
            backend,
            format,
            streams: Vec::new(),
        }
    }

    /// Gives each `batch` games a thread, and returns once a self-check has followed them. An
    /// output that is not finite is `None`.
    pub fn evaluate(
        &mut self,
        games: &[&Game],
        batch: usize,
    ) -> Result<Vec<Option<RawOutput>>, BackendError> {
        while self.streams.len() < games.len().div_ceil(batch) {
            self.streams.push(self.backend.stream()?);
        }
        let format = self.format;
        let batches: Result<Vec<_>, _> = repeat_until_verified(self.backend, || {
            let jobs = games.chunks(batch).zip(&mut self.streams);
            let batches = parallel_map(jobs, |(games, stream)| run(games, format, &mut **stream));
            batches.into_iter().collect()
        });
        Ok(batches?.into_iter().flatten().collect())
    }
}

/// Evaluates one batch, which no self-check has followed yet.
pub fn run(
    games: &[&Game],
    format: InputFormat,
    stream: &mut dyn Stream,
) -> Result<Vec<Option<RawOutput>>, BackendError> {
    let batch = batch_of(format, games.iter().copied());
    let mut outputs = Outputs::default();
    stream.run(&batch, &mut outputs)?;
    let output = |(index, game): (usize, &&Game)| {
        let (values, logits) = outputs.of(&batch, index);
        let top = logits.iter().copied().fold(f32::MIN, f32::max);
        let weights = logits.iter().map(|logit| (logit - top).exp());
        let sum: f32 = weights.clone().sum();
        let moves = game.position().legal_moves().into_iter();
        let mut policy: Vec<_> = moves.zip(weights.map(|weight| weight / sum)).collect();
        policy.sort_by(|a, b| b.1.total_cmp(&a.1));
        let is_finite = outputs.is_finite_at(&batch, index);
        is_finite.then_some(RawOutput { values, policy })
    };
    Ok(games.iter().enumerate().map(output).collect())
}
