//! Which games are to be played. It is part of the checkpoint, so each is trained on once.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::selfplay::share;

/// One generation is trained on while the next is played, and the third waits in Slurm's queue.
const OPEN_GENERATIONS: usize = 3;
/// A young network changes fast, so generations begin small. Each has the run's games so far,
/// divided by this.
const GROWTH_DIVISOR: u64 = 4;
/// The fewest and the most games of a shard: from a few seconds to a minute on a large GPU.
const SHARD_GAMES: [u64; 2] = [1_000, 50_000];

/// What the user asks of a generation.
#[derive(Clone, Copy, Debug)]
pub struct GenerationSize {
    pub shards: u64,
    pub games: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ShardPlan {
    /// The shards that have not been trained on: each one's number and games.
    pub open: BTreeMap<u64, Range<u64>>,
    next_shard: u64,
    /// The games of each generation that is planned and not over. A generation ends after that many
    /// games from whichever shards, so that a slow one holds nothing up.
    quotas: VecDeque<u64>,
    /// The games trained on that no generation has claimed.
    unclaimed: u64,
}

impl ShardPlan {
    /// Plans ahead, but no more than `generations`. Returns the next game's index.
    pub(super) fn plan(
        &mut self,
        sizes: GenerationSize,
        generations: usize,
        mut next_game: u64,
    ) -> u64 {
        while self.quotas.len() < generations.min(OPEN_GENERATIONS) {
            let [fewest, most] = SHARD_GAMES.map(|games| games * sizes.shards);
            let grown = (next_game / GROWTH_DIVISOR).clamp(fewest, most);
            let games = sizes.games.unwrap_or(grown);
            let shards = sizes.shards.min(games);
            for shard in 0..shards {
                let Range { start, end } = share(games, shard, shards);
                self.open
                    .insert(self.next_shard, next_game + start..next_game + end);
                self.next_shard += 1;
            }
            self.quotas.push_back(games);
            next_game += games;
        }
        next_game
    }

    pub(super) fn close_shard(&mut self, number: u64) {
        let games = self.open.remove(&number);
        self.unclaimed += games.map_or(0, |games| games.end - games.start);
    }

    /// The games of the oldest generation, if it is complete.
    pub(super) fn due(&self) -> Option<u64> {
        let quota = self.quotas.front().copied();
        quota.filter(|&quota| quota <= self.unclaimed)
    }

    pub(super) fn close_generation(&mut self) {
        self.unclaimed -= self.quotas.pop_front().unwrap_or(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn generations_end_by_their_count_and_no_game_is_planned_in_vain() {
        let mut shard_plan = ShardPlan::default();
        let size = GenerationSize {
            shards: 2,
            games: Some(5),
        };
        assert_eq!(shard_plan.plan(size, 2, 100), 110);
        let planned: Vec<_> = shard_plan.open.values().cloned().collect();
        assert_eq!(planned, [100..102, 102..105, 105..107, 107..110]);
        for (shard, due) in [(3, None), (1, Some(5))] {
            shard_plan.close_shard(shard);
            assert_eq!(shard_plan.due(), due);
        }
        shard_plan.close_generation();
        assert_eq!(shard_plan.plan(size, 1, 110), 110);
        for (shard, due) in [(0, None), (0, None), (2, Some(5))] {
            shard_plan.close_shard(shard);
            assert_eq!(shard_plan.due(), due);
        }
    }

    #[test]
    fn generations_grow_with_the_run_within_bounds() {
        let size = GenerationSize {
            shards: 2,
            games: None,
        };
        let first_quota = |played| ShardPlan::default().plan(size, 1, played) - played;
        assert_eq!(
            [0, 40_000, 1 << 40].map(first_quota),
            [2_000, 10_000, 100_000]
        );
    }
}
