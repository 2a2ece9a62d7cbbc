//! A benchmark of the checked backend against the bare one within it, on the best device:
//! `cargo test --release --lib checked::overhead -- --ignored --nocapture`.

use std::time::{Duration, Instant};

use super::CheckedBackend;
use crate::backend::opencl::tests::device;
use crate::backend::{Backend, Batch, Outputs, Stream};
use crate::devices::{BackendConfig, Weights};
use crate::eval::sample_batch;
use crate::net::Bundled;
use crate::util::sync::{lock, parallel_map};

/// The two take turns, so that drift falls on both. Checks fall due during the bare turns too,
/// which overstates their cost.
const TURN: Duration = Duration::from_millis(100);
const ROUNDS: usize = 16;

/// Keeps every thread's streams busy for a turn. Returns the positions and the seconds.
fn turn(threads: &mut [Vec<Box<dyn Stream>>], batch: &Batch) -> (f64, f64) {
    let start = Instant::now();
    let work = |streams: &mut Vec<Box<dyn Stream>>| {
        let mut outputs = Outputs::default();
        let mut positions = 0;
        while positions == 0 || start.elapsed() < TURN {
            streams
                .iter_mut()
                .for_each(|stream| stream.submit(batch).unwrap());
            streams
                .iter_mut()
                .for_each(|stream| stream.collect(batch, &mut outputs).unwrap());
            positions += streams.len() * batch.len();
        }
        positions
    };
    let positions: usize = parallel_map(threads, work).into_iter().sum();
    (positions as f64, start.elapsed().as_secs_f64())
}

#[test]
#[ignore = "a benchmark"]
fn what_the_checks_cost() {
    let Some(device) = device() else { return };
    let config = BackendConfig::default();
    let is_gpu = device.is_gpu;
    let network = Weights::bundled(Bundled::Small).unwrap().network;
    let backend =
        CheckedBackend::new(&config.pool(vec![device]), network.clone(), &mut Vec::new()).unwrap();
    let replicas = backend.replicas();
    let hints = backend.hints();
    let checks = || lock(&replicas.all[0].timer).checks;
    let mut sides = [&*replicas.all[0].backend, &backend].map(|backend| {
        let streams = |_| {
            (0..hints.streams)
                .map(|_| backend.stream().unwrap())
                .collect()
        };
        (0..config.threads_on(is_gpu))
            .map(streams)
            .collect::<Vec<Vec<_>>>()
    });
    println!("{}", backend.describe());
    for size in [hints.batch.div_ceil(8), hints.batch] {
        let batch = sample_batch(network.format, size);
        // A stream's first batch allocates.
        sides.iter_mut().for_each(|side| _ = turn(side, &batch));
        let earlier_checks = checks();
        let mut checked = (0.0, 0.0);
        let mut costs = Vec::new();
        for round in 0..ROUNDS {
            let mut turns = [(0.0, 0.0); 2];
            for side in [round % 2, 1 - round % 2] {
                turns[side] = turn(&mut sides[side], &batch);
            }
            checked = (checked.0 + turns[1].0, checked.1 + turns[1].1);
            let rates = turns.map(|(positions, seconds)| positions / seconds);
            costs.push(100.0 * (rates[0] / rates[1]).ln());
        }
        let mean = costs.iter().sum::<f64>() / ROUNDS as f64;
        let squares: f64 = costs.iter().map(|cost| (cost - mean).powi(2)).sum();
        println!(
            "batch {size}: {:.0} evaluations/s; time {mean:+.1}% ± {:.1}; slots at most {:.3}%",
            checked.0 / checked.1,
            (squares / (ROUNDS * (ROUNDS - 1)) as f64).sqrt(),
            // A check takes one slot or two.
            100.0 * (2 * (checks() - earlier_checks)) as f64 / checked.0,
        );
    }
    assert_eq!(backend.health().faults, 0);
}
