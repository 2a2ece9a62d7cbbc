//! The playing engine: typed commands in, typed events out.
//!
//! [`Engine`] is a state machine that never blocks and never reads a clock. Networks load and
//! searches run on other threads, which report by mail, so the engine can always answer on time
//! with the best that it has.

mod clock;
mod guess;
mod job;
mod limits;
mod loader;
mod mail;
mod opener;
mod options;
mod rig;
mod strength;
mod tables;
#[cfg(test)]
mod tests;
mod thinking;
mod variety;
mod watch;

use std::mem;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use shakmaty::Move;

pub use clock::Clock;
pub use guess::Guess;
pub use limits::{Limits, depth_at};
use loader::Loader;
use mail::{Message, Post};
pub use opener::{Open, Opener};
pub use options::{AUTODISCOVER, Options};
use tables::Tables;
use thinking::Thinking;
use watch::Watch;

use crate::chess::Game;
use crate::search::Summary;

/// GUIs give up on `isready` after ten seconds or so.
const READY_WITHIN: Duration = Duration::from_secs(4);
/// How long the first evaluation is worth waiting for where no flag can fall.
const GRACE: Duration = Duration::from_millis(500);
/// The longest sleep while something is owed.
const TICK: Duration = Duration::from_millis(50);

pub enum Command {
    /// Takes effect from the next search.
    Configure(Box<Options>),
    NewGame,
    /// Gets one [`Event::Ready`].
    IsReady,
    /// Gets one [`Event::Finished`]. A search that is still running ends first.
    Go(Box<Request>),
    PonderHit,
    Stop,
    /// Stops this search and any to come, and has whatever is owed answered very soon.
    Quit,
}

pub struct Request {
    /// `None` if the position could not be read. The answer then has no move.
    pub game: Option<Game>,
    pub limits: Limits,
    /// Whether reports carry a line of play for every move, or only for the best.
    pub all_lines: bool,
}

#[derive(Debug)]
pub enum Event {
    /// Says what the engine is doing.
    Status(String),
    /// Says what went wrong, and what the engine does instead.
    Warning(String),
    /// Says what keeps the engine from searching.
    Error(String),
    Ready,
    Progress(Report),
    /// The side to move has no legal move.
    GameOver {
        checkmate: bool,
    },
    /// The answer that follows has to do without the network.
    Guessed(Guess),
    Finished(Answer),
}

#[derive(Debug)]
pub struct Report {
    pub elapsed: Duration,
    /// `None` until the network has judged the position.
    pub summary: Option<Summary>,
}

#[derive(Debug)]
pub struct Answer {
    /// The chosen move comes first in its summary.
    pub report: Report,
    /// `None` if there is no legal move or no usable network, or the engine resigns.
    pub best: Option<Move>,
    /// The expected reply.
    pub ponder: Option<Move>,
}

pub struct Engine {
    options: Options,
    inbox: Receiver<Message>,
    post: Post,
    loader: Loader,
    watch: Watch,
    tables: Tables,
    rng: Xoshiro256PlusPlus,
    thinking: Option<Thinking>,
    /// Counts searches, so that late mail from one is not taken for the next one's.
    searches: u64,
    new_game: bool,
    /// When each unanswered [`Command::IsReady`] came.
    pings: Vec<Instant>,
    /// When [`Command::Quit`] came.
    quit: Option<Instant>,
    events: Vec<Event>,
}

