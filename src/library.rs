//! What other programs can call. Positions, moves and options are text, as in UCI, so that no
//! dependency's types are part of the API.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use shakmaty::{Move, Position};

use crate::backend::Values;
use crate::chess::Game;
use crate::chess::parse::{self, Castling};
use crate::devices::{BackendConfig, OpenNetwork};
use crate::engine::{
    Engine, EngineCommand, EngineEvent, GoRequest, Limits, NetworkOpener, Options,
};
use crate::eval::score::per_mille;
use crate::eval::{EvalError, EvalParams, Evaluator, Queue};
use crate::search::Summary;

/// Why a call has failed. Its text names the cause.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    fn of(cause: impl Into<anyhow::Error>) -> Error {
        Error(format!("{:#}", cause.into()))
    }
}

/// What ends a search.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Limit {
    /// This many visits at the root, those kept from earlier searches included.
    Visits(u64),
    /// This long.
    Time(Duration),
}

/// How a position or a move stands for the side to move.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Score {
    /// The chance of a win, from 0 to 1.
    pub win: f32,
    /// The chance of a draw; 0 if the network does not tell draws apart.
    pub draw: f32,
    /// The chance of a loss.
    pub loss: f32,
    /// On the scale of the option `ScoreType`, which by default reads as Stockfish's does.
    pub centipawns: i32,
}

/// The network's own view of a position, without search.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Evaluation {
    /// For the side to move.
    pub score: Score,
    /// Every legal move in UCI's notation, with its probability, likeliest first.
    pub policy: Vec<(String, f32)>,
}

/// What a search has found out about one move.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Line {
    /// The move and the play expected after it, in UCI's notation. It is never empty.
    pub moves: Vec<String>,
    /// For the side that plays the move.
    pub score: Score,
    /// The moves to a proven mate; negative if the side to move is the one mated.
    pub mate: Option<i32>,
    /// The visits that the move has had.
    pub visits: u64,
}

/// A network on a device, with a search tree that it keeps from one call to the next.
///
/// A position is a FEN, or `startpos` or `fen FEN` with `moves` and UCI moves after it. Give the
/// moves where you have them, since networks and the repetition rule look at them.
///
/// ```
/// use ouzel::{Analyser, Limit};
///
/// let mut analyser = Analyser::new(&[("Backend", "cpu"), ("Hash", "16")])?;
/// let evaluation = analyser.evaluate("startpos moves e2e4")?;
/// assert_eq!(evaluation.policy.len(), 20);
///
/// let lines = analyser.search("6k1/5ppp/8/8/8/8/8/R5K1 w - - 0 1", Limit::Visits(100))?;
/// assert_eq!((lines[0].moves[0].as_str(), lines[0].mate), ("a1a8", Some(1)));
/// # Ok::<(), ouzel::Error>(())
/// ```
pub struct Analyser {
    options: Options,
    engine: Engine,
    woken: Receiver<()>,
    evaluator: Evaluator,
    queue: Queue,
    warnings: Vec<String>,
}

/// Has the engine search on the device that is open already. Only its CPU fallback is opened anew.
struct Preopened(BackendConfig, OpenNetwork);

impl NetworkOpener for Preopened {
    fn open(&self, config: &BackendConfig) -> anyhow::Result<OpenNetwork> {
        if *config == self.0 {
            Ok(self.1.clone())
        } else {
            config.open()
        }
    }
}

impl Analyser {
    /// Loads a network. `options` are the names and values of the engine's UCI options, such as
    /// `WeightsFile`, `Backend`, `Threads`, `Hash`, `MultiPV` and `SyzygyPath`. With none, a
    /// built-in network runs on the best device.
    ///
    /// # Errors
    ///
    /// If an option or its value is unknown, or the network or a device that was asked for by name
    /// cannot be opened.
    pub fn new(options: &[(&str, &str)]) -> Result<Analyser, Error> {
        let pairs = options;
        let mut options = Options::default();
        for (name, value) in pairs {
            options.set(name, value).map_err(Error)?;
        }
        let opened = options.backend_for_play().open().map_err(Error::of)?;
        Analyser::on(opened, options).map_err(Error::of)
    }

    fn on(opened: OpenNetwork, options: Options) -> Result<Analyser, EvalError> {
        let evaluator = Evaluator::new(opened.backend.clone(), opened.network.format, 0)?;
        let opener = Arc::new(Preopened(options.backend_for_play(), opened));
        let (wake, woken) = mpsc::channel();
        let engine = Engine::new(options.clone(), opener, move || {
            // The analyser may be gone by now.
            let _ = wake.send(());
        });
        Ok(Analyser {
            options,
            engine,
            woken,
            queue: evaluator.queue()?,
            evaluator,
            warnings: Vec::new(),
        })
    }

    /// Runs the network once.
    ///
    /// # Errors
    ///
    /// If the position cannot be read or has no legal move, or the device fails.
    pub fn evaluate(&mut self, position: &str) -> Result<Evaluation, Error> {
        let game = self.read(position)?;
        let queue = &mut self.queue;
        let evaluate = || -> Result<_, EvalError> {
            queue.clear(&EvalParams {
                policy_temperature: 1.0,
                cache_history: EvalParams::FULL_HISTORY,
                ..EvalParams::default()
            });
            let ticket = queue.push(queue.key(&game), &game, &game.position().legal_moves());
            queue.submit()?;
            queue.collect()?;
            Ok(ticket)
        };
        let ticket = self
            .evaluator
            .repeat_until_verified(evaluate)
            .map_err(Error::of)?;
        let evaluation = self.queue.get(ticket);
        let policy = evaluation.candidates.iter().map(|candidate| {
            let m = candidate.to_move(game.position());
            (self.write(m, &game), candidate.prior())
        });
        Ok(Evaluation {
            score: self.score(evaluation.values),
            policy: policy.collect(),
        })
    }

