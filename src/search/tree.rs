//! The tree and its root: which position it stands for, and what may be played there.

use std::sync::{Mutex, MutexGuard};

use bytemuck::Zeroable;
use rand::Rng;
use shakmaty::{Color, Move, Position};

use super::correction::CorrectionHistory;
use super::history::MoveHistory;
use super::node::{Edge, NodeId};
use super::pool::{NodeGuard, NodePool};
use super::proof::Proof;
use super::prune::Pruner;
use super::transpositions::TranspositionTable;
use super::{LeafProbe, Minibatch, Noise, SearchParams, lone_king, mate};
use crate::chess::Game;
use crate::eval::Queue;
use crate::util::memory::OutOfMemory;
use crate::util::sync::spin_lock;

/// The transposition table and the correction history get one part in this many of the tree's memory.
const TABLES_SHARE: usize = 16;
/// Every root is searched for a mate by up to this many checks.
const ROOT_CHECKS: u32 = 2;

/// The work done since the position was set.
#[derive(Clone, Copy, Default)]
pub(super) struct SearchCounters {
    pub visits: u64,
    pub table_hits: u64,
    pub deepest: u32,
}

/// What the threads know of the root.
#[derive(Clone)]
#[repr(align(128))]
pub(super) struct RootState {
    /// An edge that leads to the root, so its values are for the side that is not to move.
    pub root: Edge,
    /// The visits in flight that will count.
    pub pending: u32,
    pub counters: SearchCounters,
    /// The line of a mate that was found outside the tree, or nothing.
    pub mate: Vec<Move>,
    /// In moves.
    pub no_mate_within: u32,
    /// Those of the last minibatch, by which the moves are ranked.
    pub params: SearchParams,
}

/// A search tree within a bound of bytes. Threads may gather, apply and read it together; its
/// position may change only while no minibatch is in flight.
pub struct Tree {
    game: Game,
    pub(super) pool: NodePool,
    pub(super) transpositions: TranspositionTable,
    pub(super) corrections: CorrectionHistory,
    /// One for each of the pool's local allocators, and so for each thread.
    pub(super) histories: Box<[Mutex<MoveHistory>]>,
    /// No other lock is taken while this is held.
    state: Mutex<RootState>,
    /// Whoever holds this may take other locks, and knows that no node is freed.
    pub(super) pruner: Mutex<Pruner>,
    /// The moves that the root may play.
    pub(super) moves: Vec<Move>,
    /// If those are not all, the visits that the root's edges had before.
    unrestricted: Option<Vec<u64>>,
    /// MultiPV: how many of the best moves share half the visits evenly.
    pub(super) multi_pv: usize,
    /// The moves within which the user wants a mate.
    pub(super) sought_mate: Option<u32>,
    probe: Option<LeafProbe>,
    noise_weight: f32,
    /// A share for each move that the root may play, or nothing.
    noise: Vec<f32>,
    /// Of the file that was last loaded or saved, unless the tree has been cleared since.
    pub(super) file_checksum: Option<u32>,
}

impl Tree {
    /// An empty tree at the start position.
    pub fn new(bytes: usize) -> Result<Tree, OutOfMemory> {
        let table_bytes = bytes / TABLES_SHARE;
        let corrections = CorrectionHistory::new(table_bytes)?;
        let pool = NodePool::new(bytes - table_bytes)?;
        let mut tree = Tree {
            game: Game::default(),
            histories: (0..pool.allocators()).map(|_| Mutex::default()).collect(),
            pool,
            transpositions: TranspositionTable::new(
                table_bytes.saturating_sub(corrections.bytes()),
            )?,
            corrections,
            state: Mutex::new(RootState {
                root: Edge::zeroed(),
                pending: 0,
                counters: SearchCounters::default(),
                mate: Vec::new(),
                no_mate_within: 0,
                params: SearchParams::default(),
            }),
            pruner: Mutex::default(),
            moves: Vec::new(),
            unrestricted: None,
            multi_pv: 1,
            sought_mate: None,
            probe: None,
            noise_weight: 0.0,
            noise: Vec::new(),
            file_checksum: None,
        };
        tree.enter_position();
        Ok(tree)
    }

