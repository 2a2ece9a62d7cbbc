//! The playing engine: typed commands in, typed events out.
//!
//! [`Engine`] is a state machine that never blocks and never reads a clock. Networks load and
//! searches run on other threads, which report on a channel, so the engine can always answer on time
//! with the best that it has.

mod active;
mod channel;
mod clock;
pub mod config_file;
mod context;
mod guess;
mod job;
mod limits;
mod loader;
mod opener;
mod options;
mod strength;
mod tablebases;
mod temperature;
#[cfg(test)]
mod tests;
mod tree_file;
mod watchdog;

use std::mem;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use shakmaty::Move;

use active::ActiveSearch;
use channel::{EngineMessage, MessageSender};
pub use clock::Clock;
pub use guess::Guess;
pub use limits::{Limits, depth_at};
use loader::Loader;
pub use opener::{FileOpener, NetworkOpener};
pub use options::Options;
use tablebases::TablebaseLoader;
pub use tree_file::TreeAction;
use tree_file::TreeJobs;
use watchdog::Watchdog;

use crate::chess::Game;
use crate::search::Summary;

/// GUIs give up on `isready` after ten seconds or so.
const READY_WITHIN: Duration = Duration::from_secs(4);
/// How long the first evaluation is worth waiting for where no flag can fall.
const GRACE: Duration = Duration::from_millis(500);
/// The longest sleep while something is owed.
const TICK: Duration = Duration::from_millis(50);

pub enum EngineCommand {
    /// Takes effect from the next search.
    Configure(Box<Options>),
    NewGame,
    /// Gets one [`EngineEvent::Ready`].
    IsReady,
    /// Gets one [`EngineEvent::Finished`]. A search that is still running ends first.
    Go(Box<GoRequest>),
    PonderHit,
    /// Saves the tree in `TreeFile` or loads it, which an event then tells of.
    Tree(TreeAction),
    Stop,
    /// Stops this search and any to come, and has whatever is owed answered very soon.
    Quit,
}

pub struct GoRequest {
    /// `None` if the position could not be read. The answer then has no move.
    pub game: Option<Game>,
    pub limits: Limits,
    /// Whether reports carry a line of play for every move, or only for the best.
    pub all_lines: bool,
}

#[derive(Debug)]
pub enum EngineEvent {
    /// Says what the engine is doing.
    Status(String),
    /// Says what went wrong, and what the engine does instead.
    Warning(String),
    /// Says what keeps the engine from searching.
    Error(String),
    Ready,
    Progress(SearchInfo),
    /// The side to move has no legal move.
    GameOver {
        checkmate: bool,
    },
    /// The answer that follows has to do without the network.
    Guessed(Guess),
    Finished(BestMove),
}

#[derive(Debug)]
pub struct SearchInfo {
    pub elapsed: Duration,
    /// `None` until the network has judged the position.
    pub summary: Option<Summary>,
}

#[derive(Debug)]
pub struct BestMove {
    /// The chosen move comes first in its summary.
    pub report: SearchInfo,
    /// `None` if there is no legal move or no usable network, or the engine resigns.
    pub best: Option<Move>,
    /// The expected reply.
    pub ponder: Option<Move>,
}

pub struct Engine {
    options: Options,
    inbox: Receiver<EngineMessage>,
    sender: MessageSender,
    loader: Loader,
    watchdog: Watchdog,
    tables: TablebaseLoader,
    tree_jobs: TreeJobs,
    rng: Xoshiro256PlusPlus,
    active: Option<ActiveSearch>,
    /// Counts searches, so that late messages from one are not taken for the next one's.
    searches: u64,
    new_game: bool,
    /// When each unanswered [`EngineCommand::IsReady`] came.
    pings: Vec<Instant>,
    /// When [`EngineCommand::Quit`] came.
    quit: Option<Instant>,
    events: Vec<EngineEvent>,
}

