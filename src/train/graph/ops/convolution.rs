//! Convolutions without biases: in bfloat16 on tensor cores, or by Winograd's method in fp32.

use super::linear::Matrix;
use crate::backend::opencl::source::{CONVOLVE, a_fragment_order, convolution_order};
use crate::backend::winograd;
use crate::gpu::launch_list::{BufferId, Launch, args};
use crate::gpu::source::Source;
use crate::net::{Function, SQUARES};
use crate::train::graph::gemm::GemmCall;
use crate::train::graph::gradient::ConvEpilogue;
use crate::train::graph::{Graph, Init, Layout, MAPS, Role, TensorId, kernels};

/// Wider layers overflow a work-group's registers on tensor cores.
pub const MAX_TENSOR_CORE_CHANNELS: usize = 256;
/// The boards of a work-group on tensor cores.
const BOARDS: usize = 2;
/// The numbers of a channel of a board after Winograd's transform: 4 tiles of 36 elements.
const TILED: usize = 144;

/// The description of a convolution.
#[derive(Clone, Copy)]
pub struct ConvConfig<'a> {
    pub name: &'a str,
    /// Of its filters: 1 or 3.
    pub side: usize,
    pub channels: usize,
    pub role: Role,
    pub init: Init,
}

impl ConvConfig<'_> {
    /// With filters for Muon.
    pub fn new(name: &str, side: usize, channels: usize) -> ConvConfig<'_> {
        ConvConfig {
            name,
            side,
            channels,
            role: Role::Muon,
            init: Init::He(1.0),
        }
    }
}

impl Graph {
    pub fn conv(&mut self, conv: ConvConfig, x: TensorId) -> TensorId {
        let input = self.tensor(x).layout;
        let output = self.layout(SQUARES, 1, conv.channels);
        let dimensions = [conv.channels, input.channels, conv.side, conv.side];
        let name = format!("{}.weight", conv.name);
        let weights = self
            .registry
            .declare(name, &dimensions, conv.role, conv.init);
        if conv.side == 1 {
            let matrix = Matrix {
                input,
                output,
                weights,
                biases: None,
                is_normed: false,
            };
            return self.apply(matrix, Function::Linear, None, x);
        }
        let weight = move |tap: usize, from: usize, to: usize| {
            let filter = output.feature_at(to)? * input.channels + input.feature_at(from)?;
            Some(weights + 9 * filter + tap)
        };

        let from = self.read(x).0;
        let (y, result) = self.output(output);
        let board_sums = self.allocate_sums(output);
        self.tensor(y).board_sums = Some(board_sums);
        let epilogue = self.plain_conv_epilogue(result, board_sums);
        self.convolve([input, output], weight, from, epilogue);

        self.on_backward(move |graph| {
            let d_result = graph.take_gradient(y);
            graph.filter_gradient([input, output], weight, from, d_result);
            if !graph.tensor(x).is_input {
                let epilogue = graph.conv_gradient_epilogue(x);
                let flipped = move |tap: usize, to, from| weight(8 - tap, from, to);
                graph.convolve([output, input], flipped, d_result, epilogue);
            }
            graph.release(output, d_result);
        });
        y
    }

