//! Real positions for checking and timing a backend.

use shakmaty::Position;

use crate::backend::Batch;
use crate::chess::{Game, sample_games};
use crate::encode::{Encoder, HistoryFill, InputFormat};

/// Varied positions with history, the same on every call.
pub fn sample_batch(format: InputFormat, count: usize) -> Batch {
    batch_of(format, &sample_games(count as u64, count))
}

/// The games' current positions, each with all its legal moves.
pub fn batch_of<'a>(format: InputFormat, games: impl IntoIterator<Item = &'a Game>) -> Batch {
    let encoder = Encoder {
        format,
        fill: HistoryFill::FenOnly,
    };
    let mut batch = Batch::default();
    for game in games {
        let legal = game.position().legal_moves();
        batch.push_with(|planes, moves| encoder.encode(game, &legal, planes, moves));
    }
    batch
}
