//! What ends a search.

use std::time::Duration;

use shakmaty::Move;

use super::Clock;

/// The first limit to be reached ends the search. With none, the options give a number of visits.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Limits {
    pub clock: Option<Clock>,
    pub move_time: Option<Duration>,
    pub nodes: Option<u64>,
    pub depth: Option<u32>,
    /// Until a mate in this many moves is found or ruled out.
    pub mate: Option<u32>,
    /// No answer comes until the search is stopped.
    pub infinite: bool,
    /// As `infinite`, until a ponder hit starts the clock.
    pub ponder: bool,
    /// The legal moves to choose from; empty for all.
    pub moves: Vec<Move>,
}

impl Limits {
    /// Longer times are cut to this, which keeps all sums of them far from overflow.
    pub const LONGEST_TIME: Duration = Duration::from_secs(365 * 24 * 3600);

    pub fn is_bare(&self) -> bool {
        self.clock.is_none()
            && self.move_time.is_none()
            && self.nodes.is_none()
            && self.depth.is_none()
            && self.mate.is_none()
            && !self.infinite
            && !self.ponder
    }
}

/// Each depth takes this many times the visits of the last. The depths of 20 to 24 that GUIs ask
/// for by default then take a laptop from a few seconds to half a minute.
const VISITS_PER_DEPTH: f64 = 1.65;

/// The depth to report, which grows with the logarithm of the visits. A tree's true depth would not
/// do as a limit, because it can fall, or stay put for ever.
pub fn depth_at(visits: u64) -> u32 {
    let is_reached = |&depth: &u32| visits_for(depth) <= visits.min(u64::MAX - 1);
    (2..).take_while(is_reached).last().unwrap_or(1)
}

/// The fewest visits that reach a depth.
pub fn visits_for(depth: u32) -> u64 {
    VISITS_PER_DEPTH
        .powf(depth.saturating_sub(1).into())
        .round() as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_depth_is_reached_at_its_visits_and_no_sooner() {
        for depth in 2..=64 {
            assert_eq!(depth_at(visits_for(depth)), depth);
            assert_eq!(depth_at(visits_for(depth) - 1), depth - 1);
        }
        assert_eq!((visits_for(0), visits_for(u32::MAX)), (1, u64::MAX));
        assert_eq!([20, 24].map(|depth| visits_for(depth) / 1000), [13, 100]);
    }
}
