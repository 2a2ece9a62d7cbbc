//! One round of visits: gather them in the tree, queue their leaves, apply the results.
//!
//! Gathering and applying need the tree but no positions. Queueing, which does the chess, needs
//! positions but not the tree. So threads that share a tree hold its lock only briefly.

use shakmaty::Position;

use super::arena::Address;
use super::select::{Parent, Selector};
use super::store::{Edge, NO_NODE, Tally, Verdict};
use super::{SearchParams, Tree};
use crate::backend::Values;
use crate::chess::{Ending, Game};
use crate::eval::{Candidate, Queue, Ticket};

const NO_STEP: u32 = u32::MAX;
/// How many steps ahead their edges are asked for.
const LOOKAHEAD: usize = 6;
/// Visits that collide are made up for by further descents, as long as those are worth their time.
const MAX_DESCENTS: usize = 4;

/// An edge that some of a round's visits took. A step comes after its parent.
#[derive(Clone, Copy)]
struct Step {
    /// [`NO_STEP`] for the edge above the root.
    parent: u32,
    /// The edge's place in its node. Unlike its address, this lasts while the node grows.
    index: u8,
    candidate: Candidate,
    visits: u32,
    depth: u32,
    /// The node that the edge leads to, with the edge's statistics when it was taken.
    node: Address,
    node_q: f32,
    node_visits: f32,
    /// The visits that reached a leaf or the end of a game. The others collided.
    tally: Tally,
    /// These link the steps that lead to leaves, for the replay.
    first_child: u32,
    next_sibling: u32,
}

#[derive(Clone, Copy)]
enum Outcome {
    Unknown,
    Finished(Verdict),
    Queued(Ticket),
}

/// The visits that one thread has in flight in one tree.
#[derive(Default)]
pub struct Round {
    steps: Vec<Step>,
    /// The steps that end at a position without a node, in order.
    leaves: Vec<(u32, Outcome)>,
    /// The visits that will count.
    visits: u32,
}

impl Round {
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    /// Sends `visits` along an edge.
    #[inline]
    fn take(&mut self, parent: u32, depth: u32, index: usize, edge: &mut Edge, visits: u32) {
        let mut tally = Tally::default();
        if edge.verdict != Verdict::OPEN {
            tally = Tally::new(visits, edge.verdict.values());
            self.visits += visits;
        } else if edge.child == NO_NODE && edge.in_flight == 0 {
            self.leaves
                .push((self.steps.len() as u32, Outcome::Unknown));
            self.visits += 1;
        }
        edge.in_flight += visits;
        self.steps.push(Step {
            parent,
            index: index as u8,
            candidate: edge.candidate,
            visits,
            depth,
            node: edge.child,
            node_q: -edge.q as f32,
            node_visits: edge.visits as i64 as f32,
            tally,
            first_child: NO_STEP,
            next_sibling: NO_STEP,
        });
    }

