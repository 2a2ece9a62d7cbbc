//! The match between a candidate and the best network so far, which ends each generation.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Result;

use super::plan::Plan;
use crate::backend::Backend;
use crate::chess::mix;
use crate::encode::InputFormat;
use crate::eval::Evaluator;
use crate::selfplay::Openings;
use crate::selfplay::matches::{self, MatchConfig, MatchEvent, MatchScore, Player};

/// Self-play games for each game of a gating match. Both search with the same visits.
pub const GAMES_PER_GATE_GAME: u64 = 16;
const MIN_GAMES: u64 = 32;
const MAX_GAMES: u64 = 512;
/// The last match decides what the run leaves. It has a game for this many of self-play.
const GAMES_PER_LAST_GATE_GAME: u64 = 200;
/// However little time is left.
const MIN_LAST_GAMES: u64 = 8;
const MAX_LAST_GAMES: u64 = 2048;
/// Without them, a small book would give the same games again and again.
const PLIES_AFTER_BOOK: u32 = 2;
const RESIGN_BELOW: f32 = 0.05;
/// Larger minibatches than in play, which shortens the wait for the last games.
const BATCH_GROWTH: f32 = 0.125;

/// The size of the match after a generation that has `played` games.
pub fn match_size(plan: &Plan, played: u64) -> u64 {
    let earned = (played / GAMES_PER_GATE_GAME).clamp(MIN_GAMES, MAX_GAMES);
    plan.config.learning.gate_games.unwrap_or(earned)
}

/// The size of the last match of a command that has `played` games, and has time for `affordable`.
pub fn last_match_size(plan: &Plan, played: u64, affordable: u64) -> u64 {
    let earned = (played / GAMES_PER_LAST_GATE_GAME).clamp(MIN_GAMES, MAX_LAST_GAMES);
    let least = plan.config.learning.gate_games.unwrap_or(MIN_LAST_GAMES);
    earned.min(affordable).max(least)
}

/// What a candidate's matches against the best network showed.
pub struct GateResult {
    pub score: MatchScore,
    pub promoted: bool,
    /// The Elo that the candidate is credited with over the best network.
    pub rated_gain: f64,
}

impl GateResult {
    /// `None` if the first match was cut short. That match decides the promotion, so selection bias
    /// would inflate its Elo, by hundreds over a run. A second match therefore rates a promoted
    /// candidate, with as many games as there is time for.
    fn reach(
        games: u64,
        seed: u64,
        is_favoured: bool,
        mut play: impl FnMut(u64) -> Result<MatchScore>,
    ) -> Result<Option<GateResult>> {
        let score = play(seed)?;
        if score.games() < games {
            return Ok(None);
        }
        let elo = score.elo();
        let promoted = score.wins >= score.losses || is_favoured && elo.value + elo.margin >= 0.0;
        let rating = if promoted { play(mix(seed, 1))? } else { score };
        Ok(Some(GateResult {
            score,
            promoted,
            rated_gain: if rating.games() > 0 {
                rating.elo().value
            } else {
                0.0
            },
        }))
    }
}

pub struct GatingMatch<'a> {
    pub plan: &'a Plan,
    /// The candidate, and the best network.
    pub players: [&'a Arc<dyn Backend>; 2],
    pub format: InputFormat,
    pub games: u64,
    pub visits: u32,
    pub seed: u64,
    /// Whether the candidate is the best network, trained further until the learning rate reached
    /// zero. That nearly always gains, but too little for a match to show, so only a clear loss
    /// keeps it from promotion.
    pub is_favoured: bool,
}

impl GatingMatch<'_> {
    /// `goes_on` is asked several times a second, and cuts the match short by saying no. It is told
    /// whether the promotion has been decided already.
    pub fn play(
        &self,
        mut goes_on: impl FnMut(bool) -> Result<bool>,
    ) -> Result<Option<GateResult>> {
        let mut settings = self.settings();
        let [candidate, best] = self.players.map(|backend| {
            let cache_bytes = settings.cache_bytes(backend.hints());
            Evaluator::new(backend.clone(), self.format, cache_bytes)
        });
        let players = [&candidate?, &best?];
        let stop = AtomicBool::new(false);
        let result = GateResult::reach(self.games, self.seed, self.is_favoured, |seed| {
            settings.seed = seed;
            let is_decided = seed != self.seed;
            let poll =
                |_: MatchEvent| goes_on(is_decided).map(|yes| _ = stop.fetch_or(!yes, Relaxed));
            Ok(matches::play(players, &settings, &stop, poll)?.score)
        })?;
        self.plan.setup.ensure_trusted()?;
        Ok(result)
    }

    fn settings(&self) -> MatchConfig {
        let self_play = &self.plan.self_play;
        let mut player = Player::new(self.visits);
        player.search.batch_growth = BATCH_GROWTH;
        // They would take most of the time, and are the same for both.
        player.search.solvers = false;
        MatchConfig {
            pairs: self.games.div_ceil(2),
            players: [player; 2],
            openings: Openings {
                random_plies: match self_play.openings.book.is_empty() {
                    true => MatchConfig::RANDOM_PLIES,
                    false => PLIES_AFTER_BOOK,
                },
                ..self_play.openings.clone()
            },
            max_plies: self_play.max_plies,
            resign_below: RESIGN_BELOW,
            threads: self.plan.setup.threads,
            ..MatchConfig::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn score(wins: u64, losses: u64) -> MatchScore {
        let pairs = [losses / 2, 0, 0, 0, wins / 2];
        MatchScore {
            wins,
            draws: 0,
            losses,
            pairs,
        }
    }

    fn result(first: MatchScore, second: MatchScore) -> Option<(bool, f64)> {
        let play = |seed| Ok(if seed == 7 { first } else { second });
        let result = GateResult::reach(10, 7, false, play).unwrap();
        result.map(|result| (result.promoted, result.rated_gain.round()))
    }

    #[test]
    fn a_favoured_candidate_is_held_back_only_by_a_clear_loss() {
        let is_promoted = |wins, is_favoured| {
            let result = GateResult::reach(200, 7, is_favoured, |_| Ok(score(wins, 200 - wins)));
            result.unwrap().unwrap().promoted
        };
        assert!(is_promoted(96, true));
        assert!(!is_promoted(96, false));
        assert!(!is_promoted(60, true));
    }

    #[test]
    fn a_promotion_is_rated_by_a_match_that_did_not_decide_it() {
        assert_eq!(result(score(8, 2), score(4, 6)), Some((true, -70.0)));
        assert_eq!(result(score(4, 6), score(8, 2)), Some((false, -70.0)));
        assert_eq!(result(score(8, 0), score(4, 6)), None);
        assert_eq!(result(score(8, 2), score(2, 2)), Some((true, 0.0)));
        assert_eq!(result(score(8, 2), score(0, 0)), Some((true, 0.0)));
    }
}
