//! Carries batches to the device and back, on a queue of its own.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::{Duration, Instant};

use super::Shared;
use super::api::{Event, Mirror, Queue};
use super::layout::{Size, VALUES, write_input};
use super::runner::Runner;
use crate::backend::{BackendError, Batch, Lane, Outputs, Values};

/// A thread polls for this long after a launch, since a sleep would double a small batch's time.
const POLL: Duration = Duration::from_micros(1000);
const NAP: Duration = Duration::from_micros(50);

/// Everything whose size follows the largest batch so far.
struct Room {
    size: Size,
    input: Mirror,
    output: Mirror,
    runner: Runner,
}

struct Flight {
    done: Event,
    boards: usize,
    started: Instant,
}

pub struct OpenClLane {
    shared: Arc<Shared>,
    queue: Arc<Queue>,
    room: Option<Room>,
    flight: Option<Flight>,
}

impl OpenClLane {
    pub fn new(shared: Arc<Shared>) -> Result<OpenClLane, BackendError> {
        let queue = Arc::new(shared.loaded.session.context.queue()?);
        Ok(OpenClLane {
            shared,
            queue,
            room: None,
            flight: None,
        })
    }

    /// Takes the room out of the lane, enlarged if need be. It goes back only after a success, so
    /// a failed batch's transfers are waited for and its buffers never touched again.
    fn take_room(&mut self, needed: Size) -> Result<Room, BackendError> {
        let had = match self.room.take() {
            Some(room) if room.size.boards >= needed.boards && room.size.moves >= needed.moves => {
                return Ok(room);
            }
            other => other.map(|room| room.size).unwrap_or_default(),
        };
        // Pinning memory takes milliseconds, so grow in few steps.
        let boards = needed
            .boards
            .next_power_of_two()
            .max(had.boards)
            .max(self.shared.appetite.batch);
        let size = Size {
            boards,
            moves: (2 * needed.moves).max(had.moves).max(64 * boards),
        };
        let context = &self.shared.loaded.session.context;
        let input = Mirror::new(context, &self.queue, size.input_bytes())?;
        let output = Mirror::new(context, &self.queue, size.output_bytes())?;
        let runner = Runner::new(&self.shared, boards, &input.device, &output.device)?;
        Ok(Room {
            size,
            input,
            output,
            runner,
        })
    }

    /// Waits for the batch in flight, if there is one.
    fn land(&mut self) -> Result<(), BackendError> {
        let Some(flight) = self.flight.take() else {
            return Ok(());
        };
        let landed = self.wait(&flight);
        self.shared
            .in_flight
            .fetch_sub(flight.boards, Ordering::Relaxed);
        landed.inspect_err(|_| self.room = None)
    }

    /// NVIDIA's own wait spins, and holds up other threads' calls. So one thread at a time
    /// polls, briefly, and all other waiting is sleep.
    fn wait(&self, flight: &Flight) -> Result<(), BackendError> {
        if self.shared.loaded.device.limits.capability.is_none() {
            return flight.done.wait();
        }
        let mut polling = None;
        while !flight.done.is_complete()? {
            let elapsed = flight.started.elapsed();
            polling = (elapsed < POLL)
                .then(|| polling.or_else(|| self.shared.poller.try_lock().ok()))
                .flatten();
            match polling {
                Some(_) => thread::yield_now(),
                None => thread::sleep(NAP.max(elapsed / 16)),
            }
        }
        Ok(())
    }
}

impl Lane for OpenClLane {
    fn submit(&mut self, batch: &Batch) -> Result<(), BackendError> {
        self.land()?;
        if batch.is_empty() {
            return Ok(());
        }
        let size = Size::of(batch);
        let mut room = self.take_room(size)?;
        write_input(batch, &self.shared.loaded.move_offsets, room.input.host());
        // SAFETY: the host's side is next touched after `land`, or never if a call fails.
        unsafe { room.input.send(size.input_bytes()) }?;
        // Other lanes' batches run beside this one, so the kernels that suit their sum are best.
        let load = self.shared.in_flight.load(Ordering::Relaxed) + size.boards;
        // SAFETY: the input holds a batch of this size, and the output has room for its results.
        unsafe {
            room.runner
                .run(&self.queue, self.shared.pipeline_for(load), size.boards)
        }?;
        // SAFETY: as for the input.
        let done = unsafe { room.output.fetch(size.output_bytes()) }?;
        self.queue.flush()?;
        self.shared
            .in_flight
            .fetch_add(size.boards, Ordering::Relaxed);
        self.flight = Some(Flight {
            done,
            boards: size.boards,
            started: Instant::now(),
        });
        self.room = Some(room);
        Ok(())
    }

    fn collect(&mut self, batch: &Batch, outputs: &mut Outputs) -> Result<(), BackendError> {
        self.land()?;
        outputs.values.clear();
        outputs.logits.clear();
        if batch.is_empty() {
            return Ok(());
        }
        let room = self
            .room
            .as_mut()
            .ok_or_else(|| BackendError("no batch was submitted".into()))?;
        let results: &[f32] =
            bytemuck::cast_slice(&room.output.host()[..Size::of(batch).output_bytes()]);
        let (values, logits) = results.split_at(VALUES * batch.len());
        let network = &self.shared.loaded.network;
        outputs.values.extend(values.chunks(VALUES).map(|heads| {
            let moves_left = if network.moves_left.is_some() {
                heads[3]
            } else {
                0.0
            };
            Values::from_heads(&heads[..network.value.output.outputs], moves_left)
        }));
        outputs.logits.extend(logits);
        Ok(())
    }
}

impl Drop for OpenClLane {
    fn drop(&mut self) {
        // Nobody is left to hear of a failure.
        let _ = self.land();
    }
}
