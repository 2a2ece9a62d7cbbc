//! Which games are kept from training, to test it on. Whole games are, by a hash of their
//! positions, so that a copy of one cannot end up on the other side.

use std::collections::HashSet;

use super::Episode;

/// Of plenty of data, one game in this many is held out.
const PERIOD: u64 = 64;
/// Of little, one in this many, until they are enough to measure on.
const SMALL_PERIOD: usize = 8;
const ENOUGH_GAMES: usize = 8;
/// A player's games give half as many positions, and have to tell states apart that differ little.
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
