//! Seeded random networks for benchmarks, tuning and tests.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::{
    Activation, Block, Conv, Dense, Network, POLICY_PLANES, PolicyHead, PolicyKind, SQUARES,
    ScalarHead, Shape, SqueezeExcite,
};

const HEAD_PLANES: usize = 32;
const HEAD_HIDDEN: usize = 128;
const MOVES_LEFT_PLANES: usize = 8;
/// Makes up for the half of the variance that an activation removes.
const RECTIFIED: f32 = std::f32::consts::SQRT_2;

impl Network {
    /// A network that plays nonsense, but whose activations stay of order 1 at any depth, as a
    /// trained one's do. Only a classical policy head suits `InputFormat::LegacyV1`.
    pub fn random(shape: Shape, seed: u64) -> Network {
        let mut source = Source(Xoshiro256PlusPlus::seed_from_u64(seed));
        let channels = shape.channels;

        // About one plane in twelve is set on a square, and the clock goes up to 100.
        let planes = shape.format.planes();
        let mut input = source.conv(planes, channels, 3, 12f32.sqrt());
        let kernels = input.weights.chunks_mut(9);
        for kernel in kernels.skip(shape.format.clock_plane()).step_by(planes) {
            kernel.iter_mut().for_each(|weight| *weight /= 100.0);
        }

        // The blocks' variances add up, so each gets its share.
        let share = (shape.blocks as f32).sqrt().recip();
        let block = |_| Block {
            first: source.conv(channels, channels, 3, RECTIFIED),
            second: source.conv(channels, channels, 3, share),
            se: (shape.se > 0).then(|| SqueezeExcite {
                squeeze: source.dense(channels, shape.se, RECTIFIED),
                excite: source.dense(shape.se, 2 * channels, share),
            }),
        };
        let mut blocks: Vec<Block> = (0..shape.blocks).map(block).collect();
        if shape.activation == Activation::Mish {
            // Mish shrinks small values, so unlifted they would fade away. An SE gate passes half.
            let lift = if shape.se > 0 { 0.26 } else { 0.13 };
            let biases = blocks.iter_mut().flat_map(|block| &mut block.second.biases);
            biases.for_each(|bias| *bias += lift);
        }

        let value_outputs = if shape.wdl { 3 } else { 1 };
        Network {
            format: shape.format,
            activation: shape.activation,
            input,
            blocks,
            policy: source.policy_head(shape),
            value: source.scalar_head(channels, HEAD_PLANES, value_outputs, 0.5),
            moves_left: shape.moves_left.then(|| {
                let mut head = source.scalar_head(channels, MOVES_LEFT_PLANES, 1, 10.0);
                head.output.biases[0] += 60.0;
                head
            }),
        }
    }

    /// Has a convolution policy whose hidden layer is `policy_width` wide, and a value head whose
    /// sizes fill no tile. Files may hold such heads, though a [`Shape`] cannot describe them.
    #[cfg(test)]
    pub fn with_odd_heads(channels: usize, policy_width: usize) -> Network {
        let mut source = Source(Xoshiro256PlusPlus::seed_from_u64(1));
        Network {
            policy: PolicyHead::Convolution {
                hidden: source.conv(channels, policy_width, 3, RECTIFIED),
                output: source.conv(policy_width, POLICY_PLANES, 3, RECTIFIED),
            },
            value: ScalarHead {
                conv: source.conv(channels, 3, 1, RECTIFIED),
                hidden: source.dense(3 * SQUARES, 21, RECTIFIED),
                output: source.dense(21, 3, 0.5),
            },
            ..Network::random(Shape::new(channels, 1), 2)
        }
    }
}

struct Source(Xoshiro256PlusPlus);

impl Source {
    fn uniform(&mut self, count: usize, deviation: f32) -> Vec<f32> {
        let width = deviation * 12f32.sqrt();
        let draw = |_| (self.0.random::<f32>() - 0.5) * width;
        (0..count).map(draw).collect()
    }

    /// A layer whose outputs are about `gain` times as large as its inputs.
    fn dense(&mut self, inputs: usize, outputs: usize, gain: f32) -> Dense {
        Dense {
            inputs,
            outputs,
            weights: self.uniform(inputs * outputs, gain / (inputs as f32).sqrt()),
            biases: self.uniform(outputs, 0.1 * gain.min(1.0)),
        }
    }

    fn conv(&mut self, inputs: usize, outputs: usize, side: usize, gain: f32) -> Conv {
        let flat = self.dense(inputs * side * side, outputs, gain);
        Conv {
            inputs,
            outputs,
            side,
            weights: flat.weights,
            biases: flat.biases,
        }
    }

    fn policy_head(&mut self, shape: Shape) -> PolicyHead {
        let channels = shape.channels;
        match shape.policy {
            PolicyKind::Classical => PolicyHead::Classical {
                conv: self.conv(channels, HEAD_PLANES, 1, RECTIFIED),
                dense: self.dense(HEAD_PLANES * SQUARES, shape.format.policy_size(), RECTIFIED),
            },
            PolicyKind::Convolution => PolicyHead::Convolution {
                hidden: self.conv(channels, channels, 3, RECTIFIED),
                output: self.conv(channels, POLICY_PLANES, 3, RECTIFIED),
            },
            PolicyKind::Attention => PolicyHead::Attention {
                embedding: self.dense(channels, channels, 1.0),
                query: self.dense(channels, channels, RECTIFIED),
                key: self.dense(channels, channels, RECTIFIED),
                promotion: Dense {
                    biases: vec![0.0; 4],
                    ..self.dense(channels, 4, 0.5)
                },
            },
        }
    }

    fn scalar_head(
        &mut self,
        channels: usize,
        planes: usize,
        outputs: usize,
        gain: f32,
    ) -> ScalarHead {
        ScalarHead {
            conv: self.conv(channels, planes, 1, RECTIFIED),
            hidden: self.dense(planes * SQUARES, HEAD_HIDDEN, RECTIFIED),
            output: self.dense(HEAD_HIDDEN, outputs, gain),
        }
    }
}
