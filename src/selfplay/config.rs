//! What decides a run's games, and how many of them it plays at once.

use std::sync::Arc;

use super::Openings;
use crate::backend::BatchHints;
use crate::chess::Tablebases;
use crate::devices::OpenNetwork;
use crate::encode::HistoryFill;
use crate::eval::{EvalError, EvalParams, Evaluator};
use crate::schedule::{self, BatchPlan, Workload};
use crate::search::{GumbelParams, Noise, SearchParams, Temperature};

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

/// Playout cap randomisation, from KataGo: some moves get a short search without noise, and no training target.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FastMoves {
    pub share: f32,
    pub visits: u32,
}

#[derive(Clone)]
pub struct SelfPlayConfig {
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
    /// The searched plies after which a game is drawn.
    pub max_plies: u32,
    /// Searches use them, and a game that reaches them ends with their result.
    pub tablebases: Option<Arc<Tablebases>>,

    // The rest does not change the games.
    pub threads: usize,
    /// The games in flight; 0 for as many as the backend needs.
    pub parallel: usize,
    /// The positions in a batch; 0 for what the backend likes.
    pub batch: usize,
    /// Whether to send [`SelfPlayEvent::Move`](super::SelfPlayEvent::Move).
    pub report_moves: bool,
}

impl SelfPlayConfig {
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

    pub fn cache_bytes(&self, hints: BatchHints) -> usize {
        self.workload().cache_bytes(hints)
    }

    /// An evaluator with a cache of that size.
    pub fn evaluator(&self, opened: &OpenNetwork) -> Result<Evaluator, EvalError> {
        opened.evaluator(self.cache_bytes(opened.backend.hints()))
    }

    pub fn plan(&self, hints: BatchHints) -> BatchPlan {
        self.workload().plan(hints)
    }

    /// The index of the game that is begun after `begun` others.
    pub(super) fn index(&self, begun: u64) -> u64 {
        match begun.checked_sub(self.gaps.len() as u64) {
            Some(later) => self.first_game.wrapping_add(later),
            None => self.gaps[begun as usize],
        }
    }

    pub fn tree_bytes(&self) -> usize {
        let fast_visits = self.fast_moves.map_or(0, |fast| fast.visits);
        schedule::tree_bytes(self.visits.max(fast_visits))
    }

    pub(super) fn workload(&self) -> Workload {
        let minibatches = |visits| match self.root {
            RootPolicy::Gumbel(_) => self.search.minibatches(visits).div_ceil(2) as f32,
            RootPolicy::Puct { .. } => self.search.minibatches(visits) as f32,
        };
        // Over full and fast moves.
        let mean = |of: &dyn Fn(u32) -> f32| {
            let full = of(self.visits);
            full + self
                .fast_moves
                .map_or(0.0, |fast| fast.share * (of(fast.visits) - full))
        };
        Workload {
            jobs: self.games,
            visits: self.visits,
            minibatch: mean(&|visits| visits as f32) / mean(&minibatches),
            threads: self.threads,
            parallel: self.parallel,
            batch: self.batch,
        }
    }
}

impl Default for SelfPlayConfig {
    fn default() -> SelfPlayConfig {
        SelfPlayConfig {
            games: 1,
            first_game: 0,
            gaps: Arc::default(),
            seed: 0,
            visits: 800,
            fast_moves: None,
            search: SelfPlayConfig::default_search(),
            root: RootPolicy::Puct {
                noise: Some(Noise::default()),
                temperature: Temperature::Constant(1.0),
            },
            random_share: 0.0,
            resignation: None,
            openings: Openings::default(),
            max_plies: 450,
            tablebases: None,
            threads: 1,
            parallel: 0,
            batch: 0,
            report_moves: false,
        }
    }
}
