//! Each kind of layer, forwards and backwards. A forward pass keeps what its gradient needs.

use super::convolution::{Direction, Ending, Map};
use super::product::Product;
use super::recorder::Recorder;
use super::tape::{Memory, Result, args};
use crate::backend::opencl::source::Function;
use crate::train::state::layout::{Affine, Perceptron, Unit};

/// The squares that a work-item of `activate_map` and `unwind_map` takes.
const SQUARES: usize = 4;

/// A perceptron's pass over a batch.
pub struct PerceptronPass {
    layers: Perceptron,
    inputs: Memory,
    pub hidden: Memory,
    pub outputs: Memory,
    /// To be filled before [`PerceptronPass::backward`].
    pub d_outputs: Memory,
}

impl PerceptronPass {
    pub fn forward(
        recorder: &mut Recorder,
        layers: &Perceptron,
        inputs: &Memory,
    ) -> Result<PerceptronPass> {
        let hidden = dense(recorder, &layers.hidden, inputs, Function::Relu)?;
        Ok(PerceptronPass {
            layers: *layers,
            inputs: inputs.clone(),
            outputs: dense(recorder, &layers.output, &hidden, Function::Linear)?,
            d_outputs: recorder.rows(layers.output.weights.columns)?,
            hidden,
        })
    }

    /// Returns the gradient of the inputs.
    pub fn backward(&self, recorder: &mut Recorder) -> Result<Memory> {
        let d_hidden = unwind_dense(
            recorder,
            &self.layers.output,
            &self.hidden,
            None,
            &self.d_outputs,
        )?;
        unwind_dense(
            recorder,
            &self.layers.hidden,
            &self.inputs,
            Some(&self.hidden),
            &d_hidden,
        )
    }

    pub fn units(&self) -> [usize; 2] {
        [
            self.layers.hidden.weights.outputs,
            self.layers.hidden.weights.columns,
        ]
    }
}

fn dense(
    recorder: &mut Recorder,
    layer: &Affine,
    inputs: &Memory,
    function: Function,
) -> Result<Memory> {
    let (weights, values) = (&layer.weights, &recorder.values.clone());
    let outputs = recorder.rows(weights.columns)?;
    let product = Product::new(
        1,
        [recorder.boards, weights.rows, weights.columns],
        inputs,
        values,
        &outputs,
    );
    recorder.multiply(Product {
        right: (values, weights.start),
        biases: Some((values, layer.biases)),
        function,
        ..product
    });
    Ok(outputs)
}

/// Records the gradient of a layer's biases from that of its outputs, which first passes back
/// through the ReLU that gave `rectified`, if any.
pub fn unwind_biases(
    recorder: &mut Recorder,
    layer: &Affine,
    rectified: Option<&Memory>,
    d_outputs: &Memory,
) {
    let (units, outputs) = (layer.weights.columns, rectified.unwrap_or(d_outputs));
    let args = args![
        recorder.boards,
        units,
        rectified.is_some(),
        outputs,
        d_outputs,
        &recorder.gradients,
        layer.biases
    ];
    recorder
        .tape
        .groups("unwind_units", units, recorder.tape.group, args);
}

/// Records the gradients of a dense layer's parameters, and returns that of its inputs.
fn unwind_dense(
    recorder: &mut Recorder,
    layer: &Affine,
    inputs: &Memory,
    rectified: Option<&Memory>,
    d_outputs: &Memory,
) -> Result<Memory> {
    let (weights, parts) = (&layer.weights, recorder.parts);
    let (rows, columns) = (weights.rows, weights.columns);
    unwind_biases(recorder, layer, rectified, d_outputs);
    let partial = &recorder.partial.clone();
    recorder.multiply(
        Product::new(
            parts,
            [rows, recorder.padded_boards / parts, columns],
            inputs,
            d_outputs,
            partial,
        )
        .transposed(),
    );
    recorder.join_gradient(weights, 0, parts, weights.size());

    let (transposes, start) = (
        &recorder.transposes.memory.clone(),
        recorder.transposes.indices.len(),
    );
    let indices =
        (0..weights.size()).map(|at| (weights.start + at % rows * columns + at / rows) as u32);
    recorder.transposes.indices.extend(indices);
    let d_inputs = recorder.rows(rows)?;
    let product = Product::new(
        1,
        [recorder.boards, columns, rows],
        d_outputs,
        transposes,
        &d_inputs,
    );
    recorder.multiply(Product {
        right: (transposes, start),
        ..product
    });
    Ok(d_inputs)
}