    /// One 3x3 convolution, forwards or backwards. `weight` gives the parameter of a tap between
    /// two places.
    fn convolve(
        &mut self,
        [input, output]: [Layout; 2],
        weight: impl Fn(usize, usize, usize) -> Option<usize> + 'static,
        from: BufferId,
        epilogue: ConvEpilogue,
    ) {
        let (inputs, outputs) = (input.pitch(), output.pitch());
        let (size, filters) = (inputs * outputs, self.packing.weights.buffer);
        let Some(warp) = self.config.warp else {
            let by_tap = move |at: usize| weight(at / size, at / outputs % inputs, at % outputs);
            let filters_at = self.packing.weights.add(9 * size, by_tap);
            let (boards, blends) = (self.padded_boards, self.blends());
            let elements = self.scratch("elements", 36 * size);
            let tiles = self.transform("to_tiles", "tiles", from, inputs);
            let products = self.scratch("products", boards * TILED * outputs);
            let map = self.scratch("sums", boards * SQUARES * outputs);
            let args = args! { blends, filters, filters_at, elements };
            self.launch_items("to_elements", size, args);
            self.multiply(GemmCall::new(
                36,
                [4 * boards, inputs, outputs],
                [tiles, elements, products],
            ));
            let args = args! { channels: outputs, tiles: products, map };
            self.launch_items("from_tiles", boards * outputs, args);
            return self.finish_convolution(map, output, epilogue);
        };
        let operands: Vec<_> = convolution_order(outputs, inputs, 3).collect();
        let places: Vec<_> = a_fragment_order().collect();
        let filters_at = self.packing.weights.add(9 * size, move |at| {
            let ([tile, chunk, tap], [row, column]) = (operands[at / 256], places[at % 256]);
            weight(tap, chunk * 16 + column, tile * 16 + row)
        });
        let no_biases = self.scratch("zeros", outputs);
        let groups = self.config.boards.div_ceil(BOARDS);
        let args =
            args! { groups, descending: self.next_order(), from, filters, filters_at, no_biases };
        self.launches.push(Launch {
            source: Source::tensor_core(warp, true, &[MAPS, CONVOLVE, kernels!("convolution.cl")])
                .define("INPUTS", inputs)
                .define("OUTPUTS", outputs)
                .define("TILES", 2)
                .define("WARP_BOARDS", BOARDS),
            kernel: "convolution",
            groups: [groups, 1],
            items: outputs,
            args: [args, epilogue.args()].concat(),
        });
    }

    /// The gradient of a convolution's filters, from its input and its result's gradient.
    fn filter_gradient(
        &mut self,
        [input, output]: [Layout; 2],
        weight: impl Fn(usize, usize, usize) -> Option<usize> + 'static,
        from: BufferId,
        d_result: BufferId,
    ) {
        let (inputs, outputs) = (input.pitch(), output.pitch());
        let (size, partials) = (inputs * outputs, self.packing.partials.buffer);
        let by_tap = move |at: usize| weight(at / size, at / outputs % inputs, at % outputs);
        let Some(warp) = self.config.warp else {
            let (parts, blends) = (self.parts, self.blends());
            let tiles = self.transform("to_tiles", "tiles", from, inputs);
            let d_tiles = self.transform("from_tiles_backward", "products", d_result, outputs);
            let d_elements = self.scratch("elements", 36 * parts * size);
            let sizes = [inputs, 4 * self.padded_boards / parts, outputs];
            self.multiply(
                GemmCall::new(36 * parts, sizes, [tiles, d_tiles, d_elements]).transposed(),
            );
            let partials_at = self.packing.partials.add(9 * size, by_tap);
            let args = args! { blends, d_elements, parts, partials, partials_at };
            return self.launch_items("to_elements_backward", size, args);
        };
        // An odd batch ends with a board of padding, whose gradient is zero.
        let pairs = self.config.boards.div_ceil(2);
        let blocks = inputs.div_ceil(64) * outputs.div_ceil(64);
        let parts = (self.config.compute_units / blocks).clamp(1, pairs);
        let args = args! {
            pairs, inputs, outputs, parts, descending: self.next_order(), from, d_result, partials,
            partials_at: self.packing.partials.add_parts(parts, 9 * size, by_tap),
        };
        self.launches.push(Launch {
            source: Source::tensor_core(warp, true, &[MAPS, kernels!("filter_gradient.cl")])
                .define("WARPGROUPS", u8::from(self.config.warpgroups)),
            kernel: "filter_gradient",
            groups: [blocks, parts],
            items: 384,
            args,
        });
    }

    /// Turns a map into Winograd's tiles, in the scratch buffer of that `purpose`.
    fn transform(
        &mut self,
        kernel: &'static str,
        purpose: &'static str,
        map: BufferId,
        channels: usize,
    ) -> BufferId {
        let count = self.padded_boards * channels;
        let tiles = self.scratch(purpose, count * TILED);
        self.launch_items(kernel, count, args! { channels, map, tiles });
        tiles
    }

    fn blends(&mut self) -> BufferId {
        let blends = || winograd::filter_transform().map(|blend| blend.map(|share| share as f32));
        *(self.scratch.entry("blends")).or_insert_with(|| self.buffers.holding(&blends()))
    }
}
