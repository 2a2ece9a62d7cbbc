//! The losses. Each kernel also gives the gradient of its head's outputs.

use super::attention::LOGIT_BIAS;
use crate::encode::tactical::MOVE_KINDS;
use crate::gpu::launch_list::{Args, BufferId, args};
use crate::net::POLICY_PLANES;
use crate::train::graph::{Graph, Init, Layout, Role, TensorId};

/// What a head with one row for each board is trained towards.
#[derive(Clone, Copy)]
pub enum Loss {
    /// The KL divergence from the chances of a win, a draw and a loss.
    Wdl,
    /// The Huber loss of the scaled plies left.
    MovesLeft,
}

impl Loss {
    pub fn outputs(self) -> usize {
        match self {
            Loss::Wdl => 3,
            Loss::MovesLeft => 1,
        }
    }
}

impl Graph {
    pub fn scalar_loss(&mut self, loss: Loss, x: TensorId) {
        let (kernel, weight) = match loss {
            Loss::Wdl => ("wdl_loss", self.config.hyperparameters.value_weight),
            Loss::MovesLeft => (
                "moves_left_loss",
                self.config.hyperparameters.moves_left_weight,
            ),
        };
        let (outputs, d_outputs, layout) = self.read_head(x);
        let args = args! {
            octets: layout.pitch() / 8, weight, targets: self.host.targets, outputs, d_outputs,
            losses: self.host.losses,
        };
        self.launch_items(kernel, self.config.boards, args);
    }

    /// The policy loss of lc0's planes, with a bias of that `name` for each plane.
    pub fn convolution_policy_loss(&mut self, name: &str, x: TensorId) {
        let (planes, d_planes, layout) = self.read_head(x);
        let words = self.buffers.size(d_planes) / 16;
        self.launch_items("clear", words, args! { words: d_planes });
        let args = args! { pitch: layout.pitch(), planes, d_planes };
        let biases = (name, POLICY_PLANES, Role::Vector(1.0));
        self.policy_loss("convolution_policy_loss", biases, args);
    }

    /// The loss of the from-to policy, with a bias of that `name` for each kind of move.
    pub fn query_key_policy_loss(&mut self, name: &str, queries: TensorId, keys: TensorId) {
        let (queries, d_queries, layout) = self.read_head(queries);
        let (keys, d_keys, _) = self.read_head(keys);
        let args = args! {
            octets: layout.pitch() / 8, scale: (layout.channels as f32).sqrt().recip(),
            queries, keys, d_queries, d_keys,
        };
        self.policy_loss("from_to_policy_loss", (name, MOVE_KINDS, LOGIT_BIAS), args);
    }

    fn policy_loss(
        &mut self,
        kernel: &'static str,
        (name, classes, role): (&str, usize, Role),
        args: Args,
    ) {
        let boards = self.config.boards;
        let start = self
            .registry
            .declare(name.into(), &[classes], role, Init::Constant(0.0));
        let index = move |class| Some(start + class);
        let d_biases = self.floats(boards * classes);
        let shared = args! {
            boards, input: self.host.input, targets: self.host.targets, losses: self.host.losses,
            parameters: self.packing.vectors.buffer,
            biases_at: self.packing.vectors.add(classes, index), d_biases,
        };
        let items = self.config.group.min(64);
        self.launch_groups(kernel, boards, items, [shared, args].concat());
        self.on_backward(move |graph| graph.sum_columns(d_biases, [boards, classes], index));
    }

    /// Takes a head's outputs, and returns them with a buffer for their gradient.
    fn read_head(&mut self, x: TensorId) -> (BufferId, BufferId, Layout) {
        let (outputs, layout) = self.read(x);
        let gradient = self.allocate(layout);
        self.on_backward(move |graph| graph.pass_gradient(x, gradient));
        (outputs, gradient, layout)
    }
}
