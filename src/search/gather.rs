//! Selection: sends a minibatch's visits down the tree.

use super::backup::draw_at;
use super::minibatch::{NO_STEP, PathStep};
use super::node::{Edge, Node, NodeId};
use super::pool::DepthGuard;
use super::select::{Puct, VisitAllocator};
use super::tree::RootState;
use super::{Minibatch, SearchParams, Tree, rank};
use crate::util::sync::spin_lock;

/// How many steps ahead their edges are asked for.
pub(super) const LOOKAHEAD: usize = 6;
/// Visits that collide are made up for by further descents, as long as those are worth their time.
const MAX_DESCENTS: usize = 4;

/// A thread's working space for gathering.
pub struct Selector {
    allocator: VisitAllocator,
    /// Those of the node at hand.
    edges: Vec<Edge>,
}

impl Selector {
    pub fn new() -> Selector {
        Selector {
            allocator: VisitAllocator::new(),
            edges: Vec::new(),
        }
    }
}

impl RootState {
    fn room(&self, params: &SearchParams, max_visits: u64) -> u32 {
        let allowance = match self.root.child {
            NodeId::NONE => 1,
            _ => params.max_in_flight(self.root.visits),
        };
        let left = max_visits.saturating_sub(self.root.visits + u64::from(self.pending));
        left.min(allowance.saturating_sub(self.root.in_flight).into()) as u32
    }
}

impl Tree {
    /// The most visits that can be gathered now, if the root is to have at most `max_visits`.
    pub fn room(&self, params: &SearchParams, max_visits: u64) -> u32 {
        if self.has_moves() {
            self.root_state().room(params, max_visits)
        } else {
            0
        }
    }

    /// Fills an empty minibatch with up to `wanted` visits, as far as there is [`Tree::room`].
    pub fn gather(
        &self,
        minibatch: &mut Minibatch,
        selector: &mut Selector,
        params: &SearchParams,
        wanted: u32,
        max_visits: u64,
    ) {
        minibatch.params = self.adopt(params);
        for _ in 0..if self.has_moves() { MAX_DESCENTS } else { 0 } {
            let before = minibatch.visits;
            let start = minibatch.steps.len();
            let mut state = self.root_state();
            let visits = state.room(params, max_visits).min(wanted - before);
            if visits <= before / 4 {
                break;
            }
            // Other threads must reckon with all of them until it is known how many collide.
            state.pending += visits;
            minibatch.take(NO_STEP, 0, 0, &mut state.root, visits);
            drop(state);
            self.descend(minibatch, selector, start);
            let gained = minibatch.visits - before;
            self.root_state().pending -= visits - gained;
            if gained < visits / 4 {
                break;
            }
        }
        self.collect_garbage(minibatch.leaves.len());
    }

    /// Fills an empty minibatch with visits to moves of the caller's choice, each given by its index
    /// among the root's edges.
    pub(super) fn gather_among(
        &self,
        minibatch: &mut Minibatch,
        selector: &mut Selector,
        params: &SearchParams,
        shares: &[(usize, u32)],
    ) {
        minibatch.params = self.adopt(params);
        let visits = shares.iter().map(|&(_, visits)| visits).sum();
        minibatch.take(NO_STEP, 0, 0, &mut self.root_state().root, visits);
        let root = self.pool.node(minibatch.steps[0].node);
        let mut cursor = self.pool.cursor();
        for &(index, visits) in shares {
            self.follow(&mut cursor.at(0), minibatch, 0, &root, index, visits);
        }
        drop(cursor);
        self.descend(minibatch, selector, 1);
        self.root_state().pending += minibatch.visits;
        self.collect_garbage(minibatch.leaves.len());
    }

    /// Keeps room for this many new `nodes`. One thread at a time sees to it.
    fn collect_garbage(&self, nodes: usize) {
        let pruner = match self.pool.is_exhausted() {
            true => Some(spin_lock(&self.pruner)),
            false => self.pruner.try_lock().ok(),
        };
        if let Some(mut pruner) = pruner {
            let root = self.root_state().root;
            pruner.collect_garbage(&self.pool, &root, nodes);
        }
    }

