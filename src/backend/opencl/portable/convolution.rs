//! 3x3 convolutions, layer by layer: Winograd's transforms around the GEMM.

use super::Result;
use super::gemm::{GemmLaunch, GemmWeights, Rows, multiply};
use crate::backend::opencl::plan::PlanArg::{self, Input, Number};
use crate::backend::opencl::plan::{Planner, StepKind, activation};
use crate::backend::opencl::source::Function;
use crate::backend::opencl::weights::{LivePlanes, extended, padded};
use crate::backend::winograd;
use crate::net::{Conv, POLICY_PLANES, SqueezeExcite};

// The stages of the kernel `epilogue`.
const EXCITE: usize = 1;
pub const ADD_SKIP: usize = 2;
pub const STORE_MAP: usize = 4;
pub const STORE_TILES: usize = 8;

/// A convolution's filters as `[element][channel][output]`. `input` renumbers channels.
fn transform_filters(
    conv: &Conv,
    [depth, width]: [usize; 2],
    input: impl Fn(usize) -> Option<usize>,
) -> Vec<f32> {
    let filter_transform = winograd::filter_transform();
    let mut weights = vec![0.0; 36 * depth * width];
    for (channel, input) in (0..depth).filter_map(|channel| Some((channel, input(channel)?))) {
        // A row of outputs at a time, which the compiler can vectorise.
        let taps: [Vec<f64>; 9] = std::array::from_fn(|tap| {
            let weights = conv.weights[input * 9 + tap..]
                .iter()
                .step_by(conv.inputs * 9);
            weights.map(|&weight| weight.into()).collect()
        });
        let taps = taps.each_ref().map(|row| &row[..conv.outputs]);
        for (element, blend) in filter_transform.iter().enumerate() {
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
pub struct Winograd {
    /// The next convolution's input, transformed, and its channels.
    tiles: PlanArg,
    depth: usize,
    gemm_output: PlanArg,
    /// Whether both hold fp16.
    fp16: bool,
}

impl Winograd {
    /// `inputs` is the depth of the first convolution.
    pub fn new(planner: &mut Planner, inputs: usize, fp16: bool) -> Winograd {
        let widest = padded(planner.network.widest_convolution());
        let bytes = 4 * 36 * if fp16 { 2 } else { 4 };
        Winograd {
            tiles: planner.scratch::<u8>(bytes * widest.max(inputs)),
            depth: inputs,
            gemm_output: planner.scratch::<u8>(bytes * widest.max(POLICY_PLANES)),
            fp16,
        }
    }

    /// Fills the tiles from the batch.
    pub fn expand(&self, planner: &mut Planner, live: &LivePlanes) -> Result<()> {
        let table = planner.upload(&live.table())?;
        let clock = Number(planner.network.format.clock_plane());
        let args = [&Number(self.depth), &Input, &table, &clock, &self.tiles];
        planner.push(StepKind::Items("unpack_input", self.depth), &args);
        Ok(())
    }

    /// The same for a hybrid network.
    pub fn expand_tactical(&self, planner: &mut Planner) {
        planner.push(
            StepKind::Hybrid("unpack_tactical", self.depth),
            &[&Input, &self.tiles],
        );
    }

    /// Fills the tiles from a map.
    pub fn transform(&self, planner: &mut Planner, map: &Rows) {
        let args = [&Number(self.depth), &map.buffer, &self.tiles];
        planner.push(StepKind::Items("transform", self.depth), &args);
    }

    /// Convolves the tiles and ends with `epilogue`. `input` renumbers channels.
    pub fn convolve(
        &mut self,
        planner: &mut Planner,
        conv: &Conv,
        input: impl Fn(usize) -> Option<usize>,
        epilogue: Epilogue,
    ) -> Result<()> {
        let (depth, width) = (self.depth, padded(conv.outputs));
        let weights = transform_filters(conv, [depth, width], input);
        GemmLaunch {
            from: &self.tiles,
            to: &self.gemm_output,
            rows: 4,
            count: 36,
            function: Function::Linear,
            fp16: self.fp16,
        }
        .push(planner, &weights, &vec![0.0; width])?;

        let biases = planner.upload(&extended(&conv.biases, width))?;
        let (gates, stages) = match epilogue.se {
            Some(se) => (
                self.gates(planner, se, &biases, width)?,
                epilogue.stages | EXCITE,
            ),
            None => (biases.clone(), epilogue.stages),
        };
        #[rustfmt::skip]
        planner.push(StepKind::Items("epilogue", width), &[
            &Number(width), &self.gemm_output, &biases, &gates, &epilogue.map.buffer, &self.tiles,
            &Number(epilogue.function as usize), &Number(stages),
        ]);
        self.depth = width;
        Ok(())
    }

    fn gates(
        &self,
        planner: &mut Planner,
        se: &SqueezeExcite,
        biases: &PlanArg,
        width: usize,
    ) -> Result<PlanArg> {
        let means = Rows::new(planner, 1, width);
        planner.push(
            StepKind::Items("pool", width),
            &[&Number(width), &self.gemm_output, biases, &means.buffer],
        );
        let function = activation(planner.network);
        let hidden = multiply(
            planner,
            &means,
            &GemmWeights::dense(&se.squeeze, &means),
            function,
        )?;
        let channels = se.squeeze.inputs;
        let place = |input, output| [input, output / channels * width + output % channels];
        let excite = GemmWeights::placed(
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
pub struct Epilogue<'a> {
    pub se: Option<&'a SqueezeExcite>,
    pub function: Function,
    pub stages: usize,
    pub map: &'a Rows,
}
