//! Runs recorded launches again and again, in pieces short enough for a display's watchdog, and
//! waits for them with a deadline.

use std::cell::Cell;
use std::mem::{self, ManuallyDrop};
use std::ops::Index;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::api::{Buffer, ClEvent, CommandQueue, Kernel, PinnedBuffer};
use super::launch_list::{Arg, BufferId, Buffers, Contents, Launch};
use super::pace::{self, LONGEST_PASS, TimeEstimate, driver_timeout};
use super::wait::Waiter;
use super::{BackendError, Device, DeviceSession};

type Result<T> = std::result::Result<T, BackendError>;

/// What a transfer should take at most: 200 MB/s, which is less than one lane of the first PCIe.
const NANOSECONDS_PER_BYTE: u64 = 5;
/// A driver may compile a kernel again for a new launch size, so a replay's first runs may be slow.
const COMPILING_RUNS: u64 = 2;

/// The device's memory for each of a [`Buffers`]' entries.
pub struct DeviceMemory(Vec<Arc<Buffer>>);

impl DeviceMemory {
    /// The `given` buffers exist already. Buffers of zeros are left for a kernel to clear, which
    /// is far faster than an upload.
    pub fn allocate(
        session: &DeviceSession,
        buffers: &Buffers,
        given: &[(BufferId, &Arc<Buffer>)],
    ) -> Result<DeviceMemory> {
        let allocate = |id: BufferId| {
            if let Some(&(_, buffer)) = given.iter().find(|(other, _)| *other == id) {
                return Ok(buffer.clone());
            }
            Ok(Arc::new(match &buffers.0[id.0] {
                Contents::Zeros(bytes) => session.context.allocate(*bytes)?,
                Contents::Bytes(bytes) => session.context.upload(bytes)?,
            }))
        };
        buffers
            .ids()
            .map(allocate)
            .collect::<Result<_>>()
            .map(DeviceMemory)
    }
}

impl Index<BufferId> for DeviceMemory {
    type Output = Buffer;

    fn index(&self, id: BufferId) -> &Buffer {
        &self.0[id.0]
    }
}

/// A kernel with all its arguments set.
struct BoundKernel {
    #[cfg(test)]
    name: &'static str,
    kernel: Kernel,
    groups: [usize; 2],
    items: usize,
    /// The time of a work-group.
    pace: TimeEstimate,
}

impl BoundKernel {
    /// The first group and the size of a launch of at most `limit` groups, after `done` others.
    fn piece(&self, done: usize, limit: usize) -> ([usize; 2], [usize; 2]) {
        let [width, height] = self.groups;
        let [x, y] = [done % width, done / width];
        if x == 0 && limit >= width {
            ([0, y], [width, (limit / width).min(height - y)])
        } else {
            ([x, y], [limit.min(width - x), 1])
        }
    }
}

/// A list of launches, ready to run.
#[derive(Default)]
pub struct Replay {
    kernels: Vec<BoundKernel>,
    runs: Cell<u64>,
    /// The time of a whole run.
    pace: TimeEstimate,
}

impl Replay {
    /// Builds the programs of all lists in parallel, and sets the kernels' arguments.
    pub fn bind<const N: usize>(
        session: &DeviceSession,
        memory: &DeviceMemory,
        mut lists: [Vec<Launch>; N],
    ) -> Result<[Replay; N]> {
        for launch in lists.iter_mut().flatten() {
            launch.source = launch.source.clone().define("SLICED", 1);
        }
        session.prepare(lists.iter().flatten().map(|launch| &launch.source));
        let bind = |launch: &Launch| {
            let mut kernel = session.program(&launch.source)?.kernel(launch.kernel)?;
            let args = launch.ordered_args().map_err(BackendError)?;
            for (index, arg) in args.into_iter().enumerate() {
                match arg {
                    Arg::Uint(number) => kernel.set(index, number),
                    Arg::Uint4(numbers) => kernel.set(index, numbers),
                    Arg::Float(number) => kernel.set(index, number),
                    Arg::Buffer(id) => kernel.set_buffer(index, &memory[id]),
                }?;
            }
            Ok(BoundKernel {
                #[cfg(test)]
                name: launch.kernel,
                kernel,
                groups: launch.groups,
                items: launch.items,
                pace: TimeEstimate::default(),
            })
        };
        let mut replays = [(); N].map(|()| Replay::default());
        for (replay, list) in replays.iter_mut().zip(&lists) {
            replay.kernels = list.iter().map(bind).collect::<Result<_>>()?;
        }
        Ok(replays)
    }

