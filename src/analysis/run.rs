//! Searches a stream of subjects a helping at a time, and hands them back in order.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;

use super::table::{Agenda, Job, SearchTable};
use super::{Finding, Subject};
use crate::backend::Appetite;
use crate::eval::Evaluator;
use crate::search::SearchParams;
use crate::selfplay::{self, Hall, Judge, MAX_VISITS, Report, Work};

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
    /// With a finding for each position of its game, if it has one.
    Subject(&'a Subject, &'a [Finding]),
    /// The work so far, and about which line of the file it has reached.
    Progress(Work, f64),
}

pub struct Analyst {
    pub effort: Effort,
    pub search: SearchParams,
    pub threads: usize,
}

impl Analyst {
    /// Self-play whose searches need as much of the machine.
    fn like_self_play(&self, searches: usize) -> selfplay::Settings {
        selfplay::Settings {
            games: searches as u64,
            visits: self.effort.visits().min(MAX_VISITS.into()) as u32,
            search: self.search,
            threads: self.threads,
            ..selfplay::Settings::default()
        }
    }

    pub fn cache_bytes(&self, appetite: Appetite) -> usize {
        self.like_self_play(usize::MAX).cache_bytes(appetite)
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
        let appetite = evaluator.backend().appetite();
        let tables = self.like_self_play(usize::MAX).plan(appetite).games;
        let (mut total, mut ended) = (Work::default(), None);
        while ended.is_none() && !stop.load(Relaxed) {
            let (mut helping, mut positions, mut bytes) = (Vec::new(), 0, 0);
            while positions < SEARCHES_PER_TABLE * tables && bytes < HELPING_TEXT_BYTES {
                match subjects.next() {
                    Some(Ok(subject)) => {
                        positions += subject.study().map_or(1, |it| it.game().plies() + 1);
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

    /// Returns the `earlier` work with its own.
    fn work_through(
        &self,
        helping: &[Subject],
        evaluator: &Evaluator,
        earlier: Work,
        stop: &AtomicBool,
        on_event: &mut impl FnMut(Event) -> Result<()>,
    ) -> Result<Work> {
        let mut desk = Desk::new(helping);
        let jobs = desk.jobs();
        desk.hand_over(on_event)?;
        if jobs.is_empty() {
            return Ok(earlier);
        }
        let like = self.like_self_play(jobs.len());
        let plan = like.plan(evaluator.backend().appetite());
        let agenda = &Agenda {
            jobs,
            effort: self.effort,
            search: self.search,
            tables: plan.games,
            tree_bytes: like.tree_bytes().min(TREES_BYTES / plan.games),
        };
        let hall = Hall::<SearchTable> {
            settings: agenda,
            judges: &[Judge {
                evaluator,
                params: self.search.eval,
                batch: plan.batch,
            }],
            games: agenda.jobs.len() as u64,
            tables: plan.games,
            threads: plan.threads,
            stop,
        };
        let lines = [
            helping[0].first_line - 1,
            helping[helping.len() - 1].last_line,
        ];
        let with_earlier = |mut work: Work| {
            work += earlier;
            work
        };
        let work = hall.run(|report| {
            match report {
                Report::News((number, finding)) => {
                    desk.findings[number] = Some(finding);
                    desk.hand_over(on_event)?;
                }
                Report::Progress(work) => {
                    let share = work.positions as f64 / agenda.jobs.len() as f64;
                    let line = lines[0] as f64 + share.min(1.0) * (lines[1] - lines[0]) as f64;
                    on_event(Event::Progress(with_earlier(work), line))?;
                }
            }
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(with_earlier(work))
    }
}

/// Collects findings, which come in any order, until the first subject has all of its own.
struct Desk<'a> {
    /// Those not yet handed over, with the number of searches that each needs.
    waiting: VecDeque<(&'a Subject, usize)>,
    /// By the number of their job.
    findings: Vec<Option<Finding>>,
    /// The first subject's first job, and its first that may lack a finding.
    first_job: usize,
    first_open: usize,
}

impl<'a> Desk<'a> {
    fn new(helping: &'a [Subject]) -> Desk<'a> {
        let searches = |subject: &Subject| match subject.study() {
            Some(study) => study.game().plies() + usize::from(study.ending().is_none()),
            None => 0,
        };
        let waiting = helping.iter().map(|subject| (subject, searches(subject)));
        let waiting: VecDeque<_> = waiting.collect();
        Desk {
            findings: vec![None; waiting.iter().map(|&(_, searches)| searches).sum()],
            waiting,
            first_job: 0,
            first_open: 0,
        }
    }

    fn jobs(&self) -> Vec<Job<'a>> {
        let games = (self.waiting.iter())
            .filter_map(|&(subject, searches)| Some((subject.study()?.game(), searches)));
        let jobs =
            games.flat_map(|(game, searches)| (0..searches).map(move |ply| Job { game, ply }));
        jobs.collect()
    }

    fn hand_over(&mut self, on_event: &mut impl FnMut(Event) -> Result<()>) -> Result<()> {
        let found = self.findings[self.first_open..].iter();
        self.first_open += found.take_while(|finding| finding.is_some()).count();
        while let Some((subject, searches)) = (self.waiting)
            .pop_front_if(|&mut (_, searches)| self.first_job + searches <= self.first_open)
        {
            let own = self.findings[self.first_job..][..searches].iter_mut();
            let ending = subject.study().and_then(|study| study.ending());
            let findings: Vec<_> = own.filter_map(Option::take).chain(ending).collect();
            self.first_job += searches;
            on_event(Event::Subject(subject, &findings))?;
        }
        Ok(())
    }
}
