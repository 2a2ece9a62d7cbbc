//! Readies an imported network for training without changing what it computes.

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;

use super::{EPSILON, State, draw, norm_line};
use crate::train::graph::Mlp;

impl State {
    /// Gives batch norm the statistics of real data, and the scales and offsets that undo them.
    /// `measured` is laid out as the parameters are.
    pub(in crate::train) fn adopt_statistics(&mut self, measured: &[f32]) {
        for parameter in &self.registry.parameters {
            let layer = parameter.name.strip_suffix(".norm.weight");
            let Some(norm) = layer.and_then(|layer| self.norm(layer)) else {
                continue;
            };
            for channel in 0..parameter.dimensions[0] {
                let (slope, intercept) = norm_line(&self.values, norm, channel);
                let [scale, offset, mean, variance] = norm.map(|start| start + channel);
                self.values[scale] = slope * (measured[variance] + EPSILON).sqrt();
                self.values[offset] = intercept + slope * measured[mean];
                self.values[mean] = measured[mean];
                self.values[variance] = measured[variance];
            }
        }
    }

    /// A hidden unit that never fires gets no gradient. This draws its inputs' weights anew and
    /// zeroes its outputs'.
    pub(in crate::train) fn revive<'a>(
        &mut self,
        fired: impl Iterator<Item = (&'a Mlp, &'a Vec<bool>)>,
    ) {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(self.steps);
        for (Mlp(name), fired) in fired {
            let [weights, biases, next] = ["hidden.weight", "hidden.bias", "output.weight"]
                .map(|part| self.parameter(&format!("{name}.{part}")));
            for unit in (0..fired.len()).filter(|&unit| !fired[unit]) {
                for parameter in [&weights, &biases] {
                    let first = parameter.start + unit * parameter.fan_in();
                    let own = &mut self.values[first..][..parameter.fan_in()];
                    draw(parameter, own, &mut rng);
                }
                let outputs = self.values[next.range()].chunks_mut(fired.len());
                outputs.for_each(|weights| weights[unit] = 0.0);
            }
        }
    }
}
