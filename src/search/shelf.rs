//! The trees of earlier roots, kept for a user who steps back and forth through a game.
//!
//! Each stands alone. A new root is cut out of the tree that holds it, and trees that lie below it
//! are grafted back on. The moves above keep their own visits throughout, so a long look at a bad
//! move does not make it the favourite.

use std::collections::VecDeque;

use shakmaty::{Move, Position};

use super::arena::Address;
use super::node::{Edge, NO_NODE};
use super::store::Store;
use crate::chess::{Game, mix};

const MOST_TREES: usize = 512;

struct Shelved {
    start: u64,
    moves: Vec<Move>,
    root: Edge,
    /// Whether the rules would have ended the game there, had a player claimed the draw.
    is_over: bool,
}

/// Least recently used first.
#[derive(Default)]
pub struct Shelf(VecDeque<Shelved>);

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

impl Shelf {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Shelves the tree of a game's last position. Returns the root of one that had to go.
    pub fn put(&mut self, game: &Game, root: Edge) -> Option<Address> {
        self.0.push_back(Shelved {
            start: start_of(game),
            moves: game.moves().collect(),
            root,
            is_over: game.ending(&game.position().legal_moves()).is_some(),
        });
        (self.0.len() > MOST_TREES).then(|| self.evict())?
    }

    pub fn evict(&mut self) -> Option<Address> {
        Some(self.0.pop_front()?.root.child)
    }

    /// Takes out the branch for a game's last position, from the nearest tree that has one.
    pub fn take(&mut self, store: &Store, game: &Game) -> Option<Edge> {
        if self.0.is_empty() {
            return None;
        }
        let (start, moves) = (start_of(game), game.moves().collect::<Vec<_>>());
        let mut above: Vec<_> = (0..self.0.len()).collect();
        above.retain(|&it| self.0[it].start == start && moves.starts_with(&self.0[it].moves));
        above.sort_by_key(|&index| self.0[index].moves.len());
        above.into_iter().rev().find_map(|index| {
            let plies = self.0[index].moves.len();
            let mut there = Game::new(game.frames()[plies].position.clone());
            let path = walk(store, self.0[index].root.child, &mut there, &moves[plies..])?;
            let Some(&last) = path.last() else {
                return Some(self.0.remove(index)?.root);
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
        if self.0.is_empty() {
            return;
        }
        let (start, moves) = (start_of(game), game.moves().collect::<Vec<_>>());
        let mut below: Vec<_> = (0..self.0.len()).collect();
        below.retain(|&it| self.0[it].start == start && self.0[it].moves.starts_with(&moves));
        below.sort_by_key(|&index| self.0[index].moves.len());
        for index in below {
            let shelved = &mut self.0[index];
            let mut here = Game::new(game.position().clone());
            let path = walk(store, root, &mut here, &shelved.moves[moves.len()..]);
            let Some(&place) = path.as_ref().and_then(|path| path.last()) else {
                continue;
            };
            let mut edge = store.edge(place);
            let is_larger = visits(store, shelved.root.child) >= visits(store, edge.child);
            if edge.proof.is_open() && is_larger && !shelved.is_over {
                spare.extend(Some(edge.child).filter(|&child| child != NO_NODE));
                edge.child = shelved.root.cut();
                edge.estimate = shelved.root.estimate;
                store.set_edge(place, edge);
            }
        }
        self.0.retain(|shelved| shelved.root.child != NO_NODE);
    }
}
