//! The search in progress, as the engine sees it: when it reports, when it ends and what it answers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rand::Rng;
use shakmaty::{Move, Position};

use super::clock::{self, TimeBudget};
use super::context::{SearchTask, StopGuard};
use super::guess::guess;
use super::limits::{self, Limits};
use super::{BestMove, EngineEvent, GRACE, GoRequest, Options, SearchInfo};
use crate::chess::{Game, Tablebases};
use crate::search::{Query, SearchParams, Summary, lone_king};

/// Reports come when the best move or the depth changes, but within these gaps.
const SHORTEST_GAP: Duration = Duration::from_millis(50);
const LONGEST_GAP: Duration = Duration::from_millis(750);
/// A search moves to a device only if it has at least this long there.
const RESTART_TIME: Duration = Duration::from_secs(1);
/// What a limited strength gets against a lone king, so that won games end.
const MATING_VISITS: u64 = 400;

enum Phase {
    /// For a network to load, or for the last search to let go of it.
    Waiting,
    Running {
        since: Instant,
        _stop: StopGuard,
    },
    /// While the tree is saved or loaded.
    Paused,
    /// There is nothing more to find out.
    Finished,
}

#[derive(Clone, Copy)]
struct Deadlines {
    /// When to stop waiting for the wanted device, and take the CPU.
    fallback: Instant,
    /// When half the time is gone, or all but `RESTART_TIME`.
    last_restart: Instant,
    target: Instant,
    limit: Instant,
}

impl Deadlines {
    fn new(budget: TimeBudget, now: Instant) -> Deadlines {
        Deadlines {
            fallback: now + budget.usual / 4,
            last_restart: now + (budget.usual / 2).min(budget.usual.saturating_sub(RESTART_TIME)),
            target: now + budget.target,
            limit: now + budget.limit,
        }
    }

    fn earliest(self, other: Deadlines) -> Deadlines {
        Deadlines {
            fallback: self.fallback.min(other.fallback),
            last_restart: self.last_restart.min(other.last_restart),
            target: self.target.min(other.target),
            limit: self.limit.min(other.limit),
        }
    }
}

pub struct ActiveSearch {
    game: Game,
    /// The moves to choose from.
    moves: Vec<Move>,
    limits: Limits,
    options: Options,
    all_lines: bool,
    began: Instant,
    phase: Phase,
    /// Whether the answer must wait for a command.
    held: bool,
    deadlines: Option<Deadlines>,
    /// When the clock started, and the usual time for a move on it.
    on_clock: Option<(Instant, Duration)>,
    summary: Option<Summary>,
    /// The best move's value in the first summary.
    first_q: f32,
    reported: Instant,
    /// The best move and the depth in the last report.
    best_and_depth: Option<(Move, u32)>,
}

impl ActiveSearch {
    pub fn new(
        request: GoRequest,
        options: &Options,
        now: Instant,
        events: &mut Vec<EngineEvent>,
    ) -> Self {
        let GoRequest {
            game,
            limits,
            all_lines,
        } = request;
        let moves = match game.as_ref().map(Game::position) {
            None => Vec::new(),
            Some(_) if !limits.moves.is_empty() => limits.moves.clone(),
            Some(position) => position.legal_moves().to_vec(),
        };
        if let Some(game) = game.as_ref().filter(|_| moves.is_empty()) {
            let checkmate = game.position().is_check();
            events.push(EngineEvent::GameOver { checkmate });
        }
        let mut search = ActiveSearch {
            game: game.unwrap_or_default().played_on(),
            phase: if moves.is_empty() {
                Phase::Finished
            } else {
                Phase::Waiting
            },
            moves,
            held: limits.infinite || limits.ponder,
            limits,
            options: options.clone(),
            all_lines,
            began: now,
            deadlines: None,
            on_clock: None,
            summary: None,
            first_q: 0.0,
            reported: now,
            best_and_depth: None,
        };
        if !search.held {
            search.start_clock(now);
        }
        search
    }

    fn start_clock(&mut self, now: Instant) {
        if let Some(clock) = self.limits.clock {
            let budget = clock.budget(self.options.overhead(), self.options.pace());
            self.on_clock = Some((now, budget.usual));
            self.allow(budget, now);
        }
        if let Some(time) = self.limits.move_time {
            self.allow(TimeBudget::fixed(time, GRACE), now);
        }
    }

