//! Carries a minibatch's results up the tree.

use super::backup::Backup;
use super::gather::LOOKAHEAD;
use super::minibatch::{Outcome, Step};
use super::node::{Edge, Estimate, NO_NODE, Node};
use super::proof::Proof;
use super::store::Level;
use super::{Minibatch, Tree};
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
        let backup = Backup {
            params,
            lore: &self.lore,
            draw: self.draw_worth(params),
        };
        if let [(0, outcome)] = leaves[..] {
            leaves.clear();
            self.plant(&mut steps[0], outcome, queue);
        }
        let store = &self.store;
        let mut climber = store.climber();
        let mut deepest = 0;
        // Other threads may have had these edges since they were gathered. Finding them takes two
        // loads, so each is asked for in its turn.
        let owner =
            |steps: &[Step], index: usize| Some(steps.get(steps.get(index)?.parent as usize)?.node);
        for index in (0..steps.len()).rev() {
            if let Some(node) = owner(steps, index.wrapping_sub(4 * LOOKAHEAD)) {
                store.prefetch_node(node);
            }
            if let Some(node) = owner(steps, index.wrapping_sub(2 * LOOKAHEAD)) {
                store.prefetch_edges(node);
                self.lore.prefetch(params, store.node(node).traits);
            }
            if let Some((_, Outcome::Queued { traits, .. })) = leaves.iter().nth_back(LOOKAHEAD) {
                self.lore.prefetch(params, *traits);
            }
            let mut step = steps[index];
            let Some(&Step { node, depth, .. }) = steps.get(step.parent as usize) else {
                continue;
            };
            let level = climber.at(depth);
            let header = store.node(node);
            store.change(store.place(&header, step.index.into()), |edge| {
                if let Some((_, outcome)) = leaves.pop_if(|(leaf, _)| *leaf as usize == index) {
                    self.settle(level, edge, outcome, queue, &backup);
                    step.gained = 1;
                } else if step.gained > 0 && (edge.proof.is_open() || !step.proof.is_open()) {
                    (edge.estimate, edge.proof) = (step.estimate, step.proof);
                }
                edge.in_flight -= step.visits;
                edge.visits += u64::from(step.gained);
            });
            if step.gained > 0 {
                deepest = deepest.max(step.depth);
            }
            let is_last = steps[index - 1].parent != step.parent;
            let parent = &mut steps[step.parent as usize];
            parent.gained += step.gained;
            if is_last && parent.gained > 0 {
                (parent.estimate, parent.proof) =
                    backup.node(&header, store.edges(&header), depth, parent.gained);
            }
        }
        drop(climber);

        let mut top = self.top();
        for step in steps.iter().rev().filter(|step| step.depth == 0) {
            top.root.in_flight -= step.visits;
            top.root.visits += u64::from(step.gained);
            if step.gained > 0 {
                (top.root.estimate, top.root.proof) = (step.estimate, step.proof);
            }
        }
        top.pending -= minibatch.visits;
        top.effort.visits += u64::from(minibatch.visits);
        top.effort.table_hits += u64::from(minibatch.table_hits);
        top.effort.deepest = top.effort.deepest.max(deepest);
        minibatch.clear();
    }

    /// Puts a leaf below its edge.
    #[inline]
    fn settle(
        &self,
        level: &mut Level,
        edge: &mut Edge,
        outcome: Outcome,
        queue: &Queue,
        backup: &Backup,
    ) {
        match outcome {
            Outcome::Unknown => unreachable!("the minibatch was not enqueued"),
            Outcome::Proven(proof) => (edge.estimate, edge.proof) = (Estimate::exact(proof), proof),
            Outcome::Repeated(plies) => {
                (edge.estimate, edge.proof) = (Estimate::exact(Proof::DRAW), Proof::DRAW);
                edge.cycle = plies;
            }
            Outcome::Queued {
                ticket,
                traits,
                known,
            } => {
                let evaluation = queue.get(ticket);
                let node = if edge.visits == 0 {
                    let node = Node::new(known.unwrap_or(evaluation.values), 1.0, traits);
                    edge.estimate = backup.leaf(&node);
                    node
                } else {
                    // What the pruned branch had found is worth more than one evaluation.
                    let weight = (edge.visits + 1) as f32;
                    Node::new(edge.estimate.after(), weight, traits)
                };
                edge.child = self.store.add_node(level, node, evaluation.candidates);
            }
        }
    }

    /// Stores the root's evaluation. No other minibatch is in flight.
    fn plant(&self, step: &mut Step, outcome: Outcome, queue: &Queue) {
        let Outcome::Queued { ticket, traits, .. } = outcome else {
            unreachable!("a root with moves is always evaluated");
        };
        let evaluation = queue.get(ticket);
        let node = Node::new(evaluation.values, 1.0, traits);
        let mut root = Edge::new(Default::default());
        self.with_room(root, |level| {
            root.child = self.store.add_node(level, node, evaluation.candidates);
            root.child != NO_NODE
        });
        self.open_root(root);
        (step.estimate, step.gained) = (Estimate::before(evaluation.values), 1);
        let mut top = self.top();
        (top.root.child, top.root.estimate) = (root.child, step.estimate);
    }

    /// Takes back a minibatch whose results will not come. This empties the minibatch.
    pub fn cancel(&self, minibatch: &mut Minibatch) {
        let mut climber = self.store.climber();
        let mut from_root = 0;
        for step in minibatch.steps.iter().rev() {
            let Some(parent) = minibatch.steps.get(step.parent as usize) else {
                from_root += step.visits;
                continue;
            };
            climber.at(parent.depth);
            let place = (self.store).place(&self.store.node(parent.node), step.index.into());
            (self.store).change(place, |edge| edge.in_flight -= step.visits);
        }
        drop(climber);
        let mut top = self.top();
        top.root.in_flight -= from_root;
        top.pending -= minibatch.visits;
        minibatch.clear();
    }
}
