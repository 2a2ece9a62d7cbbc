//! The heads that are made of dense layers.

use super::Result;
use super::gemm::{GemmLaunch, GemmWeights, Rows, multiply};
use crate::backend::opencl::attention;
use crate::backend::opencl::plan::PlanArg::{Input, Number, Output};
use crate::backend::opencl::plan::{Planner, StepKind, activation};
use crate::backend::opencl::source::Function;
use crate::backend::opencl::weights::extended;
use crate::net::{Conv, PolicyHead, ScalarHead};

/// The work-items that share a board's moves.
pub const MOVE_ITEMS: usize = 32;
/// The heads' first dense layer is deep and narrow, so its depth is split into parts (split-K).
const SPLIT_K: usize = 8;

pub fn convolve_1x1(planner: &mut Planner, map: &Rows, conv: &Conv) -> Result<Rows> {
    let function = activation(planner.network);
    multiply(
        planner,
        map,
        &GemmWeights::plain(&conv.weights, &conv.biases, map),
        function,
    )
}

pub fn pick_logits(planner: &mut Planner, all: &Rows) {
    let args = [
        &Number(MOVE_ITEMS),
        &Input,
        &all.buffer,
        &Number(all.width),
        &Output,
    ];
    planner.push(StepKind::Items("pick_logits", MOVE_ITEMS), &args);
}

/// Plans a classical, attention or from-to policy. A convolution policy is part of the tower.
pub fn dense_policy(planner: &mut Planner, trunk: &Rows) -> Result<()> {
    match &planner.network.policy {
        PolicyHead::FromTo(head) => super::hybrid::plan_policy(planner, trunk, head)?,
        PolicyHead::Convolution { .. } => {}
        PolicyHead::Classical { conv, dense } => {
            let map = convolve_1x1(planner, trunk, conv)?;
            let all = multiply(
                planner,
                &map.flattened(),
                &GemmWeights::flattening(dense, &map),
                Function::Linear,
            )?;
            pick_logits(planner, &all);
        }
        PolicyHead::Attention { .. } => attention::plan_policy(planner, trunk)?,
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
pub fn scalar_head(
    planner: &mut Planner,
    trunk: &Rows,
    head: &ScalarHead,
    slot: usize,
) -> Result<()> {
    let map = convolve_1x1(planner, trunk, &head.conv)?;
    let matrix = GemmWeights::flattening(&head.hidden, &map);
    let (units, outputs) = (matrix.biases.len(), head.output.outputs);
    let partial = planner.scratch::<f32>(SPLIT_K * units);
    let hidden = planner.scratch::<f32>(units);
    GemmLaunch {
        from: &map.buffer,
        to: &partial,
        rows: 1,
        count: SPLIT_K,
        function: Function::Linear,
        fp16: false,
    }
    .push(planner, &matrix.weights, &vec![0.0; units])?;
    let biases = planner.upload(&matrix.biases)?;
    let last = planner.upload(&output_layer(head, units))?;
    planner.push(
        StepKind::Items("reduce_split_k", units),
        &[&Number(units), &partial, &Number(SPLIT_K), &biases, &hidden],
    );
    planner.push(
        StepKind::Items("output_layer", outputs),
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
