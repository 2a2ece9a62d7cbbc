//! Ends each generation with a match between the trained network and the best so far.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::student::{Asker, Snapshot, ask};
use super::{Event, Folder, Generation, Notes, POLL, Plan, Shared};
use crate::backend::Backend;
use crate::chess::mix;
use crate::eval::Evaluator;
use crate::selfplay::Openings;
use crate::selfplay::duel::{self, Player, Score};
use crate::train::State;

/// Self-play games for each game of a match, which has as many visits.
const GAMES_PER_GATE_GAME: u64 = 16;
const MIN_GATE_GAMES: u64 = 32;
const MAX_GATE_GAMES: u64 = 512;
/// Progress slows, and a match that comes too soon costs more than it tells. So a generation takes
/// this share of the run so far, within these limits.
const GENERATION_SHARE: f64 = 0.15;
const GENERATION_SECONDS: [f64; 2] = [10.0, 600.0];
/// The last match decides what the run leaves. It has a game for so many of self-play.
const GAMES_PER_LAST_GATE_GAME: u64 = 200;
const MAX_LAST_GATE_GAMES: u64 = 2048;
/// Without them, a small book would give the same games again and again.
const GATE_PLIES_AFTER_BOOK: u32 = 2;
const GATE_RESIGNATION: f32 = 0.05;
/// Larger rounds than in play: a match's many small batches hold up self-play on the same device.
const GATE_BATCH_GROWTH: f32 = 0.125;
pub const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(60);

/// The games of self-play that a match of the size asked for stands for.
pub fn games_between_gates(plan: &Plan) -> Option<u64> {
    Some(GAMES_PER_GATE_GAME * plan.learning.gate_games?)
}

/// The size of the match after so many games of self-play.
pub fn match_size(plan: &Plan, played: u64) -> u64 {
    let earned = (played / GAMES_PER_GATE_GAME).clamp(MIN_GATE_GAMES, MAX_GATE_GAMES);
    plan.learning.gate_games.unwrap_or(earned)
}

/// How a match's games are played.
fn match_rules(plan: &Plan, visits: u32) -> duel::Settings {
    let mut player = Player::new(visits);
    player.search.batch_growth = GATE_BATCH_GROWTH;
    duel::Settings {
        players: [player; 2],
        openings: Openings {
            random_plies: match plan.play.openings.book.is_empty() {
                true => duel::Settings::RANDOM_PLIES,
                false => GATE_PLIES_AFTER_BOOK,
            },
            ..plan.play.openings.clone()
        },
        max_plies: plan.play.max_plies,
        resign_below: GATE_RESIGNATION,
        ..duel::Settings::default()
    }
}

/// Self-play's totals at one moment.
#[derive(Clone, Copy)]
struct Mark {
    time: Instant,
    games: u64,
    draws: u64,
    positions: u64,
    steps: u64,
}

impl Mark {
    fn now(shared: &Shared) -> Mark {
        Mark {
            time: Instant::now(),
            games: shared.games.load(Relaxed),
            draws: shared.draws.load(Relaxed),
            positions: shared.positions.load(Relaxed),
            steps: shared.steps.load(Relaxed),
        }
    }
}

/// What a candidate's matches against the best network showed.
struct Verdict {
    score: Score,
    promoted: bool,
    /// The Elo that the candidate is credited with over the best network.
    rated_gain: f64,
}

impl Verdict {
    /// `None` if a match was cut short. A match that promotes was chosen for its result, so such
    /// matches would add up to hundreds of Elo between equals. A second one gives the rating.
    fn reach(
        games: u64,
        seed: u64,
        play: impl Fn(u64) -> Result<Score>,
    ) -> Result<Option<Verdict>> {
        let score = play(seed)?;
        let promoted = score.games() >= games && score.wins >= score.losses;
        let rating = if promoted { play(mix(seed, 1))? } else { score };
        Ok((rating.games() >= games).then(|| Verdict {
            score,
            promoted,
            rated_gain: rating.elo().value,
        }))
    }
}

