//! Marks a move by Lichess's rules: by the winning chances that it lost, or by a mate that it
//! missed or allowed.

use serde::{Deserialize, Serialize};

use super::result::Eval;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mark {
    Inaccuracy,
    Mistake,
    Blunder,
}

impl Mark {
    /// The least loss that earns the mark, in points of [`Eval::win_percent`].
    pub const fn least_loss(self) -> f32 {
        match self {
            Mark::Inaccuracy => 5.0,
            Mark::Mistake => 10.0,
            Mark::Blunder => 15.0,
        }
    }

    /// The numeric annotation glyph.
    pub fn nag(self) -> &'static str {
        match self {
            Mark::Inaccuracy => "$6",
            Mark::Mistake => "$2",
            Mark::Blunder => "$4",
        }
    }

    pub fn sign(self) -> &'static str {
        match self {
            Mark::Inaccuracy => "?!",
            Mark::Mistake => "?",
            Mark::Blunder => "??",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum MateError {
    Missed,
    Allowed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Verdict {
    /// In points of [`Eval::win_percent`].
    pub loss: f32,
    pub mark: Option<Mark>,
    pub mate_error: Option<MateError>,
}

impl Verdict {
    /// Compares the evals of the `best` move and the one `played`, for the side that had the choice.
    pub fn new(best: Eval, played: Eval) -> Verdict {
        let loss = (best.win_percent() - played.win_percent()).max(0.0);
        let mate_error = if best.mates() && !played.mates() {
            Some(MateError::Missed)
        } else if played.is_mated() && !best.is_mated() {
            Some(MateError::Allowed)
        } else {
            None
        };
        let mut marks = [Mark::Blunder, Mark::Mistake, Mark::Inaccuracy].into_iter();
        // Lichess is harsher on a mate that is missed or allowed in a decided game. But there a
        // longer one often lies beyond this search's horizon, and the move has changed nothing.
        let least_mark = mate_error.map(|_| Mark::Inaccuracy);
        let mark = marks.find(|mark| loss >= mark.least_loss()).or(least_mark);
        Verdict {
            loss,
            mark,
            mate_error,
        }
    }
}
