//! Times a device apart from any network: its GEMMs, its transfers and its launches.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::tuning;
use crate::backend::BackendError;
use crate::backend::opencl::dispatch::covering;
use crate::backend::opencl::source::{Function, Source};
use crate::backend::opencl::variant::GemmTiling;
use crate::gpu::api::{Buffer, Kernel, PinnedBuffer};
use crate::gpu::replay::TimedQueue;
use crate::gpu::wait::LeakIfStalled;
use crate::gpu::{Device, DeviceSession};
use crate::net::Shape;
use crate::util::sync::parallel_map;

/// The sides of the square matrices that are tried, until a GEMM takes [`LONG_GEMM`]. The
/// next would take eight times as long, which is still far from a display's watchdog.
const SIDES: [usize; 6] = [128, 256, 512, 1024, 2048, 4096];
const LONG_GEMM: Duration = Duration::from_millis(10);
const TIME: Duration = Duration::from_millis(200);
const TRANSFER_BYTES: u64 = 16 << 20;
const NOTHING: &str = "kernel void nothing(uint unused) {}";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quantity {
    /// Operations a second in a single-precision matrix product.
    Sgemm,
    /// Bytes a second from pinned memory.
    Upload,
    /// Bytes a second to pinned memory.
    Download,
    /// Seconds from the launch of an empty kernel until the host knows that it has ended.
    Latency,
}

/// A device with all that its measurements need.
pub struct Microbenchmark {
    /// Its index.
    pub device: usize,
    queue: LeakIfStalled<TimedQueue>,
    sgemm: LeakIfStalled<SquareGemm>,
    pinned_buffer: LeakIfStalled<PinnedBuffer>,
    bytes: usize,
    nothing: Kernel,
}

struct SquareGemm {
    side: usize,
    gemm: GemmTiling,
    kernel: Kernel,
    _buffers: [Buffer; 2],
}

impl SquareGemm {
    fn new(
        session: &Arc<DeviceSession>,
        gemm: GemmTiling,
        side: usize,
    ) -> Result<LeakIfStalled<SquareGemm>, BackendError> {
        let numbers: Vec<_> = (0..side * side).map(|at| (at % 61) as f32 / 64.0).collect();
        let operand = session.context.upload(&numbers)?;
        let result = session.context.allocate(size_of_val(&numbers[..]))?;
        let program = session.program(&Source::gemm(&gemm, false))?;
        let mut kernel = program.kernel("gemm")?;
        // The rows pass as those of a single board.
        kernel.set(0, [0u32, 1, 1, 0])?;
        let sizes = [1, 2, 3, 5, 10].map(|index| (index, side));
        let starts = [6, 8, 11, 13].map(|index| (index, 0));
        let function = [(14, Function::Linear as usize)];
        for (index, number) in [&sizes[..], &starts, &function].concat() {
            kernel.set(index, number as u32)?;
        }
        for (index, buffer) in [(4, &operand), (7, &operand), (9, &result), (12, &operand)] {
            kernel.set_buffer(index, buffer)?;
        }
        let square = SquareGemm {
            side,
            gemm,
            kernel,
            _buffers: [operand, result],
        };
        Ok(LeakIfStalled::new(session.clone(), square))
    }

    fn run(&self, timed: &mut TimedQueue) -> Result<Duration, BackendError> {
        let tiles = self.gemm.tile.map(|tile| self.side.div_ceil(tile));
        let groups = [tiles[0] * tiles[1], 1];
        let start = Instant::now();
        // SAFETY: the buffers live as long as the kernel, and each holds a whole matrix.
        unsafe { timed.queue.launch(&self.kernel, groups, self.gemm.items()) }?;
        timed.finish_untimed()?;
        Ok(start.elapsed())
    }
}

impl Microbenchmark {
    pub fn new(device: &Device) -> Result<Microbenchmark, BackendError> {
        let session = device.session()?;
        let mut queue = LeakIfStalled::new(session.clone(), TimedQueue::new(device)?);
        let max_bytes = device.limits.buffer.min(device.limits.global_memory / 8);
        let gemm = covering(&tuning::gemms(device, &Shape::new(128, 10)), usize::MAX);
        let mut sgemm = SquareGemm::new(&session, gemm, SIDES[0])?;
        for side in SIDES.into_iter().skip(1) {
            // A kernel's first launch may compile it.
            sgemm.run(&mut queue)?;
            if 4 * (side * side) as u64 > max_bytes || sgemm.run(&mut queue)? > LONG_GEMM {
                break;
            }
            sgemm = SquareGemm::new(&session, gemm, side)?;
        }
        let program = session.program(&Source::portable(&[NOTHING]))?;
        let mut nothing = program.kernel("nothing")?;
        nothing.set(0, 0u32)?;
        let bytes = TRANSFER_BYTES.min(max_bytes) as usize;
        let pinned_buffer = PinnedBuffer::new(&session.context, &queue.queue, bytes)?;
        Ok(Microbenchmark {
            device: device.index,
            pinned_buffer: LeakIfStalled::new(session, pinned_buffer),
            queue,
            sgemm,
            bytes,
            nothing,
        })
    }

    /// The mean over [`TIME`], after one run to warm up.
    fn measure(&mut self, quantity: Quantity) -> Result<f64, BackendError> {
        self.run(quantity)?;
        let start = Instant::now();
        let mut runs = 0.0;
        while runs == 0.0 || start.elapsed() < TIME {
            self.run(quantity)?;
            runs += 1.0;
        }
        let seconds = start.elapsed().as_secs_f64() / runs;
        Ok(match quantity {
            Quantity::Sgemm => 2.0 * (self.sgemm.side as f64).powi(3) / seconds,
            Quantity::Upload | Quantity::Download => self.bytes as f64 / seconds,
            Quantity::Latency => seconds,
        })
    }

    fn run(&mut self, quantity: Quantity) -> Result<(), BackendError> {
        match quantity {
            Quantity::Sgemm => return self.sgemm.run(&mut self.queue).map(drop),
            // SAFETY: the host's side is never touched.
            Quantity::Upload => unsafe { self.pinned_buffer.send(self.bytes) },
            // SAFETY: as above.
            Quantity::Download => unsafe { self.pinned_buffer.fetch(self.bytes) }.map(drop),
            // SAFETY: the kernel touches no memory.
            Quantity::Latency => unsafe { self.queue.queue.launch(&self.nothing, [1, 1], 1) },
        }?;
        self.queue.finish_untimed()
    }
}

/// Measures one quantity at a time, on all the devices at once. Gives each device's figures.
pub fn measure_together(
    benchmarks: &mut [Microbenchmark],
    quantities: &[Quantity],
) -> Vec<Result<Vec<f64>, BackendError>> {
    let mut rows = vec![Ok(Vec::new()); benchmarks.len()];
    for &quantity in quantities {
        rows = parallel_map(benchmarks.iter_mut().zip(rows), |(benchmark, row)| {
            let mut figures = row?;
            figures.push(benchmark.measure(quantity)?);
            Ok(figures)
        });
    }
    rows
}
