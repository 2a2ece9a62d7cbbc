//! Runs recorded launches again and again, in pieces short enough for a display's watchdog, and
//! waits for them with a deadline.

use std::ops::Index;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::api::{Buffer, ClEvent, CommandQueue, Kernel, PinnedBuffer};
use super::launch_list::{Arg, BufferId, Buffers, Contents, Launch};
use super::pace::{self, LONGEST_PASS, TimeEstimate, driver_timeout};
use super::wait::Waiter;
use super::{BackendError, Device, DeviceSession};

type Result<T> = std::result::Result<T, BackendError>;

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
pub struct Replay(Vec<BoundKernel>);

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
        let mut replays = [(); N].map(|()| Replay(Vec::new()));
        for (replay, list) in replays.iter_mut().zip(&lists) {
            replay.0 = list.iter().map(bind).collect::<Result<_>>()?;
        }
        Ok(replays)
    }

    /// Keeps only the launches of some kernels.
    #[cfg(test)]
    pub fn retain(&mut self, is_kept: impl Fn(&str) -> bool) {
        self.0.retain(|bound| is_kept(bound.name));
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
    /// What one run of every launch so far takes.
    expected: Duration,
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
            expected: Duration::ZERO,
        })
    }

    /// Starts the launches. The first time, it also waits for each of them and times it.
    ///
    /// # Safety
    /// The replay's [`DeviceMemory`] must be alive, and hold what keeps its kernels in bounds.
    pub unsafe fn run(&mut self, replay: &Replay) -> Result<()> {
        self.session.check_alive()?;
        let mut unflushed = Duration::ZERO;
        for bound in &replay.0 {
            let is_timed = !self.is_cpu && bound.pace.time(1).is_none();
            if is_timed {
                self.finish()?;
            }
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
            if is_timed {
                self.expected += bound.pace.time(all).unwrap_or_default();
            }
        }
        Ok(())
    }

    /// Waits for an event of this queue, or gives the device up.
    pub fn wait(&self, event: &ClEvent) -> Result<()> {
        self.wait_at_most(event, pace::timeout(self.expected))
    }

    /// Waits for all that was enqueued, or gives the device up.
    pub fn finish(&mut self) -> Result<()> {
        self.drain(pace::timeout(self.expected))
    }

    fn drain(&mut self, timeout: Duration) -> Result<()> {
        self.session.check_alive()?;
        // SAFETY: the marker's host side is never touched.
        let event = unsafe { self.marker.fetch(4) }?;
        self.wait_at_most(&event, timeout)
    }

    fn wait_at_most(&self, event: &ClEvent, timeout: Duration) -> Result<()> {
        self.queue.flush()?;
        self.waiter.wait(event, Instant::now(), || timeout)?;
        self.session.check_alive()
    }
}
