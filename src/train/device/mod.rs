//! Trains on an OpenCL device: the forward pass, the gradients and the optimiser are all kernels.

mod convolution;
mod layers;
mod optimiser;
mod passes;
mod product;
mod recorder;
mod tape;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use super::state::{PLIES_SCALE, State};
use super::{Samples, Target, TrainError};
use crate::backend::Precision;
use crate::backend::opencl::api::{Event, Mirror, Queue};
use crate::backend::opencl::layout::{Size, move_offsets, write_input};
use crate::backend::opencl::{Device, source};
use crate::net::Shape;
use crate::setting::{Setting, Settings};
use passes::NetworkPass;
use recorder::Recorder;
use tape::{Memory, Replay, Tape};

/// More than any position has.
const MAX_MOVES: usize = 256;
/// The floats of `Controls` in `kernels/train/layers.cl`.
const CONTROLS: usize = 8;
/// How fast Adam's two moments forget, as in `kernels/train/optimiser.cl`.
const ADAM_DECAYS: [f64; 2] = [0.9, 0.98];

/// The settings of the loss and the optimiser that stay the same through a run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Recipe {
    pub decay: f32,
    pub value_weight: f32,
    pub moves_left_weight: f32,
    /// At the full rate, one of Adam's steps shifts a wide layer's sums by more than their
    /// spread, and most of its units never fire again.
    pub dense_share: f32,
}

impl Default for Recipe {
    fn default() -> Recipe {
        Recipe {
            decay: 0.05,
            value_weight: 2.0,
            moves_left_weight: 0.2,
            dense_share: 0.05,
        }
    }
}

impl Settings for Recipe {
    fn settings() -> Vec<Setting<Recipe>> {
        vec![
            Setting::number("", "weight-decay", 0.0..=1.0, |r: &mut Self| &mut r.decay)
                .help("Weight decay, as a multiple of the learning rate"),
            Setting::number("", "value-weight", 0.0..=100.0, |r: &mut Self| {
                &mut r.value_weight
            })
            .help("Weight of the value loss; the policy's is 1"),
            Setting::number("", "moves-left-weight", 0.0..=100.0, |r: &mut Self| {
                &mut r.moves_left_weight
            })
            .help("Weight of the moves-left loss"),
            Setting::number("", "dense-share", 0.0..=1.0, |r: &mut Self| {
                &mut r.dense_share
            })
            .help("Share of the learning rate for dense layers; a large one kills their units"),
        ]
    }
}

/// Means over a batch. The first two are KL divergences.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Losses {
    pub policy: f32,
    pub value: f32,
    pub moves_left: f32,
}

pub struct Trainer {
    /// Its arrays are stale: the device has the current ones.
    state: State,
    boards: usize,
    description: String,
    move_offsets: Vec<u16>,
    queue: Arc<Queue>,
    input: Mirror,
    targets: Mirror,
    losses: Mirror,
    /// Whether transfers may be under way, after a failure in the middle of a pass.
    unsettled: bool,
    /// The arranging of the parameters, the forward pass, and the backward pass with the update.
    replays: [Replay; 3],
    pass: NetworkPass,
    values: Memory,
    gradients: Memory,
    /// The average, and the first and second moments.
    optimised: [Memory; 3],
}

impl Trainer {
    /// Uses the device's matrix units, unless `precision` is fp32.
    pub fn new(
        device: &Device,
        state: State,
        batch: usize,
        precision: Precision,
        recipe: Recipe,
    ) -> Result<Trainer, TrainError> {
        let narrow = state
            .layout
            .units()
            .all(|unit| unit.filters.columns <= convolution::MAX_MATRIX_CHANNELS);
        let matrix = precision != Precision::Fp32 && device.limits.matrix_units && narrow;
        Trainer::with_warp(device, state, batch, matrix.then_some(source::WARP), recipe)
    }

    fn with_warp(
        device: &Device,
        state: State,
        boards: usize,
        warp: Option<&'static str>,
        recipe: Recipe,
    ) -> Result<Trainer, TrainError> {
        check_room(device, &state, boards, warp.is_some())?;
        let session = device.session()?;
        let context = &session.context;
        let queue = Arc::new(context.queue()?);
        let size = Size {
            boards,
            moves: boards * MAX_MOVES,
        };
        let input = Mirror::new(context, &queue, size.input_bytes())?;
        let targets = Mirror::new(
            context,
            &queue,
            4 * (CONTROLS + size.moves) + boards * size_of::<Target>(),
        )?;
        let losses = Mirror::new(context, &queue, 16 * boards)?;

        let mut recorder = Recorder::new(
            Tape::new(device, &session, warp),
            &state,
            boards,
            &targets.device,
        )?;
        let pass = NetworkPass::forward(
            &mut recorder,
            &state,
            &recipe,
            &input.device,
            &losses.device,
        )?;
        let forward = recorder.tape.cut();
        pass.backward(&mut recorder, &state.layout)?;
        let optimised = optimiser::record(&mut recorder, &state, &recipe)?;
        let backward = recorder.tape.cut();
        recorder.arrange(&state.layout)?;
        let arrange = recorder.tape.cut();
        let arithmetic = if warp.is_some() {
            "bfloat16 on matrix units"
        } else {
            "portable fp32"
        };
        Ok(Trainer {
            boards,
            description: format!("OpenCL on {} ({arithmetic})", device.name),
            move_offsets: move_offsets(&Shape::new(
                state.dimensions.channels,
                state.dimensions.blocks,
            )),
            replays: recorder.tape.bind([arrange, forward, backward])?,
            values: recorder.values,
            gradients: recorder.gradients,
            unsettled: false,
            state,
            queue,
            input,
            targets,
            losses,
            pass,
            optimised,
        })
    }

