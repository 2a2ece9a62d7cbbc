//! The replay buffer: the games that samples are drawn from.

use std::collections::VecDeque;
use std::sync::{Arc, RwLock, RwLockReadGuard};

use rand::{Rng, RngExt};

use super::Episode;

/// A game, and one of its examples.
pub type SampledPosition = (Arc<Episode>, usize);

/// Training waits to add a game while others draw, so those let go of the lock this often.
const DRAWS_PER_LOCK: usize = 16;

/// The newest games, shared by those who add and those who draw.
#[derive(Default)]
pub struct ReplayBuffer(RwLock<Games>);

#[derive(Default)]
struct Games {
    episodes: VecDeque<Arc<Episode>>,
    /// For each episode, the positions that had been added before it.
    starts: VecDeque<u64>,
    added: u64,
}

impl Games {
    fn first(&self) -> u64 {
        self.starts.front().copied().unwrap_or(self.added)
    }

    /// `position` is an index among all that were ever added, dropped ones included.
    fn at(&self, position: u64) -> (&Arc<Episode>, usize) {
        let at = self.starts.partition_point(|&start| start <= position) - 1;
        (&self.episodes[at], (position - self.starts[at]) as usize)
    }
}

impl ReplayBuffer {
    fn games(&self) -> RwLockReadGuard<'_, Games> {
        self.0.read().expect("no holder of the lock panics")
    }

    /// Adds a game, and drops the oldest of the others while over `capacity` positions remain.
    pub fn push(&self, episode: Episode, capacity: u64) {
        let games = &mut *self.0.write().expect("no holder of the lock panics");
        games.starts.push_back(games.added);
        games.added += episode.positions() as u64;
        games.episodes.push_back(Arc::new(episode));
        while games.added - games.first() > capacity && games.episodes.len() > 1 {
            games.episodes.pop_front();
            games.starts.pop_front();
        }
    }

    /// The positions that it holds.
    pub fn positions(&self) -> u64 {
        let games = self.games();
        games.added - games.first()
    }

    /// The positions that were ever added.
    pub fn added(&self) -> u64 {
        self.games().added
    }

    /// All its positions, or `most` of them at even distances.
    pub fn spread(&self, most: u64) -> Vec<SampledPosition> {
        let games = self.games();
        let held = games.added - games.first();
        let count = held.min(most);
        (0..count)
            .map(|at| games.at(games.first() + at * held / count))
            .map(|(episode, example)| (episode.clone(), example))
            .collect()
    }

    /// Appends `count` positions. The buffer must not be empty.
    ///
    /// A position's chance is proportional to its surprise to the power of `priority`, as in
    /// prioritised experience replay (Schaul and others, 2015) and KataGo's policy surprise
    /// weighting. At 0 all are equally likely.
    pub fn draw(
        &self,
        count: usize,
        priority: f32,
        rng: &mut impl Rng,
        picks: &mut Vec<SampledPosition>,
    ) {
        let wanted = picks.len() + count;
        while picks.len() < wanted {
            let games = self.games();
            for _ in 0..DRAWS_PER_LOCK.min(wanted - picks.len()) {
                let (episode, example) = games.at(rng.random_range(games.first()..games.added));
                // Rejection sampling.
                if priority == 0.0 || rng.random::<f32>() < episode.surprise(example).powf(priority)
                {
                    picks.push((episode.clone(), example));
                }
            }
        }
    }
}
