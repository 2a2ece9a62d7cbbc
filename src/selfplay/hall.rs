//! The threads of a run. Each has its own tables and lanes, and they share only the caches.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{self, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use super::Work;
use crate::eval::{EvalError, EvalParams, Evaluator, Queue};
use crate::memory::OutOfMemory;
use crate::search::Selector;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
/// Messages that may wait for the caller before the threads do.
const BACKLOG: usize = 1024;
/// Bounds a batch when the searches are very long.
pub const MAX_ROUND: u32 = 256;

/// Plays one game at a time, round by round. During a game it always has a round gathered.
pub trait Table: Sized {
    type Settings: Sync;
    /// What a table tells the caller.
    type News: Send;

    fn new(settings: &Self::Settings) -> Result<Self, OutOfMemory>;

    /// A run's games are numbered from 0.
    fn start_game(&mut self, number: u64, room: &mut Room<Self>);

    /// Who must evaluate the round, if the hall has more than one [`Judge`].
    fn judge(&self) -> usize {
        0
    }

    fn enqueue(&mut self, queue: &mut Queue);

    /// Applies the round's results and gathers the next. Returns whether the game goes on.
    fn advance(&mut self, queue: &Queue, room: &mut Room<Self>) -> bool;
}

/// What the tables of one thread share.
pub struct Room<'a, T: Table> {
    pub settings: &'a T::Settings,
    pub selector: Box<Selector>,
    /// Counts that have not been reported yet.
    pub work: Work,
    /// Likewise.
    pub news: Vec<T::News>,
}

/// An evaluator and how it is asked. The rounds for one judge share batches.
pub struct Judge<'a> {
    pub evaluator: &'a Evaluator,
    pub params: EvalParams,
    /// A batch is sent once it has this many positions, or when its thread has no more.
    pub batch: usize,
}

pub struct Hall<'a, T: Table> {
    pub settings: &'a T::Settings,
    pub judges: &'a [Judge<'a>],
    pub games: u64,
    /// On all threads together.
    pub tables: usize,
    pub threads: usize,
    pub stop: &'a AtomicBool,
}

pub enum Report<News> {
    News(News),
    /// The work so far. It comes up to ten times a second, as long as batches finish.
    Progress(Work),
}

enum Message<News> {
    News(News),
    Work(Work),
    Failure(EvalError),
}

/// What the threads share and change.
#[derive(Default)]
struct Shared {
    /// How many games have been begun.
    begun: AtomicU64,
    halted: AtomicBool,
}

impl<T: Table> Hall<'_, T> {
    /// Plays until every game is finished, `stop` is set or `on_report` breaks. That runs on the
    /// calling thread, and gets all the tables' news, even if an evaluator fails.
    pub fn run(
        &self,
        mut on_report: impl FnMut(Report<T::News>) -> anyhow::Result<ControlFlow<()>>,
    ) -> anyhow::Result<Work> {
        let shared = &Shared::default();
        thread::scope(|scope| {
            // Leaving this closure early drops the receiver, which ends the threads.
            let (sender, messages) = mpsc::sync_channel(BACKLOG);
            for thread in 0..self.threads {
                let sender = sender.clone();
                thread::Builder::new()
                    .name("games".into())
                    .spawn_scoped(scope, move || {
                        let mut worker = Worker::new(self, shared, sender);
                        if let Err(error) = worker.play((self.tables + thread) / self.threads) {
                            shared.halted.store(true, Ordering::Relaxed);
                            worker.send(Message::Failure(error));
                        }
                    })?;
            }
            drop(sender);

            let mut pass_on = |report| {
                let halt = on_report(report)?.is_break();
                anyhow::Ok(halt.then(|| shared.halted.store(true, Ordering::Relaxed)))
            };
            let (mut total, mut failure, mut shown) = (Work::default(), None, Instant::now());
            for message in messages {
                match message {
                    Message::News(news) => _ = pass_on(Report::News(news))?,
                    Message::Work(work) => total += work,
                    Message::Failure(error) => failure = failure.or(Some(error)),
                }
                if shown.elapsed() >= PROGRESS_INTERVAL {
                    shown = Instant::now();
                    pass_on(Report::Progress(total))?;
                }
            }
            failure.map_or(Ok(total), |error| Err(error.into()))
        })
    }
}

/// A lane with the games whose rounds it carries, by their place among the thread's tables.
struct Flight {
    judge: usize,
    /// How many of the thread's flights have this judge.
    lanes: usize,
    queue: Queue,
    tables: Vec<usize>,
}

struct Worker<'a, T: Table> {
    hall: &'a Hall<'a, T>,
    shared: &'a Shared,
    room: Room<'a, T>,
    tables: Vec<T>,
    /// For each judge, the tables that wait for a lane, longest first.
    ready: Vec<VecDeque<usize>>,
    /// The tables that have a game.
    playing: usize,
    messages: SyncSender<Message<T::News>>,
}

