//! The threads of a run. Each has its own tables and lanes, and they share only the caches.
//!
//! News is held until the devices have passed a check that came after it. After a fault, every game
//! whose last news has not been passed on is played again from its start.

use std::collections::{BTreeSet, VecDeque};
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use super::Work;
use crate::backend::Health;
use crate::eval::{EvalError, EvalParams, Evaluator, Queue};
use crate::memory::OutOfMemory;
use crate::search::Selector;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
/// News that has waited this long for a check among the games' batches gets one of its own.
const LONGEST_HOLD: Duration = Duration::from_secs(1);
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

    /// A run's games are numbered from 0. After a device's fault, a number may come again.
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

/// What one turn of a table has brought.
struct Parcel<News> {
    news: Vec<News>,
    /// The game's number, if it is over.
    ended: Option<u64>,
    sent: Instant,
}

enum Message<News> {
    Parcel(Parcel<News>),
    Work(Work),
    Failure(EvalError),
}

/// Hands out the games' numbers.
#[derive(Default)]
struct Numbers {
    next: u64,
    /// Begun, and not yet passed on in full.
    open: BTreeSet<u64>,
    /// To be begun again.
    lost: BTreeSet<u64>,
}

/// What the threads share and change.
#[derive(Default)]
struct Shared {
    numbers: Mutex<Numbers>,
    /// Ends the threads.
    halted: AtomicBool,
}

impl Shared {
    fn numbers(&self) -> MutexGuard<'_, Numbers> {
        self.numbers.lock().expect("no holder of the lock panics")
    }

    /// The next of so many games, if there is one.
    fn begin(&self, games: u64) -> Option<u64> {
        let mut numbers = self.numbers();
        let number = numbers.lost.pop_first().unwrap_or(numbers.next);
        (number < games).then(|| {
            numbers.next = numbers.next.max(number + 1);
            numbers.open.insert(number);
            number
        })
    }

    fn halt(&self) {
        self.halted.store(true, Ordering::Relaxed);
    }
}

/// What the calling thread keeps from fault to fault.
struct Clerk<F> {
    on_report: F,
    total: Work,
    /// Whether `on_report` has asked for the end.
    is_done: bool,
}

impl<F> Clerk<F> {
    fn pass_on<News>(&mut self, report: Report<News>) -> anyhow::Result<()>
    where
        F: FnMut(Report<News>) -> anyhow::Result<ControlFlow<()>>,
    {
        self.is_done |= (self.on_report)(report)?.is_break();
        Ok(())
    }
}

impl<T: Table> Hall<'_, T> {
    /// Plays until every game is finished, `stop` is set or `on_report` breaks. That runs on the
    /// calling thread, and gets all the tables' sound news, even if an evaluator fails.
    pub fn run(
        &self,
        on_report: impl FnMut(Report<T::News>) -> anyhow::Result<ControlFlow<()>>,
    ) -> anyhow::Result<Work> {
        let shared = &Shared::default();
        let mut clerk = Clerk {
            on_report,
            total: Work::default(),
            is_done: false,
        };
        loop {
            let faults = self.health().faults;
            if faults > 0 {
                self.judges.iter().for_each(|j| j.evaluator.clear_cache());
            }
            let failure = thread::scope(|scope| {
                // Leaving this closure early drops the receiver, which ends the threads.
                let (sender, messages) = mpsc::sync_channel(BACKLOG);
                for thread in 0..self.threads {
                    let sender = sender.clone();
                    thread::Builder::new()
                        .name("games".into())
                        .spawn_scoped(scope, move || {
                            let mut worker = Worker::new(self, shared, sender);
                            if let Err(error) = worker.play((self.tables + thread) / self.threads) {
                                shared.halt();
                                worker.send(Message::Failure(error));
                            }
                        })?;
                }
                drop(sender);
                self.receive(&messages, faults, shared, &mut clerk)
            })?;
            if self.health().faults == faults {
                return failure.map_or(Ok(clerk.total), |error| Err(error.into()));
            }
            self.verify();
            if clerk.is_done || self.stop.load(Ordering::Relaxed) {
                return Ok(clerk.total);
            }
            let numbers = &mut *shared.numbers();
            numbers.lost.append(&mut numbers.open);
            shared.halted.store(false, Ordering::Relaxed);
        }
    }

    /// Passes on what the threads send until they have ended, and returns their first failure.
    fn receive(
        &self,
        messages: &Receiver<Message<T::News>>,
        faults: u64,
        shared: &Shared,
        clerk: &mut Clerk<impl FnMut(Report<T::News>) -> anyhow::Result<ControlFlow<()>>>,
    ) -> anyhow::Result<Option<EvalError>> {
        let (mut held, mut failure, mut shown) = (VecDeque::new(), None, Instant::now());
        loop {
            let message = messages.recv_timeout(PROGRESS_INTERVAL);
            let is_over = matches!(message, Err(RecvTimeoutError::Disconnected));
            let is_progress_due = message.is_ok() && shown.elapsed() >= PROGRESS_INTERVAL;
            match message {
                Ok(Message::Parcel(parcel)) => held.push_back(parcel),
                Ok(Message::Work(work)) => clerk.total += work,
                Ok(Message::Failure(error)) => failure = failure.or(Some(error)),
                Err(_) => {}
            }
            while let Some(Parcel { sent, .. }) = held.front() {
                let health = self.health();
                if health.faults != faults {
                    held.clear();
                    shared.halt();
                } else if health.vouches_for(*sent) {
                    let parcel = held.pop_front().expect("there is a first");
                    for news in parcel.news {
                        clerk.pass_on(Report::News(news))?;
                    }
                    (parcel.ended).inspect(|number| _ = shared.numbers().open.remove(number));
                } else if is_over || sent.elapsed() >= LONGEST_HOLD {
                    self.verify();
                } else {
                    break;
                }
            }
            if is_progress_due {
                shown = Instant::now();
                clerk.pass_on(Report::Progress(clerk.total))?;
            }
            if is_over {
                return Ok(failure);
            }
            if clerk.is_done {
                shared.halt();
            }
        }
    }

    fn health(&self) -> Health {
        let each = self.judges.iter().map(|j| j.evaluator.backend().health());
        each.fold(Health::default(), Health::and)
    }

    /// Whether the CPU has taken over from the devices.
    fn has_retreated(&self) -> bool {
        let health = self.health();
        health.faults > 0 && health.unchecked_since.is_none()
    }

    fn verify(&self) {
        for judge in self.judges {
            judge.evaluator.backend().verify();
        }
    }
}

