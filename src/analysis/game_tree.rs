//! A game and its variations as a tree of positions, whose values are backed up by minimax.
//!
//! Every position is first searched on its own. Then, from the last position to the first, each
//! move of the game takes its value from the position after it, and a position takes the value of
//! its best move. So what a later search has found reaches all earlier positions that lead there
//! by best play, even if the move that it refutes was an earlier search's own choice.
//!
//! Each value thus stems from one search: that of the first position, along best play, where the
//! best move is not in the game. Where a move seems to lose something, the sources of both values
//! are searched again, for longer and without the game's moves. That repeats until every
//! suspected error rests on such searches, much as in best-first minimax (Korf and Chickering, 1996).

use std::collections::BTreeSet;

use shakmaty::{Move, Position};

use super::human::{HumanNetwork, HumanPolicy};
use super::parsed_game::{GameLine, ParsedGame};
use super::result::{CandidateMove, Eval, PositionResult};
use super::review::{GameReview, MoveReview};
use super::searches::SearchJob;
use super::variations::history;
use super::verdict::Verdict;
use crate::eval::EvalError;

/// A move that seems to lose this many points of winning chances is searched again.
const SUSPECTED_LOSS: f32 = 3.5;

struct GameNode<'a> {
    line: GameLine<'a>,
    ply: usize,
    /// The position before, and the move from it, unless that is a null move.
    parent: Option<(usize, Move)>,
    /// The game's moves from here, and the nodes that they lead to.
    children: Vec<(Move, usize)>,
    /// Of all moves.
    first_search: Option<PositionResult>,
    /// Of the moves that are not in the game.
    second_search: Option<PositionResult>,
    human: Option<HumanPolicy>,
}

pub struct GameTree<'a> {
    /// Parents come before their children.
    nodes: Vec<GameNode<'a>>,
    /// For each line, its nodes from the position that it starts in.
    lines: Vec<Vec<usize>>,
}

/// The outcome of minimax, by node.
struct Minimax {
    results: Vec<PositionResult>,
    /// The node whose search has given the value.
    sources: Vec<usize>,
}

impl<'a> GameTree<'a> {
    pub fn new(parsed: &'a ParsedGame, with_variations: bool) -> GameTree<'a> {
        let mut tree = GameTree {
            nodes: Vec::new(),
            lines: Vec::new(),
        };
        let count = if with_variations { usize::MAX } else { 1 };
        let lines: Vec<_> = parsed.lines().take(count).collect();
        for (number, &line) in lines.iter().enumerate() {
            let start = match number.checked_sub(1) {
                None => tree.add_node(line, 0, None),
                Some(variation) => {
                    let branch = parsed.variations[variation].branch;
                    tree.lines[branch.line][branch.ply - 1 - lines[branch.line].start]
                }
            };
            let mut nodes = vec![start];
            for ply in line.start + 1..=line.game.plies() {
                let mv = line.game.frames()[ply].last_move;
                let parent = nodes.last().copied().zip(mv);
                nodes.push(tree.add_node(line, ply, parent));
            }
            tree.lines.push(nodes);
        }
        tree
    }

    fn add_node(&mut self, line: GameLine<'a>, ply: usize, parent: Option<(usize, Move)>) -> usize {
        let index = self.nodes.len();
        if let Some((parent, mv)) = parent {
            self.nodes[parent].children.push((mv, index));
        }
        let ending = (ply == line.game.plies()).then(|| line.ending()).flatten();
        self.nodes.push(GameNode {
            line,
            ply,
            parent,
            children: Vec::new(),
            first_search: ending.map(PositionResult::at_end),
            second_search: None,
            human: None,
        });
        index
    }

    /// Asks what people would play wherever the game has a move.
    pub fn add_human_policies(&mut self, network: &mut HumanNetwork) -> Result<(), EvalError> {
        for node in self.nodes.iter_mut().filter(|it| !it.children.is_empty()) {
            node.human = Some(network.policy(&history(node.line.game, node.ply))?);
        }
        Ok(())
    }

    /// The searches that are needed next, by node. All must be [added](GameTree::add_result)
    /// before the next call. Once there are none, the review is ready.
    pub fn next_jobs(&self) -> Vec<(usize, SearchJob<'a>)> {
        let is_unsearched = |&index: &usize| self.nodes[index].first_search.is_none();
        let mut wanted: BTreeSet<_> = (0..self.nodes.len()).filter(is_unsearched).collect();
        if wanted.is_empty() {
            wanted = self.unverified_nodes();
        }
        let job = |index: usize| (index, self.nodes[index].job());
        wanted.into_iter().map(job).collect()
    }

    pub fn add_result(&mut self, index: usize, result: PositionResult) {
        let node = &mut self.nodes[index];
        match node.first_search {
            None => node.first_search = Some(result),
            Some(_) => node.second_search = Some(result),
        }
    }

    /// Those on whose first search a mark or a praise would rest.
    fn unverified_nodes(&self) -> BTreeSet<usize> {
        let Minimax { results, sources } = self.back_up();
        let mut unverified = BTreeSet::new();
        for (index, node) in self.nodes.iter().enumerate() {
            let result = &results[index];
            for &(mv, child) in &node.children {
                let may_be_praised = |human: &HumanPolicy| human.may_praise(mv, result);
                if is_suspected(result.eval, played(result, mv).eval)
                    || node.human.as_ref().is_some_and(may_be_praised)
                {
                    unverified.extend([index, sources[index], sources[child]]);
                }
            }
        }
        unverified.retain(|&index| self.nodes[index].can_search_again());
        unverified
    }

    fn back_up(&self) -> Minimax {
        let count = self.nodes.len();
        let mut results = vec![None; count];
        let mut sources: Vec<_> = (0..count).collect();
        for (index, node) in self.nodes.iter().enumerate().rev() {
            let result = node.back_up(&results);
            if let Some(child) = result.best().and_then(|mv| node.child(mv, &results)) {
                sources[index] = sources[child];
            }
            results[index] = Some(result);
        }
        let mut results: Vec<_> = results.into_iter().flatten().collect();
        // A mate that was proven before a move still stands after it.
        for (index, node) in self.nodes.iter().enumerate() {
            if let Some((parent, mv)) = node.parent
                && let eval = played(&results[parent], mv).eval
                && eval.mates()
                && results[index].eval.mate.is_none()
            {
                results[index].eval = eval.after_move();
            }
        }
        Minimax { results, sources }
    }

    pub fn into_review(self) -> GameReview {
        let results = self.back_up().results;
        let review_move = |node: &GameNode| {
            let (parent, mv) = node.parent?;
            let before = &results[parent];
            let human = self.nodes[parent].human.as_ref();
            let eval = played(before, mv).eval;
            Some(MoveReview {
                mv,
                eval,
                verdict: Verdict::new(before.eval, eval),
                human: human.map(|policy| policy.odds(mv, before)),
            })
        };
        let moves = self.nodes.iter().map(review_move).collect();
        GameReview {
            results,
            moves,
            lines: self.lines,
        }
    }
}

impl<'a> GameNode<'a> {
    fn is_in_game(&self, mv: Move) -> bool {
        self.children.iter().any(|&(other, _)| other == mv)
    }