pub struct Judge<'a> {
    shared: &'a Shared<'a>,
    folder: &'a Folder,
    pub notes: Notes,
    best: Arc<dyn Backend>,
    /// The run's seconds and games before this process took it up.
    earlier_seconds: f64,
    earlier_games: u64,
    /// Where the last generation ended.
    mark: Mark,
}

impl<'a> Judge<'a> {
    pub fn new(
        shared: &'a Shared,
        folder: &'a Folder,
        notes: Notes,
        best: Arc<dyn Backend>,
    ) -> Judge<'a> {
        Judge {
            shared,
            folder,
            best,
            earlier_seconds: notes.seconds,
            earlier_games: notes.games,
            notes,
            mark: Mark::now(shared),
        }
    }

    fn seconds(&self) -> f64 {
        self.earlier_seconds + self.shared.start.elapsed().as_secs_f64()
    }

    pub fn has_enough(&self) -> bool {
        let wanted = self.shared.plan.generations;
        wanted.is_some_and(|wanted| self.notes.generations.len() >= wanted as usize)
    }

    /// Ends generation after generation, until the run stops.
    pub fn preside(
        &mut self,
        asker: &Asker,
        report: &mut impl FnMut(Event) -> Result<()>,
    ) -> Result<()> {
        let (shared, mut saved) = (self.shared, Instant::now());
        while !shared.is_stopping() && !self.has_enough() {
            thread::sleep(POLL);
            let now = Mark::now(shared);
            report(Event::Progress {
                games: now.games,
                steps: now.steps,
            })?;
            let games = self.gate_games(now);
            if (games.is_some() || saved.elapsed() >= CHECKPOINT_INTERVAL)
                && let Some(snapshot) = ask(asker, games.is_some())
            {
                match games {
                    Some(games) => self.gate(
                        &snapshot,
                        games,
                        shared.plan.setup.threads.div_ceil(6),
                        &shared.stop,
                        report,
                    )?,
                    None => self.save(&snapshot.state)?,
                }
                saved = Instant::now();
            }
        }
        Ok(())
    }

    /// The size of the match, if one is due.
    fn gate_games(&self, now: Mark) -> Option<u64> {
        let (plan, played) = (self.shared.plan, now.games - self.mark.games);
        let seconds = (now.time - self.mark.time).as_secs_f64();
        let [shortest, longest] = GENERATION_SECONDS;
        let is_old_enough = seconds >= (GENERATION_SHARE * self.seconds()).clamp(shortest, longest);
        let games = match_size(plan, played);
        let is_due = (is_old_enough || plan.learning.gate_games.is_some())
            && played >= GAMES_PER_GATE_GAME * games
            && now.steps > self.mark.steps;
        is_due.then_some(games)
    }

    /// Gives the last weights their match, with the machine to itself.
    pub fn conclude(
        &mut self,
        last: &Snapshot,
        interrupt: &AtomicBool,
        report: &mut impl FnMut(Event) -> Result<()>,
    ) -> Result<()> {
        let (plan, now) = (self.shared.plan, Mark::now(self.shared));
        if interrupt.load(Relaxed) || self.has_enough() || now.steps == self.mark.steps {
            return Ok(());
        }
        let earned =
            ((now.games - self.earlier_games) / GAMES_PER_LAST_GATE_GAME).min(MAX_LAST_GATE_GAMES);
        let games = earned.max(plan.learning.gate_games.unwrap_or(MIN_GATE_GAMES));
        self.gate(last, games, plan.setup.threads, interrupt, report)
    }

    pub fn gate(
        &mut self,
        snapshot: &Snapshot,
        games: u64,
        threads: usize,
        stop: &AtomicBool,
        report: &mut impl FnMut(Event) -> Result<()>,
    ) -> Result<()> {
        let (shared, plan) = (self.shared, self.shared.plan);
        snapshot
            .damage
            .iter()
            .try_for_each(|cause| report(Event::Damage(cause)))?;
        let now = Mark {
            steps: snapshot.state.steps(),
            ..Mark::now(shared)
        };
        let (seconds, visits) = (self.seconds(), plan.visits(shared.refines, now.positions));
        let network = snapshot.state.averaged_network();
        let candidate = plan.setup.open(network.clone())?;
        let settings = duel::Settings {
            pairs: games.div_ceil(2),
            threads,
            ..match_rules(plan, visits)
        };
        let evaluator = |backend: &Arc<dyn Backend>| {
            let cache_bytes = settings.cache_bytes(backend.hints());
            Evaluator::new(backend.clone(), network.format, cache_bytes)
        };
        let players = [&evaluator(&candidate)?, &evaluator(&self.best)?];
        let play = |seed| -> Result<_> {
            let settings = duel::Settings {
                seed,
                ..settings.clone()
            };
            Ok(duel::play(players, &settings, stop, |_| Ok(()))?.score)
        };
        let Some(verdict) = Verdict::reach(games, mix(shared.seed, now.steps), play)? else {
            return Ok(());
        };
        plan.setup.ensure_trusted()?;

        let generation = self.describe(snapshot, &verdict, now, seconds);
        self.mark = now;
        if generation.promoted {
            self.folder.promote(&network)?;
            self.best = candidate;
        }
        self.notes.generations.push(generation.clone());
        *shared.fallback() = self.notes.is_astray().then(|| self.best.clone());
        self.save(&snapshot.state)?;
        report(Event::Generation(&generation))
    }

    /// The generation that ended at `now`, when the run was so many `seconds` old.
    fn describe(
        &self,
        snapshot: &Snapshot,
        verdict: &Verdict,
        now: Mark,
        seconds: f64,
    ) -> Generation {
        let (shared, before) = (self.shared, self.mark);
        let (score, elo) = (verdict.score, verdict.score.elo());
        let played = (now.games - before.games).max(1) as f64;
        let positions = (now.positions - before.positions) as f64;
        Generation {
            generation: self.notes.generations.len() + 1,
            seconds,
            games: now.games,
            positions: now.positions,
            steps: now.steps,
            visits: shared.plan.visits(shared.refines, now.positions),
            window: shared.window.positions(),
            positions_per_second: positions / (now.time - before.time).as_secs_f64(),
            positions_per_game: positions / played,
            draw_share: (now.draws - before.draws) as f64 / played,
            rate: snapshot.rate,
            losses: snapshot.losses,
            dead_units: snapshot.dead_units,
            wins: score.wins,
            draws: score.draws,
            defeats: score.losses,
            gain: elo.value,
            margin: elo.margin,
            elo: self.notes.best_elo() + verdict.rated_gain,
            promoted: verdict.promoted,
        }
    }

    pub fn save(&mut self, state: &State) -> Result<()> {
        self.notes.seconds = self.seconds();
        self.notes.games = self.shared.games.load(Relaxed);
        self.notes.positions = self.shared.positions.load(Relaxed);
        self.notes.next_game = self.shared.next_game.load(Relaxed);
        self.folder.save(state, &self.notes)?;
        self.prune()
    }

    pub fn prune(&self) -> Result<()> {
        let megabytes = self.shared.plan.learning.keep_megabytes;
        megabytes.map_or(Ok(()), |megabytes| {
            self.folder.prune(self.shared.seed, megabytes * 1_000_000)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn score(wins: u64, losses: u64) -> Score {
        let pairs = [losses / 2, 0, 0, 0, wins / 2];
        Score {
            wins,
            draws: 0,
            losses,
            pairs,
        }
    }

    fn verdict(first: Score, second: Score) -> Option<(bool, f64)> {
        let play = |seed| Ok(if seed == 7 { first } else { second });
        let verdict = Verdict::reach(10, 7, play).unwrap();
        verdict.map(|verdict| (verdict.promoted, verdict.rated_gain.round()))
    }

    #[test]
    fn a_promotion_is_rated_by_a_match_that_did_not_decide_it() {
        assert_eq!(verdict(score(8, 2), score(4, 6)), Some((true, -70.0)));
        assert_eq!(verdict(score(4, 6), score(8, 2)), Some((false, -70.0)));
        assert_eq!(verdict(score(8, 0), score(4, 6)), None);
        assert_eq!(verdict(score(8, 2), score(4, 0)), None);
    }
}