    /// Moves the deadlines forward, never back.
    fn allow(&mut self, budget: TimeBudget, now: Instant) {
        let new = Deadlines::new(budget, now);
        self.deadlines = Some(self.deadlines.map_or(new, |old| old.earliest(new)));
    }

    pub fn ponder_hit(&mut self, now: Instant) {
        if self.held && self.limits.ponder && !self.limits.infinite {
            self.held = false;
            self.limits.ponder = false;
            if self.limits.is_bare() {
                self.stop(now);
            }
            self.start_clock(now);
        }
    }

    pub fn stop(&mut self, now: Instant) {
        self.held = false;
        self.allow(TimeBudget::fixed(Duration::ZERO, GRACE), now);
    }

    pub fn is_waiting(&self) -> bool {
        matches!(self.phase, Phase::Waiting | Phase::Paused)
    }

    pub fn is_timed(&self) -> bool {
        self.deadlines.is_some() || self.limits.clock.is_some() || self.limits.move_time.is_some()
    }

    /// Has a running search let go of its context for a while.
    pub fn pause(&mut self) {
        if self.is_running() {
            self.phase = Phase::Paused;
        }
    }

    pub fn is_running(&self) -> bool {
        matches!(self.phase, Phase::Running { .. })
    }

    /// Whether there is time to start again on a better device.
    pub fn can_restart(&self, now: Instant) -> bool {
        self.deadlines.is_none_or(|at| now < at.last_restart)
    }

    pub fn is_short_of_time(&self, now: Instant) -> bool {
        self.deadlines.is_some_and(|at| now >= at.fallback)
    }

    fn params(&self) -> SearchParams {
        let own_side = (!self.limits.infinite).then(|| self.game.position().turn());
        self.options.params_for(own_side)
    }

    /// What the user is shown of a summary.
    fn info(&self, mut summary: Option<Summary>, now: Instant) -> SearchInfo {
        if let Some(summary) = &mut summary {
            self.options
                .contempt
                .present(summary, self.params().contempt, self.game.position());
        }
        SearchInfo {
            elapsed: now - self.began,
            summary,
        }
    }

    pub fn task(
        &self,
        new_game: bool,
        seed: u64,
        tables: Option<Arc<Tablebases>>,
        now: Instant,
    ) -> SearchTask {
        let nodes = self.limits.nodes.unwrap_or(u64::MAX).max(1);
        let (visits, playouts) = match self.options.lczero.nodes_are_playouts {
            _ if self.limits.is_bare() => self.options.bare_limits(),
            true => (u64::MAX, nodes),
            false => (nodes, u64::MAX),
        };
        let options = &self.options;
        let handicap = options.handicap();
        let caps = [
            self.limits.depth.map(limits::visits_for),
            options.nodes_limit(),
            handicap.map(|handicap| match self.is_mating_a_lone_king() {
                true => MATING_VISITS,
                false => handicap.visits,
            }),
        ];
        // Any move may be drawn at random, and it needs its line.
        let all_lines = self.all_lines || self.temperature() > 0.0;
        let timeout = self
            .deadlines
            .map(|at| at.fallback.saturating_duration_since(now));
        let visits = caps.into_iter().flatten().fold(visits, u64::min);
        SearchTask {
            game: self.game.clone(),
            query: Query {
                new_visits: playouts,
                mate: self.limits.mate,
                root_moves: self.moves.clone(),
                // Nibbler asks for 500 lines to see the statistics of one unbiased search.
                multi_pv: if options.move_stats { 1 } else { options.lines },
                reuse_tree: (!new_game || options.tree_file.is_some()) && handicap.is_none(),
                keep_all_trees: options.tree_file.is_some(),
                tablebases: tables.filter(|_| handicap.is_none()),
                probe_timeout: Some(timeout.unwrap_or(Duration::MAX)),
                ..Query::new(self.params(), visits)
            },
            noise: options.root_noise(),
            seed,
            new_game,
            resumes: matches!(self.phase, Phase::Paused),
            lines: if all_lines {
                self.moves.len()
            } else {
                options.lines
            },
        }
    }

    pub fn started(&mut self, stop_guard: StopGuard, now: Instant) {
        self.phase = Phase::Running {
            since: now,
            _stop: stop_guard,
        };
    }

    /// Forgets what a failed device said, and waits for another.
    pub fn restart(&mut self) {
        self.phase = Phase::Waiting;
        self.summary = None;
    }

    pub fn update(&mut self, summary: Summary) {
        if summary.visits > 0 && !summary.moves.is_empty() {
            if self.summary.is_none() {
                self.first_q = summary.moves[0].values.q;
            }
            self.summary = Some(summary);
        }
    }