    /// Searches until `limit`, and returns the best line, or up to `MultiPV` lines, best first.
    ///
    /// # Errors
    ///
    /// If the position cannot be read or has no legal move, or the device fails.
    pub fn search(&mut self, position: &str, limit: Limit) -> Result<Vec<Line>, Error> {
        let game = self.read(position)?;
        let mut limits = Limits::default();
        match limit {
            Limit::Visits(visits) => limits.nodes = Some(visits),
            Limit::Time(time) => limits.move_time = Some(time.min(Limits::LONGEST_TIME)),
        }
        let summary = self.think(GoRequest {
            game: Some(game.clone()),
            limits,
            all_lines: false,
        })?;
        let lines = summary.moves.iter().take(self.options.lines);
        let lines = lines.map(|line| Line {
            moves: line.pv.iter().map(|&m| self.write(m, &game)).collect(),
            score: self.score(line.values),
            mate: line.mate,
            visits: line.visits,
        });
        Ok(lines.collect())
    }

    /// What the last search had to work around, such as a damaged tablebase.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    fn think(&mut self, request: GoRequest) -> Result<Summary, Error> {
        self.warnings.clear();
        let mut failure = None;
        let engine = &mut self.engine;
        engine.send(EngineCommand::Go(Box::new(request)), Instant::now());
        loop {
            for event in engine.poll(Instant::now()) {
                match event {
                    EngineEvent::Warning(text) => self.warnings.push(text),
                    EngineEvent::Error(text) => failure = Some(text),
                    EngineEvent::Finished(answer) => {
                        let summary = answer.report.summary.filter(|_| failure.is_none());
                        return summary.ok_or_else(|| {
                            Error(failure.unwrap_or_else(|| self.warnings.join("; ")))
                        });
                    }
                    _ => {}
                }
            }
            // Either way it is time to poll.
            let _ = self
                .woken
                .recv_timeout(engine.next_wakeup(Instant::now()).unwrap_or_default());
        }
    }

    fn read(&self, position: &str) -> Result<Game, Error> {
        let castling = if self.options.chess960 {
            Castling::Chess960
        } else {
            Castling::Detect
        };
        let game = parse::game(position, castling).map_err(Error::of)?;
        if game.position().legal_moves().is_empty() {
            return Err(Error("the position has no legal move".into()));
        }
        Ok(game)
    }

    fn write(&self, m: Move, game: &Game) -> String {
        m.to_uci(game.castling_mode()).to_string()
    }

    fn score(&self, values: Values) -> Score {
        let [win, draw, loss] = per_mille(values).map(|share| share as f32 / 1000.0);
        Score {
            win,
            draw,
            loss,
            centipawns: self.options.scale.score(values),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::Precision;
    use crate::devices::checked::tests::{Mock, checked, corrupt, network};

    fn analyser(option: (&str, &str)) -> Result<Analyser, Error> {
        Analyser::new(&[("Backend", "cpu"), ("Threads", "1"), ("Hash", "8"), option])
    }

    #[test]
    fn the_policy_sums_to_one_and_the_search_gives_its_lines() {
        let mut analyser = analyser(("MultiPV", "3")).unwrap();
        let evaluation = analyser.evaluate("4k3/8/8/8/8/8/8/QQ2K3 b").unwrap();
        let total: f32 = evaluation.policy.iter().map(|(_, prior)| prior).sum();
        assert!((total - 1.0).abs() < 0.01 && evaluation.score.centipawns < -200);
        let lines = analyser.search("startpos", Limit::Visits(60)).unwrap();
        assert!(lines.len() == 3 && lines.iter().all(|line| line.visits > 0));
        assert!(lines[0].moves.len() > 1 && analyser.warnings().is_empty());
    }

    #[test]
    fn a_faulty_device_changes_no_evaluation() {
        let evaluations = |mock| {
            let mut options = Options::default();
            options.set("Backend", "cpu").unwrap();
            let network = network().as_ref().clone();
            let mut opened = options.backend.open_on(network, String::new()).unwrap();
            opened.backend = Arc::new(checked(&[mock], Precision::Fp32).0);
            let mut analyser = Analyser::on(opened, options).unwrap();
            ["e2e4", "d2d4", "c2c4"]
                .map(|m| analyser.evaluate(&format!("startpos moves {m}")).unwrap())
        };
        let faulty = Mock::new(|at, outputs| {
            if at.context == 0 && at.batch >= 2 {
                corrupt(outputs);
            }
            Ok(())
        });
        assert_eq!(evaluations(faulty), evaluations(Mock::healthy()));
    }

    #[test]
    fn errors_name_their_cause() {
        let refusal = |option| analyser(option).err().unwrap().to_string();
        assert!(refusal(("Colour", "red")).contains("Colour"));
        assert!(refusal(("WeightsFile", "absent.pb")).contains("absent.pb"));
        let mut analyser = analyser(("MultiPV", "1")).unwrap();
        for (position, cause) in [
            ("startpos moves e2e5", "e2e5"),
            ("7k/5Q2/6K1/8/8/8/8/8 b", "no legal move"),
        ] {
            let error = analyser.search(position, Limit::Visits(1)).unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
        }
    }
}
