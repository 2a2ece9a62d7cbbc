//! What decides a match's games.

use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use shakmaty::Square;

use super::{Sprt, Varied};
use crate::backend::BatchHints;
use crate::chess::{Tablebases, mix};
use crate::eval::EvalParams;
use crate::schedule::MAX_VISITS;
use crate::search::{SearchParams, Temperature};
use crate::selfplay::{Openings, Resignation, RootPolicy, SelfPlayConfig};
use crate::util::setting::{Setting, Settings};

/// How one side searches.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Player {
    /// For a move, the root's own evaluation and any reused visits included.
    pub visits: u32,
    pub search: SearchParams,
    /// Whether a search goes on from the player's own last one.
    pub reuse_tree: bool,
}

impl Player {
    /// Searches as the engine does, but with a cache through which no game can affect another.
    pub fn new(visits: u32) -> Player {
        let mut search = SearchParams::default();
        search.eval.cache_history = EvalParams::FULL_HISTORY;
        Player {
            visits,
            search,
            reuse_tree: true,
        }
    }

    /// Applies `FLAG=VALUE`.
    pub fn set(&mut self, text: &str) -> Result<(), String> {
        let (flag, value) = text
            .split_once('=')
            .ok_or("expected FLAG=VALUE, such as visits=400")?;
        Player::setting(flag.trim())?.set(self, value.trim())
    }

    /// Its `network`, and the settings in which it differs from its `opponent`.
    pub fn name(&self, network: &str, opponent: &Player) -> String {
        let mut name = network.to_owned();
        for setting in Player::settings() {
            let value = setting.value(self);
            if value != setting.value(opponent) {
                name += &format!(" {}={value}", setting.about.flag);
            }
        }
        name
    }

    /// The setting that has this flag.
    pub fn setting(flag: &str) -> Result<Setting<Player>, String> {
        let named = Player::settings()
            .into_iter()
            .find(|it| it.about.flag == flag);
        named.ok_or_else(|| {
            let flags: Vec<_> = Player::settings().iter().map(|it| it.about.flag).collect();
            format!("expected one of {}", flags.join(", "))
        })
    }
}

impl Default for Player {
    fn default() -> Player {
        Player::new(800)
    }
}

impl Settings for Player {
    fn settings() -> Vec<Setting<Player>> {
        let visits = Setting::number("", "visits", 1..=MAX_VISITS, |p: &mut Self| &mut p.visits)
            .short('v')
            .help("Visits for each move, the root's own evaluation included");
        let reuse = Setting::switch("", "reuse-tree", |p: &mut Self| &mut p.reuse_tree)
            .help("Keep each player's tree from move to move");
        let solvers = Setting::switch("", "solvers", |p: &mut Self| &mut p.search.solvers)
            .help("Use the exact mate solver and the built-in solved endings");
        let search = Self::nested(|p| &mut p.search);
        let contempt = Self::nested(|p| &mut p.search.contempt);
        [visits, reuse, solvers]
            .into_iter()
            .chain(contempt)
            .chain(search)
            .collect()
    }
}

#[derive(Clone)]
pub struct MatchConfig {
    /// Of two games each.
    pub pairs: u64,
    /// Decides the openings.
    pub seed: u64,
    pub players: [Player; 2],
    /// Settings that each player draws anew for each pair.
    pub varied: Vec<Varied>,
    pub openings: Openings,
    /// The square of a piece that the first player starts without, when it has White. This takes
    /// the place of the book.
    pub odds: Option<Square>,
    /// The searched plies after which a game is drawn.
    pub max_plies: u32,
    /// A side has lost once both players put its expected score below this; 0 for never.
    pub resign_below: f32,
    /// Both players use them, and a game that reaches them ends with their result.
    pub tablebases: Option<Arc<Tablebases>>,
    /// Ends the match as soon as it decides.
    pub sprt: Option<Sprt>,

    // The rest does not change the games.
    pub threads: usize,
    /// The games in flight; 0 for as many as the backends need.
    pub parallel: usize,
}

impl MatchConfig {
    /// What opens a game when there is no book.
    pub const RANDOM_PLIES: u32 = 6;

    /// The players of a pair of games.
    pub fn players_of(&self, pair: u64) -> [Player; 2] {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(mix(self.seed, pair));
        self.players.map(|mut player| {
            self.varied
                .iter()
                .for_each(|varied| varied.draw(&mut player, &mut rng));
            player
        })
    }

    /// For each evaluator, whose backend gives these `hints`.
    pub fn cache_bytes(&self, hints: BatchHints) -> usize {
        self.games().cache_bytes(hints)
    }

    /// The rules of the games, with the needs of the player that has more visits.
    pub(super) fn games(&self) -> SelfPlayConfig {
        let [first, second] = self.players;
        let player = std::cmp::max_by_key(first, second, |player| player.visits);
        SelfPlayConfig {
            games: self.pairs.saturating_mul(2),
            visits: player.visits,
            search: player.search,
            root: RootPolicy::Puct {
                noise: None,
                temperature: Temperature::Constant(0.0),
            },
            resignation: (self.resign_below > 0.0).then_some(Resignation {
                win_rate: self.resign_below,
                earliest_ply: 0,
                playthrough: 0.0,
            }),
            max_plies: self.max_plies,
            tablebases: self.tablebases.clone(),
            threads: self.threads,
            parallel: self.parallel,
            ..SelfPlayConfig::default()
        }
    }
}

impl Default for MatchConfig {
    fn default() -> MatchConfig {
        MatchConfig {
            pairs: 50,
            seed: 0,
            players: Default::default(),
            varied: Vec::new(),
            openings: Openings {
                random_plies: MatchConfig::RANDOM_PLIES,
                ..Openings::default()
            },
            odds: None,
            max_plies: SelfPlayConfig::default().max_plies,
            resign_below: 0.0,
            tablebases: None,
            sprt: None,
            threads: 1,
            parallel: 0,
        }
    }
}
