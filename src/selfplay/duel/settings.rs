//! What decides a match's games.

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;

use super::{Sprt, Varied};
use crate::backend::Appetite;
use crate::chess::mix;
use crate::eval::EvalParams;
use crate::search::SearchParams;
use crate::selfplay::{self, MAX_VISITS, Openings};
use crate::setting::{self, Setting};

/// How one side searches.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Player {
    /// For a move, the root's own evaluation included.
    pub visits: u32,
    pub search: SearchParams,
}

impl Player {
    /// Searches as the engine does, but with a cache through which no game can affect another.
    pub fn new(visits: u32) -> Player {
        let mut search = SearchParams::default();
        search.eval.cache_history = EvalParams::FULL_HISTORY;
        Player { visits, search }
    }

    /// The setting that has this flag.
    pub fn setting(flag: &str) -> Result<Setting<Player>, String> {
        let mut settings = <Player as setting::Settings>::settings();
        let place = settings
            .iter()
            .position(|setting| setting.about.flag == flag);
        let flags = || {
            settings
                .iter()
                .map(|setting| setting.about.flag)
                .collect::<Vec<_>>()
        };
        let place = place.ok_or_else(|| format!("expected one of {}", flags().join(", ")))?;
        Ok(settings.swap_remove(place))
    }
}

impl Default for Player {
    fn default() -> Player {
        Player::new(800)
    }
}

impl setting::Settings for Player {
    fn settings() -> Vec<Setting<Player>> {
        let visits = Setting::number("", "visits", 1..=MAX_VISITS, |p: &mut Self| &mut p.visits)
            .short('v')
            .help("Visits for each move, the root's own evaluation included");
        let search = SearchParams::settings().into_iter();
        let search = search.map(|setting| setting.within(|p: &mut Self| &mut p.search));
        [visits].into_iter().chain(search).collect()
    }
}

#[derive(Clone, Debug)]
pub struct Settings {
    /// Of two games each.
    pub pairs: u64,
    /// Decides the openings.
    pub seed: u64,
    pub players: [Player; 2],
    /// Settings that each player draws anew for each pair.
    pub varied: Vec<Varied>,
    pub openings: Openings,
    /// A game is drawn after so many searched plies.
    pub max_plies: u32,
    /// A side has lost once both players put its expected score below this; 0 for never.
    pub resign_below: f32,
    /// Ends the match as soon as it decides.
    pub sprt: Option<Sprt>,

    // The rest does not change the games.
    pub threads: usize,
    /// The games in flight; 0 for as many as the backends need.
    pub parallel: usize,
}

impl Settings {
    /// What opens a game when there is no book.
    pub const RANDOM_PLIES: u32 = 6;

    /// The players of a pair of games.
    pub fn players_of(&self, pair: u64) -> [Player; 2] {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(mix(self.seed, pair));
        self.players.map(|mut player| {
            (self.varied.iter()).for_each(|varied| varied.draw(&mut player, &mut rng));
            player
        })
    }

    /// For each evaluator, whose backend has this appetite.
    pub fn cache_bytes(&self, appetite: Appetite) -> usize {
        self.like_self_play().cache_bytes(appetite)
    }

    /// Self-play that needs as much of the machine as the player with more visits.
    pub(super) fn like_self_play(&self) -> selfplay::Settings {
        let [first, second] = self.players;
        let player = std::cmp::max_by_key(first, second, |player| player.visits);
        selfplay::Settings {
            games: self.pairs.saturating_mul(2),
            visits: player.visits,
            search: player.search,
            threads: self.threads,
            parallel: self.parallel,
            ..selfplay::Settings::default()
        }
    }
}

impl Default for Settings {
    fn default() -> Settings {
        Settings {
            pairs: 50,
            seed: 0,
            players: Default::default(),
            varied: Vec::new(),
            openings: Openings {
                random_plies: Settings::RANDOM_PLIES,
                ..Openings::default()
            },
            max_plies: selfplay::Settings::default().max_plies,
            resign_below: 0.0,
            sprt: None,
            threads: 1,
            parallel: 0,
        }
    }
}
