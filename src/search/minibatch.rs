//! One minibatch of visits: the paths that they took, and what lies at the ends of those.
//!
//! Gathering and applying a minibatch need the tree but no positions. Queueing it, which does the
//! chess, needs positions but not the tree.

use std::cmp::Ordering;
use std::sync::Arc;

use bytemuck::Zeroable;
use shakmaty::{Chess, Position};

use super::backup::OwnTerm;
use super::history;
use super::node::{Edge, Estimate, Node, NodeId};
use super::pool::NodePool;
use super::proof::Proof;
use super::transpositions::{PositionKeys, TranspositionTable};
use super::{SearchParams, lone_king, mate};
use crate::backend::Values;
use crate::chess::{CompactPosition, Ending, Game, PackedMoves};
use crate::eval::{Candidate, Queue, Ticket};
use crate::util::cpu::with_avx2;

const NO_STEP: u32 = u32::MAX;

/// Looks a position up in the tablebases: won, drawn or lost for the side to move.
pub type LeafProbe = Arc<dyn Fn(&Chess) -> Option<Ordering> + Send + Sync>;

/// An edge that some of a minibatch's visits took. A step comes after its parent, and beside the
/// others from there.
#[derive(Clone, Copy)]
pub(super) struct PathStep {
    /// [`NO_STEP`] for the edge above the root.
    pub parent: u32,
    /// The edge's place in its node. Unlike its id, this lasts while the node grows.
    pub index: u8,
    candidate: Candidate,
    pub visits: u32,
    /// The visits that reached a leaf or a proof. The others collided.
    pub gained: u32,
    pub depth: u32,
    /// Whether the visits bring the edge's, finished or not, to a new power of 2 from 8 on.
    pub doubles: bool,
    /// The node that the visits go on to.
    pub node: NodeId,
    /// The edge's when it was taken, and its new ones once the steps below have been applied.
    pub estimate: Estimate,
    pub proof: Proof,
    /// These link the steps that lead to leaves, for the replay.
    first_child: u32,
    next_sibling: u32,
}

/// A step that goes on through a node, and the steps that it divides into there.
#[derive(Clone, Copy)]
pub(super) struct Fork {
    pub step: u32,
    pub node: NodeId,
    /// The node's, as the visits left it.
    pub header: Node,
    /// The first of those steps, and one past the last.
    pub children: [u32; 2],
}

#[derive(Clone, Copy)]
pub(super) enum LeafResult {
    Unknown,
    Proven(Proof),
    /// The position was met this many plies earlier in the line.
    Repeated(u16),
    Queued {
        ticket: Ticket,
        keys: PositionKeys,
        /// Values to take in place of the network's.
        known: Option<Values>,
        /// For contempt.
        pieces: u8,
    },
}

/// Visits that are gathered together, evaluated together and backed up together. One that ends at a
/// leaf which another visit is waiting for is a *collision*, and does not count.
#[derive(Default)]
pub struct Minibatch {
    pub(super) steps: Vec<PathStep>,
    /// The steps above the root.
    pub(super) descents: Vec<u32>,
    /// In the order of their steps.
    pub(super) forks: Vec<Fork>,
    /// One for each fork, while the minibatch is applied.
    pub(super) own_terms: Vec<OwnTerm>,
    /// The steps that end at a position without a node, in order.
    pub(super) leaves: Vec<(u32, LeafResult)>,
    /// The visits that will count.
    pub(super) visits: u32,
    pub(super) table_hits: u32,
    pub(super) params: SearchParams,
    /// The pool's local allocator that it last had.
    pub(super) allocator: usize,
}

impl Minibatch {
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    pub fn visits(&self) -> u32 {
        self.visits
    }

    pub(super) fn clear(&mut self) {
        self.steps.clear();
        self.descents.clear();
        self.forks.clear();
        self.leaves.clear();
        self.visits = 0;
        self.table_hits = 0;
    }

    /// Sends `visits` along the edge above the root.
    pub(super) fn begin_descent(&mut self, pool: &NodePool, root: &mut Edge, visits: u32) {
        self.descents.push(self.steps.len() as u32);
        self.take(pool, NO_STEP, 0, 0, root, visits);
    }

    /// Sends `visits` along an edge.
    #[inline(always)]
    pub(super) fn take(
        &mut self,
        pool: &NodePool,
        parent: u32,
        depth: u32,
        index: usize,
        edge: &mut Edge,
        visits: u32,
    ) {
        let is_proven = depth > 0 && !edge.proof.is_unproven();
        if is_proven {
            self.visits += visits;
        } else if edge.child != NodeId::NONE {
            pool.prefetch_node(edge.child);
            self.forks.push(Fork {
                step: self.steps.len() as u32,
                node: edge.child,
                header: Node::zeroed(),
                children: [0; 2],
            });
        } else if edge.in_flight == 0 {
            self.leaves
                .push((self.steps.len() as u32, LeafResult::Unknown));
            self.visits += 1;
        }
        let begun = edge.visits + u64::from(edge.in_flight);
        edge.in_flight += visits;
        self.steps.push(PathStep {
            parent,
            index: index as u8,
            candidate: edge.candidate,
            visits,
            gained: if is_proven { visits } else { 0 },
            depth,
            doubles: begun >= 4 && history::doubles(begun, visits),
            node: if is_proven { NodeId::NONE } else { edge.child },
            estimate: edge.estimate,
            proof: edge.proof,
            first_child: NO_STEP,
            next_sibling: NO_STEP,
        });
    }

