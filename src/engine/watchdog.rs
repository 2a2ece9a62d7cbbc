//! The watchdog on the device: when to fall back to the CPU, and when there is idle time to tune.

use std::time::{Duration, Instant};

use super::{EngineCommand, READY_WITHIN};

/// A device that has been silent for this long is not waited for by a search that is short of time.
const OVERDUE: Duration = Duration::from_millis(250);
/// Or by any search. The backend gives up on a batch sooner, unless the driver holds its thread.
const HUNG: Duration = Duration::from_secs(15);
/// Tuning begins when the engine has been left alone for this long.
const QUIET: Duration = Duration::from_secs(3);
/// In a game it takes this much more, since the opponent may be thinking on the same machine.
const GAME_QUIET: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Watchdog {
    /// When the wanted context was last asked for in vain, began a search or added visits.
    heard: Option<Instant>,
    /// The new visits of the running search.
    visits: u64,
    has_grown: bool,
    pub is_on_fallback: bool,
    /// Until then a clock may be running.
    busy_until: Option<Instant>,
    /// How long the opponent may think after the current search.
    reply_time: Duration,
}

impl Watchdog {
    pub fn command(&mut self, command: &EngineCommand, now: Instant) {
        match command {
            EngineCommand::Go(request) => {
                let limits = &request.limits;
                let clock = limits.clock.map(|clock| clock.remaining.saturating_mul(2));
                let time = clock.or(limits.move_time.map(|time| time.saturating_mul(2)));
                self.reply_time = time.map_or(Duration::ZERO, |time| time.max(GAME_QUIET));
            }
            EngineCommand::NewGame => {
                self.busy_until = None;
                self.stay_busy(now, GAME_QUIET);
            }
            EngineCommand::Configure(_) => {
                // The wait for a new context begins with the next search.
                self.heard = None;
                self.stay_busy(now, Duration::ZERO);
            }
            // Some GUIs ask this all the time.
            EngineCommand::IsReady if self.busy_until.is_some() => {}
            _ => self.stay_busy(now, Duration::ZERO),
        }
    }

    fn stay_busy(&mut self, now: Instant, time: Duration) {
        const FOR_EVER: Duration = Duration::from_secs(1 << 24);
        let until = now + time.min(FOR_EVER) + QUIET;
        self.busy_until = self.busy_until.max(Some(until));
    }

    /// Call it for as long as there is a search.
    pub fn searching(&mut self, now: Instant) {
        self.stay_busy(now, self.reply_time);
        if std::mem::take(&mut self.has_grown) && !self.is_on_fallback || self.heard.is_none() {
            self.heard = Some(now);
        }
    }

    pub fn until_idle(&self, now: Instant) -> Duration {
        self.busy_until
            .map_or(Duration::ZERO, |at| at.saturating_duration_since(now))
    }

    pub fn started(&mut self, is_on_fallback: bool, now: Instant) {
        self.is_on_fallback = is_on_fallback;
        self.visits = 0;
        if !is_on_fallback {
            self.heard = Some(now);
        }
    }

    pub fn progress(&mut self, new_visits: u64) {
        self.has_grown |= new_visits > self.visits;
        self.visits = new_visits;
    }

    fn silence(&self, now: Instant) -> Duration {
        self.heard
            .map_or(Duration::ZERO, |at| now.saturating_duration_since(at))
    }

    /// Whether a search that runs on the device should leave it.
    pub fn is_stalled(&self, is_short_of_time: bool, now: Instant) -> bool {
        let has_nothing = is_short_of_time && self.visits == 0;
        self.silence(now) >= if has_nothing { OVERDUE } else { HUNG }
    }

    /// Whether a search that has no context should get the CPU.
    pub fn has_waited_enough(
        &self,
        is_short_of_time: bool,
        is_loading: bool,
        now: Instant,
    ) -> bool {
        self.silence(now)
            >= match (is_short_of_time, is_loading) {
                (true, true) => Duration::ZERO,
                (true, false) => OVERDUE,
                (false, _) => READY_WITHIN,
            }
    }
}
