//! Records a training step as lists of launches, without a device.
//!
//! Each operation in `ops/` declares its parameters, records its forward pass, and leaves a closure
//! that records its backward pass. [`Graph::finish`] calls those in reverse, as a tape does.

mod gemm;
mod gradient;
mod ops;
mod optimiser;
mod packing;
mod parameters;
mod tensor;

use std::collections::HashMap;

pub use ops::{ConvConfig, LinearConfig, Loss, MAX_TENSOR_CORE_CHANNELS, Mlp};
pub use optimiser::OptimiserBuffers;
pub use parameters::{Init, Parameter, Registry, Role};
pub use tensor::{Layout, TensorId};

use super::Hyperparameters;
use crate::backend::opencl::layout::BatchSize;
use crate::backend::opencl::source::WINOGRAD;
use crate::backend::opencl::variant::GemmTiling;
use crate::gpu::launch_list::{Args, BufferId, Buffers, Launch, args};
use crate::gpu::source::{Source, TACTICAL};
use packing::Packing;
use tensor::GraphTensor;

macro_rules! kernels {
    ($file:literal) => {
        include_str!(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/kernels/train/",
            $file
        ))
    };
}
use kernels;

const MAPS: &str = kernels!("maps.cl");
/// The kernels that need no program of their own.
const COMMON: [&str; 7] = [
    TACTICAL,
    MAPS,
    kernels!("elementwise.cl"),
    kernels!("batch_norm.cl"),
    kernels!("attention.cl"),
    kernels!("losses.cl"),
    kernels!("optimiser.cl"),
];

/// More than any position has.
pub const MAX_MOVES: usize = 256;
/// The floats of `Controls` in `kernels/train/maps.cl`.
pub const CONTROLS: usize = 8;

/// In fp32 a sum over the batch is taken in parts of about this many boards, side by side.
const PART_BOARDS: usize = 128;
const MAX_PARTS: usize = 16;

/// What a recording depends on, other than the architecture.
#[derive(Clone)]
pub struct GraphConfig {
    pub boards: usize,
    pub hyperparameters: Hyperparameters,
    /// The source of a warp's operations, to work in bfloat16 on tensor cores. Else all is fp32.
    pub warp: Option<&'static str>,
    /// Whether the tensor cores have Hopper's `wgmma`.
    pub warpgroups: bool,
    pub compute_units: usize,
    /// Of a compute unit, in bytes.
    pub local_memory: usize,
    /// The most items of a work-group.
    pub items: usize,
    /// The items of a work-group that sums over the batch: a power of two.
    pub group: usize,
    /// The engine's fp32 GEMMs, each with the results of the largest product that it is tuned for.
    pub gemms: Vec<(usize, GemmTiling)>,
}

impl Default for GraphConfig {
    fn default() -> GraphConfig {
        GraphConfig {
            boards: 2,
            hyperparameters: Hyperparameters::default(),
            warp: None,
            warpgroups: false,
            compute_units: 1,
            local_memory: 99 << 10,
            items: 128,
            group: 64,
            gemms: vec![(1, GemmTiling::BESIDE_TOWER)],
        }
    }
}

/// The buffers that the host fills and reads.
#[derive(Clone, Copy)]
pub struct HostBuffers {
    /// A batch as the engine's kernels take it.
    pub input: BufferId,
    /// These two are as `kernels/train/losses.cl` has them.
    pub targets: BufferId,
    pub losses: BufferId,
}

/// A whole step.
pub struct Recording {
    pub buffers: Buffers,
    pub host: HostBuffers,
    pub optimiser: OptimiserBuffers,
    /// Each MLP with its hidden layer's outputs.
    pub mlps: Vec<(Mlp, BufferId, Layout)>,
    /// Each with its board sums, if it has any.
    #[cfg(test)]
    pub tensors: Vec<(BufferId, Layout, Option<BufferId>)>,
    /// Zeroes the buffers, once.
    pub clear: Vec<Launch>,
    pub forward: Vec<Launch>,
    pub backward: Vec<Launch>,
    /// Collects the gradients, and batch norm's statistics in their place.
    pub collect: Vec<Launch>,
    pub update: Vec<Launch>,
}

type Backward = Box<dyn FnOnce(&mut Graph)>;

