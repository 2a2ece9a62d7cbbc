//! Scores a network on held-out positions, as the engine would run it.

use anyhow::Result;
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;

use super::FitConfig;
use crate::backend::Outputs;
use crate::encode::InputFormat;
use crate::net::Network;
use crate::train::metrics::MeanLosses;
use crate::train::sampler::Sampler;
use crate::train::state::PLIES_SCALE;
use crate::train::value::wdl;
use crate::train::{Losses, ReplayBuffer, Samples, Target, TrainError, TrainingSetup};

/// The most positions that are scored. They give a share of matched moves to about half a point.
const MAX_POSITIONS: u64 = 8192;
/// A short run scores as many as it trains on, to stay short, but no fewer than this.
const MIN_POSITIONS: u64 = 1024;
/// As in `kernels/train/losses.cl`.
const HUBER: f32 = 0.2;

/// How well a network does on held-out positions.
#[derive(Clone, Copy, Debug, Default)]
pub struct ValidationScore {
    /// The share in which its likeliest move is the target's: of PGN, the move played.
    pub matched: f32,
    pub losses: MeanLosses,
    /// See [`MeanLosses::total`].
    pub total_loss: f32,
}

/// The same samples serve for the whole run, so that its scores can be compared.
pub struct ValidationSet {
    /// Each of at most a training batch.
    pub batches: Vec<Samples>,
}

impl ValidationSet {
    /// Takes no position twice. `None` if no game is held out.
    pub fn new(
        held_out: &ReplayBuffer,
        format: InputFormat,
        config: &FitConfig,
    ) -> Result<Option<ValidationSet>> {
        let batch = config.setup.batch();
        let trained_on = config
            .steps
            .unwrap_or(u64::MAX)
            .saturating_mul(batch as u64);
        let mut picks = held_out.spread(trained_on.clamp(MIN_POSITIONS, MAX_POSITIONS));
        if picks.is_empty() {
            return Ok(None);
        }
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(config.seed);
        picks.shuffle(&mut rng);
        let mut sampler = Sampler::new(format, config.teacher.as_ref())?;
        let mut batches = Vec::new();
        for picks in picks.chunks(batch) {
            sampler.fill(picks, &mut rng, batches.push_mut(Samples::default()))?;
        }
        Ok(Some(ValidationSet { batches }))
    }

    pub fn positions(&self) -> usize {
        self.batches.iter().map(Samples::len).sum()
    }

    pub fn score(&self, network: Network, setup: &TrainingSetup) -> Result<ValidationScore> {
        let backend = setup.open(network)?;
        let mut stream = backend.stream()?;
        let mut outputs = Outputs::default();
        let mut losses = MeanLosses::default();
        let mut matches = 0;
        for samples in &self.batches {
            stream.run(&samples.positions, &mut outputs)?;
            if !outputs.is_finite() {
                return Err(TrainError::NotFinite.into());
            }
            for at in 0..samples.len() {
                let logits = outputs.of(&samples.positions, at).1;
                let policy = &samples.policy[samples.positions.span(at)];
                matches += usize::from(argmax(logits) == argmax(policy));
                losses.add(losses_at(samples, &outputs, at));
            }
        }
        let value_weight = setup.training.hyperparameters.value_weight;
        Ok(ValidationScore {
            matched: matches as f32 / self.positions() as f32,
            total_loss: losses.total(value_weight),
            losses,
        })
    }
}

fn argmax(numbers: &[f32]) -> usize {
    let best = (0..numbers.len()).max_by(|&a, &b| numbers[a].total_cmp(&numbers[b]));
    best.expect("a sample has a legal move")
}

/// The Kullback-Leibler divergence.
fn divergence(target: &[f32], log_probabilities: impl Iterator<Item = f32>) -> f32 {
    let pairs = target.iter().zip(log_probabilities);
    let terms = pairs.filter(|(wanted, _)| **wanted > 0.0);
    terms
        .map(|(wanted, log)| wanted * (wanted.ln() - log))
        .sum()
}

/// What the training kernels would find for one sample.
fn losses_at(samples: &Samples, outputs: &Outputs, at: usize) -> Losses {
    let (values, logits) = outputs.of(&samples.positions, at);
    let top = logits[argmax(logits)];
    let log_sum = top + logits.iter().map(|it| (it - top).exp()).sum::<f32>().ln();
    let policy = &samples.policy[samples.positions.span(at)];
    let Target {
        wdl: target,
        plies_left,
    } = samples.targets[at];
    let error = (values.m - plies_left).abs() / PLIES_SCALE;
    Losses {
        policy: divergence(policy, logits.iter().map(|logit| logit - log_sum)),
        value: divergence(
            &target,
            wdl(values).iter().map(|it| it.max(f32::EPSILON).ln()),
        ),
        moves_left: match error {
            _ if plies_left < 0.0 => 0.0,
            ..HUBER => error * error / (2.0 * HUBER),
            _ => error - HUBER / 2.0,
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::Values;

    #[test]
    fn the_losses_are_divergences_from_the_targets() {
        let mut samples = Samples::default();
        samples.positions.push_with(|_, moves| moves.extend([0, 1]));
        samples.policy = vec![1.0, 0.0];
        samples.targets.push(Target {
            wdl: [0.5, 0.5, 0.0],
            plies_left: 10.0,
        });
        let outputs = Outputs {
            logits: vec![100.0, 100.0 + 3f32.ln()],
            values: vec![Values {
                q: 0.25,
                d: 0.25,
                m: 60.0,
            }],
        };
        let found = losses_at(&samples, &outputs, 0);
        let errors = [
            found.policy - 4f32.ln(),
            found.value - 2f32.ln() / 2.0,
            found.moves_left - 0.9,
        ];
        assert!(errors.iter().all(|error| error.abs() < 1e-4), "{found:?}");
    }
}
