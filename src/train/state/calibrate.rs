//! Readies an imported network for training without changing what it computes.

use super::convert::{line, places};
use super::{Draw, EPSILON, State};

impl State {
    /// Gives batch norm the statistics of real data, and the scales and offsets that undo them.
    /// `measured` is laid out as the parameters are.
    pub(in crate::train) fn adopt_statistics(&mut self, measured: &[f32]) {
        for unit in self.layout.units() {
            for channel in 0..unit.filters.outputs {
                let (slope, intercept) = line(&self.values, unit, channel);
                let [scale, offset, mean, variance] = places(unit, channel);
                self.values[scale] = slope * (measured[variance] + EPSILON).sqrt();
                self.values[offset] = intercept + slope * measured[mean];
                self.values[mean] = measured[mean];
                self.values[variance] = measured[variance];
            }
        }
    }

    /// A hidden unit that never fires gets no gradient. This draws its inputs' weights anew and
    /// zeroes its outputs'. `fired` has each perceptron's units.
    pub(in crate::train) fn revive(&mut self, fired: &[Vec<bool>]) {
        let mut draw = Draw::new(&mut self.values, self.steps);
        for (perceptron, fired) in self.layout.perceptrons().zip(fired) {
            let next = &perceptron.output.weights;
            for unit in (0..fired.len()).filter(|&unit| !fired[unit]) {
                draw.dense_unit(&perceptron.hidden, unit);
                (0..next.outputs).for_each(|output| draw.values[next.at(0, unit, output)] = 0.0);
            }
        }
    }
}
