//! Dense layers whose weights fit in a work-group's registers, on `kernels/train/dense_pipelined.cl`.

use super::linear::Matrix;
use crate::gpu::launch_list::{Args, BufferId, Launch, args};
use crate::gpu::source::Source;
use crate::net::SQUARES;
use crate::train::graph::gradient::{ADD, DenseEpilogue};
use crate::train::graph::{Graph, MAPS, TensorId, kernels};

/// Of a compute unit.
const REGISTERS: usize = 1 << 16;
/// The most that an item spends on weights, and on weights and their gradient.
const WEIGHT_REGISTERS: usize = 96;
const GRADIENT_REGISTERS: usize = 192;
/// About what it needs beside those.
const WORKING_REGISTERS: usize = 64;
/// The rows of a stage.
const ROWS: usize = 32;
const MAX_STAGES: usize = 3;
/// The most work-groups on a compute unit. Each leaves a part of the gradient to be summed.
const MAX_GROUPS: usize = 4;
/// The local memory that the driver takes for each work-group.
const RESERVED_BYTES: usize = 1024;

/// One direction of a layer.
#[derive(Clone, Copy)]
struct Product {
    inputs: usize,
    outputs: usize,
    is_backward: bool,
    adds: bool,
}

impl Product {
    fn new(matrix: Matrix, is_backward: bool, adds: bool) -> Product {
        let [inputs, outputs] = match is_backward {
            true => [matrix.output, matrix.input].map(|it| it.pitch()),
            false => [matrix.input, matrix.output].map(|it| it.pitch()),
        };
        Product {
            inputs,
            outputs,
            is_backward,
            adds,
        }
    }

    fn items(self) -> usize {
        let is_wide = self.inputs.is_multiple_of(128) && self.outputs.is_multiple_of(128);
        if is_wide { 256 } else { 128 }
    }

    fn weight_registers(self) -> usize {
        self.inputs * self.outputs / 2 / self.items()
    }

    /// Whether it also sums the weights' gradient, which takes twice their registers.
    fn has_gradient(self) -> bool {
        self.is_backward && 3 * self.weight_registers() <= GRADIENT_REGISTERS
    }

    /// The stages that fit in `bytes` of local memory.
    fn stages(self, bytes: usize) -> usize {
        let operands = usize::from(self.is_backward) + usize::from(self.adds);
        let [stage, products] = [self.inputs + operands * self.outputs, self.outputs]
            .map(|columns| 2 * ROWS * (columns + 8));
        (bytes.saturating_sub(products + RESERVED_BYTES) / stage).min(MAX_STAGES)
    }

    /// The work-groups that a compute unit runs at once.
    fn resident_groups(self, local_memory: usize) -> usize {
        let copies = if self.has_gradient() { 3 } else { 1 };
        let registers = copies * self.weight_registers() + WORKING_REGISTERS;
        let most = (REGISTERS / (registers * self.items())).min(MAX_GROUPS);
        let fits = |groups: &usize| self.stages(local_memory / groups) >= 2;
        (1..=most).rev().find(fits).unwrap_or(1)
    }
}

impl Graph {
    pub(super) fn can_pipeline(&self, matrix: Matrix) -> bool {
        let largest = Product::new(matrix, true, true);
        self.config.warp.is_some()
            && matrix.input.rows == SQUARES
            && largest.inputs.is_multiple_of(64)
            && largest.outputs.is_multiple_of(64)
            && largest.weight_registers() <= WEIGHT_REGISTERS
            && largest.stages(self.config.local_memory) >= 2
    }

    pub(super) fn pipelined_forward(
        &mut self,
        matrix: Matrix,
        biases: Option<usize>,
        from: BufferId,
        epilogue: DenseEpilogue,
    ) {
        let product = Product::new(matrix, false, epilogue.mode == ADD);
        let args = args! {
            from, input: from, normed: self.unused(), floats: self.packing.vectors.buffer,
            biases_at: biases, gradient_at: None,
        };
        self.launch_pipelined(matrix, product, epilogue, args);
    }