impl<'a, T: Table> Worker<'a, T> {
    fn new(
        hall: &'a Hall<T>,
        shared: &'a Shared,
        messages: SyncSender<Message<T::News>>,
    ) -> Worker<'a, T> {
        Worker {
            hall,
            shared,
            room: Room {
                settings: hall.settings,
                selector: Box::new(Selector::new()),
                work: Work::default(),
                news: Vec::new(),
            },
            tables: Vec::new(),
            ready: vec![VecDeque::new(); hall.judges.len()],
            playing: 0,
            messages,
        }
    }

    fn play(&mut self, tables: usize) -> Result<(), EvalError> {
        let mut flights = self.open_flights()?;
        for table in 0..tables {
            self.tables.push(T::new(self.hall.settings)?);
            self.start_game(table);
        }
        let mut reported = Instant::now();
        for turn in (0..flights.len()).cycle() {
            self.land(&mut flights[turn])?;
            if !self.is_stopping() {
                self.launch(&mut flights[turn])?;
            }
            self.room.work.usage += flights[turn].queue.take_usage();
            let over = (self.playing == 0 || self.is_stopping())
                && flights.iter().all(|flight| flight.tables.is_empty());
            if over || reported.elapsed() >= PROGRESS_INTERVAL / 4 {
                reported = Instant::now();
                let work = std::mem::take(&mut self.room.work);
                self.send(Message::Work(work));
            }
            if over {
                break;
            }
        }
        Ok(())
    }

    /// The judges share the lanes that a thread should keep in flight.
    fn open_flights(&self) -> Result<Vec<Flight>, EvalError> {
        let mut flights = Vec::new();
        for (judge, Judge { evaluator, .. }) in self.hall.judges.iter().enumerate() {
            let lanes = evaluator.backend().appetite().lanes;
            let lanes = lanes.div_ceil(self.hall.judges.len());
            for _ in 0..lanes {
                flights.push(Flight {
                    judge,
                    lanes,
                    queue: evaluator.queue()?,
                    tables: Vec::new(),
                });
            }
        }
        Ok(flights)
    }

    fn is_stopping(&self) -> bool {
        self.hall.stop.load(Ordering::Relaxed) || self.shared.halted.load(Ordering::Relaxed)
    }

    fn send(&self, message: Message<T::News>) {
        if self.messages.send(message).is_err() {
            self.shared.halted.store(true, Ordering::Relaxed);
        }
    }

    /// The tables that wait for the same judge as `table`.
    fn line(&mut self, table: usize) -> &mut VecDeque<usize> {
        let last = self.ready.len() - 1;
        &mut self.ready[self.tables[table].judge().min(last)]
    }

    /// Begins the run's next game at a table, if there is one.
    fn start_game(&mut self, table: usize) {
        let number = self.shared.begun.fetch_add(1, Ordering::Relaxed);
        if number < self.hall.games {
            self.tables[table].start_game(number, &mut self.room);
            self.line(table).push_back(table);
            self.playing += 1;
        }
    }

    /// Fills a batch from the lane's share of the tables, so that a few games keep every lane busy.
    fn launch(&mut self, flight: &mut Flight) -> Result<(), EvalError> {
        let Judge { params, batch, .. } = self.hall.judges[flight.judge];
        let share = self.playing.div_ceil(flight.lanes);
        let Flight { queue, tables, .. } = flight;
        queue.clear(&params);
        // Games that the cache serves in full must not hold a batch back for ever.
        for _ in 0..8 * batch {
            if queue.waiting() >= batch || tables.len() >= share {
                break;
            }
            let Some(table) = self.ready[flight.judge].pop_front() else {
                break;
            };
            let before = queue.waiting();
            self.tables[table].enqueue(queue);
            if queue.waiting() > before {
                tables.push(table);
            } else if self.advance(table, queue) {
                self.line(table).push_front(table);
            }
        }
        queue.submit()
    }

    fn land(&mut self, flight: &mut Flight) -> Result<(), EvalError> {
        if !flight.tables.is_empty() {
            flight.queue.collect()?;
        }
        for table in flight.tables.drain(..) {
            if self.advance(table, &flight.queue) {
                self.line(table).push_back(table);
            }
        }
        Ok(())
    }

    /// Whether the table's game goes on.
    fn advance(&mut self, table: usize, queue: &Queue) -> bool {
        let goes_on = self.tables[table].advance(queue, &mut self.room);
        for news in std::mem::take(&mut self.room.news) {
            self.send(Message::News(news));
        }
        if !goes_on {
            self.playing -= 1;
            self.start_game(table);
        }
        goes_on
    }
}
