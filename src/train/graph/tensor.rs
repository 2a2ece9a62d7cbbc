//! The tensors that pass between operations.

use super::Graph;
use super::gradient::{FusedActivation, Gradient};
use crate::gpu::launch_list::BufferId;
use crate::net::SQUARES;

/// One of a graph's tensors.
#[derive(Clone, Copy, Debug)]
pub struct TensorId(usize);

/// Where a board's features lie. Each of its rows holds `groups` of `channels`, such as queries,
/// keys and values, and each group is padded with zeros to `group_pitch`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// 64 for a feature map, or 1.
    pub rows: usize,
    pub groups: usize,
    pub channels: usize,
    pub group_pitch: usize,
}

impl Layout {
    /// The numbers of a row, padding included.
    pub fn pitch(self) -> usize {
        self.groups * self.group_pitch
    }

    pub fn features(self) -> usize {
        self.groups * self.channels
    }

    /// Which feature a row holds at `place`, unless that is padding.
    pub fn feature_at(self, place: usize) -> Option<usize> {
        let (group, channel) = (place / self.group_pitch, place % self.group_pitch);
        (channel < self.channels).then_some(match self.groups {
            // A flattened map. Networks number its features by channel, and then by square.
            SQUARES => channel * SQUARES + group,
            _ => group * self.channels + channel,
        })
    }
}

pub(super) struct GraphTensor {
    pub buffer: BufferId,
    pub layout: Layout,
    /// Where a convolution has left its sums over each board.
    pub board_sums: Option<BufferId>,
    pub is_input: bool,
    /// What the gradient has to pass back through before the operation that made this takes it.
    pub activation: Option<FusedActivation>,
    /// The uses whose backward passes have yet to add to the gradient.
    pub uses: usize,
    pub gradient: Option<Gradient>,
}

impl Graph {
    pub fn channels(&self, value: TensorId) -> usize {
        self.tensors[value.0].layout.channels
    }

    pub(super) fn layout(&self, rows: usize, groups: usize, channels: usize) -> Layout {
        // What the products' tiles need.
        let multiple = self.config.warp.map_or(16, |_| 32);
        Layout {
            rows,
            groups,
            channels,
            group_pitch: channels.next_multiple_of(multiple),
        }
    }

    pub(super) fn allocate(&mut self, layout: Layout) -> BufferId {
        let count = self.padded_boards * layout.rows * layout.pitch();
        self.buffers.zeros(count * self.single_bytes())
    }

    /// Room for `board_sums`, as `kernels/train/maps.cl` has them.
    pub(super) fn allocate_sums(&mut self, layout: Layout) -> BufferId {
        self.floats(self.padded_boards * layout.pitch() * 2)
    }

    /// A new tensor for an operation to fill.
    pub(super) fn output(&mut self, layout: Layout) -> (TensorId, BufferId) {
        let buffer = self.allocate(layout);
        (self.view(buffer, layout), buffer)
    }

    pub(super) fn view(&mut self, buffer: BufferId, layout: Layout) -> TensorId {
        self.tensors.push(GraphTensor {
            buffer,
            layout,
            board_sums: None,
            is_input: false,
            activation: None,
            uses: 0,
            gradient: None,
        });
        TensorId(self.tensors.len() - 1)
    }

    pub(super) fn tensor(&mut self, value: TensorId) -> &mut GraphTensor {
        &mut self.tensors[value.0]
    }

    /// Takes a tensor as an operation's input. The backward pass must then add to its gradient once.
    pub(super) fn read(&mut self, value: TensorId) -> (BufferId, Layout) {
        let tensor = self.tensor(value);
        tensor.uses += 1;
        (tensor.buffer, tensor.layout)
    }

    /// The rows of the whole batch, rounded up to what a product takes.
    pub(super) fn rows(&self, layout: Layout) -> usize {
        let multiple = self.config.warp.map_or(1, |_| 32);
        (self.config.boards * layout.rows).next_multiple_of(multiple)
    }
}