    /// Keeps only the launches of some kernels.
    #[cfg(test)]
    pub fn retain(&mut self, is_kept: impl Fn(&str) -> bool) {
        self.kernels.retain(|bound| is_kept(bound.name));
    }
}

/// A queue that knows how long its work should take.
pub struct TimedQueue {
    pub session: Arc<DeviceSession>,
    pub queue: Arc<CommandQueue>,
    /// A CPU has no watchdog, and its times say little, so there nothing is cut or timed.
    pub(crate) is_cpu: bool,
    /// The most work-groups in one launch, whatever their time.
    pub(crate) most_groups: usize,
    /// The work-groups that a kernel is first timed with.
    first_groups: usize,
    /// What the unfinished work should take: that from before the last wait, and that since.
    backlog: [Duration; 2],
    /// Fetching it marks the end of the queue.
    marker: PinnedBuffer,
    waiter: Waiter,
}

impl TimedQueue {
    pub fn new(device: &Device) -> Result<TimedQueue> {
        let session = device.session()?;
        let queue = session.queue()?;
        Ok(TimedQueue {
            marker: PinnedBuffer::new(&session.context, &queue, 4)?,
            waiter: Waiter::new(device, Arc::default())?,
            session,
            queue,
            is_cpu: device.is_cpu,
            most_groups: usize::MAX,
            first_groups: device.compute_units.max(1),
            backlog: [Duration::ZERO; 2],
        })
    }

    /// Starts the launches. It also waits for runs 1, 2, 4, 8 and so on and times them, so that
    /// neither compiling nor a busy machine lengthens the deadline for good.
    ///
    /// # Safety
    /// The replay's [`DeviceMemory`] must be alive, and hold what keeps its kernels in bounds.
    pub unsafe fn run(&mut self, replay: &Replay) -> Result<()> {
        self.session.check_alive()?;
        let run = replay.runs.get() + 1;
        replay.runs.set(run);
        let is_timed = !self.is_cpu && run.is_power_of_two();
        if is_timed {
            self.finish()?;
        }
        let begun = Instant::now();
        // SAFETY: the caller guarantees it.
        unsafe { self.enqueue(replay) }?;
        self.backlog[1] += replay.pace.time(1).unwrap_or_default();
        if is_timed {
            self.drain(match run {
                ..=COMPILING_RUNS => self.timeout().max(driver_timeout()),
                _ => self.timeout(),
            })?;
            replay.pace.record(1, begun.elapsed());
        }
        Ok(())
    }

    /// Waits for each piece of a kernel that has not run before, to learn how large they may be.
    ///
    /// # Safety
    /// As for [`TimedQueue::run`].
    unsafe fn enqueue(&mut self, replay: &Replay) -> Result<()> {
        let mut unflushed = Duration::ZERO;
        for bound in &replay.kernels {
            let is_timed = !self.is_cpu && bound.pace.time(1).is_none();
            let mut done = 0;
            let all = bound.groups[0] * bound.groups[1];
            while done < all {
                let limit = match done {
                    0 if is_timed => self.first_groups,
                    _ => bound.pace.slice(),
                };
                let (first, groups) = bound.piece(done, limit.min(self.most_groups));
                let count = groups[0] * groups[1];
                let begun = Instant::now();
                let time = bound.pace.time(count).unwrap_or_default();
                // A watchdog may time all that the driver submits together.
                if unflushed + time > LONGEST_PASS {
                    self.queue.flush()?;
                    unflushed = Duration::ZERO;
                }
                unflushed += time;
                // SAFETY: the piece lies within the recorded launch, which the caller guarantees.
                unsafe {
                    self.queue
                        .launch_from(&bound.kernel, first, groups, bound.items)
                }?;
                if is_timed {
                    self.drain(driver_timeout())?;
                    bound.pace.record(count, begun.elapsed());
                }
                done += count;
            }
        }
        Ok(())
    }

