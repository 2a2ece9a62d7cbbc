//! Plans the portable path: a launch or two for each layer, around one GEMM.

use super::plan::Arg::{self, Input, Number, Output};
use super::plan::{LivePlanes, Planner, Work, activation, extended, padded};
use super::source::Function;
use crate::backend::{BackendError, winograd};
use crate::net::{Conv, Dense, POLICY_PLANES, PolicyHead, ScalarHead, SqueezeExcite};

type Result<T> = std::result::Result<T, BackendError>;

// The stages of the kernel `finish`.
const EXCITE: usize = 1;
const ADD_SKIP: usize = 2;
const STORE_MAP: usize = 4;
const STORE_TILES: usize = 8;

/// The work-items that share a board's moves.
const MOVE_ITEMS: usize = 32;
/// The heads' first dense layer is deep and narrow, so it is taken in parts side by side.
const PARTS: usize = 8;

/// A scratch buffer that holds `rows` rows of `width` floats for each board.
#[derive(Clone)]
pub struct Rows {
    pub buffer: Arg,
    rows: usize,
    width: usize,
}

impl Rows {
    /// A feature map: a row for each square.
    pub fn map(planner: &mut Planner, channels: usize) -> Rows {
        Rows::new(planner, 64, padded(channels))
    }

    fn new(planner: &mut Planner, rows: usize, width: usize) -> Rows {
        Rows {
            buffer: planner.scratch::<f32>(rows * width),
            rows,
            width,
        }
    }

    fn flattened(&self) -> Rows {
        Rows {
            buffer: self.buffer.clone(),
            rows: 1,
            width: self.rows * self.width,
        }
    }
}

/// The GEMM's right operand.
struct Matrix {
    /// `[input][output]`
    weights: Vec<f32>,
    biases: Vec<f32>,
}

impl Matrix {
    /// Transposes `[output][input]` weights into a `depth` by `width` matrix. `place` gives the
    /// row and column of an input and output.
    fn placed(
        weights: &[f32],
        biases: &[f32],
        [depth, width]: [usize; 2],
        place: impl Fn(usize, usize) -> [usize; 2],
    ) -> Matrix {
        let mut matrix = Matrix {
            weights: vec![0.0; depth * width],
            biases: vec![0.0; width],
        };
        for (output, filter) in weights.chunks(weights.len() / biases.len()).enumerate() {
            matrix.biases[place(0, output)[1]] = biases[output];
            for (input, &weight) in filter.iter().enumerate() {
                let [row, column] = place(input, output);
                matrix.weights[row * width + column] = weight;
            }
        }
        matrix
    }

    fn plain(weights: &[f32], biases: &[f32], from: &Rows) -> Matrix {
        Matrix::placed(
            weights,
            biases,
            [from.width, padded(biases.len())],
            |input, output| [input, output],
        )
    }

    fn dense(dense: &Dense, from: &Rows) -> Matrix {
        Matrix::plain(&dense.weights, &dense.biases, from)
    }

    /// Networks flatten a map by channel, where ours are by square.
    fn flattening(dense: &Dense, map: &Rows) -> Matrix {
        let size = [64 * map.width, padded(dense.outputs)];
        Matrix::placed(&dense.weights, &dense.biases, size, |input, output| {
            [input % 64 * map.width + input / 64, output]
        })
    }
}

/// One launch of the GEMM: `products` products, each with its own `depth` by `width` weights.
/// Their rows lie side by side in the rows of both buffers.
struct Product<'a> {
    from: &'a Arg,
    to: &'a Arg,
    rows: usize,
    products: usize,
    weights: &'a [f32],
    biases: &'a [f32],
    function: Function,
}

impl Product<'_> {
    fn push(self, planner: &mut Planner) -> Result<()> {
        let Product { rows, products, .. } = self;
        let width = self.biases.len();
        let depth = self.weights.len() / products / width;
        let (weights, biases) = (planner.upload(self.weights)?, planner.upload(self.biases)?);
        #[rustfmt::skip]
        planner.push(Work::Gemm { rows, width, products }, &[
            &Number(rows), &Number(depth), &Number(width),
            self.from, &Number(products * depth), &Number(depth),
            &weights, &Number(0),
            self.to, &Number(products * width), &Number(width),
            &biases, &Number(0), &Number(self.function as usize),
        ]);
        Ok(())
    }
}

fn multiply(
    planner: &mut Planner,
    from: &Rows,
    matrix: &Matrix,
    function: Function,
) -> Result<Rows> {
    let to = Rows::new(planner, from.rows, matrix.biases.len());
    let Matrix { weights, biases } = matrix;
    Product {
        from: &from.buffer,
        to: &to.buffer,
        rows: from.rows,
        products: 1,
        weights,
        biases,
        function,
    }
    .push(planner)?;
    Ok(to)
}

fn convolve_1x1(planner: &mut Planner, map: &Rows, conv: &Conv) -> Result<Rows> {
    let function = activation(planner.network);
    multiply(
        planner,
        map,
        &Matrix::plain(&conv.weights, &conv.biases, map),
        function,
    )
}

