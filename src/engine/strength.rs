//! Play at a chosen rating, by fewer visits and a more random choice of move.

use std::ops::RangeInclusive;

/// A rating, with the visits and the temperature that `benches/ratings.py` found to give it.
const CALIBRATION: [(u32, u64, f32); 9] = [
    (520, 1, 1.68),
    (740, 1, 1.28),
    (1050, 1, 0.93),
    (1330, 1, 0.66),
    (1730, 1, 0.42),
    (2010, 1, 0.2),
    (2340, 12, 0.2),
    (2510, 40, 0.2),
    (2710, 125, 0.2),
];

/// Users have stored settings from this range, so it must never shrink, whatever the calibration.
pub const RATINGS: RangeInclusive<u32> = 520..=2710;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Handicap {
    pub visits: u64,
    pub temperature: f32,
}

impl Handicap {
    /// `rating` is within [`RATINGS`].
    pub fn at(rating: u32) -> Handicap {
        let above = CALIBRATION.partition_point(|point| point.0 < rating);
        let above = above.clamp(1, CALIBRATION.len() - 1);
        let (low, high) = (CALIBRATION[above - 1], CALIBRATION[above]);
        let share = (rating as f32 - low.0 as f32) / (high.0 - low.0) as f32;
        // Strength follows the logarithm of both.
        let between = |low: f32, high: f32| low * (high / low).powf(share);
        Handicap {
            visits: between(low.1 as f32, high.1 as f32).round() as u64,
            temperature: between(low.2, high.2),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_higher_rating_never_searches_less_or_chooses_worse() {
        let all: Vec<_> = RATINGS.map(Handicap::at).collect();
        assert!(all.is_sorted_by(|a, b| {
            a.visits <= b.visits && a.temperature + 1e-6 >= b.temperature
        }));
        for (rating, visits, _) in CALIBRATION {
            assert_eq!(Handicap::at(rating).visits, visits);
        }
        assert!(all[0].temperature > all[1].temperature);
    }
}
