//! Tree reuse: the trees of earlier roots are retained, for the next move and for a user who steps
//! back and forth through a game.
//!
//! Each stands alone. A new root is cut out of the tree that holds it, and trees that lie below it
//! are grafted back on. The moves above keep their own visits throughout, so a long look at a bad
//! move does not make it the favourite.

use std::collections::VecDeque;

use shakmaty::{Move, Position};

use super::node::{Edge, Estimate, NodeId};
use super::pool::{EdgeId, NodePool};
use crate::chess::{Game, mix};

const MOST_TREES: usize = 512;

struct RetainedTree {
    start: u64,
    moves: Vec<Move>,
    root: Edge,
    /// Whether the rules would have ended the game there, had a player claimed the draw.
    is_over: bool,
    /// Whether its values come from only some of its moves.
    is_partial: bool,
}

/// A game that goes on along a mate that was found outside the tree.
struct RetainedMate {
    start: u64,
    moves: Vec<Move>,
    /// The plies that had been played when it was found.
    plies: usize,
}

/// Least recently used first.
#[derive(Default)]
pub struct RetainedTrees {
    trees: VecDeque<RetainedTree>,
    mates: VecDeque<RetainedMate>,
}

fn start_of(game: &Game) -> u64 {
    let first = &game.frames()[0];
    mix(first.key, first.position.halfmoves().into())
}

/// The edges along `moves` from a node at the end of `game`, if all exist.
fn walk(pool: &NodePool, mut node: NodeId, game: &mut Game, moves: &[Move]) -> Option<Vec<EdgeId>> {
    let step = |&m: &Move| {
        let is_played = |&id: &_| pool.edge(id).candidate.to_move(game.position()) == m;
        let id = pool.edge_ids(&pool.node(node)).find(is_played)?;
        node = pool.edge(id).child;
        game.push(m);
        Some(id)
    };
    moves.iter().map(step).collect()
}

/// Of the moves at a node.
fn visits(pool: &NodePool, node: NodeId) -> u64 {
    pool.edges(&pool.node(node)).map(|edge| edge.visits).sum()
}

/// Gives an edge the mate that the moves below it prove, if they do.
fn prove(pool: &NodePool, id: EdgeId) {
    let mut edge = pool.edge(id);
    let node = pool.node(edge.child);
    let best = pool.edges(&node).map(|reply| reply.proof).max();
    // An unproven move ranks above every loss.
    let best = best.filter(|best| best.is_win() || node.edge_count == node.moves);
    if let Some(best) = best.filter(|best| best.plies_to_mate().is_some()) {
        (edge.proof, edge.estimate) = (best.before(), Estimate::exact(best.before()));
        edge.visits = edge.visits.max(1);
        pool.cursor().at(0).set_edge(id, edge);
    }
}

impl RetainedTrees {
    pub fn clear(&mut self) {
        self.trees.clear();
        self.mates.clear();
    }

    /// Retains the tree of a game's last position. Returns the root of one that had to go.
    pub fn put(&mut self, game: &Game, root: Edge, is_partial: bool) -> Option<NodeId> {
        self.trees.push_back(RetainedTree {
            start: start_of(game),
            moves: game.moves().collect(),
            root,
            is_partial,
            is_over: game.outcome().is_some(),
        });
        (self.trees.len() > MOST_TREES).then(|| self.evict())?
    }

    /// Remembers the line of a mate from a game's last position.
    pub fn put_mate(&mut self, game: &Game, line: &[Move]) {
        if line.is_empty() || self.mate(game) == line {
            return;
        }
        self.mates.push_front(RetainedMate {
            start: start_of(game),
            moves: game.moves().chain(line.iter().copied()).collect(),
            plies: game.plies(),
        });
        self.mates.truncate(MOST_TREES);
    }

    /// The rest of the shortest mate on whose line a game stands with the winner to move, or
    /// nothing.
    pub fn mate(&self, game: &Game) -> &[Move] {
        let start = start_of(game);
        let plies = game.plies();
        let is_followed = |mate: &&RetainedMate| {
            (mate.start == start && (mate.plies..mate.moves.len()).contains(&plies))
                && (plies - mate.plies).is_multiple_of(2)
                && game.moves().eq(mate.moves[..plies].iter().copied())
        };
        let lines = self
            .mates
            .iter()
            .filter(is_followed)
            .map(|mate| &mate.moves[plies..]);
        lines.min_by_key(|line| line.len()).unwrap_or_default()
    }

    pub fn evict(&mut self) -> Option<NodeId> {
        Some(self.trees.pop_front()?.root.child)
    }

    /// Takes out the branch for a game's last position, from the nearest tree that has one.
    pub fn take(&mut self, pool: &NodePool, game: &Game) -> Option<Edge> {
        if self.trees.is_empty() {
            return None;
        }
        let start = start_of(game);
        let moves: Vec<_> = game.moves().collect();
        let mut above: Vec<_> = (0..self.trees.len()).collect();
        above.retain(|&it| {
            self.trees[it].start == start && moves.starts_with(&self.trees[it].moves)
        });
        above.sort_by_key(|&index| self.trees[index].moves.len());
        above.into_iter().rev().find_map(|index| {
            let plies = self.trees[index].moves.len();
            let mut there = Game::new(game.frames()[plies].position.clone());
            let path = walk(
                pool,
                self.trees[index].root.child,
                &mut there,
                &moves[plies..],
            )?;
            let Some(&last) = path.last() else {
                return Some(self.trees.remove(index)?.root);
            };
            let found = Some(pool.edge(last)).filter(|edge| edge.child != NodeId::NONE)?;
            for &id in &path {
                pool.cursor().at(0).change(id, Edge::forget_mate);
            }
            pool.cursor().at(0).change(last, Edge::cut);
            Some(found)
        })
    }

    /// Joins the trees of later positions to `root`, which is for a game's last position.
    pub fn graft(&mut self, pool: &NodePool, game: &Game, root: NodeId, garbage: &mut Vec<NodeId>) {
        if self.trees.is_empty() {
            return;
        }
        let start = start_of(game);
        let moves: Vec<_> = game.moves().collect();
        let mut below: Vec<_> = (0..self.trees.len()).collect();
        below.retain(|&it| {
            self.trees[it].start == start && self.trees[it].moves.starts_with(&moves)
        });
        below.sort_by_key(|&index| self.trees[index].moves.len());
        for index in below {
            let kept = &mut self.trees[index];
            let mut here = Game::new(game.position().clone());
            let path = walk(pool, root, &mut here, &kept.moves[moves.len()..]);
            let path = path.unwrap_or_default();
            let Some(&id) = path.last() else {
                continue;
            };
            let mut edge = pool.edge(id);
            let is_larger = visits(pool, kept.root.child) >= visits(pool, edge.child);
            if edge.proof.is_unproven() && is_larger && !kept.is_over {
                garbage.extend(Some(edge.child).filter(|&child| child != NodeId::NONE));
                edge.child = kept.root.cut();
                if !kept.is_partial {
                    edge.estimate = kept.root.estimate;
                }
                pool.cursor().at(0).set_edge(id, edge);
                path.iter().rev().for_each(|&id| prove(pool, id));
            }
        }
        self.trees.retain(|kept| kept.root.child != NodeId::NONE);
    }
}
