//! Where each parameter lies in the one array that holds them all.
//!
//! Every matrix is `[tap][input][output]`, padded with zeros to multiples of 16, which is what the
//! GEMM multiplies by. The padding gets no gradient, so it stays zero.

use std::ops::Range;

use crate::backend::opencl::padded;
use crate::encode::InputFormat;
use crate::net::POLICY_PLANES;

pub const PLANES: usize = 112;
/// The planes of one position of the history, and the positions that the input has room for.
pub const POSITION_PLANES: usize = 13;
pub const MAX_HISTORY: usize = 8;

/// The architecture. Heads are the value head, then the moves-left head.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dimensions {
    pub format: InputFormat,
    /// The positions that the network looks at.
    pub history: usize,
    pub channels: usize,
    pub blocks: usize,
    pub squeezed: usize,
    pub head_planes: [usize; 2],
    pub head_units: [usize; 2],
}

impl Dimensions {
    /// The input planes that feed the first convolution.
    pub fn planes(&self) -> Vec<usize> {
        (0..self.history * POSITION_PLANES)
            .chain(MAX_HISTORY * POSITION_PLANES..PLANES)
            .collect()
    }
}

/// The parts of the array, in order, as `kernels/train/optimiser.cl` treats them.
#[derive(Clone, Copy)]
pub enum Region {
    Muon,
    Filters,
    Dense,
    Vectors,
    Statistics,
}

/// How a layer's inputs and outputs map to rows and columns.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Order {
    Plain,
    /// The inputs are a map. Networks flatten it by channel, and we by square.
    Flattened,
    /// The outputs are SE's gates and offsets, each padded by itself.
    Halves,
}

#[derive(Clone, Copy, Debug)]
pub struct Matrix {
    pub start: usize,
    pub taps: usize,
    pub inputs: usize,
    pub outputs: usize,
    pub rows: usize,
    pub columns: usize,
    order: Order,
}

impl Matrix {
    pub fn size(&self) -> usize {
        self.taps * self.rows * self.columns
    }

    pub fn column(&self, output: usize) -> usize {
        match self.order {
            Order::Halves if output >= self.outputs / 2 => {
                output + (self.columns - self.outputs) / 2
            }
            _ => output,
        }
    }

    pub fn at(&self, tap: usize, input: usize, output: usize) -> usize {
        let row = match self.order {
            Order::Flattened => input % 64 * (self.rows / 64) + input / 64,
            _ => input,
        };
        self.start + (tap * self.rows + row) * self.columns + self.column(output)
    }

    /// The places of one output's weights, in a network's order: by input, then by tap.
    pub fn filter(&self, output: usize) -> impl Iterator<Item = usize> + Clone + '_ {
        (0..self.inputs * self.taps).map(move |i| self.at(i % self.taps, i / self.taps, output))
    }
}

/// A convolution with batch norm.
#[derive(Clone, Copy, Debug)]
pub struct Unit {
    pub filters: Matrix,
    /// `[scale, offset][column]`
    pub norm: usize,
    /// `[mean, variance][column]`
    pub statistics: usize,
}

/// A layer with biases.
#[derive(Clone, Copy, Debug)]
pub struct Affine {
    pub weights: Matrix,
    pub biases: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Block {
    pub first: Unit,
    pub second: Unit,
    pub se: Perceptron,
}

/// Two dense layers with a ReLU between.
#[derive(Clone, Copy, Debug)]
pub struct Perceptron {
    pub hidden: Affine,
    pub output: Affine,
}

#[derive(Clone, Copy, Debug)]
pub struct Head {
    pub conv: Unit,
    pub dense: Perceptron,
}

#[derive(Clone, Debug)]
pub struct Layout {
    pub stem: Unit,
    pub blocks: Vec<Block>,
    pub policy_hidden: Unit,
    pub policy: Affine,
    pub heads: [Head; 2],
    /// The rows of each matrix of [`Region::Muon`], the stem's first.
    pub muon_rows: usize,
    pub ends: [usize; 5],
}

/// The next free place in each region.
struct Cursor {
    next: [usize; 5],
    muon_rows: usize,
}

impl Cursor {
    fn take(&mut self, region: Region, length: usize) -> usize {
        self.next[region as usize] += length;
        self.next[region as usize] - length
    }

