//! The threads of a run. Each has its own games and lanes, and they share only the cache.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{self, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use shakmaty::Move;

use super::table::{Finished, Room, Table};
use super::{Settings, Statistics, Work};
use crate::data::GameRecord;
use crate::eval::{EvalError, Evaluator, Queue};
use crate::search::{Selector, Summary};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
/// Reports that may wait for the caller before the threads do.
const BACKLOG: usize = 1024;

pub enum Event {
    /// Sent only if [`Settings::report_moves`] is set.
    Move {
        game: u64,
        summary: Summary,
        played: Move,
    },
    Game {
        index: u64,
        record: GameRecord,
    },
    /// Comes up to ten times a second, as long as batches finish.
    Progress(Statistics),
}

enum Report {
    Move(u64, Summary, Move),
    Game(Finished),
    Work(Work),
    Failure(EvalError),
}

/// What the threads share.
struct Run<'a> {
    evaluator: &'a Evaluator,
    settings: &'a Settings,
    batch: usize,
    /// How many games have been begun.
    begun: AtomicU64,
    stop: &'a AtomicBool,
    failed: AtomicBool,
}

/// Plays games until all are finished or `stop` is set, and passes events to `on_event` on the
/// calling thread. Every finished game is passed on, even if the evaluator fails.
pub fn play(
    evaluator: &Evaluator,
    settings: &Settings,
    stop: &AtomicBool,
    mut on_event: impl FnMut(Event) -> anyhow::Result<()>,
) -> anyhow::Result<Statistics> {
    let plan = settings.plan(evaluator.backend().appetite());
    let run = &Run {
        evaluator,
        settings,
        batch: plan.batch,
        begun: AtomicU64::new(0),
        stop,
        failed: AtomicBool::new(false),
    };
    thread::scope(|scope| {
        // Leaving this closure early drops the receiver, which ends the threads.
        let (sender, reports) = mpsc::sync_channel(BACKLOG);
        for thread in 0..plan.threads {
            let tables = (plan.games + thread) / plan.threads;
            let mut worker = Worker::new(run, sender.clone());
            thread::Builder::new()
                .name("selfplay".into())
                .spawn_scoped(scope, move || {
                    if let Err(error) = worker.play(tables) {
                        run.failed.store(true, Ordering::Relaxed);
                        worker.send(Report::Failure(error));
                    }
                })?;
        }
        drop(sender);

        let (mut statistics, mut failure, mut shown) =
            (Statistics::default(), None, Instant::now());
        for report in reports {
            match report {
                Report::Move(game, summary, played) => on_event(Event::Move {
                    game,
                    summary,
                    played,
                })?,
                Report::Game(finished) => {
                    statistics.count(&finished);
                    let record = finished.record;
                    on_event(Event::Game {
                        index: record.index,
                        record,
                    })?;
                }
                Report::Work(work) => statistics.work += work,
                Report::Failure(error) => failure = failure.or(Some(error)),
            }
            if shown.elapsed() >= PROGRESS_INTERVAL {
                shown = Instant::now();
                on_event(Event::Progress(statistics))?;
            }
        }
        failure.map_or(Ok(statistics), |error| Err(error.into()))
    })
}

/// A lane with the games whose rounds it carries, by their place among the thread's tables.
struct Flight {
    queue: Queue,
    tables: Vec<usize>,
}

struct Worker<'a> {
    run: &'a Run<'a>,
    room: Room<'a>,
    tables: Vec<Table>,
    /// The tables that wait for a lane, longest first.
    ready: VecDeque<usize>,
    /// The tables that have a game.
    playing: usize,
    reports: SyncSender<Report>,
    /// Whether the caller has stopped listening.
    unheard: bool,
}

impl<'a> Worker<'a> {
    fn new(run: &'a Run, reports: SyncSender<Report>) -> Worker<'a> {
        Worker {
            run,
            room: Room {
                settings: run.settings,
                selector: Box::new(Selector::new()),
                work: Work::default(),
                played: None,
            },
            tables: Vec::new(),
            ready: VecDeque::new(),
            playing: 0,
            reports,
            unheard: false,
        }
    }

    fn play(&mut self, tables: usize) -> Result<(), EvalError> {
        let lanes = self.run.evaluator.backend().appetite().lanes;
        let mut flights = Vec::new();
        for _ in 0..lanes {
            flights.push(Flight {
                queue: self.run.evaluator.queue()?,
                tables: Vec::new(),
            });
        }
        for table in 0..tables {
            self.tables.push(Table::new(self.run.settings)?);
            self.start_game(table);
        }
        let mut reported = Instant::now();
        for turn in (0..lanes).cycle() {
            self.land(&mut flights[turn])?;
            if !self.is_stopping() {
                self.launch(&mut flights[turn], self.playing.div_ceil(lanes))?;
            }
            self.room.work.usage += flights[turn].queue.take_usage();
            let over = (self.playing == 0 || self.is_stopping())
                && flights.iter().all(|flight| flight.tables.is_empty());
            if over || reported.elapsed() >= PROGRESS_INTERVAL / 4 {
                reported = Instant::now();
                let work = std::mem::take(&mut self.room.work);
                self.send(Report::Work(work));
            }
            if over {
                break;
            }
        }
        Ok(())
    }

    fn is_stopping(&self) -> bool {
        self.unheard
            || self.run.stop.load(Ordering::Relaxed)
            || self.run.failed.load(Ordering::Relaxed)
    }

    fn send(&mut self, report: Report) {
        self.unheard |= self.reports.send(report).is_err();
    }

    /// Begins the run's next game at a table, if there is one.
    fn start_game(&mut self, table: usize) {
        let settings = self.run.settings;
        let number = self.run.begun.fetch_add(1, Ordering::Relaxed);
        if number < settings.games {
            self.tables[table].start_game(settings.first_game.wrapping_add(number), &mut self.room);
            self.ready.push_back(table);
            self.playing += 1;
        }
    }

    /// Fills a batch from up to `share` tables, so that a few games still keep every lane busy.
    fn launch(&mut self, flight: &mut Flight, share: usize) -> Result<(), EvalError> {
        let Flight { queue, tables } = flight;
        queue.clear(&self.run.settings.search.eval);
        // Games that the cache serves in full must not hold a batch back for ever.
        for _ in 0..8 * self.run.batch {
            if queue.waiting() >= self.run.batch || tables.len() >= share {
                break;
            }
            let Some(table) = self.ready.pop_front() else {
                break;
            };
            let before = queue.waiting();
            self.tables[table].enqueue(queue);
            if queue.waiting() > before {
                tables.push(table);
            } else if self.advance(table, queue) {
                self.ready.push_front(table);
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
                self.ready.push_back(table);
            }
        }
        Ok(())
    }

    /// Whether the table's game goes on.
    fn advance(&mut self, table: usize, queue: &Queue) -> bool {
        let finished = self.tables[table].advance(queue, &mut self.room);
        if let Some((game, summary, played)) = self.room.played.take() {
            self.send(Report::Move(game, summary, played));
        }
        let Some(finished) = finished else {
            return true;
        };
        self.send(Report::Game(finished));
        self.playing -= 1;
        self.start_game(table);
        false
    }
}
