//! What the search of one position has found.

use shakmaty::{Color, Move};

use crate::backend::Values;
use crate::chess::Ending;
use crate::eval::score::Scale;
use crate::search::{MoveSummary, Summary};

const CANDIDATES: usize = 5;
const LINE_PLIES: usize = 12;

/// How things stand for one side.
#[derive(Clone, Copy, Debug)]
pub struct Standing {
    pub values: Values,
    /// In moves; negative if the side is mated, and 0 once the game has ended in mate.
    pub mate: Option<i32>,
}

impl Standing {
    /// The expected score, from 0 to 1.
    pub fn chances(self) -> f32 {
        (1.0 + self.values.q) / 2.0
    }

    /// White's standing, if this is `side`'s.
    pub fn for_white(mut self, side: Color) -> Standing {
        if side.is_black() {
            self.values.q = -self.values.q;
            self.mate = self.mate.map(|moves| -moves);
        }
        self
    }

    /// The standing of the other side, before the move that led here.
    pub fn before(mut self) -> Standing {
        self.values.q = -self.values.q;
        self.mate = self
            .mate
            .map(|moves| if moves > 0 { -moves } else { 1 - moves });
        self
    }

    pub fn centipawns(self) -> i32 {
        Scale::default().score(self.values)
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
pub struct Candidate {
    pub mv: Move,
    pub prior: f32,
    pub visits: u64,
    /// For the side that plays it.
    pub standing: Standing,
}

#[derive(Clone, Debug)]
pub struct Finding {
    /// For the side to move, after its best move.
    pub standing: Standing,
    pub visits: u64,
    /// The best few, best first, and then the move played if it is not among them.
    pub candidates: Vec<Candidate>,
    /// Begins with the best move.
    pub line: Vec<Move>,
}

impl Finding {
    /// `summary` must have the best move's line.
    pub(super) fn new(summary: &Summary, played: Option<Move>) -> Finding {
        let is_kept = |(place, line): &(usize, &MoveSummary)| {
            *place < CANDIDATES && (*place == 0 || line.visits > 0) || Some(line.mv) == played
        };
        let candidate = |(_, line): (_, &MoveSummary)| Candidate {
            mv: line.mv,
            prior: line.prior,
            visits: line.visits,
            standing: Standing {
                values: line.values,
                mate: line.mate,
            },
        };
        let kept = summary.moves.iter().enumerate().filter(is_kept);
        let candidates: Vec<_> = kept.map(candidate).collect();
        let (standing, mut line) = (candidates[0].standing, summary.moves[0].pv.clone());
        if standing.mate.is_none() {
            line.truncate(LINE_PLIES);
        }
        Finding {
            standing,
            visits: summary.visits,
            candidates,
            line,
        }
    }

    pub(super) fn at_end(ending: Ending) -> Finding {
        let is_mate = ending == Ending::Checkmate;
        let (q, d) = if is_mate { (-1.0, 0.0) } else { (0.0, 1.0) };
        Finding {
            standing: Standing {
                values: Values { q, d, m: 0.0 },
                mate: is_mate.then_some(0),
            },
            visits: 0,
            candidates: Vec::new(),
            line: Vec::new(),
        }
    }

    /// Has the value and the line of the best move come from the search `after` it.
    pub(super) fn deepen(mut self, after: Finding) -> Finding {
        self.standing = after.standing.before();
        self.candidates[0].standing = self.standing;
        self.line.truncate(1);
        self.line.extend(after.line);
        self
    }

    /// Gives the best move the value that the search after it has found, and puts the best move of
    /// `alternative` first if that does better.
    pub(super) fn revise(&mut self, refuted: Standing, alternative: Finding) {
        if alternative.standing.chances() > refuted.chances() {
            self.candidates[0].standing = refuted;
            self.candidates
                .retain(|it| Some(it.mv) != alternative.best());
            self.candidates
                .splice(..0, alternative.candidates.into_iter().take(1));
            (self.standing, self.line) = (alternative.standing, alternative.line);
        }
    }

    pub fn best(&self) -> Option<Move> {
        self.candidates.first().map(|best| best.mv)
    }
}
