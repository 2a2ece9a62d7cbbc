//! How a tensor's gradient is summed over its uses, and passed back through its activation.
//!
//! The use that comes last in the backward pass may do that in its own epilogue, which saves a pass
//! over the tensor. Otherwise a small kernel does it when the gradient is taken.

use super::{Graph, Layout, TensorId};
use crate::gpu::launch_list::{Args, BufferId, args};
use crate::net::Function;

/// The bits of an epilogue's `mode`, as in `kernels/train/maps.cl`.
pub(super) const ADD: usize = 1;
pub(super) const BACKWARD: usize = 2;

#[derive(Clone, Copy)]
pub(super) enum FusedActivation {
    /// ReLU or its square, after a dense layer.
    Dense(Function),
    /// ReLU after the batch norm of `raw`. The backward pass leaves its board sums in `d_sums`.
    BatchNorm { raw: BufferId, d_sums: BufferId },
}

#[derive(Clone, Copy)]
pub(super) struct Gradient {
    buffer: BufferId,
    has_passed_activation: bool,
}

/// Where one use is to put its share of a gradient.
#[derive(Clone, Copy)]
pub(super) struct Share {
    pub buffer: BufferId,
    /// Whether other shares are there already.
    pub accumulate: bool,
    /// If no more will follow, the activation that this use may fuse.
    activation: Option<FusedActivation>,
}

impl Share {
    /// Stores or adds a dense layer's result, without any activation.
    pub fn plain_epilogue(self) -> DenseEpilogue {
        DenseEpilogue {
            mode: if self.accumulate { ADD } else { 0 },
            ..DenseEpilogue::storing(self.buffer)
        }
    }
}

/// What `dense_epilogue` does with a result.
#[derive(Clone, Copy)]
pub(super) struct DenseEpilogue {
    pub mode: usize,
    pub function: Function,
    pub operand: BufferId,
    pub result: BufferId,
}

impl DenseEpilogue {
    pub fn storing(result: BufferId) -> DenseEpilogue {
        DenseEpilogue {
            mode: 0,
            function: Function::Linear,
            operand: result,
            result,
        }
    }

    pub fn args(self) -> Args {
        args! {
            mode: self.mode, function: self.function as usize, operand: self.operand,
            result: self.result,
        }
    }
}

/// What `convolution_epilogue` does with a result.
#[derive(Clone, Copy)]
pub(super) struct ConvEpilogue {
    pub mode: usize,
    pub result: BufferId,
    pub active: BufferId,
    pub raw: BufferId,
    pub board_sums: BufferId,
}

impl ConvEpilogue {
    pub fn args(self) -> Args {
        args! {
            mode: self.mode, result: self.result, active: self.active, raw: self.raw,
            board_sums: self.board_sums,
        }
    }
}

impl Graph {
    pub(super) fn gradient_share(&mut self, value: TensorId) -> Share {
        let tensor = self.tensor(value);
        let (layout, existing) = (tensor.layout, tensor.gradient);
        let buffer = existing.map_or_else(|| self.gradient_buffer(layout), |it| it.buffer);
        self.count_share(value, buffer);
        let tensor = self.tensor(value);
        Share {
            buffer,
            accumulate: existing.is_some(),
            activation: tensor.activation.filter(|_| tensor.uses == 0),
        }
    }

    /// Makes `buffer`, which its owner has done with, a share of `value`'s gradient.
    pub(super) fn pass_gradient(&mut self, value: TensorId, buffer: BufferId) {
        if self.tensor(value).gradient.is_none() {
            return self.count_share(value, buffer);
        }
        let (layout, sum) = (self.tensor(value).layout, self.gradient_share(value).buffer);
        let epilogue = DenseEpilogue {
            mode: ADD,
            function: Function::Linear,
            operand: sum,
            result: sum,
        };
        self.finish_dense(buffer, layout, epilogue);
        self.release(layout, buffer);
    }

    fn count_share(&mut self, value: TensorId, buffer: BufferId) {
        let tensor = self.tensor(value);
        tensor.uses -= 1;
        tensor.gradient = Some(Gradient {
            buffer,
            has_passed_activation: false,
        });
    }

