//! Chooses the validation set. It takes whole games, by a hash of their positions, so that no copy
//! of one ends up in the training set.

use std::collections::HashSet;

use super::Episode;

/// A large dataset has one game in this many held out.
const PERIOD: u64 = 64;
/// A small one has one in this many held out, up to [`ENOUGH_GAMES`].
const SMALL_PERIOD: usize = 8;
const ENOUGH_GAMES: usize = 8;
/// Only half of the positions in one player's games count, and early stopping must resolve small
/// differences on them.
const ENOUGH_GAMES_OF_A_PLAYER: usize = 256;

pub struct HoldOut {
    keys: HashSet<u64>,
    /// Whether one in [`PERIOD`] of all games is held out too, those not yet read among them.
    is_periodic: bool,
}

impl HoldOut {
    pub fn these(games: &[Episode]) -> HoldOut {
        HoldOut {
            keys: games.iter().map(Episode::key).collect(),
            is_periodic: false,
        }
    }

    /// At least one of `games` and never all, unless they are all the same: then none.
    pub fn some_of(games: &[Episode], are_of_one_player: bool) -> HoldOut {
        let mut keys: Vec<u64> = games.iter().map(Episode::key).collect();
        // More data then changes the choice little.
        keys.sort_unstable_by_key(|&key| (key % PERIOD, key));
        keys.dedup();
        let enough = if are_of_one_player {
            ENOUGH_GAMES_OF_A_PLAYER
        } else {
            ENOUGH_GAMES
        };
        let count = keys
            .len()
            .div_ceil(SMALL_PERIOD)
            .min(enough)
            .min(keys.len().saturating_sub(1));
        let periodic = keys.partition_point(|key| key.is_multiple_of(PERIOD));
        HoldOut {
            is_periodic: (ENOUGH_GAMES..keys.len()).contains(&periodic),
            keys: keys[..count].iter().copied().collect(),
        }
    }

    pub fn contains(&self, game: &Episode) -> bool {
        self.is_periodic && game.key().is_multiple_of(PERIOD) || self.keys.contains(&game.key())
    }
}
