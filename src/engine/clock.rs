//! How much of the clock a move gets.

use std::cmp::Ordering;
use std::num::NonZeroU32;
use std::time::Duration;

use super::GRACE;
use crate::search::{Summary, is_settled};

/// The time left is spread over this many moves. Settled choices end early, so the clock falls more
/// slowly than this suggests.
const HORIZON: u32 = 24;
/// Without an increment to live on, the clock has to last.
const SUDDEN_DEATH_HORIZON: u32 = 35;
/// The same, when the next time control is further off.
const LONGEST_HORIZON: u32 = 50;
/// A hard choice gets up to this many times the usual, but no more than a quarter of the clock.
const STRETCH: f64 = 3.4;
/// A position whose values have this standard deviation gets the usual time.
const USUAL_DEVIATION: f32 = 0.13;

/// A move may wait this long for its first evaluation whatever the overhead, since a clock below a
/// generous one would otherwise get only guesses. Of the clock's last such span it spends only what
/// the increment gives back.
const SHORT_WAIT: Duration = Duration::from_millis(20);
/// That wait takes at most one part in this many of the rest.
const SHORT_WAIT_SHARE: u32 = 16;
/// lichess-bot reports this whenever under 2 s are left. Were it true, no move would be in time.
const PLACEHOLDER_CLOCK: Duration = Duration::from_millis(1);

/// The clock of the side to move.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Clock {
    pub remaining: Duration,
    pub increment: Duration,
    pub moves_to_go: Option<NonZeroU32>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TimeBudget {
    /// The time for a choice that is neither easy nor hard.
    pub usual: Duration,
    /// When to move, however hard the choice.
    pub target: Duration,
    /// When to move even if the network has not answered once.
    pub limit: Duration,
}

impl TimeBudget {
    /// Exactly `time`, with up to `grace` for the first evaluation.
    pub fn fixed(time: Duration, grace: Duration) -> TimeBudget {
        TimeBudget {
            usual: time,
            target: time,
            limit: time.max(grace),
        }
    }
}

impl Clock {
    /// `overhead` is the most that a move may lose on its way; `pace` scales the time spent.
    pub fn budget(&self, overhead: Duration, pace: f64) -> TimeBudget {
        // The increment comes only after the move, so it is never part of what can be spent now.
        let usable = self.remaining.saturating_sub(overhead);
        // Later moves will not all meet the worst delay.
        let delay = overhead / 2;
        let moves = match self.moves_to_go {
            Some(moves) => moves.get().min(LONGEST_HORIZON),
            None if self.increment.is_zero() || self.increment < delay => SUDDEN_DEATH_HORIZON,
            None => HORIZON,
        };
        let total = (usable + self.increment * (moves - 1)).saturating_sub(delay * (moves - 1));
        let most = usable.mul_f64(if moves == 1 { 0.85 } else { 0.5 });
        let share = total.as_secs_f64() / f64::from(moves) * pace;
        let spare = self.remaining.saturating_sub(SHORT_WAIT) / SHORT_WAIT_SHARE;
        let wait = match self.remaining <= PLACEHOLDER_CLOCK {
            true => GRACE,
            false => (spare.max(self.increment.min(self.remaining / 2))).min(SHORT_WAIT),
        };
        let usual = Duration::from_secs_f64(share.min(most.as_secs_f64()));
        TimeBudget {
            usual,
            target: usual.mul_f64(STRETCH).min(usable / 4).max(usual),
            limit: most.max(wait),
        }
    }
}

/// The multiple of the usual time that a choice deserves. `first_q` is what the search made of the
/// position at its start.
pub fn difficulty(summary: &Summary, first_q: f32) -> f64 {
    let best = &summary.moves[0];
    let wins = best.proven.is_some_and(Ordering::is_gt);
    if wins || summary.moves.iter().all(|line| line.proven.is_some()) {
        // What is left to find is a quicker win, or a better try.
        return 0.25;
    }
    let best_share = best.visits as f32 / summary.visits as f32;
    let scattered_visits = (1.47 - 0.65 * best_share).clamp(0.88, 1.33);
    let sharp_position = (summary.deviation / USUAL_DEVIATION)
        .clamp(0.25, 2.8)
        .powf(0.75);
    let falling_eval = 1.0 + (6.5 * (first_q - best.values.q)).clamp(0.0, 0.8);
    f64::from(scattered_visits * sharp_position * falling_eval)
}

