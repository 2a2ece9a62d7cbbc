//! Selection: sends a minibatch's visits down the tree.

use super::backup::for_mover;
use super::history::MoveHistory;
use super::minibatch::PathStep;
use super::node::{Edge, Node, NodeId};
use super::pool::NodeGuard;
use super::puct::{Expectations, Puct, Utility};
use super::select::Selector;
use super::tree::RootState;
use super::{Minibatch, SearchParams, Tree, rank};
use crate::util::cpu::with_avx2;
use crate::util::sync::spin_lock;

/// How many nodes ahead their first edges are prefetched. Their others follow at half of that.
pub(super) const LOOKAHEAD: usize = 6;
/// Visits that collide are made up for by further descents, as long as those are worth their time.
const MAX_DESCENTS: usize = 4;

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
            if wanted - before <= before / 4 {
                break;
            }
            let start = minibatch.forks.len();
            let mut state = self.root_state();
            let visits = state.room(params, max_visits).min(wanted - before);
            if visits <= before / 4 {
                break;
            }
            // Other threads must reckon with all of them until it is known how many collide.
            state.pending += visits;
            minibatch.begin_descent(&self.pool, &mut state.root, visits);
            drop(state);
            self.descend(minibatch, selector, start);
            let gained = minibatch.visits - before;
            if gained < visits {
                self.root_state().pending -= visits - gained;
            }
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
        minibatch.begin_descent(&self.pool, &mut self.root_state().root, visits);
        let mut writer = self.pool.writer();
        let mut guard = writer.lock(minibatch.steps[0].node);
        let root = self.pool.node(minibatch.steps[0].node);
        for &(index, visits) in shares {
            self.follow(&mut guard, minibatch, 0, &root, index, visits);
        }
        drop(guard);
        drop(writer);
        minibatch.forks[0].header = root;
        minibatch.forks[0].children = [1, minibatch.steps.len() as u32];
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
        if let Some(mut pruner) = pruner.filter(|it| it.has_work(&self.pool)) {
            let root = self.root_state().root;
            pruner.collect_garbage(&self.pool, &root, nodes);
        }
    }

    /// Follows the forks from `start` on to their ends. Going level by level lets the memory fetch
    /// many nodes at once.
    fn descend(&self, minibatch: &mut Minibatch, selector: &mut Selector, start: usize) {
        let pool = &self.pool;
        let params = minibatch.params;
        let draw = self.draw_worth(&params);
        let mut writer = pool.writer_from(&mut minibatch.allocator);
        let history = spin_lock(&self.histories[minibatch.allocator]);
        with_avx2(
            #[inline(always)]
            || {
                let mut prefetched = start;
                for current in start.. {
                    let forks = &minibatch.forks;
                    let Some(&fork) = forks.get(current) else {
                        break;
                    };
                    while prefetched < forks.len().min(current + 1 + LOOKAHEAD) {
                        pool.prefetch_edges(forks[prefetched].node);
                        prefetched += 1;
                    }
                    if let Some(later) = forks.get(current + LOOKAHEAD / 2) {
                        pool.prefetch_later_edges(later.node);
                    }
                    let first = minibatch.steps.len() as u32;
                    let guard = &mut writer.lock(fork.node);
                    if params.history_weight > 0.0 {
                        let step = &minibatch.steps[fork.step as usize];
                        self.order_moves(guard, step, &history, selector, params.history_weight);
                    }
                    self.divide(
                        guard,
                        minibatch,
                        selector,
                        fork.step as usize,
                        &params,
                        draw,
                    );
                    minibatch.forks[current].header = pool.node(fork.node);
                    minibatch.forks[current].children = [first, minibatch.steps.len() as u32];
                }
            },
        );
    }

    /// Shifts the priors of a node's untried moves by their history: before the first is tried, and
    /// again whenever the node's visits double.
    #[inline(always)]
    fn order_moves(
        &self,
        guard: &mut NodeGuard,
        step: &PathStep,
        history: &MoveHistory,
        selector: &mut Selector,
        weight: f32,
    ) {
        let node = self.pool.node(step.node);
        let tried = usize::from(node.edge_count);
        if (tried == 0 || step.doubles)
            && node.moves - node.edge_count > 1
            && let Some(powers) = history.powers(weight, self.turn_at(step.depth), tried == 0)
        {
            let candidates = self.pool.candidates(step.node, &mut selector.candidates);
            selector.softmax.reweight(&mut candidates[tried..], powers);
            guard.set_candidates(step.node, candidates);
        }
    }

    /// Shares the visits of the `current` step among the moves of its node. `draw` is for the root.
    #[inline(always)]
    fn divide(
        &self,
        guard: &mut NodeGuard,
        minibatch: &mut Minibatch,
        selector: &mut Selector,
        current: usize,
        params: &SearchParams,
        draw: f32,
    ) {
        let pool = &self.pool;
        let step = minibatch.steps[current];
        let mut node = pool.node(step.node);
        if step.visits == 1 && node.edge_count == 0 {
            node = guard.add_edges(step.node, 1);
            if node.edge_count > 0 {
                self.follow(guard, minibatch, current, &node, 0, 1);
            }
            return;
        }
        let root = minibatch.steps[0].estimate.utility_after(draw);
        let expected = Expectations {
            // With several lines, each needs its exact value.
            root: (self.multi_pv <= 1).then_some(for_mover(step.depth, root)),
            network: node.values().q,
        };
        let draw = for_mover(step.depth, draw);
        let utility = Utility::new(params, step.estimate.after(), draw);
        let totals = selector.load(utility, pool.edges(&node));
        let puct = Puct::with_totals(
            params,
            step.estimate,
            totals,
            expected,
            draw,
            step.depth == 0,
        );
        let mut visits = step.visits;
        if step.depth == 0 && self.multi_pv > 1 {
            let mut edges: Vec<_> = pool.edges(&node).collect();
            visits -= self.visit_multi_pv(guard, minibatch, current, &puct, &mut edges);
            if visits == 0 {
                return;
            }
            selector.load(utility, edges.into_iter());
        }
        let edgeless = node.edge_count..node.moves;
        let edgeless = edgeless.map(|index| pool.candidate(step.node, index.into()));
        let (chosen, needed) = selector.share(params, &puct, edgeless, visits);
        if needed > node.edge_count.into() {
            node = guard.add_edges(step.node, needed);
        }
        for choice in 0..chosen {
            let (index, visits) = selector.take(choice);
            // Visits to a move for whose edge there was no room count as collisions.
            if index < node.edge_count.into() {
                self.follow(guard, minibatch, current, &node, index, visits);
            }
        }
    }

    /// Sends some of a step's visits along one of its node's edges.
    #[inline(always)]
    fn follow(
        &self,
        guard: &mut NodeGuard,
        minibatch: &mut Minibatch,
        step: usize,
        node: &Node,
        index: usize,
        visits: u32,
    ) {
        let depth = minibatch.steps[step].depth + 1;
        let id = self.pool.edge_id(node, index);
        let mut edge = self.pool.edge(id);
        if edge.is_outdated(depth) {
            edge = Edge::new(edge.candidate);
            guard.set_edge(id, edge);
        }
        minibatch.take(&self.pool, step as u32, depth, index, &mut edge, visits);
        guard.set_in_flight(id, &edge);
    }

    /// Gives the root's best moves what they lack of an even share of half the visits, and returns
    /// how many that took. While the other moves have less than an eighth, it excludes the best ones in
    /// `edges`, so that the rest of the visits go to whichever might replace them.
    fn visit_multi_pv(
        &self,
        guard: &mut NodeGuard,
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
