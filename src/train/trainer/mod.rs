//! Runs a recorded training step on an OpenCL device, batch after batch.

#[cfg(test)]
mod tests;

use half::bf16;

use super::graph::{
    CONTROLS, Graph, GraphConfig, Layout, MAX_TENSOR_CORE_CHANNELS, Mlp, OptimiserBuffers,
    Recording, Role,
};
use super::state::{PLIES_SCALE, State};
use super::{Hyperparameters, Samples, Target, TrainError};
use crate::backend::Precision;
use crate::backend::opencl::layout::{BatchSize, move_offsets, write_input};
use crate::devices::tuning;
use crate::gpu::api::{ClEvent, PinnedBuffer};
use crate::gpu::launch_list::{BufferId, Buffers};
use crate::gpu::replay::{DeviceMemory, Replay, TimedQueue};
use crate::gpu::wait::LeakIfStalled;
use crate::gpu::{Device, source};
use crate::net::Shape;

/// How fast Adam's two moments forget, as in `kernels/train/optimiser.cl`.
const ADAM_BETAS: [f64; 2] = [0.9, 0.98];
/// GEMMs tuned for fewer boards than this suit no product of training.
const LEAST_TUNED_BOARDS: usize = 16;

/// Means over a batch. The first two are KL divergences.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Losses {
    pub policy: f32,
    pub value: f32,
    pub moves_left: f32,
}

/// What a trainer has on its device.
struct Resources {
    input: PinnedBuffer,
    targets: PinnedBuffer,
    losses: PinnedBuffer,
    forward: Replay,
    backward: Replay,
    collect: Replay,
    update: Replay,
    memory: DeviceMemory,
    stream: TimedQueue,
}

pub struct Trainer {
    /// Its arrays are stale: the device has the current ones.
    state: State,
    boards: usize,
    uses_tensor_cores: bool,
    device_name: String,
    move_offsets: Vec<u16>,
    /// Whether transfers may be under way, after a failure in the middle of a pass.
    has_pending_transfers: bool,
    buffers: OptimiserBuffers,
    mlps: Vec<(Mlp, BufferId, Layout)>,
    #[cfg(test)]
    tensors: Vec<(BufferId, Layout, Option<BufferId>)>,
    gpu: LeakIfStalled<Resources>,
}

impl GraphConfig {
    fn for_device(
        device: &Device,
        channels: usize,
        boards: usize,
        hyperparameters: Hyperparameters,
    ) -> GraphConfig {
        let items = device.limits.row_items();
        let mut gemms = tuning::gemms(device, &Shape::new(channels, 1));
        let too_small = gemms.partition_point(|&(batch, _)| batch < LEAST_TUNED_BOARDS);
        gemms.drain(..too_small.min(gemms.len() - 1));
        // In the engine a board's product has 144 results for each channel.
        gemms
            .iter_mut()
            .for_each(|(batch, _)| *batch = batch.saturating_mul(144 * channels));
        GraphConfig {
            boards,
            hyperparameters,
            warp: None,
            warpgroups: device.limits.has_wgmma(),
            compute_units: device.compute_units,
            local_memory: device.limits.physical_local_memory(),
            items,
            // A CPU runs a group's items one after another, so there a wide sum is only more work.
            group: 1 << items.min(if device.is_cpu { 4 } else { 256 }).ilog2(),
            gemms,
        }
    }
}

impl Trainer {
    /// Whether [`Trainer::new`] would work in bfloat16 on tensor cores.
    pub fn would_use_tensor_cores(device: &Device, state: &State, precision: Precision) -> bool {
        precision != Precision::Fp32
            && device.limits.tensor_cores
            && state.architecture.channels <= MAX_TENSOR_CORE_CHANNELS
    }

