//! The value of a position, and its best moves.

use shakmaty::{Color, Move};

use crate::backend::Values;
use crate::chess::Ending;
use crate::eval::score::Scale;
use crate::search::MoveSummary;

/// The length of a principal variation, unless it ends in mate.
const PV_PLIES: usize = 12;
/// The slope of Lichess's logistic curve from centipawns to winning chances.
const CHANCES_PER_CENTIPAWN: f32 = 0.003_682_08;
/// Lichess counts a larger score, or a mate, as this.
const MAX_CENTIPAWNS: i32 = 1000;

/// How a position stands for one side.
#[derive(Clone, Copy, Debug)]
pub struct Eval {
    pub values: Values,
    /// In moves; negative if the side is mated, and 0 once the game has ended in mate.
    pub mate: Option<i32>,
}

impl Eval {
    /// White's eval, if this is `side`'s.
    pub fn for_white(mut self, side: Color) -> Eval {
        if side.is_black() {
            self.values.q = -self.values.q;
            self.mate = self.mate.map(|moves| -moves);
        }
        self
    }

    /// The other side's eval, before the move that led here.
    pub fn before_move(mut self) -> Eval {
        self.values.q = -self.values.q;
        self.mate = self.mate.map(|n| if n > 0 { -n } else { 1 - n });
        self
    }

    /// The other side's eval, after the move that has this one.
    pub fn after_move(mut self) -> Eval {
        self.values.q = -self.values.q;
        self.mate = self.mate.map(|n| if n > 0 { 1 - n } else { -n });
        self
    }

    pub fn mates(self) -> bool {
        self.mate.is_some_and(|moves| moves > 0)
    }

    pub fn is_mated(self) -> bool {
        self.mate.is_some_and(|moves| moves <= 0)
    }

    pub fn centipawns(self) -> i32 {
        Scale::Pawns.score(self.values)
    }

    /// Lichess's winning chances, from 0 to 100: how often its strong players win from such a
    /// score. A network's own chances are an engine's, to which +3 is as won as +8.
    pub fn win_percent(self) -> f32 {
        let centipawns = self.centipawns().clamp(-MAX_CENTIPAWNS, MAX_CENTIPAWNS);
        100.0 / (1.0 + (-CHANCES_PER_CENTIPAWN * centipawns as f32).exp())
    }

    /// Orders evals from the quickest loss to the quickest mate.
    pub fn sort_key(self) -> f32 {
        match self.mate {
            None => self.values.q,
            Some(moves @ 1..) => 1.0 + 1.0 / moves as f32,
            Some(moves) => -1.0 - 1.0 / (1 - moves) as f32,
        }
    }

    /// As in `[%eval]`: pawns, or `#` and the moves to mate.
    pub fn text(self) -> String {
        match self.mate {
            Some(moves) => format!("#{moves}"),
            None => format!("{:.2}", f64::from(self.centipawns()) / 100.0),
        }
    }
}

#[derive(Clone, Debug)]
pub struct CandidateMove {
    pub mv: Move,
    pub prior: f32,
    pub visits: u64,
    /// For the side that plays the move.
    pub eval: Eval,
    /// False for an unvisited move, which merely has the position's eval.
    pub is_evaluated: bool,
    /// The principal variation, which begins with the move.
    pub pv: Vec<Move>,
}

impl CandidateMove {
    pub fn new(summary: &MoveSummary) -> CandidateMove {
        let mut candidate = CandidateMove {
            mv: summary.mv,
            prior: summary.prior,
            visits: summary.visits,
            eval: Eval {
                values: summary.values,
                mate: summary.mate,
            },
            is_evaluated: summary.visits > 0 || summary.proven.is_some(),
            pv: summary.pv.clone(),
        };
        candidate.shorten_pv();
        candidate
    }

    /// Takes the eval and the principal variation from the position after the move, unless that
    /// would lose a mate that is already proven.
    pub fn back_up(&mut self, next: &PositionResult) {
        let eval = next.eval.before_move();
        let has_shorter_mate = match (self.eval.mate, eval.mate) {
            (Some(own), Some(other)) => own.abs() <= other.abs(),
            (own, _) => own.is_some(),
        };
        if !has_shorter_mate {
            self.eval = eval;
            self.pv = [&[self.mv], next.pv()].concat();
            self.shorten_pv();
        }
        self.is_evaluated = true;
    }

    fn shorten_pv(&mut self) {
        if self.eval.mate.is_none() {
            self.pv.truncate(PV_PLIES);
        }
    }
}

#[derive(Clone, Debug)]
pub struct PositionResult {
    /// For the side to move, after its best move.
    pub eval: Eval,
    pub visits: u64,
    /// Best first. A game that is over has none.
    pub candidates: Vec<CandidateMove>,
}

impl PositionResult {
    /// There must be a candidate.
    pub fn new(visits: u64, candidates: Vec<CandidateMove>) -> PositionResult {
        PositionResult {
            eval: candidates[0].eval,
            visits,
            candidates,
        }
    }

    pub fn at_end(ending: Ending) -> PositionResult {
        let is_mate = ending == Ending::Checkmate;

        PositionResult {
            eval: Eval {
                values: Values::at_end(is_mate),
                mate: is_mate.then_some(0),
            },
            visits: 0,
            candidates: Vec::new(),
        }
    }

    pub fn best(&self) -> Option<Move> {
        self.candidates.first().map(|best| best.mv)
    }

    pub fn pv(&self) -> &[Move] {
        self.candidates.first().map_or(&[], |best| &best.pv)
    }

    pub fn candidate(&self, mv: Move) -> Option<&CandidateMove> {
        self.candidates.iter().find(|candidate| candidate.mv == mv)
    }

    /// The best move, and the next that were evaluated: `count` at most.
    pub fn top(&self, count: usize) -> impl Iterator<Item = &CandidateMove> {
        let others = self.candidates.iter().skip(1).filter(|it| it.is_evaluated);
        self.candidates
            .first()
            .into_iter()
            .chain(others)
            .take(count)
    }
}
