//! The learning loop: take games in, train, publish the weights, gate, and save.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::game_source::{GameBatch, GameSource, PlayTotals, RECEIVE_TIMEOUT, SourceEvent};
use super::gating::{self, GateResult, GatingMatch};
use super::history::History;
use super::learner::{self, Learner};
use super::plan::Plan;
use super::start::Run;
use super::{Generation, LearnEvent, LearnReporter, Progress, RunFolder};
use crate::backend::Backend;
use crate::chess::mix;
use crate::net::Network;
use crate::train::metrics::MeanLosses;
use crate::train::{DataEvent, Dataset, State};

const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(60);
/// The last match gets the time that self-play needs for as many games, and these seconds more for
/// its longest game.
const RESERVE_SECONDS: f64 = 5.0;
/// It never gets more than this share of the command's time.
const MAX_RESERVE_SHARE: f64 = 0.15;
/// Later than this share of the time, a generation is left for the last match to end.
const LAST_GENERATION_END: f64 = 0.9;

/// Why training has ended.
enum EndReason {
    /// Only the time for the last match is left.
    TimeUp,
    /// By the user, the limit on generations, or a source that has no more games.
    Stopped,
}

/// Learns until a limit is reached, `interrupt` is set or the source ends. The folder's checkpoint
/// must hold `run` already.
pub fn learn(
    plan: &Plan,
    folder: &RunFolder,
    run: Run,
    extra: Option<Dataset>,
    mut source: impl GameSource,
    interrupt: &AtomicBool,
    report: LearnReporter,
) -> Result<()> {
    let Run { state, history, .. } = run;
    let best = folder.best(state.shape())?;
    // A cluster's players start while the replay buffer is read.
    let network = network_to_play(&state, &best, &history);
    source.publish(network, &history, history.earlier_steps + state.steps())?;

    let buffer = learner::refill(plan, folder, history.positions, report)?;
    if history.positions > 0 {
        report(LearnEvent::Note(&format!(
            "resuming the folder's network after generation {}, with {} positions in the window",
            history.generations.len(),
            buffer.positions()
        )))?;
    }
    let shape = state.shape();
    let learner = Learner::new(plan, state, buffer, extra, interrupt)?;
    let best_backend = plan.setup.open(best.clone())?;
    report(LearnEvent::Note(&format!(
        "training {shape} with {}, batch {}; playing on {}",
        learner.describe(),
        plan.setup.batch(),
        best_backend.describe()
    )))?;
    report(LearnEvent::Started)?;

    let now = Instant::now();
    let mut training = TrainingLoop {
        plan,
        folder,
        interrupt,
        report,
        source,
        learner,
        best,
        best_backend,
        has_promoted: false,
        age_at_start: history.seconds,
        command_began_at: plan.limits.began_at.unwrap_or(history.seconds),
        history,
        generation: PlayTotals::since(now),
        process: PlayTotals::since(now),
        saved: now,
        reported: now,
    };
    let ended = training.train();
    let played = training.source.stop();
    // A trainer that goes wrong makes the games fail too, so its error names the cause.
    let state = training.learner.state();
    let state = state.context("training stopped; the folder has the last good state")?;
    let concluded = match (ended, played) {
        (Err(error), _) | (_, Err(error)) => Err(error),
        (Ok(EndReason::TimeUp), Ok(())) => training.play_last_match(&state),
        (Ok(EndReason::Stopped), Ok(())) => Ok(()),
    };
    let saved = training.checkpoint(&state);
    concluded.and(saved)
}

/// Self-play takes the newest weights, so that a noisy match never holds learning up.
fn network_to_play(state: &State, best: &Network, history: &History) -> Network {
    match history.has_regressed() {
        true => best.clone(),
        false => state.ema_network(),
    }
}

struct TrainingLoop<'a, Source> {
    plan: &'a Plan,
    folder: &'a RunFolder,
    interrupt: &'a AtomicBool,
    report: LearnReporter<'a>,
    source: Source,
    learner: Learner<'a>,
    history: History,
    best: Network,
    best_backend: Arc<dyn Backend>,
    /// Whether this process has trained the best network.
    has_promoted: bool,
    /// The run's age in seconds when this process began, and when the command did.
    age_at_start: f64,
    command_began_at: f64,
    generation: PlayTotals,
    process: PlayTotals,
    saved: Instant,
    reported: Instant,
}