    #[inline]
    pub(super) fn root_state(&self) -> MutexGuard<'_, RootState> {
        spin_lock(&self.state)
    }

    pub fn game(&self) -> &Game {
        &self.game
    }

    /// The side to move at `depth` below the root.
    #[inline]
    pub(super) fn turn_at(&self, depth: u32) -> Color {
        self.game.position().turn() ^ (depth % 2 == 1)
    }

    /// The root's visits: its own evaluation, and those reused and new below it.
    pub fn visits(&self) -> u64 {
        self.root_state().root.visits
    }

    /// The memory that the nodes have touched since the tree was last empty.
    pub fn bytes(&self) -> usize {
        self.pool.bytes()
    }

    pub fn has_moves(&self) -> bool {
        !self.moves.is_empty()
    }

    pub(super) fn is_restricted(&self) -> bool {
        self.unrestricted.is_some()
    }

    pub fn is_evaluated(&self) -> bool {
        self.root_state().root.child != NodeId::NONE
    }

    /// Whether no minibatch is in flight.
    pub fn is_idle(&self) -> bool {
        self.root_state().root.in_flight == 0
    }

    /// The moves in which the side to move is known to mate.
    pub(super) fn shortest_mate(&self) -> Option<u32> {
        let state = self.root_state();
        let found = Some(state.mate.len().div_ceil(2) as u32).filter(|&moves| moves > 0);
        // The edge above the root is the loser's, so its mate is negative and starts a ply early.
        let proven = state.root.proof.moves_to_mate().filter(|&moves| moves < 0);
        found.into_iter().chain(proven.map(i32::unsigned_abs)).min()
    }

    /// Forgets every visit, in this position and all others, and keeps the position.
    pub fn clear(&mut self) {
        self.pool.clear();
        self.file_checksum = None;
        self.transpositions.clear();
        self.corrections.clear();
        self.histories.iter().for_each(|it| spin_lock(it).clear());
        spin_lock(&self.pruner).clear();
        self.unrestricted.iter_mut().for_each(Vec::clear);
        let mut state = self.root_state();
        state.root = Edge::zeroed();
        state.counters = SearchCounters::default();
        state.mate.clear();
    }

    /// Moves the root to the position that `change` makes of the tree's game. What is known of the
    /// new position is found again, and the rest is kept while memory allows.
    pub fn move_root(&mut self, change: impl FnOnce(&mut Game)) {
        let is_partial = self.is_restricted();
        self.lift_restriction();
        let old = self.root_state().clone();
        let mut pruner = spin_lock(&self.pruner);
        if old.root.child != NodeId::NONE {
            let evicted = pruner
                .retained
                .put(&self.pool, &self.game, old.root, is_partial);
            pruner.garbage.extend(evicted);
        }
        pruner.retained.put_mate(&self.game, &old.mate);
        pruner.change_root();
        change(&mut self.game);
        let root = pruner.retained.take(&self.pool, &self.game);
        drop(pruner);
        self.root_state().root = root.unwrap_or(Edge::zeroed());
        self.enter_position();
    }

    fn enter_position(&mut self) {
        self.moves.clear();
        self.moves.extend(self.game.position().legal_moves());
        self.unrestricted = None;
        self.multi_pv = 1;
        self.sought_mate = None;
        self.noise.clear();
        self.find_mate();
        self.root_state().counters = SearchCounters::default();
        let root = self.root_state().root;
        if root.child != NodeId::NONE {
            self.attach_root(root);
            self.count_visits();
        }
    }

    fn find_mate(&mut self) {
        let length = mate::by_checks(&mut self.game, &self.moves, ROOT_CHECKS);
        let line = length.map(|length| mate::checking_line(&mut self.game, &self.moves, length));
        let line = line.unwrap_or_else(|| {
            let known = spin_lock(&self.pruner).retained.mate(&self.game).to_vec();
            let is_allowed = known.first().is_some_and(|m| self.moves.contains(m));
            if is_allowed { known } else { Vec::new() }
        });
        let mut state = self.root_state();
        state.mate = line;
        state.no_mate_within = 0;
    }

    /// Takes the root's visits and its proof from the moves that it may play.
    fn count_visits(&mut self) {
        let mut state = self.root_state();
        let edges = self.pool.edges(&self.pool.node(state.root.child));
        let allowed = edges.filter(|edge| edge.excluded == 0);
        state.root.visits = 1 + allowed.map(|edge| edge.visits).sum::<u64>();
        state.root.proof = Proof::UNPROVEN;
    }

    /// Repeats an attempt to allocate, with pruning in between, until it succeeds. An empty tree
    /// has room for any root. No minibatch may be in flight.
    pub(super) fn with_room(&self, root: Edge, mut attempt: impl FnMut(NodeGuard) -> bool) {
        while !attempt(self.pool.writer().unlocked()) {
            spin_lock(&self.pruner).make_room(&self.pool, &root);
        }
    }

    /// Gives every move of the root an edge, and grafts retained trees on them.
    pub(super) fn attach_root(&self, root: Edge) {
        let moves = self.pool.node(root.child).moves;
        self.with_room(root, |mut guard| {
            guard.add_edges(root.child, moves.into()).edge_count == moves
        });
        self.mark_root_edges(root);
        let pruner = &mut *spin_lock(&self.pruner);
        pruner.change_root();
        pruner
            .retained
            .graft(&self.pool, &self.game, root.child, &mut pruner.garbage);
    }

    /// Excludes the moves that may not be played, and sets the priors of the others.
    fn mark_root_edges(&self, root: Edge) {
        let mut noise = self.noise.iter();
        let mut writer = self.pool.writer();
        for (index, id) in self.pool.edge_ids(&self.pool.node(root.child)).enumerate() {
            let mut edge = self.pool.edge(id);
            let candidate = self.pool.candidate(root.child, index);
            if edge.is_outdated(1) {
                edge = Edge::new(candidate);
            }
            edge.candidate = candidate;
            let is_allowed = self.unrestricted.is_none()
                || self
                    .moves
                    .contains(&candidate.to_move(self.game.position()));
            edge.excluded = u8::from(!is_allowed);
            if is_allowed && let Some(share) = noise.next() {
                let prior = candidate.prior();
                edge.candidate = candidate.with_prior(prior + self.noise_weight * (share - prior));
            }
            writer.unlocked().set_edge(id, edge);
        }
    }

    /// Limits the root to those of `moves` that are legal, if there are any, until the position is
    /// next set. Only their visits count.
    pub fn restrict(&mut self, moves: &[Move]) {
        let allowed = self.moves.iter().filter(|m| moves.contains(m)).count();
        if allowed == 0 || allowed == self.moves.len() {
            return;
        }
        self.moves.retain(|m| moves.contains(m));
        let root = self.root_state().root;
        let edges = self.pool.edges(&self.pool.node(root.child));
        self.unrestricted
            .get_or_insert_with(|| edges.map(|edge| edge.visits).collect());
        self.find_mate();
        if root.child != NodeId::NONE {
            self.mark_root_edges(root);
            self.count_visits();
        }
    }

    /// Undoes the restriction and the noise. Visits that were forced on a move say nothing of its
    /// worth, so it keeps only its branch.
    fn lift_restriction(&mut self) {
        let root = self.root_state().root;
        if let Some(before) = self.unrestricted.take() {
            for (index, id) in self.pool.edge_ids(&self.pool.node(root.child)).enumerate() {
                let most = before.get(index).map_or(1, |&visits| visits.max(1));
                self.pool
                    .writer()
                    .unlocked()
                    .change(id, |edge| edge.visits = edge.visits.min(most));
            }
        }
        self.noise.clear();
        self.mark_root_edges(root);
    }

    /// Mixes noise into the root's priors until the position is next set.
    pub fn set_noise(&mut self, noise: Noise, rng: &mut impl Rng) {
        self.noise_weight = noise.weight;
        noise.draw(self.moves.len(), rng, &mut self.noise);
        let root = self.root_state().root;
        self.mark_root_edges(root);
    }

    /// Until the position is next set.
    pub fn set_multi_pv(&mut self, lines: usize) {
        self.multi_pv = lines;
    }

    /// Puts most of the effort into finding a mate within this many `moves`, until the position is
    /// next set.
    pub fn seek_mate(&mut self, moves: u32) {
        self.sought_mate = Some(moves);
    }

    /// What the tree has learnt from earlier tables stays until it is cleared.
    pub fn set_probe(&mut self, probe: Option<LeafProbe>) {
        self.probe = probe;
    }

    /// Takes on the parameters of a minibatch, and returns them as they apply here.
    pub(super) fn adopt(&self, params: &SearchParams) -> SearchParams {
        let mut state = self.root_state();
        // A write would take the cache lines from all other threads.
        if state.params != *params {
            state.params = *params;
        }
        let root = state.root.child;
        drop(state);
        self.adapt(*params, root)
    }

    /// The parameters as far as they suit the position and the network.
    pub(super) fn adapt(&self, mut params: SearchParams, root: NodeId) -> SearchParams {
        if params.lone_king && lone_king::winner(self.game.position()).is_some() {
            return lone_king::adapt(params);
        }
        // Without that head, the plies left would only measure the depth of the tree.
        if self.pool.node(root).values().m == 0.0 {
            params.moves_left_slope = 0.0;
        }
        params
    }

    /// What a draw is worth to the side to move at the root.
    pub(super) fn draw_worth(&self, params: &SearchParams) -> f32 {
        let turn = self.game.position().turn();
        let own = turn.fold_wb(params.draw_score, -params.draw_score);
        (own + params.contempt.draw_score(turn)).clamp(-1.0, 1.0)
    }

    /// Copies the edges of a root that no other thread is searching.
    pub(super) fn read_root(&self, edges: &mut Vec<Edge>) {
        edges.clear();
        edges.extend(
            self.pool
                .edges(&self.pool.node(self.root_state().root.child)),
        );
    }

    /// Finds the result of each of a minibatch's leaves, or adds its position to `queue`.
    pub fn enqueue(&mut self, minibatch: &mut Minibatch, queue: &mut Queue) {
        minibatch.enqueue(
            &mut self.game,
            queue,
            self.probe.as_ref(),
            &self.transpositions,
        );
    }

    /// As [`Tree::enqueue`], on a thread's own copy of the root's game.
    pub fn enqueue_on(&self, game: &mut Game, minibatch: &mut Minibatch, queue: &mut Queue) {
        minibatch.enqueue(game, queue, self.probe.as_ref(), &self.transpositions);
    }
}