    /// The epilogue with which a dense layer stores its share of `value`'s gradient.
    pub(super) fn dense_gradient_epilogue(&mut self, value: TensorId) -> DenseEpilogue {
        let share = self.gradient_share(value);
        match share.activation {
            Some(FusedActivation::Dense(function)) if !share.accumulate => {
                self.through_dense_activation(value, function)
            }
            _ => share.plain_epilogue(),
        }
    }

    /// The same for a convolution.
    pub(super) fn conv_gradient_epilogue(&mut self, value: TensorId) -> ConvEpilogue {
        let share = self.gradient_share(value);
        let mut epilogue = match share.activation {
            Some(FusedActivation::BatchNorm { raw, d_sums }) => {
                self.through_relu(value, raw, d_sums)
            }
            _ => {
                let count = self.padded_boards * self.tensor(value).layout.pitch() * 2;
                let board_sums = self.scratch("unwanted board sums", count);
                self.plain_conv_epilogue(share.buffer, board_sums)
            }
        };
        epilogue.mode |= if share.accumulate { ADD } else { 0 };
        epilogue
    }

    pub(super) fn plain_conv_epilogue(
        &mut self,
        result: BufferId,
        board_sums: BufferId,
    ) -> ConvEpilogue {
        ConvEpilogue {
            mode: 0,
            result,
            active: self.unused(),
            raw: self.unused(),
            board_sums,
        }
    }

    fn through_dense_activation(&mut self, value: TensorId, function: Function) -> DenseEpilogue {
        DenseEpilogue {
            mode: BACKWARD,
            function,
            operand: self.tensor(value).buffer,
            result: self.pass_activation(value),
        }
    }

    fn through_relu(&mut self, value: TensorId, raw: BufferId, d_sums: BufferId) -> ConvEpilogue {
        ConvEpilogue {
            mode: BACKWARD,
            result: self.pass_activation(value),
            active: self.tensor(value).buffer,
            raw,
            board_sums: d_sums,
        }
    }

    fn pass_activation(&mut self, value: TensorId) -> BufferId {
        let gradient = self.tensor(value).gradient.as_mut();
        let gradient = gradient.expect("it has had a share");
        gradient.has_passed_activation = true;
        gradient.buffer
    }

    /// The whole gradient of `value` before its activation, for the operation that made it. That
    /// should end by releasing the buffer or passing it on.
    pub(super) fn take_gradient(&mut self, value: TensorId) -> BufferId {
        let tensor = self.tensor(value);
        assert_eq!(tensor.uses, 0, "a use gave no gradient");
        let gradient = tensor.gradient.expect("every tensor leads to a loss");
        let (layout, activation) = (tensor.layout, tensor.activation);
        match activation.filter(|_| !gradient.has_passed_activation) {
            None => {}
            Some(FusedActivation::Dense(function)) => {
                let epilogue = self.through_dense_activation(value, function);
                self.finish_dense(gradient.buffer, layout, epilogue);
            }
            Some(FusedActivation::BatchNorm { raw, d_sums }) => {
                let epilogue = self.through_relu(value, raw, d_sums);
                self.finish_convolution(gradient.buffer, layout, epilogue);
            }
        }
        gradient.buffer
    }

    /// Only a tensor of the same layout gets the buffer next, so its padding stays zero.
    pub(super) fn release(&mut self, layout: Layout, buffer: BufferId) {
        self.spare_gradients.push((layout, buffer));
    }

    pub(super) fn gradient_buffer(&mut self, layout: Layout) -> BufferId {
        let spare = &mut self.spare_gradients;
        match spare.iter().rposition(|(other, _)| *other == layout) {
            Some(index) => spare.remove(index).1,
            None => self.allocate(layout),
        }
    }

    pub(super) fn finish_dense(&mut self, from: BufferId, layout: Layout, epilogue: DenseEpilogue) {
        let count = self.config.boards * layout.rows * layout.pitch() / 8;
        self.launch_items(
            "finish_dense",
            count,
            [args! { from }, epilogue.args()].concat(),
        );
    }

    pub(super) fn finish_convolution(
        &mut self,
        from: BufferId,
        layout: Layout,
        epilogue: ConvEpilogue,
    ) {
        let pairs = layout.pitch() / 2;
        let args = [args! { from, pairs }, epilogue.args()].concat();
        self.launch_items("finish_convolution", self.config.boards * pairs, args);
    }
}
