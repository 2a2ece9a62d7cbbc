//! The input layer and the residual blocks.
//!
//! Between two products, each board's vector of channels is restored, biased, activated and
//! transformed again in one visit, while it is in the first-level cache.

use bytemuck::Zeroable;

use super::dense::SmallDense;
use super::input::{InputConv, Margined, Terms};
use super::simd::{Vector, vectors_for, zeros};
use super::winograd::{
    Board, Halfway, Spectrum, WinogradConv, restore_files, restore_line, transform,
    transform_files, transform_line,
};
use crate::encode::Planes;
use crate::net::{Activation, Block, Network, Residual, SQUARES, SqueezeExcite};

/// A group of positions on its way through the network.
pub struct Features<V> {
    /// The vectors of the tower's channels.
    pub width: usize,
    /// `[position][width]`: the output of the last block.
    pub boards: Vec<Board<V>>,
    /// The entries that a position has in `spectra`: enough for the widest 3x3 convolution.
    pub stride: usize,
    /// `[position][stride]`: `boards`, transformed.
    pub spectra: Vec<Spectrum<V>>,
    pub halfway: Halfway<V>,
    terms: Terms,
    margined: Margined<V>,
    /// One position's output of a block's second convolution.
    residual: Vec<Board<V>>,
    means: Vec<V>,
    squeezed: Vec<V>,
}

impl<V: Vector> Features<V> {
    pub fn new(width: usize, stride: usize) -> Self {
        Features {
            width,
            boards: Vec::new(),
            stride,
            spectra: Vec::new(),
            halfway: Zeroable::zeroed(),
            terms: Terms::default(),
            margined: Zeroable::zeroed(),
            residual: zeros(width),
            means: zeros(width),
            squeezed: Vec::new(),
        }
    }
}

pub struct Tower<V> {
    activation: Activation,
    width: usize,
    stride: usize,
    input: InputConv<V>,
    blocks: Vec<PackedBlock<V>>,
}

struct PackedBlock<V> {
    first: WinogradConv<V>,
    second: WinogradConv<V>,
    se: Option<PackedSe<V>>,
}

struct PackedSe<V> {
    squeeze: SmallDense<V>,
    gates: SmallDense<V>,
    offsets: SmallDense<V>,
}

impl<V: Vector> Tower<V> {
    pub fn new(network: &Network, tower: &Residual, rounded: bool) -> Self {
        let channels = network.channels();
        let se = |se: &SqueezeExcite| PackedSe {
            squeeze: SmallDense::whole(&se.squeeze),
            gates: SmallDense::new(&se.excite, 0..channels),
            offsets: SmallDense::new(&se.excite, channels..2 * channels),
        };
        let block = |block: &Block| PackedBlock {
            first: WinogradConv::new(&block.first, rounded),
            second: WinogradConv::new(&block.second, rounded),
            se: block.se.as_ref().map(se),
        };
        Tower {
            activation: network.activation,
            width: vectors_for::<V>(channels),
            stride: vectors_for::<V>(network.widest_convolution()),
            input: InputConv::new(&tower.input, network.format),
            blocks: tower.blocks.iter().map(block).collect(),
        }
    }

    pub fn run(&self, positions: &[Planes], features: &mut Features<V>) {
        let count = positions.len();
        features
            .boards
            .resize(count * self.width, Zeroable::zeroed());
        features
            .spectra
            .resize(count * self.stride, Zeroable::zeroed());
        for (position, planes) in positions.iter().enumerate() {
            self.input.list_terms(planes, &mut features.terms);
            V::accelerated(
                #[inline(always)]
                || self.enter(position, features),
            );
        }
        for block in &self.blocks {
            block.first.apply(&mut features.spectra, self.stride);
            V::accelerated(
                #[inline(always)]
                || self.bridge(&block.first.biases, features),
            );
            block.second.apply(&mut features.spectra, self.stride);
            V::accelerated(
                #[inline(always)]
                || {
                    for position in 0..count {
                        self.finish_block(block, position, features);
                    }
                },
            );
        }
    }

    #[inline(always)]
    fn enter(&self, position: usize, features: &mut Features<V>) {
        for vector in 0..self.width {
            let board = &mut features.boards[position * self.width + vector];
            (self.input).apply(&features.terms, vector, &mut features.margined, board);
            for rank in board.iter_mut() {
                *rank = activate_line(*rank, self.activation);
            }
            let spectrum = &mut features.spectra[position * self.stride + vector];
            transform(board, &mut features.halfway, spectrum);
        }
    }

    /// Turns the output of a block's first convolution into the input of its second.
    #[inline(always)]
    fn bridge(&self, biases: &[V], features: &mut Features<V>) {
        let halfway = &mut features.halfway;
        for spectra in features.spectra.chunks_exact_mut(self.stride) {
            for (spectrum, &bias) in spectra.iter_mut().zip(biases) {
                restore_files(spectrum, halfway);
                for rank in halfway.iter_mut() {
                    let mut line = restore_line(*rank);
                    for value in &mut line {
                        *value = *value + bias;
                    }
                    *rank = transform_line(activate_line(line, self.activation));
                }
                transform_files(halfway, spectrum);
            }
        }
    }

    /// Applies the SE unit and the skip connection to the second convolution's output.
    #[inline(always)]
    fn finish_block(&self, block: &PackedBlock<V>, position: usize, features: &mut Features<V>) {
        let spectra = &mut features.spectra[position * self.stride..][..self.width];
        let boards = &mut features.boards[position * self.width..][..self.width];
        let (halfway, biases) = (&mut features.halfway, &block.second.biases);

        for (vector, residual) in features.residual.iter_mut().enumerate() {
            restore_files(&spectra[vector], halfway);
            let mut sum = V::zero();
            for rank in 0..8 {
                residual[rank] = restore_line(halfway[rank]);
                let [a, b, c, d, e, f, g, h] = residual[rank];
                sum = sum + (((a + b) + (c + d)) + ((e + f) + (g + h)));
            }
            features.means[vector] = sum.scale_add(1.0 / SQUARES as f32, biases[vector]);
        }
        if let Some(se) = &block.se {
            features.squeezed.clear();
            for vector in 0..se.squeeze.width() {
                let sum = se.squeeze.output(vector, &features.means);
                features.squeezed.push(sum.activate(self.activation));
            }
        }
        for (vector, residual) in features.residual.iter().enumerate() {
            let (mut scale, mut offset) = (V::splat(1.0), biases[vector]);
            if let Some(se) = &block.se {
                scale = se.gates.output(vector, &features.squeezed).sigmoid();
                offset = scale.mul_add(offset, se.offsets.output(vector, &features.squeezed));
            }
            let board = &mut boards[vector];
            for rank in 0..8 {
                let mut line = board[rank];
                for file in 0..8 {
                    line[file] = residual[rank][file].mul_add(scale, line[file] + offset);
                }
                board[rank] = activate_line(line, self.activation);
                halfway[rank] = transform_line(board[rank]);
            }
            transform_files(halfway, &mut spectra[vector]);
        }
    }
}

#[inline(always)]
fn activate_line<V: Vector>(mut line: [V; 8], activation: Activation) -> [V; 8] {
    for value in &mut line {
        *value = value.activate(activation);
    }
    line
}
