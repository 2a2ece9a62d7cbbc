//! Dense layers, on each row of a tensor: a square's channels, or a board's features.

use crate::gpu::launch_list::{BufferId, Launch, args};
use crate::gpu::source::Source;
use crate::net::Function;
use crate::train::graph::gemm::GemmCall;
use crate::train::graph::gradient::{ADD, DenseEpilogue, FusedActivation};
use crate::train::graph::{Graph, Init, Layout, MAPS, Role, TensorId, kernels};

/// The warps that the weights' gradient gives each compute unit, on tensor cores.
const RESIDENT_WARPS: usize = 16;

/// The description of a dense layer.
#[derive(Clone, Copy)]
pub struct LinearConfig {
    channels: usize,
    groups: usize,
    role: Role,
    init: Init,
    /// What the biases start at, if there are any.
    bias: Option<f32>,
    function: Function,
    residual: Option<TensorId>,
    is_normed: bool,
}

impl LinearConfig {
    /// With small weights for AdamW, and biases that let each unit fire.
    pub fn new(channels: usize) -> LinearConfig {
        LinearConfig {
            channels,
            groups: 1,
            role: Role::Dense,
            init: Init::He(0.4),
            bias: Some(0.1),
            function: Function::Linear,
            residual: None,
            is_normed: false,
        }
    }

    /// Gives this many groups of its channels; see [`Layout`].
    pub fn groups(self, groups: usize) -> LinearConfig {
        LinearConfig { groups, ..self }
    }

    /// With weights for Muon, and biases that start at zero.
    pub fn muon(self) -> LinearConfig {
        LinearConfig {
            role: Role::Muon,
            bias: Some(0.0),
            ..self
        }
    }

    /// Starts with outputs of zero.
    pub fn zeroed(self) -> LinearConfig {
        LinearConfig {
            init: Init::Constant(0.0),
            bias: self.bias.and(Some(0.0)),
            ..self
        }
    }

    pub fn unbiased(self) -> LinearConfig {
        LinearConfig { bias: None, ..self }
    }

    /// Starts with the RMS norm of each row, without a gain.
    pub fn normed(self) -> LinearConfig {
        LinearConfig {
            is_normed: true,
            ..self
        }
    }

    /// Ends with ReLU or its square.
    pub fn then(self, function: Function) -> LinearConfig {
        LinearConfig { function, ..self }
    }

    /// Ends by adding a skip connection, in place of any function.
    pub fn plus(self, residual: TensorId) -> LinearConfig {
        LinearConfig {
            residual: Some(residual),
            function: Function::Linear,
            ..self
        }
    }
}

/// The name of two dense layers with a ReLU between, `NAME.hidden` and `NAME.output`.
#[derive(Clone, Debug)]
pub struct Mlp(pub String);

/// A declared layer, between the layouts of its input and its output.
#[derive(Clone, Copy)]
pub(super) struct Matrix {
    pub input: Layout,
    pub output: Layout,
    /// Where the parameters start.
    pub weights: usize,
    pub biases: Option<usize>,
    /// Whether it multiplies the RMS norm of its input.
    pub is_normed: bool,
}

impl Matrix {
    /// The parameter between two places of the padded rows.
    pub fn weight(self, input: usize, output: usize) -> Option<usize> {
        let row = self.output.feature_at(output)? * self.input.features();
        Some(self.weights + row + self.input.feature_at(input)?)
    }

    pub fn bias(self, output: usize) -> Option<usize> {
        Some(self.biases? + self.output.feature_at(output)?)
    }
}

impl Graph {
    pub fn linear(&mut self, name: &str, layer: LinearConfig, x: TensorId) -> TensorId {
        let input = self.tensor(x).layout;
        let output = self.layout(input.rows, layer.groups, layer.channels);
        let dimensions = [output.features(), input.features()];
        let registry = &mut self.registry;
        let matrix = Matrix {
            input,
            output,
            weights: registry.declare(
                format!("{name}.weight"),
                &dimensions,
                layer.role,
                layer.init,
            ),
            biases: layer.bias.map(|start| {
                let (role, init) = (Role::Vector(1.0), Init::Constant(start));
                registry.declare(format!("{name}.bias"), &dimensions[..1], role, init)
            }),
            is_normed: layer.is_normed,
        };
        self.apply(matrix, layer.function, layer.residual, x)
    }

    /// A layer of `hidden` units with ReLU, and then `output`.
    pub fn mlp(
        &mut self,
        name: &str,
        hidden: usize,
        output: LinearConfig,
        x: TensorId,
    ) -> TensorId {
        let first = LinearConfig::new(hidden).then(Function::Relu);
        let hidden = self.linear(&format!("{name}.hidden"), first, x);
        let tensor = self.tensor(hidden);
        let entry = (Mlp(name.to_owned()), tensor.buffer, tensor.layout);
        self.mlps.push(entry);
        self.linear(&format!("{name}.output"), output, hidden)
    }