    /// Uses the device's tensor cores, unless `precision` is fp32.
    pub fn new(
        device: &Device,
        state: State,
        batch: usize,
        precision: Precision,
        hyperparameters: Hyperparameters,
    ) -> Result<Trainer, TrainError> {
        let tensor_cores = Trainer::would_use_tensor_cores(device, &state, precision);
        let config = GraphConfig {
            warp: tensor_cores.then_some(source::WARP),
            ..GraphConfig::for_device(device, state.architecture.channels, batch, hyperparameters)
        };
        Trainer::with_config(device, state, config)
    }

    fn with_config(
        device: &Device,
        state: State,
        config: GraphConfig,
    ) -> Result<Trainer, TrainError> {
        let (boards, uses_tensor_cores) = (config.boards, config.warp.is_some());
        let mut graph = Graph::new(config);
        state.architecture.record(&mut graph);
        let Recording {
            buffers,
            host,
            optimiser,
            mlps,
            #[cfg(test)]
            tensors,
            clear,
            forward,
            backward,
            collect,
            update,
        } = graph.finish();
        check_memory(device, &buffers, boards)?;

        let stream = TimedQueue::new(device)?;
        let session = stream.session.clone();
        let mirror = |id| PinnedBuffer::new(&session.context, &stream.queue, buffers.size(id));
        let (input, targets, losses) = (
            mirror(host.input)?,
            mirror(host.targets)?,
            mirror(host.losses)?,
        );
        let given = [
            (host.input, &input.device),
            (host.targets, &targets.device),
            (host.losses, &losses.device),
        ];
        let memory = DeviceMemory::allocate(&session, &buffers, &given)?;
        let [clear, forward, backward, collect, update] = Replay::bind(
            &session,
            &memory,
            [clear, forward, backward, collect, update],
        )?;
        let resources = Resources {
            input,
            targets,
            losses,
            forward,
            backward,
            collect,
            update,
            memory,
            stream,
        };
        let clear = LeakIfStalled::new(session.clone(), clear);
        let mut trainer = Trainer {
            boards,
            uses_tensor_cores,
            device_name: device.name.clone(),
            move_offsets: move_offsets(&state.shape()),
            has_pending_transfers: false,
            buffers: optimiser,
            mlps,
            #[cfg(test)]
            tensors,
            gpu: LeakIfStalled::new(session, resources),
            state,
        };
        // SAFETY: each launch clears one buffer, and is sized with it.
        unsafe { trainer.gpu.stream.run(&clear) }?;
        trainer.upload_state()?;
        Ok(trainer)
    }

    pub fn steps(&self) -> u64 {
        self.state.steps
    }

    /// False until [`Trainer::calibrate`], for a network that came from a file.
    pub fn is_calibrated(&self) -> bool {
        self.state.calibrated
    }

    pub fn describe(&self) -> String {
        let arithmetic = match self.uses_tensor_cores {
            true => "bfloat16 on tensor cores",
            false => "portable fp32",
        };
        format!("OpenCL on {} ({arithmetic})", self.device_name)
    }

    /// Sends a full batch, and starts the forward pass. The event is that of its losses.
    fn start(&mut self, samples: &Samples, controls: [f32; 5]) -> Result<ClEvent, TrainError> {
        let size = BatchSize::of(&samples.positions);
        let gpu = &mut *self.gpu;
        assert_eq!(
            [size.boards, samples.len(), samples.policy.len()],
            [self.boards, self.boards, size.moves]
        );
        if std::mem::replace(&mut self.has_pending_transfers, true) {
            gpu.stream.finish()?;
        }
        write_input(&samples.positions, &self.move_offsets, gpu.input.host());
        let floats: &mut [f32] = bytemuck::cast_slice_mut(gpu.targets.host());
        floats[..controls.len()].copy_from_slice(&controls);
        let (targets, policy) = floats[CONTROLS..].split_at_mut(4 * self.boards);
        for (to, target) in bytemuck::cast_slice_mut(targets)
            .iter_mut()
            .zip(&samples.targets)
        {
            *to = Target {
                plies_left: target.plies_left / PLIES_SCALE,
                ..*target
            };
        }
        policy[..size.moves].copy_from_slice(&samples.policy);
        // SAFETY: the buffers now hold a batch of the recorded size, and their host sides are next
        // touched after `finish` has waited for the event, or after the wait above.
        unsafe {
            gpu.input.send(size.input_bytes())?;
            gpu.targets
                .send(4 * (CONTROLS + 4 * self.boards + size.moves))?;
            gpu.stream.run(&gpu.forward)?;
            Ok(gpu.losses.fetch(16 * self.boards)?)
        }
    }

