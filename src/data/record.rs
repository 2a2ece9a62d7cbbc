//! A game with its training targets.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use shakmaty::{Chess, KnownOutcome, Move, Position};

use crate::backend::Values;
use crate::chess::Game;
use crate::chess::pgn::PgnGame;

/// Where a run's games come from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Provenance {
    /// Who chose the moves: a network's name, an engine's, or `?`.
    pub player: String,
    /// Of the network's file, in hexadecimal.
    pub network_sha256: Option<String>,
    pub seed: u64,
    /// Each setting's flag and value.
    pub settings: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct GameRecord {
    /// Tells the game from the others of its seed.
    pub index: u64,
    pub start: Chess,
    pub plies: Vec<Ply>,
    /// `None` if the game was stopped before it had one.
    pub result: Option<KnownOutcome>,
    pub termination: Termination,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Termination {
    /// The last position is mate or a draw by the rules.
    Rule,
    Resignation,
    PlyLimit,
    /// Anything else: agreement, time, a tablebase, or a cause not known.
    Other,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Ply {
    pub played: Move,
    /// `None` for a move that was not searched, such as an opening's.
    pub label: Option<Label>,
}

/// What is known about the position before a move. All values are for its side to move, and
/// count the plies left from it.
#[derive(Clone, Debug, PartialEq)]
pub struct Label {
    /// False after a search cut short by playout-cap randomisation, which is not for training.
    pub full: bool,
    pub policy: Policy,
    pub best: Move,
    /// Whether `best_values` is a proven result.
    pub proven: bool,
    /// The root's visits, its own evaluation included; 0 without a tree search.
    pub visits: u32,
    /// The Kullback-Leibler divergence of the policy from the prior; 0 if unknown.
    pub surprise: f32,
    /// The mean of the whole search.
    pub root_values: Option<Values>,
    pub best_values: Option<Values>,
    pub played_values: Option<Values>,
    /// The network's own output.
    pub network_values: Option<Values>,
}

/// The policy target. A legal move that is not listed has weight 0, and the order is free.
#[derive(Clone, Debug, PartialEq)]
pub enum Policy {
    /// All weight is on the move played.
    Played,
    Visits(Vec<(Move, u32)>),
    Probabilities(Vec<(Move, f32)>),
}

impl Policy {
    /// A probability for each of `legal`. If no move has weight, `played` gets it all.
    pub fn probabilities(&self, legal: &[Move], played: Move) -> Vec<f32> {
        let weights: Vec<f32> = match self {
            Policy::Played => Vec::new(),
            Policy::Visits(visits) => weights_of(legal, visits)
                .into_iter()
                .map(|count| count as f32)
                .collect(),
            Policy::Probabilities(weights) => weights_of(legal, weights),
        };
        let sum: f32 = weights.iter().sum();
        if sum > 0.0 {
            weights.into_iter().map(|weight| weight / sum).collect()
        } else {
            legal.iter().map(|&m| f32::from(m == played)).collect()
        }
    }
}

/// Finds moves in a list without searching through it.
struct MoveIndex<'a> {
    moves: &'a [Move],
    /// Where the first move with each hash stands.
    firsts: [u8; MoveIndex::HASHES],
}

impl<'a> MoveIndex<'a> {
    /// A prime, which spreads the squares well.
    const HASHES: usize = 509;

    fn hash(m: Move) -> usize {
        (64 * m.from().map_or(0, usize::from) + usize::from(m.to())) % MoveIndex::HASHES
    }

    fn new(moves: &'a [Move]) -> MoveIndex<'a> {
        let mut firsts = [0; MoveIndex::HASHES];
        for (at, &m) in moves.iter().enumerate().rev() {
            firsts[MoveIndex::hash(m)] = at as u8;
        }
        MoveIndex { moves, firsts }
    }

    fn find(&self, m: Move) -> Option<usize> {
        let first = self.firsts[MoveIndex::hash(m)];
        (usize::from(first)..self.moves.len()).find(|&at| self.moves[at] == m)
    }
}

/// The listed weight of each of `legal`.
pub(super) fn weights_of<T: Copy + Default>(legal: &[Move], listed: &[(Move, T)]) -> Vec<T> {
    let index = MoveIndex::new(legal);
    let mut weights = vec![T::default(); legal.len()];
    for &(m, weight) in listed.iter().rev() {
        if let Some(at) = index.find(m) {
            weights[at] = weight;
        }
    }
    weights
}

impl Label {
    /// The label of a move about which nothing is known but that it was played.
    pub fn imitating(played: Move) -> Label {
        Label {
            full: true,
            policy: Policy::Played,
            best: played,
            proven: false,
            visits: 0,
            surprise: 0.0,
            root_values: None,
            best_values: None,
            played_values: None,
            network_values: None,
        }
    }

    pub(super) fn values(&self) -> [Option<Values>; 4] {
        [
            self.root_values,
            self.best_values,
            self.played_values,
            self.network_values,
        ]
    }

    fn check(&self, legal: &[Move]) -> Result<(), &'static str> {
        let values = self.values();
        let numbers = values
            .into_iter()
            .flatten()
            .flat_map(|values| [values.q, values.d, values.m]);
        if !numbers.chain([self.surprise]).all(f32::is_finite) {
            return Err("a value is not finite");
        }
        let index = MoveIndex::new(legal);
        let is_legal = |m: Move| index.find(m).is_some();
        let policy_is_legal = match &self.policy {
            Policy::Played => true,
            Policy::Visits(visits) => visits.iter().all(|&(m, _)| is_legal(m)),
            Policy::Probabilities(weights) => {
                if !weights
                    .iter()
                    .all(|&(_, weight)| weight.is_finite() && weight >= 0.0)
                {
                    return Err("a probability is negative or not finite");
                }
                weights.iter().all(|&(m, _)| is_legal(m))
            }
        };
        if !policy_is_legal || !is_legal(self.best) {
            return Err("the search names an illegal move");
        }
        Ok(())
    }
}

impl GameRecord {
    /// Makes each move played the policy target.
    pub fn from_pgn(index: u64, pgn: &PgnGame) -> GameRecord {
        let by_rule = pgn.game.outcome();
        let result = pgn.result.or(by_rule);
        let ply = |played| Ply {
            played,
            label: Some(Label::imitating(played)),
        };
        GameRecord {
            index,
            start: pgn.game.start().clone(),
            plies: pgn.game.moves().map(ply).collect(),
            result,
            termination: if by_rule.is_some() && by_rule == result {
                Termination::Rule
            } else {
                Termination::Other
            },
        }
    }

    /// The game played to its end.
    pub fn game(&self) -> Game {
        Game::from_moves(self.start.clone(), self.plies.iter().map(|ply| ply.played))
    }

    pub fn to_pgn(&self, provenance: &Provenance) -> PgnGame {
        let round = self.index.saturating_add(1).to_string();
        let mut tags = vec![
            ("Round", round.as_str()),
            ("White", &provenance.player),
            ("Black", &provenance.player),
        ];
        match self.termination {
            Termination::Rule => tags.push(("Termination", "normal")),
            Termination::Resignation | Termination::PlyLimit => {
                tags.push(("Termination", "adjudication"))
            }
            Termination::Other => {}
        }
        PgnGame {
            tags: tags
                .into_iter()
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
            game: self.game(),
            result: self.result,
        }
    }

    /// The plies to train on, each with its place in the game.
    pub fn targets(&self) -> impl DoubleEndedIterator<Item = (usize, &Label)> {
        let labels = self
            .plies
            .iter()
            .enumerate()
            .filter_map(|(at, ply)| Some((at, ply.label.as_ref()?)));
        labels.filter(|(_, label)| label.full)
    }

    /// Refuses what would spoil a training run: illegal moves, and numbers that are not finite.
    pub(super) fn check(&self) -> Result<(), String> {
        let mut position = self.start.clone();
        for (at, ply) in self.plies.iter().enumerate() {
            let legal = position.legal_moves();
            let verdict = match &ply.label {
                _ if !legal.contains(&ply.played) => Err("the move played is illegal"),
                Some(label) => label.check(&legal),
                None => Ok(()),
            };
            verdict.map_err(|cause| format!("game {}, ply {}: {cause}", self.index, at + 1))?;
            position.play_unchecked(ply.played);
        }
        Ok(())
    }
}
