//! Has another engine search some positions of self-play again, on cores that would be idle.
//!
//! Self-play's value targets are bootstrapped from the network's own values, so an error that it
//! makes everywhere is slow to go. The engine's values have other errors. They also reach the
//! positions before, through the TD(λ) average.

use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, TrySendError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use shakmaty::{Move, Position};

use super::config::TeacherSearch;
use super::session::TeacherSession;
use super::supervisor::TeacherSupervisor;
use super::{LabelConfig, TeacherProgram};
use crate::backend::Values;
use crate::chess::{Game, mix};
use crate::data::{GameRecord, Label, Policy};
use crate::util::setting::{Setting, Settings};
use crate::util::sync::{catch_panic, lock};

/// One position in this many is searched. It is odd, so that both sides get their turn.
const STRIDE: u64 = 7;
/// The games that may wait for each engine.
const QUEUE: usize = 32;
const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub struct RelabelConfig {
    pub engine: Option<PathBuf>,
    depth: u8,
    value_share: f32,
    policy_share: f32,
    processes: Option<usize>,
}

impl Default for RelabelConfig {
    fn default() -> RelabelConfig {
        RelabelConfig {
            engine: None,
            depth: 7,
            value_share: 0.8,
            policy_share: 0.2,
            processes: None,
        }
    }
}

impl Settings for RelabelConfig {
    #[rustfmt::skip]
    fn settings() -> Vec<Setting<RelabelConfig>> {
        type S = Setting<RelabelConfig>;
        vec![
            S::path("", "engine", |c| &mut c.engine)
                .help("A UCI engine, such as Stockfish, that searches some of self-play's positions again"),
            S::number("", "engine-depth", 1..=100, |c| &mut c.depth)
                .help("Depth of the engine's searches"),
            S::number("", "engine-value-share", 0.0..=1.0, |c| &mut c.value_share)
                .help("Share of the engine's score in the value target of a position that it searches"),
            S::number("", "engine-policy-share", 0.0..=1.0, |c| &mut c.policy_share)
                .help("Share of the engine's move in the policy target of a position that it searches"),
            S::optional("", "engine-processes", 1..=512, |c| &mut c.processes)
                .help("Copies of the engine that run at once [default: half of --threads]"),
        ]
    }
}

impl RelabelConfig {
    fn program(&self) -> Option<TeacherProgram> {
        Some(TeacherProgram {
            path: self.engine.clone()?,
            arguments: Vec::new(),
            options: Vec::new(),
            timeout: TIMEOUT,
        })
    }

    /// Fails if there is an engine that cannot be started.
    pub fn check(&self) -> Result<()> {
        let Some(program) = self.program() else {
            return Ok(());
        };
        let started = TeacherSession::start(&program, &false.into()).map(drop);
        started.with_context(|| format!("cannot use {} as --engine", program.path.display()))
    }

    fn relabel(&self, session: &mut TeacherSession, record: &mut GameRecord) -> Result<()> {
        let mut game = Game::new(record.start.clone());
        if game.castling_mode().is_chess960() && !session.plays_chess960() {
            return Ok(());
        }
        let search = TeacherSearch {
            depth: self.depth,
            lines: 1,
            weight: 1,
        };
        session.new_game(game.castling_mode(), search)?;
        let phase = mix(record.index, 0) % STRIDE;
        for (at, ply) in (phase..).zip(&mut record.plies) {
            if at % STRIDE == 0
                && let Some(label) = ply.label.as_mut().filter(|it| it.full && !it.proven)
                && let scored @ [_, ..] = &session.score(&game, search)?[..]
            {
                let legal = game.position().legal_moves();
                let own = label.policy.probabilities(&legal, ply.played);
                let theirs = LabelConfig::default().label(scored, ply.played);
                self.blend(label, legal.into_iter().zip(own), &theirs);
            }
            game.push(ply.played);
        }
        Ok(())
    }

