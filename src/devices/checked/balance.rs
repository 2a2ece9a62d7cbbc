//! Shares batches among devices by their speed, with a weighted deficit round robin.
//!
//! The shares start from measured rates. From then on they follow the threads' waiting: a device
//! that is waited for longer than its part of the work explains has too much of it.

use std::time::Duration;

/// Batches for each device between two corrections of the shares.
const WINDOW: usize = 8;
/// The power of an imbalance that one correction makes good. More would overshoot.
const GAIN: f64 = 0.01;
/// A device with a small share is seldom timed, so each of its timings counts for more.
const RARITY_GAIN: f64 = 0.002;
const LARGEST_GAIN: f64 = 0.5;
/// Even the slowest device gets some work, or it could never show that it has become faster.
const LEAST_SHARE: f64 = 1e-4;

#[derive(Default)]
struct DeviceShare {
    share: f64,
    /// The positions that it is due, less those that it got.
    credit: f64,
    /// The positions that it got in this window.
    positions: f64,
    /// The seconds for which threads waited for them.
    waited: f64,
}

pub struct LoadBalancer {
    devices: Vec<DeviceShare>,
    batches: usize,
}

impl LoadBalancer {
    pub fn new(rates: &[f64]) -> LoadBalancer {
        let entry = |&share| DeviceShare {
            share,
            ..DeviceShare::default()
        };
        let mut balancer = LoadBalancer {
            devices: rates.iter().map(entry).collect(),
            batches: 0,
        };
        balancer.normalise();
        balancer
    }

    /// The device for the next batch.
    pub fn assign(&mut self, positions: usize) -> usize {
        for entry in &mut self.devices {
            entry.credit += entry.share * positions as f64;
        }
        let devices = self.devices.iter_mut().enumerate();
        let (device, entry) = devices
            .max_by(|(_, a), (_, b)| a.credit.total_cmp(&b.credit))
            .expect("there is a device");
        entry.credit -= positions as f64;
        device
    }

    /// Notes how long a batch has held its thread up.
    pub fn record(&mut self, device: usize, positions: usize, waited: Duration) {
        self.devices[device].positions += positions as f64;
        self.devices[device].waited += waited.as_secs_f64();
        self.batches += 1;
        if self.batches < WINDOW * self.devices.len() {
            return;
        }
        let sum = |part: fn(&DeviceShare) -> f64| self.devices.iter().map(part).sum::<f64>();
        let mean_wait = sum(|entry| entry.waited) / sum(|entry| entry.positions);
        for entry in &mut self.devices {
            if entry.positions > 0.0 && mean_wait > 0.0 {
                let excess = entry.waited / entry.positions / mean_wait;
                let gain = (GAIN + RARITY_GAIN / entry.share).min(LARGEST_GAIN);
                entry.share /= excess.max(0.5).powf(gain);
            }
            (entry.positions, entry.waited) = (0.0, 0.0);
        }
        self.batches = 0;
        self.normalise();
    }

    fn normalise(&mut self) {
        let total: f64 = self.devices.iter().map(|entry| entry.share).sum();
        for entry in &mut self.devices {
            entry.share = (entry.share / total).max(LEAST_SHARE);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    const BATCH: usize = 100;

    /// Positions a second in the second half of a run in simulated time, with threads that each
    /// collect their streams in turn.
    fn throughput(rates: &[f64], believed: &[f64], threads: usize) -> f64 {
        let (mut balancer, batches) = (LoadBalancer::new(believed), 8000);
        let mut free_at = vec![0.0f64; rates.len()];
        let mut threads = vec![(0.0f64, VecDeque::<(usize, f64)>::new()); threads];
        let mut times = Vec::new();
        for _ in 0..batches {
            let wakes = |(now, streams): &(f64, VecDeque<(usize, f64)>)| match streams.front() {
                Some(&(_, done)) if streams.len() > rates.len() => now.max(done),
                _ => *now,
            };
            let (now, streams) = threads
                .iter_mut()
                .min_by(|a, b| wakes(a).total_cmp(&wakes(b)))
                .unwrap();
            if streams.len() > rates.len() {
                let (device, done) = streams.pop_front().unwrap();
                let waited = (done - *now).max(0.0);
                balancer.record(device, BATCH, Duration::from_secs_f64(waited));
                *now += waited;
            }
            let device = balancer.assign(BATCH);
            free_at[device] = free_at[device].max(*now) + BATCH as f64 / rates[device];
            streams.push_back((device, free_at[device]));
            times.push(*now);
        }
        (batches / 2 * BATCH) as f64 / (times[batches - 1] - times[batches / 2 - 1])
    }

    #[test]
    fn devices_add_up_even_if_their_rates_were_misjudged() {
        let pools: [&[f64]; 5] = [
            &[1e3, 1e3],
            &[3e3, 1e3],
            &[1e3, 1e4],
            &[1e5, 1e3],
            &[1e3, 2e3, 3e3, 4e3],
        ];
        for rates in pools {
            let mut believed = rates.to_vec();
            believed[1] *= 2.0;
            for believed in [rates, &believed] {
                let share = throughput(rates, believed, 6) / rates.iter().sum::<f64>();
                assert!(share > 0.96, "{rates:?} as {believed:?}: {share}");
            }
        }
    }

    #[test]
    fn one_thread_keeps_two_devices_busy_and_loses_little_to_a_slow_one() {
        assert!(throughput(&[1e3, 1e3], &[1e3, 2e3], 1) > 1.8e3);
        assert!(throughput(&[1e4, 1e2], &[1e4, 1e2], 1) > 0.95e4);
    }
}