/// A convolution's filters as `[element][channel][output]`. `input` maps a channel to the layer's input.
fn transform_filters(
    conv: &Conv,
    [depth, width]: [usize; 2],
    input: impl Fn(usize) -> Option<usize>,
) -> Vec<f32> {
    let (mut weights, blends) = (vec![0.0; 36 * depth * width], winograd::blends());
    for (channel, input) in (0..depth).filter_map(|channel| Some((channel, input(channel)?))) {
        // A row of outputs at a time, which the compiler can vectorise.
        let taps: [Vec<f64>; 9] = std::array::from_fn(|tap| {
            let weights = conv.weights[input * 9 + tap..]
                .iter()
                .step_by(conv.inputs * 9);
            weights.map(|&weight| weight.into()).collect()
        });
        let taps = taps.each_ref().map(|row| &row[..conv.outputs]);
        for (element, blend) in blends.iter().enumerate() {
            let row = &mut weights[(element * depth + channel) * width..][..conv.outputs];
            for (output, weight) in row.iter_mut().enumerate() {
                *weight = (0..9)
                    .map(|tap| blend[tap] * taps[tap][output])
                    .sum::<f64>() as f32;
            }
        }
    }
    weights
}

/// The two buffers that all 3x3 convolutions pass through.
struct Winograd {
    /// The next convolution's input, transformed, and its channels.
    tiles: Arg,
    depth: usize,
    products: Arg,
}

impl Winograd {
    /// Convolves the tiles and ends with `stages`. `input` maps a channel to the layer's input.
    fn convolve(
        &mut self,
        planner: &mut Planner,
        conv: &Conv,
        input: impl Fn(usize) -> Option<usize>,
        ending: Ending,
    ) -> Result<()> {
        let (depth, width) = (self.depth, padded(conv.outputs));
        let weights = transform_filters(conv, [depth, width], input);
        Product {
            from: &self.tiles,
            to: &self.products,
            rows: 4,
            products: 36,
            weights: &weights,
            biases: &vec![0.0; width],
            function: Function::Linear,
        }
        .push(planner)?;

        let biases = planner.upload(&extended(&conv.biases, width))?;
        let (gates, stages) = match ending.se {
            Some(se) => (
                self.gates(planner, se, &biases, width)?,
                ending.stages | EXCITE,
            ),
            None => (biases.clone(), ending.stages),
        };
        #[rustfmt::skip]
        planner.push(Work::Items("finish", width), &[
            &Number(width), &self.products, &biases, &gates, &ending.map.buffer, &self.tiles,
            &Number(ending.function as usize), &Number(stages),
        ]);
        self.depth = width;
        Ok(())
    }

    fn gates(
        &self,
        planner: &mut Planner,
        se: &SqueezeExcite,
        biases: &Arg,
        width: usize,
    ) -> Result<Arg> {
        let means = Rows::new(planner, 1, width);
        planner.push(
            Work::Items("pool", width),
            &[&Number(width), &self.products, biases, &means.buffer],
        );
        let function = activation(planner.network);
        let hidden = multiply(
            planner,
            &means,
            &Matrix::dense(&se.squeeze, &means),
            function,
        )?;
        let channels = se.squeeze.inputs;
        let place = |input, output| [input, output / channels * width + output % channels];
        let excite = Matrix::placed(
            &se.excite.weights,
            &se.excite.biases,
            [hidden.width, 2 * width],
            place,
        );
        Ok(multiply(planner, &hidden, &excite, Function::Linear)?.buffer)
    }
}

/// What follows a 3x3 convolution.
#[derive(Clone, Copy)]
struct Ending<'a> {
    se: Option<&'a SqueezeExcite>,
    function: Function,
    stages: usize,
    map: &'a Rows,
}

pub fn plan(planner: &mut Planner) -> Result<()> {
    let network = planner.network;
    let live = LivePlanes::of(network);
    let trunk = Rows::map(planner, network.channels());
    let widest = padded(network.widest_convolution());
    let mut winograd = Winograd {
        tiles: planner.scratch::<f32>(144 * widest.max(live.channels())),
        depth: live.channels(),
        products: planner.scratch::<f32>(144 * widest.max(POLICY_PLANES)),
    };
    let (table, clock) = (
        planner.upload(&live.table())?,
        Number(network.format.clock_plane()),
    );
    planner.push(
        Work::Items("expand", winograd.depth),
        &[
            &Number(winograd.depth),
            &Input,
            &table,
            &clock,
            &winograd.tiles,
        ],
    );

    let own = |channel| (channel < network.channels()).then_some(channel);
    let inner = Ending {
        se: None,
        function: activation(network),
        stages: STORE_TILES,
        map: &trunk,
    };
    let stages = STORE_MAP | STORE_TILES;
    winograd.convolve(
        planner,
        &network.input,
        |channel| live.plane(channel),
        Ending { stages, ..inner },
    )?;
    for block in &network.blocks {
        let (se, stages) = (block.se.as_ref(), stages | ADD_SKIP);
        winograd.convolve(planner, &block.first, own, inner)?;
        winograd.convolve(
            planner,
            &block.second,
            own,
            Ending {
                se,
                stages,
                ..inner
            },
        )?;
    }

    if let PolicyHead::Convolution { hidden, output } = &network.policy {
        let map = &Rows::map(planner, POLICY_PLANES);
        winograd.convolve(planner, hidden, own, inner)?;
        winograd.convolve(
            planner,
            output,
            |channel| (channel < output.inputs).then_some(channel),
            Ending {
                se: None,
                function: Function::Linear,
                stages: STORE_MAP,
                map,
            },
        )?;
        pick_logits(planner, &map.flattened());
    }
    dense_policy(planner, &trunk)?;
    scalar_head(planner, &trunk, &network.value, 0)?;
    if let Some(head) = &network.moves_left {
        scalar_head(planner, &trunk, head, 3)?;
    }
    Ok(())
}

