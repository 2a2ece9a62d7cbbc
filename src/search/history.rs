//! The history heuristic: a move that did well in nearby positions is tried sooner in the next.
//!
//! A network overlooks the same tactic in many similar positions. So the search keeps, for each
//! side and pair of squares, a moving average of how much better the move turned out than its
//! position, and shifts the priors of untried moves by it. The memory is short, which makes it
//! local to the branch being searched, as alpha-beta's killer moves are.

use shakmaty::Color;

use crate::eval::Candidate;

/// The weight of the newest result in a move's average.
const RATE: f32 = 0.07;
/// Results count up to this much, so that one blunder does not settle the average.
const MAX_RESULT: f32 = 0.3;
/// How much a bad average counts beside a good one, when a node's moves are first ordered.
const PENALTY_SHARE: f32 = 0.3;
/// How much a good average counts each later time. A bad one no longer does, or a long search would
/// lower a prior again and again without ever trying the move.
const LATER_SHARE: f32 = 0.6;

/// One thread's averages. Threads that shared them would contend for every entry.
#[derive(Default)]
#[repr(align(128))]
pub struct MoveHistory {
    /// Empty until something is learnt, since self-play has thousands of trees and no use for it.
    averages: Vec<[f32; Candidate::CODES]>,
}

impl MoveHistory {
    pub fn clear(&mut self) {
        self.averages.clear();
    }

    /// Notes that a move by `side` is worth `result` more than its position.
    #[inline(always)]
    pub fn update(&mut self, side: Color, candidate: Candidate, result: f32) {
        if self.averages.is_empty() {
            self.allocate();
        }
        let average = &mut self.averages[side as usize][candidate.move_code()];
        *average += RATE * (result.clamp(-MAX_RESULT, MAX_RESULT) - *average);
    }

    #[cold]
    fn allocate(&mut self) {
        self.averages.resize(2, [0.0; Candidate::CODES]);
    }

    /// The power of 2 by which to multiply the prior of each untried move by `side`, if anything
    /// has been learnt.
    #[inline(always)]
    pub fn powers(
        &self,
        weight: f32,
        side: Color,
        is_first_time: bool,
    ) -> Option<impl Fn(Candidate) -> f32> {
        let averages = self.averages.get(side as usize)?;
        let shares = match is_first_time {
            true => [1.0, PENALTY_SHARE],
            false => [LATER_SHARE, 0.0],
        };
        let [good, bad] = shares.map(|share| share * weight);
        Some(move |candidate: Candidate| {
            let average = averages[candidate.move_code()];
            average * if average > 0.0 { good } else { bad }
        })
    }
}

/// Whether `added` visits bring a count of `before` to a new power of 2.
#[inline(always)]
pub fn doubles(before: u64, added: u32) -> bool {
    before ^ (before + u64::from(added)) > before
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_shifts_one_move_of_one_side_until_newer_ones_outweigh_it() {
        let [lucky, other] = [1, 2].map(|code| bytemuck::cast([code, 0u8, 0]));
        let mut history = MoveHistory::default();
        assert!(history.powers(1.0, Color::White, true).is_none());
        let power = |history: &MoveHistory, side, is_first_time, candidate| {
            history.powers(1.0, side, is_first_time).unwrap()(candidate)
        };

        history.update(Color::White, lucky, 2.0);
        assert_eq!(
            power(&history, Color::White, true, lucky),
            RATE * MAX_RESULT
        );
        assert_eq!(power(&history, Color::White, true, other), 0.0);
        assert_eq!(power(&history, Color::Black, true, lucky), 0.0);

        (0..100).for_each(|_| history.update(Color::White, lucky, -0.1));
        let penalty = power(&history, Color::White, true, lucky);
        assert!((penalty + 0.1 * PENALTY_SHARE).abs() < 1e-3, "{penalty}");
        assert_eq!(power(&history, Color::White, false, lucky), 0.0);
    }

    #[test]
    fn a_count_doubles_when_it_reaches_a_power_of_two() {
        for before in 0..70u64 {
            for added in 0..70 {
                let passes = (before + 1..=before + u64::from(added)).any(u64::is_power_of_two);
                assert_eq!(doubles(before, added), passes, "{before} + {added}");
            }
        }
    }
}
