//! A stack of encoder layers.

use bytemuck::Zeroable;

use super::product::{Scalars, Sums, multiply};
use super::strips::{Strip, Tokens};
use crate::backend::cpu::simd::{Vector, floats};
use crate::net::{Encoders, FeedForward, SQUARES, Smolgen};

pub struct Stack<V> {
    encoders: Encoders,
    /// Smolgen's generator, whose outputs are the tokens here, as `[strip of queries][key]`.
    generator: Tokens<V>,
}

/// What lies between the layers.
pub struct Scratch<V> {
    /// A block of weights.
    pub decoded: Vec<f32>,
    /// The queries, keys and values. The heads' outputs take the queries' place.
    projections: [Tokens<V>; 3],
    pub hidden: Tokens<V>,
    /// A token for each board.
    pub boards: [Tokens<V>; 2],
    /// `[board][head][code]`
    codes: Vec<f32>,
    /// `[board][head][strip of queries][key]`
    biases: Vec<Strip<V>>,
}

impl<V> Default for Scratch<V> {
    fn default() -> Self {
        Scratch {
            decoded: Vec::new(),
            projections: Default::default(),
            hidden: Tokens::default(),
            boards: Default::default(),
            codes: Vec::new(),
            biases: Vec::new(),
        }
    }
}

/// Where the generator's tokens have the bias of a query and a key.
fn bias_token<V: Vector>(query: usize, key: usize) -> usize {
    let lanes = Tokens::<V>::LANES;
    (query / lanes * SQUARES + key) * lanes + query % lanes
}

impl<V: Vector> Stack<V> {
    /// The strips of a head's biases, and one more to keep heads in different cache sets.
    const BIAS_STRIPS: usize = SQUARES * SQUARES / Tokens::<V>::LANES + 1;

