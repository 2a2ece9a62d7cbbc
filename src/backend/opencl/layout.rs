//! A batch on the device, as `kernels/common.cl` lays it out.

use crate::backend::Batch;
use crate::encode::{Planes, policy};
use crate::net::{POLICY_PLANES, PolicyKind, Shape};

/// The floats of a board's values: three of the value head, one of moves left.
pub const VALUES: usize = 4;
pub const MOVES_LEFT_SLOT: usize = 3;

#[derive(Clone, Copy, Default)]
pub struct BatchSize {
    pub boards: usize,
    pub moves: usize,
}

impl BatchSize {
    pub fn of(batch: &Batch) -> BatchSize {
        BatchSize {
            boards: batch.len(),
            moves: batch.moves().len(),
        }
    }

    pub fn input_bytes(self) -> usize {
        self.boards * size_of::<Planes>() + 4 * (self.boards + 1) + 2 * self.moves
    }

    pub fn output_bytes(self) -> usize {
        4 * (VALUES * self.boards + self.moves)
    }
}

/// Where the kernels find each policy index's logit.
pub fn move_offsets(shape: &Shape) -> Vec<u16> {
    match shape.policy {
        PolicyKind::Classical | PolicyKind::FromTo => {
            (0..=u16::MAX).take(shape.format.policy_size()).collect()
        }
        PolicyKind::Attention => policy::attention_offsets().to_vec(),
        PolicyKind::Convolution => {
            let by_square = |offset: &u16| offset % 64 * POLICY_PLANES as u16 + offset / 64;
            policy::convolution_offsets()
                .iter()
                .map(by_square)
                .collect()
        }
    }
}

/// `offsets` are the [`move_offsets`].
pub fn write_input(batch: &Batch, offsets: &[u16], input: &mut [u8]) {
    let (planes, rest) = input.split_at_mut(size_of_val(batch.planes()));
    planes.copy_from_slice(bytemuck::cast_slice(batch.planes()));
    let (starts, moves) = rest.split_at_mut(4 * (batch.len() + 1));
    let starts: &mut [u32] = bytemuck::cast_slice_mut(starts);
    starts[0] = 0;
    for (board, end) in starts[1..].iter_mut().enumerate() {
        *end = batch.span(board).end as u32;
    }
    for (offset, &index) in bytemuck::cast_slice_mut(moves)
        .iter_mut()
        .zip(batch.moves())
    {
        *offset = offsets[usize::from(index)];
    }
}
