//! The trees of earlier roots, kept for a user who steps back and forth through a game.
//!
//! Each stands alone. A new root is cut out of the tree that holds it, and trees that lie below it
//! are grafted back on. The moves above keep their own visits throughout, so a long look at a bad
//! move does not make it the favourite.

use std::collections::VecDeque;

use shakmaty::{Move, Position};

use super::arena::Address;
use super::node::{Edge, Estimate, NO_NODE};
use super::store::Store;
use crate::chess::{Game, mix};

const MOST_TREES: usize = 512;

struct Shelved {
    start: u64,
    moves: Vec<Move>,
    root: Edge,
    /// Whether the rules would have ended the game there, had a player claimed the draw.
    is_over: bool,
    /// Whether its values come from only some of its moves.
    is_partial: bool,
}

/// A game that goes on along a mate that was found outside the tree.
struct Mate {
    start: u64,
    moves: Vec<Move>,
    /// The plies that had been played when it was found.
    plies: usize,
}

/// Least recently used first.
#[derive(Default)]
pub struct Shelf {
    trees: VecDeque<Shelved>,
    mates: VecDeque<Mate>,
}

fn start_of(game: &Game) -> u64 {
    let first = &game.frames()[0];
    mix(first.key, first.position.halfmoves().into())
}

/// The places of the edges along `moves` from a node at the end of `game`, if all exist.
fn walk(store: &Store, mut node: Address, game: &mut Game, moves: &[Move]) -> Option<Vec<Address>> {
    let step = |&m: &Move| {
        let is_played = |&place: &_| store.edge(place).candidate.to_move(game.position()) == m;
        let place = store.places(&store.node(node)).find(is_played)?;
        node = store.edge(place).child;
        game.push(m);
        Some(place)
    };
    moves.iter().map(step).collect()
}

/// Of the moves at a node.
fn visits(store: &Store, node: Address) -> u64 {
    store.edges(&store.node(node)).map(|edge| edge.visits).sum()
}

/// Gives an edge the mate that the moves below it prove, if they do.
fn prove(store: &Store, place: Address) {
    let mut edge = store.edge(place);
    let node = store.node(edge.child);
    let best = store.edges(&node).map(|reply| reply.proof).max();
    // An unproven move ranks above every loss.
    let best = best.filter(|best| best.is_win() || node.opened == node.moves);
    if let Some(best) = best.filter(|best| best.plies_to_mate().is_some()) {
        (edge.proof, edge.estimate) = (best.before(), Estimate::exact(best.before()));
        edge.visits = edge.visits.max(1);
        store.set_edge(place, edge);
    }
}

impl Shelf {
    pub fn clear(&mut self) {
        self.trees.clear();
        self.mates.clear();
    }

    /// Shelves the tree of a game's last position. Returns the root of one that had to go.
    pub fn put(&mut self, game: &Game, root: Edge, is_partial: bool) -> Option<Address> {
        self.trees.push_back(Shelved {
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
        self.mates.push_front(Mate {
            start: start_of(game),
            moves: game.moves().chain(line.iter().copied()).collect(),
            plies: game.plies(),
        });
        self.mates.truncate(MOST_TREES);
    }

    /// The rest of the shortest mate on whose line a game stands with the winner to move, or
    /// nothing.
    pub fn mate(&self, game: &Game) -> &[Move] {
        let (start, plies) = (start_of(game), game.plies());
        let is_followed = |mate: &&Mate| {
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

    pub fn evict(&mut self) -> Option<Address> {
        Some(self.trees.pop_front()?.root.child)
    }

    /// Takes out the branch for a game's last position, from the nearest tree that has one.
    pub fn take(&mut self, store: &Store, game: &Game) -> Option<Edge> {
        if self.trees.is_empty() {
            return None;
        }
        let (start, moves) = (start_of(game), game.moves().collect::<Vec<_>>());
        let mut above: Vec<_> = (0..self.trees.len()).collect();
        above.retain(|&it| {
            self.trees[it].start == start && moves.starts_with(&self.trees[it].moves)
        });
        above.sort_by_key(|&index| self.trees[index].moves.len());
        above.into_iter().rev().find_map(|index| {
            let plies = self.trees[index].moves.len();
            let mut there = Game::new(game.frames()[plies].position.clone());
            let path = walk(
                store,
                self.trees[index].root.child,
                &mut there,
                &moves[plies..],
            )?;
            let Some(&last) = path.last() else {
                return Some(self.trees.remove(index)?.root);
            };
            let found = Some(store.edge(last)).filter(|edge| edge.child != NO_NODE)?;
            for &place in &path {
                store.change(place, Edge::doubt_mate);
            }
            store.change(last, Edge::cut);
            Some(found)
        })
    }

    /// Joins the trees of later positions to `root`, which is for a game's last position.
    pub fn graft(&mut self, store: &Store, game: &Game, root: Address, spare: &mut Vec<Address>) {
        if self.trees.is_empty() {
            return;
        }
        let (start, moves) = (start_of(game), game.moves().collect::<Vec<_>>());
        let mut below: Vec<_> = (0..self.trees.len()).collect();
        below.retain(|&it| {
            self.trees[it].start == start && self.trees[it].moves.starts_with(&moves)
        });
        below.sort_by_key(|&index| self.trees[index].moves.len());
        for index in below {
            let shelved = &mut self.trees[index];
            let mut here = Game::new(game.position().clone());
            let path = walk(store, root, &mut here, &shelved.moves[moves.len()..]);
            let path = path.unwrap_or_default();
            let Some(&place) = path.last() else {
                continue;
            };
            let mut edge = store.edge(place);
            let is_larger = visits(store, shelved.root.child) >= visits(store, edge.child);
            if edge.proof.is_open() && is_larger && !shelved.is_over {
                spare.extend(Some(edge.child).filter(|&child| child != NO_NODE));
                edge.child = shelved.root.cut();
                if !shelved.is_partial {
                    edge.estimate = shelved.root.estimate;
                }
                store.set_edge(place, edge);
                path.iter().rev().for_each(|&place| prove(store, place));
            }
        }
        self.trees.retain(|shelved| shelved.root.child != NO_NODE);
    }
}