impl Engine {
    /// Other threads call `wake` when there is a reason to call [`Engine::poll`].
    pub fn new(
        options: Options,
        opener: Arc<dyn NetworkOpener>,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> Engine {
        let (sender, inbox) = MessageSender::new(wake);
        let mut tables = TablebaseLoader::default();
        tables.configure(options.syzygy_path.as_ref(), &sender);
        Engine {
            tables,
            tree_jobs: TreeJobs::default(),
            loader: Loader::new(&options, opener, sender.clone()),
            watchdog: Watchdog::default(),
            rng: Xoshiro256PlusPlus::seed_from_u64(options.seed_or_random()),
            options,
            inbox,
            sender,
            active: None,
            searches: 0,
            new_game: false,
            pings: Vec::new(),
            quit: None,
            events: Vec::new(),
        }
    }

    /// Call [`Engine::poll`] next.
    pub fn send(&mut self, command: EngineCommand, now: Instant) {
        self.watchdog.command(&command, now);
        if matches!(
            command,
            EngineCommand::Go(_) | EngineCommand::NewGame | EngineCommand::Quit
        ) {
            self.loader.interrupt_idle_job();
        }
        match command {
            EngineCommand::Configure(options) => {
                self.loader.configure(&options);
                self.tables
                    .configure(options.syzygy_path.as_ref(), &self.sender);
                self.options = *options;
            }
            EngineCommand::NewGame => self.new_game = true,
            EngineCommand::IsReady => self.pings.push(now),
            EngineCommand::Go(request) => {
                self.answer(now);
                self.searches += 1;
                let active = ActiveSearch::new(*request, &self.options, now, &mut self.events);
                self.active = Some(active);
            }
            EngineCommand::PonderHit => self.active.iter_mut().for_each(|t| t.ponder_hit(now)),
            EngineCommand::Tree(action) => match self.options.tree_file.clone() {
                Some(path) => self.tree_jobs.push(action, path),
                None => self
                    .events
                    .push(EngineEvent::Error("set TreeFile first".into())),
            },
            EngineCommand::Stop => self.active.iter_mut().for_each(|t| t.stop(now)),
            EngineCommand::Quit => self.quit = self.quit.or(Some(now)),
        }
        if let (Some(quit), Some(active)) = (self.quit, &mut self.active) {
            active.stop(quit);
        }
    }

    /// Does whatever is due at `now`, and tells what has happened since the last call.
    pub fn poll(&mut self, now: Instant) -> Vec<EngineEvent> {
        while let Ok(message) = self.inbox.try_recv() {
            self.receive(message);
        }
        self.tables.warn(&mut self.events);
        self.answer_pings(now);
        self.watch_device(now);
        self.run_tree_jobs(now);
        self.start_search(now);
        if let Some(active) = &mut self.active {
            if active.is_due(now) {
                self.answer(now);
            } else {
                self.events
                    .extend(active.progress(now).map(EngineEvent::Progress));
            }
        }
        mem::take(&mut self.events)
    }

    /// How long the caller may sleep unless it is woken; `None` is for ever.
    pub fn next_wakeup(&self, now: Instant) -> Option<Duration> {
        match &self.active {
            Some(active) => Some(active.until_deadline(now).map_or(TICK, |t| t.min(TICK))),
            None if !self.pings.is_empty() => Some(TICK),
            None => {
                let tuning = self
                    .loader
                    .has_idle_job()
                    .then(|| self.watchdog.until_idle(now));
                let saving = self.tree_jobs.next_auto_save(&self.options);
                let saving = saving.map(|due| due.saturating_duration_since(now));
                tuning
                    .into_iter()
                    .chain(saving)
                    .min()
                    .map(|time| time.max(TICK))
            }
        }
    }

    fn receive(&mut self, message: EngineMessage) {
        let searches = self.searches;
        let current = |search| search == searches;
        match message {
            EngineMessage::Loaded(loaded) => self.loader.accept(*loaded, &mut self.events),
            EngineMessage::Tables { folders, tables } => {
                self.tables.accept(folders, tables, &mut self.events);
            }
            EngineMessage::Summary { search, summary } => {
                if let Some(active) = self.active.as_mut().filter(|_| current(search)) {
                    self.watchdog.progress(summary.new_visits);
                    active.update(summary);
                }
            }
            EngineMessage::TreeJobDone {
                context,
                event,
                has_saved,
            } => {
                self.tree_jobs.is_dirty &= !has_saved;
                self.tree_jobs.is_running = false;
                self.loader.take_back(context, Ok(()), &mut self.events);
                self.events.extend(event);
            }
            EngineMessage::Returned {
                search,
                context,
                result,
            } => {
                let active = self.active.as_mut().filter(|_| current(search));
                if self.loader.take_back(context, result, &mut self.events) {
                    active
                        .filter(|it| it.is_running())
                        .into_iter()
                        .for_each(ActiveSearch::finish);
                } else {
                    active.into_iter().for_each(ActiveSearch::restart);
                }
            }
        }
    }

    fn answer_pings(&mut self, now: Instant) {
        let Some(&first) = self.pings.first() else {
            return;
        };
        if self.active.is_none() {
            self.loader.load();
            if self.loader.is_loading() || self.tables.is_loading() {
                if now < first + READY_WITHIN && self.quit.is_none_or(|quit| now < quit + GRACE) {
                    return;
                }
                self.events
                    .push(EngineEvent::Status("still loading".into()));
                self.loader.load_fallback(false);
            }
        }
        self.events
            .extend(self.pings.drain(..).map(|_| EngineEvent::Ready));
    }

    /// Takes a search off a device that has fallen silent, and one with time to spare off the
    /// CPU once the device is there. Uses idle time for tuning.
    fn watch_device(&mut self, now: Instant) {
        let Some(active) = &mut self.active else {
            if self.quit.is_none() && self.watchdog.until_idle(now).is_zero() {
                self.loader.start_idle_job();
            }
            return;
        };
        self.watchdog.searching(now);
        let should_move = if self.watchdog.is_on_fallback {
            self.loader.is_ready() && active.can_restart(now)
        } else {
            self.loader.uses_device() && self.watchdog.is_stalled(active.is_short_of_time(now), now)
        };
        if should_move && active.is_running() {
            active.restart();
            self.searches += 1;
        }
    }

    fn start_search(&mut self, now: Instant) {
        let Some(active) = self.active.as_mut().filter(|t| t.is_waiting()) else {
            return;
        };
        self.loader.load();
        let is_short_of_time = active.is_short_of_time(now);
        if self.tree_jobs.is_running && !is_short_of_time {
            return;
        }
        if self
            .watchdog
            .has_waited_enough(is_short_of_time, self.loader.is_loading(), now)
        {
            self.loader.load_fallback(self.tree_jobs.is_running);
        }
        if self.tables.is_loading() && !is_short_of_time {
            return;
        }
        if let Some(context) = self.loader.lend() {
            self.searches += 1;
            self.tree_jobs.search_started(now);
            self.watchdog.started(context.is_fallback, now);
            let new_game = mem::take(&mut self.new_game);
            let task = active.task(new_game, self.rng.random(), self.tables.loaded(), now);
            active.started(
                context.search(task, self.searches, self.sender.clone()),
                now,
            );
        } else if let Some(refusal) = self.loader.refusal() {
            self.events.push(EngineEvent::Error(refusal.into()));
            active.refuse();
        } else if self.loader.has_failed() {
            active.finish();
        }
    }

    fn answer(&mut self, now: Instant) {
        if let Some(active) = self.active.take() {
            let answer = active.answer(now, &mut self.rng, &mut self.events);
            self.events.push(EngineEvent::Finished(answer));
        }
    }
}

impl Drop for Engine {
    /// Gives a search a moment to leave the device, since drivers dislike an exit in mid-call.
    fn drop(&mut self) {
        self.loader.interrupt_idle_job();
        self.close(Instant::now());
        while self.loader.is_busy()
            && let Ok(message) = self.inbox.recv_timeout(Duration::from_millis(250))
        {
            self.receive(message);
        }
    }
}