    /// Plays through to each leaf, from the root position in `game`, and finds its result or adds
    /// it to `queue`. It leaves `game` as it was.
    pub(super) fn enqueue(
        &mut self,
        game: &mut Game,
        queue: &mut Queue,
        probe: Option<&LeafProbe>,
        transpositions: &TranspositionTable,
    ) {
        queue.set_params(&self.params.eval);
        with_avx2(
            #[inline(always)]
            || self.replay(game, queue, probe, transpositions),
        );
    }

    #[inline(always)]
    fn replay(
        &mut self,
        game: &mut Game,
        queue: &mut Queue,
        probe: Option<&LeafProbe>,
        transpositions: &TranspositionTable,
    ) {
        let mut legal = PackedMoves::new();
        let root_plies = game.plies();
        let mut next = self.link_paths();
        while next != NO_STEP {
            let step = &self.steps[next as usize];
            if step.depth > 0 {
                game.truncate(root_plies + step.depth as usize - 1);
                game.push(step.candidate.to_move(game.position()));
            }
            if step.node != NodeId::NONE {
                next = step.first_child;
                continue;
            }
            let (leaf, depth) = (step.first_child as usize, step.depth);
            self.leaves[leaf].1 =
                self.examine(game, &mut legal, queue, probe, transpositions, depth);
            while next != NO_STEP {
                let finished = &self.steps[next as usize];
                if finished.next_sibling != NO_STEP {
                    next = finished.next_sibling;
                    break;
                }
                next = finished.parent;
            }
        }
        game.truncate(root_plies);
    }

    /// `legal` is working space.
    #[inline(always)]
    fn examine(
        &mut self,
        game: &mut Game,
        legal: &mut PackedMoves,
        queue: &mut Queue,
        probe: Option<&LeafProbe>,
        transpositions: &TranspositionTable,
        depth: u32,
    ) -> LeafResult {
        // The two tables' misses in the TLB overlap if they come together.
        let keys = PositionKeys::of(game, &self.params);
        let cache_key = queue.key(game);
        if self.params.transpositions {
            transpositions.prefetch(keys);
        }
        let position = CompactPosition::new(game.position());
        position.legal_moves(legal);
        // Whoever asks for a move in a drawn position has not claimed the draw.
        if depth > 0 {
            match game.ending(legal) {
                Some(Ending::Checkmate) => return LeafResult::Proven(Proof::mate(1)),
                Some(_) => return LeafResult::Proven(Proof::DRAW),
                None => {}
            }
            let within = self.params.leaf_mate;
            if mate::may_mate(&position, within)
                && let Some(moves) = mate::by_checks(game, &game.position().legal_moves(), within)
            {
                return LeafResult::Proven(Proof::mate(2 * moves as usize));
            }
            if let Some(plies) = cycle(game, depth).filter(|_| self.params.twofold_draws) {
                return LeafResult::Repeated(plies);
            }
            // The tables' results hold under the fifty-move rule only while its count is 0.
            let probe = probe.filter(|_| game.position().halfmoves() == 0);
            if let Some(result) = probe.and_then(|probe| probe(game.position())) {
                self.table_hits += 1;
                return LeafResult::Proven(Proof::table(result));
            }
        }
        LeafResult::Queued {
            ticket: queue.push(cache_key, game, legal),
            keys,
            known: self
                .params
                .lone_king
                .then(|| lone_king::values(game.position()))
                .flatten(),
            pieces: super::contempt::pieces(game.position()),
        }
    }

    /// Links each step on a path to a leaf to its parent, and returns the first root step. A leaf's
    /// `first_child` is its place in `leaves`.
    fn link_paths(&mut self) -> u32 {
        for (place, &(step, _)) in self.leaves.iter().enumerate() {
            self.steps[step as usize].first_child = place as u32;
        }
        let mut first_root = NO_STEP;
        for index in (0..self.steps.len()).rev() {
            let PathStep {
                parent,
                first_child,
                ..
            } = self.steps[index];
            if first_child != NO_STEP {
                let head = match parent {
                    NO_STEP => &mut first_root,
                    parent => &mut self.steps[parent as usize].first_child,
                };
                self.steps[index].next_sibling = std::mem::replace(head, index as u32);
            }
        }
        first_root
    }
}

/// The plies since the game's last position occurred, if that was within the last `depth`.
#[inline]
fn cycle(game: &Game, depth: u32) -> Option<u16> {
    let current = Some(game.current()).filter(|frame| frame.repetitions > 0)?;
    let mut earlier = game.frames().iter().rev().skip(1).take(depth as usize);
    Some(1 + earlier.position(|frame| frame.key == current.key)? as u16)
}
