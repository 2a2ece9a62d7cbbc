//! What evaluations and searches return.

use shakmaty::Move;

use crate::backend::Values;
use crate::chess::Game;
use crate::engine::Options;
use crate::eval::score::Scale;
use crate::search::Summary;

/// Why a call has failed. Its text names the cause.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(super) String);

impl Error {
    pub(super) fn of(cause: impl Into<anyhow::Error>) -> Error {
        Error(format!("{:#}", cause.into()))
    }
}

/// How a position or a move stands for the side to move.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Score {
    /// The chance of a win, from 0 to 1.
    pub win: f32,
    /// The chance of a draw; 0 if the network does not tell draws apart.
    pub draw: f32,
    /// The chance of a loss.
    pub loss: f32,
    /// On the scale of the option `ScoreType`, which by default reads as Stockfish's does.
    pub centipawns: i32,
}

impl Score {
    pub(super) fn new(values: Values, scale: Scale) -> Score {
        let chance = |q: f32| ((1.0 + q - values.d) / 2.0).clamp(0.0, 1.0);
        let (win, loss) = (chance(values.q), chance(-values.q));
        Score {
            win,
            draw: values.d.min(1.0 - win).min(1.0 - loss),
            loss,
            centipawns: scale.score(values),
        }
    }
}

/// The network's own view of a position, without search.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Evaluation {
    /// For the side to move.
    pub score: Score,
    /// The plies that the game is expected to last, if the network has that head.
    pub moves_left: Option<f32>,
    /// Every legal move in UCI's notation, with its probability, likeliest first.
    pub policy: Vec<(String, f32)>,
}

/// What a search has found out about one move.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Line {
    /// The move and the play expected after it, in UCI's notation. It is never empty.
    pub moves: Vec<String>,
    /// For the side that plays the move.
    pub score: Score,
    /// The moves to a proven mate; negative if the side to move is the one mated.
    pub mate: Option<i32>,
    /// The visits that the move has had.
    pub visits: u64,
}

/// The best lines of a search of `game`, as many as `MultiPV`.
pub(super) fn lines(summary: &Summary, game: &Game, options: &Options) -> Vec<Line> {
    let best = summary.moves.iter().take(options.lines);
    best.map(|line| Line {
        moves: line.pv.iter().map(|&m| uci(m, game)).collect(),
        score: Score::new(line.values, options.scale),
        mate: line.mate,
        visits: line.visits,
    })
    .collect()
}

pub(super) fn uci(m: Move, game: &Game) -> String {
    let mut text = String::new();
    m.to_uci(game.castling_mode()).append_to_string(&mut text);
    text
}
