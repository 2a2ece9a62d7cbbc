//! Everything that a search needs, and the thread that runs one.

use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;

use super::mail::{Message, Post};
use crate::chess::Game;
use crate::devices::OpenNetwork;
use crate::eval::Evaluator;
use crate::schedule::{SearchThreads, catch_panic};
use crate::search::{Noise, Query, Searcher, Summary};

/// The evaluation cache gets one part in this many of `Hash`, and the tree the rest.
const CACHE_SHARE: usize = 4;

pub struct Rig {
    /// Which of the loader's setups this was built for.
    pub generation: u64,
    /// Whether it only fills in until the wanted device is ready.
    pub stand_in: bool,
    evaluator: Evaluator,
    threads: SearchThreads,
    searcher: Searcher,
}

pub struct Task {
    pub game: Game,
    pub query: Query,
    pub noise: Option<Noise>,
    pub seed: u64,
    pub new_game: bool,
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
    pub fn new(
        opened: &OpenNetwork,
        hash_bytes: usize,
        generation: u64,
        stand_in: bool,
    ) -> Result<Rig> {
        let cache_bytes = hash_bytes / CACHE_SHARE;
        let evaluator = Evaluator::new(opened.backend.clone(), opened.network.format, cache_bytes)?;
        Ok(Rig {
            generation,
            stand_in,
            threads: SearchThreads::new(&evaluator, opened.threads)?,
            evaluator,
            searcher: Searcher::new(hash_bytes - cache_bytes)?,
        })
    }

    /// Searches on a new thread, which mails summaries and at last the rig itself.
    pub fn search(mut self: Box<Rig>, task: Task, search: u64, post: Post) -> Leash {
        let (end, ended) = mpsc::channel();
        let leash = Leash(end.clone());
        thread::spawn(move || {
            let publish = |summary| post.send(Message::Summary { search, summary });
            let result = catch_panic(|| {
                let ends_within = |time| ended.recv_timeout(time).is_ok();
                self.run(task, &end, ends_within, publish)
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
        task: Task,
        end: &Sender<()>,
        ends_within: impl Fn(Duration) -> bool,
        publish: impl Fn(Summary),
    ) -> Result<()> {
        if task.new_game {
            self.evaluator.clear_cache();
        }
        self.searcher.start(&task.game, task.query);
        if let Some(noise) = task.noise {
            let mut rng = Xoshiro256PlusPlus::seed_from_u64(task.seed);
            self.searcher.add_noise(noise, &mut rng);
        }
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
        publish(self.searcher.result(task.lines));
        Ok(())
    }
}