    /// Plays through to each leaf, from the root position in `game`, and finds that the game is
    /// over there or adds the position to `queue`. It leaves `game` as it was.
    pub fn enqueue(&mut self, game: &mut Game, queue: &mut Queue) {
        let root_plies = game.plies();
        let mut next = self.link_paths();
        while next != NO_STEP {
            let step = self.steps[next as usize];
            if step.depth > 0 {
                game.truncate(root_plies + step.depth as usize - 1);
                game.push(step.candidate.to_move(game.position()));
            }
            if step.node != NO_NODE {
                next = step.first_child;
                continue;
            }
            self.leaves[step.first_child as usize].1 = examine(game, queue, step.depth == 0);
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

    /// Links each step on a path to a leaf to its parent, and returns the first root step. A leaf's
    /// `first_child` is its place in `leaves`.
    fn link_paths(&mut self) -> u32 {
        for (place, &(step, _)) in self.leaves.iter().enumerate() {
            self.steps[step as usize].first_child = place as u32;
        }
        let mut first_root = NO_STEP;
        for index in (0..self.steps.len()).rev() {
            let Step {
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

fn examine(game: &Game, queue: &mut Queue, is_root: bool) -> Outcome {
    let key = queue.key(game);
    let legal = game.position().legal_moves();
    match game.ending(&legal) {
        Some(Ending::Checkmate) => Outcome::Finished(Verdict::MATE),
        // Whoever asks for a move in a drawn position has not claimed the draw.
        Some(_) if !is_root => Outcome::Finished(Verdict::DRAW),
        _ => Outcome::Queued(queue.push(key, game, &legal)),
    }
}

impl Tree {
    /// The most visits that can be gathered now, if the root is to have at most `max_visits`.
    pub fn room(&self, params: &SearchParams, max_visits: u64) -> u32 {
        if !self.has_moves() || self.store.is_full() {
            return 0;
        }
        let allowance = if self.is_evaluated() {
            params.allowance(self.visits())
        } else {
            1
        };
        let left = max_visits.saturating_sub(self.visits() + u64::from(self.pending));
        left.min(allowance.saturating_sub(self.root.in_flight).into()) as u32
    }

    /// Fills an empty round with up to `wanted` visits, as far as there is [`Tree::room`].
    pub fn gather(
        &mut self,
        round: &mut Round,
        selector: &mut Selector,
        params: &SearchParams,
        wanted: u32,
        max_visits: u64,
    ) {
        self.store.reclaim(wanted as usize);
        for _ in 0..MAX_DESCENTS {
            let before = round.visits;
            let visits = self.room(params, max_visits).min(wanted - before);
            if visits <= before / 4 {
                break;
            }
            let start = round.steps.len();
            round.take(NO_STEP, 0, 0, &mut self.root, visits);
            self.descend(round, selector, params, start);
            let gained = round.visits - before;
            self.pending += gained;
            if gained < visits / 4 {
                break;
            }
        }
    }

    /// Fills an empty round with visits to moves of the caller's choice, each given by its index
    /// among the root's edges.
    pub(super) fn gather_among(
        &mut self,
        round: &mut Round,
        selector: &mut Selector,
        params: &SearchParams,
        shares: &[(usize, u32)],
    ) {
        let visits = shares.iter().map(|&(_, visits)| visits).sum();
        round.take(NO_STEP, 0, 0, &mut self.root, visits);
        for &(index, visits) in shares {
            round.take(
                0,
                1,
                index,
                &mut self.store.edges_mut(self.root.child)[index],
                visits,
            );
        }
        self.descend(round, selector, params, 1);
        self.pending += round.visits;
    }

    /// Follows the steps from `start` on to their ends. Going level by level lets the memory
    /// fetch many nodes at once.
    fn descend(
        &mut self,
        round: &mut Round,
        selector: &mut Selector,
        params: &SearchParams,
        start: usize,
    ) {
        let store = &mut self.store;
        let mut current = start;
        while let Some(&step) = round.steps.get(current) {
            if let Some(later) = round.steps.get(current + LOOKAHEAD) {
                store.prefetch_edges(later.node);
            }
            current += 1;
            if step.node == NO_NODE {
                continue;
            }
            let edges = store.edges(step.node);
            let opened = edges.len();
            let parent = Parent {
                q: step.node_q,
                visits: step.node_visits,
                edges,
                // Every move that the root may play has an edge.
                unopened: if step.depth == 0 {
                    &[]
                } else {
                    &store.candidates(step.node)[opened..]
                },
            };
            let (chosen, needed) = selector.share(params, &parent, step.visits);
            if needed > opened {
                store.open(step.node, needed);
            }
            for choice in 0..chosen {
                let (index, visits) = selector.take(choice);
                // Visits to a move for whose edge there was no room count as collisions.
                if let Some(edge) = store.edges_mut(step.node).get_mut(index) {
                    round.take(current as u32 - 1, step.depth + 1, index, edge, visits);
                    let child = edge.child;
                    store.prefetch_node(child);
                }
            }
        }
    }

    /// Stores a round's leaves, whose results `queue` must have, and backs its visits up. This
    /// empties the round.
    pub fn apply(&mut self, round: &mut Round, queue: &Queue) {
        let steps = &mut round.steps;
        // Other threads may have had these edges since they were gathered. Finding one takes two
        // loads, so each is asked for in its turn.
        let owner = |steps: &[Step], index: usize| {
            let step = steps.get(index)?;
            Some((
                steps.get(step.parent as usize)?.node,
                usize::from(step.index),
            ))
        };
        for index in (0..steps.len()).rev() {
            if let Some((node, _)) = owner(steps, index.wrapping_sub(4 * LOOKAHEAD)) {
                self.store.prefetch_node(node);
            }
            if let Some((node, edge)) = owner(steps, index.wrapping_sub(2 * LOOKAHEAD)) {
                self.store.prefetch_edge(node, edge);
            }
            let step = steps[index];
            let tally = match round.leaves.pop_if(|&mut (leaf, _)| leaf as usize == index) {
                Some((_, outcome)) => Tally::new(1, self.settle(steps, &step, outcome, queue)),
                None => step.tally,
            };
            let edge = self.edge_mut(steps, &step);
            edge.in_flight -= step.visits;
            if tally.visits == 0 {
                continue;
            }
            edge.record(tally);
            if let Some(parent) = steps.get_mut(step.parent as usize) {
                parent.tally.add_reply(tally);
                self.effort.deepest = self.effort.deepest.max(step.depth);
            }
        }
        self.effort.visits += u64::from(round.visits);
        self.retire(round);
    }

    /// Puts a leaf in the tree, and returns its values.
    #[inline]
    fn settle(&mut self, steps: &[Step], step: &Step, outcome: Outcome, queue: &Queue) -> Values {
        match outcome {
            Outcome::Unknown => unreachable!("the round was not enqueued"),
            Outcome::Finished(verdict) => {
                self.edge_mut(steps, step).verdict = verdict;
                verdict.values()
            }
            Outcome::Queued(ticket) => {
                let evaluation = queue.get(ticket);
                if step.depth == 0 {
                    self.plant(evaluation);
                } else {
                    let child = self
                        .store
                        .add_node(evaluation.values, evaluation.candidates);
                    self.edge_mut(steps, step).child = child;
                }
                evaluation.values
            }
        }
    }

    /// Takes back a round whose results will not come. This empties the round.
    pub fn cancel(&mut self, round: &mut Round) {
        for step in &round.steps {
            self.edge_mut(&round.steps, step).in_flight -= step.visits;
        }
        self.retire(round);
    }

    fn retire(&mut self, round: &mut Round) {
        self.pending -= std::mem::take(&mut round.visits);
        round.steps.clear();
        round.leaves.clear();
    }

    #[inline]
    fn edge_mut(&mut self, steps: &[Step], step: &Step) -> &mut Edge {
        match steps.get(step.parent as usize) {
            Some(parent) => &mut self.store.edges_mut(parent.node)[usize::from(step.index)],
            None => &mut self.root,
        }
    }
}