    pub fn describe(&self) -> String {
        self.description.clone()
    }

    /// Sends a full batch, and starts the forward pass. The event is that of its losses.
    fn start(&mut self, samples: &Samples, controls: [f32; 5]) -> Result<Event, TrainError> {
        let size = Size::of(&samples.positions);
        assert_eq!(
            [size.boards, samples.len(), samples.policy.len()],
            [self.boards, self.boards, size.moves]
        );
        if std::mem::replace(&mut self.unsettled, true) {
            self.queue.finish()?;
        }
        write_input(&samples.positions, &self.move_offsets, self.input.host());
        let floats: &mut [f32] = bytemuck::cast_slice_mut(self.targets.host());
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
            self.input.send(size.input_bytes())?;
            self.targets
                .send(4 * (CONTROLS + 4 * self.boards + size.moves))?;
            self.replays[0].enqueue(&self.queue)?;
            self.replays[1].enqueue(&self.queue)?;
            Ok(self.losses.fetch(16 * self.boards)?)
        }
    }

    /// Waits for the losses, and averages those of the first `count` samples.
    fn finish(&mut self, losses: &Event, count: usize) -> Result<Losses, TrainError> {
        self.queue.flush()?;
        losses.wait()?;
        self.unsettled = false;
        let boards: &[[f32; 4]] = bytemuck::cast_slice(self.losses.host());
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
    /// `averaging` is the share of the new weights in their average. A step that is not finite
    /// changes nothing.
    pub fn step(
        &mut self,
        samples: &Samples,
        rate: f32,
        averaging: f32,
    ) -> Result<Losses, TrainError> {
        let steps = self.state.steps as f64 + 1.0;
        let [first, second] = ADAM_DECAYS.map(|decay| (1.0 - decay.powf(steps)).recip() as f32);
        let event = self.start(samples, [1.0, rate, averaging, first, second])?;
        // SAFETY: `start` has laid out the batch.
        unsafe { self.replays[2].enqueue(&self.queue) }?;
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
        assert!(!batches.is_empty(), "calibration needs data");
        let mut measured = vec![0.0; self.state.layout.size()];
        let mut fired = Vec::new();
        for samples in batches {
            self.evaluate(samples)?;
            let statistics = self.queue.read(&self.gradients, measured.len())?;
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
        self.state.revive(&fired);
        self.state.calibrated = true;
        self.queue.write(&self.values, &self.state.values)?;
        Ok(self.queue.write(&self.optimised[0], &self.state.values)?)
    }

    /// Whether each hidden unit of each perceptron fired in the last batch.
    fn fired(&self) -> Result<Vec<Vec<bool>>, TrainError> {
        let mut all = Vec::new();
        for perceptron in self.pass.perceptrons() {
            let [units, pitch] = perceptron.units();
            let hidden = self.queue.read(&perceptron.hidden, self.boards * pitch)?;
            all.push(
                (0..units)
                    .map(|unit| hidden.chunks(pitch).any(|board| board[unit] > 0.0))
                    .collect(),
            );
        }
        Ok(all)
    }

    /// The share of dense hidden units that were silent in the last batch.
    pub fn dead_units(&self) -> Result<f32, TrainError> {
        let fired = self.fired()?.concat();
        Ok(fired.iter().filter(|&&fired| !fired).count() as f32 / fired.len() as f32)
    }

    /// Waits for the last step, and copies its result from the device.
    pub fn state(&self) -> Result<State, TrainError> {
        let mut state = self.state.clone();
        let arrays = [
            &mut state.values,
            &mut state.average,
            &mut state.first,
            &mut state.second,
        ];
        for (array, memory) in arrays
            .into_iter()
            .zip([&self.values].into_iter().chain(&self.optimised))
        {
            *array = self.queue.read(memory, array.len())?;
        }
        Ok(state)
    }
}

/// Drivers accept more buffers than they have memory for, and fail only at a launch.
fn check_room(
    device: &Device,
    state: &State,
    boards: usize,
    matrix: bool,
) -> Result<(), TrainError> {
    let channels: usize = state.layout.units().map(|unit| unit.filters.columns).sum();
    let widest = state.layout.muon_rows / 9;
    let bytes =
        boards as u64 * 64 * (2 * channels + 16 * widest) as u64 * if matrix { 2 } else { 4 };
    // Kernels count in 32 bits.
    if bytes > device.limits.global_memory || boards * 144 * widest > i32::MAX as usize {
        let [needed, present] = [bytes, device.limits.global_memory].map(|bytes| bytes >> 20);
        return Err(TrainError::Unusable(format!(
            "a batch of {boards} is too large for {}: it needs about {needed} MiB of {present}; give a smaller --batch",
            device.name
        )));
    }
    Ok(())
}
