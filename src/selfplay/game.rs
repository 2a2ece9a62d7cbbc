//! The game driver: plays one game at a time between two players, for self-play and for matches.

use std::cmp::Ordering;
use std::sync::Arc;

use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;
use shakmaty::{ByColor, Color, KnownOutcome, Move, Position};

use super::label::{label, visit_policy};
use super::matches::Player;
use super::{RootPolicy, SelfPlayConfig};
use crate::chess::Game;
use crate::data::{GameRecord, Label, Ply, Policy, Termination};
use crate::schedule::Slot;
use crate::search::{Query, Searcher, Summary};
use crate::util::memory::OutOfMemory;

/// The expected scores at which a side may play at random. Beyond them it goes for the win.
const RANDOM_LEADS: std::ops::Range<f32> = 0.5..0.88;

/// What tells one game of a run from the others.
pub struct GameSetup {
    pub index: u64,
    pub opening: Game,
    pub players: [Player; 2],
    /// The index of the player that has White, which is also that of its evaluator.
    pub white: usize,
    pub rng: Xoshiro256PlusPlus,
}

/// What all games of a run have in common.
pub struct GameDriver<'a> {
    /// The choice of move and the adjudication. The players bring their own visits and parameters.
    pub config: &'a SelfPlayConfig,
    /// In a match each player has its own tree, a search stops once its move is settled, both
    /// players must agree to a resignation, and no training targets are made.
    pub is_match: bool,
    /// Sets up the game with a given number.
    pub setup: &'a (dyn Fn(u64) -> GameSetup + Sync),
}

pub enum GameOutput {
    /// A search and the move played, if the configuration asks for them.
    Move(Summary, Move),
    Game(FinishedGame),
}

pub struct FinishedGame {
    pub record: GameRecord,
    /// The first side that wanted to resign, in a game that was played out.
    pub would_resign: Option<Color>,
}

/// Plays a run's games, one after another.
pub struct GameSlot<'a> {
    driver: &'a GameDriver<'a>,
    /// One for each player, or one for both.
    searchers: Vec<Searcher>,
    /// The index of the one that is searching. In self-play it is always 0.
    current: usize,
    game: Option<GameInProgress>,
}

struct GameInProgress {
    setup: GameSetup,
    game: Game,
    plies: Vec<Ply>,
    /// Whether nobody may resign.
    is_played_out: bool,
    would_resign: Option<Color>,
    /// Whether this move gets a full search, under playout cap randomisation.
    is_full_search: bool,
    /// Each side's expected score, from 0 to 1, by its own last search.
    expected: ByColor<f32>,
}

impl GameDriver<'_> {
    pub fn slot(&self) -> Result<GameSlot<'_>, OutOfMemory> {
        let searchers =
            (0..=usize::from(self.is_match)).map(|_| Searcher::new(self.config.tree_bytes()));
        Ok(GameSlot {
            driver: self,
            searchers: searchers.collect::<Result<_, _>>()?,
            current: 0,
            game: None,
        })
    }
}

impl GameSlot<'_> {
    fn start_search(&mut self) {
        let game = self.game.as_mut().expect("a game has begun");
        self.current = game.player().min(self.searchers.len() - 1);
        game.start_search(&mut self.searchers[self.current], self.driver);
    }
}

impl Slot for GameSlot<'_> {
    type Output = GameOutput;

    fn begin(&mut self, job: u64) {
        self.game = Some(GameInProgress::new(
            (self.driver.setup)(job),
            self.driver.config,
        ));
        self.start_search();
    }

    fn searcher(&mut self) -> &mut Searcher {
        &mut self.searchers[self.current]
    }

    fn evaluator(&self) -> usize {
        self.current
    }

    fn advance(&mut self, outputs: &mut Vec<GameOutput>) -> bool {
        let driver = self.driver;
        let game = self.game.as_mut().expect("a game has begun");
        let searcher = &self.searchers[self.current];
        let ply = game.choose_move(searcher, driver);
        if driver.config.report_moves {
            outputs.push(GameOutput::Move(searcher.result(usize::MAX), ply.played));
        }
        game.game.push(ply.played);
        game.plies.push(ply);
        if let Some((result, termination)) = game.adjudicate(driver) {
            outputs.push(GameOutput::Game(game.finish(result, termination)));
            return false;
        }
        self.start_search();
        true
    }
}

impl GameInProgress {
    fn new(mut setup: GameSetup, config: &SelfPlayConfig) -> GameInProgress {
        let unsearched = |played| Ply {
            played,
            label: None,
        };
        let playthrough = config.resignation.map(|rule| rule.playthrough);
        GameInProgress {
            game: setup.opening.clone(),
            plies: setup.opening.moves().map(unsearched).collect(),
            is_played_out: playthrough.is_some_and(|share| setup.rng.random::<f32>() < share),
            would_resign: None,
            is_full_search: true,
            expected: ByColor::new_with(|_| 0.5),
            setup,
        }
    }

    /// The index of the player to move.
    fn player(&self) -> usize {
        self.setup.white ^ usize::from(self.game.position().turn().is_black())
    }

    fn searched_plies(&self) -> usize {
        self.game.plies() - self.setup.opening.plies()
    }

