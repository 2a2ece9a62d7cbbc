//! The value and moves-left heads after a fused tower, as `kernels/tower_heads.cl` lays them out.

use half::f16;

use super::packed::PackedWeights;
use crate::backend::BackendError;
use crate::backend::opencl::layout::MOVES_LEFT_SLOT;
use crate::backend::opencl::plan::{PlanArg, Planner, StepKind};
use crate::backend::opencl::portable;
use crate::backend::opencl::source::Source;
use crate::backend::opencl::weights::{dense_weight, extended, padded};
use crate::net::ScalarHead;

/// Where the outputs of the value and moves-left heads go among a board's values.
const SLOTS: [usize; 2] = [0, MOVES_LEFT_SLOT];

/// The tower runs the heads' 1x1 convolutions, and a second launch their dense layers.
pub struct ScalarHeads<'a> {
    heads: Vec<&'a ScalarHead>,
    sizes: Vec<[u32; 4]>,
    hidden: usize,
    /// The 1x1 convolutions.
    pub convolutions: PackedWeights,
    /// The scratch buffer for their outputs.
    pub features: PlanArg,
}

impl<'a> ScalarHeads<'a> {
    /// `channels` is the width that the tower computes at.
    pub fn new(planner: &mut Planner<'a>, channels: usize) -> ScalarHeads<'a> {
        let heads: Vec<_> = planner.network.scalar_heads().collect();
        let widths = heads.iter().map(|head| head.hidden.outputs);
        let (convolutions, sizes) = pack_features(&heads, channels);
        ScalarHeads {
            hidden: widths.fold(0, usize::max).next_multiple_of(128),
            features: planner.scratch::<f16>(64 * convolutions.biases.len()),
            heads,
            sizes,
            convolutions,
        }
    }

    fn planes(&self) -> usize {
        self.convolutions.biases.len()
    }

    pub fn define_sizes(&self, source: Source) -> Source {
        source
            .define("HEAD_PLANES", self.planes())
            .define("HIDDEN", self.hidden)
    }

    /// Adds the second launch. `source` is the tower's program.
    pub fn plan(&self, planner: &mut Planner, source: Source) -> Result<(), BackendError> {
        let [weights, biases] =
            pack_hidden(&self.heads, self.hidden, self.planes()).upload(planner)?;
        let sizes = planner.upload(&self.sizes)?;
        let last = planner.upload(&pack_outputs(&self.heads, self.hidden))?;
        let args = [
            &self.features,
            &sizes,
            &weights,
            &biases,
            &last,
            &PlanArg::Output,
        ];
        planner.push(StepKind::TowerHeads(source, self.heads.len()), &args);
        Ok(())
    }
}

/// The 1x1 convolutions of `heads`, and each one's first plane, planes, outputs and slot.
fn pack_features(heads: &[&ScalarHead], channels: usize) -> (PackedWeights, Vec<[u32; 4]>) {
    let mut packed = PackedWeights::default();
    let mut sizes = Vec::new();
    for (head, slot) in heads.iter().zip(SLOTS) {
        let (first, planes) = (packed.biases.len(), head.conv.outputs);
        sizes.push([first, planes, head.output.outputs, slot].map(|size| size as u32));
        packed.push_conv(&head.conv, [padded(planes), channels], |channel| channel);
    }
    (packed, sizes)
}

/// The output layers of `heads`, with a row for each of a board's values.
fn pack_outputs(heads: &[&ScalarHead], hidden: usize) -> Vec<f32> {
    let mut rows = Vec::new();
    for (head, slot) in heads.iter().zip(SLOTS) {
        rows.resize(slot * (hidden + 1), 0.0);
        rows.extend(portable::output_layer(head, hidden));
    }
    rows
}

/// The first dense layers of `heads`, each padded to `hidden` units and `planes` planes.
fn pack_hidden(heads: &[&ScalarHead], hidden: usize, planes: usize) -> PackedWeights {
    let mut packed = PackedWeights::default();
    // A stream loads eight adjacent features for two products, and the tower stores a plane by
    // pairs of files; the weights take both orders on themselves.
    let feature = |column: usize| {
        let at = column / 32 * 32 + column % 8 / 2 * 8 + column / 8 % 4 * 2 + column % 2;
        at / 64 * 64 + at / 2 % 8 * 8 + at / 16 % 4 * 2 + at % 2
    };
    for head in heads {
        for tile in 0..hidden / 16 {
            for step in 0..planes * 4 {
                packed.push([tile, step], |row, column| {
                    dense_weight(&head.hidden, row, feature(column))
                });
            }
        }
        packed.biases.extend(extended(&head.hidden.biases, hidden));
    }
    packed
}
