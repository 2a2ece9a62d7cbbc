//! Positions whose answers are known, for checking a device or a precision.

use std::iter::Sum;

use super::{Backend, BackendError, Batch, Outputs, Precision, Values};

/// How far a value may be off. Logits and game lengths may be off by a multiple of it.
#[derive(Clone, Copy, Debug)]
pub struct Tolerance(f32);

impl Tolerance {
    /// For admitting kernels.
    pub fn strict(precision: Precision) -> Tolerance {
        Tolerance(match precision {
            Precision::Fp32 => 1e-3,
            Precision::Int8 => 0.12,
            _ => 3e-2,
        })
    }

    /// For kernels at work, where a false alarm would cost a search.
    pub fn generous(precision: Precision) -> Tolerance {
        Tolerance(match precision {
            Precision::Fp32 => 1e-2,
            Precision::Int8 => 0.25,
            _ => 8e-2,
        })
    }
}

/// Positions with a trusted backend's outputs for them.
#[derive(Clone, Debug)]
pub struct KnownAnswers {
    positions: Batch,
    expected: Outputs,
}

impl KnownAnswers {
    /// `positions` must not be empty.
    pub fn new(positions: Batch, trusted: &dyn Backend) -> Result<KnownAnswers, BackendError> {
        let mut expected = Outputs::default();
        trusted.stream()?.run(&positions, &mut expected)?;
        Ok(KnownAnswers {
            positions,
            expected,
        })
    }

    pub fn positions(&self) -> &Batch {
        &self.positions
    }

    /// A batch of any size, made by repeating the positions.
    pub fn batch(&self, size: usize) -> Batch {
        self.positions.repeated(size)
    }

    /// Checks the outputs for a [`KnownAnswers::batch`], and names the first that is off by more
    /// than rounding explains.
    pub fn check(&self, outputs: &Outputs, precision: Precision) -> Result<(), String> {
        let tolerance = Tolerance::strict(precision);
        (self.answers(outputs)).try_for_each(|(known, got)| self.compare(known, got, tolerance))
    }

    /// Checks the answer to one of the positions.
    pub fn compare(
        &self,
        known: usize,
        (values, logits): (Values, &[f32]),
        Tolerance(unit): Tolerance,
    ) -> Result<(), String> {
        let (expected, expected_logits) = self.expected.of(&self.positions, known);
        // A small logit is a difference of terms as large as the others, and inherits their error.
        let spread = expected_logits
            .iter()
            .fold(4.0, |top, logit| (logit.abs() / 2.0).max(top));
        let values = [
            ("value", values.q, expected.q, 1.0),
            ("draw rate", values.d, expected.d, 1.0),
            ("game length", values.m, expected.m, 30.0),
        ];
        let logits = logits.iter().zip(expected_logits);
        let logits = logits.map(|(&got, &want)| ("policy logit", got, want, spread));
        for (name, got, want, scale) in values.into_iter().chain(logits) {
            let is_close = (got - want).abs() <= unit * (scale + want.abs() / 2.0);
            // Where the network itself overflows, there is no right answer.
            if !is_close && want.is_finite() {
                return Err(format!(
                    "it gave a {name} of {got} where the CPU gives {want}"
                ));
            }
        }
        Ok(())
    }

    /// How far the outputs for a [`KnownAnswers::batch`] are off at most: in values, and in logits.
    pub fn largest_errors(&self, outputs: &Outputs) -> [f32; 2] {
        let mut errors = [0.0f32; 2];
        for (known, (values, logits)) in self.answers(outputs) {
            let (expected, expected_logits) = self.expected.of(&self.positions, known);
            errors[0] = errors[0]
                .max((values.q - expected.q).abs())
                .max((values.d - expected.d).abs());
            for (got, want) in logits.iter().zip(expected_logits) {
                errors[1] = errors[1].max((got - want).abs());
            }
        }
        errors
    }

    /// Each answer to a [`KnownAnswers::batch`], with the position that it belongs to.
    fn answers<'a>(
        &'a self,
        outputs: &'a Outputs,
    ) -> impl Iterator<Item = (usize, (Values, &'a [f32]))> {
        let mut logits = &outputs.logits[..];
        let known = (0..self.positions.len()).cycle();
        known.zip(&outputs.values).map(move |(known, &values)| {
            let own;
            (own, logits) = logits.split_at(self.positions.span(known).len());
            (known, (values, own))
        })
    }
}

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

    /// Whether they are about as small as those with which 8 bits won their match, and about a
    /// hundredth of a small network's own losses. Errors that are not finite are not.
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

/// Repeats `work` until a good self-check follows it with no fault in between.
pub fn repeat_until_verified<T>(backend: &dyn Backend, mut work: impl FnMut() -> T) -> T {
    loop {
        let faults = backend.health().faults;
        let result = work();
        backend.verify();
        if backend.health().faults == faults {
            return result;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
