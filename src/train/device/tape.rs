//! Records a training step's launches once, to be replayed for every batch.

use std::sync::Arc;

use bytemuck::Pod;

use crate::backend::BackendError;
use crate::backend::opencl::api::{Buffer, Kernel, Queue};
use crate::backend::opencl::source::{self, Source};
use crate::backend::opencl::{Device, Session};

pub type Result<T> = std::result::Result<T, BackendError>;
pub type Memory = Arc<Buffer>;

pub const MAPS: &str = include_str!("../../../kernels/train/maps.cl");
const LAYERS: &str = include_str!("../../../kernels/train/layers.cl");
const LOSS: &str = include_str!("../../../kernels/train/loss.cl");
const OPTIMISER: &str = include_str!("../../../kernels/train/optimiser.cl");
const WINOGRAD: &str = include_str!("../../../kernels/train/winograd.cl");

pub enum Arg {
    Bytes(Vec<u8>),
    Memory(Memory),
}

impl From<usize> for Arg {
    fn from(number: usize) -> Arg {
        Arg::from([number])
    }
}

impl<const N: usize> From<[usize; N]> for Arg {
    fn from(numbers: [usize; N]) -> Arg {
        Arg::Bytes(
            numbers
                .iter()
                .flat_map(|&number| (number as u32).to_ne_bytes())
                .collect(),
        )
    }
}

impl From<bool> for Arg {
    fn from(flag: bool) -> Arg {
        usize::from(flag).into()
    }
}

impl From<f32> for Arg {
    fn from(number: f32) -> Arg {
        Arg::Bytes(number.to_ne_bytes().into())
    }
}

impl From<&Memory> for Arg {
    fn from(memory: &Memory) -> Arg {
        Arg::Memory(memory.clone())
    }
}

/// A kernel's arguments, of mixed types.
macro_rules! args {
    ($($arg:expr),* $(,)?) => { vec![$($crate::train::device::tape::Arg::from($arg)),*] };
}
pub(super) use args;

pub struct Launch {
    pub source: Source,
    pub kernel: &'static str,
    pub groups: [usize; 2],
    pub items: usize,
    pub args: Vec<Arg>,
}

pub struct Tape<'a> {
    pub device: &'a Device,
    session: &'a Session,
    /// The source of the warp's operations, if the convolutions run on matrix units.
    pub warp: Option<&'static str>,
    /// The items of a work-group that sums over the batch: a power of two.
    pub group: usize,
    /// The items of the policy loss's work-group.
    pub move_group: usize,
    layers: Source,
    launches: Vec<Launch>,
}

impl<'a> Tape<'a> {
    pub fn new(device: &'a Device, session: &'a Session, warp: Option<&'static str>) -> Tape<'a> {
        // A CPU runs a group's items one after another, so there a wide sum is only more work.
        let group = 1
            << device
                .limits
                .row_items()
                .min(if device.is_cpu { 4 } else { 256 })
                .ilog2();
        let move_group = group.min(32);
        let layers = match warp {
            Some(warp) => Source::matrix(warp, true, &[MAPS, LAYERS, LOSS, OPTIMISER]),
            None => Source::portable(&[source::WINOGRAD, MAPS, LAYERS, LOSS, OPTIMISER, WINOGRAD]),
        };
        let layers = layers
            .define("GROUP", group)
            .define("MOVE_GROUP", move_group);
        Tape {
            device,
            session,
            warp,
            group,
            move_group,
            layers,
            launches: Vec::new(),
        }
    }

    pub fn upload<T: Pod>(&self, data: &[T]) -> Result<Memory> {
        self.session.context.upload(data).map(Arc::new)
    }

    /// Zeroed floats.
    pub fn floats(&self, count: usize) -> Result<Memory> {
        self.upload(&vec![0.0f32; count])
    }

    /// Zeroed numbers of a map's type.
    pub fn singles(&self, count: usize) -> Result<Memory> {
        self.floats(count * self.single_bytes() / 4)
    }

    pub fn single_bytes(&self) -> usize {
        if self.warp.is_some() { 2 } else { 4 }
    }

    pub fn push(&mut self, launch: Launch) {
        self.launches.push(launch);
    }

    /// Records `groups` work-groups of `items`, of a kernel other than the products.
    pub fn groups(&mut self, kernel: &'static str, groups: usize, items: usize, args: Vec<Arg>) {
        self.push(Launch {
            source: self.layers.clone(),
            kernel,
            groups: [groups, 1],
            items,
            args,
        });
    }

    /// Records a kernel of `count` independent work-items, which takes that count first.
    pub fn items(&mut self, kernel: &'static str, count: usize, mut args: Vec<Arg>) {
        let items = self.device.limits.row_items().min(128);
        args.insert(0, count.into());
        self.groups(kernel, count.div_ceil(items), items, args);
    }

    /// Takes what was recorded since the last cut.
    pub fn cut(&mut self) -> Vec<Launch> {
        std::mem::take(&mut self.launches)
    }

    /// Compiles the launches and sets their arguments.
    pub fn bind<const N: usize>(&self, parts: [Vec<Launch>; N]) -> Result<[Replay; N]> {
        self.session
            .prepare(parts.iter().flatten().map(|launch| &launch.source));
        let mut replays = [(); N].map(|()| Replay(Vec::new()));
        for (replay, part) in replays.iter_mut().zip(parts) {
            for launch in part {
                let mut kernel = self
                    .session
                    .program(&launch.source)?
                    .kernel(launch.kernel)?;
                for (index, arg) in launch.args.iter().enumerate() {
                    match arg {
                        Arg::Bytes(bytes) => kernel.set_bytes(index, bytes),
                        Arg::Memory(memory) => kernel.set_buffer(index, memory),
                    }?;
                }
                replay.0.push((kernel, launch));
            }
        }
        Ok(replays)
    }
}

/// Kernels with all their arguments set.
pub struct Replay(Vec<(Kernel, Launch)>);

impl Replay {
    /// # Safety
    /// The input and the targets must be laid out for the batch size that was recorded.
    pub unsafe fn enqueue(&self, queue: &Queue) -> Result<()> {
        for (kernel, launch) in &self.0 {
            // SAFETY: each launch keeps its buffers alive, and they were sized with it.
            unsafe { queue.launch(kernel, launch.groups, launch.items) }?;
        }
        Ok(())
    }
}