/// A lane with the games whose rounds it carries, by their place among the thread's tables.
struct Flight {
    judge: usize,
    /// How many of the thread's flights have this judge.
    lanes: usize,
    batch: usize,
    queue: Queue,
    tables: Vec<usize>,
}

struct Worker<'a, T: Table> {
    hall: &'a Hall<'a, T>,
    shared: &'a Shared,
    room: Room<'a, T>,
    tables: Vec<T>,
    /// The game at each.
    numbers: Vec<u64>,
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
            numbers: Vec::new(),
            ready: vec![VecDeque::new(); hall.judges.len()],
            playing: 0,
            messages,
        }
    }

    fn play(&mut self, tables: usize) -> Result<(), EvalError> {
        let mut flights = self.open_flights()?;
        // The plan was made for a device, and on the CPU so many games would take hours to end.
        let most = flights.iter().map(|flight| flight.batch).sum();
        let tables = if self.hall.has_retreated() {
            tables.min(most)
        } else {
            tables
        };
        for table in 0..tables {
            self.tables.push(T::new(self.hall.settings)?);
            self.numbers.push(0);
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
        for (
            judge,
            &Judge {
                evaluator, batch, ..
            },
        ) in self.hall.judges.iter().enumerate()
        {
            let appetite = evaluator.backend().appetite();
            let lanes = appetite.lanes.div_ceil(self.hall.judges.len());
            let batch = if self.hall.has_retreated() {
                batch.min(appetite.batch)
            } else {
                batch
            };
            for _ in 0..lanes {
                flights.push(Flight {
                    judge,
                    lanes,
                    batch,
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
            self.shared.halt();
        }
    }

    /// The tables that wait for the same judge as `table`.
    fn line(&mut self, table: usize) -> &mut VecDeque<usize> {
        let last = self.ready.len() - 1;
        &mut self.ready[self.tables[table].judge().min(last)]
    }

    /// Begins the run's next game at a table, if there is one.
    fn start_game(&mut self, table: usize) {
        if let Some(number) = self.shared.begin(self.hall.games) {
            self.numbers[table] = number;
            self.tables[table].start_game(number, &mut self.room);
            self.line(table).push_back(table);
            self.playing += 1;
        }
    }

    /// Fills a batch from the lane's share of the tables, so that a few games keep every lane busy.
    fn launch(&mut self, flight: &mut Flight) -> Result<(), EvalError> {
        let (params, batch) = (self.hall.judges[flight.judge].params, flight.batch);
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
        if !goes_on || !self.room.news.is_empty() {
            let parcel = Parcel {
                news: std::mem::take(&mut self.room.news),
                ended: (!goes_on).then_some(self.numbers[table]),
                sent: Instant::now(),
            };
            self.send(Message::Parcel(parcel));
        }
        if !goes_on {
            self.playing -= 1;
            self.start_game(table);
        }
        goes_on
    }
}
