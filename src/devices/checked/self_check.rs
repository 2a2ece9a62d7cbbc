//! Self-checks: positions with known answers, inserted into live batches now and then.

use std::time::{Duration, Instant};

use crate::backend::{Backend, BackendError, Batch, KnownAnswers, Outputs, Tolerance};
use crate::chess::mix;
use crate::encode::InputFormat;
use crate::eval::sample_batch;

/// A prime, so that the repeated positions fall differently in every tile.
const KNOWN_POSITIONS: usize = 7;
/// The CPU's time for all known answers but the first.
const BUDGET: Duration = Duration::from_millis(50);

/// A check comes this long after the last one, however slow the device.
const LONGEST_GAP: Duration = Duration::from_millis(800);
/// It comes sooner once this time and these batches have passed, and then costs under 1%.
const SHORTEST_GAP: Duration = Duration::from_millis(50);
const FEWEST_BATCHES: u64 = 256;
/// A check takes a second slot once this number of positions has passed since the last.
const POSITIONS_FOR_TWO: u64 = 200;

/// As many known answers as are cheap to get: for a large network, one.
pub fn known_answers(format: InputFormat, cpu: &dyn Backend) -> Result<KnownAnswers, BackendError> {
    let positions = sample_batch(format, KNOWN_POSITIONS);
    let start = Instant::now();
    let first = KnownAnswers::new(positions.repeated(1), cpu)?;
    match BUDGET.div_duration_f64(start.elapsed()) as usize {
        0 | 1 => Ok(first),
        count => KnownAnswers::new(positions.repeated(count.min(KNOWN_POSITIONS)), cpu),
    }
}

/// Decides which of one device's batches are checked.
#[derive(Default)]
pub struct CheckTimer {
    last: Option<Instant>,
    /// The batches since the last check.
    batches: u64,
    /// The positions in them.
    positions: u64,
    /// In all.
    pub checks: u64,
}

impl CheckTimer {
    /// Counts a batch, and returns its check if one is due.
    pub fn next(&mut self, positions: usize, now: Instant) -> Option<SelfCheck> {
        self.batches += 1;
        self.positions += positions as u64;
        let gap = match self.batches {
            FEWEST_BATCHES.. => SHORTEST_GAP,
            _ => LONGEST_GAP,
        };
        if self.last.is_some_and(|last| now < last + gap) {
            return None;
        }
        // The last slot, where a tile is ragged, is the likeliest to be wrong.
        let anywhere = mix(self.checks, 0) as usize % (positions + 1);
        let slots = if self.last.is_none() || self.positions >= POSITIONS_FOR_TWO {
            vec![anywhere, positions + 1]
        } else if self.checks.is_multiple_of(2) {
            vec![anywhere]
        } else {
            vec![positions]
        };
        let check = SelfCheck::new(slots, self.checks);
        *self = CheckTimer {
            last: Some(now),
            checks: self.checks + 1,
            ..CheckTimer::default()
        };
        Some(check)
    }

    /// A check that makes up a whole batch.
    pub fn unscheduled(&mut self) -> SelfCheck {
        self.checks += 1;
        SelfCheck::new(vec![0], self.checks)
    }
}

/// A batch with known positions among its own.
pub struct SelfCheck {
    /// In rising order.
    slots: Vec<usize>,
    /// Picks the known positions.
    number: u64,
    pub batch: Batch,
}

impl SelfCheck {
    fn new(slots: Vec<usize>, number: u64) -> SelfCheck {
        SelfCheck {
            slots,
            number,
            batch: Batch::default(),
        }
    }

    /// The known position in the `nth` of the slots.
    fn known(&self, nth: usize, known: &KnownAnswers) -> usize {
        (self.number as usize + nth) % known.positions().len()
    }

    /// Builds the batch. Only a few batches a second are copied in this way.
    pub fn fill(&mut self, live: &Batch, known: &KnownAnswers) {
        let mut inserted = 0;
        for slot in 0..live.len() + self.slots.len() {
            if self.slots.get(inserted) == Some(&slot) {
                let position = self.known(inserted, known);
                self.batch.push_from(known.positions(), position);
                inserted += 1;
            } else {
                self.batch.push_from(live, slot - inserted);
            }
        }
    }

    /// Compares the known positions' answers, and leaves in `outputs` those of the others.
    pub fn compare(
        &self,
        outputs: &mut Outputs,
        known: &KnownAnswers,
        tolerance: Tolerance,
    ) -> Result<(), String> {
        for (nth, &slot) in self.slots.iter().enumerate().rev() {
            let answer = outputs.of(&self.batch, slot);
            known.compare(self.known(nth, known), answer, tolerance)?;
            outputs.values.remove(slot);
            outputs.logits.drain(self.batch.span(slot));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn checks_come_every_second_in_varying_slots_and_cost_under_two_percent() {
        // Positions a second, and in a batch.
        for (rate, size) in [(7e6, 300), (2e5, 16), (2e4, 1), (2e3, 64), (70.0, 8)] {
            let (mut timer, start) = (CheckTimer::default(), Instant::now());
            let batches = (20.0 * rate) as usize / size;
            let (mut slots, mut last) = (Vec::new(), 0.0);
            for batch in 0..batches {
                let seconds = (batch * size) as f64 / rate;
                match timer.next(size, start + Duration::from_secs_f64(seconds)) {
                    Some(check) => (last, _) = (seconds, slots.extend(check.slots)),
                    None => assert!(batch > 0 && seconds - last < 1.0),
                }
            }
            assert!(50 * slots.len() < batches * size, "{rate}");
            assert!(slots.iter().collect::<HashSet<_>>().len() > size.min(5));
        }
    }
}
