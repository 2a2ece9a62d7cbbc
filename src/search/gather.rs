//! Sends a minibatch's visits down the tree.

use super::arena::Address;
use super::backup::draw_at;
use super::minibatch::{NO_STEP, Step};
use super::node::{Edge, NO_NODE};
use super::select::{Outlook, Sharer};
use super::store::lock;
use super::tree::Top;
use super::{Minibatch, SearchParams, Tree, rank};

/// How many steps ahead their edges are asked for.
pub(super) const LOOKAHEAD: usize = 6;
/// Visits that collide are made up for by further descents, as long as those are worth their time.
const MAX_DESCENTS: usize = 4;

/// A thread's working space for gathering.
pub struct Selector {
    sharer: Sharer,
    /// Those of the node at hand.
    edges: Vec<Edge>,
}

impl Selector {
    pub fn new() -> Selector {
        Selector {
            sharer: Sharer::new(),
            edges: Vec::new(),
        }
    }
}

impl Top {
    fn room(&self, params: &SearchParams, max_visits: u64) -> u32 {
        let allowance = match self.root.child {
            NO_NODE => 1,
            _ => params.allowance(self.root.visits),
        };
        let left = max_visits.saturating_sub(self.root.visits + u64::from(self.pending));
        left.min(allowance.saturating_sub(self.root.in_flight).into()) as u32
    }
}

impl Tree {
    /// The most visits that can be gathered now, if the root is to have at most `max_visits`.
    pub fn room(&self, params: &SearchParams, max_visits: u64) -> u32 {
        if self.has_moves() {
            self.top().room(params, max_visits)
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
            let (before, start) = (minibatch.visits, minibatch.steps.len());
            let mut top = self.top();
            let visits = top.room(params, max_visits).min(wanted - before);
            if visits <= before / 4 {
                break;
            }
            // Other threads must reckon with all of them until it is known how many collide.
            top.pending += visits;
            minibatch.take(NO_STEP, 0, 0, &mut top.root, visits);
            drop(top);
            self.descend(minibatch, selector, start);
            let gained = minibatch.visits - before;
            self.top().pending -= visits - gained;
            if gained < visits / 4 {
                break;
            }
        }
        self.tidy(minibatch.leaves.len());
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
        minibatch.take(NO_STEP, 0, 0, &mut self.top().root, visits);
        let root = self.store.node(minibatch.steps[0].node);
        for &(index, visits) in shares {
            self.follow(minibatch, 0, self.store.place(&root, index), index, visits);
        }
        self.descend(minibatch, selector, 1);
        self.top().pending += minibatch.visits;
        self.tidy(minibatch.leaves.len());
    }

    /// Keeps room for so many new nodes. One thread at a time sees to it.
    fn tidy(&self, nodes: usize) {
        let pruner = match self.store.is_starved() {
            true => Some(lock(&self.pruner)),
            false => self.pruner.try_lock().ok(),
        };
        if let Some(mut pruner) = pruner {
            let root = self.top().root;
            pruner.tidy(&self.store, &root, nodes);
        }
    }

    /// Follows the steps from `start` on to their ends. Going level by level takes few locks, and
    /// lets the memory fetch many nodes at once.
    fn descend(&self, minibatch: &mut Minibatch, selector: &mut Selector, start: usize) {
        let Selector { sharer, edges } = selector;
        let (store, params) = (&self.store, minibatch.params);
        let draw = self.draw_worth(&params);
        let mut climber = store.climber();
        for current in start.. {
            let Some(&step) = minibatch.steps.get(current) else {
                break;
            };
            if let Some(later) = minibatch.steps.get(current + LOOKAHEAD) {
                store.prefetch_edges(later.node);
            }
            if step.node == NO_NODE {
                continue;
            }
            let level = climber.at(step.depth);
            let mut node = store.node(step.node);
            if step.visits == 1 && node.opened == 0 {
                node = store.open(level, step.node, 1);
                if node.opened > 0 {
                    self.follow(minibatch, current, store.place(&node, 0), 0, 1);
                }
                continue;
            }
            edges.clear();
            edges.extend(store.edges(&node));
            let draw = draw_at(step.depth, draw);
            let outlook = Outlook::new(&params, step.estimate, edges, draw, step.depth == 0);
            let mut visits = step.visits;
            if step.depth == 0 && self.lines > 1 {
                visits -= self.feed_lines(minibatch, current, &outlook, edges);
                if visits == 0 {
                    continue;
                }
            }
            let unopened = edges.len()..node.moves.into();
            let unopened = unopened.map(|index| store.candidate(step.node, index));
            let (chosen, needed) = sharer.share(&params, &outlook, edges, unopened, visits);
            if needed > edges.len() {
                node = store.open(level, step.node, needed);
            }
            for choice in 0..chosen {
                let (index, visits) = sharer.take(choice);
                // Visits to a move for whose edge there was no room count as collisions.
                if index < node.opened.into() {
                    self.follow(minibatch, current, store.place(&node, index), index, visits);
                }
            }
        }
    }

    /// Sends some of a step's visits along one of its node's edges.
    #[inline]
    fn follow(
        &self,
        minibatch: &mut Minibatch,
        step: usize,
        place: Address,
        index: usize,
        visits: u32,
    ) {
        let depth = minibatch.steps[step].depth + 1;
        self.store.change(place, |edge| {
            minibatch.take(step as u32, depth, index, edge, visits);
            self.store.prefetch_node(edge.child);
        });
    }

    /// Gives the root's best moves what they lack of an even share of half the visits, and returns
    /// how many that took. While the other moves have less than an eighth, it bars the best ones in
    /// `edges`, so that the rest of the visits go to whichever might replace them.
    fn feed_lines(
        &self,
        minibatch: &mut Minibatch,
        current: usize,
        outlook: &Outlook,
        edges: &mut [Edge],
    ) -> u32 {
        let Step { node, visits, .. } = minibatch.steps[current];
        let order = rank::order(&minibatch.params, outlook, edges, self.lines);
        let (lines, others) = order.split_at(self.lines.min(order.len()));
        let begun = |edge: &Edge| edge.visits + u64::from(edge.in_flight);
        let sum = |moves: &[usize]| moves.iter().map(|&it| begun(&edges[it])).sum::<u64>();
        let all = sum(&order) + u64::from(visits);
        let has_challenger = others.iter().any(|&index| edges[index].proof.is_open());
        let is_their_turn = has_challenger && sum(others) + u64::from(visits) < all / 8;
        let (root, mut given) = (self.store.node(node), 0);
        for &index in lines {
            let edge = &mut edges[index];
            let room = (minibatch.params.allowance(edge.visits)).saturating_sub(edge.in_flight);
            let lacking = (all / (2 * lines.len() as u64)).saturating_sub(begun(edge));
            let share = lacking.min(room.min(visits - given).into()) as u32;
            if share > 0 && edge.proof.is_open() {
                self.follow(
                    minibatch,
                    current,
                    self.store.place(&root, index),
                    index,
                    share,
                );
                edge.in_flight += share;
                given += share;
            }
            edge.barred = u8::from(is_their_turn);
        }
        given
    }
}
