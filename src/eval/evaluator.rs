//! Positions in, priors and values out, through the cache and in batches.

use std::ops::{AddAssign, Range};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use shakmaty::Position;

use super::Candidate;
use super::cache::{Cache, Key};
use super::policy::Softmax;
use crate::backend::{
    Backend, BackendError, Batch, BatchHints, Outputs, Stream, Values, repeat_until_verified,
};
use crate::chess::{Game, PackedMove, PackedMoves};
use crate::encode::{Encoder, HistoryFill, InputFormat};
use crate::util::memory::OutOfMemory;
use crate::util::setting::{Setting, Settings};

const PREFETCH_GROUP: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum EvalError {
    #[error(transparent)]
    Backend(#[from] BackendError),
    #[error(
        "the network's output is not finite; try --precision=fp32, another backend or another network"
    )]
    NotFinite,
    #[error(transparent)]
    OutOfMemory(#[from] OutOfMemory),
}

/// How positions are put to the network and how its answers are read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct EvalParams {
    pub policy_temperature: f32,
    /// The earlier positions that must match for a cache hit.
    pub cache_history: u8,
    pub history_fill: HistoryFill,
}

impl EvalParams {
    /// With this much history a cache hit is exactly what the network would have said.
    pub const FULL_HISTORY: u8 = 7;
}

impl Default for EvalParams {
    fn default() -> EvalParams {
        EvalParams {
            policy_temperature: 1.359,
            cache_history: 0,
            history_fill: HistoryFill::FenOnly,
        }
    }
}

impl Settings for EvalParams {
    fn settings() -> Vec<Setting<EvalParams>> {
        vec![
            Setting::number("PolicyTemperature", "policy-temperature", 0.1..=10.0, |p: &mut Self| &mut p.policy_temperature)
                .help("Softmax temperature of the network's policy; higher widens the search"),
            Setting::number("CacheHistoryLength", "cache-history-length", 0..=Self::FULL_HISTORY, |p: &mut Self| &mut p.cache_history)
                .help("Earlier positions that must match for a cache hit; fewer finds more transpositions"),
        ]
    }
}

/// A network on a device, with its cache.
///
/// Its *epoch* goes up whenever a device fails, which withdraws the answers of the epoch before.
/// The cache forgets them by itself, and whoever else has kept some, as a tree has, must drop them.
/// From the fault until [`Evaluator::recover`] has returned, every queue's batches fail.
pub struct Evaluator {
    backend: Arc<dyn Backend>,
    format: InputFormat,
    cache: Arc<Cache>,
    /// The last epoch that [`Evaluator::recover`] has returned.
    recovered: AtomicU64,
}

impl Evaluator {
    /// What the cache takes for each position that it holds.
    pub const CACHE_ENTRY_BYTES: usize = Cache::SLOT_BYTES;

    pub fn new(
        backend: Arc<dyn Backend>,
        format: InputFormat,
        cache_bytes: usize,
    ) -> Result<Evaluator, EvalError> {
        Ok(Evaluator {
            backend,
            format,
            cache: Arc::new(Cache::new(cache_bytes)?),
            recovered: AtomicU64::new(0),
        })
    }

    #[cfg(test)]
    pub fn free(cache_bytes: usize) -> Result<Evaluator, EvalError> {
        Evaluator::new(
            Arc::new(super::FreeBackend),
            super::FreeBackend::FORMAT,
            cache_bytes,
        )
    }

    pub fn backend(&self) -> &dyn Backend {
        &*self.backend
    }

    /// They change when the CPU takes over from the devices.
    pub fn hints(&self) -> BatchHints {
        self.backend.hints()
    }

    /// Never waits for a device.
    pub fn epoch(&self) -> u64 {
        self.backend.health().faults
    }

    /// Returns the epoch in which work can go on. After a fault it first waits for the devices to
    /// be reopened or replaced by the CPU; otherwise it costs nothing.
    pub fn recover(&self) -> u64 {
        if self.recovered.load(Ordering::Acquire) == self.epoch() {
            return self.recovered.load(Ordering::Acquire);
        }
        let epoch = repeat_until_verified(self.backend(), || self.epoch());
        self.recovered.fetch_max(epoch, Ordering::AcqRel);
        epoch
    }

    /// Whether the answers that `epoch` gave until `time` are final: a good self-check has followed
    /// them. Self-checks ride along with the batches, at least once a second.
    pub fn has_verified(&self, epoch: u64, time: Instant) -> bool {
        let health = self.backend.health();
        health.faults == epoch && health.has_verified(time)
    }

    /// Runs a self-check now, for results that cannot wait for the next one.
    pub fn verify(&self) {
        self.backend.verify();
    }