    fn can_search_again(&self) -> bool {
        let legal = self.line.game.frames()[self.ply].position.legal_moves();
        let is_over = self
            .first_search
            .as_ref()
            .is_some_and(|it| it.candidates.is_empty());
        self.second_search.is_none() && !is_over && legal.iter().any(|&mv| !self.is_in_game(mv))
    }

    fn job(&self) -> SearchJob<'a> {
        SearchJob {
            game: self.line.game,
            ply: self.ply,
            game_moves: self.children.iter().map(|&(mv, _)| mv).collect(),
            is_second: self.first_search.is_some(),
        }
    }

    /// Where several lines begin with `mv`, the opponent chooses among them.
    fn child(&self, mv: Move, results: &[Option<PositionResult>]) -> Option<usize> {
        let key = |child: usize| results[child].as_ref().map_or(0.0, |it| it.eval.sort_key());
        let children = self.children.iter().filter(|&&(other, _)| other == mv);
        let children = children.map(|&(_, child)| child);
        children.max_by(|&a, &b| key(a).total_cmp(&key(b)))
    }

    /// The node's searches, with the game's moves valued by the `results` of its children.
    fn back_up(&self, results: &[Option<PositionResult>]) -> PositionResult {
        let first = self.first_search.as_ref().expect("all nodes are searched");
        let second = self.second_search.as_ref();
        let others = second.unwrap_or(first).candidates.iter();
        let mut candidates: Vec<_> = others
            .filter(|it| !self.is_in_game(it.mv))
            .cloned()
            .collect();
        let mut in_game = Vec::new();
        for candidate in &first.candidates {
            if let Some(child) = self.child(candidate.mv, results) {
                let next = results[child].as_ref().expect("children come first");
                in_game.push_mut(candidate.clone()).back_up(next);
            }
        }
        in_game.sort_by(|a, b| b.eval.sort_key().total_cmp(&a.eval.sort_key()));
        // A first search hardly looks at the alternatives to its choice, so their values are rough.
        // They displace it only if they lead by enough to be searched again.
        let favours_game = second.is_none() && first.best().is_some_and(|mv| self.is_in_game(mv));
        let mut earliest = 0;
        for candidate in in_game {
            let beats = |other: &CandidateMove| match favours_game && earliest == 0 {
                true => !is_suspected(other.eval, candidate.eval),
                false => candidate.eval.sort_key() >= other.eval.sort_key(),
            };
            let worse = candidates[earliest..].iter().position(beats);
            let place = worse.map_or(candidates.len(), |offset| earliest + offset);
            candidates.insert(place, candidate);
            earliest = place + 1;
        }
        match candidates.is_empty() {
            true => first.clone(),
            false => {
                PositionResult::new(first.visits + second.map_or(0, |it| it.visits), candidates)
            }
        }
    }
}

fn is_suspected(best: Eval, played: Eval) -> bool {
    let verdict = Verdict::new(best, played);
    verdict.loss >= SUSPECTED_LOSS || verdict.mark.is_some()
}

fn played(result: &PositionResult, mv: Move) -> &CandidateMove {
    result.candidate(mv).expect("results keep the game's moves")
}
