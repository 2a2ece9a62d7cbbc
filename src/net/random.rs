//! Seeded random networks for benchmarks, tuning and tests.

use std::convert::Infallible;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::{
    Activation, Block, Body, Conv, Dense, EncoderLayer, Encoders, FeedForward, Function, HeadSize,
    Layer, Network, Norm, POLICY_PLANES, PolicyHead, PolicyKind, Residual, SQUARES, ScalarHead,
    Shape, Smolgen, SqueezeExcite, Transformer,
};

/// Of a classical policy head.
const CLASSICAL_PLANES: usize = 32;
const SMOLGEN_WIDTH: usize = 256;
/// Makes up for the half of the variance that an activation removes.
const RECTIFIED: f32 = std::f32::consts::SQRT_2;

impl Network {
    /// A network that plays nonsense, but whose activations stay of order 1 at any depth, as a
    /// trained one's do. Only a classical policy head suits `InputFormat::LegacyV1`.
    pub fn random(shape: Shape, seed: u64) -> Network {
        let mut sampler = WeightSampler(Xoshiro256PlusPlus::seed_from_u64(seed));
        if shape.is_hybrid() {
            return sampler.hybrid(shape);
        }
        let channels = shape.channels;

        let body = if shape.has_attention_body() {
            Body::Attention(Box::new(sampler.transformer(shape)))
        } else {
            Body::Residual(sampler.tower(shape))
        };
        let [value, moves_left] = HeadSize::STANDARD;
        let value_outputs = if shape.wdl { 3 } else { 1 };
        Network {
            format: shape.format,
            activation: shape.activation,
            body,
            policy: sampler.policy_head(shape),
            value: sampler.scalar_head(channels, value, value_outputs, 0.5),
            moves_left: shape.moves_left.then(|| {
                let mut head = sampler.scalar_head(channels, moves_left, 1, 10.0);
                head.output.biases[0] += 60.0;
                head
            }),
        }
    }

    /// Has a convolution policy whose hidden layer is `policy_width` wide, and a value head whose
    /// sizes fill no tile. Files may hold such heads, though a [`Shape`] cannot describe them.
    #[cfg(test)]
    pub fn with_odd_heads(channels: usize, policy_width: usize) -> Network {
        let mut sampler = WeightSampler(Xoshiro256PlusPlus::seed_from_u64(1));
        Network {
            policy: PolicyHead::Convolution {
                hidden: sampler.conv(channels, policy_width, 3, RECTIFIED),
                output: sampler.conv(policy_width, POLICY_PLANES, 3, RECTIFIED),
            },
            value: ScalarHead {
                conv: sampler.conv(channels, 3, 1, RECTIFIED),
                hidden: sampler.dense(3 * SQUARES, 21, RECTIFIED),
                output: sampler.dense(21, 3, 0.5),
            },
            ..Network::random(Shape::new(channels, 1), 2)
        }
    }
}

struct WeightSampler(Xoshiro256PlusPlus);

impl WeightSampler {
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

    fn tower(&mut self, shape: Shape) -> Residual {
        let channels = shape.channels;
        // About one plane in twelve is set on a square, and the clock goes up to 100.
        let planes = shape.format.planes();
        let mut input = self.conv(planes, channels, 3, 12f32.sqrt());
        let kernels = input.weights.chunks_mut(9);
        for kernel in kernels.skip(shape.format.clock_plane()).step_by(planes) {
            kernel.iter_mut().for_each(|weight| *weight /= 100.0);
        }

        // The blocks' variances add up, so each gets its share.
        let share = (shape.blocks as f32).sqrt().recip();
        let block = |_| Block {
            first: self.conv(channels, channels, 3, RECTIFIED),
            second: self.conv(channels, channels, 3, share),
            se: (shape.se > 0).then(|| SqueezeExcite {
                squeeze: self.dense(channels, shape.se, RECTIFIED),
                excite: self.dense(shape.se, 2 * channels, share),
            }),
        };
        let mut blocks: Vec<Block> = (0..shape.blocks).map(block).collect();
        if shape.activation == Activation::Mish {
            // Mish shrinks small values, so unlifted they would fade away. An SE gate passes half.
            let lift = if shape.se > 0 { 0.26 } else { 0.13 };
            let biases = blocks.iter_mut().flat_map(|block| &mut block.second.biases);
            biases.for_each(|bias| *bias += lift);
        }

        Residual { input, blocks }
    }

