//! Searches a stream of subjects a helping at a time, and hands them back in order.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;

use super::pending::Pending;
use super::subject::Line;
use super::table::{Agenda, Job, SearchTable};
use super::{Finding, Subject};
use crate::backend::BatchHints;
use crate::eval::Evaluator;
use crate::schedule::{BatchEvent, BatchScheduler, Work, Workload, tree_bytes};
use crate::search::SearchParams;

/// A helping has so many searches for each table. Tables stand idle for a moment after each.
const SEARCHES_PER_TABLE: usize = 32;
/// Bounds a helping of games that need little or no search.
const HELPING_TEXT_BYTES: usize = 16 << 20;
/// For all trees together. A search that fills its share prunes its tree.
const TREES_BYTES: usize = 2 << 30;

/// What each position gets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effort {
    Visits(u32),
    /// Of the whole machine.
    Time(Duration),
}

impl Effort {
    pub(super) fn visits(self) -> u64 {
        match self {
            Effort::Visits(visits) => visits.into(),
            Effort::Time(_) => u64::MAX,
        }
    }
}

pub enum Event<'a> {
    /// With a finding for each position of each line that was searched, the main line first.
    Subject(&'a Subject, &'a [Vec<Finding>]),
    /// The work so far, and about which line of the file it has reached.
    Progress(Work, f64),
}

pub struct Analyst {
    pub effort: Effort,
    pub search: SearchParams,
    pub threads: usize,
    /// Whether to search the variations too.
    pub variations: bool,
}

impl Analyst {
    fn workload(&self, searches: usize) -> Workload {
        Workload::new(
            searches as u64,
            self.effort.visits(),
            &self.search,
            self.threads,
        )
    }

    pub fn cache_bytes(&self, hints: BatchHints) -> usize {
        self.workload(usize::MAX).cache_bytes(hints)
    }

    /// Goes on until the subjects end or `stop` is set. One that cannot be read ends them, after
    /// all before it have been passed on.
    pub fn run(
        &self,
        evaluator: &Evaluator,
        mut subjects: impl Iterator<Item = Result<Subject>>,
        stop: &AtomicBool,
        mut on_event: impl FnMut(Event) -> Result<()>,
    ) -> Result<Work> {
        let hints = evaluator.backend().hints();
        let tables = self.workload(usize::MAX).plan(hints).slots;
        let (mut total, mut ended) = (Work::default(), None);
        while ended.is_none() && !stop.load(Relaxed) {
            let (mut helping, mut positions, mut bytes) = (Vec::new(), 0, 0);
            while positions < SEARCHES_PER_TABLE * tables && bytes < HELPING_TEXT_BYTES {
                match subjects.next() {
                    Some(Ok(subject)) => {
                        positions += self.jobs(&subject).count().max(1);
                        bytes += helping.push_mut(subject).text.len();
                    }
                    end => {
                        ended = Some(end.transpose().map(drop));
                        break;
                    }
                }
            }
            total = self.work_through(&helping, evaluator, total, stop, &mut on_event)?;
            // A short helping is over before the hall's first report.
            if let Some(last) = helping.last() {
                on_event(Event::Progress(total, last.last_line as f64))?;
            }
        }
        ended.transpose()?;
        Ok(total)
    }

    fn lines<'a>(&self, subject: &'a Subject) -> impl Iterator<Item = Line<'a>> + use<'a> {
        let lines = subject.study().into_iter().flat_map(|study| study.lines());
        lines.take(if self.variations { usize::MAX } else { 1 })
    }

    fn jobs<'a>(&self, subject: &'a Subject) -> impl Iterator<Item = Job<'a>> + use<'a> {
        self.lines(subject).flat_map(|line| {
            line.searched_plies().map(move |ply| Job {
                game: line.game,
                ply,
                seeks_alternative: false,
            })
        })
    }

    /// Returns the `earlier` work with its own.
    fn work_through(
        &self,
        helping: &[Subject],
        evaluator: &Evaluator,
        earlier: Work,
        stop: &AtomicBool,
        on_event: &mut impl FnMut(Event) -> Result<()>,
    ) -> Result<Work> {
        let lines_of = |subject| self.lines(subject).collect();
        let pending = helping.iter().map(|it| Pending::new(it, lines_of(it)));
        let mut waiting: VecDeque<_> = pending.collect();
        let (first_line, last_line) = match helping {
            [] => return Ok(earlier),
            [first, ..] => (first.first_line - 1, helping[helping.len() - 1].last_line),
        };
        let (mut total, mut reached) = (earlier, 0.0f64);
        // The second round, if there is one, seeks alternatives to moves that were refuted.
        loop {
            hand_over(&mut waiting, on_event)?;
            let open = waiting.iter().enumerate().flat_map(|(subject, pending)| {
                (pending.jobs()).map(move |(place, job)| ((subject, place), job))
            });
            let (places, jobs): (Vec<_>, Vec<_>) = open.unzip();
            if jobs.is_empty() || stop.load(Relaxed) {
                return Ok(total);
            }
            let (before, count) = (total, jobs.len() as f64);
            let subjects = waiting.len();
            total += self.search_all(jobs, evaluator, stop, |report| match report {
                BatchEvent::Output((number, finding)) => {
                    let (subject, place) = places[number];
                    let handed_over = subjects - waiting.len();
                    waiting[subject - handed_over].add(place, finding);
                    hand_over(&mut waiting, on_event)
                }
                BatchEvent::Progress(mut work) => {
                    reached = reached.max(work.positions as f64 / count).min(1.0);
                    let lines = last_line.saturating_sub(first_line) as f64;
                    work += before;
                    on_event(Event::Progress(work, first_line as f64 + reached * lines))
                }
            })?;
        }
    }

    fn search_all(
        &self,
        jobs: Vec<Job>,
        evaluator: &Evaluator,
        stop: &AtomicBool,
        mut on_report: impl FnMut(BatchEvent<(usize, Finding)>) -> Result<()>,
    ) -> Result<Work> {
        let workload = self.workload(jobs.len());
        let plan = workload.plan(evaluator.backend().hints());
        let agenda = &Agenda {
            jobs,
            effort: self.effort,
            search: self.search,
            tables: plan.slots,
            tree_bytes: tree_bytes(workload.visits).min(TREES_BYTES / plan.slots),
        };
        let scheduler = BatchScheduler {
            evaluators: &[evaluator],
            workload,
            stop,
        };
        scheduler.run(
            || SearchTable::new(agenda),
            |report| on_report(report).map(ControlFlow::Continue),
        )
    }
}

/// Passes on the subjects at the front that lack nothing.
fn hand_over(
    waiting: &mut VecDeque<Pending>,
    on_event: &mut impl FnMut(Event) -> Result<()>,
) -> Result<()> {
    while let Some(done) = waiting.pop_front_if(|it| it.is_done()) {
        on_event(Event::Subject(done.subject, &done.findings))?;
    }
    Ok(())
}
