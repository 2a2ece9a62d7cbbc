//! Tree reuse: the trees of earlier roots are retained, for the next move and for a user who steps
//! back and forth through a game.
//!
//! Each stands alone. A new root is cut out of the tree that holds it, and trees that lie below it
//! are grafted back on. The moves above keep their own visits throughout, so a long look at a bad
//! move does not make it the favourite.

use std::collections::{BinaryHeap, HashSet, VecDeque};

use shakmaty::{Chess, Color, Move, Position, Rank};

use super::node::{Edge, Estimate, NodeId};
use super::pool::{EdgeId, NodePool};
use crate::chess::{Game, mix};

const MOST_TREES: usize = 512;
/// The nodes, busiest first, among which a position is sought that its moves do not lead to.
const MOST_NODES_SOUGHT: usize = 50_000;
/// A fifty-move count up to this makes no difference to a tree.
const LOW_COUNT: u32 = 32;

struct RetainedTree {
    start: u64,
    first_position: Chess,
    moves: Vec<Move>,
    root: Edge,
    /// Its [`RetainedTrees::weight`] when it was retained.
    weight: u64,
    /// The root's position, unless the game has a repetition on which the tree's draws may depend.
    position: Option<Chess>,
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
    /// For trees that are saved to a file. A full pool then thins them all instead of dropping the
    /// oldest, and a position is found in them whatever moves lead to it.
    pub keeps_all: bool,
    /// With `keeps_all`, the nodes on the way to grafted trees. Their moves' visits understate what
    /// lies below, so they are not pruned.
    pub pinned: HashSet<NodeId>,
}

/// Where a position lies: in which tree, and along which edges.
struct Location {
    tree: usize,
    path: Vec<EdgeId>,
    weight: u64,
}

fn position_if_unrepeated(game: &Game) -> Option<&Chess> {
    let mut reversible = game
        .frames()
        .iter()
        .rev()
        .take(game.position().halfmoves() as usize + 1);
    reversible
        .all(|frame| frame.repetitions == 0)
        .then(|| game.position())
}

/// False if no moves can lead `from` one position `to` another.
fn may_reach(from: &Chess, to: &Chess) -> bool {
    Color::ALL.into_iter().all(|side| {
        let [men, later_men] = [from, to].map(|it| it.board().by_color(side));
        let [pawns, later_pawns] = [from, to].map(|it| it.board().by_piece(side.pawn()));
        let unmoved = later_pawns & side.relative_rank(Rank::Second);
        men.count() >= later_men.count()
            && pawns.count() >= later_pawns.count()
            && unmoved.is_subset(pawns)
    })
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
        pool.writer().unlocked().set_edge(id, edge);
    }
}

impl RetainedTrees {
    pub fn clear(&mut self) {
        self.trees.clear();
        self.mates.clear();
        self.pinned.clear();
    }

    /// Each tree's game and root, and whether its values come from only some of its moves.
    pub fn iter(&self) -> impl Iterator<Item = (Game, Edge, bool)> {
        self.trees.iter().map(|tree| {
            let game = Game::from_moves(tree.first_position.clone(), tree.moves.iter().copied());
            (game, tree.root, tree.is_partial)
        })
    }

    /// The roots that a sweep has to prune along with the search's own.
    pub fn kept_roots(&self) -> impl Iterator<Item = Edge> {
        self.trees
            .iter()
            .map(|tree| tree.root)
            .take_while(|_| self.keeps_all)
    }

    /// The visits of a node's moves, or of a pinned node's below it if those are more.
    pub fn weight(&self, pool: &NodePool, node: NodeId) -> u64 {
        let edges = || pool.edges(&pool.node(node));
        let pinned = edges().filter(|edge| self.pinned.contains(&edge.child));
        let own = edges().map(|edge| edge.visits).sum();
        pinned
            .map(|edge| self.weight(pool, edge.child))
            .fold(own, u64::max)
    }