impl Engine {
    /// Other threads call `wake` when there is a reason to call [`Engine::poll`].
    pub fn new(
        options: Options,
        opener: Arc<dyn Open>,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> Engine {
        let (post, inbox) = Post::new(wake);
        let mut tables = Tables::default();
        tables.configure(options.syzygy_path.as_ref(), &post);
        Engine {
            tables,
            loader: Loader::new(&options, opener, post.clone()),
            watch: Watch::default(),
            rng: Xoshiro256PlusPlus::seed_from_u64(options.seed_or_random()),
            options,
            inbox,
            post,
            thinking: None,
            searches: 0,
            new_game: false,
            pings: Vec::new(),
            quit: None,
            events: Vec::new(),
        }
    }

    /// Call [`Engine::poll`] next.
    pub fn send(&mut self, command: Command, now: Instant) {
        self.watch.command(&command, now);
        if matches!(command, Command::Go(_) | Command::NewGame | Command::Quit) {
            self.loader.interrupt_chore();
        }
        match command {
            Command::Configure(options) => {
                self.loader.configure(&options);
                self.tables
                    .configure(options.syzygy_path.as_ref(), &self.post);
                self.options = *options;
            }
            Command::NewGame => self.new_game = true,
            Command::IsReady => self.pings.push(now),
            Command::Go(request) => {
                self.answer(now);
                self.searches += 1;
                let thinking = Thinking::new(*request, &self.options, now, &mut self.events);
                self.thinking = Some(thinking);
            }
            Command::PonderHit => self.thinking.iter_mut().for_each(|t| t.ponder_hit(now)),
            Command::Stop => self.thinking.iter_mut().for_each(|t| t.stop(now)),
            Command::Quit => self.quit = self.quit.or(Some(now)),
        }
        if let (Some(quit), Some(thinking)) = (self.quit, &mut self.thinking) {
            thinking.stop(quit);
        }
    }

    /// Does whatever is due at `now`, and tells what has happened since the last call.
    pub fn poll(&mut self, now: Instant) -> Vec<Event> {
        while let Ok(message) = self.inbox.try_recv() {
            self.receive(message);
        }
        self.tables.warn(&mut self.events);
        self.answer_pings(now);
        self.watch_device(now);
        self.start_search(now);
        if let Some(thinking) = &mut self.thinking {
            if thinking.is_due(now) {
                self.answer(now);
            } else {
                self.events
                    .extend(thinking.progress(now).map(Event::Progress));
            }
        }
        mem::take(&mut self.events)
    }

    /// How long the caller may sleep unless it is woken; `None` is for ever.
    pub fn leisure(&self, now: Instant) -> Option<Duration> {
        match &self.thinking {
            Some(thinking) => Some(thinking.until_deadline(now).map_or(TICK, |t| t.min(TICK))),
            None if !self.pings.is_empty() => Some(TICK),
            None => (self.loader.has_chore()).then(|| self.watch.until_idle(now).max(TICK)),
        }
    }

    fn receive(&mut self, message: Message) {
        let searches = self.searches;
        let current = |search| search == searches;
        match message {
            Message::Loaded(loaded) => self.loader.accept(*loaded, &mut self.events),
            Message::Tables { folders, tables } => {
                self.tables.accept(folders, tables, &mut self.events);
            }
            Message::Summary { search, summary } => {
                if let Some(thinking) = self.thinking.as_mut().filter(|_| current(search)) {
                    self.watch.progress(summary.new_visits);
                    thinking.update(summary);
                }
            }
            Message::Returned {
                search,
                rig,
                result,
            } => {
                let thinking = self.thinking.as_mut().filter(|_| current(search));
                if let Err(error) = result {
                    self.loader.retreat(rig, &error, &mut self.events);
                    thinking.into_iter().for_each(Thinking::restart);
                } else {
                    self.loader.take_back(rig);
                    thinking.into_iter().for_each(Thinking::halted);
                }
            }
        }
    }

    fn answer_pings(&mut self, now: Instant) {
        let Some(&first) = self.pings.first() else {
            return;
        };
        if self.thinking.is_none() {
            self.loader.load();
            if self.loader.is_loading() || self.tables.is_loading() {
                if now < first + READY_WITHIN && self.quit.is_none_or(|quit| now < quit + GRACE) {
                    return;
                }
                self.events.push(Event::Status("still loading".into()));
                self.loader.load_stand_in();
            }
        }
        self.events
            .extend(self.pings.drain(..).map(|_| Event::Ready));
    }

    /// Takes a search off a device that has fallen silent, and one with no deadline off the CPU
    /// once the device is there. Uses idle time for tuning.
    fn watch_device(&mut self, now: Instant) {
        let Some(thinking) = &mut self.thinking else {
            if self.quit.is_none() && self.watch.until_idle(now).is_zero() {
                self.loader.start_chore();
            }
            return;
        };
        self.watch.thinking(now);
        let should_move = if self.watch.on_stand_in {
            self.loader.is_ready() && !thinking.has_deadline()
        } else {
            self.loader.uses_device() && self.watch.is_stalled(thinking.is_impatient(now), now)
        };
        if should_move && thinking.is_running() {
            thinking.restart();
            self.searches += 1;
        }
    }

    fn start_search(&mut self, now: Instant) {
        let Some(thinking) = self.thinking.as_mut().filter(|t| t.is_waiting()) else {
            return;
        };
        self.loader.load();
        let (impatient, loading) = (thinking.is_impatient(now), self.loader.is_loading());
        if self.watch.has_waited_enough(impatient, loading, now) {
            self.loader.load_stand_in();
        }
        if self.tables.is_loading() && !impatient {
            return;
        }
        if let Some(rig) = self.loader.lend() {
            self.watch.started(rig.stand_in, now);
            let (new_game, seed) = (mem::take(&mut self.new_game), self.rng.random());
            let task = thinking.task(new_game, seed, self.tables.loaded(), now);
            thinking.started(rig.search(task, self.searches, self.post.clone()), now);
        } else if let Some(refusal) = self.loader.refusal() {
            self.events.push(Event::Error(refusal.into()));
            thinking.refuse();
        } else if self.loader.has_failed() {
            thinking.halted();
        }
    }

    fn answer(&mut self, now: Instant) {
        if let Some(thinking) = self.thinking.take() {
            let answer = thinking.answer(now, &mut self.rng, &mut self.events);
            self.events.push(Event::Finished(answer));
        }
    }
}

impl Drop for Engine {
    /// Gives a search a moment to leave the device, since drivers dislike an exit in mid-call.
    fn drop(&mut self) {
        self.thinking = None;
        self.loader.interrupt_chore();
        while self.loader.is_busy()
            && let Ok(message) = self.inbox.recv_timeout(Duration::from_millis(250))
        {
            self.receive(message);
        }
    }
}