    /// Waits for the losses, and averages those of the first `count` samples.
    fn finish(&mut self, losses: &ClEvent, count: usize) -> Result<Losses, TrainError> {
        self.gpu.stream.wait(losses)?;
        self.has_pending_transfers = false;
        let boards: &[[f32; 4]] = bytemuck::cast_slice(self.gpu.losses.host());
        let mean = |part: usize| {
            (boards[..count]
                .iter()
                .map(|board| f64::from(board[part]))
                .sum::<f64>()
                / count as f64) as f32
        };
        let [policy, value, moves_left] = [0, 1, 2].map(mean);
        if !(policy + value + moves_left).is_finite() {
            return Err(TrainError::NotFinite);
        }
        Ok(Losses {
            policy,
            value,
            moves_left,
        })
    }

    /// Trains on a full batch, and returns its losses while the device goes on with the update.
    /// `ema_weight` is the share of the new weights in their EMA. A step that is not finite
    /// changes nothing.
    pub fn step(
        &mut self,
        samples: &Samples,
        learning_rate: f32,
        ema_weight: f32,
    ) -> Result<Losses, TrainError> {
        let steps = self.state.steps as f64 + 1.0;
        let [m_correction, v_correction] =
            ADAM_BETAS.map(|decay| (1.0 - decay.powf(steps)).recip() as f32);
        let event = self.start(
            samples,
            [1.0, learning_rate, ema_weight, m_correction, v_correction],
        )?;
        let gpu = &mut *self.gpu;
        for replay in [&gpu.backward, &gpu.collect, &gpu.update] {
            // SAFETY: `start` has laid out the batch.
            unsafe { gpu.stream.run(replay) }?;
        }
        let losses = self.finish(&event, self.boards)?;
        self.state.steps += 1;
        Ok(losses)
    }

    /// The losses of the network as it would play, on at least one sample and at most a batch.
    pub fn evaluate(&mut self, samples: &Samples) -> Result<Losses, TrainError> {
        let mut full = Samples::default();
        for index in (0..samples.len()).cycle().take(self.boards) {
            full.push_from(samples, index);
        }
        let event = self.start(&full, [0.0; 5])?;
        self.finish(&event, samples.len())
    }

    /// Fits batch norm to these full batches, and revives the hidden units that none of them
    /// fires. The outputs stay as they were.
    pub fn calibrate(&mut self, batches: &[Samples]) -> Result<(), TrainError> {
        let fired = self.fit_batch_norm(batches)?;
        let mlps = self.mlps.iter().map(|(mlp, ..)| mlp);
        self.state.revive(mlps.zip(&fired));
        self.state.ema = self.state.values.clone();
        self.upload_state()
    }

    /// Calibrates batch norm alone. Returns whether each hidden unit of each MLP fired.
    pub fn fit_batch_norm(&mut self, batches: &[Samples]) -> Result<Vec<Vec<bool>>, TrainError> {
        assert!(!batches.is_empty(), "calibration needs data");
        let mut measured = vec![0.0; self.state.registry.size];
        let mut fired = Vec::new();
        for samples in batches {
            self.evaluate(samples)?;
            let gpu = &mut *self.gpu;
            // SAFETY: it does not depend on the batch.
            unsafe { gpu.stream.run(&gpu.collect) }?;
            let statistics = self.read(self.buffers.gradients, measured.len())?;
            measured
                .iter_mut()
                .zip(statistics)
                .for_each(|(mean, one)| *mean += one / batches.len() as f32);
            let before = std::mem::replace(&mut fired, self.fired()?);
            fired
                .iter_mut()
                .flatten()
                .zip(before.iter().flatten())
                .for_each(|(now, before)| *now |= before);
        }
        self.state = self.state()?;
        self.state.adopt_statistics(&measured);
        self.state.ema = self.state.values.clone();
        self.state.calibrated = true;
        self.upload_state()?;
        Ok(fired)
    }