/// The pass of a convolution with batch norm and ReLU, and in a block's second half SE and the
/// skip connection between those two.
pub struct UnitPass {
    pub unit: Unit,
    input: Memory,
    raw: Map,
    /// Batch norm as four rows of coefficients.
    lines: Memory,
    pub se: Option<PerceptronPass>,
    pub active: Memory,
}

impl UnitPass {
    /// `block` is the SE unit and the map that the skip connection brings.
    pub fn forward(
        recorder: &mut Recorder,
        unit: &Unit,
        input: &Memory,
        block: Option<(&Perceptron, &Memory)>,
    ) -> Result<UnitPass> {
        let (boards, channels) = (recorder.boards, unit.filters.columns);
        let (raw, active) = (recorder.map(channels)?, recorder.squares(channels)?);
        let (lines, means) = (
            recorder.tape.floats(4 * channels)?,
            recorder.rows(channels)?,
        );
        recorder.convolve(
            &unit.filters,
            Direction::Forward,
            input,
            Ending::plain(&raw),
        );
        let args = args! {
            boards, channels, &recorder.targets, &raw.sums, &recorder.values, &recorder.gradients,
            unit.norm, unit.statistics, &lines, block.is_some(), &means,
        };
        recorder
            .tape
            .groups("normalise", channels, recorder.tape.group, args);

        let se = block
            .map(|(layers, _)| PerceptronPass::forward(recorder, layers, &means))
            .transpose()?;
        let gates = se.as_ref().map_or(&lines, |se| &se.outputs);
        let skip = block.map_or(input, |(_, skip)| skip);
        let args = args![
            channels / 8,
            &raw.values,
            &lines,
            se.is_some(),
            gates,
            skip,
            &active
        ];
        recorder
            .tape
            .items("activate_map", boards * 64 / SQUARES * channels / 8, args);
        Ok(UnitPass {
            unit: *unit,
            input: input.clone(),
            raw,
            lines,
            se,
            active,
        })
    }

    /// Stores the last part of this layer's gradient in `to`, taking it back through the ReLU.
    pub fn ending<'a>(&'a self, to: &'a Map, add: bool) -> Ending<'a> {
        Ending {
            to,
            add,
            through: Some([&self.active, &self.raw.values]),
        }
    }

    /// Goes on from the gradient that [`UnitPass::ending`] stored, to the parameters' and, given
    /// an ending, the input's. `d_raw` is scratch of this layer's width.
    pub fn backward(
        &self,
        recorder: &mut Recorder,
        d_active: &Map,
        d_raw: &Memory,
        ending: Option<Ending>,
    ) -> Result<()> {
        let UnitPass {
            unit, raw, lines, ..
        } = self;
        let (boards, channels, excited) =
            (recorder.boards, unit.filters.columns, self.se.is_some());
        let (mut gates, mut d_means) = (
            &recorder.multiplier.zeros.clone(),
            recorder.multiplier.zeros.clone(),
        );
        if let Some(se) = &self.se {
            gates = &se.outputs;
            recorder.tape.items(
                "unwind_gates",
                boards * channels,
                args![channels, &d_active.sums, lines, gates, &se.d_outputs],
            );
            d_means = se.backward(recorder)?;
        }
        let args = args! {
            boards, channels, &raw.sums, &d_active.sums, &recorder.gradients,
            unit.norm, unit.statistics, lines, excited, gates, &d_means,
        };
        recorder
            .tape
            .groups("unwind_norm", channels, recorder.tape.group, args);
        let args = args![
            channels / 8,
            &raw.values,
            lines,
            excited,
            gates,
            &d_means,
            &d_active.values,
            d_raw
        ];
        recorder
            .tape
            .items("unwind_map", boards * 64 / SQUARES * channels / 8, args);

        recorder.filter_gradient(&unit.filters, &self.input, d_raw);
        if let Some(ending) = ending {
            recorder.convolve(&unit.filters, Direction::Backward, d_raw, ending);
        }
        Ok(())
    }
}