    pub fn new(encoders: &Encoders) -> Self {
        let mut generator = Tokens::default();
        if let Some(layer) = &encoders.generator {
            generator.reshape(layer.outputs, layer.inputs);
            for (output, row) in layer.weights.to_vec().chunks(layer.inputs).enumerate() {
                let token = bias_token::<V>(output / SQUARES, output % SQUARES);
                for (input, &weight) in row.iter().enumerate() {
                    generator.set(token, input, weight);
                }
            }
        }
        Stack {
            encoders: encoders.clone(),
            generator,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.encoders.layers.is_empty()
    }

    pub fn run(&self, tokens: &mut Tokens<V>, scratch: &mut Scratch<V>) {
        let heads = self.encoders.heads;
        for layer in &self.encoders.layers {
            if let Some(smolgen) = &layer.smolgen {
                self.generate(smolgen, tokens, scratch);
            }
            let layers = [&layer.query, &layer.key, &layer.value];
            for (projection, layer) in scratch.projections.iter_mut().zip(layers) {
                projection.compute(layer, tokens, &mut scratch.decoded);
            }
            V::accelerated(
                #[inline(always)]
                || {
                    for index in 0..tokens.tokens() / SQUARES * heads {
                        let biases = (layer.smolgen.as_ref())
                            .map(|_| &scratch.biases[index * Self::BIAS_STRIPS..]);
                        attend(&mut scratch.projections, biases, heads, index);
                    }
                },
            );
            tokens.add(&layer.output, &scratch.projections[0], &mut scratch.decoded);
            tokens.normalise(&layer.norm);
            feed_forward(&layer.feed_forward, tokens, scratch);
        }
    }

    /// Sets the scratch's biases.
    fn generate(&self, smolgen: &Smolgen, tokens: &Tokens<V>, scratch: &mut Scratch<V>) {
        let (boards, compressed) = (tokens.tokens() / SQUARES, &mut scratch.hidden);
        compressed.compute(&smolgen.compress, tokens, &mut scratch.decoded);
        let [from, to] = &mut scratch.boards;
        from.reshape(boards, SQUARES * compressed.width);
        for token in 0..boards * SQUARES {
            for channel in 0..compressed.width {
                let joined = token % SQUARES * compressed.width + channel;
                from.set(token / SQUARES, joined, compressed.get(token, channel));
            }
        }
        for (layer, norm) in &smolgen.stages {
            to.compute(layer, from, &mut scratch.decoded);
            to.normalise(norm);
            std::mem::swap(from, to);
        }
        scratch.codes.clear();
        for board in 0..boards {
            (scratch.codes).extend((0..from.width).map(|channel| from.get(board, channel)));
        }

        let (biases, code) = (&mut scratch.biases, self.generator.width);
        let (rows, stride) = (boards * self.encoders.heads, Self::BIAS_STRIPS);
        biases.resize(biases.len().max(rows * stride), Zeroable::zeroed());
        V::accelerated(
            #[inline(always)]
            || {
                let codes = Scalars {
                    values: &scratch.codes,
                    row_stride: code,
                    step_stride: 1,
                };
                for (index, weights) in self.generator.strips.chunks(code).enumerate() {
                    let strips = &mut biases[index..=index + (rows - 1) * stride];
                    multiply(
                        codes,
                        weights,
                        Sums { strips, stride },
                        #[inline(always)]
                        |_, _| [V::zero(); 2],
                    );
                }
            },
        );
    }
}

pub fn feed_forward<V: Vector>(
    layers: &FeedForward,
    tokens: &mut Tokens<V>,
    scratch: &mut Scratch<V>,
) {
    (scratch.hidden).compute(&layers.hidden, tokens, &mut scratch.decoded);
    tokens.add(&layers.output, &scratch.hidden, &mut scratch.decoded);
    tokens.normalise(&layers.norm);
}

/// Runs head `index % heads` on board `index / heads`, a strip of queries at a time.
#[inline(always)]
fn attend<V: Vector>(
    [queries, keys, values]: &mut [Tokens<V>; 3],
    biases: Option<&[Strip<V>]>,
    heads: usize,
    index: usize,
) {
    let (lanes, width) = (Tokens::<V>::LANES, queries.width / heads);
    let (board, first) = (index / heads * SQUARES, index % heads * width);
    let channels = first..first + width;
    for query in (0..SQUARES).step_by(lanes) {
        let own = &mut queries.strip_mut(board + query)[channels.clone()];
        let mut logits: [Strip<V>; SQUARES] = [[V::zero(); 2]; SQUARES];
        for key in (0..SQUARES).step_by(lanes) {
            let biases = biases.map(|biases| &biases[bias_token::<V>(query, key) / lanes..]);
            let sums = Sums::adjacent(&mut logits[key..key + lanes]);
            multiply(
                head_scalars(keys, board + key, first, [1, lanes]),
                own,
                sums,
                #[inline(always)]
                |row, _| match biases {
                    Some(biases) => biases[row],
                    None => [V::zero(); 2],
                },
            );
        }

        let (mut tops, mut totals) = (logits[0], [V::zero(); 2]);
        for logit in &logits {
            tops = [logit[0].at_least(tops[0]), logit[1].at_least(tops[1])];
        }
        for logit in &mut logits {
            for half in 0..2 {
                logit[half] = (logit[half] - tops[half]).exp();
                totals[half] = totals[half] + logit[half];
            }
        }

        for key in (0..SQUARES).step_by(lanes) {
            let values = head_scalars(values, board + key, first, [lanes, 1]);
            multiply(
                values,
                &logits[key..key + lanes],
                Sums::adjacent(own),
                #[inline(always)]
                |_, &sum| if key == 0 { [V::zero(); 2] } else { sum },
            );
        }
        let shares = [V::splat(1.0) / totals[0], V::splat(1.0) / totals[1]];
        for sums in own {
            *sums = [sums[0] * shares[0], sums[1] * shares[1]];
        }
    }
}

/// The strip that starts with `token`, from channel `first` on.
#[inline(always)]
fn head_scalars<V: Vector>(
    tokens: &Tokens<V>,
    token: usize,
    first: usize,
    [row_stride, step_stride]: [usize; 2],
) -> Scalars<'_> {
    Scalars {
        values: floats(tokens.strip(token)[first..].as_flattened()),
        row_stride,
        step_stride,
    }
}