    fn hybrid(&mut self, shape: Shape) -> Network {
        let share = (shape.blocks as f32).sqrt().recip();
        let tensor = |name: &str, dimensions: &[usize]| {
            let fan_in: usize = dimensions[1..].iter().product();
            let deviation = match name.rsplit('.').collect::<Vec<_>>()[..] {
                ["weight", "output", "moves_left"] => 10.0 / (fan_in as f32).sqrt(),
                ["weight", "conv2" | "output" | "contract", ..] => share / (fan_in as f32).sqrt(),
                ["weight", "qkv" | "expand", ..] => (fan_in as f32).sqrt().recip(),
                ["weight", ..] => RECTIFIED / (fan_in as f32).sqrt(),
                ["bias", ..] => 0.1,
                _ => 1.0,
            };
            let mut values = self.uniform(dimensions.iter().product(), deviation);
            if name == "moves_left.output.bias" {
                values[0] += 60.0;
            }
            Ok::<_, Infallible>(values)
        };
        let Ok(network) = Network::from_named_tensors(shape, HeadSize::STANDARD, tensor);
        network
    }

    fn layer(&mut self, inputs: usize, outputs: usize, gain: f32, function: Function) -> Layer {
        Layer::from_dense(&self.dense(inputs, outputs, gain), function)
    }

    fn unbiased(&mut self, inputs: usize, outputs: usize) -> Layer {
        Layer {
            biases: vec![0.0; outputs],
            ..self.layer(inputs, outputs, 1.0, Function::Linear)
        }
    }

    fn norm(&mut self, width: usize) -> Norm {
        let scales = self.uniform(width, 0.2).into_iter();
        Norm {
            scales: scales.map(|scale| 1.0 + scale).collect(),
            offsets: self.uniform(width, 0.1),
            epsilon: 1e-3,
        }
    }

    /// Has the proportions of T1.
    fn transformer(&mut self, shape: Shape) -> Transformer {
        let Shape {
            channels,
            heads,
            format,
            ..
        } = shape;
        let inputs = format.planes() + SQUARES;
        let mut embedding = self.dense(inputs, channels, 2.0);
        let clock = embedding.weights[format.clock_plane()..].iter_mut();
        clock.step_by(inputs).for_each(|weight| *weight /= 100.0);
        let code = channels.min(SMOLGEN_WIDTH);
        let layers = (0..shape.blocks).map(|_| self.encoder(channels, heads, code));
        Transformer {
            position: None,
            embedding: Layer::from_dense(&embedding, shape.activation.into()),
            norm: None,
            gates: None,
            feed_forward: None,
            encoders: Encoders {
                layers: layers.collect(),
                heads,
                generator: Some(self.unbiased(code, SQUARES * SQUARES)),
            },
        }
    }

    fn encoder(&mut self, width: usize, heads: usize, code: usize) -> EncoderLayer {
        let mut linear = |gain| self.layer(width, width, gain, Function::Linear);
        let query = linear((heads as f32 / width as f32).sqrt());
        let [key, value, output] = [1.0, 1.0, 0.5].map(linear);
        let compressed = code.div_ceil(8);
        let sizes = [[SQUARES * compressed, code], [code, heads * code]];
        EncoderLayer {
            query,
            key,
            value,
            smolgen: Some(Smolgen {
                compress: self.unbiased(width, compressed),
                stages: sizes.map(|[inputs, outputs]| {
                    (
                        self.layer(inputs, outputs, 1.0, Function::Swish),
                        self.norm(outputs),
                    )
                }),
            }),
            output,
            norm: self.norm(width),
            feed_forward: FeedForward {
                hidden: self.layer(width, 4 * width, 1.0, Function::ReluSquared),
                output: self.layer(4 * width, width, 0.4, Function::Linear),
                norm: self.norm(width),
            },
        }
    }

    fn policy_head(&mut self, shape: Shape) -> PolicyHead {
        let channels = shape.channels;
        match shape.policy {
            PolicyKind::Classical => PolicyHead::Classical {
                conv: self.conv(channels, CLASSICAL_PLANES, 1, RECTIFIED),
                dense: self.dense(
                    CLASSICAL_PLANES * SQUARES,
                    shape.format.policy_size(),
                    RECTIFIED,
                ),
            },
            PolicyKind::FromTo => unreachable!("only a hybrid network has this head"),
            PolicyKind::Convolution => PolicyHead::Convolution {
                hidden: self.conv(channels, channels, 3, RECTIFIED),
                output: self.conv(channels, POLICY_PLANES, 3, RECTIFIED),
            },
            PolicyKind::Attention => PolicyHead::Attention {
                embedding: self.dense(channels, channels, 1.0),
                function: if shape.has_attention_body() {
                    shape.activation.into()
                } else {
                    Function::Selu
                },
                encoders: Box::default(),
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
        HeadSize { planes, hidden }: HeadSize,
        outputs: usize,
        gain: f32,
    ) -> ScalarHead {
        ScalarHead {
            conv: self.conv(channels, planes, 1, RECTIFIED),
            hidden: self.dense(planes * SQUARES, hidden, RECTIFIED),
            output: self.dense(hidden, outputs, gain),
        }
    }
}
