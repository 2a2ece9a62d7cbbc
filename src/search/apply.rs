//! Expansion and backup: carries a minibatch's results up the tree, deepest first.

use super::backup::Backup;
use super::gather::LOOKAHEAD;
use super::history;
use super::minibatch::{LeafResult, PathStep};
use super::node::{Edge, Estimate, Node, NodeId};
use super::pool::NodeGuard;
use super::proof::Proof;
use super::{Minibatch, Tree};
use crate::eval::Queue;
use crate::util::cpu::with_avx2;
use crate::util::sync::spin_lock;

impl Tree {
    /// Stores a minibatch's leaves, whose results `queue` must have, and backs its visits up. This
    /// empties the minibatch.
    pub fn apply(&self, minibatch: &mut Minibatch, queue: &Queue) {
        let params = minibatch.params;
        let backup = Backup::new(self, &params);
        if let [(0, result)] = minibatch.leaves[..] {
            minibatch.leaves.clear();
            self.expand_root(&mut minibatch.steps[0], result, queue, &backup);
        }
        self.prefetch_tables(minibatch);
        let deepest = with_avx2(
            #[inline(always)]
            || self.ascend(minibatch, queue, &backup),
        );

        let mut state = self.root_state();
        for &step in minibatch.descents.iter().rev() {
            let step = &minibatch.steps[step as usize];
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

    /// Asks for all the entries in one go, which overlaps their misses in the TLB. The leaves have
    /// asked the transposition table already.
    fn prefetch_tables(&self, minibatch: &Minibatch) {
        let forks = minibatch.forks.iter().map(|fork| fork.header.keys);
        if minibatch.params.transpositions {
            forks
                .clone()
                .for_each(|keys| self.transpositions.prefetch_for_write(keys));
        }
        if minibatch.params.corrects_bias() {
            forks.for_each(|keys| self.corrections.prefetch(keys));
            for (_, result) in &minibatch.leaves {
                if let LeafResult::Queued { keys, .. } = result {
                    self.corrections.prefetch(*keys);
                }
            }
        }
    }

    /// Updates the edges and the value of each fork's node. Returns the depth of the deepest visit.
    #[inline(always)]
    fn ascend(&self, minibatch: &mut Minibatch, queue: &Queue, backup: &Backup) -> u32 {
        let pool = &self.pool;
        let mut writer = pool.writer_from(&mut minibatch.allocator);
        let mut history = spin_lock(&self.histories[minibatch.allocator]);
        let uses_history = minibatch.params.history_weight > 0.0;
        let Minibatch {
            steps,
            forks,
            leaves,
            own_terms,
            ..
        } = minibatch;
        // Each is a long chain of operations, and here those of many nodes overlap.
        own_terms.clear();
        for fork in forks.iter() {
            own_terms.push(backup.own_term(&fork.header, steps[fork.step as usize].depth));
        }
        let mut deepest = 0;
        for (index, fork) in forks.iter().enumerate().rev() {
            // Other threads may have had these nodes since they were gathered.
            let ahead = |distance| forks.get(index.wrapping_sub(distance));
            if let Some(fork) = ahead(LOOKAHEAD) {
                pool.prefetch_node(fork.node);
                pool.prefetch_edges_of(fork.node, &fork.header);
            }
            if let Some(fork) = ahead(LOOKAHEAD / 2) {
                pool.prefetch_later_edges(fork.node);
            }
            let mut guard = writer.lock(fork.node);
            let header = pool.node(fork.node);
            let above = &steps[fork.step as usize];
            let (turn, value) = (self.turn_at(above.depth), above.estimate.after().q);
            let mut gained = 0;
            for child in (fork.children[0]..fork.children[1]).rev() {
                let step = &mut steps[child as usize];
                let id = pool.edge_id(&header, step.index.into());
                let mut edge = pool.edge(id);
                if let Some((_, result)) = leaves.pop_if(|(leaf, _)| *leaf == child) {
                    expand_leaf(&mut guard, &mut edge, result, queue, backup, step.depth);
                    step.gained = 1;
                } else if step.gained > 0 && (edge.proof.is_unproven() || !step.proof.is_unproven())
                {
                    (edge.estimate, edge.proof) = (step.estimate, step.proof);
                }
                if uses_history && history::doubles(edge.visits, step.gained) {
                    history.update(turn, edge.candidate, edge.estimate.q - value);
                }
                edge.in_flight -= step.visits;
                edge.visits += u64::from(step.gained);
                guard.set_edge(id, edge);
                gained += step.gained;
            }
            if gained > 0 {
                let step = &mut steps[fork.step as usize];
                step.gained = gained;
                (step.estimate, step.proof) = backup.node(
                    &header,
                    &own_terms[index],
                    pool.edges(&header),
                    step.depth,
                    gained,
                );
                deepest = deepest.max(step.depth + 1);
            }
        }
        deepest
    }

    /// Stores the root's evaluation. No other minibatch is in flight.
    fn expand_root(&self, step: &mut PathStep, result: LeafResult, queue: &Queue, backup: &Backup) {
        let LeafResult::Queued { ticket, keys, .. } = result else {
            unreachable!("a root with moves is always evaluated");
        };
        let evaluation = queue.get(ticket);
        let pieces = super::contempt::pieces(self.game().position());
        let values = backup.rescale(evaluation.values, 0, pieces);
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
        let mut writer = self.pool.writer();
        let mut from_root = 0;
        for step in minibatch.steps.iter().rev() {
            let Some(parent) = minibatch.steps.get(step.parent as usize) else {
                from_root += step.visits;
                continue;
            };
            let mut guard = writer.lock(parent.node);
            let id = self
                .pool
                .edge_id(&self.pool.node(parent.node), step.index.into());
            guard.change(id, |edge| edge.in_flight -= step.visits);
        }
        drop(writer);
        let mut state = self.root_state();
        state.root.in_flight -= from_root;
        state.pending -= minibatch.visits;
        minibatch.clear();
    }
}

/// Puts a leaf below its edge.
#[inline(always)]
fn expand_leaf(
    guard: &mut NodeGuard,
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
            pieces,
        } => {
            let evaluation = queue.get(ticket);
            let node = if edge.visits == 0 {
                let values =
                    known.unwrap_or_else(|| backup.rescale(evaluation.values, depth, pieces));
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