fn pick_logits(planner: &mut Planner, all: &Rows) {
    let args = [
        &Number(MOVE_ITEMS),
        &Input,
        &all.buffer,
        &Number(all.width),
        &Output,
    ];
    planner.push(Work::Items("pick_logits", MOVE_ITEMS), &args);
}

/// Plans a classical or attention policy, for either family. A convolution policy is part of the tower.
pub fn dense_policy(planner: &mut Planner, trunk: &Rows) -> Result<()> {
    match &planner.network.policy {
        PolicyHead::Convolution { .. } => {}
        PolicyHead::Classical { conv, dense } => {
            let map = convolve_1x1(planner, trunk, conv)?;
            let all = multiply(
                planner,
                &map.flattened(),
                &Matrix::flattening(dense, &map),
                Function::Linear,
            )?;
            pick_logits(planner, &all);
        }
        PolicyHead::Attention {
            embedding,
            query,
            key,
            promotion,
        } => {
            let tokens = multiply(
                planner,
                trunk,
                &Matrix::dense(embedding, trunk),
                Function::Selu,
            )?;
            let mut scaled = Matrix::dense(query, &tokens);
            let scale = (query.outputs as f32).sqrt().recip();
            scaled
                .weights
                .iter_mut()
                .chain(&mut scaled.biases)
                .for_each(|weight| *weight *= scale);
            let queries = multiply(planner, &tokens, &scaled, Function::Linear)?;
            let keys = multiply(
                planner,
                &tokens,
                &Matrix::dense(key, &tokens),
                Function::Linear,
            )?;
            let (pieces, shared) = promotion.weights.split_at(3 * promotion.inputs);
            let promotions = pieces.chunks(promotion.inputs).flat_map(|piece| {
                let sums: Vec<_> = piece.iter().zip(shared).map(|(a, b)| a + b).collect();
                extended(&sums, keys.width)
            });
            let promotions = planner.upload(&promotions.collect::<Vec<_>>())?;
            #[rustfmt::skip]
            planner.push(Work::Items("attend", MOVE_ITEMS), &[
                &Number(MOVE_ITEMS), &Input, &queries.buffer, &keys.buffer, &Number(keys.width),
                &promotions, &Output,
            ]);
        }
    }
    Ok(())
}

/// A head's output layer as `[output][units, then the bias]`.
pub fn output_layer(head: &ScalarHead, units: usize) -> Vec<f32> {
    let rows = head
        .output
        .weights
        .chunks(head.output.inputs)
        .zip(&head.output.biases);
    rows.flat_map(|(row, &bias)| extended(row, units).into_iter().chain([bias]))
        .collect()
}

/// `slot` is where the head's outputs go among a board's values.
fn scalar_head(planner: &mut Planner, trunk: &Rows, head: &ScalarHead, slot: usize) -> Result<()> {
    let map = convolve_1x1(planner, trunk, &head.conv)?;
    let matrix = Matrix::flattening(&head.hidden, &map);
    let (units, outputs) = (matrix.biases.len(), head.output.outputs);
    let (partial, hidden) = (
        planner.scratch::<f32>(PARTS * units),
        planner.scratch::<f32>(units),
    );
    Product {
        from: &map.buffer,
        to: &partial,
        rows: 1,
        products: PARTS,
        weights: &matrix.weights,
        biases: &vec![0.0; units],
        function: Function::Linear,
    }
    .push(planner)?;
    let (biases, last) = (
        planner.upload(&matrix.biases)?,
        planner.upload(&output_layer(head, units))?,
    );
    planner.push(
        Work::Items("join_parts", units),
        &[&Number(units), &partial, &Number(PARTS), &biases, &hidden],
    );
    planner.push(
        Work::Items("score", outputs),
        &[
            &Number(outputs),
            &hidden,
            &Number(units),
            &last,
            &Number(slot),
            &Output,
        ],
    );
    Ok(())
}
