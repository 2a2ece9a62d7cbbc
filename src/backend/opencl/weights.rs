//! What all kernel families need to pad a network's weights.

use crate::net::{Conv, Dense, Network};

/// A gate's bias in a block without SE: its sigmoid rounds to 1.
pub const OPEN_GATE: f32 = 30.0;

/// Kernels take all widths in multiples of 16. Zero weights keep the extra channels at zero.
pub fn padded(width: usize) -> usize {
    width.next_multiple_of(16)
}

/// `values`, followed by zeros up to `length`.
pub fn extended(values: &[f32], length: usize) -> Vec<f32> {
    let mut values = values.to_vec();
    values.resize(length, 0.0);
    values
}

/// Zero outside the layer.
pub fn conv_weight(conv: &Conv, output: usize, input: usize, tap: usize) -> f32 {
    if output >= conv.outputs || input >= conv.inputs {
        return 0.0;
    }
    conv.weights[(output * conv.inputs + input) * conv.side * conv.side + tap]
}

/// Zero outside the layer.
pub fn dense_weight(dense: &Dense, output: usize, input: usize) -> f32 {
    if output >= dense.outputs || input >= dense.inputs {
        return 0.0;
    }
    dense.weights[output * dense.inputs + input]
}

/// The channels of the first convolution. Planes that it does not read cost nothing.
pub struct LivePlanes(Vec<usize>);

impl LivePlanes {
    pub fn of(network: &Network) -> LivePlanes {
        let mut planes = network.tower().live_planes();
        // The kernels need at least one.
        if planes.is_empty() {
            planes.push(0);
        }
        LivePlanes(planes)
    }

    /// The plane that feeds an input channel; `None` for padding.
    pub fn plane(&self, channel: usize) -> Option<usize> {
        self.0.get(channel).copied()
    }

    pub fn channels(&self) -> usize {
        padded(self.0.len())
    }

    /// The kernels' table of [`LivePlanes::plane`].
    pub fn table(&self) -> Vec<u8> {
        let planes = (0..self.channels()).map(|channel| self.plane(channel).unwrap_or(0));
        planes.map(|plane| plane as u8).collect()
    }
}
