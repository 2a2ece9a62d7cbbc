//! Counts move paths, to check the move generator.

use shakmaty::{Chess, Position};

/// The number of legal move sequences of `depth` plies.
pub fn perft(position: &Chess, depth: u32) -> u64 {
    match depth {
        0 => 1,
        1 => position.legal_moves().len() as u64,
        _ => position
            .legal_moves()
            .into_iter()
            .map(|m| {
                let mut child = position.clone();
                child.play_unchecked(m);
                perft(&child, depth - 1)
            })
            .sum(),
    }
}
