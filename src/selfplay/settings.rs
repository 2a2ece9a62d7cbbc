//! What decides a run's games, and how many of them it plays at once.

use std::sync::Arc;

use super::Openings;
use crate::backend::Appetite;
use crate::encode::HistoryFill;
use crate::eval::{EvalParams, Evaluator};
use crate::search::{GumbelParams, Noise, SearchParams, Temperature};

/// The most that a user may ask for a move.
pub const MAX_VISITS: u32 = 1_000_000;
/// With fewer games than this, a thread's batches are often small.
const MIN_GAMES_PER_THREAD: usize = 4;
/// Keeps the games in flight within about 2 GB.
const MAX_GAMES_IN_FLIGHT: usize = 16_384;
/// A few games go on few threads, rather than reach a device in batches smaller than this.
const SMALL_DEVICE_BATCH: usize = 64;
const CACHE_BYTES: std::ops::RangeInclusive<usize> = 32 << 20..=2 << 30;

/// How the root shares its visits and picks its move.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RootPolicy {
    /// The target is the visits.
    Puct {
        noise: Option<Noise>,
        temperature: Temperature,
    },
    /// Sequential halving of sampled moves. The target is the completed-Q policy.
    Gumbel(GumbelParams),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Resignation {
    /// A side resigns when its best move's expected score, from 0 to 1, is below this.
    pub win_rate: f32,
    pub earliest_ply: u32,
    /// The share of games that are played out, to show how often resigning would be a mistake.
    pub playthrough: f32,
}

/// Playout-cap randomisation: some moves get a short search without noise, and no training target.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FastMoves {
    pub share: f32,
    pub visits: u32,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub games: u64,
    /// The games are numbered from here. A game's randomness comes from its number and the seed.
    pub first_game: u64,
    /// Games below `first_game` that are played before it. They count among `games`.
    pub gaps: Arc<[u64]>,
    pub seed: u64,
    /// For a move, the root's own evaluation included.
    pub visits: u32,
    pub fast_moves: Option<FastMoves>,
    pub search: SearchParams,
    pub root: RootPolicy,
    /// The share of the leading side's moves that are random, in games that are not played out.
    pub random_share: f32,
    pub resignation: Option<Resignation>,
    pub openings: Openings,
    /// A game is drawn after so many searched plies.
    pub max_plies: u32,

    // The rest does not change the games.
    pub threads: usize,
    /// The games in flight; 0 for as many as the backend needs.
    pub parallel: usize,
    /// The positions in a batch; 0 for what the backend likes.
    pub batch: usize,
    /// Whether to send [`Event::Move`](super::Event::Move).
    pub report_moves: bool,
}

impl Settings {
    /// lc0's constants for self-play, and a cache that changes no result.
    pub fn default_search() -> SearchParams {
        SearchParams {
            cpuct: 1.2,
            cpuct_factor: 0.0,
            fpu_reduction: 0.0,
            virtual_loss: 0.1,
            eval: EvalParams {
                policy_temperature: 1.0,
                cache_history: EvalParams::FULL_HISTORY,
                history_fill: HistoryFill::No,
            },
            ..SearchParams::plain()
        }
    }

    /// A cache that keeps each game's last search until its next, which meets much of it again.
    pub fn cache_bytes(&self, appetite: Appetite) -> usize {
        let positions = 2 * self.plan(appetite).games * self.visits as usize;
        (positions * Evaluator::CACHE_ENTRY_BYTES).clamp(*CACHE_BYTES.start(), *CACHE_BYTES.end())
    }

    /// The index of the game that is begun after `begun` others.
    pub(super) fn index(&self, begun: u64) -> u64 {
        match begun.checked_sub(self.gaps.len() as u64) {
            Some(later) => self.first_game.wrapping_add(later),
            None => self.gaps[begun as usize],
        }
    }

    /// Enough for a move's search, even in positions with very many moves.
    pub fn tree_bytes(&self) -> usize {
        let visits = self
            .visits
            .max(self.fast_moves.map_or(0, |fast| fast.visits)) as usize;
        (1024 * visits).min((4 << 20) + 400 * visits)
    }

    pub fn plan(&self, appetite: Appetite) -> Plan {
        let batch = if self.batch > 0 {
            self.batch
        } else {
            appetite.batch
        };
        let mut threads = self.threads.max(1);
        let games_for =
            |positions: usize| (positions as f32 / self.positions_per_round()).ceil() as usize;
        let needed = threads * games_for(batch * appetite.lanes).max(MIN_GAMES_PER_THREAD);
        let games = if self.parallel > 0 {
            self.parallel
        } else {
            needed.min(MAX_GAMES_IN_FLIGHT)
        };
        let games = self.games.clamp(1, games as u64) as usize;
        if appetite.lanes > 1 {
            threads = threads
                .min(games.div_ceil(games_for(batch.min(SMALL_DEVICE_BATCH) * appetite.lanes)));
        }
        Plan {
            threads: threads.min(games),
            games,
            batch,
        }
    }

    /// About how many positions a game adds to a batch.
    fn positions_per_round(&self) -> f32 {
        /// The other visits collide, end the game or hit the cache.
        const EVALUATED_SHARE: f32 = 0.55;
        let rounds = |visits: u32| {
            let grow = |&done: &u64| Some(done + u64::from(self.search.allowance(done)));
            let sizes = std::iter::successors(Some(1), grow);
            let rounds = 1 + sizes.take_while(|&done| done < visits.into()).count();
            match self.root {
                RootPolicy::Gumbel(_) => rounds.div_ceil(2) as f32,
                RootPolicy::Puct { .. } => rounds as f32,
            }
        };
        let fast = self.fast_moves.unwrap_or(FastMoves {
            share: 0.0,
            visits: 1,
        });
        let mean = |full: f32, short: f32| full + fast.share * (short - full);
        let visits = mean(self.visits as f32, fast.visits as f32);
        (EVALUATED_SHARE * visits / mean(rounds(self.visits), rounds(fast.visits))).max(1.0)
    }
}

impl Default for Settings {
    fn default() -> Settings {
        Settings {
            games: 1,
            first_game: 0,
            gaps: Arc::default(),
            seed: 0,
            visits: 800,
            fast_moves: None,
            search: Settings::default_search(),
            root: RootPolicy::Puct {
                noise: Some(Noise::default()),
                temperature: Temperature::Constant(1.0),
            },
            random_share: 0.0,
            resignation: None,
            openings: Openings::default(),
            max_plies: 450,
            threads: 1,
            parallel: 0,
            batch: 0,
            report_moves: false,
        }
    }
}

/// How a run uses the machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plan {
    pub threads: usize,
    /// In flight, on all threads together.
    pub games: usize,
    /// A batch is sent once it has this many positions, or when its thread has no more.
    pub batch: usize,
}
