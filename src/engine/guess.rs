//! A move without a network, for when the flag would fall before the first evaluation.

use shakmaty::{Chess, Move, Position};

use crate::chess::material::{self, value};

/// A move, with what it is worth at a glance.
#[derive(Clone, Copy, Debug)]
pub struct Guess {
    pub mv: Move,
    pub mates: bool,
    /// The lead in material once the best capture has answered it.
    pub pawns: i32,
}

/// Mates if it can, and else wins the most material that one exchange shows.
pub fn guess(position: &Chess, moves: &[Move]) -> Option<Guess> {
    let lead = material::lead(position);
    let guesses = moves.iter().map(|&mv| {
        let mut after = position.clone();
        after.play_unchecked(mv);
        let losses = after.capture_moves().into_iter().map(gain);
        Guess {
            mv,
            mates: after.is_checkmate(),
            pawns: lead + gain(mv) - losses.max().unwrap_or(0),
        }
    });
    guesses.max_by_key(|guess| (guess.mates, guess.pawns))
}

fn gain(m: Move) -> i32 {
    m.capture().map_or(0, value) + m.promotion().map_or(0, |role| value(role) - 1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::chess::parse::{self, Castling};

    #[test]
    fn mates_come_before_material() {
        for (fen, expected, pawns) in [
            ("6k1/5ppp/8/8/8/1n6/2P5/R5K1 w - - 0 1", "a1a8", 0),
            ("6k1/5pp1/8/8/8/1n6/2P5/R5K1 w - - 0 1", "c2b3", 4),
        ] {
            let position = parse::fen(fen, Castling::Standard).unwrap();
            let guess = guess(&position, &position.legal_moves()).unwrap();
            let expected = parse::uci_move(&position, expected).unwrap();
            assert_eq!((guess.mv, guess.pawns), (expected, pawns));
        }
    }
}
