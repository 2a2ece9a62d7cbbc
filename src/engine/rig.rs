//! Everything that a search needs, and the thread that runs one.

use std::mem;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use shakmaty::{Move, Position};

use super::mail::{Message, Post, survive};
use super::tables::Advice;
use super::workers::Workers;
use crate::chess::{Game, Tablebases};
use crate::eval::Evaluator;
use crate::eval::choice::Opened;
use crate::search::{Noise, Probe, SearchParams, Summary, Tree};

/// The evaluation cache gets one part in this many of `Hash`, and the tree the rest.
const CACHE_SHARE: usize = 4;

pub struct Rig {
    /// Which of the loader's setups this was built for.
    pub generation: u64,
    /// Whether it only fills in until the wanted device is ready.
    pub stand_in: bool,
    evaluator: Evaluator,
    workers: Workers,
    tree: Tree,
    /// What the tree was grown with.
    params: SearchParams,
    tables: Option<Arc<Tablebases>>,
    dropped_tables: usize,
}

pub struct Task {
    pub game: Game,
    /// The root moves to consider.
    pub moves: Vec<Move>,
    pub params: SearchParams,
    pub noise: Option<Noise>,
    pub seed: u64,
    /// A limit on the root's visits, reused ones included.
    pub visits: u64,
    /// A limit on new visits.
    pub playouts: u64,
    /// Look for a mate in this many moves.
    pub mate: Option<u32>,
    pub new_game: bool,
    /// Whether to do without earlier visits.
    pub afresh: bool,
    pub tables: Option<Arc<Tablebases>>,
    /// How long to wait for the tables at the root; `None` is for ever.
    pub patience: Option<Duration>,
    /// How many of the best moves are sure of their visits.
    pub searched_lines: usize,
    /// How many of the best moves get a line of play.
    pub lines: usize,
}

/// Ends a search when it is dropped.
pub struct Leash(Sender<()>);

#[cfg(test)]
impl Leash {
    /// One that holds no search.
    pub fn loose() -> Leash {
        Leash(mpsc::channel().0)
    }
}

impl Drop for Leash {
    fn drop(&mut self) {
        // The search may have ended by itself.
        let _ = self.0.send(());
    }
}

impl Rig {
    pub fn new(opened: &Opened, hash_bytes: usize, generation: u64, stand_in: bool) -> Result<Rig> {
        let cache_bytes = hash_bytes / CACHE_SHARE;
        let evaluator = Evaluator::new(opened.backend.clone(), opened.network.format, cache_bytes)?;
        Ok(Rig {
            generation,
            stand_in,
            workers: Workers::new(&evaluator, opened.threads)?,
            evaluator,
            tree: Tree::new(hash_bytes - cache_bytes)?,
            params: SearchParams::default(),
            tables: None,
            dropped_tables: 0,
        })
    }

    /// Searches on a new thread, which mails summaries and at last the rig itself.
    pub fn search(mut self: Box<Rig>, task: Task, search: u64, post: Post) -> Leash {
        let (end, ended) = mpsc::channel();
        let leash = Leash(end.clone());
        thread::spawn(move || {
            let publish = |summary| post.send(Message::Summary { search, summary });
            let result = survive(|| {
                let ends_within = |time| ended.recv_timeout(time).is_ok();
                self.run(&task, &end, ends_within, publish)
            });
            post.send(Message::Returned {
                search,
                rig: self,
                result,
            });
        });
        leash
    }

    fn run(
        &mut self,
        task: &Task,
        end: &Sender<()>,
        ends_within: impl Fn(Duration) -> bool,
        publish: impl Fn(Summary),
    ) -> Result<()> {
        let mut advice = Advice::ask(task.tables.clone(), &task.game, &task.moves, task.patience);
        self.prepare(task, &advice);
        let lines = match advice.reorders() {
            true => task.moves.len(),
            false => task.lines,
        };
        let visits = (self.tree.visits().saturating_add(task.playouts)).min(task.visits);
        let started = Instant::now();
        // Often enough that the engine's last summary lacks only a few percent of the visits.
        let pause =
            || (started.elapsed() / 50).clamp(Duration::from_millis(1), Duration::from_millis(20));
        self.workers.run(
            &mut self.tree,
            &task.params,
            visits,
            |_| end.send(()).expect("the receiver outlives the search"),
            |running| {
                while !ends_within(pause()) {
                    advice.wait(Duration::ZERO);
                    publish(advice.apply(running.summary(lines)));
                }
            },
        )?;
        // A search that is limited by its visits must not depend on a race with the solver.
        advice.wait(match self.tree.visits() >= visits {
            true => task.patience.unwrap_or(Duration::MAX),
            false => Duration::ZERO,
        });
        publish(advice.apply(self.tree.summary(lines)));
        Ok(())
    }

    fn prepare(&mut self, task: &Task, advice: &Advice) {
        if task.new_game {
            self.evaluator.clear_cache();
        }
        let address = |tables: &Option<Arc<Tablebases>>| tables.as_ref().map(Arc::as_ptr);
        let dropped = advice.leaves.as_ref().map_or(0, |tables| tables.dropped());
        let is_stale = mem::replace(&mut self.dropped_tables, dropped) != dropped
            || task.params != self.params
            || address(&advice.leaves) != address(&self.tables);
        if task.new_game || task.afresh || is_stale {
            self.tree.clear();
            (self.params, self.tables) = (task.params, advice.leaves.clone());
            let probe = |tables: Arc<Tablebases>| -> Probe { Arc::new(move |at| tables.probe(at)) };
            self.tree.set_probe(self.tables.clone().map(probe));
        }
        self.tree.set_position(&task.game);
        let moves = advice.root.as_ref().map_or(&task.moves, |root| &root.moves);
        if moves.len() < task.game.position().legal_moves().len() {
            self.tree.restrict(moves);
        }
        self.tree.set_lines(task.searched_lines);
        if let Some(moves) = task.mate {
            self.tree.seek_mate(moves);
        }
        if let Some(noise) = task.noise {
            let mut rng = Xoshiro256PlusPlus::seed_from_u64(task.seed);
            self.tree.set_noise(noise, &mut rng);
        }
    }
}
