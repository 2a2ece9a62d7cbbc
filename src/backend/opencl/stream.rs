//! Carries batches to the device and back, on a queue of its own where the driver allows.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};
use std::{mem, thread};

use super::Shared;
use super::api::{Event, Mirror, POLL, Queue, nap};
use super::layout::{MOVES_LEFT_SLOT, Size, VALUES, write_input};
use super::runner::Runner;
use crate::backend::{BackendError, Batch, Outputs, Stream, Values};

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
    pipeline: usize,
    /// Before the first command was enqueued, and after the last.
    begun: Instant,
    launched: Instant,
}

pub struct OpenClStream {
    shared: Arc<Shared>,
    queue: Arc<Queue>,
    room: Option<Room>,
    flight: Option<Flight>,
    /// Whether the last wait was short enough to be worth polling through.
    is_brisk: bool,
}

impl OpenClStream {
    pub fn new(shared: Arc<Shared>) -> Result<OpenClStream, BackendError> {
        let queue = shared.loaded.session.queue()?;
        Ok(OpenClStream {
            shared,
            queue,
            room: None,
            flight: None,
            is_brisk: true,
        })
    }

    /// Takes the room out of the stream, enlarged if need be. It goes back only after a success, so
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
            .max(self.shared.hints.batch);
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
        match landed {
            Ok(()) => (self.shared.pipelines[flight.pipeline].pace)
                .record(flight.boards, flight.begun.elapsed()),
            Err(_) if self.has_stalled() => mem::forget((flight, self.room.take())),
            Err(_) => self.room = None,
        }
        landed
    }

    fn has_stalled(&self) -> bool {
        self.shared.loaded.session.has_stalled()
    }

    /// A GPU driver's own wait may spin, hold up other threads' calls, or never end. So one thread
    /// at a time polls, where the wait is likely to be brief, and all other waiting is sleep.
    fn wait(&mut self, flight: &Flight) -> Result<(), BackendError> {
        let shared = &self.shared;
        if shared.loaded.device.is_cpu {
            return flight.done.block();
        }
        // Only sleep counts against the deadline, so a suspended machine does not miss it.
        let (mut polling, mut slept, may_poll) = (None, Duration::ZERO, self.is_brisk);
        while !flight.done.is_complete()? {
            let elapsed = flight.launched.elapsed();
            self.is_brisk = elapsed < POLL;
            polling = (may_poll && self.is_brisk)
                .then(|| polling.or_else(|| shared.poller.try_lock().ok()))
                .flatten();
            if polling.is_some() {
                thread::yield_now();
                continue;
            }
            if !self.is_brisk {
                let boards = shared.in_flight.load(Ordering::Relaxed);
                if slept > shared.pipelines[flight.pipeline].pace.patience(boards) {
                    shared.loaded.session.give_up();
                }
                self.shared.loaded.session.check_alive()?;
            }
            thread::sleep(nap(elapsed));
            slept += nap(elapsed);
        }
        Ok(())
    }
}

impl Stream for OpenClStream {
    fn submit(&mut self, batch: &Batch) -> Result<(), BackendError> {
        self.land()?;
        if batch.is_empty() {
            return Ok(());
        }
        self.shared.loaded.session.check_alive()?;
        let size = Size::of(batch);
        let mut room = self.take_room(size)?;
        write_input(batch, &self.shared.loaded.move_offsets, room.input.host());
        let begun = Instant::now();
        // SAFETY: the host's side is next touched after `land`, or never if a call fails.
        unsafe { room.input.send(size.input_bytes()) }?;
        // Other streams' batches run beside this one, so the kernels that suit their sum are best.
        let load = self.shared.in_flight.load(Ordering::Relaxed) + size.boards;
        let pipeline = self.shared.pipeline_for(load);
        // SAFETY: the input holds a batch of this size, and the output has room for its results.
        unsafe { room.runner.run(&self.queue, pipeline, size.boards) }?;
        // SAFETY: as for the input.
        let done = unsafe { room.output.fetch(size.output_bytes()) }?;
        self.queue.flush()?;
        self.shared
            .in_flight
            .fetch_add(size.boards, Ordering::Relaxed);
        self.flight = Some(Flight {
            done,
            boards: size.boards,
            pipeline,
            begun,
            launched: Instant::now(),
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
        let _ = self.land();
        if self.has_stalled() {
            // The device may yet write to its buffers, and releasing them would wait for it.
            mem::forget((self.room.take(), self.queue.clone(), self.shared.clone()));
        }
    }
}
