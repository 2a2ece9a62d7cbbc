//! A subject that waits for its searches, which end in any order.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use super::review::is_refuted;
use super::subject::Line;
use super::table::Job;
use super::{Finding, Subject};

/// A line of the subject, and a ply of its game.
pub type Place = (usize, usize);

pub struct Pending<'a> {
    pub subject: &'a Subject,
    lines: Vec<Line<'a>>,
    /// The searches that this round lacks, and those that it has.
    open: BTreeSet<Place>,
    found: BTreeMap<Place, Finding>,
    /// For each line. It is empty until the first round is over.
    pub findings: Vec<Vec<Finding>>,
}

impl<'a> Pending<'a> {
    pub fn new(subject: &'a Subject, lines: Vec<Line<'a>>) -> Pending<'a> {
        let places = (lines.iter().enumerate())
            .flat_map(|(index, line)| line.searched_plies().map(move |ply| (index, ply)));
        let mut pending = Pending {
            subject,
            open: places.collect(),
            lines,
            found: BTreeMap::new(),
            findings: Vec::new(),
        };
        pending.end_round();
        pending
    }

    pub fn is_done(&self) -> bool {
        self.open.is_empty()
    }

    pub fn jobs(&self) -> impl Iterator<Item = (Place, Job<'a>)> {
        self.open.iter().map(|&(line, ply)| {
            let job = Job {
                game: self.lines[line].game,
                ply,
                seeks_alternative: !self.findings.is_empty(),
            };
            ((line, ply), job)
        })
    }

    pub fn add(&mut self, place: Place, finding: Finding) {
        self.open.remove(&place);
        self.found.insert(place, finding);
        self.end_round();
    }

    fn end_round(&mut self) {
        if !self.open.is_empty() {
            return;
        }
        let found = mem::take(&mut self.found).into_iter();
        if !self.findings.is_empty() {
            // Backwards, since a move is judged by the position after it.
            for ((line, ply), alternative) in found.rev() {
                let findings = &mut self.findings[line][ply - self.lines[line].start..];
                let refuted = findings[1].standing.before();
                findings[0].revise(refuted, alternative);
            }
            return;
        }
        let mut found = found.map(|(_, finding)| finding);
        for (index, line) in self.lines.iter().enumerate() {
            let own = found.by_ref().take(line.searched_plies().len());
            let findings = self.findings.push_mut(own.chain(line.ending()).collect());
            let steps = (line.start..).zip(findings.windows(2));
            let refuted = steps.filter(|(ply, pair)| is_refuted(line.game, *ply, pair));
            self.open.extend(refuted.map(|(ply, _)| (index, ply)));
        }
    }
}