    /// Waits for an event that was enqueued since the last wait, or gives the device up.
    pub fn wait(&mut self, event: &ClEvent) -> Result<()> {
        self.wait_at_most(event, self.timeout())?;
        self.backlog[0] = mem::take(&mut self.backlog[1]);
        Ok(())
    }

    /// Waits for all that was enqueued, or gives the device up.
    pub fn finish(&mut self) -> Result<()> {
        self.drain(self.timeout())
    }

    /// As [`TimedQueue::finish`], after launches on `queue` itself, whose time is not known.
    pub fn finish_untimed(&mut self) -> Result<()> {
        self.drain(driver_timeout())
    }

    /// Copies the first `count` floats of a buffer after all earlier work, or gives the device up.
    pub fn read(&mut self, buffer: &Buffer, count: usize) -> Result<Vec<f32>> {
        // SAFETY: `transfer` keeps the floats until the event.
        self.transfer(vec![0.0; count], |queue, floats| unsafe {
            queue.start_read(buffer, floats)
        })
    }

    /// Overwrites the start of a buffer after all earlier work, or gives the device up.
    pub fn write(&mut self, buffer: &Buffer, floats: &[f32]) -> Result<()> {
        // SAFETY: `transfer` keeps the floats until the event.
        let written = self.transfer(floats.to_vec(), |queue, floats| unsafe {
            queue.start_write(buffer, floats)
        });
        written.map(drop)
    }

    /// If the transfer does not end, `floats` are leaked: the device may yet touch them.
    fn transfer(
        &mut self,
        floats: Vec<f32>,
        start: impl FnOnce(&CommandQueue, &mut [f32]) -> Result<ClEvent>,
    ) -> Result<Vec<f32>> {
        // For memory that is not pinned, a driver may wait for earlier work inside the call.
        self.finish()?;
        let bytes = size_of_val(&floats[..]) as u64;
        let expected = Duration::from_nanos(bytes * NANOSECONDS_PER_BYTE);
        let mut floats = ManuallyDrop::new(floats);
        let event = start(&self.queue, &mut floats)?;
        self.wait_at_most(&event, pace::timeout(expected))?;
        Ok(ManuallyDrop::into_inner(floats))
    }

    fn timeout(&self) -> Duration {
        pace::timeout(self.backlog.iter().sum())
    }

    fn drain(&mut self, timeout: Duration) -> Result<()> {
        self.session.check_alive()?;
        // SAFETY: the marker's host side is never touched.
        let event = unsafe { self.marker.fetch(4) }?;
        self.backlog = [Duration::ZERO; 2];
        self.wait_at_most(&event, timeout)
    }

    fn wait_at_most(&self, event: &ClEvent, timeout: Duration) -> Result<()> {
        self.queue.flush()?;
        self.waiter.wait(event, Instant::now(), || timeout)?;
        self.session.check_alive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::opencl::tests::device;

    #[test]
    fn the_deadline_covers_the_unfinished_work_and_forgets_a_slow_start() {
        let Some(device) = device() else { return };
        let mut queue = TimedQueue::new(&device).unwrap();
        queue.is_cpu = false;
        let hour = Duration::from_secs(3600);
        let replay = Replay::default();
        replay.runs.set(4);
        replay.pace.record(1, hour);
        // SAFETY: the replay has no kernels.
        let run = |queue: &mut TimedQueue| unsafe { queue.run(&replay) }.unwrap();

        // Each run follows the event that is waited for, as a step's update follows its losses.
        for unfinished in [1, 2, 2] {
            // SAFETY: the marker's host side is never touched.
            let event = unsafe { queue.marker.fetch(4) }.unwrap();
            run(&mut queue);
            assert_eq!(queue.timeout(), pace::timeout(unfinished * hour));
            queue.wait(&event).unwrap();
        }
        run(&mut queue);
        assert_eq!(queue.timeout(), pace::timeout(Duration::ZERO));
        run(&mut queue);
        assert!(queue.timeout() < pace::timeout(hour / 2));
    }
}
