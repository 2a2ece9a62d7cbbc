//! The input layer and the tower, residual or hybrid.
//!
//! Between two products, each board's vector of channels is restored, biased, activated and
//! transformed again in one visit, while it is in the first-level cache.

use bytemuck::Zeroable;

use super::dense::SmallDense;
use super::input::{InputConv, Margined, Terms};
use super::self_attention::{AttentionStack, Relations, StackScratch};
use super::simd::{Vector, vectors_for, zeros};
use super::winograd::{
    Board, Halfway, Spectrum, WinogradConv, restore_files, restore_line, transform,
    transform_files, transform_line,
};
use crate::encode::Planes;
use crate::net::{
    Activation, Block, Conv, Hybrid, HybridLayer, Network, PolicyHead, Residual, SQUARES,
    SqueezeExcite,
};

/// A group of positions on its way through the network.
pub struct Features<V> {
    /// The vectors of the tower's channels.
    pub width: usize,
    /// `[position][width]`: the output of the last block.
    pub boards: Vec<Board<V>>,
    /// The entries that a position has in `spectra`: enough for the widest 3x3 convolution.
    pub stride: usize,
    /// `[position][stride]`: `boards`, transformed, if a convolution follows.
    pub spectra: Vec<Spectrum<V>>,
    pub halfway: Halfway<V>,
    terms: Terms,
    margined: Margined<V>,
    /// One position's output of a block's second convolution.
    residual: Vec<Board<V>>,
    means: Vec<V>,
    squeezed: Vec<V>,
    /// `[position]`, from the first attention layer on.
    relations: Vec<Relations>,
    attention: StackScratch<V>,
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
            relations: Vec::new(),
            attention: StackScratch::new(width),
        }
    }
}

pub struct Tower<V> {
    activation: Activation,
    width: usize,
    stride: usize,
    input: InputConv<V>,
    stages: Vec<Stage<V>>,
    policy_convolves: bool,
}

enum Stage<V> {
    Block(Box<PackedBlock<V>>),
    Attention(AttentionStack<V>),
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

impl<V: Vector> PackedBlock<V> {
    fn new(block: &Block, rounded: bool) -> Self {
        let channels = block.second.outputs;
        let se = |se: &SqueezeExcite| PackedSe {
            squeeze: SmallDense::whole(&se.squeeze),
            gates: SmallDense::new(&se.excite, 0..channels),
            offsets: SmallDense::new(&se.excite, channels..2 * channels),
        };
        PackedBlock {
            first: WinogradConv::new(&block.first, rounded),
            second: WinogradConv::new(&block.second, rounded),
            se: block.se.as_ref().map(se),
        }
    }
}

impl<V: Vector> Tower<V> {
    pub fn residual(network: &Network, tower: &Residual, rounded: bool) -> Self {
        let stage = |block| Stage::Block(Box::new(PackedBlock::new(block, rounded)));
        Tower::new(
            network,
            &tower.input,
            tower.blocks.iter().map(stage).collect(),
        )
    }

    pub fn hybrid(network: &Network, body: &Hybrid, rounded: bool) -> Self {
        let mut stages = Vec::new();
        for layer in &body.layers {
            match (layer, stages.last_mut()) {
                (HybridLayer::Convolution(block), _) => {
                    stages.push(Stage::Block(Box::new(PackedBlock::new(block, rounded))));
                }
                (HybridLayer::Attention(layer), Some(Stage::Attention(stack))) => stack.push(layer),
                (HybridLayer::Attention(layer), _) => {
                    stages.push(Stage::Attention(AttentionStack::new(layer, rounded)));
                }
            }
        }
        Tower::new(network, &body.stem, stages)
    }

    fn new(network: &Network, input: &Conv, stages: Vec<Stage<V>>) -> Self {
        Tower {
            activation: network.activation,
            width: vectors_for::<V>(network.channels()),
            stride: vectors_for::<V>(network.widest_convolution()),
            input: InputConv::new(input, network.format),
            stages,
            policy_convolves: matches!(network.policy, PolicyHead::Convolution { .. }),
        }
    }

    /// Whether stage `index`, or after the last the policy head, starts with a 3x3 convolution.
    fn reads_spectra(&self, index: usize) -> bool {
        let stage = self.stages.get(index);
        stage.map_or(self.policy_convolves, |stage| {
            matches!(stage, Stage::Block(_))
        })
    }

    pub fn run(&self, positions: &[Planes], features: &mut Features<V>) {
        let count = positions.len();
        features
            .boards
            .resize(count * self.width, Zeroable::zeroed());
        features
            .spectra
            .resize(count * self.stride, Zeroable::zeroed());
        features.relations.clear();
        for (position, planes) in positions.iter().enumerate() {
            self.input.list_terms(planes, &mut features.terms);
            V::accelerated(
                #[inline(always)]
                || self.enter(position, features),
            );
        }
        for (index, stage) in self.stages.iter().enumerate() {
            let transforms = self.reads_spectra(index + 1);
            match stage {
                Stage::Block(block) => self.run_block(block, transforms, features),
                Stage::Attention(stack) => {
                    self.run_attention(stack, positions, transforms, features)
                }
            }
        }
    }

    /// With `transforms`, this also sets the spectra for a convolution that follows.
    fn run_block(&self, block: &PackedBlock<V>, transforms: bool, features: &mut Features<V>) {
        block.first.apply(&mut features.spectra, self.stride);
        V::accelerated(
            #[inline(always)]
            || self.bridge(&block.first.biases, features),
        );
        block.second.apply(&mut features.spectra, self.stride);
        V::accelerated(
            #[inline(always)]
            || {
                for position in 0..features.boards.len() / self.width {
                    if transforms {
                        self.finish_block::<true>(block, position, features);
                    } else {
                        self.finish_block::<false>(block, position, features);
                    }
                }
            },
        );
    }

    /// With `transforms`, this also sets the spectra for a convolution that follows.
    fn run_attention(
        &self,
        stack: &AttentionStack<V>,
        positions: &[Planes],
        transforms: bool,
        features: &mut Features<V>,
    ) {
        if features.relations.is_empty() {
            features
                .relations
                .extend(positions.iter().map(Relations::new::<V>));
        }
        for (position, boards) in features.boards.chunks_exact_mut(self.width).enumerate() {
            stack.run(
                boards,
                &features.relations[position],
                &mut features.attention,
            );
            if transforms {
                let spectra = &mut features.spectra[position * self.stride..];
                V::accelerated(
                    #[inline(always)]
                    || {
                        for (board, spectrum) in boards.iter().zip(spectra) {
                            transform(board, &mut features.halfway, spectrum);
                        }
                    },
                );
            }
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
            if self.reads_spectra(0) {
                let spectrum = &mut features.spectra[position * self.stride + vector];
                transform(board, &mut features.halfway, spectrum);
            }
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
    fn finish_block<const TRANSFORMS: bool>(
        &self,
        block: &PackedBlock<V>,
        position: usize,
        features: &mut Features<V>,
    ) {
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
                if TRANSFORMS {
                    halfway[rank] = transform_line(board[rank]);
                }
            }
            if TRANSFORMS {
                transform_files(halfway, &mut spectra[vector]);
            }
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