    fn start_search(&mut self, searcher: &mut Searcher, driver: &GameDriver) {
        let config = driver.config;
        let mut player = self.setup.players[self.player()];
        let side = Some(self.game.position().turn());
        player.search.contempt = player.search.contempt.for_side(side);
        // Nothing may be left of the last game, or results would depend on which slot had which.
        let is_first = self.searched_plies() <= usize::from(driver.is_match);
        let rng = &mut self.setup.rng;
        let fast = config
            .fast_moves
            .filter(|fast| rng.random::<f32>() < fast.share);
        self.is_full_search = fast.is_none();
        let visits = fast.map_or(player.visits, |fast| fast.visits);
        let query = Query {
            reuse_tree: player.reuse_tree && !is_first,
            stop_when_settled: driver.is_match,
            tablebases: config.tablebases.as_ref().map(Arc::clone),
            ..Query::new(player.search, visits.into())
        };
        if is_first {
            searcher.start(&self.game, query);
        } else {
            searcher.start_next(&self.game, query);
        }
        match config.root {
            RootPolicy::Gumbel(params) => searcher.use_gumbel(params, rng),
            RootPolicy::Puct {
                noise: Some(noise), ..
            } if self.is_full_search => searcher.add_noise(noise, rng),
            RootPolicy::Puct { .. } => {}
        }
    }

    fn choose_move(&mut self, searcher: &Searcher, driver: &GameDriver) -> Ply {
        let summary = searcher.result(0);
        let best = &summary.moves[0];
        let (mut played, policy) = match driver.config.root {
            RootPolicy::Puct { temperature, .. } => {
                let temperature = temperature.at(self.plies.len() as u32);
                let chosen = summary.sample(temperature, &mut self.setup.rng);
                (chosen.unwrap_or(best).mv, visit_policy(&summary))
            }
            RootPolicy::Gumbel(_) if best.proven == Some(Ordering::Greater) => {
                (best.mv, Policy::Probabilities(vec![(best.mv, 1.0)]))
            }
            RootPolicy::Gumbel(_) => {
                let (played, policy) = searcher.gumbel_result();
                (played, Policy::Probabilities(policy))
            }
        };
        let mut label = label(&summary, played, policy, self.is_full_search);
        let expected = label
            .best_values
            .map_or(0.5, |values| (1.0 + values.q) / 2.0);
        self.expected[self.game.position().turn()] = expected;
        if self.moves_at_random(&label, expected, driver.config.random_share) {
            played = summary.moves[self.setup.rng.random_range(0..summary.moves.len())].mv;
            label.played_values = None;
        }
        let label = (!driver.is_match).then_some(label);
        Ply { played, label }
    }

    /// Whether to play a random move in place of the search's. Leaving that to the leader keeps the
    /// game close.
    fn moves_at_random(&mut self, label: &Label, expected: f32, share: f32) -> bool {
        // Such a target follows the move played.
        let may = !self.is_played_out && !label.proven && label.policy != Policy::Played;
        may && share > 0.0
            && RANDOM_LEADS.contains(&expected)
            && self.setup.rng.random::<f32>() < share
    }

    /// The side that wants to resign after the last move.
    fn resigning(&self, driver: &GameDriver) -> Option<Color> {
        let rule = driver.config.resignation?;
        let mover = !self.game.position().turn();
        let is_lost = |&side: &Color| match driver.is_match {
            true => self.expected[side].max(1.0 - self.expected[!side]) < rule.win_rate,
            false => side == mover && self.expected[side] < rule.win_rate,
        };
        let is_late_enough = self.plies.len() > rule.earliest_ply as usize;
        Color::ALL
            .into_iter()
            .find(is_lost)
            .filter(|_| is_late_enough)
    }

    fn adjudicate(&mut self, driver: &GameDriver) -> Option<(KnownOutcome, Termination)> {
        let mut resigning = self.resigning(driver);
        if self.is_played_out {
            self.would_resign = self.would_resign.or(resigning.take());
        }
        let position = self.game.position();
        let lost_by = |loser: Color| KnownOutcome::Decisive { winner: !loser };
        let tables = driver.config.tablebases.as_ref();
        if let Some(outcome) = self.game.outcome() {
            Some((outcome, Termination::Rule))
        } else if let Some(result) = tables.and_then(|tables| tables.probe(position)) {
            let outcome = match result {
                Ordering::Less => lost_by(position.turn()),
                Ordering::Equal => KnownOutcome::Draw,
                Ordering::Greater => lost_by(!position.turn()),
            };
            Some((outcome, Termination::Other))
        } else if let Some(loser) = resigning {
            Some((lost_by(loser), Termination::Resignation))
        } else {
            let is_too_long = self.searched_plies() >= driver.config.max_plies as usize;
            is_too_long.then_some((KnownOutcome::Draw, Termination::PlyLimit))
        }
    }

    fn finish(&mut self, result: KnownOutcome, termination: Termination) -> FinishedGame {
        let record = GameRecord {
            index: self.setup.index,
            start: self.game.start().clone(),
            plies: std::mem::take(&mut self.plies),
            result: Some(result),
            termination,
        };
        FinishedGame {
            record,
            would_resign: self.would_resign,
        }
    }
}
