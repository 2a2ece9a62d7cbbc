//! The finished review of a game: each position's result, and each move's verdict.

use shakmaty::{Color, Move, Position};

use super::accuracy::MoveAccuracy;
use super::human::HumanOdds;
use super::result::{CandidateMove, Eval, PositionResult};
use super::verdict::Verdict;
use crate::chess::Game;

/// A move with fewer of its position's visits may have a flaw that the search has not seen.
const TRUSTED_SHARE: f64 = 0.005;

#[derive(Clone, Copy, Debug)]
pub struct MoveReview {
    pub mv: Move,
    /// For the side that has played it.
    pub eval: Eval,
    pub verdict: Verdict,
    pub human: Option<HumanOdds>,
}

pub struct GameReview {
    /// By node of the game's tree.
    pub results: Vec<PositionResult>,
    /// The move that leads to each node.
    pub moves: Vec<Option<MoveReview>>,
    /// For each line that was searched, its nodes.
    pub lines: Vec<Vec<usize>>,
}

/// The review of the main line or a variation. Plies count from the line's start.
#[derive(Clone, Copy)]
pub struct LineReview<'a> {
    review: &'a GameReview,
    nodes: &'a [usize],
}

/// A move of the main line, other than a null move.
#[derive(Clone, Copy)]
pub struct ScoredMove {
    /// The plies before it.
    pub ply: usize,
    pub side: Color,
    pub verdict: Verdict,
    pub accuracy: MoveAccuracy,
}

impl GameReview {
    /// Line 0 is the main line. `None` for a variation that was not searched.
    pub fn line(&self, number: usize) -> Option<LineReview<'_>> {
        let nodes = self.lines.get(number)?;
        Some(LineReview {
            review: self,
            nodes,
        })
    }

    pub fn main_line(&self) -> LineReview<'_> {
        self.line(0).expect("the main line is always searched")
    }

    pub fn last_position(&self) -> &PositionResult {
        let main = self.main_line();
        main.position(main.nodes.len() - 1)
    }

    pub fn scored_moves(&self, game: &Game) -> Vec<ScoredMove> {
        let main = self.main_line();
        let turn = |ply: usize| game.frames()[ply].position.turn();
        let win_percent = |ply| main.position(ply).eval.for_white(turn(ply)).win_percent();
        let win_percents: Vec<_> = (0..=game.plies()).map(win_percent).collect();
        let score = |ply| {
            let verdict = main.move_after(ply)?.verdict;
            Some(ScoredMove {
                ply,
                side: turn(ply),
                verdict,
                accuracy: MoveAccuracy::new(&win_percents, ply, verdict.loss),
            })
        };
        (0..game.plies()).filter_map(score).collect()
    }
}

impl<'a> LineReview<'a> {
    pub fn position(self, ply: usize) -> &'a PositionResult {
        &self.review.results[self.nodes[ply]]
    }

    /// `None` for a null move.
    pub fn move_after(self, ply: usize) -> Option<&'a MoveReview> {
        self.review.moves[self.nodes[ply + 1]].as_ref()
    }
}

/// The verdict that `candidate` would get in `position`, if it has been searched enough to tell.
pub fn verdict_on(candidate: &CandidateMove, position: &PositionResult) -> Option<Verdict> {
    if position.best() == Some(candidate.mv) {
        return Some(Verdict::default());
    }
    let verdict = Verdict::new(position.eval, candidate.eval);
    let is_trusted = candidate.visits as f64 >= TRUSTED_SHARE * position.visits as f64
        || candidate.eval.values.q.abs() == 1.0;
    (candidate.is_evaluated && (is_trusted || verdict.mark.is_some())).then_some(verdict)
}
