//! Records the update: clipping, Muon for the hidden layers' matrices, and AdamW for the rest.

use std::collections::BTreeMap;

use super::gemm::GemmCall;
use super::parameters::BLOCK;
use super::{Graph, Parameter, Role};
use crate::gpu::launch_list::{BufferId, args};

const NEWTON_SCHULZ_STEPS: usize = 5;
/// The root mean square of Muon's update, which is about Adam's.
const UPDATE_SIZE: f32 = 0.2;
/// The work-groups that share the gradient's norm.
const NORM_GROUPS: usize = 512;

/// Arrays of floats, each laid out as the registry says.
#[derive(Clone, Copy)]
pub struct OptimiserBuffers {
    pub values: BufferId,
    pub gradients: BufferId,
    pub ema: BufferId,
    /// Muon's momentum, or Adam's m.
    pub adam_m: BufferId,
    /// Adam's v. For Muon's parameters it is scratch.
    pub adam_v: BufferId,
}

/// As in `kernels/train/optimiser.cl`.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Rule {
    method: u32,
    rate_share: f32,
    decay: f32,
    muon_scale: f32,
}

/// A parameter's longer and shorter side, as a matrix of its outputs by their weights.
fn sides(parameter: &Parameter) -> [usize; 2] {
    let (outputs, fan_in) = (parameter.dimensions[0], parameter.fan_in());
    [outputs.max(fan_in), outputs.min(fan_in)]
}

impl Graph {
    pub(super) fn record_update(&mut self) -> OptimiserBuffers {
        let size = self.registry.size;
        let [values, gradients, ema, adam_m, adam_v] = [(); 5].map(|()| self.floats(size));
        let buffers = OptimiserBuffers {
            values,
            gradients,
            ema,
            adam_m,
            adam_v,
        };
        let rules = self.registry.parameters.iter().flat_map(|parameter| {
            std::iter::repeat_n(
                self.rule(parameter),
                parameter.range().len().div_ceil(BLOCK),
            )
        });
        let rules: Vec<Rule> = rules.collect();
        let rules = self.buffers.holding(&rules);

        let (groups, items) = (NORM_GROUPS, self.config.group);
        let (terms, clipping) = (self.floats(groups), self.floats(1));
        let args = args! { size, groups, rules, gradients, terms };
        self.launch_groups("sum_squares", groups, items, args);
        self.launch_groups("find_clipping", 1, items, args! { groups, terms, clipping });

        let mut by_side = BTreeMap::<usize, Vec<Parameter>>::new();
        for parameter in self
            .registry
            .parameters
            .iter()
            .filter(|it| it.role == Role::Muon)
        {
            let side = sides(parameter)[1].next_multiple_of(16);
            by_side.entry(side).or_default().push(parameter.clone());
        }
        for (side, matrices) in by_side {
            self.orthogonalise(side, &matrices, clipping, buffers);
        }

        let controls = self.host.targets;
        let args = args! { rules, controls, clipping, gradients, values, adam_m, adam_v, ema };
        self.launch_items("update", size, args);
        buffers
    }

    fn rule(&self, parameter: &Parameter) -> Rule {
        let hyperparameters = &self.config.hyperparameters;
        let (method, rate_share, decay) = match parameter.role {
            Role::Muon => (0, 1.0, hyperparameters.decay),
            Role::Filters => (1, 1.0, hyperparameters.decay),
            Role::Dense => (1, hyperparameters.dense_share, hyperparameters.decay),
            Role::Vector(share) => (1, share, 0.0),
            Role::Statistic => (2, 0.0, 0.0),
        };
        Rule {
            method,
            rate_share,
            decay,
            muon_scale: UPDATE_SIZE * (sides(parameter)[0] as f32).sqrt(),
        }
    }

    /// Finds Muon's directions for matrices whose shorter side fits `side`. Rows of zeros make them
    /// equally long, so that one batch of products serves them all.
    fn orthogonalise(
        &mut self,
        side: usize,
        matrices: &[Parameter],
        clipping: BufferId,
        buffers: OptimiserBuffers,
    ) {
        let longest = matrices.iter().map(|matrix| sides(matrix)[0]).max();
        let (count, rows) = (matrices.len(), longest.unwrap_or(0).next_multiple_of(16));
        let mut indices = vec![u32::MAX; count * rows * side];
        for (matrix, places) in matrices.iter().zip(indices.chunks_mut(rows * side)) {
            let fan_in = matrix.fan_in();
            for (at, index) in matrix.range().enumerate() {
                let (output, weight) = (at / fan_in, at % fan_in);
                let place = match matrix.dimensions[0] > fan_in {
                    true => output * side + weight,
                    false => weight * side + output,
                };
                places[place] = index as u32;
            }
        }
        let (size, indices) = (indices.len(), self.buffers.holding(&indices));
        let [mut directions, mut spare] = ["directions", "next"].map(|it| self.scratch(it, size));
        let [grams, squares, factors] =
            ["grams", "squares", "factors"].map(|it| self.scratch(it, count * side * side));

        let args = args! {
            indices, clipping, gradients: buffers.gradients, adam_m: buffers.adam_m, directions,
        };
        self.launch_items("nesterov", size, args);
        // Each step pushes the matrices' singular values towards 1.
        for step in 0..NEWTON_SCHULZ_STEPS {
            let gram = GemmCall::new(count, [side, rows, side], [directions, directions, grams]);
            self.multiply(gram.transposed());
            self.multiply(GemmCall::new(count, [side; 3], [grams, grams, squares]));
            let args = args! { side, is_first: step == 0, grams, squares, factors };
            self.launch_items("newton_schulz_factors", count * side * side, args);
            self.multiply(GemmCall::new(
                count,
                [rows, side, side],
                [directions, factors, spare],
            ));
            std::mem::swap(&mut directions, &mut spare);
        }
        let args = args! { indices, directions, adam_v: buffers.adam_v };
        self.launch_items("scatter_directions", size, args);
    }
}
