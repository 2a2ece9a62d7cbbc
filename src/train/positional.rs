//! A few positional terms of a classical evaluation, which a new network's value targets begin with.
//!
//! By material alone, all safe moves are equal. A network then shuffles its pieces for millions of
//! positions, until the games' results show what else counts.

use shakmaty::{Bitboard, Board, Chess, Color, Position, attacks};

use crate::encode::tactical::passed_pawns;

/// These are in pawns. For each square that a piece can go to, and that no enemy pawn attacks:
const MOBILITY: f32 = 0.06;
/// For each attack of a piece on a square next to the enemy king.
const KING_ATTACK: f32 = 0.12;
/// For each pawn next to its king, while the enemy has a queen.
const KING_SHELTER: f32 = 0.15;
/// Times the square of the ranks that it has advanced.
const PASSED_PAWN: f32 = 0.04;

/// Of the side to move, in pawns.
pub fn lead(position: &Chess) -> f32 {
    let us = position.turn();
    score(position.board(), us) - score(position.board(), !us)
}

fn score(board: &Board, us: Color) -> f32 {
    let [our_pawns, their_pawns] = [us, !us].map(|side| board.by_piece(side.pawn()));
    let [our_zone, their_zone] = [us, !us].map(|side| {
        board
            .king_of(side)
            .map_or(Bitboard::EMPTY, attacks::king_attacks)
    });
    let mut safe = !board.by_color(us);
    for pawn in their_pawns {
        safe &= !attacks::pawn_attacks(!us, pawn);
    }
    let mut score = 0.0;
    for piece in board.by_color(us) & !board.pawns() & !board.kings() {
        let attacked = board.attacks_from(piece);
        score += MOBILITY * (attacked & safe).count() as f32;
        score += KING_ATTACK * (attacked & their_zone).count() as f32;
    }
    if board.by_piece((!us).queen()).any() {
        score += KING_SHELTER * (our_zone & our_pawns).count() as f32;
    }
    for pawn in passed_pawns(board, us) {
        let rank = us.relative_rank(pawn.rank());
        score += PASSED_PAWN * (rank as u32 - 1).pow(2) as f32;
    }
    score
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::chess::parse::{self, Castling};

    #[test]
    fn each_term_counts_for_the_side_that_has_it() {
        for (fen, expected) in [
            ("rnbqkbnr/pppppppp/8/8/8/8/PPPPPPPP/RNBQKBNR w KQkq -", 0.0),
            // The knight's own king and a pawn deny it its two squares.
            ("7k/8/8/8/2p5/8/2K3P1/N7 w - -", -9.0 * PASSED_PAWN),
            (
                "7k/8/8/8/8/8/8/K5R1 w - -",
                13.0 * MOBILITY + 2.0 * KING_ATTACK,
            ),
            ("7k/8/1P6/8/8/8/8/K7 w - -", 16.0 * PASSED_PAWN),
            ("7k/p7/1P6/8/8/8/8/K7 w - -", 0.0),
            (
                "q6k/8/8/8/8/8/PP6/K7 b - -",
                18.0 * MOBILITY + KING_ATTACK - 2.0 * KING_SHELTER,
            ),
        ] {
            let game = parse::game(fen, Castling::Standard).unwrap();
            let lead = lead(game.position());
            assert!((lead - expected).abs() < 1e-6, "{fen}: {lead}");
        }
    }
}