    /// Moves self-play's `label`, whose policy is `own`, towards `theirs`.
    fn blend(&self, label: &mut Label, own: impl Iterator<Item = (Move, f32)>, theirs: &Label) {
        let share = self.policy_share;
        let mixed = own.map(|(m, p)| (m, p + share * (f32::from(m == theirs.best) - p)));
        label.policy = Policy::Probabilities(mixed.collect());
        // A score does not tell a dead ending from a sharp position, so the chance of a draw stays.
        let values = label.best_values.zip(theirs.best_values);
        label.best_values = values.map(|(own, theirs)| {
            let q = own.q + self.value_share * (theirs.q - own.q);
            let d = own.d.min(1.0 - q.abs());
            Values { q, d, ..own }
        });
        // Training takes the value of a label without visits as it is.
        label.visits = 0;
    }

    /// Relabels games from the queue until that closes. None is lost, whatever the engine does.
    fn work(
        &self,
        program: &TeacherProgram,
        queue: &Mutex<Receiver<GameRecord>>,
        stop: &AtomicBool,
        deliver: &impl Fn(GameRecord) -> Result<()>,
    ) -> Result<()> {
        let mut teacher = TeacherSupervisor::new("--engine", program, stop);
        let mut outcome = Ok(());
        let next = || lock(queue).recv();
        while let Ok(mut record) = next() {
            if !stop.load(Relaxed) {
                outcome = teacher
                    .attempt(|session| self.relabel(session, &mut record))
                    .map(drop);
                stop.fetch_or(outcome.is_err(), Relaxed);
            }
            deliver(record)?;
        }
        outcome
    }
}

/// Runs `produce`, and passes each game that it submits to `deliver`: by way of an engine if one is
/// free, and else at once. A failure sets `stop`.
pub fn relabel_some(
    config: &RelabelConfig,
    threads: usize,
    stop: &AtomicBool,
    deliver: impl Fn(GameRecord) -> Result<()> + Sync,
    produce: impl FnOnce(&dyn Fn(GameRecord) -> Result<()>) -> Result<()>,
) -> Result<()> {
    let Some(program) = config.program() else {
        return produce(&deliver);
    };
    let processes = config.processes.unwrap_or(threads.div_ceil(2));
    let (sender, queue) = mpsc::sync_channel(QUEUE * processes);
    let queue = Mutex::new(queue);
    thread::scope(|scope| {
        let work = || {
            let worked = catch_panic(|| config.work(&program, &queue, stop, &deliver));
            worked.inspect_err(|_| stop.store(true, Relaxed))
        };
        let workers: Vec<_> = (0..processes).map(|_| scope.spawn(work)).collect();
        let produced = produce(&|record| match sender.try_send(record) {
            Ok(()) => Ok(()),
            Err(TrySendError::Full(record) | TrySendError::Disconnected(record)) => deliver(record),
        });
        drop(sender);
        let outcomes = workers
            .into_iter()
            .map(|it| it.join().expect("its panics are caught"));
        outcomes.fold(produced, Result::and)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::chess::pgn::tests::game;

    #[test]
    fn a_label_moves_towards_the_engines_by_the_two_shares() {
        let moves: Vec<_> = game("1. e4 e5 *").game.moves().collect();
        let valued = |best, q, d| Label {
            best_values: Some(Values { q, d, m: 9.0 }),
            visits: 32,
            ..Label::imitating(best)
        };
        let config = RelabelConfig {
            value_share: 0.75,
            policy_share: 0.25,
            ..RelabelConfig::default()
        };
        let mut label = valued(moves[0], -0.5, 0.125);
        let own = moves.iter().copied().zip([1.0, 0.0]);
        config.blend(&mut label, own, &valued(moves[1], 0.5, 0.5));
        assert_eq!(label.policy.probabilities(&moves, moves[0]), [0.75, 0.25]);
        let Values { q, d, .. } = label.best_values.unwrap();
        assert_eq!((q, d, label.visits), (0.25, 0.125, 0));
    }
}