    pub fn clear_cache(&self) {
        self.cache.clear();
    }

    pub fn queue(&self) -> Result<Queue, EvalError> {
        Ok(Queue {
            stream: self.backend.stream()?,
            backend: Arc::clone(&self.backend),
            epoch: self.epoch(),
            cache: Arc::clone(&self.cache),
            format: self.format,
            params: EvalParams::default(),
            results: Vec::new(),
            candidates: Vec::new(),
            misses: Vec::new(),
            moves: Vec::new(),
            batch: Batch::default(),
            outputs: Outputs::default(),
            softmax: Softmax::new(),
            usage: Usage::default(),
        })
    }
}

/// What a queue has done.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// Positions that went through the network.
    pub evaluations: u64,
    pub cache_hits: u64,
    pub batches: u64,
    /// Time spent starting batches.
    pub submitting: Duration,
    /// Time spent waiting for batches, or computing them where the caller's thread does that.
    pub collecting: Duration,
}

impl Usage {
    pub fn mean_batch(self) -> f64 {
        self.evaluations as f64 / self.batches.max(1) as f64
    }

    /// What has been added since the totals were `earlier`.
    pub fn since(self, earlier: Usage) -> Usage {
        Usage {
            evaluations: self.evaluations - earlier.evaluations,
            cache_hits: self.cache_hits - earlier.cache_hits,
            batches: self.batches - earlier.batches,
            submitting: self.submitting - earlier.submitting,
            collecting: self.collecting - earlier.collecting,
        }
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Usage) {
        self.evaluations += other.evaluations;
        self.cache_hits += other.cache_hits;
        self.batches += other.batches;
        self.submitting += other.submitting;
        self.collecting += other.collecting;
    }
}

/// Names a position in a [`Queue`] until that is cleared.
#[derive(Clone, Copy, Debug)]
pub struct Ticket(u32);

/// The network's view of a position.
#[derive(Clone, Copy, Debug)]
pub struct NetworkOutput<'a> {
    /// For the side to move.
    pub values: Values,
    /// Every legal move, likeliest first.
    pub candidates: &'a [Candidate],
}

struct QueuedResult {
    values: Values,
    candidates: Range<usize>,
}

/// Carries one batch at a time: clear, push, submit, collect, get.
pub struct Queue {
    stream: Box<dyn Stream>,
    backend: Arc<dyn Backend>,
    /// As of the last [`Queue::clear`]. It is in every key, so no other epoch finds its entries.
    epoch: u64,
    cache: Arc<Cache>,
    format: InputFormat,
    params: EvalParams,
    results: Vec<QueuedResult>,
    candidates: Vec<Candidate>,
    /// One for each position of `batch`, with its policy temperature.
    misses: Vec<(Ticket, Key, f32)>,
    /// One for each move of `batch`.
    moves: Vec<PackedMove>,
    batch: Batch,
    outputs: Outputs,
    softmax: Softmax,
    usage: Usage,
}

impl Queue {
    pub fn clear(&mut self, params: &EvalParams) {
        self.params = *params;
        self.epoch = self.backend.health().faults;
        self.results.clear();
        self.candidates.clear();
        self.misses.clear();
        self.moves.clear();
        self.batch.clear();
    }

    /// For the positions that are added from now on.
    pub fn set_params(&mut self, params: &EvalParams) {
        self.params = *params;
    }

    /// The positions that wait for the network. The others were found in the cache.
    pub fn waiting(&self) -> usize {
        self.misses.len()
    }

    /// A position's key, for [`Queue::push`]. The cache's entry loads in the meantime.
    #[inline(always)]
    pub fn key(&self, game: &Game) -> Key {
        let key = Key::new(game, &self.params, self.epoch);
        self.cache.prefetch(key);
        key
    }

    /// Adds a position with its legal moves, of which there must be at least one.
    pub fn push(&mut self, key: Key, game: &Game, legal: &[PackedMove]) -> Ticket {
        let ticket = Ticket(self.results.len() as u32);
        let candidates = self.candidates.len()..self.candidates.len() + legal.len();
        self.candidates.resize(candidates.end, Candidate::default());
        let cached = self
            .cache
            .get(key, &mut self.candidates[candidates.clone()]);
        self.results.push(QueuedResult {
            values: cached.unwrap_or_default(),
            candidates,
        });
        if cached.is_some() {
            self.usage.cache_hits += 1;
            return ticket;
        }
        let encoder = Encoder {
            format: self.format,
            fill: self.params.history_fill,
        };
        self.batch
            .push_with(|planes, indices| encoder.encode_packed(game, legal, planes, indices));
        self.moves.extend_from_slice(legal);
        self.misses
            .push((ticket, key, self.params.policy_temperature));
        ticket
    }

