//! Expansion and backup: carries a minibatch's results up the tree, deepest first.

use super::backup::Backup;
use super::gather::LOOKAHEAD;
use super::minibatch::{LeafResult, PathStep};
use super::node::{Edge, Estimate, Node, NodeId};
use super::pool::DepthGuard;
use super::proof::Proof;
use super::transpositions::PositionKeys;
use super::{Minibatch, SearchParams, Tree};
use crate::eval::Queue;

impl Tree {
    /// Stores a minibatch's leaves, whose results `queue` must have, and backs its visits up. This
    /// empties the minibatch.
    pub fn apply(&self, minibatch: &mut Minibatch, queue: &Queue) {
        let Minibatch {
            steps,
            leaves,
            params,
            ..
        } = minibatch;
        let backup = Backup::new(self, params);
        if let [(0, result)] = leaves[..] {
            leaves.clear();
            self.expand_root(&mut steps[0], result, queue, &backup);
        }
        let pool = &self.pool;
        let mut cursor = pool.cursor();
        let mut deepest = 0;
        // Other threads may have had these edges since they were gathered. Finding them takes two
        // loads, so each is asked for in its turn.
        let owner = |steps: &[PathStep], index: usize| {
            Some(steps.get(steps.get(index)?.parent as usize)?.node)
        };
        for index in (0..steps.len()).rev() {
            if let Some(node) = owner(steps, index.wrapping_sub(4 * LOOKAHEAD)) {
                pool.prefetch_node(node);
            }
            if let Some(node) = owner(steps, index.wrapping_sub(2 * LOOKAHEAD)) {
                pool.prefetch_edges(node);
                self.prefetch_tables(params, pool.node(node).keys);
            }
            if let Some((_, LeafResult::Queued { keys, .. })) = leaves.iter().nth_back(LOOKAHEAD) {
                self.prefetch_tables(params, *keys);
            }
            let mut step = steps[index];
            let Some(&PathStep { node, depth, .. }) = steps.get(step.parent as usize) else {
                continue;
            };
            let mut guard = cursor.at(depth);
            let header = pool.node(node);
            let id = pool.edge_id(&header, step.index.into());
            let mut edge = pool.edge(id);
            if let Some((_, result)) = leaves.pop_if(|(leaf, _)| *leaf as usize == index) {
                expand_leaf(&mut guard, &mut edge, result, queue, &backup, step.depth);
                step.gained = 1;
            } else if step.gained > 0 && (edge.proof.is_unproven() || !step.proof.is_unproven()) {
                (edge.estimate, edge.proof) = (step.estimate, step.proof);
            }
            edge.in_flight -= step.visits;
            edge.visits += u64::from(step.gained);
            guard.set_edge(id, edge);
            if step.gained > 0 {
                deepest = deepest.max(step.depth);
            }
            let is_last = steps[index - 1].parent != step.parent;
            let parent = &mut steps[step.parent as usize];
            parent.gained += step.gained;
            if is_last && parent.gained > 0 {
                (parent.estimate, parent.proof) =
                    backup.node(&header, pool.edges(&header), depth, parent.gained);
            }
        }
        drop(cursor);

        let mut state = self.root_state();
        for step in steps.iter().rev().filter(|step| step.depth == 0) {
            state.root.in_flight -= step.visits;
            state.root.visits += u64::from(step.gained);
            if step.gained > 0 {
                (state.root.estimate, state.root.proof) = (step.estimate, step.proof);
            }
        }
        state.pending -= minibatch.visits;
        state.counters.visits += u64::from(minibatch.visits);
        state.counters.table_hits += u64::from(minibatch.table_hits);
        state.counters.deepest = state.counters.deepest.max(deepest);
        minibatch.clear();
    }

    #[inline]
    fn prefetch_tables(&self, params: &SearchParams, keys: PositionKeys) {
        if params.transpositions {
            self.transpositions.prefetch(keys);
        }
        if params.corrects_bias() {
            self.corrections.prefetch(keys);
        }
    }

    /// Stores the root's evaluation. No other minibatch is in flight.
    fn expand_root(&self, step: &mut PathStep, result: LeafResult, queue: &Queue, backup: &Backup) {
        let LeafResult::Queued { ticket, keys, .. } = result else {
            unreachable!("a root with moves is always evaluated");
        };
        let evaluation = queue.get(ticket);
        let values = backup.rescale(evaluation.values, 0);
        let node = Node::new(values, 1.0, keys);
        let mut root = Edge::new(Default::default());
        self.with_room(root, |mut guard| {
            root.child = guard.add_node(node, evaluation.candidates);
            root.child != NodeId::NONE
        });
        self.attach_root(root);
        (step.estimate, step.gained) = (Estimate::before(values), 1);
        let mut state = self.root_state();
        (state.root.child, state.root.estimate) = (root.child, step.estimate);
    }

    /// Takes back a minibatch whose results will not come. This empties the minibatch.
    pub fn cancel(&self, minibatch: &mut Minibatch) {
        let mut cursor = self.pool.cursor();
        let mut from_root = 0;
        for step in minibatch.steps.iter().rev() {
            let Some(parent) = minibatch.steps.get(step.parent as usize) else {
                from_root += step.visits;
                continue;
            };
            let mut guard = cursor.at(parent.depth);
            let id = self
                .pool
                .edge_id(&self.pool.node(parent.node), step.index.into());
            guard.change(id, |edge| edge.in_flight -= step.visits);
        }
        drop(cursor);
        let mut state = self.root_state();
        state.root.in_flight -= from_root;
        state.pending -= minibatch.visits;
        minibatch.clear();
    }
}

/// Puts a leaf below its edge.
#[inline]
fn expand_leaf(
    guard: &mut DepthGuard,
    edge: &mut Edge,
    result: LeafResult,
    queue: &Queue,
    backup: &Backup,
    depth: u32,
) {
    match result {
        LeafResult::Unknown => unreachable!("the minibatch was not enqueued"),
        LeafResult::Proven(proof) => (edge.estimate, edge.proof) = (Estimate::exact(proof), proof),
        LeafResult::Repeated(plies) => {
            (edge.estimate, edge.proof) = (Estimate::exact(Proof::DRAW), Proof::DRAW);
            edge.cycle = plies;
        }
        LeafResult::Queued {
            ticket,
            keys,
            known,
        } => {
            let evaluation = queue.get(ticket);
            let node = if edge.visits == 0 {
                let values = known.unwrap_or_else(|| backup.rescale(evaluation.values, depth));
                let node = Node::new(values, 1.0, keys);
                edge.estimate = backup.leaf(&node);
                node
            } else {
                // What the pruned branch had found is worth more than one evaluation.
                let weight = (edge.visits + 1) as f32;
                Node::new(edge.estimate.after(), weight, keys)
            };
            edge.child = guard.add_node(node, evaluation.candidates);
        }
    }
}
