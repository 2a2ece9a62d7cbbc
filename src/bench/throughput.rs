//! The throughput and latency of a whole network with its transfers, and no cache.

use std::time::{Duration, Instant};

use serde::Serialize;

use crate::backend::{BackendError, Batch, Outputs, Stream};
use crate::chess::Game;
use crate::devices::OpenNetwork;
use crate::eval::batch_of;
use crate::util::sync::parallel_map;

/// The part of the duration that is spent again on the latency.
const LATENCY_SHARE: f64 = 0.25;

#[derive(Serialize)]
pub struct Throughput {
    pub batch: usize,
    evaluations: usize,
    seconds: f64,
    pub evaluations_per_second: f64,
    /// The median for one batch on an otherwise idle device.
    pub latency_microseconds: f64,
}

/// Enough batches to hold all the games, and at least two.
pub fn batches(opened: &OpenNetwork, games: &[Game], size: usize) -> Vec<Batch> {
    let mut endless = games.iter().cycle();
    let batch = |_| batch_of(opened.network.format, endless.by_ref().take(size));
    (0..games.len().div_ceil(size).max(2)).map(batch).collect()
}

pub fn measure(
    opened: &OpenNetwork,
    batches: &[Batch],
    duration: Duration,
) -> Result<Throughput, BackendError> {
    // A stream's first batch may allocate buffers or tune kernels.
    let warm_stream = |_| {
        let mut stream = opened.backend.stream()?;
        stream.run(&batches[0], &mut Outputs::default())?;
        Ok(stream)
    };
    let per_thread = opened.backend.hints().streams;
    let mut streams: Vec<_> = (0..opened.threads * per_thread)
        .map(warm_stream)
        .collect::<Result<_, BackendError>>()?;

    let start = Instant::now();
    let finished = parallel_map(streams.chunks_mut(per_thread), |streams| {
        keep_busy(streams, batches, start + duration)
    });
    let finished = finished.into_iter().sum::<Result<usize, _>>()?;
    let seconds = start.elapsed().as_secs_f64();
    let evaluations = finished * batches[0].len();
    let latency = median_latency(&mut *streams[0], batches, duration.mul_f64(LATENCY_SHARE))?;
    Ok(Throughput {
        batch: batches[0].len(),
        evaluations,
        seconds,
        evaluations_per_second: evaluations as f64 / seconds,
        latency_microseconds: latency.as_nanos() as f64 / 1e3,
    })
}

/// Keeps a batch in flight on every stream until `end`, and counts the batches.
fn keep_busy(
    streams: &mut [Box<dyn Stream>],
    batches: &[Batch],
    end: Instant,
) -> Result<usize, BackendError> {
    let batch = |number: usize| &batches[number % batches.len()];
    for (number, stream) in streams.iter_mut().enumerate() {
        stream.submit(batch(number))?;
    }
    let mut submitted = streams.len();
    let mut collected = 0;
    let mut outputs = Outputs::default();
    while collected < submitted {
        let stream = &mut streams[collected % streams.len()];
        stream.collect(batch(collected), &mut outputs)?;
        collected += 1;
        if Instant::now() < end {
            stream.submit(batch(submitted))?;
            submitted += 1;
        }
    }
    Ok(collected)
}

fn median_latency(
    stream: &mut dyn Stream,
    batches: &[Batch],
    duration: Duration,
) -> Result<Duration, BackendError> {
    let end = Instant::now() + duration;
    let mut times = Vec::new();
    let mut outputs = Outputs::default();
    while times.is_empty() || Instant::now() < end {
        let start = Instant::now();
        stream.run(&batches[times.len() % batches.len()], &mut outputs)?;
        times.push(start.elapsed());
    }
    times.sort_unstable();
    Ok(times[times.len() / 2])
}