pub struct Graph {
    config: GraphConfig,
    /// The parts of a sum over the batch, in fp32.
    parts: usize,
    /// What buffers have room for. The gradients of the boards past the batch stay zero.
    padded_boards: usize,
    common: Source,
    buffers: Buffers,
    scratch: HashMap<&'static str, BufferId>,
    host: HostBuffers,
    pub registry: Registry,
    packing: Packing,
    tensors: Vec<GraphTensor>,
    /// Buffers of gradients that have been used up.
    spare_gradients: Vec<(Layout, BufferId)>,
    launches: Vec<Launch>,
    /// The order in which the last large kernel went through the batch.
    is_descending: bool,
    tape: Vec<Backward>,
    mlps: Vec<(Mlp, BufferId, Layout)>,
}

impl Graph {
    pub fn new(config: GraphConfig) -> Graph {
        let boards = config.boards;
        let parts = (boards / PART_BOARDS).clamp(1, MAX_PARTS);
        let common = match config.warp {
            Some(warp) => Source::tensor_core(warp, true, &COMMON),
            None => Source::portable(&[&COMMON[..], &[WINOGRAD, kernels!("winograd.cl")]].concat()),
        };
        let moves = boards * MAX_MOVES;
        let mut buffers = Buffers::default();
        let host = HostBuffers {
            input: buffers.zeros(BatchSize { boards, moves }.input_bytes()),
            targets: buffers.zeros(4 * (CONTROLS + 4 * boards + moves)),
            losses: buffers.zeros(16 * boards),
        };
        let multiple = config.warp.map_or(16 * parts, |_| 32);
        Graph {
            parts,
            padded_boards: boards.next_multiple_of(multiple),
            common: (common.define("GROUP", config.group))
                .define("MOVE_GROUP", config.group.min(64)),
            config,
            packing: Packing::new(&mut buffers),
            buffers,
            scratch: HashMap::new(),
            host,
            registry: Registry::default(),
            tensors: Vec::new(),
            spare_gradients: Vec::new(),
            launches: Vec::new(),
            is_descending: false,
            tape: Vec::new(),
            mlps: Vec::new(),
        }
    }

    /// Records the backward pass and the update.
    pub fn finish(mut self) -> Recording {
        let layers = self.take_launches();
        while let Some(backward) = self.tape.pop() {
            backward(&mut self);
        }
        let backward = self.take_launches();
        let optimiser = self.record_update();
        let update = self.take_launches();
        self.record_collection(optimiser.gradients);
        let collect = self.take_launches();
        self.record_packing(optimiser.values);
        let mut forward = self.take_launches();
        forward.extend(layers);
        for words in self.buffers.ids() {
            if self.buffers.is_zeros(words) {
                self.launch_items("clear", self.buffers.size(words) / 16, args! { words });
            }
        }
        Recording {
            clear: self.launches,
            buffers: self.buffers,
            host: self.host,
            optimiser,
            mlps: self.mlps,
            #[cfg(test)]
            tensors: (self
                .tensors
                .iter()
                .map(|it| (it.buffer, it.layout, it.board_sums)))
            .collect(),
            forward,
            backward,
            collect,
            update,
        }
    }

    fn take_launches(&mut self) -> Vec<Launch> {
        std::mem::take(&mut self.launches)
    }

    fn on_backward(&mut self, backward: impl FnOnce(&mut Graph) + 'static) {
        self.tape.push(Box::new(backward));
    }

    /// Records work-groups of one of the common kernels.
    fn launch_groups(&mut self, kernel: &'static str, groups: usize, items: usize, args: Args) {
        self.launches.push(Launch {
            source: self.common.clone(),
            kernel,
            groups: [groups, 1],
            items,
            args,
        });
    }

    /// Records one of the common kernels that have `count` independent work-items.
    fn launch_items(&mut self, kernel: &'static str, count: usize, mut args: Args) {
        let items = self.config.items.min(128);
        args.extend(args! { count });
        self.launch_groups(kernel, count.div_ceil(items), items, args);
    }

    /// The `descending` of the next large kernel; see `kernels/train/maps.cl`.
    fn next_order(&mut self) -> bool {
        self.is_descending = !self.is_descending;
        self.is_descending
    }

    fn floats(&mut self, count: usize) -> BufferId {
        self.buffers.zeros(4 * count)
    }

    /// A buffer of at least `count` floats, shared by all who ask for that `purpose`.
    fn scratch(&mut self, purpose: &'static str, count: usize) -> BufferId {
        let id = *(self.scratch.entry(purpose)).or_insert_with(|| self.buffers.zeros(0));
        self.buffers.grow(id, 4 * count);
        id
    }

    /// For an argument that the kernel will not touch.
    fn unused(&mut self) -> BufferId {
        self.scratch("nothing", 0)
    }

    /// The bytes of one of a tensor's numbers.
    fn single_bytes(&self) -> usize {
        self.config.warp.map_or(4, |_| 2)
    }
}