    fn matrix(
        &mut self,
        region: Region,
        taps: usize,
        [inputs, outputs]: [usize; 2],
        order: Order,
    ) -> Matrix {
        let rows = if order == Order::Flattened {
            64 * padded(inputs / 64)
        } else {
            padded(inputs)
        };
        let columns = if order == Order::Halves {
            2 * padded(outputs / 2)
        } else {
            padded(outputs)
        };
        let room = if matches!(region, Region::Muon) {
            self.muon_rows
        } else {
            taps * rows
        };
        Matrix {
            start: self.take(region, room * columns),
            taps,
            inputs,
            outputs,
            rows,
            columns,
            order,
        }
    }

    fn unit(&mut self, taps: usize, sizes: [usize; 2]) -> Unit {
        let filters = self.matrix(
            if taps == 9 {
                Region::Muon
            } else {
                Region::Filters
            },
            taps,
            sizes,
            Order::Plain,
        );
        let [norm, statistics] = [Region::Vectors, Region::Statistics]
            .map(|region| self.take(region, 2 * filters.columns));
        Unit {
            filters,
            norm,
            statistics,
        }
    }

    fn affine(&mut self, taps: usize, sizes: [usize; 2], order: Order) -> Affine {
        let weights = self.matrix(
            if taps == 9 {
                Region::Filters
            } else {
                Region::Dense
            },
            taps,
            sizes,
            order,
        );
        Affine {
            weights,
            biases: self.take(Region::Vectors, weights.columns),
        }
    }

    fn perceptron(
        &mut self,
        [inputs, units, outputs]: [usize; 3],
        orders: [Order; 2],
    ) -> Perceptron {
        Perceptron {
            hidden: self.affine(1, [inputs, units], orders[0]),
            output: self.affine(1, [units, outputs], orders[1]),
        }
    }
}

impl Layout {
    pub fn new(dimensions: &Dimensions) -> Layout {
        // A first pass finds the regions' sizes.
        let (mut starts, sizes) = ([0; 5], Layout::starting_at(dimensions, [0; 5]).ends);
        for region in 1..5 {
            starts[region] = starts[region - 1] + sizes[region - 1];
        }
        Layout::starting_at(dimensions, starts)
    }

    fn starting_at(dimensions: &Dimensions, next: [usize; 5]) -> Layout {
        let Dimensions {
            channels, squeezed, ..
        } = *dimensions;
        let planes = dimensions.planes().len();
        let mut cursor = Cursor {
            next,
            muon_rows: 9 * padded(channels.max(planes)),
        };
        let stem = cursor.unit(9, [planes, channels]);
        let block = |_| Block {
            first: cursor.unit(9, [channels; 2]),
            second: cursor.unit(9, [channels; 2]),
            se: cursor.perceptron(
                [channels, squeezed, 2 * channels],
                [Order::Plain, Order::Halves],
            ),
        };
        let blocks = (0..dimensions.blocks).map(block).collect();
        let policy_hidden = cursor.unit(9, [channels; 2]);
        let policy = cursor.affine(9, [channels, POLICY_PLANES], Order::Plain);
        let heads = [(0, 3), (1, 1)].map(|(head, outputs)| {
            let (planes, units) = (dimensions.head_planes[head], dimensions.head_units[head]);
            let conv = cursor.unit(1, [channels, planes]);
            Head {
                conv,
                dense: cursor.perceptron(
                    [64 * planes, units, outputs],
                    [Order::Flattened, Order::Plain],
                ),
            }
        });
        Layout {
            stem,
            blocks,
            policy_hidden,
            policy,
            heads,
            muon_rows: cursor.muon_rows,
            ends: cursor.next,
        }
    }

    pub fn region(&self, region: Region) -> Range<usize> {
        let index = region as usize;
        index.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[index]
    }

    /// The number of parameters, padding and statistics included.
    pub fn size(&self) -> usize {
        self.region(Region::Statistics).end
    }

    pub fn units(&self) -> impl Iterator<Item = &Unit> {
        let tower = self
            .blocks
            .iter()
            .flat_map(|block| [&block.first, &block.second]);
        let heads = self.heads.iter().map(|head| &head.conv);
        [&self.stem]
            .into_iter()
            .chain(tower)
            .chain([&self.policy_hidden])
            .chain(heads)
    }

    pub fn perceptrons(&self) -> impl Iterator<Item = &Perceptron> {
        self.blocks
            .iter()
            .map(|block| &block.se)
            .chain(self.heads.iter().map(|head| &head.dense))
    }
}
