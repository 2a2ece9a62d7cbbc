//! How long a pipeline takes, which bounds its launches and the wait for them.

use std::env;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

/// The most that a pass over one slice of a batch should take. Windows resets a GPU that does not
/// yield for 2 s, and this leaves room for a GPU that is throttled or shared.
pub const LONGEST_PASS: Duration = Duration::from_millis(200);

/// A batch counts as lost after this long, and this many times what it should take.
const GRACE: Duration = Duration::from_secs(10);
const SLOWDOWN: u32 = 20;

const TIMEOUT: Duration = Duration::from_secs(60);

/// How long a driver may take over a step whose length is unknown, such as a build.
pub fn driver_timeout() -> Duration {
    let seconds = env::var("OUZEL_DRIVER_TIMEOUT").ok();
    let seconds = seconds.and_then(|text| text.trim().parse().ok());
    let timeout = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    timeout.filter(|time| !time.is_zero()).unwrap_or(TIMEOUT)
}

/// How long to wait for work that should take `expected`.
pub fn timeout(expected: Duration) -> Duration {
    GRACE + expected.saturating_mul(SLOWDOWN)
}

/// The fewest nanoseconds that a board or a work-group has taken; 0 before the first batch.
/// Queueing and compiling only ever add to a batch's time, so the least is the truest.
#[derive(Default)]
pub struct TimeEstimate(AtomicU64);

impl TimeEstimate {
    pub fn record(&self, boards: usize, time: Duration) {
        let pace = (time.as_nanos() as u64 / boards as u64).max(1);
        let improved = |known| (known == 0 || pace < known).then_some(pace);
        let _ = self
            .0
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, improved);
    }

    fn known(&self) -> Option<u64> {
        Some(self.0.load(Ordering::Relaxed)).filter(|&pace| pace > 0)
    }

    /// The most boards for one pass. The first batch is not limited, so it should be one board.
    pub fn slice(&self) -> usize {
        self.known().map_or(usize::MAX, |pace| {
            1 << (LONGEST_PASS.as_nanos() as u64 / pace).max(1).ilog2()
        })
    }

    /// What `boards` should take, once that is known.
    pub fn time(&self, boards: usize) -> Option<Duration> {
        let pace = self.known()?;
        Some(Duration::from_nanos(pace.saturating_mul(boards as u64)))
    }

    /// How long to wait for a batch when the device has `boards` to do.
    pub fn timeout(&self, boards: usize) -> Duration {
        self.time(boards).map_or_else(driver_timeout, timeout)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slices_follow_the_fastest_batch() {
        let (pace, milliseconds) = (TimeEstimate::default(), Duration::from_millis);
        for (boards, time, slice) in [(1, 900, 1), (1, 30, 4), (64, 640, 16), (1, 5000, 16)] {
            pace.record(boards, milliseconds(time));
            assert_eq!(pace.slice(), slice);
        }
        assert_eq!(pace.timeout(100), GRACE + milliseconds(20_000));
    }
}
