//! The input layer and the tower, residual or hybrid.
//!
//! Between two GEMMs, each board's vector of channels is restored, biased, activated and
//! transformed again in one visit, while it is in the first-level cache.

use bytemuck::Zeroable;

use super::Quantisation;
use super::dense::SmallDense;
use super::input::{InputConv, PaddedBoard, SparseInput};
use super::self_attention::{AttentionStack, Relations, StackScratch};
use super::simd::{Vector, vectors_for, zeros};
use super::winograd::{
    Board, HalfTransformed, WinogradConv, WinogradTiles, inverse_files, inverse_line, transform,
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
    /// The entries that a position has in `transformed`: enough for the widest 3x3 convolution.
    pub stride: usize,
    /// `[position][stride]`: `boards`, transformed, if a convolution follows.
    pub transformed: Vec<WinogradTiles<V>>,
    pub half_transformed: HalfTransformed<V>,
    terms: SparseInput,
    padded: PaddedBoard<V>,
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
            transformed: Vec::new(),
            half_transformed: Zeroable::zeroed(),
            terms: SparseInput::default(),
            padded: Zeroable::zeroed(),
            residual: zeros(width),
            means: zeros(width),
            squeezed: Vec::new(),
            relations: Vec::new(),
            attention: StackScratch::new(width),
        }
    }
}

pub struct PackedTower<V> {
    activation: Activation,
    width: usize,
    stride: usize,
    input: InputConv<V>,
    stages: Vec<TowerStage<V>>,
    policy_convolves: bool,
}

enum TowerStage<V> {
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
    fn new(block: &Block, int16: bool) -> Self {
        let channels = block.second.outputs;
        let se = |se: &SqueezeExcite| PackedSe {
            squeeze: SmallDense::whole(&se.squeeze),
            gates: SmallDense::new(&se.excite, 0..channels),
            offsets: SmallDense::new(&se.excite, channels..2 * channels),
        };
        PackedBlock {
            first: WinogradConv::new(&block.first, int16),
            second: WinogradConv::new(&block.second, int16),
            se: block.se.as_ref().map(se),
        }
    }
}

impl<V: Vector> PackedTower<V> {
    pub fn residual(network: &Network, tower: &Residual, int16: bool) -> Self {
        let stage = |block| TowerStage::Block(Box::new(PackedBlock::new(block, int16)));
        PackedTower::new(
            network,
            &tower.input,
            tower.blocks.iter().map(stage).collect(),
        )
    }

    pub fn hybrid(network: &Network, body: &Hybrid, quantisation: Quantisation) -> Self {
        let int16 = quantisation.int16;
        let mut stages = Vec::new();
        for layer in &body.layers {
            match (layer, stages.last_mut()) {
                (HybridLayer::Convolution(block), _) => {
                    stages.push(TowerStage::Block(Box::new(PackedBlock::new(block, int16))));
                }
                (HybridLayer::Attention(layer), Some(TowerStage::Attention(stack))) => {
                    stack.push(layer)
                }
                (HybridLayer::Attention(layer), _) => {
                    stages.push(TowerStage::Attention(AttentionStack::new(
                        layer,
                        quantisation,
                    )));
                }
            }
        }
        PackedTower::new(network, &body.stem, stages)
    }

    fn new(network: &Network, input: &Conv, stages: Vec<TowerStage<V>>) -> Self {
        PackedTower {
            activation: network.activation,
            width: vectors_for::<V>(network.channels()),
            stride: vectors_for::<V>(network.widest_convolution()),
            input: InputConv::new(input, network.format),
            stages,
            policy_convolves: matches!(network.policy, PolicyHead::Convolution { .. }),
        }
    }

    /// Whether stage `index`, or after the last the policy head, starts with a 3x3 convolution.
    fn starts_with_convolution(&self, index: usize) -> bool {
        let stage = self.stages.get(index);
        stage.map_or(self.policy_convolves, |stage| {
            matches!(stage, TowerStage::Block(_))
        })
    }

    pub fn run(&self, positions: &[Planes], features: &mut Features<V>) {
        let count = positions.len();
        features
            .boards
            .resize(count * self.width, Zeroable::zeroed());
        features
            .transformed
            .resize(count * self.stride, Zeroable::zeroed());
        features.relations.clear();
        for (position, planes) in positions.iter().enumerate() {
            self.input.list_terms(planes, &mut features.terms);
            V::accelerated(
                #[inline(always)]
                || self.run_input_layer(position, features),
            );
        }
        for (index, stage) in self.stages.iter().enumerate() {
            let transforms = self.starts_with_convolution(index + 1);
            match stage {
                TowerStage::Block(block) => self.run_block(block, transforms, features),
                TowerStage::Attention(stack) => {
                    self.run_attention(stack, positions, transforms, features)
                }
            }
        }
    }

    /// With `transforms`, this also sets `transformed` for a convolution that follows.
    fn run_block(&self, block: &PackedBlock<V>, transforms: bool, features: &mut Features<V>) {
        block.first.apply(&mut features.transformed, self.stride);
        V::accelerated(
            #[inline(always)]
            || self.between_convolutions(&block.first.biases, features),
        );
        block.second.apply(&mut features.transformed, self.stride);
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

    /// With `transforms`, this also sets `transformed` for a convolution that follows.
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
                let transformed = &mut features.transformed[position * self.stride..];
                V::accelerated(
                    #[inline(always)]
                    || {
                        for (board, tiles) in boards.iter().zip(transformed) {
                            transform(board, &mut features.half_transformed, tiles);
                        }
                    },
                );
            }
        }
    }

    #[inline(always)]
    fn run_input_layer(&self, position: usize, features: &mut Features<V>) {
        for vector in 0..self.width {
            let board = &mut features.boards[position * self.width + vector];
            self.input
                .apply(&features.terms, vector, &mut features.padded, board);
            for rank in board.iter_mut() {
                *rank = activate_line(*rank, self.activation);
            }
            if self.starts_with_convolution(0) {
                let tiles = &mut features.transformed[position * self.stride + vector];
                transform(board, &mut features.half_transformed, tiles);
            }
        }
    }

    /// Turns the output of a block's first convolution into the input of its second.
    #[inline(always)]
    fn between_convolutions(&self, biases: &[V], features: &mut Features<V>) {
        let half_transformed = &mut features.half_transformed;
        for transformed in features.transformed.chunks_exact_mut(self.stride) {
            for (tiles, &bias) in transformed.iter_mut().zip(biases) {
                inverse_files(tiles, half_transformed);
                for rank in half_transformed.iter_mut() {
                    let mut line = inverse_line(*rank);
                    for value in &mut line {
                        *value = *value + bias;
                    }
                    *rank = transform_line(activate_line(line, self.activation));
                }
                transform_files(half_transformed, tiles);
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
        let transformed = &mut features.transformed[position * self.stride..][..self.width];
        let boards = &mut features.boards[position * self.width..][..self.width];
        let half_transformed = &mut features.half_transformed;
        let biases = &block.second.biases;

        for (vector, residual) in features.residual.iter_mut().enumerate() {
            inverse_files(&transformed[vector], half_transformed);
            let mut sum = V::zero();
            for rank in 0..8 {
                residual[rank] = inverse_line(half_transformed[rank]);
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
                    half_transformed[rank] = transform_line(board[rank]);
                }
            }
            if TRANSFORMS {
                transform_files(half_transformed, &mut transformed[vector]);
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