    pub(super) fn apply(
        &mut self,
        matrix: Matrix,
        function: Function,
        residual: Option<TensorId>,
        x: TensorId,
    ) -> TensorId {
        let mut from = self.read(x).0;
        let (y, result) = self.output(matrix.output);
        if function != Function::Linear {
            self.tensor(y).activation = Some(FusedActivation::Dense(function));
        }
        let epilogue = DenseEpilogue {
            mode: residual.map_or(0, |_| ADD),
            function,
            operand: residual.map_or(result, |skip| self.read(skip).0),
            result,
        };
        let biases = matrix
            .biases
            .map(|_| (self.packing.vectors).add(matrix.output.pitch(), move |at| matrix.bias(at)));
        let is_pipelined = self.can_pipeline(matrix) && !self.tensor(x).is_input;
        if is_pipelined {
            self.pipelined_forward(matrix, biases, from, epilogue);
        } else {
            if matrix.is_normed {
                from = self.rms_norm(from, matrix.input);
            }
            let weight = move |input, output| matrix.weight(input, output);
            self.dense(
                [matrix.input, matrix.output],
                weight,
                biases,
                from,
                epilogue,
            );
        }

        self.on_backward(move |graph| {
            let d_result = graph.take_gradient(y);
            if is_pipelined {
                graph.pipelined_backward(matrix, x, d_result);
            } else {
                graph.dense_gradient(matrix, from, d_result);
                if !graph.tensor(x).is_input {
                    graph.input_gradient(matrix, x, d_result);
                }
            }
            match residual {
                Some(skip) => graph.pass_gradient(skip, d_result),
                None => graph.release(matrix.output, d_result),
            }
        });
        y
    }

    /// The gradient of the layer's input `x`.
    fn input_gradient(&mut self, matrix: Matrix, x: TensorId, d_result: BufferId) {
        let epilogue = match matrix.is_normed {
            true => DenseEpilogue::storing(self.gradient_buffer(matrix.input)),
            false => self.dense_gradient_epilogue(x),
        };
        let weight = move |output, input| matrix.weight(input, output);
        self.dense(
            [matrix.output, matrix.input],
            weight,
            None,
            d_result,
            epilogue,
        );
        if matrix.is_normed {
            self.rms_norm_backward(x, epilogue.result);
        }
    }

    /// One product, forwards or backwards. `weight` gives the parameter between two places.
    fn dense(
        &mut self,
        [input, output]: [Layout; 2],
        weight: impl Fn(usize, usize) -> Option<usize> + 'static,
        biases: Option<usize>,
        from: BufferId,
        epilogue: DenseEpilogue,
    ) {
        let (rows, inputs, outputs) = (self.rows(input), input.pitch(), output.pitch());
        let weights = &mut self.packing.weights;
        let Some(warp) = self.config.warp else {
            let b = weights.buffer;
            let b_start = weights.add(inputs * outputs, move |at| {
                weight(at / outputs, at % outputs)
            });
            let sums = self.scratch("sums", rows * outputs);
            self.multiply(GemmCall {
                b_start,
                biases,
                ..GemmCall::new(1, [rows, inputs, outputs], [from, b, sums])
            });
            return self.finish_dense(sums, output, epilogue);
        };
        let weights_at = weights.add(inputs * outputs, move |at| {
            let (lane, octet, block) = (at / 8 % 32, at / 256 % 4, at / 1024);
            let input = block % (inputs / 32) * 32 + lane % 4 * 8 + at % 8;
            let output = block / (inputs / 32) * 32 + lane / 8 * 8 + octet * 2 + lane / 4 % 2;
            weight(input, output)
        });
        // With few rows, narrow tiles keep more warps at work.
        let blocks = if outputs.is_multiple_of(64) && input.rows > 1 {
            2
        } else {
            1
        };
        let args = args! {
            rows, inputs, outputs, from, weights: weights.buffer, weights_at,
            parameters: self.packing.vectors.buffer, biases_at: biases,
        };
        self.launches.push(Launch {
            source: Source::tensor_core(warp, true, &[MAPS, kernels!("dense.cl")])
                .define("BLOCKS", blocks),
            kernel: "dense",
            groups: [(rows / 32 * outputs / 32 / blocks).div_ceil(4), 1],
            items: 128,
            args: [args, epilogue.args()].concat(),
        });
    }

    /// The gradients of the weights and the biases.
    pub(super) fn dense_gradient(&mut self, matrix: Matrix, from: BufferId, d_result: BufferId) {
        let (inputs, outputs) = (matrix.input.pitch(), matrix.output.pitch());
        let rows = self.rows(matrix.input);
        let weight = move |at: usize| matrix.weight(at / outputs, at % outputs);
        let bias = move |at| matrix.bias(at);
        let Some(warp) = self.config.warp else {
            let (parts, size) = (self.parts, inputs * outputs);
            let sums = self.scratch("sums", parts * size);
            let depth = self.padded_boards * matrix.input.rows / parts;
            let product = GemmCall::new(parts, [inputs, depth, outputs], [from, d_result, sums]);
            self.multiply(product.transposed());
            self.sum_columns(sums, [parts, size], weight);
            if matrix.biases.is_some() {
                self.sum_columns(d_result, [rows, outputs], bias);
            }
            return;
        };
        let tile = |width: usize| {
            [128, 96, 64]
                .into_iter()
                .find(|&it| width.is_multiple_of(it))
        };
        let [tile_inputs, tile_outputs] = [inputs, outputs].map(|width| tile(width).unwrap_or(32));
        let items = tile_inputs * tile_outputs / if tile_outputs % 64 == 0 { 64 } else { 32 };
        let tiles = inputs / tile_inputs * outputs / tile_outputs;
        let groups = self.config.compute_units * (32 * RESIDENT_WARPS / items).clamp(1, 4);
        let parts = (groups / tiles).min(rows / 128).max(1);
        let descending = self.next_order();
        let partials = &mut self.packing.partials;
        self.launches.push(Launch {
            source: Source::tensor_core(warp, true, &[MAPS, kernels!("dense_gradient.cl")])
                .define("TILE_INPUTS", tile_inputs)
                .define("TILE_OUTPUTS", tile_outputs),
            kernel: "dense_gradient",
            groups: [tiles, parts],
            items,
            args: args! {
                rows, inputs, outputs, parts, descending, from, d_result, partials: partials.buffer,
                weights_at: partials.add_parts(parts, inputs * outputs, weight),
                biases_at: matrix.biases.map(|_| partials.add_parts(parts, outputs, bias)),
            },
        });
    }
}
