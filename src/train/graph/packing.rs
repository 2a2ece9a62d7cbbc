//! Between the array of parameters and the padded orders that kernels want.
//!
//! An operation describes an order as a function from each of its places to a parameter's index, or
//! to `None` for padding. One launch then packs all parameters before the forward pass, and one
//! collects all gradients after the backward pass.

use super::Graph;
use super::parameters::BLOCK;
use crate::gpu::launch_list::{BufferId, Buffers, args};

/// The convolution on tensor cores loads one step of operands ahead.
const SPARE_SINGLES: usize = 3 * 256;

struct Order {
    /// Where it starts in its buffer.
    at: usize,
    count: usize,
    /// Copies that are to be summed, each `count` after the last.
    parts: usize,
    index: Box<dyn Fn(usize) -> Option<usize>>,
}

impl Order {
    /// Of one part, filled up to a multiple of [`BLOCK`].
    fn indices(&self) -> impl Iterator<Item = u32> {
        let index = |place| (place < self.count).then(|| (self.index)(place)).flatten();
        let places = 0..self.count.next_multiple_of(BLOCK);
        places.map(move |place| index(place).map_or(u32::MAX, |index| index as u32))
    }
}

/// A buffer that is handed out in pieces.
pub(super) struct Packed {
    pub buffer: BufferId,
    length: usize,
    orders: Vec<Order>,
}

impl Packed {
    /// Returns the place of the first of `count` numbers.
    pub fn add(&mut self, count: usize, index: impl Fn(usize) -> Option<usize> + 'static) -> usize {
        self.add_parts(1, count, index)
    }

    /// The same for a gradient that comes in `parts`, one after another.
    pub fn add_parts(
        &mut self,
        parts: usize,
        count: usize,
        index: impl Fn(usize) -> Option<usize> + 'static,
    ) -> usize {
        let at = self.length;
        self.length += (parts * count).next_multiple_of(BLOCK);
        self.orders.push(Order {
            at,
            count,
            parts,
            index: Box::new(index),
        });
        at
    }

    fn indices(&self) -> Vec<u32> {
        self.orders.iter().flat_map(Order::indices).collect()
    }
}

pub(super) struct Packing {
    /// Biases, scales and statistics, as floats.
    pub vectors: Packed,
    /// Matrices and filters, in the tensors' number type.
    pub weights: Packed,
    /// Gradients, as floats.
    pub partials: Packed,
}

impl Packing {
    pub fn new(buffers: &mut Buffers) -> Packing {
        let mut packed = || Packed {
            buffer: buffers.zeros(0),
            length: 0,
            orders: Vec::new(),
        };
        Packing {
            vectors: packed(),
            weights: packed(),
            partials: packed(),
        }
    }
}

impl Graph {
    pub(super) fn record_packing(&mut self, values: BufferId) {
        let Packing {
            vectors, weights, ..
        } = &self.packing;
        let copies = [
            ("pack_floats", vectors.buffer, vectors.indices(), 4),
            (
                "pack_singles",
                weights.buffer,
                weights.indices(),
                self.single_bytes(),
            ),
        ];
        for (kernel, packed, indices, bytes) in copies {
            let count = indices.len();
            self.buffers.grow(packed, (count + SPARE_SINGLES) * bytes);
            let indices = self.buffers.holding(&indices);
            self.launch_items(kernel, count, args! { indices, values, packed });
        }
    }

    pub(super) fn record_collection(&mut self, gradients: BufferId) {
        let packed = &self.packing.partials;
        let blocks = |order: &Order| {
            let Order {
                at, count, parts, ..
            } = *order;
            let firsts = (at..at + count).step_by(BLOCK);
            firsts.map(move |first| [first, parts, count, 0].map(|number| number as u32))
        };
        let sources: Vec<[u32; 4]> = packed.orders.iter().flat_map(blocks).collect();
        self.buffers.grow(packed.buffer, 4 * packed.length);
        let args = args! {
            sources: self.buffers.holding(&sources), indices: self.buffers.holding(&packed.indices()),
            partials: packed.buffer, gradients,
        };
        self.launch_items("sum_partials", sources.len() * BLOCK, args);
    }

    /// Sums the batch's `rows` of `columns` floats into a gradient.
    pub(super) fn sum_columns(
        &mut self,
        from: BufferId,
        [rows, columns]: [usize; 2],
        index: impl Fn(usize) -> Option<usize> + 'static,
    ) {
        let parts = rows.isqrt().min(256);
        let partials = &mut self.packing.partials;
        let args = args! {
            rows, columns, parts, from, partials: partials.buffer,
            partials_at: partials.add_parts(parts, columns, index),
        };
        self.launch_items("sum_columns", parts * columns, args);
    }
}
