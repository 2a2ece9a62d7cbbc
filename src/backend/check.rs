//! Positions whose answers are known, for checking a device or a precision.

use super::{Backend, BackendError, Batch, Outputs, Precision, Values};

/// How far a value may be off. Logits and game lengths may be off by a multiple of it.
#[derive(Clone, Copy, Debug)]
pub struct Tolerance(f32);

impl Tolerance {
    /// For testing kernels before they are used.
    pub fn strict(precision: Precision) -> Tolerance {
        Tolerance(match precision {
            Precision::Fp32 => 1e-3,
            Precision::Int8 => 0.12,
            _ => 3e-2,
        })
    }

    /// For the self-checks of kernels in use, where a false alarm would cost a search.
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
        let mut answers = self.answers(outputs);
        answers.try_for_each(|(known, got)| self.compare(known, got, tolerance))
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
