//! How the learning rate and the weight average change over a run.

use crate::net::Network;

const WARM_UP_STEPS: f64 = 200.0;
/// A short run warms up over this share of itself.
const WARM_UP_SHARE: f64 = 0.1;
/// The EMA reaches back over this share of the steps so far, up to a limit.
const AVERAGED_SHARE: f32 = 0.05;
const MAX_AVERAGED_STEPS: f32 = 200.0;

/// The peak rate for a network that has learnt something already, which a higher one would undo.
pub const FINE_TUNING_RATE: f32 = 0.002;

/// A warm-up, a stretch at the peak, and a straight fall to zero.
#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    pub peak: f32,
    /// The share of the run after which the rate falls.
    pub hold: f64,
}

impl Schedule {
    /// The learning rate after `steps`, with `progress` going from 0 to 1.
    pub fn learning_rate(&self, steps: u64, progress: f64) -> f32 {
        let warm_up = ((steps + 1) as f64 / WARM_UP_STEPS).max(progress / WARM_UP_SHARE);
        let left = (1.0 - progress) / (1.0 - self.hold);
        self.peak * (warm_up.min(1.0) * left.clamp(0.0, 1.0)) as f32
    }
}

/// The share of the newest weights in the exponential moving average (EMA).
pub fn ema_weight(steps: u64) -> f32 {
    (steps as f32 * AVERAGED_SHARE)
        .clamp(1.0, MAX_AVERAGED_STEPS)
        .recip()
}

/// False for a new network, whose layers all pass their input on unchanged.
pub fn is_trained(network: &Network) -> bool {
    network.named_tensors().iter().any(|tensor| {
        let ends_branch = [".conv2.weight", ".contract.weight"].map(|it| tensor.name.ends_with(it));
        ends_branch.contains(&true) && tensor.values.iter().any(|&weight| weight != 0.0)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_warm_up_scales_with_the_run_and_the_rate_ends_at_zero() {
        let schedule = Schedule {
            peak: 1.0,
            hold: 0.5,
        };
        let rate = |step: u64, steps: u64| schedule.learning_rate(step, step as f64 / steps as f64);
        assert_eq!([rate(99, 100_000), rate(199, 100_000)], [0.5, 1.0]);
        assert_eq!(
            [rate(5, 100), rate(10, 100), rate(50, 100)],
            [0.5, 1.0, 1.0]
        );
        assert_eq!(
            [rate(75, 100), rate(100, 100), rate(101, 100)],
            [0.5, 0.0, 0.0]
        );
    }
}