    /// Whether each hidden unit of each MLP fired in the last batch.
    fn fired(&mut self) -> Result<Vec<Vec<bool>>, TrainError> {
        let mut all = Vec::new();
        for (_, buffer, layout) in self.mlps.clone() {
            let hidden = self.read_tensor(buffer, layout)?;
            let fired = |unit: usize| hidden.chunks(layout.pitch()).any(|board| board[unit] > 0.0);
            all.push((0..layout.channels).map(fired).collect());
        }
        Ok(all)
    }

    /// The share of the MLPs' hidden units that were silent in the last batch.
    pub fn dead_units(&mut self) -> Result<f32, TrainError> {
        let fired = self.fired()?.concat();
        Ok(fired.iter().filter(|&&fired| !fired).count() as f32 / fired.len() as f32)
    }

    /// Waits for the last step, and copies its result from the device.
    pub fn state(&mut self) -> Result<State, TrainError> {
        let mut state = self.state.clone();
        let size = state.registry.size;
        state.values = self.read(self.buffers.values, size)?;
        state.ema = self.read(self.buffers.ema, size)?;
        state.adam_m = self.read(self.buffers.adam_m, size)?;
        state.adam_v = self.read(self.buffers.adam_v, size)?;
        for parameter in &state.registry.parameters {
            if parameter.role == Role::Muon {
                state.adam_v[parameter.range()].fill(0.0);
            }
        }
        Ok(state)
    }

    fn upload_state(&mut self) -> Result<(), TrainError> {
        let gpu = &mut *self.gpu;
        let buffers = self.buffers;
        let state = &self.state;
        for (buffer, array) in [
            (buffers.values, &state.values),
            (buffers.ema, &state.ema),
            (buffers.adam_m, &state.adam_m),
            (buffers.adam_v, &state.adam_v),
        ] {
            gpu.stream.write(&gpu.memory[buffer], array)?;
        }
        Ok(())
    }

    /// The batch's part of a tensor, with its padding.
    fn read_tensor(&mut self, buffer: BufferId, layout: Layout) -> Result<Vec<f32>, TrainError> {
        let count = self.boards * layout.rows * layout.pitch();
        if !self.uses_tensor_cores {
            return self.read(buffer, count);
        }
        let pairs = self.read(buffer, count / 2)?;
        let singles: &[bf16] = bytemuck::cast_slice(&pairs);
        Ok(singles.iter().map(|single| single.to_f32()).collect())
    }

    fn read(&mut self, buffer: BufferId, floats: usize) -> Result<Vec<f32>, TrainError> {
        let gpu = &mut *self.gpu;
        Ok(gpu.stream.read(&gpu.memory[buffer], floats)?)
    }
}

/// Drivers accept more buffers than they have memory for, and fail only at a launch.
fn check_memory(device: &Device, buffers: &Buffers, boards: usize) -> Result<(), TrainError> {
    let sizes = buffers.ids().map(|id| buffers.size(id) as u64);
    let (total, largest) = sizes.fold((0, 0), |(total, largest), size| {
        (total + size, size.max(largest))
    });
    // Kernels count in 32 bits.
    let buffer_limit = device.limits.buffer.min(u32::MAX.into());
    let (needed, limit, what) = match total > device.limits.global_memory {
        true => (total, device.limits.global_memory, "about"),
        false => (largest, buffer_limit, "a single buffer of"),
    };
    if needed > limit {
        return Err(TrainError::Unusable(format!(
            "a batch of {boards} is too large for {}: it needs {what} {} MiB of {}; give a smaller --batch",
            device.name,
            needed >> 20,
            limit >> 20
        )));
    }
    Ok(())
}