/// lc0's smart pruning: whether the best move keeps the most visits for the time `left`, at the
/// rate that the search has shown in the time `spent`. A move that trails is taken to get at most
/// one in `factor` of the visits to come.
pub fn can_stop_early(summary: &Summary, spent: Duration, left: Duration, factor: f32) -> bool {
    // The first moments say little about the rate, and a reused tree deserves a second look.
    let rate_is_known = summary.new_visits >= 32 && spent * 8 >= left;
    let to_come = summary.new_visits as f64 * left.div_duration_f64(spent);
    rate_is_known && is_settled(&summary.moves, to_come / f64::from(factor), 1.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    const OVERHEAD: Duration = Duration::from_millis(20);

    fn clock(remaining: u64, increment: u64, moves_to_go: u32) -> Clock {
        Clock {
            remaining: Duration::from_millis(remaining),
            increment: Duration::from_millis(increment),
            moves_to_go: NonZeroU32::new(moves_to_go),
        }
    }

    /// Plays 300 moves that each `spend` part of a budget and lose `lag`; returns the time searched.
    fn play(start: Clock, lag: Duration, spend: fn(TimeBudget) -> Duration) -> Duration {
        let mut clock = start;
        let mut searched = Duration::ZERO;
        for _ in 0..300 {
            let target = spend(clock.budget(OVERHEAD, 1.0));
            assert!(target + lag < clock.remaining, "{start:?} flags");
            searched += target;
            clock.remaining = clock.remaining - target - lag + clock.increment;
            if let Some(moves) = clock.moves_to_go {
                clock.moves_to_go = NonZeroU32::new(moves.get() - 1).or_else(|| {
                    clock.remaining += start.remaining;
                    start.moves_to_go
                });
            }
        }
        searched
    }

    #[test]
    fn long_games_use_their_time_and_never_flag() {
        let millis = Duration::from_millis;
        for spend in [|b: TimeBudget| b.usual, |b: TimeBudget| b.target] {
            assert!(play(clock(12_000, 200, 0), OVERHEAD, spend) > millis(60_000));
            assert!(play(clock(1_000, 10, 0), millis(5), spend) > millis(2_000));
            assert!(play(clock(10_000, 0, 0), millis(1), spend) > millis(9_000));
            assert!(play(clock(2_000, 0, 40), millis(10), spend) > millis(9_000));
        }
    }

    #[test]
    fn the_last_move_before_the_control_gets_most_of_the_clock() {
        let budget = clock(1_000, 0, 1).budget(OVERHEAD, 1.0);
        assert!(
            (700..900).contains(&budget.target.as_millis()),
            "{budget:?}"
        );
    }

    #[test]
    fn no_pace_spends_an_increment_before_it_comes() {
        for pace in [0.01, 1.0, 2e7] {
            let budget = clock(100, 5_000, 0).budget(OVERHEAD, pace);
            assert!(budget.target <= budget.limit && budget.limit.as_millis() <= 40);
        }
        assert_eq!(clock(0, 20, 0).budget(OVERHEAD, 1.0).target, Duration::ZERO);
    }

    #[test]
    fn a_clock_below_the_overhead_still_waits_for_one_evaluation() {
        let budget = |remaining| clock(remaining, 0, 0).budget(Duration::from_secs(2), 1.0);
        assert_eq!(budget(1_500).target, Duration::ZERO);
        assert_eq!(budget(1_500).limit.as_millis(), 20);
        assert_eq!(budget(100).limit.as_millis(), 5);
        assert_eq!(budget(20).limit, Duration::ZERO);
        assert_eq!(
            clock(10, 2_000, 0).budget(OVERHEAD, 1.0).limit.as_millis(),
            5
        );
        assert_eq!((budget(1).target, budget(1).limit), (Duration::ZERO, GRACE));
    }
}