    #[cfg(test)]
    pub fn visits(&self) -> u64 {
        self.summary.as_ref().map_or(0, |summary| summary.visits)
    }

    pub fn finish(&mut self) {
        self.phase = Phase::Finished;
    }

    /// Has the answer be no move at all.
    pub fn refuse(&mut self) {
        self.moves.clear();
        self.phase = Phase::Finished;
        self.summary = None;
    }

    pub fn until_deadline(&self, now: Instant) -> Option<Duration> {
        let at = self.deadlines?;
        let next = [at.fallback, at.target, at.limit]
            .into_iter()
            .find(|&at| at > now)?;
        Some(next - now)
    }

    pub fn is_due(&self, now: Instant) -> bool {
        match (&self.phase, &self.summary) {
            _ if self.held => false,
            (Phase::Finished, _) => true,
            (Phase::Running { since, .. }, Some(summary)) => {
                self.has_enough(summary, now - *since, now)
            }
            (Phase::Paused, Some(_)) => self.deadlines.is_some_and(|at| now >= at.target),
            _ => self.deadlines.is_some_and(|at| now >= at.limit),
        }
    }

    fn has_enough(&self, summary: &Summary, spent: Duration, now: Instant) -> bool {
        let best = &summary.moves[0];
        let mate = best.mate.and_then(|moves| u32::try_from(moves).ok());
        if self.deadlines.is_some_and(|at| now >= at.target) {
            return true;
        }
        if let Some(moves) = self.limits.mate {
            return summary.decides_mate_within(moves);
        }
        // Only time saved on a clock is of use later.
        let (Some((start, usual)), Some(at)) = (self.on_clock, self.deadlines) else {
            return mate.is_some() && self.limits.depth.is_some();
        };
        if summary.moves.len() == 1 {
            return true;
        }
        let end = start + usual.mul_f64(clock::difficulty(summary, self.first_q));
        let left = end.min(at.target).saturating_duration_since(now);
        let is_settled = clock::can_stop_early(summary, spent, left, self.options.pruning_factor);
        left.is_zero() || mate == Some(1) || is_settled && !self.options.lczero.randomize
    }

    /// A report, if it is time for one.
    pub fn progress(&mut self, now: Instant) -> Option<SearchInfo> {
        let summary = self.summary.as_ref();
        let best_and_depth = summary.map(|s| (s.moves[0].mv, limits::depth_at(s.visits)));
        let gap = if best_and_depth == self.best_and_depth {
            LONGEST_GAP
        } else {
            SHORTEST_GAP
        };
        if now < self.reported + gap || self.moves.is_empty() {
            return None;
        }
        self.reported = now;
        self.best_and_depth = best_and_depth;
        Some(self.info(self.summary.clone(), now))
    }

    fn ply(&self) -> u32 {
        let position = self.game.position();
        2 * (position.fullmoves().get() - 1) + u32::from(position.turn().is_black())
    }

    fn is_mating_a_lone_king(&self) -> bool {
        lone_king::winner(self.game.position()).is_some()
    }

    fn temperature(&self) -> f32 {
        // The search flattens the priors there, so a random choice would be a blind one.
        if self.is_mating_a_lone_king() {
            return 0.0;
        }
        self.options.temperature_at(self.ply())
    }

    pub fn answer(
        mut self,
        now: Instant,
        rng: &mut impl Rng,
        events: &mut Vec<EngineEvent>,
    ) -> BestMove {
        let mut summary = self.summary.take();
        let (best, ponder) = match &mut summary {
            Some(summary) => {
                let drawn = self
                    .options
                    .temperature
                    .draw(summary, self.temperature(), rng);
                summary.moves.sort_by_key(|line| line.mv != drawn);
                let line = &summary.moves[0];
                if self.options.lczero.resigns(line.values.q, self.ply()) {
                    events.push(EngineEvent::Status("resigning".into()));
                    (None, None)
                } else {
                    (Some(line.mv), line.pv.get(1).copied())
                }
            }
            None => {
                let guess = guess(self.game.position(), &self.moves);
                let warning = "the network has not answered, so this move is a guess";
                events.extend(guess.map(|_| EngineEvent::Warning(warning.into())));
                events.extend(guess.map(EngineEvent::Guessed));
                (guess.map(|guess| guess.mv), None)
            }
        };
        BestMove {
            report: self.info(summary, now),
            best,
            ponder,
        }
    }
}
