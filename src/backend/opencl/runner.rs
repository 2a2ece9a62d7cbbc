//! One stream's kernel objects and scratch buffers.

use std::sync::Arc;

use super::api::{Buffer, CommandQueue, Kernel};
use super::device_network::{DeviceNetwork, Pipeline};
use super::launch::KernelLaunch;
use super::plan::{ForwardPlan, PlanArg, PlanStep};
use super::{BackendState, DeviceLimits};
use crate::backend::BackendError;

/// The size of a work-group whose items are independent.
const GROUP: usize = 64;

/// A stream's scratch buffers take at most this part of the device's memory, and this many bytes.
const MEMORY_SHARE: u64 = 32;
const MEMORY_CAP: u64 = 512 << 20;

/// A pipeline's kernels, with every argument but the slice set.
struct BoundPipeline {
    pipeline: Arc<Pipeline>,
    kernels: Vec<Kernel>,
    /// The most boards that the scratch buffers hold.
    slice: usize,
    scratch: Arc<[Buffer]>,
}

pub struct Runner {
    bound: Vec<BoundPipeline>,
    row_items: usize,
    compute_units: usize,
    local_memory: usize,
}

fn slice_limit(plan: &ForwardPlan, limits: &DeviceLimits) -> usize {
    let largest = plan
        .scratch
        .iter()
        .fold(1, |largest, &bytes| bytes.max(largest)) as u64;
    let all = plan.scratch.iter().sum::<usize>().max(1) as u64;
    let budget = MEMORY_CAP.min(limits.global_memory / MEMORY_SHARE);
    1 << (limits.buffer / largest).min(budget / all).max(1).ilog2()
}

fn create_kernel(loaded: &DeviceNetwork, launch: &KernelLaunch) -> Result<Kernel, BackendError> {
    let kernel = loaded
        .session
        .program(&launch.source)?
        .kernel(launch.kernel)?;
    // NVIDIA's recent drivers name 256 for every kernel, and run more.
    if let Some(items) = launch.items
        && items > kernel.group_limit
        && loaded.device.limits.capability.is_none()
    {
        return Err(BackendError(format!(
            "the driver allows `{}` {} work-items of the {items} that it needs",
            launch.kernel, kernel.group_limit
        )));
    }
    Ok(kernel)
}

impl Runner {
    /// Prepares every pipeline for batches of up to `boards` in `input` and `output`.
    pub fn new(
        shared: &BackendState,
        boards: usize,
        input: &Buffer,
        output: &Buffer,
    ) -> Result<Runner, BackendError> {
        let context = &shared.loaded.session.context;
        let limits = &shared.loaded.device.limits;
        let mut bound: Vec<BoundPipeline> = Vec::new();
        for pipeline in &shared.pipelines {
            let plan = &pipeline.plan;
            let slice = boards.min(slice_limit(plan, limits));
            let scratch = match bound
                .iter()
                .find(|other| Arc::ptr_eq(&other.pipeline.plan, plan))
            {
                Some(sibling) => sibling.scratch.clone(),
                None => plan
                    .scratch
                    .iter()
                    .map(|bytes| context.allocate(slice * bytes))
                    .collect::<Result<_, _>>()?,
            };
            let kernel = |(step, launch): (&PlanStep, _)| {
                let mut kernel = create_kernel(&shared.loaded, launch)?;
                for (arg, index) in step.args.iter().zip(1..) {
                    match arg {
                        PlanArg::Number(number) => kernel.set(index, *number as u32),
                        PlanArg::Weights(buffer) => kernel.set_buffer(index, buffer),
                        PlanArg::Scratch(which) => kernel.set_buffer(index, &scratch[*which]),
                        PlanArg::Input => kernel.set_buffer(index, input),
                        PlanArg::Output => kernel.set_buffer(index, output),
                    }?;
                }
                Ok(kernel)
            };
            let kernels = plan.steps.iter().zip(&pipeline.launches).map(kernel);
            let kernels = kernels.collect::<Result<_, BackendError>>()?;
            bound.push(BoundPipeline {
                pipeline: pipeline.clone(),
                kernels,
                slice,
                scratch,
            });
        }
        Ok(Runner {
            bound,
            row_items: limits.row_items(),
            compute_units: shared.loaded.device.compute_units,
            local_memory: limits.physical_local_memory(),
        })
    }

    /// Enqueues a forward pass with the pipeline of that index.
    ///
    /// # Safety
    /// The buffers given to [`Runner::new`] must be alive and laid out for `boards` boards.
    pub unsafe fn run(
        &mut self,
        queue: &CommandQueue,
        pipeline: usize,
        boards: usize,
    ) -> Result<(), BackendError> {
        let bound = &mut self.bound[pipeline];
        let slice = bound.slice.min(bound.pipeline.pace.slice());
        for first in (0..boards).step_by(slice) {
            if first > 0 {
                // A watchdog may time all that the driver submits together.
                queue.flush()?;
            }
            let count = slice.min(boards - first);
            for (kernel, launch) in bound.kernels.iter_mut().zip(&bound.pipeline.launches) {
                kernel.set(0, [first, count, boards, 0].map(|number| number as u32))?;
                let shares = (count * launch.units).div_ceil(launch.units_each);
                let free = GROUP.min(kernel.group_limit).min(self.row_items).max(1);
                let (items, groups) = launch
                    .items
                    .map_or((free, shares.div_ceil(free)), |items| (items, shares));
                let resident = launch.persistent_memory.map_or(usize::MAX, |bytes| {
                    self.compute_units * (self.local_memory / bytes).max(1)
                });
                let groups = resident.min(groups * launch.copies[0]);
                // SAFETY: the plan sizes the weights and the scratch buffers, which hold `count`
                // boards, and the caller guarantees the rest.
                unsafe { queue.launch(kernel, [groups, launch.copies[1]], items) }?;
            }
        }
        Ok(())
    }
}
