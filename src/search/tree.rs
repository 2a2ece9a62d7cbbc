//! The tree and its root: which position it stands for, and what may be played there.

use bytemuck::Zeroable;
use rand::Rng;
use shakmaty::{Chess, Move, Position};

use super::store::{Edge, NO_NODE, Store};
use super::{Noise, Round};
use crate::chess::{Ending, Game};
use crate::eval::{Candidate, Evaluation, Queue};
use crate::memory::OutOfMemory;

/// The work done since the position was set.
#[derive(Clone, Copy, Default)]
pub(super) struct Effort {
    pub visits: u64,
    pub deepest: u32,
}

/// A search tree within a bound of bytes. Its position may change only while no round is in flight.
pub struct Tree {
    game: Game,
    pub(super) store: Store,
    /// An edge that leads to the root, so its means are for the side that is not to move.
    pub(super) root: Edge,
    /// The visits in flight that will count.
    pub(super) pending: u32,
    pub(super) effort: Effort,
    /// The moves that the root may play.
    pub(super) moves: Vec<Move>,
    restricted: bool,
    /// A move among them that mates. It is then the only one searched.
    pub(super) mate: Option<Move>,
    noise_weight: f32,
    /// A share for each of the root's edges, or nothing.
    noise: Vec<f32>,
}

impl Tree {
    /// An empty tree at the start position.
    pub fn new(bytes: usize) -> Result<Tree, OutOfMemory> {
        let mut tree = Tree {
            game: Game::default(),
            store: Store::new(bytes)?,
            root: Edge::zeroed(),
            pending: 0,
            effort: Effort::default(),
            moves: Vec::new(),
            restricted: false,
            mate: None,
            noise_weight: 0.0,
            noise: Vec::new(),
        };
        tree.enter_position();
        Ok(tree)
    }

    pub fn game(&self) -> &Game {
        &self.game
    }

    /// The root's visits: its own evaluation, and those reused and new below it.
    pub fn visits(&self) -> u64 {
        self.root.visits
    }

    /// The memory that the tree has touched since it was last empty.
    pub fn bytes(&self) -> usize {
        self.store.bytes()
    }

    pub fn has_moves(&self) -> bool {
        !self.moves.is_empty()
    }

    /// How the rules end the game at the root, if they do.
    pub fn ending(&self) -> Option<Ending> {
        self.game.ending(&self.moves)
    }

    pub fn is_evaluated(&self) -> bool {
        self.root.child != NO_NODE
    }

    /// Whether the tree can take no more nodes until its position changes.
    pub fn is_full(&self) -> bool {
        self.store.is_full()
    }

    /// Whether no round is in flight.
    pub fn is_idle(&self) -> bool {
        self.root.in_flight == 0
    }

    /// Forgets every visit, and keeps the position.
    pub fn clear(&mut self) {
        self.store.clear();
        self.root = Edge::zeroed();
        self.effort = Effort::default();
    }

    /// Moves the root. If `game` continues the old one, the branch that it follows is kept, and
    /// the others are reclaimed bit by bit in the searches to come.
    pub fn set_position(&mut self, game: &Game) {
        let (old, new) = (self.game.frames(), game.frames());
        let same_start = |a: &Chess, b: &Chess| a == b && a.halfmoves() == b.halfmoves();
        let continues = old.len() <= new.len()
            && same_start(&old[0].position, &new[0].position)
            && old
                .iter()
                .zip(new)
                .all(|(a, b)| (a.key, a.last_move) == (b.key, b.last_move));
        if continues && !self.restricted {
            for pair in new[old.len() - 1..].windows(2) {
                self.follow(&pair[0].position, pair[1].last_move);
            }
        } else {
            self.clear();
        }
        self.game.clone_from(game);
        self.enter_position();
    }

    /// Plays a legal move, and starts afresh in the position after it.
    pub fn play(&mut self, m: Move) {
        self.game.push(m);
        self.clear();
        self.enter_position();
    }

    fn follow(&mut self, position: &Chess, played: Option<Move>) {
        let mut edges = self.store.edges(self.root.child).iter();
        match edges.find(|edge| Some(edge.candidate.to_move(position)) == played) {
            Some(&edge) if edge.child != NO_NODE => {
                self.store.abandon(self.root.child, edge.child);
                self.root = edge;
            }
            _ => self.clear(),
        }
    }

    fn enter_position(&mut self) {
        self.effort = Effort::default();
        self.moves.clear();
        self.moves.extend(self.game.position().legal_moves());
        self.restricted = false;
        self.noise.clear();
        self.find_mate();
        if self.mate.is_some() {
            self.clear();
        } else if self.is_evaluated() {
            self.store.open_root(self.root.child, self.moves.len());
            self.set_root_priors();
        }
    }

    fn find_mate(&mut self) {
        self.mate = self.moves.iter().copied().find(|&m| {
            let mut after = self.game.position().clone();
            after.play_unchecked(m);
            after.is_checkmate()
        });
    }

    /// Limits the root to those of `moves` that are legal, if there are any, until the position is
    /// next set. The search starts afresh.
    pub fn restrict(&mut self, moves: &[Move]) {
        if self.moves.iter().any(|m| moves.contains(m)) {
            self.moves.retain(|m| moves.contains(m));
            self.restricted = true;
            self.find_mate();
            self.clear();
        }
    }

    /// Mixes noise into the root's priors until the position is next set.
    pub fn set_noise(&mut self, noise: Noise, rng: &mut impl Rng) {
        self.noise_weight = noise.weight;
        noise.draw(self.moves.len(), rng, &mut self.noise);
        self.set_root_priors();
    }

    /// Stores the root's evaluation, with the moves to be searched first.
    pub(super) fn plant(&mut self, evaluation: Evaluation) {
        let mut candidates = evaluation.candidates;
        let mut searched = candidates.len();
        let reordered;
        if self.restricted || self.mate.is_some() {
            let to_move = |candidate: &Candidate| candidate.to_move(self.game.position());
            let mut allowed = candidates.to_vec();
            allowed.retain(|candidate| self.moves.contains(&to_move(candidate)));
            allowed.sort_by_key(|candidate| Some(to_move(candidate)) != self.mate);
            searched = if self.mate.is_some() {
                1
            } else {
                allowed.len()
            };
            reordered = allowed;
            candidates = &reordered;
        }
        self.root.child = self.store.add_node(evaluation.values, candidates);
        self.store.open_root(self.root.child, searched);
        self.set_root_priors();
    }

    fn set_root_priors(&mut self) {
        let root = self.root.child;
        for index in 0..self.store.edges(root).len() {
            let mut candidate = self.store.candidates(root)[index];
            if let Some(share) = self.noise.get(index) {
                let prior = candidate.prior();
                candidate = candidate.with_prior(prior + self.noise_weight * (share - prior));
            }
            self.store.edges_mut(root)[index].candidate = candidate;
        }
    }

    /// [`Round::enqueue`] for a tree that no other thread uses.
    pub fn enqueue(&mut self, round: &mut Round, queue: &mut Queue) {
        round.enqueue(&mut self.game, queue);
    }
}
