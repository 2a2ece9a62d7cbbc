//! The games that samples are drawn from.

use std::collections::VecDeque;
use std::sync::{Arc, RwLock, RwLockReadGuard};

use rand::{Rng, RngExt};

use super::Episode;

/// A game, and one of its examples.
pub type Pick = (Arc<Episode>, usize);

/// The newest games, shared by those who add and those who draw.
#[derive(Default)]
pub struct Window(RwLock<Games>);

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
}

impl Window {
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

    /// Appends `count` positions, each drawn uniformly. The window must not be empty.
    pub fn draw(&self, count: usize, rng: &mut impl Rng, picks: &mut Vec<Pick>) {
        let games = self.games();
        picks.extend((0..count).map(|_| {
            let position = rng.random_range(games.first()..games.added);
            let at = games.starts.partition_point(|&start| start <= position) - 1;
            (
                games.episodes[at].clone(),
                (position - games.starts[at]) as usize,
            )
        }));
    }
}
