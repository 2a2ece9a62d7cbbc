//! The playing engine behind blocking calls: all threads on one position.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use shakmaty::Position;

use super::results::lines;
use super::{Error, Evaluation, Line, Network};
use crate::chess::Game;
use crate::devices::{BackendConfig, OpenNetwork};
use crate::engine::{Engine, EngineCommand, EngineEvent, GoRequest, Limits, NetworkOpener};
use crate::search::Summary;

/// What ends a search.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Limit {
    /// This many visits at the root, those kept from earlier searches included.
    Visits(u64),
    /// This long.
    Time(Duration),
}

/// A [`Network`] with a search tree that it keeps from one call to the next.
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
    engine: Engine,
    woken: Receiver<()>,
    network: Arc<Network>,
    warnings: Vec<String>,
}

/// Has the engine search on the device that is open already. Only its CPU fallback is opened anew.
struct Preopened(BackendConfig, OpenNetwork);

impl NetworkOpener for Preopened {
    fn open(&self, config: &BackendConfig) -> anyhow::Result<OpenNetwork> {
        if *config == self.0 {
            let mut opened = self.1.clone();
            // The network tells of it.
            opened.warning = None;
            Ok(opened)
        } else {
            config.open()
        }
    }
}

impl Analyser {
    /// Loads a network, with the options of [`Network::new`]. `Hash` is the memory for the tree.
    ///
    /// # Errors
    ///
    /// As for [`Network::new`].
    pub fn new(options: &[(&str, &str)]) -> Result<Analyser, Error> {
        Ok(Analyser::on(Arc::new(Network::new(options)?)))
    }

    /// Shares a network that is loaded already. The tree takes no memory until the first search.
    pub fn on(network: Arc<Network>) -> Analyser {
        let options = network.options.clone();
        let opener = Preopened(options.backend_for_play(), network.opened.clone());
        let (wake, woken) = mpsc::channel();
        let engine = Engine::new(options, Arc::new(opener), move || {
            // The analyser may be gone by now.
            let _ = wake.send(());
        });
        Analyser {
            engine,
            woken,
            network,
            warnings: Vec::new(),
        }
    }

    /// Runs the network once. For many positions, [`Network::evaluate_many`] is far faster.
    ///
    /// # Errors
    ///
    /// If the position cannot be read or has no legal move, or the device fails.
    pub fn evaluate(&mut self, position: &str) -> Result<Evaluation, Error> {
        self.read(position)?;
        Ok(self.network.evaluate_many([position])?.remove(0))
    }

    /// Searches until `limit`, and returns the best line, or up to `MultiPV` lines, best first.
    ///
    /// # Errors
    ///
    /// If the position cannot be read or has no legal move, or the device fails.
    pub fn search(&mut self, position: &str, limit: Limit) -> Result<Vec<Line>, Error> {
        self.search_until(position, limit, &AtomicBool::new(false))
    }

    /// As [`Analyser::search`], but returns what it has as soon as another thread sets `stop`.
    ///
    /// # Errors
    ///
    /// Also if it is stopped before the network has evaluated the position.
    pub fn search_until(
        &mut self,
        position: &str,
        limit: Limit,
        stop: &AtomicBool,
    ) -> Result<Vec<Line>, Error> {
        let game = self.read(position)?;
        let mut limits = Limits::default();
        match limit {
            Limit::Visits(visits) => limits.nodes = Some(visits),
            Limit::Time(time) => limits.move_time = Some(time.min(Limits::LONGEST_TIME)),
        }
        let request = GoRequest {
            game: Some(game.clone()),
            limits,
            all_lines: false,
        };
        let summary = self.think(request, stop)?;
        Ok(lines(&summary, &game, &self.network.options))
    }

    /// What the last search had to work around, such as a damaged tablebase.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    fn think(&mut self, request: GoRequest, stop: &AtomicBool) -> Result<Summary, Error> {
        self.warnings.clear();
        let mut failure = None;
        let engine = &mut self.engine;
        engine.send(EngineCommand::Go(Box::new(request)), Instant::now());
        let answer = 'search: loop {
            if stop.load(Relaxed) {
                engine.send(EngineCommand::Stop, Instant::now());
            }
            for event in engine.poll(Instant::now()) {
                match event {
                    EngineEvent::Warning(text) => self.warnings.push(text),
                    EngineEvent::Error(text) => failure = Some(text),
                    EngineEvent::Finished(answer) => break 'search answer,
                    _ => {}
                }
            }
            // Either way it is time to poll.
            let _ = self
                .woken
                .recv_timeout(engine.next_wakeup(Instant::now()).unwrap_or_default());
        };
        self.warnings.extend(self.network.take_warnings());
        match (failure, answer.report.summary) {
            (None, Some(summary)) => Ok(summary),
            (Some(cause), _) => Err(Error(cause)),
            (None, None) => {
                let early = "the search ended before the network's first answer".to_owned();
                Err(Error([&[early], &self.warnings[..]].concat().join("; ")))
            }
        }
    }

    fn read(&self, position: &str) -> Result<Game, Error> {
        let game = self.network.read(position).map_err(Error::of)?;
        if game.position().legal_moves().is_empty() {
            return Err(Error("the position has no legal move".into()));
        }
        Ok(game)
    }
}
