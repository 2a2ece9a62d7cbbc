//! Carries batches to the device and back, on a queue of its own where the driver allows.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use super::BackendState;
use super::api::{ClEvent, CommandQueue, PinnedBuffer};
use super::layout::{BatchSize, MOVES_LEFT_SLOT, VALUES, write_input};
use super::runner::Runner;
use crate::backend::{BackendError, Batch, Outputs, Stream, Values};
use crate::gpu::wait::{LeakIfStalled, Waiter};

/// Everything whose size follows the largest batch so far.
struct StreamBuffers {
    size: BatchSize,
    input: PinnedBuffer,
    output: PinnedBuffer,
    runner: Runner,
}

struct PendingBatch {
    done: LeakIfStalled<ClEvent>,
    boards: usize,
    pipeline: usize,
    /// Before the first command was enqueued, and after the last.
    begun: Instant,
    launched: Instant,
}

pub struct OpenClStream {
    shared: LeakIfStalled<Arc<BackendState>>,
    queue: LeakIfStalled<Arc<CommandQueue>>,
    buffers: Option<LeakIfStalled<StreamBuffers>>,
    pending: Option<PendingBatch>,
    waiter: Waiter,
}

impl OpenClStream {
    pub fn new(shared: Arc<BackendState>) -> Result<OpenClStream, BackendError> {
        let session = shared.loaded.session.clone();
        Ok(OpenClStream {
            waiter: Waiter::new(&shared.loaded.device, shared.poller.clone())?,
            queue: LeakIfStalled::new(session.clone(), session.queue()?),
            shared: LeakIfStalled::new(session, shared),
            buffers: None,
            pending: None,
        })
    }

    /// Takes the buffers out of the stream, enlarged if need be. They go back only after a success,
    /// so a failed batch's transfers are waited for and its buffers never touched again.
    fn take_buffers(
        &mut self,
        needed: BatchSize,
    ) -> Result<LeakIfStalled<StreamBuffers>, BackendError> {
        let had = match self.buffers.take() {
            Some(buffers)
                if buffers.size.boards >= needed.boards && buffers.size.moves >= needed.moves =>
            {
                return Ok(buffers);
            }
            other => other.map(|buffers| buffers.size).unwrap_or_default(),
        };
        // Pinning memory takes milliseconds, so grow in few steps.
        let boards = needed
            .boards
            .next_power_of_two()
            .max(had.boards)
            .max(self.shared.hints.batch);
        let size = BatchSize {
            boards,
            moves: (2 * needed.moves).max(had.moves).max(64 * boards),
        };
        let context = &self.shared.loaded.session.context;
        let input = PinnedBuffer::new(context, &self.queue, size.input_bytes())?;
        let output = PinnedBuffer::new(context, &self.queue, size.output_bytes())?;
        let runner = Runner::new(&self.shared, boards, &input.device, &output.device)?;
        let buffers = StreamBuffers {
            size,
            input,
            output,
            runner,
        };
        Ok(LeakIfStalled::new(
            self.shared.loaded.session.clone(),
            buffers,
        ))
    }

    /// Waits for the batch in flight, if there is one.
    fn finish_pending(&mut self) -> Result<(), BackendError> {
        let Some(pending) = self.pending.take() else {
            return Ok(());
        };
        let in_flight = &self.shared.in_flight;
        let pace = &self.shared.pipelines[pending.pipeline].pace;
        let timeout = || pace.timeout(in_flight.load(Ordering::Relaxed));
        let outcome = self.waiter.wait(&pending.done, pending.launched, timeout);
        in_flight.fetch_sub(pending.boards, Ordering::Relaxed);
        match outcome {
            Ok(()) => pace.record(pending.boards, pending.begun.elapsed()),
            Err(_) => self.buffers = None,
        }
        outcome
    }
}

impl Stream for OpenClStream {
    fn submit(&mut self, batch: &Batch) -> Result<(), BackendError> {
        self.finish_pending()?;
        if batch.is_empty() {
            return Ok(());
        }
        self.shared.loaded.session.check_alive()?;
        let size = BatchSize::of(batch);
        let mut buffers = self.take_buffers(size)?;
        write_input(
            batch,
            &self.shared.loaded.move_offsets,
            buffers.input.host(),
        );
        let begun = Instant::now();
        // SAFETY: the host's side is next touched after `finish_pending`, or never if a call fails.
        unsafe { buffers.input.send(size.input_bytes()) }?;
        // Other streams' batches run beside this one, so the kernels that suit their sum are best.
        let load = self.shared.in_flight.load(Ordering::Relaxed) + size.boards;
        let pipeline = self.shared.pipeline_for(load);
        // SAFETY: the input holds a batch of this size, and the output has room for its results.
        unsafe { buffers.runner.run(&self.queue, pipeline, size.boards) }?;
        // SAFETY: as for the input.
        let done = unsafe { buffers.output.fetch(size.output_bytes()) }?;
        self.queue.flush()?;
        self.shared
            .in_flight
            .fetch_add(size.boards, Ordering::Relaxed);
        self.pending = Some(PendingBatch {
            done: LeakIfStalled::new(self.shared.loaded.session.clone(), done),
            boards: size.boards,
            pipeline,
            begun,
            launched: Instant::now(),
        });
        self.buffers = Some(buffers);
        Ok(())
    }

    fn collect(&mut self, batch: &Batch, outputs: &mut Outputs) -> Result<(), BackendError> {
        self.finish_pending()?;
        outputs.values.clear();
        outputs.logits.clear();
        if batch.is_empty() {
            return Ok(());
        }
        let buffers = self
            .buffers
            .as_mut()
            .ok_or_else(|| BackendError("no batch was submitted".into()))?;
        let results: &[f32] =
            bytemuck::cast_slice(&buffers.output.host()[..BatchSize::of(batch).output_bytes()]);
        let (values, logits) = results.split_at(VALUES * batch.len());
        let network = &self.shared.loaded.network;
        outputs.values.extend(values.chunks(VALUES).map(|heads| {
            let moves_left = if network.moves_left.is_some() {
                heads[MOVES_LEFT_SLOT]
            } else {
                0.0
            };
            Values::from_heads(&heads[..network.value.output.outputs], moves_left)
        }));
        outputs.logits.extend(logits);
        Ok(())
    }
}

impl Drop for OpenClStream {
    fn drop(&mut self) {
        // Nobody is left to hear of a failure.
        let _ = self.finish_pending();
    }
}
