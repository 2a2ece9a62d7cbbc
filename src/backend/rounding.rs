//! Measures how far quantisation moves a network's outputs.

use std::iter::Sum;

use super::{Backend, BackendError, Batch, Outputs};

/// What a narrow number format does to a network's answers, summed over positions.
#[derive(Clone, Copy, Debug, Default)]
pub struct RoundingErrors {
    positions: usize,
    /// Kullback-Leibler divergences of the policy.
    divergence: f64,
    /// Squared errors of the value, or of the draw rate where that is further off.
    squares: f64,
}

impl RoundingErrors {
    /// The positions on which `auto` judges a format.
    pub const POSITIONS: usize = 256;

    /// How far `narrow` is from `wide` on a batch.
    pub fn between(
        narrow: &dyn Backend,
        wide: &dyn Backend,
        batch: &Batch,
    ) -> Result<RoundingErrors, BackendError> {
        let [mut got, mut expected] = [Outputs::default(), Outputs::default()];
        narrow.stream()?.run(batch, &mut got)?;
        wide.stream()?.run(batch, &mut expected)?;
        Ok(RoundingErrors::new(batch, &got, &expected))
    }

    pub fn new(batch: &Batch, got: &Outputs, expected: &Outputs) -> RoundingErrors {
        let position = |position| {
            let (values, logits) = got.of(batch, position);
            let (expected, expected_logits) = expected.of(batch, position);
            let moves = log_softmax(expected_logits).zip(log_softmax(logits));
            let [q, d] = [values.q - expected.q, values.d - expected.d].map(f32::abs);
            RoundingErrors {
                positions: 1,
                divergence: moves.map(|(want, got)| want.exp() * (want - got)).sum(),
                squares: f64::from(if d > q { d } else { q }).powi(2),
            }
        };
        (0..batch.len()).map(position).sum()
    }

    /// The policy's mean divergence.
    pub fn policy(&self) -> f64 {
        self.divergence / self.positions as f64
    }

    /// The root mean square of the values' errors.
    pub fn value(&self) -> f64 {
        (self.squares / self.positions as f64).sqrt()
    }

    /// Whether they are too small to cost strength: about a hundredth of a small network's own
    /// losses. False if they are not finite.
    pub fn are_small(&self) -> bool {
        self.policy() <= 0.002 && self.value() <= 0.03
    }
}

impl Sum for RoundingErrors {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(RoundingErrors::default(), |sum, part| RoundingErrors {
            positions: sum.positions + part.positions,
            divergence: sum.divergence + part.divergence,
            squares: sum.squares + part.squares,
        })
    }
}

fn log_softmax(logits: &[f32]) -> impl Iterator<Item = f64> {
    let top = logits.iter().copied().fold(f32::MIN, f32::max);
    let shifted = logits.iter().map(move |logit| f64::from(logit - top));
    let total = shifted.clone().map(f64::exp).sum::<f64>().ln();
    shifted.map(move |logit| logit - total)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::Values;

    #[test]
    fn rounding_errors_are_means_and_a_nan_is_never_small() {
        let mut batch = Batch::default();
        (0..2).for_each(|_| batch.push_with(|_, moves| moves.extend([0, 1])));
        let outputs = |logits: [f32; 4], q: f32| Outputs {
            logits: logits.to_vec(),
            values: [q, 0.0].map(|q| Values { q, d: 0.0, m: 0.0 }).to_vec(),
        };
        let errors = |got| RoundingErrors::new(&batch, &got, &outputs([0.0; 4], 0.0));
        // A half and a half become a quarter and three quarters. A common offset is no error.
        let off = errors(outputs([0.0, 3f32.ln(), 7.0, 7.0], 0.5));
        assert!((off.policy() - (4.0f64 / 3.0).ln() / 4.0).abs() < 1e-6);
        assert!((off.value() - 0.125f64.sqrt()).abs() < 1e-6);
        assert!(errors(outputs([1.0; 4], 0.01)).are_small());
        assert!(!errors(outputs([0.0; 4], f32::NAN)).are_small());
        assert!(!errors(outputs([f32::NAN, 0.0, 0.0, 0.0], 0.0)).are_small());
    }
}