    /// The gradients of the weights, the biases and the input `x`.
    pub(super) fn pipelined_backward(&mut self, matrix: Matrix, x: TensorId, d_result: BufferId) {
        let epilogue = match matrix.is_normed {
            true => self.gradient_share(x).plain_epilogue(),
            false => self.dense_gradient_epilogue(x),
        };
        let product = Product::new(matrix, true, epilogue.mode == ADD);
        let (input, floats) = (self.tensor(x).buffer, self.packing.partials.buffer);
        let shared = args! { from: d_result, input, floats };
        if product.has_gradient() {
            let Product {
                inputs, outputs, ..
            } = product;
            let weight = move |at: usize| matrix.weight(at % outputs, at / outputs);
            let bias = move |at| matrix.bias(at);
            let (parts, normed) = (self.pipelined_parts(product), self.unused());
            let partials = &mut self.packing.partials;
            let args = args! {
                normed, gradient_at: partials.add_parts(parts, inputs * outputs, weight),
                biases_at: matrix.biases.map(|_| partials.add_parts(parts, inputs, bias)),
            };
            return self.launch_pipelined(matrix, product, epilogue, [shared, args].concat());
        }
        let normed = match matrix.is_normed {
            true => self.scratch("normed", self.rows(matrix.input) * product.outputs / 2),
            false => input,
        };
        let args = args! { normed, gradient_at: None, biases_at: None };
        self.launch_pipelined(matrix, product, epilogue, [shared, args].concat());
        self.dense_gradient(matrix, normed, d_result);
    }

    fn pipelined_parts(&self, product: Product) -> usize {
        let groups = self.config.compute_units * product.resident_groups(self.config.local_memory);
        groups.min(self.config.boards)
    }

    fn launch_pipelined(
        &mut self,
        matrix: Matrix,
        product: Product,
        epilogue: DenseEpilogue,
        args: Args,
    ) {
        let Product {
            inputs,
            outputs,
            is_backward,
            adds,
        } = product;
        let weights_at = self.packing.weights.add(inputs * outputs, move |at| {
            let (lane, block) = (at / 8 % 32, at / 256);
            let from = block % (inputs / 32) * 32 + at % 8 / 2 * 8 + lane % 4 * 2 + at % 2;
            let to = block / (inputs / 32) * 8 + lane / 4;
            match is_backward {
                true => matrix.weight(to, from),
                false => matrix.weight(from, to),
            }
        });
        let (parts, local_memory) = (self.pipelined_parts(product), self.config.local_memory);
        let stages = product.stages(local_memory / product.resident_groups(local_memory));
        let warp = self
            .config
            .warp
            .expect("only tensor cores have the pipeline");
        let source = Source::tensor_core(warp, true, &[MAPS, kernels!("dense_pipelined.cl")])
            .define("INPUTS", inputs)
            .define("OUTPUTS", outputs)
            .define("ITEMS", product.items())
            .define("ROWS", ROWS)
            .define("STAGES", stages)
            .define("BACKWARDS", u8::from(is_backward))
            .define("NORMED", u8::from(matrix.is_normed))
            .define("FUNCTION", epilogue.function as usize)
            .define("ADDS", u8::from(adds))
            .define("GRADIENT", u8::from(product.has_gradient()));
        let shared = args! {
            runs: self.rows(matrix.input) / ROWS, parts, descending: self.next_order(),
            inverse_channels: (matrix.input.channels as f32).recip(), addend: epilogue.operand,
            weights: self.packing.weights.buffer, weights_at, result: epilogue.result,
        };
        self.launches.push(Launch {
            source,
            kernel: "dense_pipelined",
            groups: [parts, 1],
            items: product.items(),
            args: [shared, args].concat(),
        });
    }
}