    /// Retains the tree of a game's last position. Returns the root of one that had to go.
    pub fn put(
        &mut self,
        pool: &NodePool,
        game: &Game,
        root: Edge,
        is_partial: bool,
    ) -> Option<NodeId> {
        self.trees.push_back(RetainedTree {
            start: start_of(game),
            moves: game.moves().collect(),
            first_position: game.start().clone(),
            weight: self.weight(pool, root.child),
            position: position_if_unrepeated(game).cloned(),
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

    /// Gives up the least recently used tree, or with `keeps_all` the smallest.
    pub fn evict(&mut self) -> Option<NodeId> {
        let smallest = || (0..self.trees.len()).min_by_key(|&index| self.trees[index].weight);
        let index = if self.keeps_all { smallest()? } else { 0 };
        Some(self.trees.remove(index)?.root.child)
    }

    /// Takes out the branch for a game's last position: from the nearest tree that has one, or with
    /// `keeps_all` the largest branch.
    pub fn take(&mut self, pool: &NodePool, game: &Game) -> Option<Edge> {
        if self.trees.is_empty() {
            return None;
        }
        let Location { tree, path, .. } = if self.keeps_all {
            let by_moves = self
                .find_by_moves(pool, game)
                .max_by_key(|found| found.weight);
            let to_beat = by_moves.as_ref().map_or(0, |found| found.weight);
            self.find_by_position(pool, game, to_beat).or(by_moves)?
        } else {
            self.find_by_moves(pool, game).next()?
        };
        let Some(&last) = path.last() else {
            return Some(self.trees.remove(tree)?.root);
        };
        let found = pool.edge(last);
        let mut writer = pool.writer();
        path.iter()
            .for_each(|&id| writer.unlocked().change(id, Edge::forget_mate));
        writer.unlocked().change(last, Edge::cut);
        Some(found)
    }

    /// The branches that the game's own moves lead to, nearest first.
    fn find_by_moves(&self, pool: &NodePool, game: &Game) -> impl Iterator<Item = Location> {
        let start = start_of(game);
        let moves: Vec<_> = game.moves().collect();
        let mut above: Vec<_> = self.trees.iter().enumerate().collect();
        above.retain(|(_, tree)| tree.start == start && moves.starts_with(&tree.moves));
        above.sort_by_key(|(_, tree)| tree.moves.len());
        above.into_iter().rev().filter_map(move |(index, tree)| {
            let plies = tree.moves.len();
            let mut there = Game::new(game.frames()[plies].position.clone());
            let path = walk(pool, tree.root.child, &mut there, &moves[plies..])?;
            let node = path
                .last()
                .map_or(tree.root.child, |&id| pool.edge(id).child);
            let weight = self.weight(pool, node);
            (node != NodeId::NONE).then_some(Location {
                tree: index,
                path,
                weight,
            })
        })
    }

    /// A best-first search of all trees for the game's last position, with a weight above `to_beat`.
    fn find_by_position(&self, pool: &NodePool, game: &Game, to_beat: u64) -> Option<Location> {
        let wanted = position_if_unrepeated(game)?;
        let count = |position: &Chess| position.halfmoves().max(LOW_COUNT);
        // Each node's tree, position and id, and the entry and the edge above it.
        let mut entries = Vec::new();
        let mut open = BinaryHeap::new();
        for (index, tree) in self.trees.iter().enumerate() {
            if let Some(position) = &tree.position {
                open.push((self.weight(pool, tree.root.child), entries.len()));
                entries.push((index, position.clone(), tree.root.child, None));
            }
        }
        for _ in 0..MOST_NODES_SOUGHT {
            let (weight, entry) = open.pop().filter(|&(weight, _)| weight > to_beat)?;
            let (tree, position, node, above) = entries[entry].clone();
            if position == *wanted && count(&position) == count(wanted) {
                let upwards =
                    std::iter::successors(above, |&(entry, _): &(usize, _)| entries[entry].3);
                let mut path: Vec<_> = upwards.map(|(_, id)| id).collect();
                path.reverse();
                return Some(Location { tree, path, weight });
            }
            for id in pool.edge_ids(&pool.node(node)) {
                let edge = pool.edge(id);
                let mut after = position.clone();
                after.play_unchecked(edge.candidate.to_move(&position));
                if edge.child != NodeId::NONE && may_reach(&after, wanted) {
                    open.push((self.weight(pool, edge.child), entries.len()));
                    entries.push((tree, after, edge.child, Some((entry, id))));
                }
            }
        }
        None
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
            let kept = &self.trees[index];
            let mut here = Game::new(game.position().clone());
            let path = walk(pool, root, &mut here, &kept.moves[moves.len()..]);
            let path = path.unwrap_or_default();
            let Some(&id) = path.last() else {
                continue;
            };
            let mut edge = pool.edge(id);
            let is_larger = self.weight(pool, kept.root.child) >= self.weight(pool, edge.child);
            if edge.proof.is_unproven() && is_larger && !kept.is_over {
                garbage.extend(Some(edge.child).filter(|&child| child != NodeId::NONE));
                let kept = &mut self.trees[index];
                edge.child = kept.root.cut();
                if !kept.is_partial {
                    edge.estimate = kept.root.estimate;
                }
                pool.writer().unlocked().set_edge(id, edge);
                path.iter().rev().for_each(|&id| prove(pool, id));
                if self.keeps_all {
                    self.pinned
                        .extend(path.iter().map(|&id| pool.edge(id).child));
                }
            }
        }
        self.trees.retain(|kept| kept.root.child != NodeId::NONE);
    }
}
