//! A move without a network, for when the flag would fall before the first evaluation.

use shakmaty::{Chess, Move, Position, Role};

/// Mates if it can, and else wins the most material that one exchange shows.
pub fn guess(position: &Chess, moves: &[Move]) -> Option<Move> {
    moves.iter().copied().max_by_key(|&m| {
        let mut after = position.clone();
        after.play_unchecked(m);
        let losses = after.capture_moves().into_iter().map(gain);
        (after.is_checkmate(), gain(m) - losses.max().unwrap_or(0))
    })
}

fn gain(m: Move) -> i32 {
    let value = |role| match role {
        Role::Pawn => 1,
        Role::Knight | Role::Bishop => 3,
        Role::Rook => 5,
        Role::Queen | Role::King => 9,
    };
    m.capture().map_or(0, value) + m.promotion().map_or(0, value)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::chess::parse::{self, Castling};

    #[test]
    fn mates_come_before_material() {
        for (fen, expected) in [
            ("6k1/5ppp/8/8/8/1n6/2P5/R5K1 w - - 0 1", "a1a8"),
            ("6k1/5pp1/8/8/8/1n6/2P5/R5K1 w - - 0 1", "c2b3"),
        ] {
            let position = parse::fen(fen, Castling::Standard).unwrap();
            let expected = parse::uci_move(&position, expected).ok();
            assert_eq!(guess(&position, &position.legal_moves()), expected);
        }
    }
}
