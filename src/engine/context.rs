//! The search context: everything that a search needs, and the thread that runs one.

use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;

use super::channel::{EngineMessage, MessageSender};
use crate::chess::Game;
use crate::devices::OpenNetwork;
use crate::eval::Evaluator;
use crate::schedule::SearchThreads;
use crate::search::{Noise, Query, Searcher, Summary};
use crate::util::sync::catch_panic;

/// The evaluation cache gets one part in this many of `Hash`, and the tree the rest.
const CACHE_SHARE: usize = 4;

pub struct SearchContext {
    /// Which of the loader's configurations this was built for.
    pub generation: u64,
    /// Whether it is the CPU fallback, which serves until the wanted device is ready.
    pub is_fallback: bool,
    pub on_device: bool,
    pub network: OpenNetwork,
    /// The evaluator's epoch, in which the whole tree was grown.
    epoch: u64,
    pub evaluator: Evaluator,
    threads: SearchThreads,
    pub searcher: Searcher,
    /// Whether the last search can go on where it paused.
    pub can_resume: bool,
}

pub struct SearchTask {
    pub game: Game,
    pub query: Query,
    pub noise: Option<Noise>,
    pub seed: u64,
    pub new_game: bool,
    /// Whether this is the search that has paused.
    pub resumes: bool,
    /// How many of the best moves get a line of play.
    pub lines: usize,
}

/// Ends a search when it is dropped.
pub struct StopGuard(Sender<()>);

#[cfg(test)]
impl StopGuard {
    /// One that holds no search.
    pub fn detached() -> StopGuard {
        StopGuard(mpsc::channel().0)
    }
}

impl Drop for StopGuard {
    fn drop(&mut self) {
        // The search may have ended by itself.
        let _ = self.0.send(());
    }
}

impl SearchContext {
    pub fn new(opened: &OpenNetwork, hash_bytes: usize) -> Result<SearchContext> {
        let cache_bytes = hash_bytes / CACHE_SHARE;
        let evaluator = opened.evaluator(cache_bytes)?;
        Ok(SearchContext {
            generation: 0,
            is_fallback: false,
            can_resume: false,
            epoch: evaluator.recover(),
            on_device: evaluator.hints().on_device,
            network: opened.clone(),
            threads: SearchThreads::new(&evaluator, opened.threads)?,
            evaluator,
            searcher: Searcher::new(hash_bytes - cache_bytes)?,
        })
    }

    /// Whether a device has failed since this was built, which voids the tree.
    pub fn has_faulted(&self) -> bool {
        self.evaluator.epoch() != self.epoch
    }

    /// Searches on a new thread, which sends summaries and at last the context itself.
    pub fn search(
        mut self: Box<SearchContext>,
        task: SearchTask,
        search: u64,
        sender: MessageSender,
    ) -> StopGuard {
        let (end, ended) = mpsc::channel();
        let stop_guard = StopGuard(end.clone());
        thread::spawn(move || {
            let publish = |summary| sender.send(EngineMessage::Summary { search, summary });
            let result = catch_panic(|| {
                let ends_within = |time| ended.recv_timeout(time).is_ok();
                self.run(task, &end, ends_within, publish)
            });
            sender.send(EngineMessage::Returned {
                search,
                context: self,
                result,
            });
        });
        stop_guard
    }

    fn run(
        &mut self,
        task: SearchTask,
        end: &Sender<()>,
        ends_within: impl Fn(Duration) -> bool,
        publish: impl Fn(Summary),
    ) -> Result<()> {
        ensure!(
            !self.has_faulted(),
            "a device has failed since the last search"
        );
        if task.new_game {
            self.evaluator.clear_cache();
        }
        if !(task.resumes && self.can_resume) {
            self.searcher.start(&task.game, task.query);
            if let Some(noise) = task.noise {
                let mut rng = Xoshiro256PlusPlus::seed_from_u64(task.seed);
                self.searcher.add_noise(noise, &mut rng);
            }
        }
        self.can_resume = !self.is_fallback;
        let started = Instant::now();
        // Often enough that the engine's last summary lacks only a few percent of the visits.
        let pause =
            || (started.elapsed() / 50).clamp(Duration::from_millis(1), Duration::from_millis(20));
        self.threads.run(
            &mut self.searcher,
            || end.send(()).expect("the receiver outlives the search"),
            |searcher| {
                while !ends_within(pause()) {
                    publish(searcher.result(task.lines));
                }
            },
        )?;
        ensure!(!self.has_faulted(), "a device has failed during the search");
        publish(self.searcher.result(task.lines));
        Ok(())
    }
}