    /// Adds a game's last position, which must have a legal move.
    pub fn push_game(&mut self, game: &Game) -> Ticket {
        let legal = PackedMoves::pack(&game.position().legal_moves());
        self.push(self.key(game), game, &legal)
    }

    /// Starts the network on the positions that wait for it.
    pub fn submit(&mut self) -> Result<(), EvalError> {
        if !self.batch.is_empty() {
            let start = Instant::now();
            self.stream.submit(&self.batch)?;
            self.usage.submitting += start.elapsed();
        }
        Ok(())
    }

    /// Waits for the network. After an error, nothing of the batch has reached the cache.
    pub fn collect(&mut self) -> Result<(), EvalError> {
        if self.batch.is_empty() {
            return Ok(());
        }
        let start = Instant::now();
        self.stream.collect(&self.batch, &mut self.outputs)?;
        self.usage.collecting += start.elapsed();
        self.usage.batches += 1;
        self.usage.evaluations += self.batch.len() as u64;
        if !self.outputs.is_finite() {
            return Err(EvalError::NotFinite);
        }
        for (index, &(ticket, key, temperature)) in self.misses.iter().enumerate() {
            // Asking for several entries at once overlaps their misses in the TLB.
            if index % PREFETCH_GROUP == 0 {
                for &(_, key, _) in self.misses[index..].iter().take(PREFETCH_GROUP) {
                    self.cache.prefetch(key);
                }
            }
            let result = &mut self.results[ticket.0 as usize];
            let ranked = &mut self.candidates[result.candidates.clone()];
            let span = self.batch.span(index);
            let (logits, moves) = (&self.outputs.logits[span.clone()], &self.moves[span]);
            self.softmax.rank(logits, moves, temperature, ranked);
            result.values = self.outputs.values[index];
            self.cache.put(key, result.values, ranked);
        }
        Ok(())
    }

    /// A position's result, once collected or if it never waited.
    pub fn get(&self, ticket: Ticket) -> NetworkOutput<'_> {
        let result = &self.results[ticket.0 as usize];
        NetworkOutput {
            values: result.values,
            candidates: &self.candidates[result.candidates.clone()],
        }
    }

    /// What the queue has done since this was last called.
    pub fn take_usage(&mut self) -> Usage {
        std::mem::take(&mut self.usage)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::chess::sample_games;
    use crate::eval::FreeBackend;
    use crate::eval::tests::tampered;

    fn evaluate(
        queue: &mut Queue,
        games: &[Game],
        params: &EvalParams,
    ) -> Result<Vec<(Values, Vec<Candidate>)>, EvalError> {
        queue.clear(params);
        let push = |game| queue.push_game(game);
        let tickets: Vec<_> = games.iter().map(push).collect();
        queue.submit()?;
        queue.collect()?;
        let results = tickets.into_iter().map(|ticket| queue.get(ticket));
        Ok(results
            .map(|result| (result.values, result.candidates.to_vec()))
            .collect())
    }

    #[test]
    fn the_cache_repeats_the_network_until_the_temperature_changes_or_it_is_cleared() {
        let evaluator = Evaluator::free(16 << 20).unwrap();
        let (games, mut params) = (sample_games(2, 40), EvalParams::default());
        let mut queue = evaluator.queue().unwrap();
        let fresh = evaluate(&mut queue, &games, &params).unwrap();
        assert_eq!(queue.take_usage().evaluations, 40);
        assert_eq!(evaluate(&mut queue, &games, &params).unwrap(), fresh);
        assert!(queue.take_usage().cache_hits >= 38);

        evaluator.clear_cache();
        assert_eq!(evaluate(&mut queue, &games, &params).unwrap(), fresh);
        params.policy_temperature = 0.5;
        let sharper = evaluate(&mut queue, &games, &params).unwrap();
        assert_eq!(queue.take_usage().cache_hits, 0);
        assert!(sharper[0].1[0].prior() > fresh[0].1[0].prior());
    }

    #[test]
    fn non_finite_outputs_are_an_error_and_stay_out_of_the_cache() {
        let faults: [fn(&mut Outputs); 3] = [
            |outputs| *outputs.logits.last_mut().unwrap() = f32::NEG_INFINITY,
            |outputs| outputs.values[2].q = f32::NAN,
            |outputs| outputs.values[0].m = f32::INFINITY,
        ];
        for fault in faults {
            let mut queue = tampered(FreeBackend.hints(), fault).queue().unwrap();
            for _ in 0..2 {
                let result = evaluate(&mut queue, &sample_games(3, 3), &EvalParams::default());
                assert!(matches!(result, Err(EvalError::NotFinite)));
            }
            assert_eq!(queue.take_usage().cache_hits, 0);
        }
    }
}
