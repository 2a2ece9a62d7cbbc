//! A layer's weights with the kernels' padding, and in the kernels' orders.

use half::f16;
use half::vec::HalfFloatVecExt;

use crate::net::{Function, Layer, Norm};

/// Spaces channels out: each run of `length` starts `pitch` after the one before.
#[derive(Clone, Copy)]
pub struct ChannelLayout {
    pub length: usize,
    pub pitch: usize,
}

impl ChannelLayout {
    /// Leaves channels where they are.
    pub const CONTIGUOUS: ChannelLayout = ChannelLayout {
        length: usize::MAX,
        pitch: 0,
    };

    pub fn place(self, channel: usize) -> usize {
        channel / self.length * self.pitch + channel % self.length
    }
}

/// Its spare inputs are ignored, and its spare outputs are zero.
pub struct PaddedLayer {
    pub depth: usize,
    pub function: Function,
    /// `[output][input]`
    weights: Vec<f32>,
    pub biases: Vec<f32>,
}

impl PaddedLayer {
    pub fn zeros(depth: usize, width: usize, function: Function) -> PaddedLayer {
        let silent = if function == Function::Sigmoid {
            -1e4
        } else {
            0.0
        };
        PaddedLayer {
            depth,
            function,
            weights: vec![0.0; depth * width],
            biases: vec![silent; width],
        }
    }

    /// A layer that is only padded.
    pub fn padded(layer: &Layer, depth: usize, width: usize) -> PaddedLayer {
        PaddedLayer::zeros(depth, width, layer.function).with(
            layer,
            ChannelLayout::CONTIGUOUS,
            |output| output,
        )
    }

    /// Puts a layer in. `place` says where each of its outputs goes.
    pub fn with(
        mut self,
        layer: &Layer,
        inputs: ChannelLayout,
        place: impl Fn(usize) -> usize,
    ) -> PaddedLayer {
        let length = inputs.length.min(layer.inputs);
        for (output, &bias) in layer.biases.iter().enumerate() {
            self.biases[place(output)] = bias;
            let row = &mut self.weights[place(output) * self.depth..][..self.depth];
            for first in (0..layer.inputs).step_by(length) {
                let run = &mut row[inputs.place(first)..][..length];
                layer.weights.decode(output * layer.inputs + first, run);
            }
        }
        self
    }

    /// Takes in a layer norm of its inputs, all but the factor that gives each row unit variance.
    /// The inputs' mean drops out because each output's weights then sum to zero.
    pub fn fold_norm(&mut self, norm: &Norm) {
        for (row, bias) in self.weights.chunks_mut(self.depth).zip(&mut self.biases) {
            let row = &mut row[..norm.scales.len()];
            let mut total = 0.0;
            for ((weight, scale), offset) in row.iter_mut().zip(&norm.scales).zip(&norm.offsets) {
                *bias += *weight * offset;
                *weight *= scale;
                total += *weight;
            }
            let mean = total / row.len() as f32;
            row.iter_mut().for_each(|weight| *weight -= mean);
        }
    }

    pub fn width(&self) -> usize {
        self.biases.len()
    }

    /// `[input][output]`, for the portable GEMM. The width is a multiple of 16.
    pub fn transposed(&self) -> Vec<f32> {
        let mut columns = vec![0.0; self.weights.len()];
        for (band, rows) in self.weights.chunks(16 * self.depth).enumerate() {
            for (input, column) in columns.chunks_mut(self.width()).enumerate() {
                for (output, weight) in column[16 * band..][..16].iter_mut().enumerate() {
                    *weight = rows[output * self.depth + input];
                }
            }
        }
        columns
    }

    /// Appends a panel of 64 outputs at `inputs`, as `kernels/attention/fragments.cl` lays it out.
    pub fn pack_panel(&self, panel: usize, inputs: std::ops::Range<usize>, packed: &mut Vec<f16>) {
        let mut piece = Vec::with_capacity(64 * inputs.len());
        for step in inputs.start / 16..inputs.end / 16 {
            for at in 0..4 * 32 * 2 {
                let (tile, lane) = (at / 64 * 2 + at % 2, at / 2 % 32);
                let output =
                    64 * panel + tile / 4 * 32 + lane / 8 * 8 + tile % 4 * 2 + lane / 4 % 2;
                let input = step / 2 * 32 + lane % 4 * 8 + step % 2 * 4;
                let run = self.weights.get(output * self.depth + input..);
                piece.extend(run.and_then(<[f32]>::first_chunk).unwrap_or(&[0.0; 4]));
            }
        }
        packed.append(&mut Vec::from_f32_slice(&piece));
    }

    /// The output in a row of [`PaddedLayer::rows_in_chunk_order`].
    pub fn output_of_row(row: usize) -> usize {
        row / 32 * 32 + row % 8 / 2 * 8 + row / 8 % 4 * 2 + row % 2
    }

    /// `[output][input]`, with the outputs in the order of a warp's accumulators, for the pipeline.
    pub fn rows_in_chunk_order(&self) -> Vec<f32> {
        let row = |row| &self.weights[PaddedLayer::output_of_row(row) * self.depth..][..self.depth];
        (0..self.width()).map(row).collect::<Vec<_>>().concat()
    }

    /// All panels at their whole depth.
    pub fn packed(&self) -> Vec<f16> {
        let mut packed = Vec::new();
        for panel in 0..self.width().div_ceil(64) {
            self.pack_panel(panel, 0..self.depth, &mut packed);
        }
        packed
    }
}
