//! What decides a match's games.

use super::Sprt;
use crate::backend::Appetite;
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
