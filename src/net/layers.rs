//! Turns a file's bare tensors into layers whose sizes agree and whose weights are finite.

use super::error::Problem;
use super::{Conv, Dense};

/// The most channels, or units of a dense layer.
pub const MAX_WIDTH: usize = 4096;
/// The most residual blocks or encoder layers.
pub const MAX_BLOCKS: usize = 256;
pub(super) const MAX_HEADS: usize = 256;

const BATCH_NORM_EPSILON: f32 = 1e-5;

/// A convolution and its batch norm as stored. An absent tensor is empty.
#[derive(Default)]
pub(super) struct StoredConv {
    pub weights: Vec<f32>,
    pub biases: Vec<f32>,
    pub means: Vec<f32>,
    pub variances: Vec<f32>,
    pub gammas: Vec<f32>,
    pub betas: Vec<f32>,
}

impl StoredConv {
    /// Folds the batch norm in. `outputs` is given where the architecture fixes it.
    pub fn fold(
        self,
        name: &str,
        inputs: usize,
        outputs: Option<usize>,
        side: usize,
    ) -> Result<Conv, Problem> {
        let fan_in = inputs * side * side;
        let mut weights = self.weights;
        let outputs = count_outputs(name, weights.len(), fan_in, outputs)?;
        let vector = |what, values, default| per_output(name, what, values, outputs, default);
        let mut biases = vector("biases", self.biases, Some(0.0))?;
        if !self.means.is_empty() {
            let means = vector("means", self.means, None)?;
            let variances = vector("variances", self.variances, None)?;
            let gammas = if self.betas.is_empty() {
                vec![1.0; outputs]
            } else {
                vector("gammas", self.gammas, None)?
            };
            let betas = vector("betas", self.betas, Some(0.0))?;
            for (output, row) in weights.chunks_mut(fan_in).enumerate() {
                let scale = gammas[output] / (variances[output] + BATCH_NORM_EPSILON).sqrt();
                row.iter_mut().for_each(|weight| *weight *= scale);
                biases[output] = scale * (biases[output] - means[output]) + betas[output];
            }
        }
        check_finite(name, &weights)?;
        check_finite(name, &biases)?;
        Ok(Conv {
            inputs,
            outputs,
            side,
            weights,
            biases,
        })
    }
}

/// `outputs` is given where the architecture fixes it. Absent biases are zero.
pub(super) fn dense(
    name: &str,
    weights: Vec<f32>,
    biases: Vec<f32>,
    inputs: usize,
    outputs: Option<usize>,
) -> Result<Dense, Problem> {
    let outputs = count_outputs(name, weights.len(), inputs, outputs)?;
    check_finite(name, &weights)?;
    Ok(Dense {
        inputs,
        outputs,
        weights,
        biases: per_output(name, "biases", biases, outputs, Some(0.0))?,
    })
}

pub(super) fn check_limit(what: &str, count: usize, limit: usize) -> Result<(), Problem> {
    if count > limit {
        let what = what.to_owned();
        return Err(Problem::OverLimit { what, count, limit });
    }
    Ok(())
}

/// The outputs of a layer with `count` weights.
pub(super) fn count_outputs(
    name: &str,
    count: usize,
    fan_in: usize,
    required: Option<usize>,
) -> Result<usize, Problem> {
    let expected = match required {
        Some(outputs) if count == outputs * fan_in => return Ok(outputs),
        Some(outputs) => (outputs * fan_in).to_string(),
        None if count > 0 && count.is_multiple_of(fan_in) => {
            check_limit(&format!("outputs in {name}"), count / fan_in, MAX_WIDTH)?;
            return Ok(count / fan_in);
        }
        None => format!("a positive multiple of {fan_in}"),
    };
    Err(Problem::Sizes(format!(
        "{name} has {count} weights instead of {expected}"
    )))
}

pub(super) fn per_output(
    name: &str,
    what: &str,
    values: Vec<f32>,
    outputs: usize,
    default: Option<f32>,
) -> Result<Vec<f32>, Problem> {
    match (values.len(), default) {
        (0, Some(default)) => Ok(vec![default; outputs]),
        (count, _) if count == outputs => check_finite(name, &values).map(|()| values),
        (count, _) => Err(Problem::Sizes(format!(
            "{name} has {count} {what} instead of {outputs}"
        ))),
    }
}

pub(super) fn check_finite(name: &str, values: &[f32]) -> Result<(), Problem> {
    if values.iter().all(|value| value.is_finite()) {
        Ok(())
    } else {
        Err(Problem::NotFinite(name.to_owned()))
    }
}
