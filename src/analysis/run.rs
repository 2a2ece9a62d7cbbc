//! Reviews a stream of games a chunk at a time, and passes them on in order.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Result;

use super::game_tree::GameTree;
use super::human::HumanNetwork;
use super::review::GameReview;
use super::searches::{SearchJob, search_all};
use super::{InputEntry, ReviewConfig};
use crate::eval::Evaluator;
use crate::schedule::{BatchEvent, Work};

/// A second search has this many times the budget of the first.
const SECOND_SEARCH_FACTOR: u32 = 4;
/// A chunk has this many positions for each search that runs at once. In a larger one the device
/// idles less at the end of each pass, and more is lost when the run is stopped.
const POSITIONS_PER_SLOT: usize = 16;
/// Bounds a chunk of games that need little or no search.
const CHUNK_TEXT_BYTES: usize = 16 << 20;
/// For the progress bar: about the share of a chunk's remaining work that a pass over games does.
const PASS_SHARE: f64 = 0.5;

pub enum ReviewUpdate<'a> {
    /// With its review, if it is a game or a position.
    Entry(&'a InputEntry, Option<GameReview>),
    /// The work so far, and about which line of the file it has reached.
    Progress(Work, f64),
}

pub struct Reviewer<'a> {
    pub config: &'a ReviewConfig,
    pub evaluator: &'a Evaluator,
    pub human: Option<HumanNetwork>,
    pub stop: &'a AtomicBool,
}

/// An entry in the reorder buffer.
struct PendingEntry<'a> {
    entry: &'a InputEntry,
    tree: Option<GameTree<'a>>,
    /// The searches of this pass that have not finished.
    running: usize,
    /// Those of the next pass, by node.
    next_jobs: Vec<(usize, SearchJob<'a>)>,
}

impl Reviewer<'_> {
    /// Goes on until the entries end or `stop` is set. One that cannot be read ends them, after
    /// all before it have been passed on.
    pub fn run(
        &mut self,
        mut entries: impl Iterator<Item = Result<InputEntry>>,
        mut on_update: impl FnMut(ReviewUpdate) -> Result<()>,
    ) -> Result<Work> {
        let plan = self
            .config
            .workload()
            .plan(self.evaluator.backend().hints());
        let chunk_positions = POSITIONS_PER_SLOT * plan.slots;
        let mut total = Work::default();
        let mut ended = None;
        while ended.is_none() && !self.stop.load(Relaxed) {
            let mut chunk = Vec::new();
            let mut positions = 0;
            let mut bytes = 0;
            while positions < chunk_positions && bytes < CHUNK_TEXT_BYTES {
                match entries.next() {
                    Some(Ok(entry)) => {
                        positions += self.positions_in(&entry);
                        bytes += chunk.push_mut(entry).text.len();
                    }
                    end => {
                        ended = Some(end.transpose().map(drop));
                        break;
                    }
                }
            }
            if let [first, ..] = &chunk[..] {
                let start = first.first_line as f64 - 1.0;
                let end = chunk[chunk.len() - 1].last_line as f64;
                self.review_chunk(&chunk, (start, end), &mut total, &mut on_update)?;
                on_update(ReviewUpdate::Progress(total, end))?;
            }
        }
        ended.transpose()?;
        Ok(total)
    }

    fn positions_in(&self, entry: &InputEntry) -> usize {
        let lines = entry.parsed().into_iter().flat_map(|parsed| parsed.lines());
        let searched = lines.take(if self.config.variations {
            usize::MAX
        } else {
            1
        });
        1 + searched.map(|it| it.game.plies() - it.start).sum::<usize>()
    }

    /// Searches in passes: every position in the first, and what is in doubt in the others. The
    /// chunk lies between the lines `start` and `end` of the file.
    fn review_chunk(
        &mut self,
        chunk: &[InputEntry],
        (mut start, end): (f64, f64),
        total: &mut Work,
        on_update: &mut impl FnMut(ReviewUpdate) -> Result<()>,
    ) -> Result<()> {
        let pending = chunk.iter().map(|entry| self.prepare(entry));
        let mut pending = pending.collect::<Result<VecDeque<_>>>()?;
        let share = if chunk[0].is_pgn { PASS_SHARE } else { 1.0 };
        let mut budget = self.config.budget;
        loop {
            pass_on_finished(&mut pending, on_update)?;
            if pending.is_empty() || self.stop.load(Relaxed) {
                return Ok(());
            }
            let mut owners = Vec::new();
            let mut jobs = Vec::new();
            for (index, entry) in pending.iter_mut().enumerate() {
                entry.running = entry.next_jobs.len();
                for (node, job) in entry.next_jobs.drain(..) {
                    owners.push((index, node));
                    jobs.push(job);
                }
            }
            let entries = pending.len();
            let earlier = *total;
            let lines = share * (end - start).max(0.0);
            let on_search = |event| match event {
                BatchEvent::Output((job, result)) => {
                    let (index, node): (usize, usize) = owners[job];
                    let passed_on = entries - pending.len();
                    let entry = &mut pending[index - passed_on];
                    let tree = entry.tree.as_mut().expect("only games have jobs");
                    tree.add_result(node, result);
                    entry.running -= 1;
                    if entry.running == 0 {
                        entry.next_jobs = tree.next_jobs();
                    }
                    pass_on_finished(&mut pending, on_update)
                }
                BatchEvent::Progress(mut work) => {
                    let done = (work.positions as f64 / owners.len() as f64).min(1.0);
                    work += earlier;
                    on_update(ReviewUpdate::Progress(work, start + done * lines))
                }
            };
            *total += search_all(
                &jobs,
                budget,
                self.config,
                self.evaluator,
                self.stop,
                on_search,
            )?;
            start += lines;
            budget = self.config.budget.times(SECOND_SEARCH_FACTOR);
        }
    }

    fn prepare<'a>(&mut self, entry: &'a InputEntry) -> Result<PendingEntry<'a>> {
        let mut tree = entry
            .parsed()
            .map(|parsed| GameTree::new(parsed, self.config.variations));
        if let (Some(tree), Some(network)) = (&mut tree, &mut self.human) {
            tree.add_human_policies(network)?;
        }
        Ok(PendingEntry {
            entry,
            next_jobs: tree.as_ref().map_or_else(Vec::new, GameTree::next_jobs),
            tree,
            running: 0,
        })
    }
}

/// Passes on the entries at the front that need no more searches.
fn pass_on_finished(
    pending: &mut VecDeque<PendingEntry>,
    on_update: &mut impl FnMut(ReviewUpdate) -> Result<()>,
) -> Result<()> {
    while let Some(done) = pending.pop_front_if(|it| it.running == 0 && it.next_jobs.is_empty()) {
        on_update(ReviewUpdate::Entry(
            done.entry,
            done.tree.map(GameTree::into_review),
        ))?;
    }
    Ok(())
}
