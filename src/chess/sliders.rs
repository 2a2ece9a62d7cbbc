//! The attacks of sliding pieces from 3 KB of tables, by hyperbola quintessence.
//!
//! Magic bitboards take fewer instructions, but a search or a network drives their 700 KB out of
//! the caches.

use shakmaty::{Bitboard, Square};

/// For each square, the other squares of its file, its diagonal and its antidiagonal, and the
/// square itself on a board whose ranks are reversed.
static LINES: [[u64; 4]; 64] = {
    let mut lines = [[0; 4]; 64];
    let mut pair = 0;
    while pair < 64 * 64 {
        let (from, to) = (pair / 64, pair % 64);
        let files = to as i32 % 8 - from as i32 % 8;
        let ranks = to as i32 / 8 - from as i32 / 8;
        if ranks != 0 {
            lines[from][0] |= ((files == 0) as u64) << to;
            lines[from][1] |= ((files == ranks) as u64) << to;
            lines[from][2] |= ((files == -ranks) as u64) << to;
        }
        lines[from][3] = 1 << (from ^ 56);
        pair += 1;
    }
    lines
};

/// The attacks along a rank, by the men on its six inner squares and by the rook's file.
static RANK: [[u8; 8]; 64] = {
    let mut attacks = [[0; 8]; 64];
    let mut case = 0;
    while case < 64 * 8 * 8 {
        let (inner, from, to) = (case / 64, case / 8 % 8, case % 8);
        let (low, high) = if from < to { (from, to) } else { (to, from) };
        let is_open = from != to && inner << 1 & ((1 << high) - (2 << low)) == 0;
        attacks[inner][from] |= (is_open as u8) << to;
        case += 1;
    }
    attacks
};

/// Subtracting the piece from the men on its line borrows up to the first of them. Reversing the
/// ranks gives the other direction.
#[inline(always)]
fn line(square: Square, occupied: Bitboard, line: usize) -> u64 {
    let lines = &LINES[square as usize];
    let men = occupied.0 & lines[line];
    let upwards = men.wrapping_sub(1 << square as u32);
    let downwards = men.swap_bytes().wrapping_sub(lines[3]).swap_bytes();
    (upwards ^ downwards) & lines[line]
}

#[inline(always)]
pub fn bishop_attacks(square: Square, occupied: Bitboard) -> Bitboard {
    Bitboard(line(square, occupied, 1) | line(square, occupied, 2))
}

#[inline(always)]
pub fn rook_attacks(square: Square, occupied: Bitboard) -> Bitboard {
    let (shift, file) = (square as u32 & 56, square as usize % 8);
    let rank = RANK[(occupied.0 >> shift >> 1) as usize % 64][file];
    Bitboard(line(square, occupied, 0) | u64::from(rank) << shift)
}

/// What a bishop attacks on an empty board.
#[inline(always)]
pub fn bishop_rays(square: Square) -> Bitboard {
    let [_, diagonal, antidiagonal, _] = LINES[square as usize];
    Bitboard(diagonal | antidiagonal)
}

/// What a rook attacks on an empty board, and its own square.
#[inline(always)]
pub fn rook_rays(square: Square) -> Bitboard {
    Bitboard(LINES[square as usize][0] | 0xff << (square as u32 & 56))
}

#[cfg(test)]
mod tests {
    use shakmaty::attacks;

    use super::*;
    use crate::chess::mix;

    #[test]
    fn attacks_agree_with_magic_bitboards() {
        for square in Square::ALL {
            for case in 0..500 {
                let occupied = Bitboard(mix(case, 1) & mix(case, square as u64));
                let rook = attacks::rook_attacks(square, occupied);
                let bishop = attacks::bishop_attacks(square, occupied);
                assert_eq!(rook_attacks(square, occupied), rook);
                assert_eq!(bishop_attacks(square, occupied), bishop);
            }
        }
    }
}