impl<Source: GameSource> TrainingLoop<'_, Source> {
    fn age(&self) -> f64 {
        self.age_at_start + self.plan.limits.start.elapsed().as_secs_f64()
    }

    fn steps(&self) -> u64 {
        self.history.earlier_steps + self.learner.steps()
    }

    /// The run's age at which the command must be over.
    fn deadline(&self) -> f64 {
        let time = self.plan.limits.time;
        self.command_began_at + time.map_or(f64::INFINITY, |time| time.as_secs_f64())
    }

    /// The games of the last match, and the seconds kept for it out of `time`.
    fn last_match(&self, time: f64) -> (u64, f64) {
        let played = self.process.games;
        // A candidate that is promoted plays twice.
        let seconds_a_game =
            2.0 * self.process.since.elapsed().as_secs_f64() / played.max(1) as f64;
        let most = MAX_RESERVE_SHARE * time;
        let games = gating::last_match_size(self.plan, played, (most / seconds_a_game) as u64);
        (
            games,
            most.min(games as f64 * seconds_a_game + RESERVE_SECONDS),
        )
    }

    /// The share of the time for training that has passed. The rest is kept for the last match.
    fn progress(&self) -> f64 {
        let Some(time) = self.plan.limits.time.map(|time| time.as_secs_f64()) else {
            return 0.0;
        };
        let (_, reserve) = self.last_match(time);
        (self.age() - self.command_began_at) / (time - reserve)
    }

    /// The answer may go back to `None`, since the time kept for the last match follows the speed.
    fn end_reason(&self) -> Option<EndReason> {
        let generations = self.history.generations.len();
        if self.interrupt.load(Relaxed) || self.plan.limits.generations_left(generations) == 0 {
            return Some(EndReason::Stopped);
        }
        (self.progress() >= 1.0).then_some(EndReason::TimeUp)
    }

    fn train(&mut self) -> Result<EndReason> {
        loop {
            if let Some(reason) = self.end_reason() {
                return Ok(reason);
            }
            let complete = self
                .source
                .complete_generation(&self.history, &self.generation);
            if let Some(games) = complete.filter(|_| self.progress() < LAST_GENERATION_END) {
                let state = self.learner.state()?;
                self.gate(&state, gating::match_size(self.plan, games), true)?;
                self.checkpoint(&state)?;
                continue;
            }
            match self.source.receive()? {
                SourceEvent::Games(batch) => {
                    if let Some(reason) = self.take_in(batch)? {
                        return Ok(reason);
                    }
                }
                SourceEvent::Damage(causes) => {
                    for cause in causes {
                        (self.report)(LearnEvent::Data(DataEvent::Damage(&cause)))?;
                    }
                }
                SourceEvent::Nothing => self.show_progress(None)?,
                SourceEvent::Idle => {
                    let state = self.learner.state()?;
                    self.checkpoint(&state)?;
                }
                SourceEvent::End => return Ok(EndReason::Stopped),
            }
            if self.saved.elapsed() >= CHECKPOINT_INTERVAL {
                let state = self.learner.state()?;
                self.checkpoint(&state)?;
            }
        }
    }

    /// Gives games their share of training. If training ends first, the batch stays open.
    fn take_in(&mut self, batch: GameBatch) -> Result<Option<EndReason>> {
        let mut positions = 0;
        for episode in batch.episodes {
            let capacity = self
                .plan
                .buffer_capacity(self.history.positions + positions);
            positions += episode.positions() as u64;
            self.learner.buffer.push(episode, capacity);
            while self.learner.is_step_due() {
                if let Some(reason) = self.end_reason() {
                    return Ok(Some(reason));
                }
                self.step()?;
            }
        }
        self.source.close_batch(batch.number, &mut self.history);
        self.history.games += batch.games;
        self.history.positions += positions;
        for totals in [&mut self.generation, &mut self.process] {
            totals.games += batch.games;
            totals.draws += batch.draws;
            totals.positions += positions;
        }
        self.show_progress(None)?;
        Ok(None)
    }

    fn step(&mut self) -> Result<()> {
        let progress = self.progress();
        self.learner.step(progress, self.report)?;
        self.generation.steps += 1;
        if self.source.wants_weights() && !self.history.has_regressed() {
            let state = self.learner.state()?;
            self.publish(&state)?;
        }
        self.show_progress(None)
    }

    fn show_progress(&mut self, activity: Option<&str>) -> Result<()> {
        if self.reported.elapsed() < RECEIVE_TIMEOUT {
            return Ok(());
        }
        self.reported = Instant::now();
        let MeanLosses { policy, value, .. } = self.learner.losses;
        let status = match activity {
            Some(activity) => activity.into(),
            None if self.generation.steps == 0 => "collecting games".into(),
            None => format!("policy loss {policy:.3}, value loss {value:.3}"),
        };
        let progress = Progress {
            games: self.history.games,
            steps: self.steps(),
            status,
        };
        (self.report)(LearnEvent::Progress(progress))
    }

    /// Gives the weights their match, if they have changed since the last one.
    fn play_last_match(&mut self, state: &State) -> Result<()> {
        if self.generation.steps > 0 {
            let (games, _) = self.last_match(self.deadline() - self.command_began_at);
            self.gate(state, games, false)?;
        }
        self.source.note_time_up(self.deadline());
        Ok(())
    }

    /// Ends the generation with a match of `games`, unless that is cut short. Only the last
    /// generation of a command is not complete.
    fn gate(&mut self, state: &State, games: u64, is_complete: bool) -> Result<()> {
        let network = state.ema_network();
        let candidate = self.plan.setup.open(network.clone())?;
        let gating = GatingMatch {
            plan: self.plan,
            players: [&candidate, &self.best_backend.clone()],
            format: network.format,
            games,
            visits: self.plan.visits(self.history.positions),
            seed: mix(self.plan.seed, self.steps()),
            is_favoured: !is_complete && self.has_promoted,
        };
        let result = gating.play(|is_decided| {
            self.show_progress(Some("playing the best network"))?;
            // Nothing follows the last match, so its decision is worth a little overtime.
            let has_time = self.age() < self.deadline() || !is_complete && !is_decided;
            Ok(has_time && !self.interrupt.load(Relaxed))
        })?;
        let Some(result) = result else {
            return Ok(());
        };
        let generation = self.describe(&result)?;
        if result.promoted {
            self.folder.promote(&network)?;
            self.best = network;
            self.best_backend = candidate;
            self.has_promoted = true;
        }
        self.generation = PlayTotals::since(Instant::now());
        self.history.generations.push(generation.clone());
        self.source.plan_ahead(&mut self.history, is_complete);
        (self.report)(LearnEvent::Generation(&generation))
    }

    /// The log's line for the present generation.
    fn describe(&mut self, result: &GateResult) -> Result<Generation> {
        let (losses, dead_units) = self.learner.take_metrics()?;
        let history = &self.history;
        let totals = self.generation;
        let played = totals.games.max(1) as f64;
        let elo = result.score.elo();
        Ok(Generation {
            generation: history.generations.len() + 1,
            seconds: self.age(),
            games: history.games,
            positions: history.positions,
            steps: self.steps(),
            visits: self.plan.visits(history.positions),
            window: self.learner.buffer.positions(),
            positions_per_second: totals.positions as f64 / totals.since.elapsed().as_secs_f64(),
            positions_per_game: totals.positions as f64 / played,
            draw_share: totals.draws as f64 / played,
            learning_rate: self.learner.learning_rate,
            losses,
            dead_units,
            wins: result.score.wins,
            draws: result.score.draws,
            defeats: result.score.losses,
            gain: elo.value,
            margin: elo.margin,
            elo: history.best().map_or(0.0, |best| best.elo) + result.rated_gain,
            promoted: result.promoted,
        })
    }

    fn publish(&mut self, state: &State) -> Result<()> {
        let network = network_to_play(state, &self.best, &self.history);
        let steps = self.steps();
        self.source.publish(network, &self.history, steps)
    }

    fn checkpoint(&mut self, state: &State) -> Result<()> {
        self.history.seconds = self.age();
        self.saved = Instant::now();
        self.folder.save(state, &self.history)?;
        self.publish(state)?;
        match self.plan.config.learning.keep_megabytes {
            Some(megabytes) => self.folder.prune(self.plan.seed, megabytes * 1_000_000),
            None => Ok(()),
        }
    }
}
