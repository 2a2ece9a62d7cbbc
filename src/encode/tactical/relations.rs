//! The relations between squares that bias attention.

use super::{PIECES, RELATIONS};
use crate::encode::Planes;
use crate::encode::rays::{self, KING, KNIGHT, PAWN};

impl Planes {
    /// For each square, the squares that its piece attacks, whose pieces attack it, that it sees
    /// along ranks and files, and that it sees along diagonals. `kernels/tactical.cl` has the twin.
    // Inlining lets the CPU backend compile it for its own instruction set.
    #[inline(always)]
    pub fn relations(&self) -> [[u64; RELATIONS]; 64] {
        let pieces = &self.masks[PIECES..PIECES + 12];
        let both = |role: usize| pieces[role] | pieces[role + 6];
        let occupied = pieces.iter().fold(0, |all, mask| all | mask);
        let (knights, kings) = (both(1), both(5));
        let (diagonal_sliders, straight_sliders) = (both(2) | both(4), both(3) | both(4));
        let mut all = [[0; RELATIONS]; 64];
        for (square, relations) in all.iter_mut().enumerate() {
            let straight = rays::straight(square, occupied);
            let diagonal = rays::diagonal(square, occupied);
            // Pieces, where one of them attacks from this square, and from where one attacks it.
            let kinds = [
                (straight_sliders, straight, straight),
                (diagonal_sliders, diagonal, diagonal),
                (knights, KNIGHT[square], KNIGHT[square]),
                (kings, KING[square], KING[square]),
                (pieces[0], PAWN[0][square], PAWN[1][square]),
                (pieces[6], PAWN[1][square], PAWN[0][square]),
            ];
            *relations = [0, 0, straight, diagonal];
            for (pieces, targets, sources) in kinds {
                relations[0] |= targets & (pieces >> square & 1).wrapping_neg();
                relations[1] |= sources & pieces;
            }
        }
        all
    }
}