    /// Follows the steps from `start` on to their ends. Going level by level takes few locks, and
    /// lets the memory fetch many nodes at once.
    fn descend(&self, minibatch: &mut Minibatch, selector: &mut Selector, start: usize) {
        let Selector { allocator, edges } = selector;
        let pool = &self.pool;
        let params = minibatch.params;
        let draw = self.draw_worth(&params);
        let mut cursor = pool.cursor();
        for current in start.. {
            let Some(&step) = minibatch.steps.get(current) else {
                break;
            };
            if let Some(later) = minibatch.steps.get(current + LOOKAHEAD) {
                pool.prefetch_edges(later.node);
            }
            if step.node == NodeId::NONE {
                continue;
            }
            let guard = &mut cursor.at(step.depth);
            let mut node = pool.node(step.node);
            if step.visits == 1 && node.edge_count == 0 {
                node = guard.add_edges(step.node, 1);
                if node.edge_count > 0 {
                    self.follow(guard, minibatch, current, &node, 0, 1);
                }
                continue;
            }
            edges.clear();
            edges.extend(pool.edges(&node));
            let draw = draw_at(step.depth, draw);
            let puct = Puct::new(&params, step.estimate, edges, draw, step.depth == 0);
            let mut visits = step.visits;
            if step.depth == 0 && self.multi_pv > 1 {
                visits -= self.visit_multi_pv(guard, minibatch, current, &puct, edges);
                if visits == 0 {
                    continue;
                }
            }
            let edgeless = edges.len()..node.moves.into();
            let edgeless = edgeless.map(|index| pool.candidate(step.node, index));
            let (chosen, needed) = allocator.share(&params, &puct, edges, edgeless, visits);
            if needed > edges.len() {
                node = guard.add_edges(step.node, needed);
            }
            for choice in 0..chosen {
                let (index, visits) = allocator.take(choice);
                // Visits to a move for whose edge there was no room count as collisions.
                if index < node.edge_count.into() {
                    self.follow(guard, minibatch, current, &node, index, visits);
                }
            }
        }
    }

    /// Sends some of a step's visits along one of its node's edges.
    #[inline]
    fn follow(
        &self,
        guard: &mut DepthGuard,
        minibatch: &mut Minibatch,
        step: usize,
        node: &Node,
        index: usize,
        visits: u32,
    ) {
        let depth = minibatch.steps[step].depth + 1;
        guard.change(self.pool.edge_id(node, index), |edge| {
            minibatch.take(step as u32, depth, index, edge, visits);
            self.pool.prefetch_node(edge.child);
        });
    }

    /// Gives the root's best moves what they lack of an even share of half the visits, and returns
    /// how many that took. While the other moves have less than an eighth, it excludes the best ones in
    /// `edges`, so that the rest of the visits go to whichever might replace them.
    fn visit_multi_pv(
        &self,
        guard: &mut DepthGuard,
        minibatch: &mut Minibatch,
        current: usize,
        puct: &Puct,
        edges: &mut [Edge],
    ) -> u32 {
        let PathStep { node, visits, .. } = minibatch.steps[current];
        let order = rank::order(&minibatch.params, puct, edges, self.multi_pv);
        let (lines, others) = order.split_at(self.multi_pv.min(order.len()));
        let begun = |edge: &Edge| edge.visits + u64::from(edge.in_flight);
        let sum = |moves: &[usize]| moves.iter().map(|&it| begun(&edges[it])).sum::<u64>();
        let all = sum(&order) + u64::from(visits);
        let has_challenger = others.iter().any(|&index| edges[index].proof.is_unproven());
        let is_their_turn = has_challenger && sum(others) + u64::from(visits) < all / 8;
        let root = self.pool.node(node);
        let mut given = 0;
        for &index in lines {
            let edge = &mut edges[index];
            let room = minibatch
                .params
                .max_in_flight(edge.visits)
                .saturating_sub(edge.in_flight);
            let lacking = (all / (2 * lines.len() as u64)).saturating_sub(begun(edge));
            let share = lacking.min(room.min(visits - given).into()) as u32;
            if share > 0 && edge.proof.is_unproven() {
                self.follow(guard, minibatch, current, &root, index, share);
                edge.in_flight += share;
                given += share;
            }
            edge.excluded = u8::from(is_their_turn);
        }
        given
    }
}
