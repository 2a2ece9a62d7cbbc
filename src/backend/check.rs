//! Positions whose answers are known, for checking a device.

use super::{Backend, BackendError, Batch, Outputs, Precision};

/// Positions with a trusted backend's outputs for them.
#[derive(Clone, Debug)]
pub struct Probe {
    positions: Batch,
    expected: Outputs,
}

impl Probe {
    /// `positions` must not be empty.
    pub fn new(positions: Batch, trusted: &dyn Backend) -> Result<Probe, BackendError> {
        let mut expected = Outputs::default();
        trusted.lane()?.run(&positions, &mut expected)?;
        Ok(Probe {
            positions,
            expected,
        })
    }

    /// A batch of any size, made by repeating the positions.
    pub fn batch(&self, size: usize) -> Batch {
        let mut batch = Batch::default();
        for index in (0..self.positions.len()).cycle().take(size) {
            batch.push_from(&self.positions, index);
        }
        batch
    }

    /// Checks the outputs for a [`Probe::batch`], and names the first that is off by more than
    /// rounding explains.
    pub fn check(&self, outputs: &Outputs, precision: Precision) -> Result<(), String> {
        let unit = if precision == Precision::Fp32 {
            1e-3
        } else {
            3e-2
        };
        let logits = outputs
            .logits
            .iter()
            .zip(self.expected.logits.iter().cycle());
        let values = outputs
            .values
            .iter()
            .zip(self.expected.values.iter().cycle());
        let numbers = values
            .flat_map(|(got, want)| {
                [
                    ("value", got.q, want.q, 1.0),
                    ("draw rate", got.d, want.d, 1.0),
                    ("game length", got.m, want.m, 30.0),
                ]
            })
            .chain(logits.map(|(&got, &want)| ("policy logit", got, want, 4.0)));
        for (name, got, want, scale) in numbers {
            if !got.is_finite() || (got - want).abs() > unit * (scale + want.abs() / 2.0) {
                return Err(format!(
                    "it gave a {name} of {got} where the CPU gives {want}"
                ));
            }
        }
        Ok(())
    }
}
